//! Ending workers, and counting those that outlive SIGKILL so that a dead mount cannot fill a node with them.
//!
//! Each survivor is an empty file, named `UID.PID`, in a directory that all of one user's supervisors share.

use crate::Error;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, Uid};
use std::cell::RefCell;
use std::ffi::CStr;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub(crate) const WORKER_NAME: &CStr = c"whyhung-worker";
/// One user's dead mount leaves room for the reports of others.
const MAX_STUCK_PER_USER: usize = 64;
const MAX_STUCK: usize = 256;
/// How long a supervisor waits for a killed worker to go.
const GRACE: Duration = Duration::from_millis(20);
/// On a busy node, dying processes queue for the kernel's locks by the dozen.
const LONGEST_LOCK_WAIT: Duration = Duration::from_secs(5);
/// Until then, one that is not blocked is taken to be waiting for a CPU.
const SLOWEST_DEATH: Duration = Duration::from_secs(30);

thread_local! {
    /// The workers that this process has started and not reaped.
    static UNREAPED: RefCell<Vec<Pid>> = const { RefCell::new(Vec::new()) };
}

/// The children of the calling thread that are workers, or were. They are no part of a job that it supervises.
pub fn workers() -> Vec<u32> {
    UNREAPED.with_borrow(|workers| workers.iter().map(|pid| pid.as_raw() as u32).collect())
}

pub(crate) fn note_started(pid: Pid) {
    forget_ended();
    UNREAPED.with_borrow_mut(|workers| workers.push(pid));
}

pub(crate) fn forget_ended() {
    UNREAPED.with_borrow_mut(|workers| workers.retain(|&worker| is_alive(worker)));
}

/// Reaps the child if it has ended.
fn is_alive(pid: Pid) -> bool {
    waitpid(pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive)
}

pub(crate) fn end(pid: Pid, uid: u32) {
    let (start, mut pause) = (Instant::now(), Duration::from_micros(50));
    // A worker that has been reaped elsewhere is no longer ours to kill.
    while is_alive(pid) {
        let _ = kill(pid, Signal::SIGKILL);
        if start.elapsed() > GRACE {
            let _ = node_directory().map(|directory| File::create(directory.join(format!("{uid}.{pid}"))));
            return;
        }
        std::thread::sleep(pause);
        pause += pause / 2;
    }
    UNREAPED.with_borrow_mut(|workers| workers.retain(|&worker| worker != pid));
}

fn directory_path() -> PathBuf {
    match Uid::effective() {
        uid if uid.is_root() => "/run/whyhung-workers".into(),
        uid => format!("/dev/shm/whyhung-workers-{uid}").into(),
    }
}

fn existing_directory() -> Option<PathBuf> {
    let path = directory_path();
    let found = fs::symlink_metadata(&path).ok()?;
    (found.is_dir() && found.uid() == Uid::effective().as_raw()).then_some(path)
}

/// A private directory, in memory, for what this user's supervisors on the node share.
pub fn node_directory() -> Option<PathBuf> {
    let _ = DirBuilder::new().mode(0o700).create(directory_path());
    existing_directory()
}

pub(crate) fn check_room(uid: u32) -> Result<(), Error> {
    let (mut all, mut this_user) = (0, 0);
    for marker in existing_directory().and_then(|path| fs::read_dir(path).ok()).into_iter().flatten().flatten() {
        let name = marker.file_name();
        let Some((owner, pid)) = name.to_str().and_then(|name| name.split_once('.')) else { continue };
        let process = Path::new("/proc").join(pid);
        let age = marker.metadata().ok().and_then(|marker| marker.modified().ok()?.elapsed().ok());
        if !is_live_worker(&status_of(&process)) {
            let _ = fs::remove_file(marker.path());
        } else if age > Some(SLOWEST_DEATH) || age > Some(LONGEST_LOCK_WAIT) && has_blocked_thread(&process) {
            all += 1;
            this_user += usize::from(owner.parse() == Ok(uid));
        }
    }
    // Root's workers read no file of a job's, and keep a node's spool and log going.
    if this_user >= MAX_STUCK_PER_USER || uid != 0 && all >= MAX_STUCK { Err(Error::TooManyStuck(all)) } else { Ok(()) }
}

fn status_of(task: &Path) -> String {
    String::from_utf8_lossy(&fs::read(task.join("status")).unwrap_or_default()).into_owned()
}

fn has_blocked_thread(process: &Path) -> bool {
    let threads = fs::read_dir(process.join("task")).into_iter().flatten().flatten();
    threads
        .map(|thread| status_of(&thread.path()))
        .any(|status| status.contains("\nState:\tD") || status.contains("\nState:\tS"))
}

fn is_live_worker(status: &str) -> bool {
    let only_a_zombie = status.contains("\nState:\tZ") && status.contains("\nThreads:\t1\n");
    status.starts_with(&format!("Name:\t{}\n", WORKER_NAME.to_string_lossy())) && !only_a_zombie
}
