//! The worker's side of the fork.

use crate::Options;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, chdir, dup2_stderr, dup2_stdin, dup2_stdout, setsid};
use serde::Serialize;
use std::fs::{self, File};
use std::io::{self, PipeWriter, Write};
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};

/// The worker's end of its channel to the supervisor. Its threads may each have a clone.
#[derive(Debug)]
pub struct Sender<T> {
    pipe: Arc<Mutex<PipeWriter>>,
    message: PhantomData<fn(T)>,
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { pipe: self.pipe.clone(), message: PhantomData }
    }
}

impl<T> Sender<T> {
    pub(crate) fn new(pipe: PipeWriter) -> Self {
        Self { pipe: Arc::new(Mutex::new(pipe)), message: PhantomData }
    }
}

impl<T: Serialize> Sender<T> {
    /// A message that nobody listens for is dropped: the supervisor has killed this worker by then.
    pub fn send(&self, message: &T) {
        const HEADER: usize = size_of::<usize>();
        let mut frame = vec![0; HEADER];
        if serde_json::to_writer(&mut frame, message).is_ok() {
            let length = frame.len() - HEADER;
            frame[..HEADER].copy_from_slice(&length.to_ne_bytes());
            let _ = self.pipe.lock().unwrap_or_else(PoisonError::into_inner).write_all(&frame);
        }
    }
}

pub(crate) fn work<T>(options: Options<'_>, supervisor: Pid, pipe: PipeWriter, work: impl FnOnce(&mut Sender<T>)) -> ! {
    let outcome = catch_unwind(AssertUnwindSafe(|| -> io::Result<()> {
        detach(&[options.keep, &[pipe.as_raw_fd()]].concat())?;
        nix::sys::prctl::set_name(crate::abandoned::WORKER_NAME)?;
        if let Some(user) = options.user {
            user.assume()?;
        }
        // Set after the change of user, which clears it.
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        if Pid::parent() == supervisor {
            work(&mut Sender::new(pipe));
        }
        Ok(())
    }));
    exit(i32::from(!matches!(outcome, Ok(Ok(())))))
}

/// Cuts a freshly forked process loose from its parent's session, directory, signal mask and descriptors.
pub fn detach(keep: &[RawFd]) -> io::Result<()> {
    setsid()?;
    chdir("/")?;
    SigSet::empty().thread_set_mask()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null)?;
    dup2_stdout(&null)?;
    dup2_stderr(&null)?;
    let _closed_below = null.into_raw_fd();
    let open: Vec<RawFd> =
        fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|fd| *fd > libc::STDERR_FILENO && !keep.contains(fd)) {
        // SAFETY: the values that own these descriptors belong to the parent, and this process never drops them.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

fn exit(status: i32) -> ! {
    // SAFETY: it only ends the process, without flushing buffers that belong to the parent.
    unsafe { libc::_exit(status) }
}
