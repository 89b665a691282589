//! A capture and its verdicts in brief, for the administrator.

use serde::{Deserialize, Serialize};
use whyhung_report::{Class, Confidence, Fault, Verdict};
use whyhung_snapshot::{Snapshot, Time, Trigger};

/// A spool entry's `entry.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub time: Time,
    pub job: String,
    pub restart: u32,
    pub uid: u32,
    pub node: String,
    pub trigger: Trigger,
    /// From this node's snapshot alone, which the job's owner cannot have edited.
    pub on_node: Option<Finding>,
    /// From all nodes' snapshots, on the node that merged them in the owner's directory.
    pub whole_job: Option<Finding>,
    pub requeued: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub class: Class,
    pub fault: Fault,
    pub confidence: Confidence,
    pub summary: String,
    pub mount: Option<String>,
}

impl From<&Verdict> for Finding {
    fn from(verdict: &Verdict) -> Self {
        let Verdict { class, fault, confidence, summary, mount, .. } = verdict.clone();
        Self { class, fault, confidence, summary, mount }
    }
}

impl Finding {
    /// Whether an administrator has something to mend.
    pub fn concerns_site(&self) -> bool {
        self.fault.is_sites()
    }
}

impl Record {
    pub fn of(snapshot: &Snapshot) -> Self {
        Self {
            format: whyhung_snapshot::FORMAT,
            time: snapshot.taken.unwrap_or_else(Time::now),
            job: snapshot.job.id.clone().unwrap_or_default(),
            restart: snapshot.job.restart,
            uid: snapshot.job.uid.unwrap_or_default(),
            node: snapshot.node.clone(),
            trigger: snapshot.trigger,
            on_node: None,
            whole_job: None,
            requeued: false,
        }
    }
}
