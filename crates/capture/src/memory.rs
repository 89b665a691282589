//! The figures of a memory cgroup.

use crate::cgroup::subtree;
use crate::kernel_file::{Directory, number, value};
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use whyhung_snapshot::{Gap, Memory, Pressure};

/// With more removed cgroups than this, some kernels take long over `memory.stat`, and cannot be interrupted.
pub const MANY_DYING: u64 = 5_000;
/// Version 1 shows "no limit" as a number near the largest.
const NO_LIMIT: u64 = 1 << 62;

pub struct Cgroup {
    path: PathBuf,
    files: Directory,
    v1: bool,
}

impl Cgroup {
    pub fn open(path: &Path) -> io::Result<Self> {
        let files = Directory::open(path)?;
        let v1 = files.entry("memory.usage_in_bytes").is_ok();
        if v1 && files.entry("release_agent").is_ok() {
            // Even its usage is a sum over the whole node.
            return Err(io::Error::other("the job is in the root cgroup"));
        }
        if !v1 && files.entry("memory.current").is_err() {
            return Err(io::Error::other("the job's cgroup has no memory controller"));
        }
        Ok(Self { path: path.to_owned(), files, v1 })
    }

    fn either(&self, v1: &str, v2: &str) -> Option<u64> {
        self.files.number(if self.v1 { v1 } else { v2 })
    }

    fn event(&self, name: &str) -> Option<u64> {
        number(&self.files.head("memory.events").ok()?, name)
    }

    /// Version 1 counts an event only in the cgroup where it happens.
    fn sum_below(&self, count: impl Fn(&Directory) -> Option<u64>) -> Option<u64> {
        subtree(&self.path).iter().filter_map(|path| count(&Directory::open(path).ok()?)).reduce(u64::saturating_add)
    }

    pub fn usage(&self) -> Option<u64> {
        self.either("memory.usage_in_bytes", "memory.current")
    }

    fn limit(&self) -> Option<u64> {
        self.either("memory.limit_in_bytes", "memory.max").filter(|limit| *limit < NO_LIMIT)
    }

    /// What more fits under the limit. Cached files count as room, and are looked up only if `enough` is not free.
    pub fn room(&self, enough: u64) -> Option<u64> {
        let free = self.limit()?.saturating_sub(self.usage()?);
        Some(if free >= enough { free } else { free + self.read(false).0.breakdown.get("file").unwrap_or(&0) })
    }

    pub fn oom_kills(&self) -> Option<u64> {
        if self.v1 {
            self.sum_below(|files| number(&files.head("memory.oom_control").ok()?, "oom_kill"))
        } else {
            self.event("oom_kill")
        }
    }

    pub fn limit_hits(&self) -> Option<u64> {
        if self.v1 {
            self.sum_below(|files| {
                Some(files.number("memory.failcnt")? + files.number("memory.memsw.failcnt").unwrap_or(0))
            })
        } else {
            Some(self.event("max")? + self.event("high").unwrap_or(0))
        }
    }

    pub fn read(&self, shared: bool) -> (Memory, Option<Gap>) {
        let (usage_bytes, dying_cgroups) =
            (self.usage(), if shared { None } else { dying_cgroups(&self.path, MANY_DYING) });
        let too_many = dying_cgroups.filter(|count| *count > MANY_DYING);
        let gap = too_many.map(|count| Gap::new("memory by use", format!("the node holds {count} dying cgroups")));
        let swap = self.either("memory.memsw.usage_in_bytes", "memory.swap.current");
        let memory = Memory {
            cgroup_version: if self.v1 { 1 } else { 2 },
            shared,
            usage_bytes,
            peak_bytes: self.either("memory.max_usage_in_bytes", "memory.peak"),
            limit_bytes: self.limit(),
            high_bytes: self.files.number("memory.high"),
            swap_bytes: if self.v1 { swap.zip(usage_bytes).map(|(both, ram)| both.saturating_sub(ram)) } else { swap },
            oom_kills: self.oom_kills(),
            limit_hits: self.limit_hits(),
            breakdown: if shared || gap.is_some() { BTreeMap::new() } else { self.breakdown() },
            pressure: self.pressure("memory.pressure"),
            io_pressure: self.pressure("io.pressure"),
            dying_cgroups,
            ..Memory::default()
        };
        (memory, gap)
    }

    fn breakdown(&self) -> BTreeMap<String, u64> {
        let stat = self.files.text("memory.stat").unwrap_or_default();
        let either = |v1, v2| number::<u64>(&stat, if self.v1 { v1 } else { v2 });
        let shmem = either("total_shmem", "shmem");
        let kernel_parts = || {
            ["slab", "kernel_stack", "pagetables"]
                .iter()
                .filter_map(|key| number(&stat, key))
                .reduce(u64::saturating_add)
        };
        let parts = [
            ("anon", either("total_rss", "anon")),
            ("file", either("total_cache", "file").map(|cache| cache.saturating_sub(shmem.unwrap_or(0)))),
            ("shmem", shmem),
            (
                "kernel",
                self.files.number("memory.kmem.usage_in_bytes").or(number(&stat, "kernel")).or_else(kernel_parts),
            ),
        ];
        parts.into_iter().filter_map(|(part, bytes)| Some((part.to_owned(), bytes?))).collect()
    }

    fn pressure(&self, name: &str) -> Option<Pressure> {
        let text = self.files.head(name).ok()?;
        let average = |line, key| value(&text, line)?.split(' ').find_map(|pair| pair.strip_prefix(key)?.parse().ok());
        Some(Pressure {
            some_10s: average("some", "avg10=")?,
            some_60s: average("some", "avg60=")?,
            full_10s: average("full", "avg10=")?,
            full_60s: average("full", "avg60=")?,
        })
    }
}

/// How many removed memory cgroups the kernel still holds, in the hierarchy that `cgroup` is in.
///
/// Version 1 has to walk every job's cgroups to tell, which is spared where the answer cannot exceed `negligible`.
pub fn dying_cgroups(cgroup: &Path, negligible: u64) -> Option<u64> {
    let top = cgroup.ancestors().take_while(|path| path.join("cgroup.procs").exists()).last()?;
    if let Ok(stat) = Directory::open(top).ok()?.head("cgroup.stat") {
        return number(&stat, "nr_dying_subsys_memory").or_else(|| number(&stat, "nr_dying_descendants"));
    }
    let all = Directory::open("/proc".as_ref()).ok()?.text("cgroups").ok()?;
    let all: u64 = value(&all, "memory")?.split('\t').nth(1)?.parse().ok()?;
    (all > negligible).then(|| all.saturating_sub(subtree(top).len() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
        let top = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = top.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        top
    }

    fn v2(dying: &str) -> tempfile::TempDir {
        tree(&[
            ("cgroup.procs", ""),
            ("cgroup.stat", dying),
            ("job/cgroup.procs", ""),
            ("job/memory.current", "100\n"),
            ("job/memory.max", "max\n"),
            ("job/memory.peak", "garbled\n"),
            ("job/memory.stat", "anon 60\nfile 30\nshmem 10\nslab 3\npagetables 4\n"),
        ])
    }

    #[test]
    fn what_the_kernel_does_not_say_is_unknown_and_parts_do_not_overlap() {
        let (memory, gap) = Cgroup::open(&v2("nr_dying_descendants 2\n").path().join("job")).unwrap().read(false);
        assert_eq!((memory.usage_bytes, memory.limit_bytes, memory.peak_bytes, gap), (Some(100), None, None, None));
        let top = v2("nr_dying_descendants 2\n");
        let breakdown = Cgroup::open(&top.path().join("job")).unwrap().read(false).0.breakdown;
        assert_eq!(breakdown.values().collect::<Vec<_>>(), [&60, &20, &7, &10]);
    }

    #[test]
    fn the_breakdown_is_skipped_among_dying_cgroups_and_in_a_shared_one() {
        let top = v2("nr_dying_descendants 90000\n");
        let (memory, gap) = Cgroup::open(&top.path().join("job")).unwrap().read(false);
        assert!(memory.breakdown.is_empty() && gap.unwrap().why.contains("90000"));
        let top = v2("nr_dying_descendants 0\n");
        assert!(Cgroup::open(&top.path().join("job")).unwrap().read(true).0.breakdown.is_empty());
    }

    #[test]
    fn version_1_sums_the_kills_of_its_steps() {
        let top = tree(&[
            ("memory.usage_in_bytes", "5\n"),
            ("memory.oom_control", "oom_kill 0\n"),
            ("step_0/task_1/memory.oom_control", "oom_kill_disable 0\noom_kill 2\n"),
        ]);
        assert_eq!(Cgroup::open(top.path()).unwrap().oom_kills(), Some(2));
    }
}
