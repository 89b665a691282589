//! Which cause is named, and whose fault it is.

use crate::made_up::*;
use whyhung_diagnose::{Class, Confidence, Fault};
use whyhung_snapshot::*;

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
fn an_old_oom_kill_explains_only_a_wait_for_its_victim() {
    let lost_one = |s: &mut Snapshot| s.memory = Some(Memory { oom_kills: Some(1), ..Memory::default() });
    let killed_in = |step| move |s: &mut Snapshot| s.ended.push(ended(step, Ending::Signal(9)));
    let later_hang = mismatch().with(lost_one).with(killed_in("earlier"));
    expect(&report([later_hang]), Class::CollectiveMismatch, Confidence::High, false);
    let bereft = node("a").rank(0, SUM, Way::Spins(65)).with(lost_one).with(killed_in("0"));
    expect(&report([bereft]), Class::OomKill, Confidence::High, false);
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
