//! Jobs that have ended and will not go. Everything is found from the cgroups, so it works where `ps` hangs, with
//! slurmctld down, and for jobs that whyhung never watched.

use crate::cgroups::is_named;
use crate::controller::Controller;
use crate::hostlist;
use crate::job::WatchedJob;
use crate::members::Members;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use whyhung_capture::{Request, Target};
use whyhung_deliver::{report_directory, spool};
use whyhung_report::Class;
use whyhung_snapshot::{Mount, Process, Snapshot, State, Time, Trigger, Wait};
use whyhung_worker::{Options, Worker};

const LOOK_LIMIT: Duration = Duration::from_millis(1200);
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

/// A job in the controller's queue.
#[derive(Debug, Serialize, Deserialize)]
pub struct Queued {
    pub job: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array_task: Option<String>,
    pub uid: u32,
    pub state: String,
    pub nodes: Vec<String>,
    /// From a spool or a node's drain reason.
    pub verdict: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Survey {
    /// On a node that runs jobs.
    pub on_this_node: Option<Vec<StuckJob>>,
    /// On any other host.
    pub completing: Option<Vec<Queued>>,
    pub gaps: Vec<String>,
}

/// `spool` may be a directory of gathered spools.
pub fn survey(spool: &Path) -> Survey {
    let homes = job_homes();
    let (is_node, start) = (!homes.is_empty(), Instant::now());
    let asked = Worker::spawn(Options::default(), |queue| {
        queue.send(&queue_of_controller(is_node).map_err(|error| error.to_string()))
    });
    let mut gaps = Vec::new();
    let answer = |deadline, gaps: &mut Vec<String>| {
        let answer = asked.and_then(|mut worker| worker.receive(deadline)).map_err(|error| format!("squeue: {error}"));
        answer.flatten().inspect_err(|why| gaps.push(why.clone())).ok()
    };
    if !is_node {
        let mut completing = answer(start + Duration::from_secs(20), &mut gaps);
        let verdicts = spooled_findings(spool);
        for job in completing.iter_mut().flatten() {
            let known = verdicts.get(job.array_task.as_ref().unwrap_or(&job.job));
            job.verdict = known.map(|finding| format!("{}: {}", finding.class, finding.summary)).or(job.verdict.take());
        }
        return Survey { on_this_node: None, completing, gaps };
    }
    let jobs: Vec<_> = homes
        .iter()
        .flat_map(|home| children(home))
        .filter(|dir| !dir.ends_with("system"))
        .map(|dir| Members::of(&dir))
        .collect();
    let snapshot = look(&jobs);
    gaps.extend(snapshot.gaps.iter().map(|gap| format!("{}: {}", gap.what, gap.why)));
    let queue = answer(start + LOOK_LIMIT, &mut gaps);
    let mut stuck: Vec<_> = jobs.iter().filter_map(|job| job.judge(&snapshot, queue.as_deref())).collect();
    if stuck.iter().any(|job| job.mount().is_none()) {
        recall_mounts(&mut stuck, spool);
    }
    Survey { on_this_node: Some(stuck), completing: None, gaps }
}

/// A process that is stuck in its exit has lost its files. The snapshot from before the kill had them.
fn recall_mounts(stuck: &mut [StuckJob], spool: &Path) {
    let findings = spooled_findings(spool);
    for job in stuck.iter_mut().filter(|job| job.mount().is_none()) {
        if let Some(mount) = findings.get(&job.job).and_then(|finding| finding.mount.as_ref()) {
            job.remedy = remedy(job.class, Some(&Mount { point: mount.clone(), ..Mount::default() }));
        }
    }
}

/// The latest for each job.
fn spooled_findings(spool: &Path) -> HashMap<String, spool::Finding> {
    let mut records: Vec<_> =
        spool::entries(spool).unwrap_or_default().iter().filter_map(|entry| entry.record().ok()).collect();
    records.sort_by_key(|record| (record.on_node.as_ref().is_some_and(spool::Finding::concerns_site), record.time));
    records.into_iter().filter_map(|record| Some((record.job, record.on_node?))).collect()
}

/// All jobs for a node, which compares them with its cgroups. Otherwise those that are completing.
fn queue_of_controller(is_node: bool) -> std::io::Result<Vec<Queued>> {
    let controller = Controller::default();
    let states =
        if is_node { "--states=running,suspended,configuring,completing,stopped" } else { "--states=completing" };
    let listing = controller.run("squeue", &["--all", "--noheader", states, "--format=%A|%i|%U|%T|%N"])?;
    let drained = if is_node || listing.is_empty() {
        String::new()
    } else {
        controller.run("sinfo", &["--all", "--noheader", "--list-reasons", "--format=%E"])?
    };
    let job = |line: &str| {
        let [job, label, uid, state, nodes]: [&str; 5] = line.split('|').collect::<Vec<_>>().try_into().ok()?;
        let verdict =
            drained.lines().find_map(|reason| Some(reason.split_once(&format!(": job {label}: "))?.1.to_owned()));
        let array_task = Some(label.to_owned()).filter(|label| label.contains('_'));
        Some(Queued {
            job: job.into(),
            array_task,
            uid: uid.parse().ok()?,
            state: state.into(),
            nodes: hostlist::expand(nodes)?,
            verdict,
        })
    };
    Ok(listing.lines().filter_map(job).collect())
}

fn children(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()).collect()
}

/// The cgroups whose children are jobs. Empty on a host that has never run one.
fn job_homes() -> Vec<PathBuf> {
    let v1 = children(Path::new("/sys/fs/cgroup/freezer")).into_iter().filter(|dir| is_named(dir, "slurm"));
    let v2 = children(Path::new("/sys/fs/cgroup/system.slice"))
        .into_iter()
        .filter(|dir| dir.to_string_lossy().ends_with("slurmstepd.scope"));
    // A v1 node with no job has no user's directory, and is a node all the same.
    v1.flat_map(|root| children(&root).into_iter().chain([root.join("none")])).chain(v2).collect()
}

impl Members {
    fn judge(&self, all: &Snapshot, queue: Option<&[Queued]>) -> Option<StuckJob> {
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
    fn mount(&self) -> Option<&Mount> {
        self.processes.first()?.mount.as_ref()
    }
}

fn look(jobs: &[Members]) -> Snapshot {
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

fn remedy(class: Class, mount: Option<&Mount>) -> String {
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

/// What is stuck, on which mount and since when. Every user can read a node's reason, so it names no file.
pub(crate) fn cause_for_drain(job: &WatchedJob) -> Option<String> {
    let members = job.members();
    let stuck = members.judge(&look(std::slice::from_ref(&members)), Some(&[]))?;
    let process = stuck.processes.first()?;
    let recalled = || {
        let spool = Path::new(spool::PATH).join(job.user.uid.to_string());
        crate::runtime::retry(Instant::now() + Duration::from_secs(5), || {
            spooled_findings(&spool).remove(&job.label())?.mount
        })
    };
    let place = match &process.mount {
        Some(Mount { point, filesystem, source }) => Some(format!("on {point} ({filesystem} {source})")),
        None => recalled()
            .map(|point| format!("on {point}"))
            .or_else(|| process.kernel_stack.first().map(|function| format!("in {function}"))),
    };
    let details = [place, process.since.map(|since| format!("since {since}"))]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(" ");
    Some(format!("job {}: {}: {} (pid {}) is stuck {details}", job.label(), stuck.class, process.name, process.pid))
}
