//! Threads and processes as the readers find them.

use std::collections::HashMap;
use whyhung_snapshot::{Ending, Frame, Process, Sample, StacksBuilder, State, Thread};

const SIGABRT: i32 = 6;

#[derive(Default)]
pub struct DumpedThread {
    pub tid: Option<u32>,
    pub name: String,
    pub main: bool,
    pub state: Option<State>,
    pub holds_gil: bool,
    pub blocked_ms: Option<u64>,
    pub frames: Vec<Frame>,
    pub kernel_frames: Vec<Frame>,
}

impl DumpedThread {
    pub fn has(&self, functions: &[&str]) -> bool {
        self.frames.iter().filter_map(|frame| frame.function.as_deref()).any(|name| functions.contains(&name))
    }
}

#[derive(Default)]
pub struct DumpedProcess {
    pub pid: Option<u32>,
    pub name: String,
    pub rank: Option<u32>,
    /// The fatal signal that the debugger reported.
    pub signal: Option<i32>,
    pub threads: Vec<DumpedThread>,
}

#[derive(Default)]
pub struct Dump {
    pub processes: Vec<DumpedProcess>,
}

impl Dump {
    /// Joins each kernel stack to its thread, if a debugger showed that too. Of two for one task the later stands.
    pub fn add_tasks(&mut self, tasks: Vec<DumpedThread>) {
        let mut known = HashMap::new();
        for (process, dumped) in self.processes.iter().enumerate() {
            known.extend(
                dumped.threads.iter().enumerate().filter_map(|(index, thread)| Some((thread.tid?, (process, index)))),
            );
        }
        for task in tasks {
            if let Some(&(process, index)) = task.tid.and_then(|tid| known.get(&tid)) {
                let thread = &mut self.processes[process].threads[index];
                thread.blocked_ms = thread.blocked_ms.max(task.blocked_ms);
                (thread.state, thread.kernel_frames) = (task.state.or(thread.state), task.kernel_frames);
                continue;
            }
            known.extend(task.tid.map(|tid| (tid, (self.processes.len(), 0))));
            let (name, threads) = (task.name.clone(), vec![DumpedThread { main: true, ..task }]);
            self.processes.push(DumpedProcess { name, threads, ..DumpedProcess::default() });
        }
    }

    pub fn finish(self, stacks: &mut StacksBuilder) -> Vec<Process> {
        self.processes.into_iter().filter_map(|process| process.finish(stacks)).collect()
    }
}

impl DumpedProcess {
    /// An id that the text does not give is 0 for the process and its main thread, and a count for other threads.
    fn finish(mut self, stacks: &mut StacksBuilder) -> Option<Process> {
        self.threads.retain(|thread| !thread.frames.is_empty() || !thread.kernel_frames.is_empty());
        let main = self.threads.iter().position(|thread| thread.tid.is_some() && thread.tid == self.pid);
        let main = main.or_else(|| self.threads.iter().position(|thread| thread.main));
        let pid = self.pid.or(main.and_then(|main| self.threads[main].tid)).unwrap_or(0);
        let name = if self.name.is_empty() {
            main.map(|main| self.threads[main].name.clone()).unwrap_or_default()
        } else {
            self.name
        };
        // People abort a hung process to get a core file. It crashed only if it called abort itself.
        let aborted = self.threads.iter().any(|thread| thread.has(&["abort", "__GI_abort"]));
        let ending = self.signal.filter(|&signal| signal != SIGABRT || aborted).map(Ending::Signal);
        let mut add = |frames: Vec<Frame>| (!frames.is_empty()).then(|| stacks.add(frames));
        let finish = |(index, thread): (usize, DumpedThread)| Thread {
            tid: if main == Some(index) { pid } else { thread.tid.unwrap_or(index as u32 + 1) },
            name: thread.name,
            blocked_ms: thread.blocked_ms,
            holds_gil: thread.holds_gil,
            samples: vec![Sample {
                state: thread.state,
                stack: add(thread.frames),
                kernel_stack: add(thread.kernel_frames),
                ..Sample::default()
            }],
            ..Thread::default()
        };
        let threads: Vec<Thread> = self.threads.into_iter().enumerate().map(finish).collect();
        (!threads.is_empty()).then(|| Process { pid, name, rank: self.rank, ending, threads, ..Process::default() })
    }
}

/// The number that `text` starts with.
pub fn leading_number(text: &str) -> Option<u32> {
    text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// What stands between the first pair of double quotes.
pub fn quoted(text: &str) -> Option<&str> {
    Some(text.split_once('"')?.1.split_once('"')?.0)
}
