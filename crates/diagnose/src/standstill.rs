//! Whether the whole job stands still, and whether anything could still set it going.
//!
//! The rules name the likeliest cause. This asks what a wrong answer would cost, so it doubts every thread that it
//! cannot account for. High confidence and an early end both rest on it.

use crate::activity::Activity;
use crate::node::NodeView;
use crate::process::Viewed;
use crate::thread::{Pace, Seen};
use whyhung_snapshot::{Snapshot, Wait};

/// Why a job may yet go on, in rising order of how plainly it says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WayOut {
    /// Some of the job's threads are not in the snapshots.
    Unseen,
    /// A thread was not measured to have stayed in its call.
    Unmeasured,
    /// A thread waits for something that is not known to be inside the job.
    Outside,
    Timeout,
    Moving,
}

pub struct Standstill {
    /// The shortest time for which a thread of the workload is measured not to have moved. `None` without threads.
    pub still_ms: Option<u64>,
    /// The plainest way out, with the id and name of a process that has it.
    pub way_out: Option<(WayOut, Option<(u32, String)>)>,
    /// A person may be at work in the job.
    pub has_terminal: bool,
}

impl Standstill {
    pub fn new() -> Self {
        Self { still_ms: None, way_out: None, has_terminal: false }
    }

    pub fn add(&mut self, snapshot: &Snapshot, node: &NodeView<'_>) {
        if snapshot.gaps.iter().any(whyhung_snapshot::Gap::hides_threads) {
            self.note(WayOut::Unseen, None);
        }
        for viewed in &node.processes {
            self.has_terminal |= viewed.process.has_terminal;
            // Launchers, libraries' helpers and idle pools wake all day, and none of that is the job's progress.
            let workload = viewed.threads.iter().filter(|seen| !seen.helper && seen.activity != Activity::Idle);
            for seen in workload.filter(|_| !viewed.process.daemon) {
                let still_ms = measured_ms(viewed, seen);
                self.still_ms = Some(self.still_ms.unwrap_or(u64::MAX).min(still_ms));
                if let Some(way_out) = way_out(node, viewed, seen) {
                    self.note(way_out, Some(viewed));
                }
            }
        }
    }

    pub fn note(&mut self, way_out: WayOut, viewed: Option<&Viewed<'_>>) {
        if self.way_out.as_ref().is_none_or(|(plainest, _)| way_out > *plainest) {
            self.way_out = Some((way_out, viewed.map(|viewed| (viewed.process.pid, viewed.process.name.clone()))));
        }
    }

    /// Whether nothing has moved for this long, and nothing is left that could.
    pub fn has_lasted(&self, ms: u64) -> bool {
        self.way_out.is_none() && self.still_ms >= Some(ms)
    }
}

/// A thread that spins in one call may still be moving data from inside it.
fn measured_ms(viewed: &Viewed<'_>, seen: &Seen<'_>) -> u64 {
    let in_call_ms = if seen.measured { seen.still_ms } else { 0 };
    in_call_ms.min(viewed.process.io_quiet_ms.unwrap_or(0)).max(seen.blocked_ms())
}

fn way_out(node: &NodeView<'_>, viewed: &Viewed<'_>, seen: &Seen<'_>) -> Option<WayOut> {
    let process = viewed.process;
    // These wake on a timer of their own only to look and wait again, which the tripwire has shown.
    let only_dozes = matches!(seen.activity, Activity::Exchange(_) | Activity::Gil | Activity::AllocatorLock)
        && seen.measured
        && seen.still_ms > seen.blocked_ms();
    if seen.pace == Pace::Working {
        Some(WayOut::Moving)
    } else if seen.has_timeout() && !only_dozes || process.may_have_timer {
        Some(WayOut::Timeout)
    } else if seen.activity.is_in_kernel() || matches!(seen.activity, Activity::Stopped | Activity::GpuSync) {
        Some(WayOut::Outside)
    } else if !seen.measured {
        Some(WayOut::Unmeasured)
    } else if seen.activity.call().is_some() && node.exchanges_on_gpu(viewed, seen) {
        Some(WayOut::Outside)
    } else if seen.running || only_dozes || waits_inside_job(node, viewed, seen) {
        None
    } else {
        Some(WayOut::Outside)
    }
}

/// Whether only another thread of the job can end a blocked thread's wait.
fn waits_inside_job(node: &NodeView<'_>, viewed: &Viewed<'_>, seen: &Seen<'_>) -> bool {
    // A launcher passes on what comes from outside.
    let is_workload = |pid: &u32| node.find(*pid).is_some_and(|peer| !peer.is_bystander());
    let Some(wait) = &seen.thread.wait else {
        let call = seen.thread.samples.last().and_then(|sample| sample.syscall.as_deref());
        // Shells wait for their children like this. AArch64 spells `pause` as `ppoll`.
        return matches!(call, Some("pause" | "ppoll" | "rt_sigsuspend"));
    };
    match wait.object() {
        Wait::Mutex { owner, owner_exited, .. } => {
            let has_owner = |holder: &Viewed<'_>| holder.process.threads.iter().any(|thread| thread.tid == *owner);
            *owner_exited || has_owner(viewed) || node.processes.iter().any(has_owner)
        }
        Wait::Futex { in_shared_file, .. } => !in_shared_file,
        Wait::Join { .. } | Wait::Child { .. } => true,
        Wait::Pipe { fd, peers, .. } => {
            // Anyone may open a FIFO.
            let is_anonymous = viewed.process.files.iter().any(|file| file.fd == *fd && file.path.starts_with("pipe:"));
            is_anonymous && !peers.is_empty() && peers.iter().all(is_workload)
        }
        Wait::FileLock { holder, .. } => holder.as_ref().is_some_and(is_workload),
        // A rank waits for the other ranks, whose nodes answer for them.
        Wait::Poll { .. } => seen.activity.call().is_some(),
        // A socket may have a timeout of its own, which only its process can see.
        Wait::Socket { .. } | Wait::Terminal { .. } | Wait::File { .. } | Wait::Sleep { .. } => false,
    }
}
