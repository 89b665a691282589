//! Slurm's cgroups. Their paths differ between releases, so they are read from a process and never built.

use serde::{Deserialize, Serialize};
use std::fs;
use std::path::{Path, PathBuf};
use whyhung_capture::cgroup;

/// On cgroup v2 all three are one directory. Each is absent where Slurm does not use that controller.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobCgroups {
    pub processes: Option<PathBuf>,
    pub memory: Option<PathBuf>,
    pub cpu: Option<PathBuf>,
}

impl JobCgroups {
    /// Fills in what is still unknown from a process of the job.
    pub fn learn(&mut self, pid: u32) {
        for (known, controller) in
            [(&mut self.processes, "freezer"), (&mut self.memory, "memory"), (&mut self.cpu, "cpuacct")]
        {
            if known.is_none() {
                *known = cgroup::of_process(pid, controller).ok().and_then(|dir| Some(job_of(&dir)?.to_owned()));
            }
        }
    }
}

fn job_of(dir: &Path) -> Option<&Path> {
    let step = dir.ancestors().filter(|dir| is_named(dir, "step_")).last();
    step.and_then(Path::parent).or_else(|| dir.ancestors().find(|dir| is_named(dir, "job_")))
}

fn is_named(dir: &Path, prefix: &str) -> bool {
    dir.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

fn children(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

/// The cgroup of each job on this host. `None` if it is no node, or has never run a job.
pub fn all_jobs() -> Option<Vec<PathBuf>> {
    let v1: Vec<_> = children("/sys/fs/cgroup/freezer".as_ref()).filter(|dir| is_named(dir, "slurm")).collect();
    let is_scope = |dir: &PathBuf| dir.to_string_lossy().ends_with("slurmstepd.scope");
    let v2: Vec<_> = children("/sys/fs/cgroup/system.slice".as_ref()).filter(is_scope).collect();
    let is_node = !v1.is_empty() || !v2.is_empty();
    // v1 has a directory for each user in between.
    let parents = v1.into_iter().flat_map(|root| children(&root)).chain(v2);
    is_node.then(|| parents.flat_map(|parent| children(&parent)).filter(|dir| !dir.ends_with("system")).collect())
}

/// Moves this process out of the job, where it would be killed, be charged, and keep the job's cgroups alive.
pub fn leave_job() -> std::io::Result<()> {
    for controller in ["freezer", "memory", "cpuacct", "cpuset", "devices"] {
        let Ok(own) = cgroup::of_process(std::process::id(), controller) else { continue };
        let Some(above_job) = job_of(&own).and_then(Path::parent) else { continue };
        // v1 has ROOT/slurm/uid_U/job_J. v2 has slurmstepd.scope/job_J, and keeps `system` beside it for daemons.
        let outside = if is_named(above_job, "uid_") { above_job.join("../..") } else { above_job.join("system") };
        fs::write(outside.join("cgroup.procs"), "0")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_job_is_found_in_every_layout() {
        for (job, below) in [
            ("/cg/memory/slurm_n1/uid_5/job_7", "step_0/task_1"),
            ("/cg/freezer/slurm/uid_5/job_7", ""),
            ("/cg/system.slice/slurmstepd.scope/job_7", "step_batch/user/task_0/step_of_the_users_own"),
            ("/cg/system.slice/slurmstepd.scope/sEKNKTV3WPV500", "step_extern/slurm"),
        ] {
            assert_eq!(job_of(&Path::new(job).join(below)), Some(Path::new(job)));
        }
        assert_eq!(job_of(Path::new("/cg/system.slice/slurmd.service")), None);
    }
}
