//! One pass over a process's threads, which go to the analyst a few at a time.

use super::handover::{self, Handles};
use super::process::{OpenMemory, Reach, Read};
use super::thread::{Reader, Seen};
use super::{Round, Shared, allowance, probe, running, signals, stop};
use crate::facts;
use crate::kernel_file::Directory;
use crate::message::{Image, Sampled, ThreadImage, Waits};
use crate::shelf::{SLOT_BYTES, Shelf};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use whyhung_snapshot::{Process, State};

/// A process's threads share this much for the copies of their stacks, within the bounds for one.
const COPY_BYTES: usize = 16 << 20;
const COPY_BOUNDS: (usize, usize) = (16 << 10, SLOT_BYTES / THREADS_PER_IMAGE);
/// The analyst starts on these while the next are read.
const THREADS_PER_IMAGE: usize = 32;

type Threads = Vec<(Seen, ThreadImage)>;

pub struct Pass<'a> {
    pub shared: &'a Shared,
    pub round: &'a Round,
    pub reader: Reader<'a>,
    pub process: &'a Process,
    /// The directory and the `status` of a thread that has not ended.
    pub live: &'a Directory,
    pub status: &'a str,
    /// Whether the process is still the owner's to see.
    pub may_still_show: &'a dyn Fn() -> bool,
    /// What every image of this pass has in common.
    pub outline: &'a Image,
    /// The map and the handles, if the analyst lacks them.
    pub news: Option<(&'a OpenMemory, Handles)>,
    /// The analyst does not get this process, and only its waits on files are wanted.
    pub brief: bool,
    pub may_open_memory: bool,
}

impl Pass<'_> {
    /// `before` has the threads as the last round saw them. Gives nothing if the pass had to be broken off.
    pub fn read(mut self, tids: &[u32], before: &mut HashMap<u32, Seen>) -> Option<Vec<Seen>> {
        let copy_limit = (COPY_BYTES / tids.len().max(1)).clamp(COPY_BOUNDS.0, COPY_BOUNDS.1);
        let (mut seen, mut running) = (Vec::with_capacity(tids.len()), Threads::new());
        let (to_stop, in_place): (Vec<u32>, Vec<u32>) = tids.iter().partition(|tid| self.round.to_stop.contains(tid));
        // Blocked threads are read where they are. Running ones come last, so that there is one wait for all.
        for tids in in_place.chunks(THREADS_PER_IMAGE) {
            self.begin_image(copy_limit);
            let mut threads: Threads =
                tids.iter().filter_map(|tid| self.reader.read(*tid, before.remove(tid))).collect();
            if self.has_user_stacks() {
                running.extend(threads.extract_if(.., |(_, thread)| thread.state == Some(State::Running)));
            }
            self.pass_on(threads, &mut seen)?;
        }

        let running_tids: Vec<u32> = running.iter().map(|(_, thread)| thread.tid).collect();
        let loan = self.shared.allowance.borrow(2 * probe::RING_BYTES * running.len());
        let mut outcomes = match loan {
            Some(_) => running::sample(&self.reader, &running_tids, self.deadline()),
            None => running_tids.iter().map(|&tid| (tid, Err(allowance::SPENT.into()))).collect(),
        };
        let mut running: HashMap<u32, _> = running_tids.iter().copied().zip(running).collect();
        for tids in [running_tids, to_stop].concat().chunks(THREADS_PER_IMAGE) {
            self.begin_image(copy_limit);
            let mut threads = Threads::new();
            for tid in tids {
                threads.extend(match running.remove(tid) {
                    Some(thread) => running::complete(&mut self.reader, thread, outcomes.remove(tid)),
                    None => self.reader.read(*tid, before.remove(tid)),
                });
            }
            self.stop_where_allowed(&mut threads, &seen);
            self.pass_on(threads, &mut seen)?;
        }
        Some(seen)
    }

    fn has_user_stacks(&self) -> bool {
        self.reader.memory.is_some() && !self.process.exiting
    }

    /// For a running thread, which has to get a CPU.
    fn deadline(&self) -> Instant {
        const LONGEST_WAIT: Duration = Duration::from_secs(1);
        self.round.until.min(Instant::now() + LONGEST_WAIT)
    }

    /// Stops the threads that could not be read otherwise, if the owner has asked for that, or if the held signal
    /// will kill the process before it can miss any data.
    fn stop_where_allowed(&mut self, threads: &mut Threads, others: &[Seen]) {
        let request = &self.shared.plan.request;
        let mut all = others.iter().chain(threads.iter().map(|(seen, _)| seen));
        let is_doomed = request.kill.as_ref().is_some_and(|kill| {
            kill.receivers.include(self.process)
                && signals::kills_outright(self.status, kill.signal)
                && all.all(|seen| seen.sample.syscall != Some(libc::SYS_rt_sigtimedwait))
        });
        // Older kernels cut a core dump short when its thread is interrupted.
        let is_safe = self.has_user_stacks() && !self.process.dumping_core;
        let is_late = self.shared.over.load(Ordering::Relaxed) || self.reader.watch.given_up();
        if !(request.may_stop || is_doomed) || !is_safe || is_late {
            return;
        }
        let needs_stop = |seen: &&Seen| match seen.sample.state {
            Some(State::Running) => seen.sample.unsampled.is_some(),
            Some(State::Sleeping) => self.round.to_stop.contains(&seen.sample.tid),
            _ => false,
        };
        let tids: Vec<u32> =
            threads.iter().map(|(seen, _)| seen).filter(needs_stop).map(|seen| seen.sample.tid).collect();
        let deadline = self.deadline();
        stop::complete(&mut self.reader, threads, &tids, deadline);
    }

    fn begin_image(&mut self, copy_limit: usize) {
        let shelf = self.shared.plan.shelf.as_ref().filter(|_| self.reader.memory.is_some());
        self.reader.copies.slot = shelf.and_then(Shelf::claim);
        // Copies that wait outside the shelf for a slow analyst are kept small.
        self.reader.copy_limit = if self.reader.copies.slot.is_some() { copy_limit } else { COPY_BOUNDS.0 };
    }

    fn pass_on(&mut self, mut threads: Threads, seen: &mut Vec<Seen>) -> Option<()> {
        if self.shared.plan.request.kill_has_begun() {
            if self.round.number > 0 {
                return None;
            }
            // What was read in time, or is still asleep, is better than nothing. A dying thread runs, or is in state D.
            let is_asleep = |thread: &ThreadImage| matches!(thread.state, Some(State::Sleeping | State::Stopped));
            threads.retain(|(_, thread)| thread.registers.is_some() || is_asleep(thread));
        }
        if self.reader.watch.given_up() || !(self.may_still_show)() {
            return None;
        }
        let copies = std::mem::take(&mut self.reader.copies);
        if threads.is_empty() {
            return Some(());
        }
        let tids = if seen.is_empty() { self.outline.tids.clone() } else { Vec::new() };
        let step = self.outline.step.clone();
        let mut image = Image { step, tids, files: Vec::new(), threads: Vec::new(), ..*self.outline };
        for (read, thread) in threads {
            seen.push(read);
            image.threads.push(thread);
        }
        if self.brief {
            self.shared.supervisor.send(&Sampled::Waits(self.file_waits(&image)));
        } else if self.reader.reach > Reach::Status {
            handover::to_analyst(self.shared, image, copies, self.news.take());
        }
        Some(())
    }

    /// All that is read of the process's memory for this is a path.
    fn file_waits(&self, image: &Image) -> Waits {
        let in_a_call = image.threads.iter().any(|thread| thread.entry.is_some());
        let open = || self.reader.watch.during(Read::MemoryHandle, || self.live.file("mem").ok());
        let memory = (in_a_call && self.may_open_memory).then(open).flatten().map(Arc::new);
        let tids = &HashMap::new();
        facts::file_waits(&facts::Subject { image, tids, bytes: &[], memory: memory.as_ref(), maps: None })
    }
}
