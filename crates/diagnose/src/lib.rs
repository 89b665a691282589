//! Merges snapshots and says why the job hung.

mod ranks;
mod report;
mod verdict;

pub use ranks::Ranks;
pub use report::*;
pub use verdict::*;

use whyhung_snapshot::Snapshot;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

pub struct Knowledge(());

impl Knowledge {
    pub fn builtin() -> Self {
        Self(())
    }

    pub fn for_site() -> Result<Self, Error> {
        Ok(Self::builtin())
    }
}

impl Report {
    pub fn build(snapshots: impl IntoIterator<Item = Snapshot>, _: &Knowledge) -> Report {
        let mut report = Report { format: REPORT_FORMAT, ..Report::default() };
        for snapshot in snapshots {
            report.trigger = report.trigger.max(snapshot.trigger);
            if report.job.nodes.is_empty() {
                report.job = snapshot.job;
            }
            let ranks = snapshot.processes.iter().filter_map(|process| process.rank).collect();
            report.nodes.push(Node { name: snapshot.node, ranks, ..Node::default() });
        }
        let sent = |name: &&String| report.nodes.iter().any(|node| node.name == **name);
        report.missing_nodes = report.job.nodes.iter().filter(|name| !sent(name)).cloned().collect();
        report.verdict.summary = "The cause is not known.".into();
        report.requeue = Requeue::advise(&report.verdict, !report.missing_nodes.is_empty());
        report
    }
}
