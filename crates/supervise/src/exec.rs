//! Starting a program as our own parent would have.

use nix::sys::signal::{SigHandler, Signal, signal};
use std::ffi::CString;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust ignores SIGPIPE before `main` and resets it for every child, so what we inherited must be read earlier.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = note_sigpipe;

extern "C" fn note_sigpipe() {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    let inherited = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
        action.sa_sigaction
    };
    PIPE_WAS_IGNORED.store(inherited == libc::SIG_IGN, Ordering::Relaxed);
}

/// Hands SIGPIPE on as we got it. With `as_given`, there is no search of `PATH`, and a file that the kernel cannot
/// run is an error, where the C library would hand it to a shell.
///
/// It must be the last `pre_exec`, and the calling process must have one thread.
pub fn start_as_parent_would(command: &mut Command, as_given: bool) {
    let words = [command.get_program()].into_iter().chain(command.get_args()).filter(|_| as_given);
    let words: Vec<_> = words.filter_map(|word| CString::new(word.as_encoded_bytes()).ok()).collect();
    let start = move || {
        if PIPE_WAS_IGNORED.load(Ordering::Relaxed) {
            // SAFETY: no handler is installed.
            unsafe { signal(Signal::SIGPIPE, SigHandler::SigIgn) }?;
        }
        Ok(words.first().map(|program| nix::unistd::execv(program, &words)).transpose().map(drop)?)
    };
    // SAFETY: with one thread no lock is held after the fork, so the closure may allocate.
    unsafe { command.pre_exec(start) };
}
