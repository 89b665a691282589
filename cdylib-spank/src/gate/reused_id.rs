//! Slurm lists a step's processes before the gate holds their kill. One of them may end during the hold, and another
//! user's process may be given its id. That process must not get the signal.

use std::cell::Cell;
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
struct StaleList {
    signal: libc::c_int,
    /// When Slurm made the list, in the clock ticks that `/proc` gives a process's start in.
    listed_at: u64,
    in_use_until: Instant,
}

thread_local! {
    /// Slurm works through a list on the thread that made it.
    static STALE_LIST: Cell<Option<StaleList>> = const { Cell::new(None) };
}

/// Runs `hold`, and notes that this thread's list is out of date for as long as Slurm takes to work through it.
pub fn note_hold(signal: libc::c_int, in_use_for: Duration, hold: impl FnOnce()) {
    let listed_at = ticks_since_boot();
    hold();
    STALE_LIST.set(Some(StaleList { signal, listed_at, in_use_until: Instant::now() + in_use_for }));
}

/// Whether the process began after the list that names it was made.
///
/// A new process of the job's own may be taken for one, if it is on the next list. Slurm repeats a SIGKILL until none
/// is left, and sends a SIGTERM only once.
pub fn is_reused(pid: libc::pid_t, signal: libc::c_int) -> bool {
    let list = STALE_LIST.get().filter(|list| list.signal == signal && Instant::now() < list.in_use_until);
    list.is_some_and(|list| started_at(pid).is_some_and(|start| start > list.listed_at))
}

/// Slurm reads the same file before each signal, so this adds no new way to block.
fn started_at(pid: libc::pid_t) -> Option<u64> {
    const FIELDS_BETWEEN_NAME_AND_START: usize = 19;
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    stat.rsplit_once(") ")?.1.split(' ').nth(FIELDS_BETWEEN_NAME_AND_START)?.parse().ok()
}

fn ticks_since_boot() -> u64 {
    /// Linux fixes this for programs, whatever its own tick is.
    const TICK_MS: u64 = 10;
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is a valid place for the answer.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut now) };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32).as_millis() as u64 / TICK_MS
}
