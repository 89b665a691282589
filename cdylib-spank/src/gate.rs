//! The kill gate. SPANK has no hook before a kill, but Slurm ends a step through one `kill()` call in its proctrack
//! plugin. The gate takes that call's place, lets the watcher look, and then makes the call.

mod import_table;
mod reused_id;

use crate::link;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;
use whyhung_wire::{kind, monotonic_now};

/// Slurm signals a step's processes one by one. Those that follow the first this closely belong to the same kill.
const SAME_KILL_MS: u64 = 1000;

static ARMED: AtomicBool = AtomicBool::new(false);
static OPEN_UNTIL_MS: AtomicU64 = AtomicU64::new(0);

pub fn arm() -> Result<(), &'static str> {
    import_table::redirect(b"/proctrack_", c"kill", gate as *const () as usize)?;
    ARMED.store(true, Ordering::SeqCst);
    Ok(())
}

pub fn disarm() {
    ARMED.store(false, Ordering::SeqCst);
}

extern "C" fn gate(pid: libc::pid_t, signal: libc::c_int) -> libc::c_int {
    let question = match signal {
        libc::SIGTERM => Some(kind::TERM),
        libc::SIGKILL => Some(kind::KILL),
        _ => None,
    };
    let now_ms = || monotonic_now().as_millis() as u64;
    if let (Some(question), Some(link)) = (question, link::installed())
        && ARMED.load(Ordering::SeqCst)
        && now_ms() >= OPEN_UNTIL_MS.load(Ordering::SeqCst)
    {
        reused_id::note_hold(signal, Duration::from_millis(SAME_KILL_MS), || link.ask(question.as_bytes()));
        OPEN_UNTIL_MS.store(now_ms() + SAME_KILL_MS, Ordering::SeqCst);
    }
    if reused_id::is_reused(pid, signal) {
        // The process that Slurm meant has ended, which is all that the signal was for.
        return 0;
    }
    // SAFETY: it is the call that Slurm was making.
    unsafe { libc::kill(pid, signal) }
}
