//! Reading one thread in place.

use super::pool::Watch;
use super::process::{Reach, Read};
use super::stat::{self, Activity};
use crate::kernel_file::{Directory, value};
use crate::maps::Maps;
use crate::message::{ThreadImage, ThreadSample};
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
    pub inner_tid: u32,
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
    pub namespaced: bool,
    pub memory: Option<(&'a File, &'a Maps)>,
    /// The most that is copied of one stack. The analyst reads the rest from the live process.
    pub copy_limit: u64,
    pub bytes: Vec<u8>,
}

impl Reader<'_> {
    /// `None` if the thread has gone.
    pub fn read(&mut self, tid: u32, before: Option<Seen>) -> Option<(Seen, ThreadImage)> {
        let files = self.threads.child(&tid.to_string()).ok()?;
        let activity = || stat::activity(&files.head("schedstat").ok()?);
        let mut now = activity();
        let mut seen = before.unwrap_or_default();
        if now.is_some() && seen.activity == now {
            seen.sample = ThreadSample { at_ns: crate::monotonic_ns(), unmoved: true, ..seen.sample };
            let image = ThreadImage { tid, inner_tid: seen.inner_tid, unmoved: true, ..ThreadImage::default() };
            return Some((seen, image));
        }
        if seen.inner_tid == 0 {
            seen.inner_tid = if self.namespaced { inner_id(&files.text("status").ok()?)? } else { tid };
        }
        let copied = self.bytes.len();
        for attempt in 1.. {
            let mut image = ThreadImage { tid, inner_tid: seen.inner_tid, ..ThreadImage::default() };
            self.read_once(&files, &mut seen, &mut image)?;
            seen.sample.cpu_us = now.map(|activity| activity.cpu_ns / 1000).or(seen.sample.cpu_us);
            let earlier = now;
            if image.state != Some(State::Running) {
                now = activity();
            }
            let moved = now != earlier;
            if moved {
                self.bytes.truncate(copied);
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

    fn read_once(&mut self, files: &Directory, seen: &mut Seen, image: &mut ThreadImage) -> Option<()> {
        let sample = &mut seen.sample;
        *sample = ThreadSample { tid: image.tid, at_ns: crate::monotonic_ns(), ..ThreadSample::default() };
        seen.kernel_stack = None;
        if self.reach == Reach::Status {
            let status = files.head("status").ok()?;
            (sample.name, sample.state) = (value(&status, "Name")?.to_owned(), stat::state(value(&status, "State")?));
            image.state = sample.state;
            return Some(());
        }
        let stat = stat::parse(&self.watch.during(Read::Stat, || files.head("stat")).ok()?)?;
        (sample.name, sample.state, sample.cpu_us) = (stat.name, stat.state, Some(stat.cpu_us));
        image.blocked_signals = stat.blocked_signals;
        let is_blocked = |state| !matches!(state, Some(State::Running | State::Zombie));
        if is_blocked(sample.state) && self.reach >= Reach::Kernel {
            match self.watch.during(Read::Syscall, || files.head("syscall")).map(|text| syscall::parse(&text)) {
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
            sample.last_ran = files.head("sched").ok().and_then(|sched| Some((stat.cpu, stat::last_ran_ns(&sched)?)));
            if sample.state != Some(State::Sleeping) || !sample.syscall.is_some_and(is_plain_wait) {
                seen.kernel_stack = self.kernel_stack(files);
            }
        }
        Some(())
    }

    /// Root can read all of it, and its owner the innermost frame.
    pub fn kernel_stack(&self, files: &Directory) -> Option<String> {
        let whole =
            (self.reach >= Reach::Kernel).then(|| self.watch.during(Read::Syscall, || files.head("stack").ok()));
        let innermost = || self.watch.during(Read::Stat, || files.head("wchan").ok());
        whole.flatten().or_else(innermost).filter(|text| !matches!(text.trim(), "" | "0"))
    }

    /// The address of the copy, and where it lies in `bytes`.
    pub fn copy_stack(&mut self, sp: u64) -> (u64, Range<usize>) {
        let Some((memory, maps)) = self.memory else { return Default::default() };
        let (low, high) = maps.at(sp).map_or((sp, u64::MAX), |stack| (stack.start, stack.end));
        let address = sp.saturating_sub(RED_ZONE).max(low);
        let start = self.bytes.len();
        self.bytes.resize(start + (high - address).min(self.copy_limit) as usize, 0);
        let length = self.watch.during(Read::Memory, || memory.read_at(&mut self.bytes[start..], address)).unwrap_or(0);
        self.bytes.truncate(start + length);
        (address, start..start + length)
    }
}

/// The last of a process's or thread's ids is the one that it knows itself by.
pub fn inner_id(status: &str) -> Option<u32> {
    value(status, "NSpid").or_else(|| value(status, "Pid"))?.rsplit('\t').next()?.parse().ok()
}

/// An ordinary sleep in one of these calls has one kernel stack, which says no more than the call's name. Printing it
/// would double the cost of most threads.
fn is_plain_wait(syscall: i64) -> bool {
    use libc::{SYS_clock_nanosleep, SYS_epoll_pwait, SYS_epoll_wait, SYS_futex, SYS_nanosleep, SYS_pause};
    [SYS_futex, SYS_pause, SYS_nanosleep, SYS_clock_nanosleep, SYS_epoll_wait, SYS_epoll_pwait].contains(&syscall)
}
