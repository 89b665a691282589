//! The clocks by which the scheduler notes when a thread last ran.
//!
//! Each CPU has its own, which stands still during interrupts and while a hypervisor has taken the CPU. After weeks
//! they differ by minutes, so each is read on its own CPU.

use super::{pool, stat};
use crate::kernel_file::Directory;
use crate::message::Sampled;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use std::time::{Duration, Instant};
use whyhung_worker::Sender;

/// A real-time thread can keep us off its CPU.
const LIMIT: Duration = Duration::from_millis(500);

pub fn measure(cpus: Vec<u32>, sender: &Sender<Sampled>) {
    let sender = sender.clone();
    pool::run(cpus, Instant::now() + LIMIT, move |&cpu, _| {
        if let Some(behind_ns) = lag(cpu) {
            sender.send(&Sampled::Clock { cpu, behind_ns });
        }
    });
}

fn lag(cpu: u32) -> Option<i64> {
    let mut only = CpuSet::new();
    only.set(cpu as usize).and_then(|()| sched_setaffinity(Pid::from_raw(0), &only)).ok()?;
    let own = Directory::open("/proc/thread-self".as_ref()).ok()?;
    // A wait for the CPU between the two readings would add to the lag.
    let once = |_| stat::last_ran_ns(&own.head("sched").ok()?).map(|ran| crate::monotonic_ns() - ran);
    (0..3).filter_map(once).min()
}
