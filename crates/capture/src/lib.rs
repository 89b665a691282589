//! Reads a job's live processes into a snapshot, without hanging and without harming them.
//!
//! The caller is the supervisor. It keeps the deadlines, reads nothing that can block, and collects what three
//! workers send:
//!
//! - the **sampler** has the caller's privileges. It reads `/proc`, samples running threads, copies
//!   stacks and opens handles. It opens no file of the job's. Of a process's memory it interprets only the path
//!   in a blocked call, and only where no analyst gets that process;
//! - the **analyst** runs as the job's user. It walks the copied stacks, finds what each thread waits for, and names
//!   the frames;
//! - the **Python reader** runs as the job's user too, apart from the analyst because it maps the interpreter's file.

mod analyst;
mod assemble;
pub mod cgroup;
mod channel;
mod facts;
mod interleave;
mod kernel_file;
mod limits;
mod look;
mod maps;
mod memory;
mod message;
mod patience;
mod perf;
mod python;
mod sampler;
mod shelf;
mod supervisor;
mod syscall;
pub mod tree;
mod tripwire;

pub use look::Look;
pub use memory::{MANY_DYING, dying_cgroups};
pub use perf::sampling_setting_for_users;
pub use sampler::{owner_of, try_sampling};
pub use supervisor::capture;
pub use tripwire::{Tripwire, TripwirePost};

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use whyhung_snapshot::Snapshot;
use whyhung_worker::Identity;

pub const SAMPLE_INTERVAL: Duration = Duration::from_millis(150);
/// The most that a user may ask for.
pub const MOST_SAMPLES: u32 = 100;
const KILL_CAME_FIRST: &str = "the kill went on first: the node was too busy, or the job too large, for max_hold";

#[derive(Clone, Debug)]
pub enum Target {
    /// Descendants, and orphans that are still in the session or process group of one of them.
    Tree {
        root: u32,
        include_root: bool,
    },
    /// A cgroup's directory, with those below it.
    Cgroup(PathBuf),
    Pids(Vec<u32>),
}

#[derive(Clone, Debug)]
pub struct MemoryCgroup {
    pub directory: PathBuf,
    /// It holds more than the job, so only its counters are read.
    pub shared: bool,
}

impl MemoryCgroup {
    /// Without a scheduler, a process's cgroup is its login session's or its container's.
    pub fn around(pid: u32) -> Option<Self> {
        cgroup::of_process(pid, "memory").ok().map(|directory| Self { directory, shared: true })
    }
}

/// A signal that is held back for a capture.
///
/// A stop cuts short a `read` or `write` in progress. So only a process that this signal kills outright may be
/// stopped, and even that one only where there is no other way to its whole stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kill {
    pub signal: i32,
    pub receivers: Receivers,
}

/// The processes that are sure to be sent a held signal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Receivers {
    Job,
    Step(String),
    Process(u32),
}

impl Receivers {
    fn include(&self, process: &whyhung_snapshot::Process) -> bool {
        match self {
            Self::Job => true,
            Self::Step(step) => process.step.as_ref() == Some(step),
            Self::Process(pid) => process.pid == *pid,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub targets: Vec<Target>,
    /// The job's user, if that is not the caller. Anyone else's processes, and setuid ones, show only as a gap.
    pub user: Option<Identity>,
    /// The scheduler's processes. One is included only while a thread of it is blocked in the kernel or on a
    /// filesystem, and then with that thread's state, wait and kernel stack alone.
    pub daemons: Vec<u32>,
    pub memory_cgroup: Option<MemoryCgroup>,
    /// Fewer are taken if they would not fit before `hold_until`.
    pub samples: u32,
    /// Without them, only states, kernel stacks and waits on files are read, of any process that the caller may see.
    pub user_stacks: bool,
    /// Look up source lines and inlined calls.
    pub lines: bool,
    /// The scheduler's steps that may be looked at, if not all may.
    pub only_steps: Option<Vec<String>>,
    /// A kill waits for the capture. It goes on at `hold_until`, so what runs or ends from then on may be its work.
    pub kill: Option<Kill>,
    /// The job's owner has asked for a running thread to be stopped where it cannot be sampled.
    pub may_stop: bool,
    /// `release` is called by then.
    pub hold_until: Instant,
    /// `capture` returns by then, with gaps for what it lacks.
    pub deadline: Instant,
    /// An earlier look at the same job.
    pub earlier: Option<Look>,
    /// The ones that the earlier look has set.
    pub tripwires: Vec<Tripwire>,
    /// Whether [`Captured::look`] is wanted. It is empty otherwise.
    pub keep_look: bool,
    /// The capture ends early, with what it has, when this can be read.
    pub cancel: Option<Arc<OwnedFd>>,
}

impl Request {
    /// Both time limits count from now.
    pub fn new(targets: Vec<Target>) -> Self {
        let now = Instant::now();
        Self {
            targets,
            user: None,
            daemons: Vec::new(),
            memory_cgroup: None,
            samples: 3,
            user_stacks: true,
            lines: true,
            only_steps: None,
            kill: None,
            may_stop: false,
            hold_until: now + Duration::from_secs(10),
            deadline: now + Duration::from_secs(30),
            earlier: None,
            tripwires: Vec::new(),
            keep_look: true,
            cancel: None,
        }
    }

    fn kill_has_begun(&self) -> bool {
        self.kill.is_some() && Instant::now() >= self.hold_until
    }

    /// How long reads that have blocked are waited for, if that begins now. No look follows a kill, so there they get
    /// most of the hold. The rest is for using what they return.
    fn retry_until(&self) -> Instant {
        let now = Instant::now();
        self.kill.as_ref().map_or(now, |_| now + self.hold_until.saturating_duration_since(now) * 2 / 3)
    }

    /// Whether any sample will be compared with another.
    fn compares(&self) -> bool {
        self.samples > 1 || self.keep_look || self.earlier.is_some()
    }
}

pub struct Captured {
    /// With `taken`, `processes`, `stacks`, `memory` and `gaps`. The rest is the caller's to fill in.
    pub snapshot: Snapshot,
    pub look: Look,
    /// For the next capture. Each has been on a call that has not returned.
    pub tripwires: Vec<Tripwire>,
}

impl Captured {
    /// Starts to measure how long `calls` last: see [`Look::watch_calls`]. `request` is as for this capture.
    ///
    /// That takes one more sample, to show that each thread is still in its call once its tripwire is set.
    pub fn watch_calls(&mut self, calls: &[(u32, u32)], request: Request) {
        if self.look.watch_calls(calls) {
            let (earlier, tripwires) = (Some(std::mem::take(&mut self.look)), std::mem::take(&mut self.tripwires));
            let confirmed = capture(Request { earlier, tripwires, samples: 1, lines: false, ..request }, || {});
            (self.look, self.tripwires) = (confirmed.look, confirmed.tripwires);
        }
    }
}

/// Nanoseconds since the node booted, not counting suspension.
fn monotonic_ns() -> i64 {
    let now = nix::time::clock_gettime(nix::time::ClockId::CLOCK_MONOTONIC);
    now.map_or(0, |now| now.tv_sec() * 1_000_000_000 + now.tv_nsec())
}

/// A thread that panicked has left nothing half-changed that matters more than going on.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
