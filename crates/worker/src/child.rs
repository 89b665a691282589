//! The worker's side of the fork.

use crate::Options;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, chdir, setsid};
use serde::Serialize;
use std::fs::{self, File};
use std::io::{self, PipeWriter, Write};
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

/// How long a new worker waits for the files that it inherited to close.
const FLUSH_LIMIT: Duration = Duration::from_millis(20);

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
        nix::sys::prctl::set_name(crate::abandoned::WORKER_NAME)?;
        // Where memory runs out, a worker goes before the job.
        let _ = fs::write("/proc/self/oom_score_adj", "1000");
        if let Some(user) = options.user {
            user.assume()?;
        }
        // Set after the change of user, which clears it.
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        // Also after it: the change waits for every thread, and this may leave one blocked.
        detach(&[options.keep, &[pipe.as_raw_fd()]].concat())?;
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
    let null = null.into_raw_fd();
    let open: Vec<RawFd> =
        fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    let (closing, closed) = mpsc::channel::<()>();
    for fd in open.into_iter().filter(|fd| *fd != null && !keep.contains(fd)) {
        // SAFETY: the values that own these descriptors belong to the parent, and this process never drops them.
        let let_go = move || unsafe { if fd <= libc::STDERR_FILENO { libc::dup2(null, fd) } else { libc::close(fd) } };
        // Closing a file flushes it, which blocks on a dead mount: the job's output may be on one.
        let in_kernel = |path: &Path| {
            path.is_relative() || ["/dev", "/proc", "/run", "/sys"].iter().any(|top| path.starts_with(top))
        };
        match fs::read_link(format!("/proc/self/fd/{fd}")) {
            Ok(path) if in_kernel(&path) => _ = let_go(),
            Ok(_) => {
                let closing = closing.clone();
                std::thread::Builder::new().stack_size(64 << 10).spawn(move || drop((let_go(), closing)))?;
            }
            // It was the listing's own.
            Err(_) => {}
        }
    }
    drop(closing);
    let _ = closed.recv_timeout(FLUSH_LIMIT);
    Ok(())
}

fn exit(status: i32) -> ! {
    // SAFETY: it only ends the process, without flushing buffers that belong to the parent.
    unsafe { libc::_exit(status) }
}
