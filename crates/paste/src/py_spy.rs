//! `py-spy dump`, with or without `--native`, `--locals` and `--subprocesses`.

use crate::clean::rank_heading;
use crate::dump::{Dump, DumpedProcess, DumpedThread, leading_number, quoted};
use crate::symbol;
use whyhung_snapshot::{Frame, FrameKind, State};

pub fn read(text: &str, dump: &mut Dump) {
    let mut process = DumpedProcess::default();
    let mut end_process = |process: &mut DumpedProcess| {
        if !process.threads.is_empty() {
            dump.processes.push(std::mem::take(process));
        }
    };
    let (mut in_thread, mut previous) = (false, "");
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        // Mail may have wrapped a heading before or inside the thread's name.
        let cut = thread_heading(line).is_some() && (line.ends_with(':') || line.matches('"').count() == 1);
        let joined = cut.then(|| format!("{line} {}", lines.next().unwrap_or_default()));
        if let Some((pid, command)) = line
            .strip_prefix("Process ")
            .and_then(|rest| rest.split_once(':'))
            .filter(|(pid, _)| pid.parse::<u32>().is_ok())
        {
            end_process(&mut process);
            // A long path may have been wrapped onto a line of its own.
            let command =
                if command.is_empty() { lines.clone().next().filter(|next| next.contains('/')) } else { None }
                    .unwrap_or(command);
            let program = command.split_whitespace().next().and_then(|path| path.rsplit('/').next());
            (process.pid, process.name, in_thread) = (leading_number(pid), program.unwrap_or_default().into(), false);
        } else if let Some(thread) = thread_heading(joined.as_deref().unwrap_or(line)) {
            if thread.main && process.threads.iter().any(|other| other.main) {
                end_process(&mut process);
            }
            process.threads.push(thread);
            in_thread = true;
        } else if let Some(rank) = rank_heading(line) {
            end_process(&mut process);
            (process.rank, in_thread) = (Some(rank), false);
        } else if line.starts_with('#') || line.starts_with("(gdb)") {
            in_thread = false;
        } else if let Some(frame) = parse_frame(previous, line) {
            // People also paste frames with no heading.
            if !in_thread && frame.kind == FrameKind::Python && frame.line.is_some() {
                if process.threads.iter().any(|other| other.main) {
                    end_process(&mut process);
                }
                process.threads.push(DumpedThread { main: true, ..DumpedThread::default() });
                in_thread = true;
            }
            process
                .threads
                .last_mut()
                .filter(|_| in_thread)
                .into_iter()
                .for_each(|thread| thread.frames.push(frame.clone()));
        } else if line.is_empty() && process.threads.last().is_some_and(|thread| thread.state.is_none()) {
            in_thread = false;
        }
        previous = line;
    }
    end_process(&mut process);
}

/// `Thread 4711 (active+gil): "MainThread"`.
fn thread_heading(line: &str) -> Option<DumpedThread> {
    let (id, rest) = line.strip_prefix("Thread ")?.split_once(" (")?;
    let (status, rest) = rest.split_once(')')?;
    let state = match status.split('+').next()? {
        "active" => State::Running,
        "idle" => State::Sleeping,
        _ => return None,
    };
    let name = quoted(rest).unwrap_or_default();
    Some(DumpedThread {
        tid: id.parse().ok(),
        name: name.into(),
        main: name == "MainThread",
        state: Some(state),
        holds_gil: status.ends_with("gil"),
        ..DumpedThread::default()
    })
}

/// `function (file:line)`, or `function (library)`. Mail may have left the function on the line before.
fn parse_frame(previous: &str, line: &str) -> Option<Frame> {
    let inside = line.strip_suffix(')')?;
    let wrapped =
        || Some((previous, inside.strip_prefix('(')?)).filter(|_| !previous.is_empty() && !previous.ends_with(')'));
    let (name, place) =
        inside.rsplit_once(" (").or_else(wrapped).filter(|(name, _)| !name.contains(": ") && name.len() < 4096)?;
    let (file, line) = symbol::file_and_line(place).map_or((place.into(), None), |(file, line)| (file, Some(line)));
    let is_python = file.ends_with(".py") || file.ends_with(".pyx") || file.starts_with('<');
    Some(match () {
        _ if is_python && !name.contains(' ') => {
            Frame { function: Some(name.into()), kind: FrameKind::Python, file: Some(file), line, ..Frame::default() }
        }
        _ if file.contains(' ') => return None,
        _ => {
            let function = symbol::function(name).filter(|name| !name.starts_with("0x"));
            let (file, module) = if line.is_some() { (Some(file), None) } else { (None, Some(file)) };
            Frame { function, file, line, module, ..Frame::default() }
        }
    })
}
