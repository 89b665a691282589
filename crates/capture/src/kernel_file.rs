//! The one way in which this crate opens a file under `/proc` or in a cgroup.
//!
//! Some of those files loop in the kernel for as long as a job or a node is large, where no deadline can end them:
//! `smaps`, `numa_maps`, `memory.numa_stat`. So a file is opened only if its name is listed here.

use nix::fcntl::{OFlag, openat, readlinkat};
use nix::sys::stat::Mode;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

#[rustfmt::skip]
const ALLOWED: &[&str] = &[
    // A process or thread.
    "stat", "schedstat", "syscall", "sched", "stack", "status", "wchan", "io", "cgroup", "children", "maps", "mem",
    "pagemap", "cmdline", "environ", "mountinfo", "tcp", "tcp6", "udp", "udp6", "unix", "timers",
    // The node.
    "cgroups", "locks", "ptrace_scope", "perf_event_paranoid",
    // Both versions of cgroups.
    "cgroup.procs", "memory.stat",
    // Version 2.
    "cgroup.stat", "cpu.stat", "io.pressure", "memory.current", "memory.events", "memory.high", "memory.max",
    "memory.peak", "memory.pressure", "memory.swap.current",
    // Version 1.
    "cpuacct.usage", "memory.failcnt", "memory.kmem.usage_in_bytes", "memory.limit_in_bytes",
    "memory.max_usage_in_bytes", "memory.memsw.failcnt", "memory.memsw.usage_in_bytes", "memory.oom_control",
    "memory.usage_in_bytes",
];

/// The largest of these files is the `maps` of a process with a million mappings.
const MAX_BYTES: u64 = 128 << 20;

/// A directory of the kernel's. A process's stays that process's even if its id is reused.
#[derive(Debug)]
pub struct Directory(OwnedFd);

impl Directory {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(nix::fcntl::open(path, OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())?))
    }

    pub fn of_process(pid: u32) -> io::Result<Self> {
        Self::open(format!("/proc/{pid}").as_ref())
    }

    pub fn child(&self, name: &str) -> io::Result<Self> {
        self.handle(name).map(Self)
    }

    pub fn file(&self, name: &str) -> io::Result<File> {
        let base = name.rsplit('/').next().unwrap_or(name);
        if !ALLOWED.contains(&base) && !name.starts_with("fdinfo/") {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, format!("{name} is not on the allow-list")));
        }
        Ok(openat(&self.0, name, OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?.into())
    }

    pub fn bytes(&self, name: &str, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4096);
        self.file(name)?.take(limit.min(MAX_BYTES)).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn text(&self, name: &str) -> io::Result<String> {
        Ok(lossy(self.bytes(name, MAX_BYTES)?))
    }

    pub fn head(&self, name: &str) -> io::Result<String> {
        head_of(&self.file(name)?)
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.head(name).ok()?.trim().parse().ok()
    }

    /// Reading a link does not touch the filesystem that it points into.
    pub fn link(&self, name: &str) -> io::Result<PathBuf> {
        Ok(readlinkat(&self.0, name)?.into())
    }

    /// Neither does this, which follows the link.
    pub fn handle(&self, name: &str) -> io::Result<OwnedFd> {
        Ok(openat(&self.0, name, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?)
    }

    /// The entry itself, not what it points to.
    pub fn entry(&self, name: &str) -> io::Result<libc::stat> {
        Ok(nix::sys::stat::fstatat(&self.0, name, nix::fcntl::AtFlags::AT_SYMLINK_NOFOLLOW)?)
    }

    /// The entries of a subdirectory whose names are numbers: processes, threads or descriptors.
    pub fn numbers_in(&self, name: &str) -> Vec<u32> {
        let listing = nix::dir::Dir::openat(&self.0, name, OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty());
        let entries = listing.into_iter().flatten().map_while(Result::ok);
        entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect()
    }
}

/// The start of a file that the kernel writes afresh each time, in one read.
pub fn head_of(file: &File) -> io::Result<String> {
    let mut bytes = [0; 4096];
    let length = file.read_at(&mut bytes, 0)?;
    Ok(lossy(bytes[..length].to_vec()))
}

fn lossy(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// What follows `key` on the line that starts with it, in a file of `key: value` or `key value` lines.
pub fn value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let separators = [':', ' ', '\t'];
    let rest = text.lines().find_map(|line| line.strip_prefix(key).filter(|rest| rest.starts_with(separators)))?;
    Some(rest.trim_start_matches(separators))
}

/// The first word of [`value`].
pub fn number<T: std::str::FromStr>(text: &str, key: &str) -> Option<T> {
    value(text, key)?.split_ascii_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costly_files_are_refused() {
        let own = Directory::of_process(std::process::id()).unwrap();
        for name in ["smaps", "smaps_rollup", "numa_maps", "task/1/smaps", "memory.numa_stat"] {
            assert!(own.file(name).unwrap_err().to_string().contains("allow-list"), "{name}");
        }
        assert_eq!(number(&own.head("status").unwrap(), "Tgid"), Some(std::process::id()));
    }

    #[test]
    fn a_key_is_matched_whole() {
        assert_eq!(number("oom_kill_disable 0\noom_kill 3\n", "oom_kill"), Some(3));
    }
}
