//! Makes a snapshot of whatever the workers have sent.

mod earlier;
mod peers;
mod stacks;
mod watched_calls;

use crate::look::{FramePrint, Look, Remembered};
use crate::message::{
    Analysed, Details, FoundWait, LastRan, ProcessSample, PythonThread, Sampled, ThreadSample, ThreadWalk, Waits, gap,
};
use crate::supervisor::Progress;
use crate::{Captured, Request, Tripwire, facts, syscall};
use stacks::StackMaker;
use std::collections::{BTreeMap, HashMap, HashSet};
use whyhung_snapshot::{
    FrameKind, Gap, Memory, Process, Sample, Snapshot, StackEnd, Stacks, State, Thread, Time, Wait,
};

const NS_PER_MS: i64 = 1_000_000;
/// Gaps of one kind, such as one for each process, past which only their number is given.
const MAX_LIKE_GAPS: usize = 256;

#[derive(Default)]
pub struct Collected {
    taken: Time,
    taken_ns: i64,
    /// By process and round.
    samples: BTreeMap<u32, BTreeMap<u32, ProcessSample>>,
    python: HashMap<u32, BTreeMap<u32, HashMap<u32, PythonThread>>>,
    details: HashMap<u32, Details>,
    /// By thread and round.
    walks: HashMap<(u32, u32), ThreadWalk>,
    waits: HashMap<(u32, u32), FoundWait>,
    locals: HashMap<(u32, u32), Vec<u64>>,
    /// By thread, the latest of those that assembly has come to.
    last_locals: BTreeMap<u32, Vec<u64>>,
    variables: HashMap<(u32, u64), String>,
    globals_changed: HashSet<u32>,
    clocks: HashMap<u32, i64>,
    prints: BTreeMap<u32, Vec<FramePrint>>,
    return_addresses: BTreeMap<u32, Vec<Option<u64>>>,
    calls: watched_calls::WatchedCalls,
    maker: StackMaker,
    memory: Option<Memory>,
    pub gaps: Vec<Gap>,
}

impl Collected {
    pub fn new() -> Self {
        Self { taken: Time::now(), taken_ns: crate::monotonic_ns(), ..Self::default() }
    }

    pub fn add_sampled(&mut self, message: Sampled) -> Progress {
        match message {
            Sampled::Process(sample) => {
                drop(self.samples.entry(sample.process.pid).or_default().insert(sample.round, *sample))
            }
            Sampled::Waits(waits) => self.add_waits(waits),
            Sampled::Memory(memory) => self.memory = Some(memory),
            Sampled::LimitHitsDuring(hits) => {
                self.memory.iter_mut().for_each(|memory| memory.limit_hits_during_capture = Some(hits))
            }
            Sampled::Clock { cpu, behind_ns } => drop(self.clocks.insert(cpu, behind_ns)),
            Sampled::Returned(threads) => self.calls.returned.extend(threads),
            Sampled::Gap(gap) => self.gaps.push(gap),
            Sampled::Released => return Progress::Released,
            Sampled::Finished => return Progress::Finished,
        }
        Progress::Working
    }

    pub fn add_analysed(&mut self, message: Analysed) -> Progress {
        match message {
            Analysed::Details(details) => drop(self.details.insert(details.pid, details)),
            Analysed::Waits(waits) => self.add_waits(waits),
            Analysed::Walks(walks) => {
                self.maker.sites.extend(walks.new_sites.into_iter().map(|frame| vec![frame]));
                self.maker.chains.extend(walks.new_chains);
                self.walks.extend(walks.threads.into_iter().map(|walk| ((walk.tid, walks.round), walk)));
            }
            Analysed::Python { pid, round, mut threads } => {
                // A thread may have a second, empty state in another interpreter.
                threads.sort_by_key(|thread| thread.runs.len());
                self.python
                    .entry(pid)
                    .or_default()
                    .insert(round, threads.into_iter().map(|thread| (thread.tid, thread)).collect());
            }
            Analysed::PythonLocals { round, threads } => {
                self.locals.extend(threads.into_iter().map(|(tid, hashes)| ((tid, round), hashes)))
            }
            Analysed::Sites(sites) => {
                for (number, frames) in sites {
                    self.maker.sites.get_mut(number).into_iter().for_each(|site| site.clone_from(&frames));
                }
            }
            Analysed::VariableName { pid, address, name } => drop(self.variables.insert((pid, address), name)),
            Analysed::GlobalsChanged { pid } => drop(self.globals_changed.insert(pid)),
            Analysed::Prints(prints) => self.prints.extend(prints),
            Analysed::Gap(gap) => self.gaps.push(gap),
            Analysed::Released => return Progress::Released,
            Analysed::Finished => return Progress::Finished,
        }
        Progress::Working
    }

    fn add_waits(&mut self, waits: Waits) {
        self.waits.extend(waits.threads.into_iter().map(|(tid, found)| ((tid, waits.round), found)));
    }

    pub fn assemble(mut self, request: &Request, unhit: Vec<Tripwire>) -> Captured {
        self.calls.unhit = unhit.into_iter().map(|tripwire| (tripwire.place.tid, tripwire)).collect();
        let samples = std::mem::take(&mut self.samples);
        let peers = peers::Peers::new(&samples, &self.details);
        let earlier = earlier::Earlier::new(request.earlier.as_ref(), self.taken_ns);
        self.last_locals = request.earlier.as_ref().map(|look| look.locals.clone()).unwrap_or_default();
        let mut found = Vec::new();
        for rounds in samples.values() {
            if let Some(mut process) = self.process(rounds, &peers) {
                earlier.join(&mut process, &mut self.maker);
                found.push(process);
            }
        }
        if self.maker.is_full() {
            self.gaps.push(Gap::new("some stacks", "they have more frames than a capture's budget of memory allows"));
        }
        let stacks = self.maker.finish();
        for thread in found.iter_mut().flat_map(|found| &mut found.process.threads) {
            limit_unchanged(thread, &stacks);
        }
        let mut look = Look::default();
        if request.keep_look {
            let tids: HashSet<u32> =
                found.iter().flat_map(|found| &found.process.threads).map(|thread| thread.tid).collect();
            let mut watched = request.earlier.as_ref().map(|look| look.watched.clone()).unwrap_or_default();
            watched.retain(|tid, _| tids.contains(tid));
            look = Look {
                taken_ns: self.taken_ns,
                processes: found.clone(),
                stacks: stacks.clone(),
                locals: self.last_locals.into_iter().filter(|(tid, _)| self.prints.contains_key(tid)).collect(),
                prints: self.prints,
                return_addresses: self.return_addresses,
                watched,
            };
        }
        let processes = found.into_iter().map(|found| found.process).collect();
        let (taken, memory, gaps) = (Some(self.taken), self.memory, tidy(self.gaps));
        let snapshot = Snapshot { taken, processes, stacks, memory, gaps, ..Snapshot::default() };
        Captured { snapshot, look, tripwires: self.calls.confirmed }
    }

    fn process(&mut self, rounds: &BTreeMap<u32, ProcessSample>, peers: &peers::Peers) -> Option<Remembered> {
        let first = rounds.values().next()?;
        // A death during the capture may be the kill's own work, on this node or another. It is not recorded.
        let is_dying = |sample: &ProcessSample| sample.process.ending.is_some() || sample.process.exiting;
        if is_dying(first) && first.round > 0 {
            return None;
        }
        let mut rounds: Vec<_> = rounds.values().take_while(|sample| is_dying(first) || !is_dying(sample)).collect();
        let last = *rounds.last()?;
        // A read that has returned since was only slow, which is no evidence.
        rounds.retain(|sample| last.partial || !sample.partial);
        self.gaps.extend(last.blocked.iter().cloned());
        let first = *rounds.first()?;
        let mut process = Process { age_ms: first.process.age_ms, ..last.process.clone() };
        process.ending = first.process.ending;
        process.globals_changed = self.globals_changed.contains(&process.pid);
        process.io_bytes_moved = last
            .io_bytes
            .zip(first.io_bytes)
            .filter(|_| rounds.len() > 1)
            .map(|(last, first)| last.saturating_sub(first));
        if let Some(details) = self.details.remove(&process.pid) {
            let Details { exe, command, rank, world_size, files, .. } = details;
            process = Process { exe, command, rank, world_size, files, ..process };
        }
        let mut threads = BTreeMap::<u32, Vec<(&ProcessSample, &ThreadSample)>>::new();
        for (sample, thread) in
            rounds.iter().flat_map(|&sample| sample.threads.iter().map(move |thread| (sample, thread)))
        {
            threads.entry(thread.tid).or_default().push((sample, thread));
        }
        process.threads = threads.values().filter_map(|history| self.thread(process.pid, history, peers)).collect();
        if process.daemon {
            process.threads.retain(is_held_up);
        }
        (!process.threads.is_empty()).then_some(Remembered { started: first.started, io_bytes: last.io_bytes, process })
    }

    fn thread(
        &mut self,
        pid: u32,
        history: &[(&ProcessSample, &ThreadSample)],
        peers: &peers::Peers,
    ) -> Option<Thread> {
        let &(_, last) = history.last()?;
        let mut thread = Thread { tid: last.tid, name: last.name.clone(), ..Thread::default() };
        let (mut wait, mut still_since, mut last_walked) = (None, last.at_ns, None);
        for &(process, sample) in history {
            let key = (sample.tid, process.round);
            if !sample.unmoved {
                (wait, still_since) = (self.waits.remove(&key), sample.at_ns);
            }
            let walk = self.walks.get(&key);
            let python =
                self.python.get(&pid).and_then(|rounds| rounds.range(..=process.round).next_back()?.1.get(&sample.tid));
            thread.holds_gil = python.is_some_and(|python| python.holds_gil);
            let built = self.maker.user_stack(walk, python.map_or(&[], |python| &python.runs));
            let unchanged = built
                .as_ref()
                .zip(walk.and_then(|walk| walk.unchanged))
                .map(|(built, sites)| built.frames_in_outermost(sites));
            // Python keeps its variables on the heap, where the native frames' hashes do not see them.
            let changed = self.locals.remove(&key).and_then(|now| {
                let before = self.last_locals.insert(sample.tid, now.clone()).filter(|_| !sample.unmoved)?;
                built.as_ref()?.python_frame(before.iter().zip(now).position(|(before, now)| *before != now)?)
            });
            let unchanged = unchanged.map(|count| count.min(changed.unwrap_or(count)));
            let kernel_stack = sample.kernel_stack.and_then(|index| process.kernel_stacks.get(index));
            thread.samples.push(Sample {
                at_ms: (sample.at_ns - self.taken_ns) / NS_PER_MS,
                state: sample.state,
                cpu_us: sample.cpu_us,
                syscall: sample.syscall.map(syscall::name),
                in_kernel: sample.in_kernel,
                stack: built.as_ref().map(|built| built.id),
                stack_end: walk.map(|walk| walk.end).unwrap_or_default(),
                kernel_stack: kernel_stack.map(|text| self.maker.kernel_stack(text)),
                unchanged_frames: unchanged,
                watched_call: None,
            });
            if walk.is_some() {
                last_walked = Some((thread.samples.len() - 1, built, sample.at_ns));
            }
        }
        if let Some(why) = last.unsampled.as_ref().filter(|_| last_walked.is_none()) {
            self.gaps.push(gap(pid, Gap::RUNNING_STACK, why));
        }
        // A guessed return address may be a stale one, which the thread would never pass.
        if let (Some((index, Some(built), at_ns)), Some(prints)) = (last_walked, self.prints.get(&last.tid))
            && thread.samples[index].stack_end == StackEnd::Complete
        {
            let addresses = built.return_addresses(prints);
            thread.samples[index].watched_call = self.calls.measure(last.tid, &addresses, at_ns);
            self.return_addresses.insert(last.tid, addresses);
        }
        let by_clock = last.last_ran.and_then(|last_ran| match last_ran {
            LastRan::OnCpu { cpu, ns } => Some(last.at_ns - self.clocks.get(&cpu)? - ns),
            LastRan::By(ns) => Some(last.at_ns - ns),
        });
        let by_samples = last.unmoved.then_some(last.at_ns - still_since);
        thread.blocked_ms = by_clock.max(by_samples).map(|ns| (ns / NS_PER_MS).max(0) as u64);
        thread.wait = wait.map(|found| {
            let mut wait = found.wait;
            peers.complete(pid, &mut wait, found.other_end.as_deref());
            match &mut wait {
                Wait::Mutex { address, name, .. } => *name = self.variables.get(&(pid, *address)).cloned(),
                Wait::Sleep { requested_ms } if found.remaining => {
                    let slept =
                        thread.blocked_ms.map(|ms| ms.saturating_sub(((last.at_ns - still_since) / NS_PER_MS) as u64));
                    *requested_ms = requested_ms.zip(slept).map(|(left, slept)| left.saturating_add(slept));
                }
                _ => {}
            }
            wait
        });
        Some(thread)
    }
}

/// Python can move to another line while the native frame that runs it stays the same.
fn limit_unchanged(thread: &mut Thread, stacks: &Stacks) {
    let mut before = None;
    for sample in &mut thread.samples {
        sample.unchanged_frames =
            sample.unchanged_frames.zip(before.zip(sample.stack)).map(|(count, (before, now))| {
                let python = |id| stacks.frames(id).rev().zip(0..).filter(|(frame, _)| frame.kind == FrameKind::Python);
                let mut earlier = python(before).map(|(frame, _)| frame);
                let moved =
                    (before != now).then(|| python(now).find(|(frame, _)| earlier.next() != Some(frame))).flatten();
                moved.map_or(count, |(_, index)| count.min(index))
            });
        before = sample.stack;
    }
}

/// Whether a daemon's thread has stayed in the kernel or on a filesystem, as opposed to passing through.
fn is_held_up(thread: &Thread) -> bool {
    let on_filesystem =
        matches!(&thread.wait, Some(Wait::File { mount: Some(mount), .. }) if !facts::mounts::is_local(mount));
    let blocked =
        thread.samples.last().is_some_and(|sample| sample.state == Some(State::Uninterruptible) || on_filesystem);
    blocked && thread.blocked_ms.is_none_or(|ms| ms >= 100)
}

/// Each gap once, and not too many of one kind.
fn tidy(gaps: Vec<Gap>) -> Vec<Gap> {
    let (mut seen, mut counts, mut kept) = (HashSet::new(), BTreeMap::<_, usize>::new(), Vec::new());
    for gap in gaps.into_iter().filter(|gap| seen.insert((gap.pid, gap.what.clone()))) {
        let count = counts.entry((gap.what.clone(), gap.blocked)).or_default();
        *count += 1;
        kept.extend((*count <= MAX_LIKE_GAPS).then_some(gap));
    }
    for ((what, blocked), count) in counts.into_iter().filter(|(_, count)| *count > MAX_LIKE_GAPS) {
        kept.push(Gap { blocked, ..Gap::new(what, format!("the same for {} more processes", count - MAX_LIKE_GAPS)) });
    }
    kept
}
