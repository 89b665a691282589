//! What the scheduler, or whoever started the job, knows about it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub scheduler: Option<Scheduler>,
    /// As its owner would type it: `4711`, `4711_3` for an array task, `12.0` under HTCondor.
    pub id: Option<String>,
    /// The job's name, or the program's when there is no scheduler.
    pub name: Option<String>,
    pub uid: Option<u32>,
    /// How many runs came before this one.
    pub restart: u32,
    pub elapsed_s: Option<u64>,
    /// The nodes that should send a snapshot. Only the node that merges fills it in.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheduler {
    Slurm,
    Htcondor,
}

/// Why the snapshot was taken. When nodes differ, the greatest is the best informed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trigger {
    /// Somebody asked, or pasted text. The job runs on.
    #[default]
    Manual,
    /// A signal was about to end the job or one of its steps, for a reason that this node was not told.
    Signal,
    /// The job showed no progress for the time that it or the site set.
    Stall,
    /// One step was killed while the job ran on.
    StepKill,
    /// The time limit was near. The job may have run on.
    Deadline,
    Cancel,
    Preempt,
    /// The scheduler or a person put the job back in the queue.
    Requeue,
    /// HTCondor put the job on hold.
    Hold,
    NodeFailure,
    Timeout,
    /// The kernel killed one of the job's processes for lack of memory.
    Oom,
    /// The scheduler's own process for a step died.
    DaemonDied,
    /// The kill could not be delivered, or processes survived it.
    StuckKill,
}

impl std::fmt::Display for Trigger {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(out)
    }
}

/// A task that the scheduler or the supervisor saw end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EndedTask {
    pub pid: Option<u32>,
    pub name: Option<String>,
    /// The same label as [`crate::Process::step`].
    pub step: Option<String>,
    pub rank: Option<u32>,
    pub ending: Ending,
    pub at_ms: Option<i64>,
    /// It was the scheduler's process for the step, not part of the job.
    pub daemon: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Exit(i32),
    Signal(i32),
    #[default]
    Unknown,
}

impl Ending {
    /// Decodes a status as `waitpid` gives it.
    pub fn from_wait_status(status: i32) -> Self {
        match status & 0x7f {
            0 => Self::Exit((status >> 8) & 0xff),
            signal => Self::Signal(signal),
        }
    }
}

/// Running totals for the whole job on this node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tick {
    pub at_ms: i64,
    pub cpu_ms: Option<u64>,
    pub memory_bytes: Option<u64>,
    /// The size of the job's output files, on the node that writes them.
    pub output_bytes: Option<u64>,
}
