//! What one capture keeps for a later one of the same job.

use crate::tripwire::MAX_TRIPWIRES;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use whyhung_snapshot::{Process, Stacks};

/// It holds addresses and hashes of stack memory, so it is for the supervisor alone and never part of a report.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Look {
    pub(crate) taken_ns: i64,
    pub(crate) processes: Vec<Remembered>,
    pub(crate) stacks: Stacks,
    /// By thread, at its last sample, outermost frame first.
    pub(crate) prints: BTreeMap<u32, Vec<FramePrint>>,
    /// Likewise, the hashes of Python's local variables.
    pub(crate) locals: BTreeMap<u32, Vec<u64>>,
    /// Likewise, where each frame returns to. A Python frame and an inlined one have no address of their own.
    pub(crate) return_addresses: BTreeMap<u32, Vec<Option<u64>>>,
    /// By thread, the return address that is to have a tripwire during every later capture.
    pub(crate) watched: BTreeMap<u32, u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Remembered {
    pub started: Option<u64>,
    /// All that it had read and written by then.
    pub io_bytes: Option<u64>,
    pub process: Process,
}

impl Look {
    /// Has later captures watch a call of each thread, given by the number of frames outside it in the last stack.
    /// Returns whether any can be watched.
    ///
    /// A call without a return address is watched at the next one inside it, which it cannot end without passing.
    pub fn watch_calls(&mut self, calls: &[(u32, u32)]) -> bool {
        let mut any = false;
        for &(tid, callers) in calls {
            let addresses = self.return_addresses.get(&tid).into_iter().flatten();
            if let Some(address) = addresses.skip(callers as usize).find_map(|address| *address)
                && (self.watched.len() < MAX_TRIPWIRES || self.watched.contains_key(&tid))
            {
                self.watched.insert(tid, address);
                any = true;
            }
        }
        any
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FramePrint {
    pub pc: u64,
    /// A hash of the frame's addresses and stack bytes.
    pub hash: u64,
    /// A hash of each register that is known in the frame, or else zero.
    pub registers: [u16; whyhung_unwind::CALLEE_SAVED.len() + 1],
}

impl FramePrint {
    /// A running thread shows registers that a blocked one does not, so only those known both times are compared.
    pub fn matches(&self, other: &Self) -> bool {
        let mut registers = self.registers.iter().zip(other.registers);
        self.hash == other.hash && registers.all(|(&one, two)| one == two || one == 0 || two == 0)
    }
}
