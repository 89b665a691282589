//! The processes below one. Nothing here can block, except [`cpu_ms`].

use crate::kernel_file::{Directory, number, value};
use crate::limits::MAX_PROCESSES;
use crate::sampler::stat;
use nix::unistd::{Pid, getpgid, getsid};
use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap, HashSet};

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
    let mut family = Family {
        lists_children: proc.entry("thread-self/children").is_ok(),
        proc: &proc,
        all: OnceCell::new(),
        by_parent: None,
        threads_read: 0,
    };
    let mut found = BTreeSet::new();
    let descend = |family: &mut Family<'_>, found: &mut BTreeSet<u32>, mut next: Vec<u32>| {
        while let Some(pid) = next.pop().filter(|_| found.len() <= 4 * MAX_PROCESSES) {
            if (pid == root || !ours(pid)) && found.insert(pid) {
                next.extend(family.children(pid, next.len()));
            }
        }
    };
    descend(&mut family, &mut found, vec![root]);
    if with_orphans {
        let led_by_member = |leader: nix::Result<Pid>| leader.is_ok_and(|id| found.contains(&(id.as_raw() as u32)));
        let is_orphan = |pid: &u32| {
            let id = Some(Pid::from_raw(*pid as i32));
            !found.contains(pid) && (led_by_member(getpgid(id)) || led_by_member(getsid(id)))
        };
        let orphans = family.all().iter().copied().filter(is_orphan).collect();
        descend(&mut family, &mut found, orphans);
    }
    found
}

/// The kernel lists children by thread, or each process names its parent. Whichever takes fewer reads is used.
struct Family<'a> {
    proc: &'a Directory,
    lists_children: bool,
    all: OnceCell<Vec<u32>>,
    by_parent: Option<HashMap<u32, Vec<u32>>>,
    threads_read: usize,
}

impl Family<'_> {
    /// Every process but the kernel's own threads, which are children of the second.
    fn all(&self) -> &[u32] {
        self.all.get_or_init(|| {
            let is_kernels = self
                .proc
                .head("2/status")
                .is_ok_and(|status| number(&status, "PPid") == Some(0) && value(&status, "VmSize").is_none());
            let kernels =
                if is_kernels { self.proc.text("2/task/2/children").unwrap_or_default() } else { String::new() };
            let kernels: HashSet<_> = numbers(&kernels).collect();
            self.proc.numbers_in(".").into_iter().filter(|pid| !kernels.contains(pid)).collect()
        })
    }

    /// `waiting` is the number of processes whose children are wanted next.
    fn children(&mut self, pid: u32, waiting: usize) -> Vec<u32> {
        const FEW_THREADS: usize = 64;
        if self.by_parent.is_none() {
            // The directory has a link for each thread.
            let directory = self.proc.entry(&format!("{pid}/task"));
            let threads = directory.map_or(0, |threads| (threads.st_nlink as usize).saturating_sub(2));
            self.threads_read += threads;
            // The processes of one job tend to be alike.
            let expected = self.threads_read + waiting * threads;
            if self.lists_children && (expected <= FEW_THREADS || expected <= 2 * self.all().len()) {
                let Ok(threads) = self.proc.child(&format!("{pid}/task")) else { return Vec::new() };
                let lists =
                    threads.numbers_in(".").into_iter().filter_map(|tid| threads.text(&format!("{tid}/children")).ok());
                return numbers(&lists.collect::<Vec<_>>().join(" ")).collect();
            }
            let mut by_parent = HashMap::<_, Vec<_>>::new();
            for &pid in self.all() {
                // `stat` would be quicker, but can block.
                let parent = self.proc.head(&format!("{pid}/status")).ok().and_then(|status| number(&status, "PPid"));
                by_parent.entry(parent.unwrap_or(0)).or_default().push(pid);
            }
            self.by_parent = Some(by_parent);
        }
        self.by_parent.as_mut().and_then(|by_parent| by_parent.remove(&pid)).unwrap_or_default()
    }
}

fn numbers(list: &str) -> impl Iterator<Item = u32> {
    list.split_ascii_whitespace().filter_map(|word| word.parse().ok())
}
