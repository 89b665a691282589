//! gdb, pstack (which is gdb) and eu-stack: numbered frames under optional thread headings.

use crate::clean::rank_heading;
use crate::dump::{Dump, DumpedProcess, DumpedThread, leading_number, quoted};
use crate::symbol;
use std::borrow::Cow;
use std::collections::HashMap;
use whyhung_snapshot::{Frame, SIGNAL_FRAME};

/// No frame's arguments are wrapped over more lines, or are longer, than this.
const MAX_WRAPS: usize = 64;
const MAX_FRAME_BYTES: usize = 16 << 10;

pub fn read(text: &str, dump: &mut Dump) {
    let mut reader = Reader::default();
    let mut lines = text.lines().peekable();
    while let Some(line) = lines.next() {
        let line = line.strip_prefix("(gdb)").map_or(line, str::trim_start);
        let wraps =
            frame_number(line).is_some() || heading(line) || line.starts_with("Program ") || line.contains("(LWP");
        let mut record = Cow::Borrowed(line);
        for _ in 0..if wraps { MAX_WRAPS } else { 0 } {
            let Some(next) = lines.next_if(|next| record.len() < MAX_FRAME_BYTES && continues(&record, next)) else {
                break;
            };
            record.to_mut().extend([" ", next]);
        }
        reader.take(&record[..record.floor_char_boundary(MAX_FRAME_BYTES)], dump);
    }
    reader.end_process(dump);
}

/// `#3  rest` as 3 and `rest`.
fn frame_number(line: &str) -> Option<(u32, &str)> {
    let rest = line.strip_prefix('#')?;
    let (number, rest) = rest.split_once([' ', '\t']).unwrap_or((rest, ""));
    Some((number.parse().ok()?, rest.trim_start()))
}

fn heading(line: &str) -> bool {
    let of_gdb = ["(Thread", "(LWP", "(process"].iter().any(|mark| line.contains(mark));
    of_gdb && ["Thread ", "[Switching to ", "[Current thread is "].iter().any(|start| line.starts_with(start))
}

/// Whether `next` is the rest of `record`, wrapped by gdb or by mail.
fn continues(record: &str, next: &str) -> bool {
    if next.is_empty()
        || frame_number(next).is_some()
        || heading(next)
        || next.starts_with("(gdb)")
        || next.starts_with("TID ")
    {
        return false;
    }
    let is_open = record.matches('(').count() > record.matches(')').count();
    let Some((_, frame)) = frame_number(record) else {
        return is_open || record.starts_with("Program ") && !record.contains("SIG") || next.starts_with("(LWP");
    };
    let of_eu_stack = frame.starts_with("0x") && frame.split_whitespace().nth(1).is_some_and(|word| word != "in");
    let lacks_name = frame.starts_with("0x") && matches!(frame.split_once(' '), Some((_, "- 1")));
    let lacks_arguments = !frame.contains(" (") && !frame.starts_with('<') && !of_eu_stack;
    is_open
        || lacks_arguments
        || lacks_name
        || [" at", " from", " -"].iter().any(|end| record.ends_with(end))
        || ["at ", "from ", "(", "const ", "- /"].iter().any(|start| next.starts_with(start))
        || matches!(next, "at" | "from" | "-")
        || of_eu_stack && symbol::file_and_line(next).is_some()
        || frame.matches('<').count() > frame.matches('>').count()
            && !frame.contains(") at ")
            && !frame.contains(") from ")
}

fn parse_frame(text: &str) -> Option<Frame> {
    if text.starts_with(SIGNAL_FRAME) {
        return Some(Frame { function: Some(SIGNAL_FRAME.into()), ..Frame::default() });
    }
    let after_address =
        text.strip_prefix("0x").map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_hexdigit()).trim_start());
    let (name, source, module) = match after_address {
        Some(rest) if !rest.starts_with("in ") => {
            let rest = rest.strip_prefix("- 1").unwrap_or(rest).trim_start();
            let last = rest.rsplit_once(' ').filter(|(_, last)| symbol::file_and_line(last).is_some());
            let (rest, source) = last.map_or((rest, None), |(rest, source)| (rest, Some(source)));
            let with_module = rest.strip_prefix("- ").map(|module| ("", module)).or(rest.rsplit_once(" - "));
            with_module.map_or((rest, source, None), |(name, module)| (name, source, Some(module)))
        }
        _ => {
            let rest = after_address.map_or(text, |rest| rest["in ".len()..].trim_start());
            // Prose can start with `#1` too. A frame has an address or arguments.
            after_address.or(rest.find(" (").map(|_| rest))?;
            let after = |mark: &str| rest.rsplit_once(mark).map(|(_, tail)| tail.trim());
            (rest, after(") at "), after(") from ").and_then(|tail| tail.split(' ').next()))
        }
    };
    let (file, line) = source.and_then(|source| symbol::file_and_line(source.split(' ').next()?)).unzip();
    // eu-stack names the signal trampoline.
    let function = symbol::function(name).map(|name| if name == "__restore_rt" { SIGNAL_FRAME.into() } else { name });
    Some(Frame { function, file, line, module: module.map(Into::into), ..Frame::default() })
}

fn is_main(thread: &DumpedThread) -> bool {
    thread.has(&["main", "MAIN__", "_start", "__libc_start_main", "__libc_start_call_main", "Py_BytesMain"])
}

fn is_secondary(thread: &DumpedThread) -> bool {
    thread.has(&["start_thread", "clone", "clone3", "__clone", "__clone3", "thread_start"])
}

#[derive(Default)]
struct Reader {
    process: DumpedProcess,
    /// Each thread's position in the process, by gdb's number for it.
    numbers: HashMap<u32, usize>,
    /// The names that `info threads` gave.
    names: HashMap<u32, String>,
    has_main: bool,
    /// The stack being read, gdb's number for its thread, and its last frame's number.
    thread: DumpedThread,
    number: Option<u32>,
    depth: u32,
}

impl Reader {
    fn take(&mut self, line: &str, dump: &mut Dump) {
        let tid = || leading_number(line.split_once("(LWP ").or(line.split_once("(process "))?.1);
        if let Some((depth, frame)) = frame_number(line).and_then(|(depth, text)| Some((depth, parse_frame(text)?))) {
            self.take_frame(depth, frame, dump);
        } else if heading(line) {
            self.end_thread(dump);
            self.number = line.split(' ').find_map(|word| word.parse().ok());
            self.thread =
                DumpedThread { tid: tid(), name: quoted(line).unwrap_or_default().into(), ..DumpedThread::default() };
        } else if let Some(tid) = line.strip_prefix("TID ").and_then(leading_number) {
            self.end_thread(dump);
            (self.number, self.thread.tid) = (Some(tid), Some(tid));
        } else if let Some(rank) = rank_heading(line) {
            self.end_process(dump);
            self.process.rank = Some(rank);
        } else if let Some(pid) = started_process(line) {
            self.end_process(dump);
            self.process.pid = Some(pid);
        } else if line.starts_with("Core was generated by") {
            self.end_process(dump);
        } else if let Some(signal) = fatal_signal(line) {
            self.end_process(dump);
            self.process.signal = Some(signal);
        } else if let Some((tid, name)) = tid().zip(quoted(line)) {
            self.names.insert(tid, name.into());
        }
    }

    fn take_frame(&mut self, depth: u32, frame: Frame, dump: &mut Dump) {
        if depth == 0 {
            // gdb shows the innermost frame by itself on attaching and on switching threads.
            if self.thread.frames == [frame.clone()] {
                self.thread.frames.clear();
            } else if !self.thread.frames.is_empty() {
                self.end_thread(dump);
            }
        } else if depth <= self.depth && !self.thread.frames.is_empty() {
            // `up` and `frame` show a frame again.
            return;
        }
        self.depth = depth;
        self.thread.frames.push(frame);
    }

    fn end_thread(&mut self, dump: &mut Dump) {
        let (mut thread, number) = (std::mem::take(&mut self.thread), self.number.take());
        if thread.frames.is_empty() {
            return;
        }
        if let Some(name) = thread.tid.and_then(|tid| self.names.get(&tid)).filter(|_| thread.name.is_empty()) {
            thread.name = name.clone();
        }
        thread.main = is_main(&thread) || !is_secondary(&thread) && number.is_none_or(|number| number == 1);
        let threads = &mut self.process.threads;
        let earlier = number.and_then(|number| self.numbers.get(&number)).copied();
        // A `bt` before `thread apply all bt` shows one thread twice.
        let unheaded = threads
            .first()
            .filter(|first| first.tid.is_none() && number.is_some() && thread.frames.starts_with(&first.frames));
        if let Some(index) = earlier.filter(|&index| threads[index].tid == thread.tid).or(unheaded.map(|_| 0)) {
            if thread.frames.len() >= threads[index].frames.len() {
                threads[index] = thread;
            }
            return;
        }
        if earlier.is_some()
            || self.has_main && thread.main && (number.is_none() || is_main(&thread) && threads.iter().any(is_main))
        {
            self.push_process(dump);
        }
        // In a core file thread 1 is the one that crashed, so the frames have the last word.
        if is_main(&thread) {
            self.process.threads.iter_mut().for_each(|other| other.main = false);
        }
        self.has_main |= thread.main;
        self.numbers.extend(number.map(|number| (number, self.process.threads.len())));
        self.process.threads.push(thread);
    }

    /// Headings that come before a process's first stack all belong to it.
    fn end_process(&mut self, dump: &mut Dump) {
        if !self.thread.frames.is_empty() {
            self.end_thread(dump);
        }
        if !self.process.threads.is_empty() {
            self.push_process(dump);
        }
    }

    fn push_process(&mut self, dump: &mut Dump) {
        dump.processes.push(std::mem::take(&mut self.process));
        (self.numbers, self.has_main) = (HashMap::new(), false);
    }
}

fn started_process(line: &str) -> Option<u32> {
    let of_eu_stack = line.strip_prefix("PID ").filter(|rest| rest.contains(" - "));
    let of_gdb = line.strip_prefix("Attaching to ").and_then(|rest| Some(rest.split_once("process ")?.1));
    leading_number(of_eu_stack.or(of_gdb)?)
}

fn fatal_signal(line: &str) -> Option<i32> {
    let (_, signal) = line.split_once("terminated with signal ").or(line.split_once("received signal "))?;
    let fatal = [("SIGILL", 4), ("SIGABRT", 6), ("SIGBUS", 7), ("SIGFPE", 8), ("SIGSEGV", 11)];
    let named =
        |&(name, number): &(&str, i32)| signal.starts_with(name) || leading_number(signal) == Some(number as u32);
    fatal.into_iter().find(named).map(|(_, number)| number)
}
