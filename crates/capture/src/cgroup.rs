//! Finding a cgroup, its processes and its cheap counters, in version 1 or 2.

use crate::facts::mounts;
use crate::kernel_file::{Directory, number};
use std::io;
use std::path::{Path, PathBuf};

/// A job can make cgroups where its own is delegated to it.
const MAX_DIRECTORIES: usize = 20_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub cpu_ms: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub oom_kills: Option<u64>,
}

/// The process's directory in the version 1 hierarchy of `controller`, or else in the version 2 hierarchy.
pub fn of_process(pid: u32, controller: &str) -> io::Result<PathBuf> {
    let memberships = Directory::of_process(pid)?.text("cgroup")?;
    let mounts = Directory::open("/proc/self".as_ref())?.text("mountinfo")?;
    locate(&memberships, &mounts, controller)
        .ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, format!("no mount shows the {controller} cgroup")))
}

fn locate(memberships: &str, mountinfo: &str, controller: &str) -> Option<PathBuf> {
    let lists = |list: &str| list.split(',').any(|name| name == controller);
    let memberships = || memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let in_v1 = memberships().find(|(controllers, _)| lists(controllers));
    let (_, path) = in_v1.or_else(|| memberships().find(|(controllers, _)| controllers.is_empty()))?;
    // Both the path and the mount's root are relative to our cgroup namespace. Later mounts cover earlier ones.
    mounts::parse(mountinfo).into_iter().rev().find_map(|entry| {
        let filesystem = &entry.mount.filesystem;
        let fits =
            if in_v1.is_some() { filesystem == "cgroup" && lists(&entry.options) } else { filesystem == "cgroup2" };
        let below = Path::new(path).strip_prefix(&entry.root).ok().filter(|below| fits && !below.starts_with(".."))?;
        Some(Path::new(&entry.mount.point).join(below).components().collect())
    })
}

/// `directory` and every cgroup below it.
pub(crate) fn subtree(directory: &Path) -> Vec<PathBuf> {
    let (mut found, mut next) = (vec![directory.to_owned()], 0);
    while next < found.len() && found.len() < MAX_DIRECTORIES {
        let entries = std::fs::read_dir(&found[next]).into_iter().flatten().flatten();
        found.extend(entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|dir| dir.path()));
        next += 1;
    }
    found
}

/// The processes in `directory` and below it, in order.
pub fn pids(directory: &Path) -> Vec<u32> {
    let mut pids = Vec::new();
    for list in subtree(directory).iter().filter_map(|path| Directory::open(path).ok()?.text("cgroup.procs").ok()) {
        // One that is outside our pid namespace shows as 0.
        pids.extend(list.lines().filter_map(|line| line.parse::<u32>().ok()).filter(|pid| *pid != 0));
    }
    pids.sort_unstable();
    pids.dedup();
    pids
}

/// A few reads of counters that the kernel keeps anyway.
pub fn counters(memory_dir: Option<&Path>, cpu_dir: Option<&Path>) -> Counters {
    let cpu_ms = cpu_dir.and_then(|path| Directory::open(path).ok()).and_then(|cpu| {
        let v2 = || number::<u64>(&cpu.head("cpu.stat").ok()?, "usage_usec");
        Some(cpu.number("cpuacct.usage").map(|ns| ns / 1000).or_else(v2)? / 1000)
    });
    let memory = memory_dir.and_then(|path| crate::memory::Cgroup::open(path).ok());
    let (memory_bytes, oom_kills) = memory.map(|memory| (memory.usage(), memory.oom_kills())).unwrap_or_default();
    Counters { cpu_ms, memory_bytes, oom_kills }
}

/// How many more bytes the memory cgroup can take, which is exact only below `enough`. `None` if it has no limit.
pub fn room(directory: &Path, enough: u64) -> Option<u64> {
    crate::memory::Cgroup::open(directory).ok()?.room(enough)
}

/// The `NAME` of a `step_NAME` component in a process's `cgroup` file.
pub(crate) fn step(memberships: &str) -> Option<String> {
    memberships.split(['/', '\n']).find_map(|component| component.strip_prefix("step_")).map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOUNTS: &str = "\
        30 25 0:26 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n\
        31 25 0:27 /pod /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n\
        32 25 0:28 /.. /host/memory rw - cgroup cgroup rw,memory\n";

    #[test]
    fn a_controller_is_found_in_its_own_hierarchy_or_else_the_unified_one() {
        let own = "3:cpu,cpuacct:/pod/job_1\n2:memory:/../other\n0::/a:b\n";
        let at = |controller| locate(own, MOUNTS, controller).unwrap();
        assert_eq!(at("cpuacct"), Path::new("/sys/fs/cgroup/cpu,cpuacct/job_1"));
        assert_eq!(at("memory"), Path::new("/host/memory/other"));
        assert_eq!(at("freezer"), Path::new("/sys/fs/cgroup/unified/a:b"));
    }

    #[test]
    fn a_cgroup_above_the_mount_is_not_found() {
        assert_eq!(locate("0::/../../other\n", MOUNTS, "memory"), None);
    }

    #[test]
    fn the_step_comes_from_any_hierarchy() {
        assert_eq!(step("5:pids:/\n4:freezer:/slurm/uid_7/job_9/step_batch\n0::/\n").as_deref(), Some("batch"));
        assert_eq!(step("0::/system.slice/slurmstepd.scope/job_9/step_0/user/task_1\n").as_deref(), Some("0"));
    }
}
