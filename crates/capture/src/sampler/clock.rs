//! The clocks by which the scheduler notes when a thread last ran.
//!
//! Each CPU has its own, which stands still during interrupts and while a hypervisor has taken the CPU. After weeks
//! they differ by minutes, so each is read on its own CPU.

use super::{pool, stat};
use crate::kernel_file::Directory;
use crate::message::Sampled;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::{Pid, SysconfVar, sysconf};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use whyhung_worker::Sender;

/// A real-time thread can keep us off its CPU.
const LIMIT: Duration = Duration::from_millis(500);
/// The same while the job waits for us.
const SHORT_LIMIT: Duration = Duration::from_millis(20);

pub fn measure(cpus: Vec<u32>, sender: &Sender<Sampled>) {
    for (cpu, behind_ns) in lags(cpus, LIMIT) {
        sender.send(&Sampled::Clock { cpu, behind_ns });
    }
}

/// How far the clocks of all the node's CPUs lag, at the least and at the most.
#[derive(Clone, Copy)]
pub struct Bounds {
    least_ns: i64,
    most_ns: i64,
}

impl Bounds {
    /// How many CPUs have to be visited.
    pub fn cost() -> usize {
        sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1) as usize
    }

    pub fn measure() -> Option<Self> {
        let lags = lags((0..Self::cost() as u32).collect(), SHORT_LIMIT);
        let each = || lags.iter().map(|(_, lag)| *lag).filter(|_| lags.len() == Self::cost());
        Some(Self { least_ns: each().min()?, most_ns: each().max()? })
    }

    /// The latest that a thread can have run, on the monotonic clock, whichever CPU gave the time `ran_ns`. Gives
    /// nothing unless that is well before `now_ns`, and so long before it that the CPU hardly matters.
    pub fn long_before(self, ran_ns: i64, now_ns: i64) -> Option<i64> {
        const MARGIN_NS: i64 = 50_000_000;
        let latest_ns = ran_ns + self.most_ns;
        (now_ns - latest_ns > MARGIN_NS + (self.most_ns - self.least_ns)).then_some(latest_ns)
    }
}

fn lags(cpus: Vec<u32>, limit: Duration) -> Vec<(u32, i64)> {
    let (found, lags) = mpsc::channel();
    pool::run(cpus, Instant::now() + limit, move |&cpu, _| {
        if let Some(lag) = lag(cpu) {
            let _ = found.send((cpu, lag));
        }
    });
    lags.try_iter().collect()
}

fn lag(cpu: u32) -> Option<i64> {
    let mut only = CpuSet::new();
    only.set(cpu as usize).and_then(|()| sched_setaffinity(Pid::from_raw(0), &only)).ok()?;
    let own = Directory::open("/proc/thread-self".as_ref()).ok()?;
    // A wait for the CPU between the two readings would add to the lag.
    let once = |_| stat::last_ran_ns(&own.head("sched").ok()?).map(|ran| crate::monotonic_ns() - ran);
    (0..3).filter_map(once).min()
}
