//! Whether one job on this node is stuck, in what, and what would free it.

use super::Queued;
use crate::members::Members;
use serde::Serialize;
use std::time::{Duration, Instant};
use whyhung_capture::{Request, Target};
use whyhung_deliver::report_directory;
use whyhung_report::Class;
use whyhung_snapshot::{Mount, Process, Snapshot, State, Time, Trigger, Wait};

pub const LOOK_LIMIT: Duration = Duration::from_millis(1200);
/// A process that has been dying for less than this is merely slow.
const SLOW_DEATH_MS: u64 = 1000;

#[derive(Debug, Serialize)]
pub struct StuckJob {
    pub job: String,
    pub uid: Option<u32>,
    /// How it is known to have ended.
    pub ended: &'static str,
    pub class: Class,
    pub processes: Vec<StuckProcess>,
    /// What would free it.
    pub remedy: String,
}

#[derive(Debug, Serialize)]
pub struct StuckProcess {
    pub pid: u32,
    pub name: String,
    pub state: Option<State>,
    pub since: Option<Time>,
    pub file: Option<String>,
    pub mount: Option<Mount>,
    /// Innermost first.
    pub kernel_stack: Vec<String>,
}

impl Members {
    /// `all` is a [`look`] at this job and others. `queue` is absent if the controller did not answer.
    pub(crate) fn judge(&self, all: &Snapshot, queue: Option<&[Queued]>) -> Option<StuckJob> {
        let ours = |process: &&Process| self.processes.contains(&process.pid) || self.daemons.contains(&process.pid);
        let processes: Vec<_> = all.processes.iter().filter(ours).cloned().collect();
        let is_slow = |process: &Process| {
            process.threads.iter().any(|thread| thread.blocked_ms.is_none_or(|ms| ms >= SLOW_DEATH_MS))
        };
        let listed = queue
            .filter(|_| self.job.parse::<u32>().is_ok())
            .map(|queue| queue.iter().find(|queued| queued.job == self.job));
        let ended = match listed {
            _ if processes.iter().any(|process| process.daemon && is_slow(process)) => "its slurmstepd is blocked",
            _ if processes.iter().any(|process| process.exiting && is_slow(process)) => "it has been killed",
            _ if processes.iter().all(|process| process.daemon) => return None,
            _ if self.daemons.is_empty() => "its slurmstepd is gone",
            Some(None) => "Slurm has ended it",
            Some(Some(queued)) if queued.state == "COMPLETING" => "it is completing",
            _ => return None,
        };
        let mut described: Vec<_> = processes.iter().map(|process| describe(process, all)).collect();
        described.sort_by_key(|process| (process.mount.is_none(), process.state != Some(State::Uninterruptible)));
        let snapshot = Snapshot { processes, trigger: Trigger::StuckKill, gaps: vec![], ..all.clone() };
        let class = report_directory::build([Ok(snapshot)]).verdict.class;
        let job = listed.flatten().and_then(|queued| queued.array_task.clone()).unwrap_or_else(|| self.job.clone());
        let remedy = remedy(class, described.first().and_then(|process| process.mount.as_ref()));
        Some(StuckJob { job, uid: self.uid, ended, class, processes: described, remedy })
    }
}

impl StuckJob {
    pub(super) fn mount(&self) -> Option<&Mount> {
        self.processes.first()?.mount.as_ref()
    }
}

/// The kernel's side alone, which needs none of the locks that a stuck process holds.
pub(crate) fn look(jobs: &[Members]) -> Snapshot {
    let all = |part: fn(&Members) -> &Vec<u32>| jobs.iter().flat_map(part).copied().collect();
    let deadline = Instant::now() + LOOK_LIMIT;
    let request = Request::new(vec![Target::Pids(all(|job| &job.processes))]);
    let request = Request {
        daemons: all(|job| &job.daemons),
        samples: 1,
        user_stacks: false,
        keep_look: false,
        hold_until: deadline,
        deadline,
        ..request
    };
    whyhung_capture::capture(request, || ()).snapshot
}

/// By its most telling thread.
fn describe(process: &Process, snapshot: &Snapshot) -> StuckProcess {
    let last_state = |thread: &whyhung_snapshot::Thread| thread.samples.last()?.state;
    let thread = process.threads.iter().min_by_key(|thread| {
        (!matches!(thread.wait, Some(Wait::File { .. })), last_state(thread) != Some(State::Uninterruptible))
    });
    let (file, mount) = match thread.and_then(|thread| thread.wait.clone()) {
        Some(Wait::File { path, mount, .. }) => (path, mount),
        _ => (None, None),
    };
    let stack = thread.and_then(|thread| thread.samples.last()?.kernel_stack);
    StuckProcess {
        pid: process.pid,
        name: process.name.clone(),
        state: thread.and_then(last_state),
        since: thread.and_then(|thread| Some(Time(snapshot.taken?.0 - thread.blocked_ms? as i64))),
        file,
        mount,
        kernel_stack: stack
            .into_iter()
            .flat_map(|stack| snapshot.stacks.frames(stack))
            .filter_map(|frame| frame.function.clone())
            .collect(),
    }
}

pub(super) fn remedy(class: Class, mount: Option<&Mount>) -> String {
    let place = mount.map_or("the mount", |mount| &mount.point);
    match class {
        Class::FuseHang => format!("Restart or kill the FUSE server of {place}, or run `umount -f` on it."),
        Class::NetworkFsHang => {
            format!("Bring back the server of {place}. `umount -f` may also do, and loses unwritten data.")
        }
        Class::MmapLock if mount.is_some() => format!("The lock's holder waits for {place}: bring that back."),
        Class::MmapLock => "The lock's holder must finish. If it cannot, reboot the node.".into(),
        Class::GpuDriverWedge | Class::GpuSyncHang => "Reset the GPU, or reboot the node.".into(),
        Class::SoftLockup => "Reboot the node.".into(),
        Class::CoreDump => "Let the core dump finish, or end the program in kernel.core_pattern.".into(),
        _ if mount.is_some() => format!("Bring back {place}."),
        _ => "Send SIGKILL to the processes. If they stay, thaw their cgroup or reboot the node.".into(),
    }
}
