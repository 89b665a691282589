//! Finds the process at the other end of a wait.

use crate::message::{Details, ProcessSample};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use whyhung_snapshot::Wait;

/// Each of a thousand processes may wait on a pipe that a thousand others hold.
const MAX_PIPE_PEERS: usize = 64;

#[derive(Default)]
pub struct Peers {
    /// Who has each pipe, FIFO or socket open, and whether for writing.
    holders: HashMap<String, BTreeSet<(u32, bool)>>,
    lock_holders: HashMap<String, BTreeSet<u32>>,
    /// A child's id on the node, by its parent and the id that the parent knows.
    children: HashMap<(u32, u32), u32>,
}

impl Peers {
    pub fn new(samples: &BTreeMap<u32, BTreeMap<u32, ProcessSample>>, details: &HashMap<u32, Details>) -> Self {
        let mut peers = Self::default();
        for (&pid, details) in details {
            for file in &details.files {
                peers.holders.entry(file.path.clone()).or_default().insert((pid, file.writable));
            }
            for path in &details.locked {
                peers.lock_holders.entry(path.clone()).or_default().insert(pid);
            }
        }
        let children = samples.values().filter_map(|rounds| rounds.values().next());
        peers
            .children
            .extend(children.filter_map(|child| Some(((child.process.parent?, child.inner_pid), child.process.pid))));
        peers
    }

    pub fn complete(&self, waiter: u32, wait: &mut Wait, other_end: Option<&str>) {
        let holders = other_end.and_then(|name| self.holders.get(name)).into_iter().flatten();
        match wait {
            Wait::Poll { on_only: Some(only), .. } => self.complete(waiter, only, other_end),
            Wait::Pipe { writing, peers, .. } => {
                let at_other_end = holders.filter(|(_, writes)| writes != writing);
                *peers = at_other_end.map(|(pid, _)| *pid).take(MAX_PIPE_PEERS).collect();
            }
            // The waiter may have inherited the far end too.
            Wait::Socket { peer_pid, .. } => *peer_pid = holders.map(|(pid, _)| *pid).min_by_key(|pid| *pid == waiter),
            Wait::Child { pid: Some(pid) } => *pid = self.children.get(&(waiter, *pid)).copied().unwrap_or(*pid),
            // The kernel names whoever took a lock, who may have ended and left it to its children.
            Wait::FileLock { path, holder: holder @ None } => {
                *holder = self.lock_holders.get(path).into_iter().flatten().copied().min_by_key(|pid| *pid == waiter);
            }
            _ => {}
        }
    }
}
