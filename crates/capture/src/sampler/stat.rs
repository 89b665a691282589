//! The fields of a thread's `stat`, `schedstat` and `sched`.

use crate::kernel_file::{number, value};
use whyhung_snapshot::State;

/// Linux shows times in hundredths of a second, whatever its own tick.
const MICROSECONDS_PER_TICK: u64 = 10_000;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Stat {
    pub name: String,
    pub state: Option<State>,
    pub has_terminal: bool,
    pub in_exit: bool,
    pub cpu_us: u64,
    pub children_cpu_us: u64,
    pub started: u64,
    pub blocked_signals: u64,
    pub cpu: u32,
    pub wait_status: i32,
}

pub fn parse(text: &str) -> Option<Stat> {
    const PF_EXITING: u64 = 4;
    // The name may hold anything, a closing bracket too.
    let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
    let fields: Vec<&str> = rest.split_ascii_whitespace().collect();
    // Numbered as in proc(5).
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    Some(Stat {
        name: name.to_owned(),
        state: state(rest),
        has_terminal: field(7) != Some(0),
        in_exit: field(9)? & PF_EXITING != 0,
        cpu_us: (field(14)? + field(15)?) * MICROSECONDS_PER_TICK,
        children_cpu_us: (field(16)? + field(17)?) * MICROSECONDS_PER_TICK,
        started: field(22)?,
        blocked_signals: field(32)?,
        cpu: field(39)? as u32,
        wait_status: field(52).unwrap_or(0) as i32,
    })
}

pub fn age_ms(started: u64) -> Option<u64> {
    let uptime = std::time::Duration::from(nix::time::clock_gettime(nix::time::ClockId::CLOCK_BOOTTIME).ok()?);
    (uptime.as_millis() as u64).checked_sub(started * MICROSECONDS_PER_TICK / 1000)
}

/// From the letter that `text` starts with.
pub fn state(text: &str) -> Option<State> {
    Some(match text.bytes().next()? {
        b'R' => State::Running,
        b'S' | b'I' | b'P' => State::Sleeping,
        b'D' => State::Uninterruptible,
        b'T' => State::Stopped,
        b't' => State::Traced,
        b'Z' | b'X' => State::Zombie,
        _ => return None,
    })
}

/// If this is the same twice, the thread has not run in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Activity {
    pub cpu_ns: u64,
    turns: u64,
}

pub fn activity(schedstat: &str) -> Option<Activity> {
    let mut numbers = schedstat.split_ascii_whitespace().map(|number| number.parse().ok());
    // A kernel that does not keep the counts shows zeros.
    Some(Activity { cpu_ns: numbers.next()??, turns: numbers.nth(1)?.filter(|turns| *turns > 0)? })
}

/// What `sched` repeats of `stat` and `schedstat`: the thread's name and its activity.
pub fn name_and_activity(sched: &str) -> Option<(&str, Activity)> {
    // The name may hold anything, but is too short to hold the line under the heading.
    let (heading, fields) = sched.split_once(")\n----------------")?;
    let activity =
        Activity { cpu_ns: nanoseconds(fields, "se.sum_exec_runtime")?, turns: number(fields, "nr_switches")? };
    Some((heading.rsplit_once(" (")?.0, activity))
}

/// By the clock of the thread's CPU. It is zero from a move to another CPU until the thread runs there.
pub fn last_ran_ns(sched: &str) -> Option<i64> {
    i64::try_from(nanoseconds(sched, "se.exec_start")?).ok().filter(|at| *at > 0)
}

fn nanoseconds(sched: &str, key: &str) -> Option<u64> {
    let (ms, ns) = value(sched, key)?.split_once('.')?;
    ms.parse::<u64>().ok()?.checked_mul(1_000_000)?.checked_add(ns.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sched_repeats_the_name_and_the_activity() {
        let sched = "a (b)\n--- (7, #threads: 2)\n--------------------\nse.exec_start :  9.000001\nse.sum_exec_runtime :  3.000004\nnr_switches :  5\n";
        assert_eq!(name_and_activity(sched), Some(("a (b)\n---", activity("3000004 8 5").unwrap())));
    }

    #[test]
    fn a_name_cannot_pose_as_fields() {
        let numbers: Vec<String> = (4..=52).map(|number| number.to_string()).collect();
        let stat = parse(&format!("7 (a) R 1\n) D {}\n", numbers.join(" "))).unwrap();
        assert_eq!(
            (&*stat.name, stat.state, stat.started, stat.cpu),
            ("a) R 1\n", Some(State::Uninterruptible), 22, 39)
        );
    }
}
