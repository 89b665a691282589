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

/// The worker's end of its channel to the supervisor.
#[derive(Debug)]
pub struct Sender<T> {
    pipe: PipeWriter,
    message: PhantomData<T>,
}

impl<T: Serialize> Sender<T> {
    /// Ends the worker if nobody listens any more.
    pub fn send(&mut self, message: &T) {
        const HEADER: usize = size_of::<usize>();
        let mut frame = vec![0; HEADER];
        let encoded = serde_json::to_writer(&mut frame, message);
        let length = frame.len() - HEADER;
        frame[..HEADER].copy_from_slice(&length.to_ne_bytes());
        if encoded.is_err() || self.pipe.write_all(&frame).is_err() {
            exit(1);
        }
    }
}

pub(crate) fn work<T>(options: Options<'_>, supervisor: Pid, pipe: PipeWriter, work: impl FnOnce(&mut Sender<T>)) -> ! {
    let outcome = catch_unwind(AssertUnwindSafe(|| -> io::Result<()> {
        detach(&[options.keep, &[pipe.as_raw_fd()]].concat())?;
        if let Some(user) = options.user {
            user.assume()?;
        }
        // Set after the change of user, which clears it.
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        if Pid::parent() == supervisor {
            work(&mut Sender { pipe, message: PhantomData });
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
