//! The cgroup that the starter puts the job in.

use crate::chirp::Chirp;
use nix::unistd::getppid;
use std::fs;
use std::time::{Duration, Instant};
use whyhung_capture::{MemoryCgroup, cgroup};
use whyhung_worker::{Error, Options, Worker};

const PLACEMENT_LIMIT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(1);

/// A starter that can make cgroups stays outside its job's. One that cannot shares the pilot's with it.
pub fn memory() -> Option<MemoryCgroup> {
    let mut directory = cgroup::of_process(std::process::id(), "memory").ok()?;
    let shared = match getppid().as_raw() {
        // The starter is outside our pid namespace, where we cannot see it.
        0 => !directory.to_string_lossy().contains("slot"),
        starter => {
            fs::read_to_string(directory.join("cgroup.procs")).ok()?.lines().any(|pid| pid.parse() == Ok(starter))
        }
    };
    // In newer releases the job is in a leaf, and its limit is on the parent of the same name.
    if !shared && directory.parent().is_some_and(|parent| parent.file_stem() == directory.file_stem()) {
        directory.pop();
    }
    Some(MemoryCgroup { directory, shared })
}

/// Whether a child of ours will be in the job's cgroups, if the job gets any.
///
/// A root starter may move us there only after it has started us. A job that we forked before that would stay
/// outside, with no memory limit.
pub fn await_placement() -> bool {
    let starter_is_ours = getppid().as_raw() != 0 && nix::sys::signal::kill(getppid(), None).is_ok();
    if starter_is_ours || is_placed() {
        return true;
    }
    // The starter has one thread, so it answers only when it has finished starting us.
    let mut greeting = Worker::spawn(Options::default(), |answer| answer.send(&Chirp::connect().is_ok())).ok();
    let deadline = Instant::now() + PLACEMENT_LIMIT;
    while Instant::now() < deadline {
        match greeting.as_mut().map(|greeting| greeting.receive(Instant::now() + POLL)) {
            Some(Ok(true)) => return true,
            _ if is_placed() => return true,
            Some(Err(Error::Late)) => {}
            Some(_) => greeting = None,
            None => std::thread::sleep(POLL),
        }
    }
    memory().is_some_and(|memory| !memory.shared)
}

/// In version 1 we are moved in one hierarchy after another, and `devices` is the last.
fn is_placed() -> bool {
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let path = |controller| memberships.lines().find_map(|line| Some(line.split_once(controller)?.1));
    path(":devices:") == path(":memory:") && memory().is_some_and(|memory| !memory.shared)
}
