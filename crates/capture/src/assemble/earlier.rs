//! Joins an earlier look to the processes that are still there.

use super::NS_PER_MS;
use super::stacks::StackMaker;
use crate::look::{Look, Remembered};
use std::cell::RefCell;
use std::collections::HashMap;
use whyhung_snapshot::{Sample, StackId, Stacks, State, Thread};

/// How many of a thread's earlier samples are carried on: those of three looks.
const MAX_EARLIER_SAMPLES: usize = 9;

pub struct Earlier<'a> {
    processes: HashMap<(u32, Option<u64>), &'a Remembered>,
    stacks: Option<&'a Stacks>,
    ago_ms: i64,
    /// From the earlier look's stacks to this one's.
    copied: RefCell<HashMap<StackId, StackId>>,
}

impl<'a> Earlier<'a> {
    pub fn new(look: Option<&'a Look>, taken_ns: i64) -> Self {
        let processes = look.into_iter().flat_map(|look| &look.processes);
        Self {
            processes: processes.map(|before| ((before.process.pid, before.started), before)).collect(),
            stacks: look.map(|look| &look.stacks),
            ago_ms: look.map_or(0, |look| (taken_ns - look.taken_ns) / NS_PER_MS),
            copied: RefCell::default(),
        }
    }

    pub fn join(&self, now: &mut Remembered, maker: &mut StackMaker) {
        let process = &mut now.process;
        let Some(&Remembered { io_bytes, process: before, .. }) = self.processes.get(&(process.pid, now.started))
        else {
            return;
        };
        if let Some((then, now)) = io_bytes.zip(now.io_bytes) {
            let quiet_ms = before.io_quiet_ms.unwrap_or(0) + self.ago_ms.max(1) as u64;
            process.io_quiet_ms = Some(if then == now { quiet_ms } else { 0 });
        }
        let threads: HashMap<_, _> = before.threads.iter().map(|thread| (thread.tid, thread)).collect();
        for thread in &mut process.threads {
            if let Some(before) = threads.get(&thread.tid) {
                self.join_thread(thread, before, process.exiting, maker);
            }
        }
        // A process loses its memory and files early in its exit, and a blocked one may not show them.
        if process.command.is_empty() {
            (process.command, process.rank, process.world_size) =
                (before.command.clone(), before.rank, before.world_size);
        }
        if process.exe.is_none() {
            process.exe.clone_from(&before.exe);
        }
        if process.exiting && process.files.is_empty() {
            process.files.clone_from(&before.files);
        }
    }

    fn join_thread(&self, thread: &mut Thread, before: &Thread, exiting: bool, maker: &mut StackMaker) {
        let Some(stacks) = self.stacks else { return };
        let mut copy = |id: StackId| {
            *self.copied.borrow_mut().entry(id).or_insert_with(|| maker.builder.add(stacks.frames(id).cloned()))
        };
        let kept = &before.samples[before.samples.len().saturating_sub(MAX_EARLIER_SAMPLES)..];
        let earlier: Vec<_> = (kept.iter())
            .map(|sample| Sample {
                at_ms: (sample.at_ms - self.ago_ms).min(-1),
                stack: sample.stack.map(&mut copy),
                kernel_stack: sample.kernel_stack.map(&mut copy),
                ..sample.clone()
            })
            .collect();
        if let Some(last) = earlier.iter().rfind(|sample| sample.stack.is_some()).filter(|_| exiting) {
            for sample in thread.samples.iter_mut().filter(|sample| sample.stack.is_none()) {
                (sample.stack, sample.stack_end) = (last.stack, last.stack_end);
            }
        }
        // The thread's own count of CPU time, to the microsecond, shows that it has not woken since.
        if let (Some(then), Some(now), Some(blocked_ms)) = (earlier.last(), thread.samples.last(), before.blocked_ms)
            && now.state != Some(State::Running)
            && now.cpu_us.is_some_and(|used| Some(used) == then.cpu_us)
        {
            thread.blocked_ms = thread.blocked_ms.max(Some(blocked_ms + now.at_ms.abs_diff(then.at_ms)));
        }
        thread.samples.splice(..0, earlier);
    }
}
