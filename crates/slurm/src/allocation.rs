//! What only the prolog is told about a job. Unlike the job's environment, it is not the user's to forge.

use crate::hostlist;
use crate::job::RawPath;
use crate::runtime::{self, Runtime};
use serde::{Deserialize, Serialize};
use std::{env, io};
use whyhung_snapshot::Time;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Allocation {
    pub node: String,
    pub is_first_node: bool,
    /// As in `n[1-4]`.
    pub node_list: Option<String>,
    pub partition: Option<String>,
    pub work_dir: Option<RawPath>,
    /// The first component of a heterogeneous job. The whole job reports under its id.
    pub het_leader: Option<u32>,
    pub restart: Option<u32>,
    pub started: Time,
    /// Slurm tells this from 23.02 on.
    pub ends: Option<Time>,
}

impl Allocation {
    /// From the prolog's environment. Anywhere else, this gives just the host's name and the time.
    pub fn from_environment() -> Self {
        let number = |name| env::var(name).ok()?.parse::<u32>().ok();
        let node = env::var("SLURMD_NODENAME").unwrap_or_else(|_| runtime::host_name());
        let node_list = env::var("SLURM_NODELIST").ok();
        let nodes = node_list.as_deref().and_then(hostlist::expand).unwrap_or_default();
        Self {
            is_first_node: nodes.first() == Some(&node),
            node,
            node_list,
            partition: env::var("SLURM_JOB_PARTITION").ok(),
            work_dir: env::var_os("SLURM_JOB_WORK_DIR").map(RawPath::from),
            het_leader: number("SLURM_HET_JOB_ID"),
            restart: number("SLURM_JOB_RESTART_COUNT"),
            started: Time::now(),
            ends: number("SLURM_JOB_END_TIME").map(|seconds| Time(i64::from(seconds) * 1000)),
        }
    }
}

pub fn prolog(job: u32) -> io::Result<()> {
    let runtime = Runtime::of(job);
    // An earlier run of a requeued job may have had no epilog here.
    runtime.remove();
    runtime.create()?;
    runtime.write(runtime::ALLOCATION, &Allocation::from_environment())
}
