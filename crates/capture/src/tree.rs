//! The processes below one. Nothing here can block, except [`cpu_ms`].

use crate::MAX_PROCESSES;
use crate::kernel_file::{Directory, number, value};
use crate::sampler::stat;
use nix::unistd::{Pid, getpgid, getsid};
use std::collections::{BTreeSet, HashMap};

/// The descendants of `supervisor`, without its workers. Ask from the supervisor or from one of those.
pub fn job_of(supervisor: u32) -> Vec<u32> {
    let workers = whyhung_worker::workers();
    let ours = |pid| pid == supervisor || pid == std::process::id() || workers.contains(&pid);
    members(supervisor, false, &ours).into_iter().filter(|pid| !ours(*pid)).collect()
}

/// The CPU time of the processes, and of the children that they have reaped. It can block, so ask from a worker.
pub fn cpu_ms(pids: &[u32]) -> u64 {
    let of = |pid: &u32| stat::parse(&Directory::of_process(*pid).ok()?.head("stat").ok()?);
    pids.iter().filter_map(of).map(|stat| (stat.cpu_us + stat.children_cpu_us) / 1000).sum()
}

/// A process's name. A zombie still has it.
pub fn name_of(pid: u32) -> Option<String> {
    value(&Directory::of_process(pid).ok()?.head("status").ok()?, "Name").map(String::from)
}

pub(crate) fn members(root: u32, with_orphans: bool, ours: &impl Fn(u32) -> bool) -> BTreeSet<u32> {
    let Ok(proc) = Directory::open("/proc".as_ref()) else { return BTreeSet::new() };
    let by_parent = proc.entry("thread-self/children").is_err().then(|| scan_parents(&proc));
    let mut found = BTreeSet::new();
    let descend = |found: &mut BTreeSet<u32>, mut next: Vec<u32>| {
        while let Some(pid) = next.pop().filter(|_| found.len() <= 4 * MAX_PROCESSES) {
            if (pid == root || !ours(pid)) && found.insert(pid) {
                match &by_parent {
                    Some(by_parent) => next.extend(by_parent.get(&pid).into_iter().flatten()),
                    None => next.extend(children(&proc, pid)),
                }
            }
        }
    };
    descend(&mut found, vec![root]);
    if with_orphans {
        let led_by_member = |leader: nix::Result<Pid>| leader.is_ok_and(|id| found.contains(&(id.as_raw() as u32)));
        let mut orphans = proc.numbers_in(".");
        orphans.retain(|pid| {
            let id = Some(Pid::from_raw(*pid as i32));
            !found.contains(pid) && (led_by_member(getpgid(id)) || led_by_member(getsid(id)))
        });
        descend(&mut found, orphans);
    }
    found
}

fn children(proc: &Directory, pid: u32) -> Vec<u32> {
    let Ok(threads) = proc.child(&format!("{pid}/task")) else { return Vec::new() };
    let mut children = Vec::new();
    for list in threads.numbers_in(".").iter().filter_map(|tid| threads.text(&format!("{tid}/children")).ok()) {
        children.extend(list.split_ascii_whitespace().filter_map(|child| child.parse::<u32>().ok()));
    }
    children
}

/// For a kernel that lists no children. `stat` would be quicker, but can block.
fn scan_parents(proc: &Directory) -> HashMap<u32, Vec<u32>> {
    let mut by_parent = HashMap::<_, Vec<_>>::new();
    for pid in proc.numbers_in(".") {
        if let Some(parent) = proc.head(&format!("{pid}/status")).ok().and_then(|status| number(&status, "PPid")) {
            by_parent.entry(parent).or_default().push(pid);
        }
    }
    by_parent
}
