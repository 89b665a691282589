//! The call traces of a kernel log, from 2.6 on, and `/proc/PID/stack`.
//!
//! It reads words and not lines, because pasted logs have their lines both wrapped and run together.

use crate::dump::{Dump, DumpedThread, leading_number};
use whyhung_snapshot::{Frame, FrameKind, State};

/// A task's name has at most 15 bytes, and so at most this many words.
const NAME_WORDS: usize = 8;

#[derive(Default)]
struct Task {
    thread: DumpedThread,
    /// With whether the kernel's unwinder vouched for each.
    frames: Vec<(Frame, bool)>,
    traced: bool,
    in_interrupt: bool,
}

pub fn read(text: &str, dump: &mut Dump) {
    if !text.contains("/0x") {
        return;
    }
    let words: Vec<&str> = text.split_ascii_whitespace().collect();
    let mut tasks = vec![Task::default()];
    for at in 0..words.len() {
        let (before, rest) = (&words[at.saturating_sub(NAME_WORDS)..at], &words[at..words.len().min(at + 16)]);
        let task = tasks.last_mut().expect("there is always one");
        if let Some(header) = header(before, rest) {
            if task.traced || !task.frames.is_empty() || task.thread.tid.is_some_and(|tid| Some(tid) != header.tid) {
                tasks.push(Task { thread: header, ..Task::default() });
            } else if task.thread.tid.is_none() {
                task.thread = header;
            }
            continue;
        }
        match rest {
            ["Call", "Trace:" | "trace:", ..] if task.traced => tasks.push(Task { traced: true, ..Task::default() }),
            ["Call", "Trace:" | "trace:", ..] => task.traced = true,
            ["<IRQ>" | "<NMI>", ..] => task.in_interrupt = true,
            ["</IRQ>" | "</NMI>" | "<EOI>" | "<TASK>", ..] => task.in_interrupt = false,
            _ if task.in_interrupt || matches!(before, [.., "lr", ":"]) => {}
            _ => {
                let Some(frame) = frame(rest) else { continue };
                let name = frame.function.as_deref().unwrap_or_default();
                let outermost = name.starts_with("entry_SYSCALL") || name == "system_call_fastpath";
                if task.frames.last().is_none_or(|(last, _)| last.function != frame.function) {
                    task.frames.push((frame, before.last() != Some(&"?")));
                }
                // Stacks from /proc have no heading to part them.
                if outermost && !task.traced {
                    tasks.push(Task::default());
                }
            }
        }
    }
    let finish = |task: Task| {
        // Some kernels vouch for no frame at all.
        let any_sure = task.frames.iter().any(|&(_, sure)| sure);
        let frames = task.frames.into_iter().filter(|&(_, sure)| sure || !any_sure).map(|(frame, _)| frame);
        DumpedThread { kernel_frames: frames.collect(), ..task.thread }
    };
    dump.add_tasks(tasks.into_iter().filter(|task| !task.frames.is_empty()).map(finish).collect());
}

/// `function+0x1f/0x40`, and the `[module]` after it.
fn frame(words: &[&str]) -> Option<Frame> {
    let (name, _) = words[0].split_once("+0x").filter(|(_, size)| size.contains("/0x"))?;
    // `0010:function` is an instruction pointer, and `:module:function` is how 2.6 wrote modules.
    let (prefix, name) =
        name.trim_start_matches('(').rsplit_once([':', ']', ' ']).unwrap_or(("", name.trim_start_matches('(')));
    let bracketed = words.get(1).and_then(|word| word.strip_prefix('[')).map(|word| word.trim_end_matches(']'));
    let module =
        prefix.strip_prefix(':').or(bracketed).filter(|module| module.starts_with(|c: char| c.is_ascii_alphanumeric()));
    Some(Frame {
        function: Some(name.into()),
        kind: FrameKind::Kernel,
        module: module.map(Into::into),
        ..Frame::default()
    })
}

/// The task that the words at the start of `rest` introduce.
fn header(before: &[&str], rest: &[&str]) -> Option<DumpedThread> {
    let task = |name: &str, tid: u32, state: Option<State>| DumpedThread {
        tid: Some(tid),
        name: name.into(),
        state,
        ..DumpedThread::default()
    };
    let after = |mark: &str| rest.iter().position(|&word| word == mark).map(|at| &rest[at + 1..]);
    match rest {
        ["task", named @ ..] if before.last() == Some(&"INFO:") => {
            let name = named[..named.iter().position(|&word| word == "blocked")?].join(" ");
            let (name, tid) = name.rsplit_once(':')?;
            let blocked_ms = leading_number(after("than")?.first()?).map(|seconds| u64::from(seconds) * 1000);
            Some(DumpedThread { blocked_ms, ..task(name, tid.parse().ok()?, Some(State::Uninterruptible)) })
        }
        ["lockup", "-", _, "stuck", "for", _, named @ ..] => {
            let name = named[..=named.iter().position(|word| word.ends_with(']'))?].join(" ");
            let (name, tid) = name.strip_prefix('[')?.rsplit_once(':')?;
            Some(task(name, leading_number(tid)?, Some(State::Running)))
        }
        ["PID:", tid, "Comm:", name, ..] | ["Pid:", tid, "comm:", name, ..] => {
            Some(task(name, leading_number(tid)?, None))
        }
        [first, ..] if first.starts_with("task:") => {
            let field = |key: &str| {
                let at = rest.iter().position(|word| word.starts_with(key))?;
                Some((
                    at,
                    Some(&rest[at][key.len()..]).filter(|value| !value.is_empty()).or(rest.get(at + 1).copied())?,
                ))
            };
            let ((state_at, letter), (_, tid)) = (field("state:")?, field("pid:")?);
            Some(task(&rest[..state_at].join(" ")["task:".len()..], leading_number(tid)?, state(letter)))
        }
        // Before 5.9: the name, the state, perhaps an address, the free stack, the id and the parent's.
        [letter, numbers @ ..] if state(letter).is_some() => {
            let numbers = numbers.strip_prefix(&["running", "task"]).unwrap_or(numbers);
            let numbers = if numbers.first()?.len() >= 8 { &numbers[1..] } else { numbers };
            let number = |index: usize| numbers.get(index)?.parse::<u32>().ok();
            Some(task(before.last()?, number(0).and(number(2)).and(number(1))?, state(letter)))
        }
        _ => None,
    }
}

fn state(letter: &str) -> Option<State> {
    Some(match letter {
        "R" => State::Running,
        "S" | "I" => State::Sleeping,
        "D" => State::Uninterruptible,
        "T" => State::Stopped,
        "t" => State::Traced,
        _ => return None,
    })
}
