//! Merges snapshots and says why the job hung.
//!
//! The work goes from small to large: a stack (`reading`), a thread over its samples (`thread`), a process
//! (`process`), a node (`node`), cohorts of processes across nodes (`merge`), and last the verdict (`rules`).

mod activity;
mod cohort;
mod facts;
mod groups;
mod knowledge;
mod merge;
mod node;
mod process;
mod ranks;
mod reading;
mod report;
mod rules;
mod standstill;
mod surroundings;
mod table;
mod thread;
mod verdict;
pub mod words;

pub use knowledge::{Error, Knowledge, base_name};
pub use ranks::Ranks;
pub use report::*;
pub use rules::DISK_PATIENCE_MS;
pub use verdict::*;

use whyhung_snapshot::Snapshot;

/// The calls whose length only a tripwire can measure: each thread, and how many frames lie outside its call.
///
/// It reads the site's own frames from their file, so call it in a worker.
pub fn calls_to_watch(snapshot: &Snapshot) -> Vec<(u32, u32)> {
    let knowledge = Knowledge::for_site().unwrap_or_else(|_| Knowledge::builtin());
    let mut table = table::Table::new(&knowledge);
    let stacks = node::add_stacks(snapshot, &mut table);
    let node = node::NodeView::new(snapshot, &stacks, &table);
    let threads = node.processes.iter().flat_map(|viewed| &viewed.threads).filter(|seen| !seen.helper);
    threads.filter_map(|seen| Some((seen.thread.tid, seen.call_to_watch?))).collect()
}

impl Report {
    /// Takes one snapshot per node, in any order, and holds only one at a time. Of two from one node the first stands.
    pub fn build(snapshots: impl IntoIterator<Item = Snapshot>, knowledge: &Knowledge) -> Report {
        let merged = merge::merge(snapshots, knowledge);
        let (verdict, progress, suspects) = rules::decide(&merged);
        let merge::Merged { table, groups, mut surroundings, .. } = merged;
        let memory = surroundings.memory_summary();
        surroundings.nodes.sort_by_cached_key(|node| (node.ranks.iter().next().unwrap_or(u32::MAX), node.name.clone()));
        Report {
            format: REPORT_FORMAT,
            trigger: surroundings.trigger,
            taken: surroundings.taken,
            pasted: surroundings.pasted,
            job: surroundings.job,
            requeue: Requeue::advise(&verdict, &progress, !surroundings.missing_nodes.is_empty()),
            verdict,
            progress,
            memory,
            groups: groups.finish(&table, &suspects),
            nodes: surroundings.nodes,
            missing_nodes: surroundings.missing_nodes,
            gaps: surroundings.gaps,
            output_tail: Vec::new(),
        }
    }
}
