//! The versioned record of what a job's processes were doing on one node.
//!
//! A snapshot holds observations only, so that a better diagnosis can be rerun on an old one. `None` means
//! "not known", never zero. Readers skip unknown fields and default missing ones, so adding a field keeps
//! [`FORMAT`]; anything else needs a new number and a migration.

mod job;
mod kernel_event;
mod memory;
mod process;
mod stack;
pub mod store;
pub mod symbol;
pub mod text;
mod time;
mod wait;

pub use job::*;
pub use kernel_event::*;
pub use memory::*;
pub use process::*;
pub use stack::*;
pub use time::Time;
pub use wait::*;

use serde::{Deserialize, Serialize};

/// The format that this release writes, and the newest that it reads.
pub const FORMAT: u32 = 1;

/// One look at one job on one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub job: Job,
    /// The scheduler's name for the node, or the host name. Empty for pasted text that names none.
    pub node: String,
    pub origin: Origin,
    pub trigger: Trigger,
    /// Counts this job's captures on this node, from 1.
    pub event: u32,
    /// When the first sample was taken. Every `at_ms` in the snapshot is relative to it.
    pub taken: Option<Time>,
    pub processes: Vec<Process>,
    pub stacks: Stacks,
    /// Tasks that had ended before the kill began. A later death is never recorded: it is not a cause.
    pub ended: Vec<EndedTask>,
    pub memory: Option<Memory>,
    /// The watcher's counters, oldest first.
    pub history: Vec<Tick>,
    /// How long the job had written nothing to its output, not counting the scheduler's own lines.
    pub output_quiet_s: Option<u64>,
    pub kernel_events: Vec<KernelEvent>,
    pub gaps: Vec<Gap>,
}

/// Where the observations come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// Our own capture: every process and thread is present, or is named in a gap.
    #[default]
    Capture,
    /// Text from a person who saw a hang. A missing frame, thread or rank is not evidence.
    Paste,
}

/// Something that could not be collected, and why. It is evidence too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gap {
    pub what: String,
    pub why: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// The read blocked until its deadline, as opposed to failing.
    #[serde(skip_serializing_if = "is_default")]
    pub blocked: bool,
}

impl Gap {
    /// The `what` of a process whose memory may not be read.
    pub const STACKS: &str = "stacks";
    /// The `what` of a process whose memory is locked.
    pub const MEMORY_AND_STACKS: &str = "memory and stacks";
    /// The `what` of a running thread that gave no sample.
    pub const RUNNING_STACK: &str = "the stack of a running thread";
    /// The `what` of a process that is not the owner's to see.
    pub const PROCESS: &str = "a process";
    /// The `what` of a process in a step that is to be left alone.
    pub const UNWATCHED_STEP: &str = "a process of a step";
    /// The `what` of processes past a limit or a deadline, and likewise of threads.
    pub const SOME_PROCESSES: &str = "some processes";
    pub const SOME_THREADS: &str = "some threads";
    /// The `what` of a look that the kill overtook. A process that is missing from it may have been alive.
    pub const OVERTAKEN: &str = "a whole look at the job";

    pub fn new(what: impl Into<String>, why: impl ToString) -> Self {
        Self { what: what.into(), why: why.to_string(), ..Self::default() }
    }

    /// Whether a part of the job is missing, and not only a detail of it.
    pub fn hides_threads(&self) -> bool {
        [Self::PROCESS, Self::UNWATCHED_STEP, Self::SOME_PROCESSES, Self::SOME_THREADS, Self::OVERTAKEN]
            .contains(&self.what.as_str())
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
