//! Processes that do what can block, and that a supervisor can abandon.
//!
//! A read from a dead mount can survive SIGKILL. In a thread, it would keep our own process from ending; in a
//! child that shares our output or process group, it would keep the scheduler waiting. So a worker is a forked
//! process in its own session, with none of our descriptors, and nobody ever waits for it without a deadline.
//!
//! Workers are forked and not executed, so **the calling process must have one thread**.

mod abandoned;
mod child;
mod footprint;
mod haste;
mod identity;

pub use abandoned::{node_directory, workers};
pub use child::{Sender, detach};
pub use footprint::release_code;
pub use haste::Haste;
pub use identity::Identity;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{ForkResult, Pid, Uid, fork};
use serde::{Serialize, de::DeserializeOwned};
use std::io::{self, PipeReader, Read};
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

/// A worker parses what the job controls, so its messages are bounded too.
const MAX_MESSAGE_BYTES: usize = 512 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot start a worker: {0}")]
    Start(#[from] io::Error),
    #[error("no answer in time")]
    Late,
    #[error("the worker ended without an answer")]
    Ended,
    #[error("{0} earlier workers are still stuck on this node, so no other is started")]
    TooManyStuck(usize),
    #[error("there was more to tell than a capture's budget of memory allows")]
    OverBudget,
}

/// What a worker keeps and gives up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options<'a> {
    /// Become this user, for good, before doing anything.
    pub user: Option<&'a Identity>,
    /// Descriptors to leave open. The worker must not use or drop any other that it inherits.
    pub keep: &'a [RawFd],
}

/// Runs `work` in a worker and returns its result.
pub fn run<T: Serialize + DeserializeOwned>(
    options: Options<'_>,
    limit: Duration,
    work: impl FnOnce() -> T,
) -> Result<T, Error> {
    Worker::spawn(options, |sender| sender.send(&work()))?.receive(Instant::now() + limit)
}

/// The same for work that can fail. Either kind of failure comes back as its message.
pub fn attempt<T: Serialize + DeserializeOwned>(
    options: Options<'_>,
    limit: Duration,
    work: impl FnOnce() -> io::Result<T>,
) -> Result<T, String> {
    run(options, limit, || work().map_err(|error| error.to_string())).map_err(|error| error.to_string())?
}

/// A running worker that streams messages. Dropping it kills the worker, and waits for a moment at most.
#[derive(Debug)]
pub struct Worker<T> {
    /// The process, and the user that it runs as. A thread has none.
    process: Option<(Pid, u32)>,
    pipe: PipeReader,
    unread: Vec<u8>,
    /// How many more bytes of messages are accepted.
    budget: usize,
    message: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Worker<T> {
    pub fn spawn(options: Options<'_>, work: impl FnOnce(&mut Sender<T>)) -> Result<Self, Error> {
        let uid = options.user.map_or_else(|| Uid::effective().as_raw(), |user| user.uid);
        abandoned::check_room(uid)?;
        let (pipe, writer) = io::pipe()?;
        let supervisor = Pid::this();
        // SAFETY: the caller has one thread, so no lock is held in the child.
        match unsafe { fork() }.map_err(io::Error::from)? {
            ForkResult::Parent { child } => {
                abandoned::note_started(child);
                Ok(Self::new(Some((child, uid)), pipe))
            }
            ForkResult::Child => child::work(options, supervisor, writer, work),
        }
    }

    /// Runs `work` in a thread of this process, for what only a job's ancestor is allowed to do.
    ///
    /// Nothing can kill it. So it must make only calls that a fatal signal ends, hold no lock while it blocks, and end
    /// by itself before the next worker is forked.
    pub fn spawn_thread(work: impl FnOnce(&mut Sender<T>) + Send + 'static) -> Result<Self, Error>
    where
        T: 'static,
    {
        let (pipe, writer) = io::pipe()?;
        std::thread::Builder::new().spawn(|| work(&mut Sender::new(writer)))?;
        Ok(Self::new(None, pipe))
    }

    fn new(process: Option<(Pid, u32)>, pipe: PipeReader) -> Self {
        Self { process, pipe, unread: Vec::new(), budget: usize::MAX, message: PhantomData }
    }

    /// Accepts this many bytes of messages in all, so that the worker cannot make its supervisor hold more.
    #[must_use]
    pub fn with_budget(mut self, bytes: usize) -> Self {
        self.budget = bytes;
        self
    }

    /// The next message. One that has already arrived is returned even after the deadline.
    pub fn receive(&mut self, deadline: Instant) -> Result<T, Error> {
        loop {
            if let Some((header, rest)) = self.unread.split_first_chunk() {
                let length = usize::from_ne_bytes(*header);
                if length > MAX_MESSAGE_BYTES {
                    return Err(Error::Ended);
                }
                if length > self.budget {
                    return Err(Error::OverBudget);
                }
                if let Some(json) = rest.get(..length) {
                    self.budget -= length;
                    let message = serde_json::from_slice(json).map_err(|_| Error::Ended);
                    self.unread.drain(..header.len() + length);
                    return message;
                }
            }
            if !readable(self.pipe.as_fd(), deadline) {
                return Err(Error::Late);
            }
            let mut chunk = [0; 1 << 16];
            match self.pipe.read(&mut chunk) {
                Ok(0) | Err(_) => return Err(Error::Ended),
                Ok(length) => self.unread.extend_from_slice(&chunk[..length]),
            }
        }
    }
}

impl<T> AsFd for Worker<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }
}

impl<T> Drop for Worker<T> {
    fn drop(&mut self) {
        if let Some((pid, uid)) = self.process {
            abandoned::end(pid, uid);
        }
    }
}

/// Waits until `fd` has input or has been closed. False at the deadline.
pub fn readable(fd: BorrowedFd<'_>, deadline: Instant) -> bool {
    loop {
        match poll(&mut [PollFd::new(fd, PollFlags::POLLIN)], timeout_until(deadline)) {
            Err(nix::Error::EINTR) => {}
            ready => return ready == Ok(1),
        }
    }
}

/// Rounded up, so that `poll` does not return just short of the deadline.
pub fn timeout_until(deadline: Instant) -> PollTimeout {
    let left = deadline.saturating_duration_since(Instant::now());
    PollTimeout::try_from(left.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX)
}
