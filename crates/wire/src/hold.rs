//! The one deadline that all of a job's steps on a node share.
//!
//! Slurm signals steps one after another, so separate deadlines would add up. The first step to wait sets it, and
//! only the watcher clears it. A stopped watcher therefore costs the job `max_hold` once, whatever follows.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// Nanoseconds on the monotonic clock, or zero while nobody waits.
#[derive(Clone, Copy, Debug)]
pub struct Hold(&'static AtomicU64);

impl Hold {
    /// Maps a file in root's runtime directory, for the life of the process.
    pub fn map(file: &File) -> io::Result<Self> {
        const SIZE: usize = size_of::<AtomicU64>();
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: it only takes a descriptor. Room is reserved now, as a full disk would mean SIGBUS later.
        let reserved = unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, SIZE as libc::off_t) };
        if reserved != 0 {
            return Err(io::Error::from_raw_os_error(reserved));
        }
        // SAFETY: a new mapping overlaps nothing of ours.
        match unsafe { libc::mmap(std::ptr::null_mut(), SIZE, access, libc::MAP_SHARED, file.as_raw_fd(), 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            // SAFETY: the page is aligned and never unmapped, and every process uses it only as this atomic.
            page => Ok(Self(unsafe { AtomicU64::from_ptr(page.cast()) })),
        }
    }

    /// Joins the hold that is under way, or starts one. Returns its deadline, on [`monotonic_now`]'s clock.
    pub fn begin(self, max_hold: Duration) -> Duration {
        let ours = (monotonic_now() + max_hold).as_nanos() as u64;
        Duration::from_nanos(self.0.compare_exchange(0, ours, Ordering::SeqCst, Ordering::SeqCst).err().unwrap_or(ours))
    }

    /// How much longer the waiting steps will wait. `None` if no hold is under way.
    pub fn left(self) -> Option<Duration> {
        let deadline = self.0.load(Ordering::SeqCst);
        (deadline != 0).then(|| Duration::from_nanos(deadline).saturating_sub(monotonic_now()))
    }

    pub fn end(self) {
        self.0.store(0, Ordering::SeqCst);
    }
}

/// The time since boot, which all processes and the kernel's log agree on.
pub fn monotonic_now() -> Duration {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is a valid place for the answer.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}
