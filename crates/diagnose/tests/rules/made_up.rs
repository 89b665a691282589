//! Building snapshots by hand, and checking their verdicts.

use whyhung_diagnose::{Class, Confidence, Knowledge, Report};
use whyhung_snapshot::*;

/// Builds one node's snapshot. Stacks are written innermost first, with `k:` before a kernel frame.
pub struct Node(pub Snapshot, pub StacksBuilder);

pub fn node(name: &str) -> Node {
    Node(Snapshot { node: name.into(), trigger: Trigger::Timeout, ..Snapshot::default() }, StacksBuilder::default())
}

#[derive(Clone, Copy)]
pub enum Way {
    /// At full CPU in one call, which has had a tripwire for this many seconds.
    Spins(i64),
    /// Always found in the same call, but the caller's frame changes.
    Loops,
    Blocked(State, u64),
}

impl Node {
    pub fn thread(&mut self, tid: u32, stack: &str, way: Way) -> Thread {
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

    pub fn rank(mut self, rank: u32, stack: &str, way: Way) -> Self {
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
    pub fn and(mut self, stack: &str, way: Way) -> Self {
        let thread = self.thread(self.0.processes.last().unwrap().pid + 1, stack, way);
        self.0.processes.last_mut().unwrap().threads.push(thread);
        self
    }

    /// Says what the last thread waits for.
    pub fn waiting(mut self, wait: Wait) -> Self {
        self.0.processes.last_mut().unwrap().threads.last_mut().unwrap().wait = Some(wait);
        self
    }

    pub fn with(mut self, change: impl FnOnce(&mut Snapshot)) -> Self {
        change(&mut self.0);
        self
    }
}

pub fn report<const N: usize>(nodes: [Node; N]) -> Report {
    Report::build(
        nodes.map(|Node(snapshot, stacks)| Snapshot { stacks: stacks.finish(), ..snapshot }),
        &Knowledge::builtin(),
    )
}

#[track_caller]
pub fn expect(report: &Report, class: Class, confidence: Confidence, requeue: bool) {
    let verdict = &report.verdict;
    assert_eq!(
        (verdict.class, verdict.confidence, report.requeue.recommended),
        (class, confidence, requeue),
        "{verdict:#?}"
    );
}

pub fn event(kind: KernelEventKind, subject: &str, line: &str) -> KernelEvent {
    KernelEvent { kind, pid: None, process: None, subject: Some(subject.into()), line: line.into() }
}

pub const SUM: &str = "opal_progress MPI_Allreduce sum main";
pub const RECEIVE: &str = "opal_progress MPI_Recv halo main";
pub const FUTEX: Wait = Wait::Futex { address: 8, timed: false, in_shared_file: false };
pub const ON_NFS: &str = "k:rpc_wait_bit_killable k:nfs4_proc_getattr stat load main";

pub fn pair(first: &str, second: &str, way: Way) -> Report {
    report([node("a").rank(0, first, way), node("b").rank(1, second, way)])
}

pub fn mismatch() -> Node {
    node("a").rank(0, SUM, Way::Spins(65)).rank(1, RECEIVE, Way::Spins(65))
}
