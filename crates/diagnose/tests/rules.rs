//! The rules that need many nodes, long waits or hardware, on made-up snapshots.

use whyhung_diagnose::{Class, Confidence, Fault, Knowledge, Motion, Progress, Report};
use whyhung_snapshot::*;

/// Builds one node's snapshot. Stacks are written innermost first, with `k:` before a kernel frame.
struct Node(Snapshot, StacksBuilder);

fn node(name: &str) -> Node {
    Node(Snapshot { node: name.into(), trigger: Trigger::Timeout, ..Snapshot::default() }, StacksBuilder::default())
}

#[derive(Clone, Copy)]
enum Way {
    /// At full CPU in one call, which has had a tripwire for this many seconds.
    Spins(i64),
    /// Always found in the same call, but the caller's frame changes.
    Loops,
    Blocked(State, u64),
}

impl Node {
    fn thread(&mut self, tid: u32, stack: &str, way: Way) -> Thread {
        let frame = |name: &str| {
            let kind = if name.starts_with("k:") { FrameKind::Kernel } else { FrameKind::Native };
            Frame { function: Some(name.trim_start_matches("k:").into()), kind, ..Frame::default() }
        };
        let (kernel, user): (Vec<_>, Vec<_>) =
            stack.split(' ').map(frame).partition(|frame| frame.kind == FrameKind::Kernel);
        let (kernel_stack, stack) = ((!kernel.is_empty()).then(|| self.1.add(kernel)), Some(self.1.add(user)));
        let (earlier_s, state, unchanged) = match way {
            Way::Spins(seconds) => (seconds, State::Running, 99),
            Way::Loops => (70, State::Running, 0),
            Way::Blocked(state, _) => (0, state, 99),
        };
        let times = (earlier_s > 0).then_some(-1000 * earlier_s).into_iter().chain([0, 150, 300]);
        let cpu_us = |at_ms: i64| if state == State::Running { (at_ms + 1_000_000) as u64 * 1000 } else { 0 };
        let sample = |at_ms| Sample {
            at_ms,
            state: Some(state),
            cpu_us: Some(cpu_us(at_ms)),
            stack,
            kernel_stack,
            unchanged_frames: Some(unchanged),
            ..Sample::default()
        };
        let blocked_ms = if let Way::Blocked(_, seconds) = way { Some(seconds * 1000) } else { None };
        let mut samples: Vec<Sample> = times.map(sample).collect();
        if let Way::Spins(seconds @ 1..) = way {
            samples[3].watched_call =
                Some(WatchedCall { callers: 2, returned: false, lasted_ms: seconds as u64 * 1000 });
        }
        Thread { tid, blocked_ms, samples, ..Thread::default() }
    }

    fn rank(mut self, rank: u32, stack: &str, way: Way) -> Self {
        let (pid, step) = (100 + rank * 10, Some("0".into()));
        let threads = vec![self.thread(pid, stack, way)];
        self.0.processes.push(Process {
            pid,
            name: "app".into(),
            step,
            rank: Some(rank),
            world_size: Some(2),
            io_quiet_ms: if let Way::Spins(seconds @ 1..) = way { Some(seconds as u64 * 1000) } else { None },
            threads,
            ..Process::default()
        });
        self
    }

    /// Another thread of the last process.
    fn and(mut self, stack: &str, way: Way) -> Self {
        let thread = self.thread(self.0.processes.last().unwrap().pid + 1, stack, way);
        self.0.processes.last_mut().unwrap().threads.push(thread);
        self
    }

    /// Says what the last thread waits for.
    fn waiting(mut self, wait: Wait) -> Self {
        self.0.processes.last_mut().unwrap().threads.last_mut().unwrap().wait = Some(wait);
        self
    }

    fn with(mut self, change: impl FnOnce(&mut Snapshot)) -> Self {
        change(&mut self.0);
        self
    }
}

fn report<const N: usize>(nodes: [Node; N]) -> Report {
    Report::build(
        nodes.map(|Node(snapshot, stacks)| Snapshot { stacks: stacks.finish(), ..snapshot }),
        &Knowledge::builtin(),
    )
}

#[track_caller]
fn expect(report: &Report, class: Class, confidence: Confidence, requeue: bool) {
    let verdict = &report.verdict;
    assert_eq!(
        (verdict.class, verdict.confidence, report.requeue.recommended),
        (class, confidence, requeue),
        "{verdict:#?}"
    );
}

fn event(kind: KernelEventKind, subject: &str, line: &str) -> KernelEvent {
    KernelEvent { kind, pid: None, process: None, subject: Some(subject.into()), line: line.into() }
}

const SUM: &str = "opal_progress MPI_Allreduce sum main";
const RECEIVE: &str = "opal_progress MPI_Recv halo main";
const FUTEX: Wait = Wait::Futex { address: 8, timed: false, in_shared_file: false };
const ON_NFS: &str = "k:rpc_wait_bit_killable k:nfs4_proc_getattr stat load main";

fn pair(first: &str, second: &str, way: Way) -> Report {
    report([node("a").rank(0, first, way), node("b").rank(1, second, way)])
}

#[test]
fn high_confidence_takes_a_minute() {
    expect(&pair(SUM, RECEIVE, Way::Spins(0)), Class::CollectiveMismatch, Confidence::Medium, false);
    expect(&pair(SUM, RECEIVE, Way::Spins(65)), Class::CollectiveMismatch, Confidence::High, false);
    expect(&pair(SUM, RECEIVE, Way::Loops), Class::Progressing, Confidence::Medium, false);
}

#[test]
fn one_long_collective_is_no_hang_until_it_has_lasted() {
    expect(&pair(SUM, SUM, Way::Spins(0)), Class::Unknown, Confidence::Low, false);
    expect(&pair(SUM, SUM, Way::Spins(10)), Class::MpiStall, Confidence::Low, false);
    expect(&pair(SUM, SUM, Way::Spins(65)), Class::MpiStall, Confidence::High, false);
    assert_eq!(pair("MPI_Send a main", RECEIVE, Way::Spins(0)).verdict.class, Class::Unknown);
    assert_eq!(pair(SUM, &format!("memcpy {SUM}"), Way::Spins(65)).verdict.class, Class::Progressing);
    let writing =
        node("a").rank(0, SUM, Way::Spins(65)).rank(1, SUM, Way::Spins(65)).with(|s| s.output_quiet_s = Some(3));
    assert_eq!(report([writing]).verdict.class, Class::Unknown);
}

#[test]
fn ranks_that_may_wait_for_unseen_ranks_stay_at_low_confidence() {
    let alone = report([node("a").rank(0, SUM, Way::Spins(600)).with(|s| s.job.nodes = vec!["a".into(), "b".into()])]);
    expect(&alone, Class::MpiStall, Confidence::Low, false);
    assert_eq!(alone.missing_nodes, ["b"]);
    expect(&report([node("a").rank(0, RECEIVE, Way::Spins(0))]), Class::Unknown, Confidence::Low, false);
}

#[test]
fn one_node_is_enough_for_a_filesystem_or_node_fault() {
    let mount = Mount { point: "/home".into(), filesystem: "nfs4".into(), source: "server:/home".into() };
    let wait = Wait::File { fd: None, path: Some("/home/x".into()), mount: Some(mount) };
    let blocked = |stack, seconds| node("a").rank(0, stack, Way::Blocked(State::Uninterruptible, seconds));
    for stack in [ON_NFS, "stat load main"] {
        let nfs = report([blocked(stack, 90).with(|s| s.processes[0].threads[0].wait = Some(wait.clone()))]);
        expect(&nfs, Class::NetworkFsHang, Confidence::High, true);
        assert_eq!(nfs.verdict.mount.as_deref(), Some("/home"));
    }
    let slow_call = report([blocked(ON_NFS, 2).with(|s| s.job.elapsed_s = Some(3600))]);
    expect(&slow_call, Class::NetworkFsHang, Confidence::Low, false);
    let wedge = report([
        node("b").rank(1, SUM, Way::Spins(65)),
        blocked("k:os_acquire_rwlock_write k:nvidia_ioctl ioctl main", 90),
    ]);
    expect(&wedge, Class::GpuDriverWedge, Confidence::High, true);
    assert_eq!((&wedge.verdict.nodes[..], &wedge.verdict.ranks[..]), (&["a".to_owned()][..], &[0][..]));
}

#[test]
fn a_drivers_idle_thread_and_another_jobs_outage_are_not_causes() {
    let job = node("a").rank(0, "solve main", Way::Loops);
    let job = job
        .and("k:dma_fence_default_wait k:amdgpu_cs_wait_ioctl ioctl start_thread", Way::Blocked(State::Sleeping, 9000));
    let outage = event(KernelEventKind::NfsNotResponding, "nfs1", "nfs: server nfs1 not responding");
    assert_eq!(report([job.with(|s| s.kernel_events.push(outage))]).verdict.class, Class::Progressing);
}

#[test]
fn a_soft_lockup_is_the_cause_only_while_its_thread_stays_in_the_kernel() {
    let line = "soft lockup - CPU#3 stuck for 23s! [app:100]";
    let lockup = KernelEvent { pid: Some(100), ..event(KernelEventKind::SoftLockup, "", line) };
    let job = || node("a").rank(0, "solve main", Way::Loops).with(|s| s.kernel_events.push(lockup.clone()));
    let passed = report([job()]);
    expect(&passed, Class::Progressing, Confidence::Medium, false);
    assert!(passed.verdict.evidence.iter().any(|evidence| evidence.ends_with(line)), "{:?}", passed.verdict);
    let unstoppable = job().with(|s| s.processes[0].threads[0].samples.iter_mut().for_each(|one| one.stack = None));
    expect(&report([unstoppable]), Class::SoftLockup, Confidence::Medium, true);
}

#[test]
fn a_gpu_wait_is_the_nodes_fault_only_when_the_driver_says_so_or_one_node_stands_out() {
    let sync = "cudaStreamSynchronize step main";
    let with_nccl = |name, rank| {
        node(name)
            .rank(rank, sync, Way::Spins(65))
            .and("poll ncclProxyService start_thread", Way::Blocked(State::Sleeping, 65))
    };
    expect(&report([with_nccl("a", 0), with_nccl("b", 1)]), Class::GpuCollectiveHang, Confidence::Medium, false);
    let fell_off =
        event(KernelEventKind::GpuXid, "PCI:0000:3b:00", "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus");
    // Without the rank's own process in it, the error may be from a neighbour's GPU.
    for (pid, confidence) in [(Some(110), Confidence::High), (None, Confidence::Medium)] {
        let logged = |s: &mut Snapshot| s.kernel_events.push(KernelEvent { pid, ..fell_off.clone() });
        let faulty = report([with_nccl("a", 0), with_nccl("b", 1).with(logged)]);
        expect(&faulty, Class::GpuCollectiveHang, confidence, true);
        assert_eq!(faulty.verdict.nodes, ["b"]);
        expect(&report([node("b").rank(1, sync, Way::Spins(65)).with(logged)]), Class::GpuSyncHang, confidence, true);
    }
    assert_eq!(pair(sync, sync, Way::Spins(0)).verdict.class, Class::Unknown);
    assert_eq!(pair(sync, sync, Way::Spins(65)).verdict.fault, Fault::Unknown);
    expect(&pair(SUM, sync, Way::Spins(65)), Class::GpuSyncHang, Confidence::Medium, true);
}

fn ended(step: &str, ending: Ending) -> EndedTask {
    EndedTask { rank: Some(1), step: Some(step.into()), ending, ..EndedTask::default() }
}

#[test]
fn a_dead_peer_is_a_proof_but_a_death_in_another_step_is_not() {
    let after = |stack, task| report([node("a").rank(0, stack, Way::Spins(0)).with(|s| s.ended.push(task))]);
    let died = after(SUM, ended("0", Ending::Signal(7)));
    expect(&died, Class::RankDied, Confidence::High, false);
    assert!(
        died.verdict.summary.starts_with("Rank 1 died of SIGBUS") && died.verdict.ranks == [1],
        "{:?}",
        died.verdict
    );
    expect(
        &after("opal_progress MPI_Init main", ended("0", Ending::Signal(7))),
        Class::MpiStartupHang,
        Confidence::High,
        true,
    );
    assert_eq!(after(SUM, ended("earlier", Ending::Signal(7))).verdict.class, Class::Unknown);
    assert_eq!(after("MPI_Finalize main", ended("0", Ending::Exit(0))).verdict.class, Class::Unknown);
}

#[test]
fn an_oom_kill_names_the_rank_the_peak_and_what_filled_it() {
    let oom = report([node("a").with(|s| {
        s.trigger = Trigger::Oom;
        s.ended.push(ended("0", Ending::Signal(9)));
        s.memory = Some(Memory {
            peak_bytes: Some(1 << 30),
            limit_bytes: Some(1 << 30),
            oom_kills: Some(1),
            ..Memory::default()
        });
        s.kernel_events.push(event(
            KernelEventKind::OomKill,
            "",
            "Killed process 9 (app) total-vm:9kB, anon-rss:1024kB, shmem-rss:921600kB",
        ));
    })]);
    expect(&oom, Class::OomKill, Confidence::High, false);
    assert!(oom.verdict.summary.contains("rank 1 for lack of memory: the job peaked at 1 GiB of its 1 GiB limit"));
    assert_eq!(oom.verdict.evidence[0], "When it was killed, it held 900 MiB of shared memory and tmpfs files.");
}

#[test]
fn survivors_and_a_dead_daemon_come_first() {
    let stuck = node("a").rank(0, ON_NFS, Way::Blocked(State::Uninterruptible, 1));
    let stuck = report([stuck.with(|s| (s.trigger, s.processes[0].exiting) = (Trigger::StuckKill, true))]);
    expect(&stuck, Class::NetworkFsHang, Confidence::Medium, true);
    assert_eq!(stuck.verdict.evidence[0], "Rank 0 survived the kill.");
    let daemon = EndedTask { daemon: true, rank: None, ..ended("0", Ending::Signal(11)) };
    let orphans = report([node("a").rank(0, "solve main", Way::Loops).with(|s| s.ended.push(daemon))]);
    assert_eq!(orphans.verdict.summary, "The scheduler's slurmstepd of step 0 on a died of SIGSEGV.");
}

#[test]
fn a_daemon_in_a_passing_kernel_wait_is_not_the_jobs_work() {
    for way in [Way::Blocked(State::Uninterruptible, 1), Way::Loops] {
        let job = node("a").rank(0, "pthread_mutex_lock update main", Way::Blocked(State::Sleeping, 90)).waiting(FUTEX);
        let job = job
            .rank(1, "k:cgroup_kn_lock_live write", way)
            .with(|s| (s.processes[1].daemon, s.processes[1].rank) = (true, None));
        expect(&report([job]), Class::MutexDeadlock, Confidence::High, false);
    }
}

#[test]
fn a_running_rank_with_no_stack_is_not_known_to_work() {
    let blind = |quiet_s| {
        let job = node("a").rank(0, SUM, Way::Spins(65)).rank(1, SUM, Way::Spins(65));
        report([job.with(|s| {
            s.processes[1].threads[0].samples.iter_mut().for_each(|sample| sample.stack = None);
            s.output_quiet_s = Some(quiet_s);
        })])
    };
    expect(&blind(600), Class::Unknown, Confidence::Low, false);
    expect(&blind(1), Class::Progressing, Confidence::Low, false);
}

#[test]
fn the_order_of_nodes_and_a_second_snapshot_change_nothing() {
    let (a, b) = (|| node("a").rank(0, SUM, Way::Spins(0)), || node("b").rank(1, RECEIVE, Way::Spins(0)));
    assert_eq!(report([a(), b()]), report([b(), a(), node("b").rank(1, "solve main", Way::Loops)]));
}

#[test]
fn the_signature_follows_the_calls_and_not_the_nodes() {
    let elsewhere = report([node("x").rank(1, SUM, Way::Spins(65)), node("y").rank(0, RECEIVE, Way::Spins(65))]);
    assert_eq!(pair(SUM, RECEIVE, Way::Spins(0)).verdict.signature, elsewhere.verdict.signature);
    assert_ne!(pair(SUM, "MPI_Recv other main", Way::Spins(0)).verdict.signature, elsewhere.verdict.signature);
}

#[test]
fn dying_is_not_working() {
    for way in [Way::Spins(0), Way::Blocked(State::Uninterruptible, 0)] {
        assert_eq!(report([node("a").rank(0, "solve main", way)]).verdict.class, Class::Progressing);
        let dying = report([node("a").rank(0, "solve main", way).with(|s| s.processes[0].exiting = true)]);
        expect(&dying, Class::Unknown, Confidence::Low, false);
        assert!(dying.verdict.summary.contains("is exiting"), "{}", dying.verdict.summary);
    }
}

#[test]
fn what_is_missing_from_a_look_that_the_kill_overtook_is_no_evidence() {
    let overtaken = |snapshot: &mut Snapshot| snapshot.gaps.push(Gap::new(Gap::OVERTAKEN, "too busy"));
    let one_of_two = || {
        node("a").rank(9, "wait4 main", Way::Blocked(State::Sleeping, 90)).rank(0, SUM, Way::Spins(65)).with(|s| {
            (s.processes[0].name, s.processes[0].rank) = ("mpirun".into(), None);
            (s.processes[1].parent, s.job.nodes) = (Some(s.processes[0].pid), vec!["a".into()]);
        })
    };
    assert_eq!(report([one_of_two()]).verdict.class, Class::RankDied);
    expect(&report([one_of_two().with(overtaken)]), Class::MpiStall, Confidence::Low, false);

    let monitor = || node("a").rank(0, "nanosleep main", Way::Blocked(State::Sleeping, 90));
    expect(&report([monitor()]), Class::Sleeping, Confidence::High, false);
    expect(&report([monitor().with(overtaken)]), Class::Sleeping, Confidence::Low, false);

    let on_nfs = node("a").rank(0, ON_NFS, Way::Blocked(State::Uninterruptible, 90));
    expect(&report([on_nfs.with(overtaken)]), Class::NetworkFsHang, Confidence::High, true);
    assert!(report([node("a").with(overtaken)]).verdict.summary.starts_with("The kill went on before"));
}

#[test]
fn a_deadlock_is_told_without_stacks_too() {
    let blocked = Way::Blocked(State::Sleeping, 90);
    let job = node("a").rank(0, "main", blocked).and("work", blocked).with(|s| {
        for (thread, owner) in s.processes[0].threads.iter_mut().zip([101, 100]) {
            thread.wait =
                Some(Wait::Mutex { address: owner.into(), name: None, owner, owner_exited: false, timed: false });
            thread.samples.iter_mut().for_each(|sample| sample.stack = None);
        }
    });
    assert_eq!(report([job]).verdict.summary, "Rank 0 is deadlocked: its threads wait for each other.");
}

fn first_thread(snapshot: &mut Snapshot) -> &mut Thread {
    &mut snapshot.processes[0].threads[0]
}

fn mismatch() -> Node {
    node("a").rank(0, SUM, Way::Spins(65)).rank(1, RECEIVE, Way::Spins(65))
}

fn for_each_tripwire(snapshot: &mut Snapshot, change: impl Fn(&mut Option<WatchedCall>)) {
    let threads = snapshot.processes.iter_mut().flat_map(|process| &mut process.threads);
    threads.for_each(|thread| change(&mut thread.samples.last_mut().unwrap().watched_call));
}

#[test]
fn two_looks_that_agree_are_no_measurement() {
    let measured = report([mismatch()]);
    assert_eq!(measured.progress, Progress { state: Motion::Still, still_s: Some(65), is_final: true });
    assert!(measured.verdict.evidence.iter().any(|line| line.starts_with("None of them has moved")));

    let unmeasured = report([mismatch().with(|s| for_each_tripwire(s, |call| *call = None))]);
    expect(&unmeasured, Class::CollectiveMismatch, Confidence::Medium, false);
    assert_eq!(unmeasured.progress, Progress::default());
    assert!(!unmeasured.verdict.evidence.concat().contains("has moved"), "{:?}", unmeasured.verdict);
}

#[test]
fn a_call_that_returns_is_work_unless_it_is_a_poll() {
    let returned = |s: &mut Snapshot| {
        for_each_tripwire(s, |call| *call = Some(WatchedCall { callers: 2, returned: true, lasted_ms: 0 }))
    };
    let both_in =
        |stack| report([node("a").rank(0, stack, Way::Spins(65)).rank(1, stack, Way::Spins(65)).with(returned)]);
    expect(&both_in(SUM), Class::Progressing, Confidence::Medium, false);
    expect(&both_in("opal_progress MPI_Iprobe listen main"), Class::MpiStall, Confidence::Medium, false);
}

#[test]
fn a_collective_that_may_be_under_way_stays_below_high() {
    let collective = |stack| node("a").rank(0, stack, Way::Spins(65)).rank(1, SUM, Way::Spins(65));
    let fabric = OpenFile { path: "/dev/infiniband/uverbs0".into(), ..OpenFile::default() };
    for job in [
        collective("opal_progress my_operator MPI_Allreduce sum main"),
        collective(SUM).with(|s| s.processes[0].files.push(fabric.clone())),
        collective(SUM).with(|s| s.processes[0].io_quiet_ms = Some(0)),
    ] {
        expect(&report([job]), Class::MpiStall, Confidence::Medium, false);
    }
    let at_odds = mismatch().with(|s| s.processes[0].files.push(fabric));
    expect(&report([at_odds]), Class::CollectiveMismatch, Confidence::High, false);
}

#[test]
fn a_hang_is_final_only_if_nothing_could_set_the_job_going() {
    let beside = |stack, wait| {
        let job = mismatch().rank(2, stack, Way::Blocked(State::Sleeping, 90)).waiting(wait);
        job.with(|s| (s.processes[2].rank, s.processes[2].world_size) = (None, None))
    };
    let shell = || beside("wait4 main", Wait::Child { pid: None });
    assert!(report([shell()]).progress.is_final);
    assert!(!report([shell().with(|s| s.processes[2].has_terminal = true)]).progress.is_final);
    for job in [
        shell().with(|s| s.processes[2].may_have_timer = true),
        shell().with(|s| s.job.nodes = vec!["b".into()]),
        shell().with(|s| s.gaps.push(Gap::new(Gap::UNWATCHED_STEP, "it is not watched"))),
        beside("nanosleep main", Wait::Sleep { requested_ms: Some(600_000) }),
        beside("read main", Wait::Pipe { fd: 3, writing: false, peers: Vec::new() }),
        beside("sem_wait main", Wait::Futex { address: 8, timed: false, in_shared_file: true }),
    ] {
        let report = report([job]);
        assert!(!report.progress.is_final && report.verdict.confidence < Confidence::High, "{report:#?}");
    }
}

#[test]
fn a_ring_with_a_timed_lock_proves_nothing() {
    let ring = |timed| {
        let (blocked, stack) = (Way::Blocked(State::Sleeping, 90), "pthread_mutex_timedlock work main");
        let mutex = |owner: u32, timed| Wait::Mutex { address: 8, name: None, owner, owner_exited: false, timed };
        report([node("a")
            .rank(0, stack, blocked)
            .waiting(mutex(101, timed))
            .and(stack, blocked)
            .waiting(mutex(100, false))])
    };
    expect(&ring(false), Class::MutexDeadlock, Confidence::High, false);
    expect(&ring(true), Class::MutexDeadlock, Confidence::Low, false);
    assert!(ring(false).progress.is_final && !ring(true).progress.is_final);
}

#[test]
fn a_client_that_keeps_getting_answers_is_working_however_little_cpu_it_uses() {
    let client = |blocked_s, quiet_s: u64| {
        let peer = Some("10.0.0.1:80".into());
        let socket = Wait::Socket { fd: 3, peer, peer_pid: None, listening: false, quiet_ms: Some(quiet_s * 1000) };
        let job = node("a").rank(0, "recv ask main", Way::Blocked(State::Sleeping, blocked_s)).waiting(socket);
        report([job.with(|s| {
            let earlier = Sample { at_ms: -65_000, ..first_thread(s).samples[0].clone() };
            first_thread(s).samples.insert(0, earlier);
            s.history = [-120_000, -60_000, 0].map(|at_ms| Tick { at_ms, cpu_ms: Some(5), ..Tick::default() }).into();
        })])
    };
    expect(&client(2, 2), Class::Progressing, Confidence::Medium, false);
    // It sleeps while the kernel receives or sends for it.
    expect(&client(300, 1), Class::Progressing, Confidence::Medium, false);
    // The server is outside the job, and may answer yet.
    expect(&client(300, 300), Class::SocketWait, Confidence::Medium, false);
}

#[test]
fn a_job_that_works_is_not_rerun_for_a_side_process_on_a_dead_mount() {
    let monitor = || node("a").rank(0, ON_NFS, Way::Blocked(State::Uninterruptible, 90));
    expect(&report([monitor()]), Class::NetworkFsHang, Confidence::High, true);
    expect(&report([monitor().rank(1, "solve main", Way::Loops)]), Class::NetworkFsHang, Confidence::Low, false);
    expect(&report([monitor().with(|s| s.output_quiet_s = Some(4))]), Class::NetworkFsHang, Confidence::Medium, false);
}

#[test]
fn an_old_oom_kill_explains_only_a_wait_for_its_victim() {
    let lost_one = |s: &mut Snapshot| s.memory = Some(Memory { oom_kills: Some(1), ..Memory::default() });
    let killed_in = |step| move |s: &mut Snapshot| s.ended.push(ended(step, Ending::Signal(9)));
    let later_hang = mismatch().with(lost_one).with(killed_in("earlier"));
    expect(&report([later_hang]), Class::CollectiveMismatch, Confidence::High, false);
    let bereft = node("a").rank(0, SUM, Way::Spins(65)).with(lost_one).with(killed_in("0"));
    expect(&report([bereft]), Class::OomKill, Confidence::High, false);
}

#[test]
fn a_small_copy_in_a_spinning_wait_is_no_transfer() {
    let in_event_loop = format!("memcpy event_base_loop {RECEIVE}");
    assert_eq!(pair(SUM, &in_event_loop, Way::Spins(65)).verdict.class, Class::CollectiveMismatch);
    let mut once = mismatch();
    let copying = once.thread(0, &format!("memcpy {SUM}"), Way::Spins(0)).samples[0].stack;
    expect(
        &report([once.with(|s| first_thread(s).samples[2].stack = copying)]),
        Class::CollectiveMismatch,
        Confidence::High,
        false,
    );
}
