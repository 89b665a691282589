//! Who is in a job's cgroup. It reads only `status`, which needs no lock that a stuck process could hold.

use std::fs;
use std::path::Path;
use whyhung_capture::cgroup;

#[derive(Debug, Default)]
pub struct Members {
    /// The job's id, or from Slurm 26.05 on cgroup v2 its SLUID.
    pub job: String,
    pub uid: Option<u32>,
    /// The job's own processes, without what Slurm runs beside them.
    pub processes: Vec<u32>,
    pub daemons: Vec<u32>,
}

struct Status {
    pid: u32,
    name: String,
    uid: u32,
}

impl Status {
    fn of(pid: u32) -> Option<Self> {
        let text = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/status")).ok()?).into_owned();
        let field = |name| text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
        Some(Self { pid, name: field("Name:").unwrap_or_default().into(), uid: field("Uid:")?.parse().ok()? })
    }
}

impl Members {
    pub fn of(dir: &Path) -> Self {
        let job = dir.file_name().unwrap_or_default().to_string_lossy().trim_start_matches("job_").to_owned();
        let mut members = Self { job, ..Self::default() };
        for Status { pid, name, uid } in cgroup::pids(dir).into_iter().filter_map(Status::of) {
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
