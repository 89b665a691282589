//! Everything that is said about a job, as plain data. Its JSON Schema is published.

use crate::{Progress, Ranks, Requeue, Verdict};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use whyhung_snapshot::{FrameKind, Job, Time, Trigger};

/// The format of the reports that this release writes. Adding a field keeps it.
pub const REPORT_FORMAT: u32 = 1;

/// Why a job hung: the content of `report.yaml` and of `whyhung explain --format json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub format: u32,
    /// Why the job was looked at: manual, stall, signal, step-kill, deadline, cancel, preempt, requeue, hold,
    /// node-failure, timeout, oom, daemon-died or stuck-kill.
    #[schemars(with = "String")]
    pub trigger: Trigger,
    /// When the first node looked, in RFC 3339.
    #[schemars(with = "Option<String>")]
    pub taken: Option<Time>,
    /// The report was made from pasted text.
    pub pasted: bool,
    #[schemars(with = "JobSchema")]
    pub job: Job,
    pub verdict: Verdict,
    #[serde(default)]
    pub progress: Progress,
    pub requeue: Requeue,
    pub memory: Memory,
    /// Each distinct stack: the suspects' first, idle ones last.
    pub groups: Vec<Group>,
    /// The nodes that sent a snapshot.
    pub nodes: Vec<Node>,
    /// The job's nodes that sent nothing.
    pub missing_nodes: Vec<String>,
    /// What could not be collected.
    pub gaps: Vec<Gap>,
    /// The last lines of the job's output, kept when the job is requeued.
    pub output_tail: Vec<String>,
}

/// What the scheduler knows about the job.
#[derive(JsonSchema)]
#[schemars(rename = "Job")]
#[expect(dead_code, reason = "it describes the snapshot's `Job`, whose crate knows nothing of schemas")]
struct JobSchema {
    /// slurm or htcondor.
    scheduler: Option<String>,
    /// As its owner would type it: 4711, 4711_3, 12.0.
    id: Option<String>,
    name: Option<String>,
    uid: Option<u32>,
    /// How many runs came before this one.
    restart: u32,
    elapsed_s: Option<u64>,
    /// The nodes that should have sent a snapshot.
    #[schemars(default, skip_serializing_if = "Vec::is_empty")]
    nodes: Vec<String>,
}

/// Threads that have the same stack.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Group {
    pub threads: u64,
    /// Such as "0,2-255". Empty for processes that have no rank.
    #[schemars(with = "String")]
    pub ranks: Ranks,
    /// The name of the processes.
    pub process: String,
    /// The first few of the processes.
    pub pids: Vec<u32>,
    /// The verdict points at these threads.
    pub suspect: bool,
    /// Helper threads, launchers and shells with nothing to do.
    pub idle: bool,
    /// Innermost first.
    pub frames: Vec<Frame>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Frame {
    /// "??" where the name is not known.
    pub function: String,
    /// native, python or kernel.
    #[schemars(with = "String")]
    pub kind: FrameKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// The executable, library or kernel module.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    /// For a frame with no name: the module's build id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build_id: Option<String>,
    /// For a frame with no name: its address in the module's file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    /// Marks the library call that the thread is in, and gives the name by which programmers know it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// The inner workings of a library or runtime, which the short report leaves out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub internal: bool,
}

/// The figures of the node that came nearest to its limit. Null where the kernel does not say.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Memory {
    pub node: Option<String>,
    pub usage_bytes: Option<u64>,
    pub peak_bytes: Option<u64>,
    /// Also null when there is no limit.
    pub limit_bytes: Option<u64>,
    /// Summed over all nodes.
    pub oom_kills: Option<u64>,
    /// The share of the last 10 s in which the job was stalled for memory.
    pub pressure_percent: Option<u32>,
    /// Bytes by use: anon, file, shmem, kernel.
    pub breakdown: BTreeMap<String, u64>,
    /// The figures cover more than this job, such as a whole login session.
    pub shared: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Node {
    /// Empty for pasted text.
    pub name: String,
    #[schemars(with = "String")]
    pub ranks: Ranks,
    pub peak_bytes: Option<u64>,
    pub limit_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    pub what: String,
    pub why: String,
    /// How often it happened.
    pub count: u64,
    /// The first node on which it happened.
    pub node: Option<String>,
    /// The first process to which it happened.
    pub pid: Option<u32>,
}
