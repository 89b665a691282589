//! Who is in a job's cgroup. It reads only `status`, which needs no lock that a stuck process could hold.

use std::path::Path;
use whyhung_capture::{cgroup, owner_of, tree};

#[derive(Debug, Default)]
pub struct Members {
    /// The job's id, or from Slurm 26.05 on cgroup v2 its SLUID.
    pub job: String,
    pub uid: Option<u32>,
    /// The job's own processes, without what Slurm runs beside them.
    pub processes: Vec<u32>,
    pub daemons: Vec<u32>,
}

impl Members {
    pub fn of(dir: &Path) -> Self {
        let job = dir.file_name().unwrap_or_default().to_string_lossy().trim_start_matches("job_").to_owned();
        let mut members = Self { job, ..Self::default() };
        let identify = |pid| Some((pid, tree::name_of(pid)?, owner_of(pid).ok()?.uid));
        for (pid, name, uid) in cgroup::pids(dir).into_iter().filter_map(identify) {
            match (uid, name.as_str()) {
                (0, name) if name.starts_with("slurmstepd") => members.daemons.push(pid),
                // The extern step's placeholder, and an epilog that Slurm runs inside the job.
                (0, "sleep") => {}
                _ if pid == std::process::id() => {}
                _ => {
                    members.processes.push(pid);
                    members.uid = members.uid.max(Some(uid));
                }
            }
        }
        members
    }
}
