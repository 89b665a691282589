//! Reads a job's live processes into a snapshot, without hanging and without harming them.
//!
//! The caller is the supervisor. It keeps the deadlines, reads nothing that can block, and collects what three
//! workers send:
//!
//! - the **sampler** has the caller's privileges. It reads `/proc`, stops running threads for a moment, copies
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
mod python;
mod sampler;
mod shelf;
mod supervisor;
mod syscall;
pub mod tree;

pub use look::Look;
pub use memory::{MANY_DYING, dying_cgroups};
pub use sampler::owner_of;
pub use supervisor::capture;

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use whyhung_snapshot::Snapshot;
use whyhung_worker::Identity;

pub const SAMPLE_INTERVAL: Duration = Duration::from_millis(150);
/// The most that a user may ask for.
pub const MOST_SAMPLES: u32 = 100;
/// Past these, a gap says how many were left out.
const MAX_PROCESSES: usize = 16_384;
const MAX_THREADS: usize = 131_072;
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

/// A kill that waits for a capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kill {
    /// Some of the job may run on.
    Step,
    /// Nothing runs on, so a blocked thread may be stopped if its walk needs it.
    Job,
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
    /// It goes on at `hold_until`, so what runs or ends from then on may be its work.
    pub kill: Option<Kill>,
    /// `release` is called by then.
    pub hold_until: Instant,
    /// `capture` returns by then, with gaps for what it lacks.
    pub deadline: Instant,
    /// An earlier look at the same job.
    pub earlier: Option<Look>,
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
            kill: None,
            hold_until: now + Duration::from_secs(10),
            deadline: now + Duration::from_secs(30),
            earlier: None,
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
        self.kill.map_or(now, |_| now + self.hold_until.saturating_duration_since(now) * 2 / 3)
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
