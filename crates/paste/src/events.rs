//! The one-line messages of a kernel log that bear on a hang.

use regex::Regex;
use std::sync::LazyLock;
use whyhung_snapshot::{KernelEvent, KernelEventKind as Kind};

/// A word that every such message has, and the message. The word spares most logs the cost of compiling it.
type Message = (Kind, &'static str, LazyLock<Regex>);

macro_rules! message {
    ($kind:ident, $word:literal, $pattern:literal) => {
        (Kind::$kind, $word, LazyLock::new(|| compile($pattern)))
    };
}

/// A space stands for any white space, since mail wraps long lines.
fn compile(pattern: &str) -> Regex {
    Regex::new(&pattern.replace("[^ ", "[^\\t\\n\\x20").replace(' ', r"[\t\n\x20]+")).expect("the pattern is valid")
}

static MESSAGES: [Message; 11] = [
    message!(
        HungTask,
        "blocked",
        r"INFO: task (?<process>(?s:.){1,32}?):(?<pid>[0-9]+) blocked (?:in I/O wait )?for more than [0-9]+ seconds"
    ),
    message!(
        SoftLockup,
        "lockup",
        r"soft lockup - CPU#[0-9]+ stuck for [0-9]+s! \[(?<process>(?s:.){1,32}?):(?<pid>[0-9]+)\]"
    ),
    message!(
        OomKill,
        "Killed",
        r"(?:(?:Memory cgroup o|O)ut of memory[^:]*: )?Killed process (?<pid>[0-9]+),? (?:UID [0-9]+, )?\((?<process>(?s:.){1,32}?)\),? (?:UID [0-9]+, )?total-vm:[0-9]+kB(?:,? [a-zA-Z-]+:[0-9]+kB|,? UID:[0-9]+)*"
    ),
    message!(
        Segfault,
        "segfault",
        r"(?<process>[^ \[\]]+)\[(?<pid>[0-9]+)\]:? segfault at [0-9a-f]+(?: r?[is]p [0-9a-f]+)*(?: error [0-9a-f]+)?(?: in (?<subject>[^ \[]+))?"
    ),
    message!(Segfault, "protection", r"(?<process>[^ \[\]]+)\[(?<pid>[0-9]+)\] general protection(?: fault)?"),
    message!(
        NfsNotResponding,
        "responding",
        r"nfs: server (?<subject>[^ ]+) not responding(?:, (?:still trying|timed out))?"
    ),
    message!(NfsRecovered, "OK", r"nfs: server (?<subject>[^ ]+) OK"),
    message!(LustreEviction, "evicted", r"[Tt]his client was evicted by (?<subject>[A-Za-z0-9_-]+)"),
    message!(
        LustreEviction,
        "lost",
        r"Connection to (?:service )?(?<subject>[A-Za-z0-9_-]+) (?:\(at [^ )]*\)|via nid [^ ]+) was lost"
    ),
    message!(
        GpuXid,
        "Xid",
        r"NVRM: Xid \((?<subject>[^ )]+)\): [0-9]+(?:, pid=(?:(?<pid>[0-9]+)|[^,\n]*))?(?:, name=(?<process>[^,\n]+))?.{0,200}"
    ),
    message!(GpuXid, "timeout", r"amdgpu (?:(?<subject>[0-9a-f:.]+): )?.{0,60}ring [^ ]+ timeout"),
];

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The event in one record of a live kernel's log.
///
/// The kernel repeats names that users choose, of programs and files, in its own records. So a message counts only
/// where the kernel would begin it.
pub fn kernel_record(record: &str) -> Option<KernelEvent> {
    const LONGEST_NAME: usize = 15;
    let events = kernel_events(record);
    // A crash's record starts with the program's name and ends with a file's.
    if let Some(crash) = events.iter().find(|event| event.kind == Kind::Segfault) {
        return Some(crash.clone())
            .filter(|_| record.find('[').is_some_and(|end| end <= "traps: ".len() + LONGEST_NAME));
    }
    let is_start = |before: &str| ["", "BUG: ", "watchdog: BUG: ", "NMI watchdog: BUG: "].contains(&before);
    events.into_iter().next().filter(|event| match event.kind {
        Kind::LustreEviction => record.starts_with("Lustre"),
        _ => one_line(record).split_once(&event.line).is_some_and(|(before, _)| is_start(before)),
    })
}

/// The events in a kernel log, in order. A line may have any prefix, and may hold several messages run together.
/// An event's `line` is its own message alone.
pub fn kernel_events(log: &str) -> Vec<KernelEvent> {
    let mut events = Vec::new();
    for (kind, _, message) in MESSAGES.iter().filter(|(_, word, _)| log.contains(word)) {
        for found in message.captures_iter(log) {
            let part = |name| found.name(name).map(|part| one_line(part.as_str()));
            let line = found.get_match().as_str();
            let event = KernelEvent {
                kind: *kind,
                pid: part("pid").and_then(|pid| pid.parse().ok()),
                process: part("process"),
                subject: part("subject"),
                line: one_line(&line[..line.floor_char_boundary(300)]),
            };
            events.push((line.as_ptr().addr(), event));
        }
    }
    events.sort_by_key(|&(position, _)| position);
    events.into_iter().map(|(_, event)| event).collect()
}
