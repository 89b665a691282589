//! The job's memory cgroup.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    pub cgroup_version: u8,
    /// The cgroup holds more than this job, such as a login shell or a whole pilot.
    pub shared: bool,
    pub usage_bytes: Option<u64>,
    pub peak_bytes: Option<u64>,
    /// `None` also when there is no limit.
    pub limit_bytes: Option<u64>,
    /// The level above which cgroup v2 throttles the job.
    pub high_bytes: Option<u64>,
    pub swap_bytes: Option<u64>,
    pub oom_kills: Option<u64>,
    /// How often the job has met its limit and had to reclaim.
    pub limit_hits: Option<u64>,
    /// How many of those fell within the capture.
    pub limit_hits_during_capture: Option<u64>,
    /// Bytes by use, in parts that do not overlap: `anon`, `file`, `shmem`, `kernel`.
    pub breakdown: BTreeMap<String, u64>,
    pub pressure: Option<Pressure>,
    pub io_pressure: Option<Pressure>,
    /// Removed memory cgroups that the node's kernel still holds. Version 1 counts them only where there may be many.
    pub dying_cgroups: Option<u64>,
}

/// The percentage of time in which some, or all, of the job's runnable threads were stalled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pressure {
    pub some_10s: f32,
    pub some_60s: f32,
    pub full_10s: f32,
    pub full_60s: f32,
}
