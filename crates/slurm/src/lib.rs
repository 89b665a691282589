//! Watches Slurm jobs on a node, and reviews them when they end badly.
//!
//! The plugin hands each step to the job's `watcher`. When something happens, the watcher forks a process that
//! takes a `look` and hands the snapshot to `delivery`. The epilog and the unkillable-step program do the same for
//! processes that outlive the kill.

mod aftermath;
mod allocation;
mod budget;
mod cgroups;
mod controller;
mod delivery;
pub mod doctor;
mod drain;
pub mod hostlist;
mod inquiry;
mod job;
mod join;
mod kernel_log;
pub mod live;
pub mod locate;
mod look;
mod members;
mod output;
mod output_users;
mod requeue;
mod review;
mod runtime;
mod stall;
pub mod stuck;
mod watcher;

pub use aftermath::{epilog, unkillable};
pub use allocation::prolog;
pub use delivery::{Flushed, flush};
pub use join::join;
pub use whyhung_wire::JOIN_COMMAND;

use job::report_directory_name;
use nix::unistd::{ForkResult, fork};
use std::io;
use std::os::fd::RawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use whyhung_deliver::syslog::error as log_error;

/// Runs a program that Slurm calls for a job. It returns whatever happens, since Slurm drains the node otherwise.
pub fn run_hook(name: &str, hook: fn(u32) -> io::Result<()>) {
    let Some(job) = std::env::var("SLURM_JOB_ID").ok().and_then(|id| id.parse().ok()) else {
        use io::Write;
        let _ = writeln!(io::stderr(), "whyhung-{name}: SLURM_JOB_ID is not set. This program is for slurm.conf.");
        return;
    };
    log_panics(job);
    if let Ok(Err(error)) = catch_unwind(|| hook(job)) {
        log_error(job, &format!("the {name} failed"), error);
    }
}

fn log_panics(job: u32) {
    std::panic::set_hook(Box::new(move |panic| log_error(job, "a bug in whyhung", panic)));
}

/// Runs `work` in a process that outlives this one and is nobody's to wait for. The caller must have one thread.
fn detached(keep: &[RawFd], work: impl FnOnce()) -> io::Result<()> {
    // SAFETY: with one thread, no lock is held in the child.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        nix::sys::wait::waitpid(child, None)?;
        return Ok(());
    }
    // SAFETY: as above.
    if matches!(unsafe { fork() }, Ok(ForkResult::Child)) && whyhung_worker::detach(keep).is_ok() {
        let _ = catch_unwind(AssertUnwindSafe(work));
    }
    // SAFETY: it only ends the process, without dropping what belongs to the parent.
    unsafe { libc::_exit(0) }
}
