//! Reading one thread in place.

use super::pool::Watch;
use super::process::{Reach, Read};
use super::stat::{self, Activity};
use crate::kernel_file::{Directory, head_of, value};
use crate::maps::Maps;
use crate::message::{ThreadImage, ThreadSample};
use crate::shelf::{SLOT_BYTES, Slot};
use crate::syscall;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use whyhung_snapshot::State;

/// A function that calls nothing may keep data below the stack pointer.
const RED_ZONE: u64 = 128;
/// How often a thread that keeps waking is read before it counts as running.
const ATTEMPTS: u32 = 3;

/// A thread as last read.
#[derive(Clone, Default)]
pub struct Seen {
    pub sample: ThreadSample,
    pub kernel_stack: Option<String>,
    /// Stopping it has failed, and would again.
    pub unstoppable: bool,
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
        image.blocked_signals = stat.blocked_signals;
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
            sample.last_ran =
                self.file(image.tid, "sched").ok().and_then(|sched| Some((stat.cpu, stat::last_ran_ns(&sched)?)));
            if sample.state != Some(State::Sleeping) || !sample.syscall.is_some_and(is_plain_wait) {
                seen.kernel_stack = self.kernel_stack(image.tid);
            }
        }
        Some(())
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
        let Some((memory, maps)) = self.memory else { return Default::default() };
        let (low, high) = maps.at(sp).map_or((sp, u64::MAX), |stack| (stack.start, stack.end));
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
