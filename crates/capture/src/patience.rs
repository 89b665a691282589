//! Reads that may never return, made by a helper thread that can be left behind.
//!
//! The supervisor can abandon a whole worker. This is finer: one dead mount costs a worker one wait, and the rest of
//! its work goes on.

use crate::kernel_file::Directory;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

/// What a read can block on. While one read of it is blocked, no other is tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Resource {
    Filesystem {
        device: (u32, u32),
    },
    Mount {
        id: u32,
    },
    /// The locks of a process, or the paths that it sees.
    Process {
        pid: u32,
    },
    /// The pages of a file that a process has mapped.
    MappedFile {
        inode: u64,
    },
    DebugFiles,
}

type Job = Box<dyn FnOnce() + Send>;

struct Helper {
    jobs: mpsc::Sender<Job>,
    tid: Arc<AtomicI32>,
    /// Closed when the thread ends.
    alive: mpsc::Receiver<()>,
}

struct Patience {
    limit: Duration,
    helper: Option<Helper>,
    stalled: HashMap<Resource, (Instant, mpsc::Receiver<()>)>,
    failed: HashSet<Resource>,
}

thread_local! {
    static PATIENCE: RefCell<Patience> =
        RefCell::new(Patience { limit: Duration::from_millis(600), helper: None, stalled: HashMap::new(), failed: HashSet::new() });
}

/// Sets how long this thread lets one read take, counted from its start.
pub fn set_limit(limit: Duration) {
    PATIENCE.with_borrow_mut(|patience| patience.limit = limit);
}

/// Whether this thread has given up on a read of `resource` since it last asked.
pub fn gave_up_on(resource: Resource) -> bool {
    PATIENCE.with_borrow_mut(|patience| patience.failed.remove(&resource))
}

/// Waits for the read of `resource` that this thread has left blocked, if there is one.
pub fn await_return(resource: Resource, until: Instant) {
    let left = until.saturating_duration_since(Instant::now());
    PATIENCE.with_borrow(|patience| patience.stalled.get(&resource).map(|(_, alive)| alive.recv_timeout(left)));
}

/// Fails with [`io::ErrorKind::TimedOut`] if `read` blocks.
pub fn patiently<T: Send + 'static>(
    resource: Resource,
    read: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    PATIENCE.with_borrow_mut(|patience| {
        let mut blocked = || {
            patience.failed.insert(resource);
            io::Error::new(io::ErrorKind::TimedOut, "the read blocked")
        };
        if let Some((since, alive)) = patience.stalled.get(&resource) {
            if alive.recv_timeout(patience.limit.saturating_sub(since.elapsed())) == Err(RecvTimeoutError::Timeout) {
                return Err(blocked());
            }
            patience.stalled.remove(&resource);
        }
        let helper = patience.helper.take().map_or_else(Helper::start, Ok)?;
        let ((answer, answered), since) = (mpsc::sync_channel(1), Instant::now());
        let _ = helper.jobs.send(Box::new(move || drop(answer.send(read()))));
        let mut wait = patience.limit;
        loop {
            match answered.recv_timeout(wait) {
                Ok(result) => {
                    patience.helper = Some(helper);
                    return result;
                }
                Err(RecvTimeoutError::Disconnected) => return Err(io::Error::other("the reader failed")),
                // A busy node is not a blocked read.
                Err(_) if !is_blocked(helper.tid.load(Ordering::Relaxed)) => wait = patience.limit / 4,
                Err(_) if wait.is_zero() => {
                    patience.stalled.insert(resource, (since, helper.alive));
                    return Err(blocked());
                }
                // It may be asleep because it has just answered.
                Err(_) => wait = Duration::ZERO,
            }
        }
    })
}

impl Helper {
    fn start() -> io::Result<Self> {
        let ((jobs, queue), (living, alive)) = (mpsc::channel::<Job>(), mpsc::channel());
        let tid = Arc::new(AtomicI32::new(0));
        let own_tid = tid.clone();
        std::thread::Builder::new().spawn(move || {
            let _living = living;
            own_tid.store(nix::unistd::gettid().as_raw(), Ordering::Relaxed);
            queue.into_iter().for_each(|job| job());
        })?;
        Ok(Self { jobs, tid, alive })
    }
}

/// Whether one of our own threads is asleep, as opposed to working or waiting for a CPU.
pub fn is_blocked(tid: i32) -> bool {
    let status = Directory::open("/proc/self/task".as_ref()).and_then(|own| own.head(&format!("{tid}/status")));
    status.is_ok_and(|status| !status.contains("\nState:\tR"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blocked_resource_is_left_alone_until_it_answers() {
        set_limit(Duration::from_millis(20));
        let (dead, healthy) = (Resource::Mount { id: 1 }, Resource::Mount { id: 2 });
        let (recover, outage) = mpsc::channel::<()>();
        assert_eq!(patiently(dead, move || Ok(outage.recv())).unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert_eq!(patiently(dead, || Ok(())).unwrap_err().kind(), io::ErrorKind::TimedOut);
        set_limit(Duration::from_secs(60));
        assert_eq!(patiently(healthy, || Ok(2)).unwrap(), 2);
        drop(recover);
        assert_eq!(patiently(dead, || Ok(1)).unwrap(), 1);
    }
}
