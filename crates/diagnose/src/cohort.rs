//! Processes that are in the same situation. The rules reason about cohorts, so their cost does not grow with ranks.

use crate::activity::Activity;
use crate::ranks::Ranks;
use crate::thread::Pace;
use std::collections::BTreeSet;
use whyhung_snapshot::Ending;

/// What the members of a cohort have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Situation {
    pub activity: Activity,
    pub place: usize,
    pub pace: Pace,
    /// The scheduler's step.
    pub step: Option<String>,
    /// A launcher other than the scheduler started it, so its peers on other nodes may be in other steps.
    pub launched: bool,
    pub ranked: bool,
    /// The processes' name.
    pub name: String,
    pub mount: Option<String>,
    pub ending: Option<Ending>,
    pub traits: Traits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Traits {
    /// See [`crate::process::Lead`].
    pub proved: bool,
    pub doubtful: bool,
    /// It waits for another of the job's processes.
    pub chained: bool,
    /// That process only naps, and will serve it again.
    pub served: bool,
    /// That process has read or written since the earlier look.
    pub peer_moves_data: bool,
    /// See [`crate::thread::Seen::measured`].
    pub measured: bool,
    /// Its wait has a timeout, or a timer may end it.
    pub gives_up: bool,
    /// Its call between ranks may be under way, over a fabric or in the program's own operator.
    pub may_be_slow: bool,
    pub long_sleep: bool,
    pub loader_worker: bool,
    /// Its exchange with other ranks runs on GPUs.
    pub on_gpu: bool,
    /// It is in start-up, and not in the loop that waits for other ranks.
    pub off_the_loop: bool,
    /// It computes, and the kernel had it on a CPU or ready for one.
    pub running: bool,
    /// It is always found in one call, yet its program has run in between.
    pub may_loop: bool,
    /// It has been killed, or is in its own exit.
    pub exiting: bool,
    /// It is the scheduler's process.
    pub daemon: bool,
}

pub struct Cohort {
    pub situation: Situation,
    pub processes: u64,
    pub ranks: Ranks,
    /// Positions in the report's list of nodes.
    pub nodes: Vec<usize>,
    /// The shortest and the longest time for which a member is known to have been still.
    pub still_ms: u64,
    pub longest_ms: u64,
    /// How long ago the youngest member started.
    pub age_ms: u64,
    /// The groups that hold the threads which speak for the members.
    pub groups: BTreeSet<usize>,
    /// The first member's id and stack, and what else is known about it.
    pub pid: Option<u32>,
    pub stack: usize,
    pub facts: Vec<String>,
    /// The stacks of its threads that wait for each other.
    pub ring: Vec<usize>,
}

impl Cohort {
    pub fn activity(&self) -> Activity {
        self.situation.activity
    }

    pub fn traits(&self) -> Traits {
        self.situation.traits
    }

    pub fn is_still(&self) -> bool {
        self.situation.pace == Pace::Still
    }

    pub fn is_working(&self) -> bool {
        self.situation.pace == Pace::Working
    }

    /// It waits for a local disk, which passes for work until it has lasted long.
    pub fn uses_disk(&self) -> bool {
        self.activity() == Activity::Disk && !self.traits().daemon && !self.traits().exiting
    }

    pub fn ending(&self) -> Option<Ending> {
        self.situation.ending
    }

    /// Equal for ranks that may be waiting for each other.
    pub fn launch(&self) -> Option<&str> {
        self.situation.step.as_deref().filter(|_| !self.situation.launched)
    }
}
