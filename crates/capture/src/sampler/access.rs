//! Who may be read, and by whom.

use crate::kernel_file::{Directory, value};
use std::io;
use whyhung_worker::Identity;

fn yama_scope() -> u64 {
    Directory::open("/proc/sys/kernel/yama".as_ref()).ok().and_then(|yama| yama.number("ptrace_scope")).unwrap_or(0)
}

fn may_trace_anyone() -> bool {
    const CAP_SYS_PTRACE: u32 = 19;
    let status = Directory::open("/proc/self".as_ref()).and_then(|own| own.head("status")).unwrap_or_default();
    value(&status, "CapEff")
        .and_then(|set| u64::from_str_radix(set, 16).ok())
        .is_some_and(|set| set >> CAP_SYS_PTRACE & 1 == 1)
}

pub(super) fn only_ancestors_may_trace() -> bool {
    yama_scope() == 1 && !may_trace_anyone()
}

/// Why Yama keeps this process from reading the stacks of one that it did not start, if it does.
pub(super) fn yama_obstacle() -> Option<String> {
    let (scope, way_out) = match yama_scope() {
        scope @ 3.. => (scope, "no process may read another's stacks until the node reboots with a lower value"),
        scope @ 2 if !may_trace_anyone() => (scope, "only root may read a process's stacks"),
        scope @ 1 if !may_trace_anyone() => {
            (scope, "only root or an ancestor, such as `whyhung run`, may read a process's stacks")
        }
        _ => return None,
    };
    Some(format!("kernel.yama.ptrace_scope is {scope}, so {way_out}"))
}

fn ids<'a>(status: &'a str, key: &str) -> impl Iterator<Item = u32> + use<'a> {
    value(status, key).unwrap_or_default().split_ascii_whitespace().filter_map(|id| id.parse().ok())
}

/// The user and groups that started a process.
pub fn owner_of(pid: u32) -> io::Result<Identity> {
    let status = Directory::of_process(pid)?.text("status")?;
    let real = |key| ids(&status, key).next().ok_or(io::ErrorKind::InvalidData);
    Ok(Identity { uid: real("Uid")?, gid: real("Gid")?, groups: ids(&status, "Groups").collect() })
}

/// Whether `owner` could debug the process, were it not for Yama.
///
/// The kernel gives root the files of one that is setuid or has asked not to be dumped, and of one with no memory.
pub(super) fn belongs_to(owner: u32, process: &Directory, status: &str) -> bool {
    let open_to_owner = || process.entry("mem").is_ok_and(|entry| entry.st_uid == owner);
    ids(status, "Uid").eq([owner; 4]) && (value(status, "VmSize").is_none() || open_to_owner())
}

/// A child of root's that the scheduler keeps in a job's cgroup is not a gap in the job.
pub(super) fn is_schedulers(status: &str, daemons: &[u32]) -> bool {
    ids(status, "Uid").next() == Some(0) && ids(status, "PPid").any(|parent| daemons.contains(&parent))
}
