//! A job's directory under `/run`, where the programs that serve it on a node meet. The epilog removes it.

use serde::{Serialize, de::DeserializeOwned};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const ROOT: &str = "/run/whyhung";

/// The prolog's [`crate::allocation::Allocation`].
pub const ALLOCATION: &str = "allocation";
/// The watcher's [`crate::job::WatchedJob`].
pub const JOB: &str = "job";
/// The last look at the job, for the next one to build on.
pub const LOOK: &str = "look";
/// The snapshot that the timer took, until it is known whether the job timed out.
pub const TIMER_SNAPSHOT: &str = "timer-snapshot";
/// The time at which the job's end was reviewed here.
pub const ENDED: &str = "ended";
/// The time at which the kill was found to be stuck here.
pub const STUCK: &str = "stuck";
/// The signature of the hang that early detection has reported.
pub const STALLED: &str = "stalled";
/// The job's one requeue decision.
pub const DECISION: &str = "decision";
/// The shared deadline. Its lock also keeps a step from joining a watcher that is leaving.
pub const HOLD: &str = "hold";
/// Locked, shared, for as long as the epilog should wait.
pub const BUSY: &str = "busy";
/// The socket on which steps join the watcher.
pub const JOIN: &str = "join";
/// The socket on which the job's owner asks for a look.
pub const ASK: &str = "ask";

#[derive(Clone, Debug)]
pub struct Runtime(PathBuf);

impl Runtime {
    pub fn of(job: u32) -> Self {
        Self(Path::new(ROOT).join(format!("{job}@{}", host_name())))
    }

    /// Others may pass through, to reach [`ASK`]. Every file is root's alone.
    pub fn create(&self) -> io::Result<()> {
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o066));
        DirBuilder::new().recursive(true).mode(0o711).create(&self.0)
    }

    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.path(name)).ok()?).ok()
    }

    pub fn write(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        whyhung_deliver::write_whole(&self.path(name), |file| Ok(serde_json::to_writer(file, value)?))
    }

    pub fn open(&self, name: &str) -> io::Result<File> {
        open_for_locking(&self.path(name))
    }

    /// Makes the epilog wait until the result, and every copy of it, is dropped.
    pub fn busy(&self) -> Option<File> {
        self.open(BUSY).ok().filter(|file| file.try_lock_shared().is_ok())
    }

    pub fn is_busy(&self) -> bool {
        File::open(self.path(BUSY)).is_ok_and(|file| file.try_lock().is_err())
    }
}

/// The directory with a file for each job on the node that is owed our line. It outlasts the jobs' own.
pub fn owed_lines() -> PathBuf {
    Path::new(ROOT).join(format!("lines@{}", host_name()))
}

/// A file for all jobs on the node to lock.
pub fn node_file(name: &str) -> Option<File> {
    open_for_locking(&Path::new(ROOT).join(format!("{name}@{}", host_name()))).ok()
}

/// Takes one of `count` locks that all jobs on the node share, or gives up at the deadline.
pub fn node_lock(name: &str, count: usize, deadline: Instant) -> Option<File> {
    let open = |index| node_file(&format!("{name}-{index}"));
    retry(deadline, || (0..count).filter_map(open).find(|file| file.try_lock().is_ok()))
}

/// Tries at growing intervals, at least once, until the deadline.
pub fn retry<T>(deadline: Instant, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let (result, now) = (attempt(), Instant::now());
        if result.is_some() || now >= deadline {
            return result;
        }
        std::thread::sleep(
            ((now - start) / 4 + Duration::from_millis(2)).min(Duration::from_secs(1)).min(deadline - now),
        );
    }
}

fn open_for_locking(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// Part of every name, since test clusters and some sites run several nodes over one `/run`.
pub fn host_name() -> String {
    let name = nix::unistd::gethostname().unwrap_or_default();
    name.to_string_lossy().split('.').next().unwrap_or_default().to_owned()
}
