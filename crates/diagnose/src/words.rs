//! Small pieces of English.

use whyhung_snapshot::{Ending, text};

/// `1 thread`, `2 threads`, `2 processes`.
pub fn count(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}

/// `a, b and c`, or `a, b and 7 more`.
pub fn list(items: impl IntoIterator<Item = impl ToString>, most: usize) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<String> = items.by_ref().take(most).map(|item| item.to_string()).collect();
    let more = items.count();
    let last = if more > 0 { Some(format!("{more} more")) } else { shown.pop() };
    match last {
        Some(last) if !shown.is_empty() => format!("{} and {last}", shown.join(", ")),
        last => last.unwrap_or_default(),
    }
}

/// With a capital and a full stop.
pub fn sentence(clause: &str) -> String {
    let mut letters = clause.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

pub fn span(ms: u64) -> String {
    if ms < 9950 { format!("{:.1}s", ms as f64 / 1000.0) } else { text::duration(ms.saturating_add(500) / 1000) }
}

/// `41.2 GiB`.
pub fn bytes(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).clamp(1, 4);
    let amount = format!("{:.1}", bytes as f64 / 1024f64.powi(power as i32));
    format!("{} {}", amount.trim_end_matches(".0"), ["KiB", "MiB", "GiB", "TiB"][power as usize - 1])
}

/// Linux's numbers, as on every architecture that whyhung runs on.
pub fn signal_name(number: i32) -> String {
    let names = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP \
                 TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let name = usize::try_from(number).ok().and_then(|number| names.split(' ').nth(number.checked_sub(1)?));
    name.map_or_else(|| format!("signal {number}"), |name| format!("SIG{name}"))
}

pub fn ending(ending: Ending) -> String {
    match ending {
        Ending::Signal(signal) => format!("died of {}", signal_name(signal)),
        Ending::Exit(status) => format!("exited with status {status}"),
        Ending::Unknown => "ended".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_read_well() {
        assert_eq!([list(["a"], 2), list(["a", "b"], 2), list(1..10, 2)], ["a", "a and b", "1, 2 and 7 more"]);
        assert_eq!([bytes(64 << 30), bytes(1536 << 10), bytes(0)], ["64 GiB", "1.5 MiB", "0 KiB"]);
        assert_eq!([7, 31, 40, -1].map(signal_name), ["SIGBUS", "SIGSYS", "signal 40", "signal -1"]);
    }
}
