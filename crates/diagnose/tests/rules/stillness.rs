//! When a job counts as standing still, and what may still set it going.

use crate::made_up::*;
use whyhung_diagnose::{Class, Confidence, Motion, Progress};
use whyhung_snapshot::*;

fn first_thread(snapshot: &mut Snapshot) -> &mut Thread {
    &mut snapshot.processes[0].threads[0]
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

#[test]
fn with_one_sample_of_some_ranks_only_calls_that_cannot_match_are_named() {
    let seen_once = |node: Node| node.with(|snapshot| drop(first_thread(snapshot).samples.drain(..2)));
    let beside_sum = |other| report([seen_once(node("a").rank(0, SUM, Way::Spins(0)).rank(1, other, Way::Spins(0)))]);
    expect(&beside_sum(RECEIVE), Class::CollectiveMismatch, Confidence::Low, false);
    expect(&beside_sum(SUM), Class::Unknown, Confidence::Low, false);
}
