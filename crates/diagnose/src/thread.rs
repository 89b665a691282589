//! What a thread was doing, and whether it moved, from all of its samples.

use crate::activity::Activity;
use crate::knowledge::{Role, Roles};
use crate::rules::MINUTE_MS;
use crate::table::Table;
use std::collections::HashSet;
use whyhung_snapshot::{FrameKind, Process, Sample, State, Thread, Wait};

/// A thread that uses less of a CPU than this only wakes to look around.
const DOZING_PERCENT: u64 = 10;
/// The same for a thread that blocks, and wakes only when a timeout runs out.
const BLOCKED_PERCENT: u64 = 2;
/// A single sample shows a thread to be still if it has been blocked for this long.
const LONE_SAMPLE_MS: u64 = 200;
/// No allocation takes this long.
const ALLOCATION_MS: u64 = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pace {
    Working,
    /// It moved, but did next to nothing.
    Stirring,
    /// It stayed in one call.
    Still,
    /// The samples cannot tell.
    Unseen,
}

pub struct Seen<'a> {
    pub thread: &'a Thread,
    pub main: bool,
    /// The stack of the sample that is most typical of it.
    pub stack: usize,
    pub activity: Activity,
    pub pace: Pace,
    /// For how long every sample has found it in its call.
    pub still_ms: u64,
    /// It is measured not to have left the call in that time. Samples alone cannot tell a wait from a loop.
    pub measured: bool,
    /// How many frames lie outside the call that it was last in, if a tripwire there could measure its stay.
    pub call_to_watch: Option<u32>,
    /// It serves a library, and what it does is not the program's work.
    pub helper: bool,
    /// It spins or was sampled while running.
    pub running: bool,
    /// How many samples of this look caught it moving a message, and how many there are.
    transfer_samples: (usize, usize),
}

pub struct Context<'a> {
    pub table: &'a Table<'a>,
    pub pasted: bool,
    /// The processes whose memory could not be read because its lock was held.
    pub locked_memory: HashSet<u32>,
}

impl<'a> Seen<'a> {
    /// `stacks` has the stack of each sample, and `roles` is what the thread's name says.
    pub fn new(
        process: &Process,
        thread: &'a Thread,
        stacks: &[usize],
        roles: Roles,
        context: &Context,
    ) -> Option<Self> {
        let samples = &thread.samples[..];
        let last = samples.last().filter(|last| last.state != Some(State::Zombie))?;
        // A thread that only an earlier look saw has ended since.
        if last.at_ms < 0 && process.threads[0].samples.last().is_some_and(|sample| sample.at_ms >= 0) {
            return None;
        }
        let window = samples.iter().position(|sample| sample.at_ms >= 0).unwrap_or(samples.len() - 1);
        let busy = cpu_percent(&samples[window], last).is_some_and(|percent| percent >= DOZING_PERCENT);
        let resting = samples[window..].iter().rposition(|sample| sample.state != Some(State::Running));
        let unwound = samples[window..].iter().rposition(|sample| sample.stack.is_some());
        let typical = resting.filter(|&index| !busy && samples[window + index].stack.is_some()).or(unwound);
        let typical = typical.map_or(samples.len() - 1, |index| window + index);
        let (stack, table) = (stacks[typical], context.table);
        let reading = table.reading(stack);
        let transfers = stacks[window..].iter().filter(|&&stack| table.reading(stack).transfers).count();
        let mut seen = Self {
            thread,
            main: thread.tid == process.pid,
            stack,
            activity: reading.activity,
            pace: Pace::Unseen,
            still_ms: 0,
            measured: false,
            call_to_watch: None,
            helper: roles.and(reading.roles).meets(Roles::of(&[Role::Helper, Role::Launcher])),
            running: samples[typical].state == Some(State::Running),
            transfer_samples: (transfers, samples.len() - window),
        };
        if context.pasted {
            seen.read_pasted(last, context);
        } else {
            seen.read_live(process, &samples[typical], context);
            seen.measure(process, stacks, window, busy, context);
        }
        Some(seen)
    }

    /// Whether most samples caught it moving a message. Among hundreds of ranks that only spin, one sample or another
    /// always falls on a small copy.
    pub fn transfers(&self) -> bool {
        2 * self.transfer_samples.0 > self.transfer_samples.1
    }

    pub fn may_transfer(&self) -> bool {
        self.transfer_samples.0 > 0
    }

    pub fn has_timeout(&self) -> bool {
        self.thread.wait.as_ref().is_some_and(Wait::has_timeout)
    }

    /// Between the samples of this look.
    pub fn ran_meanwhile(&self) -> bool {
        let mut times = self.thread.samples.iter().filter(|sample| sample.at_ms >= 0).map(|sample| sample.cpu_us);
        times.next() != times.next_back()
    }

    fn read_pasted(&mut self, sample: &Sample, context: &Context) {
        let reading = context.table.reading(self.stack);
        let kernel_only = reading.kernel_frames > 0 && sample.stack.is_none();
        self.activity = match (self.activity, sample.state) {
            (_, Some(State::Stopped)) => Activity::Stopped,
            (Activity::Lock, _) if reading.vague_lock && !self.main => Activity::Wait,
            (Activity::Compute, Some(State::Running)) if kernel_only => Activity::KernelSpin,
            (Activity::Compute, _) if kernel_only => Activity::Disk,
            (Activity::Compute, Some(State::Sleeping)) if !self.has_native_frames(context) => Activity::Wait,
            (Activity::Wait, _) if self.main && reading.roles.has(Role::Pool) => Activity::PoolWait,
            (activity, _) => activity,
        };
        (self.still_ms, self.transfer_samples.0) = (self.thread.blocked_ms.unwrap_or(0), 0);
        self.pace = if self.activity == Activity::Compute { Pace::Unseen } else { Pace::Still };
    }

    fn has_native_frames(&self, context: &Context) -> bool {
        context.table.frames(self.stack).any(|frame| frame.frame.kind == FrameKind::Native)
    }

    /// The kernel's word on the wait counts for more than the names of functions.
    fn read_live(&mut self, process: &Process, sample: &Sample, context: &Context) {
        use Activity::*;
        let reading = context.table.reading(self.stack);
        let by_stack = self.activity;
        self.activity =
            match sample.state {
                _ if process.dumping_core => CoreDump,
                Some(State::Stopped | State::Traced) => Stopped,
                Some(State::Running) => match reading.enclosing.unwrap_or(by_stack) {
                    Idle | Wait if reading.spins => by_stack,
                    spinning
                    @ (PoolWait | GpuSync | Exchange(_) | Lock | CrashHandler | AllocatorLock | Allocating) => spinning,
                    spinning @ (KernelSpin | Reclaim | GpuDriver | Gil) => spinning,
                    _ => Compute,
                },
                Some(State::Uninterruptible) if by_stack.is_in_kernel() && by_stack != KernelSpin => by_stack,
                // Filesystems also wait interruptibly. A GPU's helper threads do so for hours, and it means nothing.
                _ if matches!(by_stack, Fuse | NetworkFs | CoreDump) => by_stack,
                state => {
                    let by_stack = if by_stack.is_in_kernel() { reading.in_user_space } else { by_stack };
                    // To open a FIFO that lies on a network filesystem is not to wait for that filesystem.
                    let other_wait = state != Some(State::Uninterruptible) && reading.roles.has(Role::Fifo);
                    let gives_up = self.has_timeout();
                    let by_kernel =
                        self.thread
                            .wait
                            .as_ref()
                            .filter(|_| !other_wait)
                            .and_then(|wait| waiting_for(wait, by_stack, context))
                            .map(|activity| {
                                if activity == Socket && self.awaits_only_a_timer(process) { Sleep } else { activity }
                            });
                    by_kernel.unwrap_or(match by_stack {
                        _ if state == Some(State::Uninterruptible) && by_stack != Child => {
                            if context.locked_memory.contains(&process.pid) { MmapLock } else { Disk }
                        }
                        PipeWrite if reading.kernel_call.is_none() => Wait,
                        Stdin if self.thread.wait.is_some() => Wait,
                        Lock if reading.vague_lock || gives_up && reading.roles.has(Role::Semaphore) => Wait,
                        Allocating => AllocatorLock,
                        Compute => Wait,
                        _ => by_stack,
                    })
                }
            };
    }

    /// An event loop with nothing due still listens to the socket through which it wakes itself. One that has woken
    /// during the look has had something to do.
    fn awaits_only_a_timer(&self, process: &Process) -> bool {
        let Some(Wait::Poll { timeout_ms: Some(_), on_only: Some(only) }) = &self.thread.wait else { return false };
        let is_own = matches!(**only, Wait::Socket { peer_pid, peer: None, .. } if peer_pid == Some(process.pid));
        is_own && !self.ran_meanwhile()
    }

    /// How long it has been blocked, by its own counters and by the data on its socket.
    pub fn blocked_ms(&self) -> u64 {
        let blocked_ms = self.thread.blocked_ms.filter(|_| !self.running).unwrap_or(0);
        blocked_ms.min(self.socket_quiet_ms().unwrap_or(u64::MAX))
    }

    /// A sender sleeps on while its buffer drains, so its own counters do not show that data is moving.
    fn socket_quiet_ms(&self) -> Option<u64> {
        match self.thread.wait.as_ref()?.object() {
            Wait::Socket { quiet_ms, .. } => *quiet_ms,
            _ => None,
        }
    }

    fn measure(&mut self, process: &Process, stacks: &[usize], window: usize, busy: bool, context: &Context) {
        let (samples, table) = (&self.thread.samples[..], context.table);
        let now = samples[samples.len() - 1].at_ms;
        let age = |index: usize| now.saturating_sub(samples[index].at_ms).max(0) as u64;
        let blocked_ms = self.blocked_ms();
        let (mut since, mut verdict) = (samples.len() - 1, None);
        while since > 0 {
            let blocked = blocked_ms >= age(since - 1).max(1);
            let pair = [since - 1, since].map(|index| (&samples[index], stacks[index]));
            verdict = if blocked { Some(true) } else { self.stayed(pair, table) };
            if verdict != Some(true) {
                break;
            }
            since -= 1;
        }
        let compared = window + 1 < samples.len();
        let mut still = if compared { since <= window } else { blocked_ms >= LONE_SAMPLE_MS };
        let (mut agreed_ms, mut measured_ms) = (age(since).min(self.socket_quiet_ms().unwrap_or(u64::MAX)), blocked_ms);

        let watched =
            (window..samples.len()).rev().find_map(|index| Some((samples[index].watched_call?, stacks[index])));
        if let Some((call, stack)) =
            watched.filter(|(call, stack)| call.callers as usize >= table.reading(*stack).callers)
        {
            measured_ms = measured_ms.max(call.lasted_ms);
            // A frame inside the call, a poll and a nap all return while the wait goes on.
            let polls = table.frame(stack, |reading| reading.call).is_some_and(|frame| frame.has(Role::Polling));
            if call.callers as usize == table.reading(stack).callers && !polls && !self.activity.may_doze() {
                agreed_ms = 0;
                if call.returned {
                    (still, verdict) = (false, Some(false));
                }
            }
        }
        self.measured = measured_ms >= agreed_ms.min(MINUTE_MS);
        self.still_ms = if self.measured { measured_ms } else { agreed_ms };

        let allocating = self.activity == Activity::Allocating && self.still_ms < ALLOCATION_MS;
        self.pace = if self.activity == Activity::Compute || allocating {
            self.activity = Activity::Compute;
            // The CPU that a process uses to die is not the job's work.
            if process.exiting { Pace::Unseen } else { Pace::Working }
        } else if self.creeps(process, stacks, window, table) {
            Pace::Working
        } else if still {
            Pace::Still
        } else if !compared || verdict.is_none() {
            Pace::Unseen
        } else if !matches!(self.activity, Activity::Idle | Activity::CoreDump) && (busy || !self.activity.may_doze()) {
            Pace::Working
        } else {
            Pace::Stirring
        };
        if self.pace != Pace::Still {
            (self.still_ms, self.measured) = (0, false);
        }
        if self.pace == Pace::Still || allocating {
            self.call_to_watch = self.call_worth_watching(stacks, window, table);
        }
    }

    /// Whether it waits for data in the same place as at the earlier look, and has had some in the later half of the
    /// time between. That is a slow transfer, or a loop of requests.
    fn creeps(&self, process: &Process, stacks: &[usize], window: usize, table: &Table) -> bool {
        let Some(earlier) = window.checked_sub(1) else { return false };
        let between_ms = self.thread.samples[earlier].at_ms.unsigned_abs();
        let quiet_ms = self.socket_quiet_ms().or((process.io_quiet_ms == Some(0)).then(|| self.blocked_ms()));
        matches!(self.activity, Activity::Socket | Activity::Stdin | Activity::PipeWrite)
            && table.stack(stacks[earlier]).place == table.stack(self.stack).place
            && quiet_ms.is_some_and(|quiet_ms| quiet_ms < between_ms / 2)
    }

    /// A thread that blocks for good needs no tripwire, and neither does one whose wait could not be a hang.
    fn call_worth_watching(&self, stacks: &[usize], window: usize, table: &Table) -> Option<u32> {
        let wakes = self.ran_meanwhile() || self.has_timeout();
        let may_hang = !self.activity.is_passive() && self.activity != Activity::Sleep;
        let has_native_frames =
            |stack: &&usize| table.frames(**stack).any(|frame| frame.frame.kind == FrameKind::Native);
        let reading = table.reading(*stacks[window..].iter().rfind(has_native_frames)?);
        let mut watched = self.thread.samples[window..].iter().filter_map(|sample| sample.watched_call);
        let is_watched = watched.any(|call| call.callers as usize == reading.callers);
        (wakes && may_hang && !is_watched && reading.callers > 0).then_some(reading.callers as u32)
    }

    /// Whether it stayed in one call from one sample to the next.
    fn stayed(&self, [(before, from), (after, to)]: [(&Sample, usize); 2], table: &Table) -> Option<bool> {
        let unwound = before.stack.is_some() && after.stack.is_some();
        let reading = table.reading(to);
        // A thread that only wakes to look around may be caught awake, a few frames away from its wait.
        let dozing = self.activity.may_doze() && cpu_percent(before, after).is_some_and(|used| used < DOZING_PERCENT);
        let awake = [before, after].iter().any(|sample| sample.state == Some(State::Running));
        if unwound && table.stack(from).place != table.stack(to).place {
            return Some(dozing && awake);
        }
        let ran_us = after.cpu_us.zip(before.cpu_us).map(|(after, before)| after.saturating_sub(before));
        if !awake && ran_us == Some(0) || dozing {
            return Some(true);
        }
        // A loop whose counter is a global leaves its frames unchanged, but a thread that blocks uses no CPU.
        let blocks = !awake && reading.roles.meets(Roles::of(&[Role::Condition, Role::Lock]));
        if self.activity.blocks_outright() || blocks && cpu_percent(before, after) >= Some(BLOCKED_PERCENT) {
            return ran_us.map(|_| false);
        }
        if self.activity.is_in_kernel() {
            return Some(table.reading(from).activity == reading.activity);
        }
        after.unchanged_frames.filter(|_| unwound).map(|unchanged| unchanged as usize >= reading.callers.max(1))
    }
}

fn cpu_percent(before: &Sample, after: &Sample) -> Option<u64> {
    let elapsed_ms = u64::try_from(after.at_ms.saturating_sub(before.at_ms)).ok()?;
    (after.cpu_us?.saturating_sub(before.cpu_us?) / 10).checked_div(elapsed_ms)
}

/// What a wait that the kernel reports amounts to, where it adds to what the stack says.
fn waiting_for(wait: &Wait, by_stack: Activity, context: &Context) -> Option<Activity> {
    use whyhung_snapshot::Wait as On;
    // A library's own use of a socket, a pipe or a sleep is part of what the library waits for.
    let plain = matches!(
        by_stack,
        Activity::Compute | Activity::Wait | Activity::Sleep | Activity::Socket | Activity::Stdin | Activity::PipeWrite
    );
    Some(match wait {
        On::File { mount: Some(mount), .. } => match context.table.knowledge.filesystem(&mount.filesystem).roles {
            roles if roles.has(Role::Fuse) => Activity::Fuse,
            roles if roles.has(Role::NetworkFs) => Activity::NetworkFs,
            _ => return None,
        },
        On::FileLock { .. } => Activity::FileLock,
        On::Pipe { writing: true, .. } | On::Terminal { writing: true, .. } => Activity::PipeWrite,
        On::Mutex { .. } if by_stack == Activity::Allocating => Activity::AllocatorLock,
        On::Mutex { .. } if by_stack <= Activity::Sleep && by_stack != Activity::Idle => Activity::Lock,
        _ if !plain => return None,
        On::Terminal { .. } | On::Pipe { fd: 0, .. } | On::Socket { fd: 0, .. } => Activity::Stdin,
        On::Socket { fd: 1 | 2, .. } => Activity::PipeWrite,
        On::Socket { listening: true, .. } => Activity::Accept,
        On::Socket { .. } => Activity::Socket,
        On::Pipe { .. } => Activity::Wait,
        On::Sleep { .. } => Activity::Sleep,
        On::Join { .. } => Activity::Join,
        On::Child { .. } => Activity::Child,
        On::Poll { on_only: Some(only), .. } => return waiting_for(only, by_stack, context),
        _ => return None,
    })
}
