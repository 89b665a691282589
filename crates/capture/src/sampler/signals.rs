//! What a process's `status` says about signals: which would kill it, and whether it expects an alarm.

use crate::kernel_file::{Directory, value};

/// Whether `signal` is in the set that `status` shows under `key`.
pub fn in_set(status: &str, key: &str, signal: i32) -> bool {
    set(status, key) & bit(signal) != 0
}

fn set(status: &str, key: &str) -> u64 {
    value(status, key).and_then(|set| u64::from_str_radix(set, 16).ok()).unwrap_or(0)
}

fn bit(signal: i32) -> u64 {
    1u64.checked_shl(signal.wrapping_sub(1) as u32).unwrap_or(0)
}

/// Whether the process will run none of its own code once it has been sent `signal`.
///
/// A thread in `sigwait` shows the signal as unblocked, so the caller has to rule that out.
pub fn kills_outright(status: &str, signal: i32) -> bool {
    use libc::{SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
    if signal == libc::SIGKILL {
        return true;
    }
    let is_harmless = [SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH].contains(&signal);
    // The first process of a pid namespace ignores every signal for which it has no handler.
    let is_init = super::thread::inner_id(status) == Some(1);
    !is_harmless && !is_init && ["SigCgt", "SigIgn", "SigBlk"].iter().all(|key| !in_set(status, key, signal))
}

/// Whether a timer's signal may end a wait that has no timeout of its own, as in `flock -w` and `timeout`.
///
/// The kernel lists POSIX timers, but not `alarm`, so a handler for SIGALRM has to stand for one.
pub fn may_have_timer(status: &str, process: &Directory) -> bool {
    const C_LIBRARYS_OWN: u64 = 0b11 << 31;
    if set(status, "SigCgt") & !C_LIBRARYS_OWN == 0 {
        return false;
    }
    // Shells and some runtimes catch every fatal signal, only to tidy up.
    let expects_alarm = in_set(status, "SigCgt", libc::SIGALRM) && !in_set(status, "SigCgt", libc::SIGXCPU);
    expects_alarm || process.head("timers").is_ok_and(|timers| !timers.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fatal_signal_that_nothing_holds_off_kills_outright() {
        let status = |key: &str, pid: u32| format!("NSpid:\t70\t{pid}\n{key}:\t0000000000004000\n");
        assert!(kills_outright(&status("SigPnd", 5), libc::SIGTERM));
        assert!(!kills_outright(&status("SigPnd", 5), libc::SIGCONT));
        assert!(!kills_outright(&status("SigPnd", 1), libc::SIGTERM));
        for key in ["SigCgt", "SigIgn", "SigBlk"] {
            assert!(!kills_outright(&status(key, 5), libc::SIGTERM), "{key}");
            assert!(kills_outright(&status(key, 5), libc::SIGINT) && kills_outright(&status(key, 5), libc::SIGKILL));
        }
    }
}
