//! Reads pasted debugger and kernel-log text as snapshots.

mod clean;
mod debugger;
mod dump;
mod events;
mod kernel;
mod py_spy;
mod symbol;

pub use events::kernel_record;

use clean::Label;
use dump::Dump;
use events::kernel_events;
use std::collections::BTreeSet;
use whyhung_snapshot::{Gap, Origin, Snapshot, StacksBuilder};

/// The most text that one file may hold. A dump of 10,000 threads takes about 20 MiB.
pub const MAX_BYTES: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
#[error(
    "no stack found in {0}. whyhung reads its own reports and snapshots, gdb's `bt` and `thread apply all bt`, \
     pstack, eu-stack, `py-spy dump`, /proc/PID/stack, and kernel logs with hung tasks, soft lockups, OOM kills, \
     segfaults, NFS outages, Lustre evictions or GPU Xid errors"
)]
pub struct NoStack(String);

/// The texts that describe one job.
#[derive(Default)]
pub struct Paste {
    /// Each with the rank that its lines were labelled with.
    snapshots: Vec<(Option<u32>, Snapshot)>,
    empty: Vec<String>,
}

impl Paste {
    /// `name` is the file's, which may give the rank: `rank3.txt`.
    pub fn add(&mut self, name: &str, text: &str) {
        let before = self.snapshots.len();
        let file_rank = clean::rank_in(name.rsplit('/').next().unwrap_or(name));
        for (label, text) in clean::streams(text) {
            let mut dump = Dump::default();
            debugger::read(&text, &mut dump);
            py_spy::read(&text, &mut dump);
            kernel::read(&text, &mut dump);
            let mut stacks = StacksBuilder::default();
            let mut processes = dump.finish(&mut stacks);
            processes.iter_mut().for_each(|process| process.rank = process.rank.or(file_rank));
            let kernel_events = kernel_events(&text);
            if processes.is_empty() && kernel_events.is_empty() {
                continue;
            }
            let (rank, node) = match label {
                Some(Label::Rank(rank)) => (Some(rank), String::new()),
                Some(Label::Node(node)) => (None, node),
                None => (None, String::new()),
            };
            let stacks = stacks.finish();
            let snapshot =
                Snapshot { origin: Origin::Paste, node, processes, stacks, kernel_events, ..Snapshot::default() };
            self.snapshots.push((rank, snapshot));
        }
        if self.snapshots.len() == before {
            self.empty.push(name.into());
        }
    }

    /// A text with no stack is an error only if no text has one.
    pub fn finish(mut self) -> Result<Vec<Snapshot>, NoStack> {
        match (self.snapshots.first_mut(), &self.empty[..]) {
            (Some((_, first)), empty) => {
                first.gaps.extend(empty.iter().map(|name| Gap::new(name, "it holds no stack")))
            }
            (None, []) => {}
            (None, [name]) => return Err(NoStack(name.clone())),
            (None, [name, rest @ ..]) => return Err(NoStack(format!("{name} or the {} other files", rest.len()))),
        }
        // A label that is the same on every line tells nothing apart: it may be the task that ran the debugger.
        let labels: BTreeSet<u32> = self.snapshots.iter().filter_map(|&(label, _)| label).collect();
        let label = |(label, mut snapshot): (Option<u32>, Snapshot)| {
            let label = label.filter(|_| labels.len() > 1);
            snapshot.processes.iter_mut().for_each(|process| process.rank = process.rank.or(label));
            snapshot
        };
        Ok(self.snapshots.into_iter().map(label).collect())
    }
}
