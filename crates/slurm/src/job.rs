//! What is known about a job on this node.

use crate::allocation::Allocation;
use crate::cgroups::JobCgroups;
use crate::controller::Controller;
use crate::members::Members;
use crate::output::Output;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;
use whyhung_deliver::report_directory::restart_suffix;
use whyhung_snapshot::{Job, Scheduler, Time};
use whyhung_wire::{BATCH_STEP, EXTERN_STEP, Packet};
use whyhung_worker::{Identity, Options, Worker};

/// Slurm's "no value".
const NO_VAL: u32 = 0xffff_fffe;

/// A path that can be stored whatever its bytes are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RawPath(OsString);

impl<P: Into<OsString>> From<P> for RawPath {
    fn from(path: P) -> Self {
        Self(path.into())
    }
}

impl std::ops::Deref for RawPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        Path::new(&self.0)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WatchedJob {
    pub id: u32,
    /// The array's id and this task's index.
    pub array: Option<(u32, u32)>,
    pub restart: u32,
    pub name: Option<String>,
    pub user: Identity,
    pub allocation: Allocation,
    pub controller: Controller,
    pub cgroups: JobCgroups,
    /// The first record of the kernel's log that is the job's. It is found at the first look.
    pub log_start: Option<u64>,
    /// From `--whyhung-dir`.
    pub report_parent: Option<RawPath>,
    pub wants_requeue: bool,
    /// The batch script runs here, which makes this the node that merges.
    pub has_batch: bool,
    pub has_terminal: bool,
    pub output: Option<Output>,
    /// From `--open-mode`. With neither, the site's default applies.
    pub appends_output: bool,
    #[serde(default)]
    pub truncates_output: bool,
    /// For the directories above the report's own.
    pub umask: Option<u32>,
}

impl WatchedJob {
    pub fn new(id: u32, step: &Packet, allocation: Allocation, controller: Controller) -> Option<Self> {
        let groups = step.get::<String>("groups")?.split(',').filter_map(|group| group.parse().ok()).collect();
        Some(Self {
            id,
            array: None,
            restart: allocation.restart.unwrap_or(0),
            name: None,
            user: Identity { uid: step.get("uid")?, gid: step.get("gid")?, groups },
            allocation,
            controller,
            cgroups: JobCgroups::default(),
            log_start: None,
            report_parent: None,
            wants_requeue: false,
            has_batch: false,
            has_terminal: false,
            output: None,
            appends_output: false,
            truncates_output: false,
            umask: None,
        })
    }

    /// Takes in a step's facts. The extern step has none, and the batch step's are the best.
    pub fn learn(&mut self, step: &Packet) {
        let id = step.get("step");
        self.report_parent = step.path("whyhung-dir").map(RawPath::from).or(self.report_parent.take());
        self.wants_requeue |= step.has("whyhung-requeue");
        if id == Some(EXTERN_STEP) || self.has_batch {
            return;
        }
        self.has_batch = id == Some(BATCH_STEP);
        self.has_terminal |= !self.has_batch && step.has("SLURM_PTY_PORT");
        let known = |key| step.get(key).filter(|&number| number != NO_VAL);
        // A step that was started from outside the job lacks these.
        self.array = known("array").filter(|&array| array != 0).zip(known("array_task")).or(self.array);
        self.learn_restart(step);
        self.name = step.get("SLURM_JOB_NAME");
        self.appends_output = step.bytes("SLURM_OPEN_MODE") == Some(b"a");
        self.truncates_output = step.bytes("SLURM_OPEN_MODE") == Some(b"t");
        let umask = step.get::<String>("SLURM_UMASK").and_then(|octal| u32::from_str_radix(&octal, 8).ok());
        self.umask = umask.or(self.umask);
        if self.allocation.work_dir.is_none() {
            self.allocation.work_dir = step.path("SLURM_SUBMIT_DIR").map(RawPath::from);
        }
    }

    /// The prolog's count comes first: a job that a rerun submitted inherits that rerun's count in its environment.
    pub fn learn_restart(&mut self, step: &Packet) {
        self.restart = self.allocation.restart.or(step.get("SLURM_RESTART_COUNT")).unwrap_or(self.restart);
    }

    /// Whether a run adds to the output files that it finds, and does not empty them. Call it in a worker.
    pub fn appends_output(&self) -> io::Result<bool> {
        Ok(self.appends_output || !self.truncates_output && self.controller.appends_by_default()?)
    }

    /// As its owner would type it.
    pub fn label(&self) -> String {
        self.array.map_or_else(|| self.id.to_string(), |(array, task)| format!("{array}_{task}"))
    }

    /// Whether this is the node that speaks for the job.
    pub fn leads(&self) -> bool {
        self.has_batch || self.allocation.is_first_node && self.whole_id() == self.id
    }

    pub fn members(&self) -> Members {
        self.cgroups.processes.as_deref().map(Members::of).unwrap_or_default()
    }

    /// The id that the controller knows the whole job by.
    pub fn whole_id(&self) -> u32 {
        self.allocation.het_leader.unwrap_or(self.id)
    }

    pub fn describe(&self, now: Time) -> Job {
        Job {
            scheduler: Some(Scheduler::Slurm),
            id: Some(self.label()),
            name: self.name.clone(),
            uid: Some(self.user.uid),
            restart: self.restart,
            elapsed_s: Some(now.since(self.allocation.started).as_secs()),
            ..Job::default()
        }
    }

    /// The directory in which `whyhung-JOB` goes.
    pub fn report_parent(&self) -> PathBuf {
        let work_dir = self.allocation.work_dir.as_deref().unwrap_or(Path::new("/"));
        self.report_parent.as_ref().map_or_else(|| work_dir.to_owned(), |parent| work_dir.join(&**parent))
    }

    pub fn report_directory(&self, restart: u32) -> PathBuf {
        let (id, task) = self.array.map_or((self.whole_id(), None), |(array, task)| (array, Some(task)));
        self.report_parent().join(report_directory_name(id, task, restart))
    }

    /// Runs `work` as the job's user, in a worker that is abandoned after `limit`.
    pub fn as_user<T: Serialize + DeserializeOwned>(
        &self,
        limit: Duration,
        work: impl FnOnce() -> io::Result<T>,
    ) -> Result<T, String> {
        whyhung_worker::attempt(Options { user: Some(&self.user), ..Options::default() }, limit, work)
    }

    /// Likewise, but the result is picked up later.
    pub fn start_as_user<T: Serialize + DeserializeOwned>(
        &self,
        work: impl FnOnce() -> T,
    ) -> Result<Worker<T>, whyhung_worker::Error> {
        Worker::spawn(Options { user: Some(&self.user), ..Options::default() }, |result| result.send(&work()))
    }
}

pub fn report_directory_name(job: u32, array_task: Option<u32>, restart: u32) -> PathBuf {
    let task = array_task.map(|task| format!("/task-{task}")).unwrap_or_default();
    format!("whyhung-{job}{task}{}", restart_suffix(restart)).into()
}
