//! What one capture keeps for a later one of the same job.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use whyhung_snapshot::{Process, Stacks};

/// It holds hashes of stack memory, so it is for the supervisor alone and never part of a report.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Look {
    pub(crate) taken_ns: i64,
    /// Each with its start time.
    pub(crate) processes: Vec<(Option<u64>, Process)>,
    pub(crate) stacks: Stacks,
    /// By thread, at its last sample, outermost frame first.
    pub(crate) prints: BTreeMap<u32, Vec<FramePrint>>,
    /// Likewise, the hashes of Python's local variables.
    pub(crate) locals: BTreeMap<u32, Vec<u64>>,
}

/// A hash of a frame's addresses and stack bytes, and one of each register that is known in it, or else zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FramePrint(pub u64, pub [u16; whyhung_unwind::CALLEE_SAVED.len() + 1]);

impl FramePrint {
    /// A stop shows registers that a read in place does not, so only those known both times are compared.
    pub fn matches(&self, other: &Self) -> bool {
        self.0 == other.0 && self.1.iter().zip(other.1).all(|(&one, two)| one == two || one == 0 || two == 0)
    }
}
