//! Starts the workers, keeps the deadlines and collects what arrives.

use crate::assemble::Collected;
use crate::message::{Analysed, Sampled};
use crate::shelf::Shelf;
use crate::{Captured, KILL_CAME_FIRST, Request, Target, TripwirePost, analyst, limits, python, sampler};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{MsgFlags, recv};
use serde::{Serialize, de::DeserializeOwned};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};
use whyhung_snapshot::Gap;
use whyhung_worker::{Error, Options, Worker, readable, timeout_until};

/// Ending three workers that will not die takes this long.
const WINDING_UP: Duration = Duration::from_millis(80);

/// To be woken for each message costs more than to read it. So in a large job, which wakes the supervisor more often
/// than this, the messages are left to gather for a moment.
const PROMPT_WAKINGS: u32 = 16;
const GATHERING: Duration = Duration::from_millis(1);

/// Looks at the processes, and calls `release` as soon as they may die. Names and lines, which cost the most,
/// are looked up once it has returned. The caller must have one thread.
pub fn capture(request: Request, release: impl FnOnce()) -> Captured {
    let mut collected = Collected::new();
    let mut release = Some(release);
    let mut let_go = || release.take().into_iter().for_each(|release| release());
    let has_tripwires = request.earlier.as_ref().is_some_and(|look| !look.watched.is_empty());
    let post = has_tripwires.then(|| TripwirePost::new().ok().map(Arc::new)).flatten();
    match Crew::start(&request, post.clone()) {
        Ok(crew) => crew.collect(&request, &mut collected, &mut let_go),
        Err(error) => collected.gaps.push(Gap::new(Gap::SOME_PROCESSES, error)),
    }
    let_go();
    let mut unhit = Vec::new();
    if let Some(post) = post {
        post.receive(&mut unhit);
    }
    collected.assemble(&request, unhit)
}

struct Member<T> {
    /// `None` once it has ended.
    worker: Option<Worker<T>>,
    released: bool,
    /// What is missing if it ends early.
    duty: &'static str,
}

struct Crew {
    sampler: Member<Sampled>,
    analyst: Member<Analysed>,
    python: Member<Analysed>,
    /// Its end of its socket, until it is started.
    for_python: Option<UnixStream>,
    /// Closing it tells the analyst to start on names and lines.
    hold: Option<std::io::PipeWriter>,
    gaps: Vec<Gap>,
}

impl Crew {
    fn start(request: &Request, post: Option<Arc<TripwirePost>>) -> Result<Self, Error> {
        let ((to_analyst, for_analyst), (to_python, for_python)) = (UnixStream::pair()?, UnixStream::pair()?);
        let (user, mut gaps) = (request.user.as_ref(), Vec::new());
        let ((released, hold), shelf) = (std::io::pipe()?, Shelf::new());
        let keep = [for_analyst.as_raw_fd(), released.as_raw_fd()];
        let analyst = Worker::spawn(Options { user, keep: &keep }, |sender| {
            analyst::run(request, &for_analyst, shelf.as_ref(), &released, sender);
        });
        let analyst = Member::new(analyst, limits::ANALYSTS_MESSAGE_BYTES, "some stacks, names or lines", &mut gaps);
        drop(for_analyst);
        // Most jobs have no Python. But a worker that is started later could be taken for a part of the job, and
        // cannot be forked beside a sampler that is a thread.
        let (mut python, mut for_python) = (Member::absent(), Some(for_python));
        let may_hold_us = |target: &Target| match target {
            Target::Tree { root, .. } => *root == std::process::id(),
            Target::Cgroup(_) => true,
            Target::Pids(_) => false,
        };
        if let Some(socket) = for_python.take_if(|_| request.targets.iter().any(may_hold_us)) {
            python = start_python(request, &socket, &mut gaps);
        }

        let mut keep = vec![to_analyst.as_raw_fd(), to_python.as_raw_fd()];
        keep.extend(post.as_deref().map(TripwirePost::sending_end));
        keep.extend(request.tripwires.iter().map(AsRawFd::as_raw_fd));
        let plan = sampler::Plan::new(request, to_analyst, to_python, shelf, post);
        let sampler = if plan.needs_ancestor() {
            Worker::spawn_thread(|sender| sampler::run(plan, sender))
        } else {
            Worker::spawn(Options { user: None, keep: &keep }, |sender| {
                limits::grow_heap_in_large_steps();
                sampler::run(plan, sender);
            })
        }?;
        Ok(Self {
            sampler: Member::new(Ok(sampler), limits::SAMPLERS_MESSAGE_BYTES, Gap::SOME_PROCESSES, &mut gaps),
            analyst,
            python,
            for_python,
            hold: Some(hold),
            gaps,
        })
    }

    fn collect(mut self, request: &Request, collected: &mut Collected, release: &mut impl FnMut()) {
        let deadline = request.deadline.checked_sub(WINDING_UP).unwrap_or(request.deadline);
        let mut wakings = 0;
        while Instant::now() < deadline {
            wakings += 1;
            if wakings > PROMPT_WAKINGS && self.hold.is_some() {
                std::thread::sleep(GATHERING.min(request.hold_until.saturating_duration_since(Instant::now())));
            }
            let ends = [
                self.sampler.worker.as_ref().map(AsFd::as_fd),
                self.analyst.worker.as_ref().map(AsFd::as_fd),
                self.python.worker.as_ref().map(AsFd::as_fd),
                self.for_python.as_ref().map(AsFd::as_fd),
            ];
            let mut ends: Vec<_> = ends.into_iter().flatten().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
            if ends.is_empty() {
                break;
            }
            ends.extend(request.cancel.iter().map(|fd| PollFd::new(fd.as_fd(), PollFlags::POLLIN)));
            let until = if self.hold.is_some() { request.hold_until.min(deadline) } else { deadline };
            let _ = poll(&mut ends, timeout_until(until));
            if request.cancel.is_some() && ends.last().and_then(PollFd::any) == Some(true) {
                break;
            }
            self.sampler.drain(until, &mut self.gaps, |message| collected.add_sampled(message));
            if let Some(socket) = self.for_python.take_if(|socket| readable(socket.as_fd(), Instant::now()))
                && recv(socket.as_raw_fd(), &mut [0], MsgFlags::MSG_PEEK) == Ok(1)
            {
                self.python = start_python(request, &socket, &mut self.gaps);
            }
            self.analyst.drain(until, &mut self.gaps, |message| collected.add_analysed(message));
            self.python.drain(until, &mut self.gaps, |message| collected.add_analysed(message));
            let finished = self.sampler.released && self.analyst.released && self.python.released;
            if self.hold.is_some() && (finished || Instant::now() >= until) {
                if request.kill.is_some() && !(self.analyst.released && self.python.released) {
                    self.gaps.push(Gap::new("some of what the threads waited for", KILL_CAME_FIRST));
                }
                release();
                self.hold = None;
            }
        }
        release();
        let late = [self.sampler.late(), self.analyst.late(), self.python.late()];
        collected.gaps.extend(self.gaps.into_iter().chain(late.into_iter().flatten()));
    }
}

fn start_python(request: &Request, socket: &UnixStream, gaps: &mut Vec<Gap>) -> Member<Analysed> {
    let options = Options { user: request.user.as_ref(), keep: &[socket.as_raw_fd()] };
    let reader = Worker::spawn(options, |sender| python::run(request, socket, sender));
    Member::new(reader, limits::PYTHON_READERS_MESSAGE_BYTES, "some Python frames", gaps)
}

/// What a message means for its sender's part in the capture.
pub enum Progress {
    Working,
    Released,
    Finished,
}

impl<T: Serialize + DeserializeOwned> Member<T> {
    fn new(worker: Result<Worker<T>, Error>, budget: usize, duty: &'static str, gaps: &mut Vec<Gap>) -> Self {
        let worker = worker.map_err(|error| gaps.push(Gap::new(duty, error))).ok();
        let worker = worker.map(|worker| worker.with_budget(budget));
        Self { released: worker.is_none(), worker, duty }
    }

    fn absent() -> Self {
        Self { worker: None, released: true, duty: "" }
    }

    /// Takes the messages that have arrived, but stops at `until` however many follow.
    fn drain(&mut self, until: Instant, gaps: &mut Vec<Gap>, mut take: impl FnMut(T) -> Progress) {
        while let Some(worker) = &mut self.worker {
            match worker.receive(Instant::now()).map(&mut take) {
                Ok(Progress::Working) if Instant::now() >= until => break,
                Ok(Progress::Working) => {}
                Ok(Progress::Released) => self.released = true,
                Ok(Progress::Finished) => (self.worker, self.released) = (None, true),
                Err(Error::Late) => break,
                Err(error) => {
                    gaps.push(Gap::new(self.duty, error));
                    (self.worker, self.released) = (None, true);
                }
            }
        }
    }

    fn late(&self) -> Option<Gap> {
        self.worker.as_ref().map(|_| Gap::new(self.duty, "the capture reached its deadline"))
    }
}
