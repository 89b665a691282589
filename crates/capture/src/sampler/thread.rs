//! Reading one thread in place.

use super::clock;
use super::pool::Watch;
use super::probe::{self, Probe};
use super::process::{Reach, Read};
use super::stat::{self, Activity};
use crate::kernel_file::{Directory, head_of, value};
use crate::maps::Maps;
use crate::message::{LastRan, ThreadImage, ThreadSample};
use crate::shelf::{SLOT_BYTES, Slot};
use crate::syscall;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use whyhung_snapshot::State;

/// A function that calls nothing may keep data below the stack pointer.
const RED_ZONE: u64 = 128;
/// A stack's mapping ends with the thread's own variables, or with the environment, which are rarely less than this.
const STACK_TOP_BYTES: u64 = 4096;
/// How often a thread that keeps waking is read before it counts as running.
const ATTEMPTS: u32 = 3;

/// A thread as last read.
#[derive(Clone, Default)]
pub struct Seen {
    pub sample: ThreadSample,
    pub kernel_stack: Option<String>,
    /// `None` if it cannot be shown to have stood still.
    pub activity: Option<Activity>,
}

pub struct Reader<'a> {
    /// The process's `task` directory.
    pub threads: Directory,
    pub watch: &'a Watch,
    pub reach: Reach,
    pub memory: Option<(&'a File, &'a Maps)>,
    /// The most that is copied of one stack. The analyst reads the rest from the live process.
    pub copy_limit: usize,
    pub copies: Copies,
    /// Set where the threads of this process may be read in the shorter way.
    pub clocks: Option<clock::Bounds>,
}

/// Stacks, end to end.
#[derive(Default)]
pub struct Copies {
    pub slot: Option<Slot>,
    /// Used while the analyst is behind and the shelf is full.
    pub unshelved: Vec<u8>,
    length: usize,
}

impl Copies {
    /// Lets `fill` write up to `limit` more bytes and say how many it wrote.
    fn append(&mut self, limit: usize, fill: impl FnOnce(&mut [u8]) -> usize) -> Range<usize> {
        let start = self.length;
        let room = match &mut self.slot {
            Some(slot) => &mut slot[start..SLOT_BYTES.min(start + limit)],
            None => {
                self.unshelved.resize(start + limit, 0);
                &mut self.unshelved[start..]
            }
        };
        self.length += fill(room);
        self.unshelved.truncate(self.length);
        start..self.length
    }
}

impl Reader<'_> {
    /// `None` if the thread has gone.
    pub fn read(&mut self, tid: u32, before: Option<Seen>) -> Option<(Seen, ThreadImage)> {
        if let (None, Some(clocks)) = (&before, self.clocks) {
            let copied = self.copies.length;
            match self.read_long_sleeper(tid, clocks) {
                Some(thread) => return Some(thread),
                None => self.copies.length = copied,
            }
        }
        let schedstat = self.threads.file(&format!("{tid}/schedstat")).ok();
        let activity = || stat::activity(&head_of(schedstat.as_ref()?).ok()?);
        let mut now = activity();
        let mut seen = before.unwrap_or_default();
        if now.is_some() && seen.activity == now {
            seen.sample = ThreadSample { at_ns: crate::monotonic_ns(), unmoved: true, ..seen.sample };
            let image = ThreadImage { tid, unmoved: true, ..ThreadImage::default() };
            return Some((seen, image));
        }
        let copied = self.copies.length;
        for attempt in 1.. {
            let mut image = ThreadImage { tid, ..ThreadImage::default() };
            self.read_once(&mut seen, &mut image)?;
            seen.sample.cpu_us = now.map(|activity| activity.cpu_ns / 1000).or(seen.sample.cpu_us);
            let earlier = now;
            if image.state != Some(State::Running) {
                now = activity();
            }
            let moved = now != earlier;
            if moved {
                self.copies.length = copied;
            }
            if !moved || attempt == ATTEMPTS {
                if moved {
                    // What was read belongs to no one moment. It is between short sleeps, which is running.
                    (image.state, image.entry, image.stack) = (Some(State::Running), None, Default::default());
                    seen.sample = ThreadSample { state: image.state, syscall: None, last_ran: None, ..seen.sample };
                    seen.kernel_stack = None;
                }
                seen.activity = now.filter(|_| image.state != Some(State::Running));
                return Some((seen, image));
            }
        }
        None
    }

    /// Most threads of a large job have long been in an ordinary sleep. For those, `sched` says all that `stat` and
    /// `schedstat` would, and also shows that the thread did not run while it was read.
    fn read_long_sleeper(&mut self, tid: u32, clocks: clock::Bounds) -> Option<(Seen, ThreadImage)> {
        let at_ns = crate::monotonic_ns();
        let entry = syscall::parse(&self.watch.during(Read::Syscall, || self.file(tid, "syscall")).ok()?)?;
        let call = entry.call.map(|call| call.number).filter(|call| is_plain_wait(*call))?;
        // If frames do reach the top, the analyst finds them in the live process, where this thread sleeps on.
        let stack = self.copy_stack_below(entry.sp, STACK_TOP_BYTES);
        let sched = self.file(tid, "sched").ok()?;
        let last_ran = LastRan::By(clocks.long_before(stat::last_ran_ns(&sched)?, at_ns)?);
        let (name, activity) = stat::name_and_activity(&sched)?;
        let state = Some(State::Sleeping);
        let sample = ThreadSample {
            tid,
            name: name.to_owned(),
            at_ns,
            state,
            cpu_us: Some(activity.cpu_ns / 1000),
            syscall: Some(call),
            last_ran: Some(last_ran),
            ..ThreadSample::default()
        };
        let image = ThreadImage { tid, state, entry: Some(entry), stack, ..ThreadImage::default() };
        Some((Seen { sample, kernel_stack: None, activity: Some(activity) }, image))
    }

    fn read_once(&mut self, seen: &mut Seen, image: &mut ThreadImage) -> Option<()> {
        let sample = &mut seen.sample;
        *sample = ThreadSample { tid: image.tid, at_ns: crate::monotonic_ns(), ..ThreadSample::default() };
        seen.kernel_stack = None;
        if self.reach == Reach::Status {
            let status = self.file(image.tid, "status").ok()?;
            (sample.name, sample.state) = (value(&status, "Name")?.to_owned(), stat::state(value(&status, "State")?));
            image.state = sample.state;
            return Some(());
        }
        let stat = stat::parse(&self.watch.during(Read::Stat, || self.file(image.tid, "stat")).ok()?)?;
        (sample.name, sample.state, sample.cpu_us) = (stat.name, stat.state, Some(stat.cpu_us));
        image.blocked_signals = Some(stat.blocked_signals);
        let is_blocked = |state| !matches!(state, Some(State::Running | State::Zombie));
        if is_blocked(sample.state) && self.reach >= Reach::Kernel {
            match self.watch.during(Read::Syscall, || self.file(image.tid, "syscall")).map(|text| syscall::parse(&text))
            {
                Ok(None) => sample.state = Some(State::Running),
                entry => image.entry = entry.ok().flatten().filter(|entry| entry.sp != 0),
            }
        }
        image.state = sample.state;
        if is_blocked(sample.state) {
            sample.syscall = image.entry.and_then(|entry| Some(entry.call?.number));
            if let Some(entry) = image.entry {
                image.stack = self.copy_stack(entry.sp);
            }
            sample.last_ran = self
                .file(image.tid, "sched")
                .ok()
                .and_then(|sched| Some(LastRan::OnCpu { cpu: stat.cpu, ns: stat::last_ran_ns(&sched)? }));
            if sample.state != Some(State::Sleeping) || !sample.syscall.is_some_and(is_plain_wait) {
                seen.kernel_stack = self.kernel_stack(image.tid);
            }
        }
        Some(())
    }

    pub fn is_running(&self, tid: u32) -> bool {
        let stat = self.watch.during(Read::Stat, || self.file(tid, "stat"));
        stat.ok().and_then(|stat| stat::parse(&stat)?.state) == Some(State::Running)
    }

    /// To open an event takes the same lock as to read `syscall`.
    pub fn arm_probe(&self, tid: u32) -> Result<Probe, probe::Failure> {
        self.watch.during(Read::Syscall, || Probe::arm(tid))
    }

    /// Puts a running thread's sample in its image.
    pub fn take_in(&mut self, sample: probe::Sample, seen: &mut Seen, image: &mut ThreadImage) {
        seen.sample.in_kernel = sample.in_kernel;
        let Some(registers) = sample.registers else { return };
        let copy = self.copies.append(self.copy_limit.min(sample.stack.len()), |room| {
            room.copy_from_slice(&sample.stack[..room.len()]);
            room.len()
        });
        image.stack = (whyhung_unwind::Registers::all(&registers).sp(), copy);
        image.registers = Some(registers);
    }

    fn file(&self, tid: u32, name: &str) -> std::io::Result<String> {
        self.threads.head(&format!("{tid}/{name}"))
    }

    /// Root can read all of it, and its owner the innermost frame.
    pub fn kernel_stack(&self, tid: u32) -> Option<String> {
        let whole =
            (self.reach >= Reach::Kernel).then(|| self.watch.during(Read::Syscall, || self.file(tid, "stack").ok()));
        let innermost = || self.watch.during(Read::Stat, || self.file(tid, "wchan").ok());
        whole.flatten().or_else(innermost).filter(|text| !matches!(text.trim(), "" | "0"))
    }

    /// The address of the copy, and where it lies among the copies.
    pub fn copy_stack(&mut self, sp: u64) -> (u64, Range<usize>) {
        self.copy_stack_below(sp, 0)
    }

    /// Leaves out the last `top_bytes` of the stack's mapping, unless the stack pointer lies in those.
    fn copy_stack_below(&mut self, sp: u64, top_bytes: u64) -> (u64, Range<usize>) {
        let Some((memory, maps)) = self.memory else { return Default::default() };
        let (low, high) = maps.at(sp).map_or((sp, u64::MAX), |stack| (stack.start, stack.end));
        let high = if high - sp > top_bytes { high - top_bytes } else { high };
        let address = sp.saturating_sub(RED_ZONE).max(low);
        let read = |room: &mut [u8]| self.watch.during(Read::Memory, || memory.read_at(room, address)).unwrap_or(0);
        (address, self.copies.append(self.copy_limit.min((high - address) as usize), read))
    }
}

/// The last of a process's or thread's ids is the one that it knows itself by.
pub fn inner_id(status: &str) -> Option<u32> {
    value(status, "NSpid").or_else(|| value(status, "Pid"))?.rsplit('\t').next()?.parse().ok()
}

/// An ordinary sleep in one of these calls has one kernel stack, which says no more than the call's name. Printing it
/// would double the cost of most threads.
fn is_plain_wait(syscall: i64) -> bool {
    use syscall::numbers::{SYS_clock_nanosleep, SYS_epoll_pwait, SYS_epoll_wait, SYS_futex, SYS_nanosleep, SYS_pause};
    [SYS_futex, SYS_pause, SYS_nanosleep, SYS_clock_nanosleep, SYS_epoll_wait, SYS_epoll_pwait].contains(&syscall)
}
