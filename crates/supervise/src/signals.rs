//! Taking signals in, and starting the command with the ones that it would have had without us.

use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getsid};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

pub struct Signals {
    pub all: SignalFd,
    /// Can be read while a soft kill waits. Nothing reads from it.
    pub soft_kills: Arc<OwnedFd>,
}

pub struct Received {
    pub number: i32,
    pub sender: u32,
}

impl Signals {
    pub fn take_over(command: &mut Command, soft_kills: &[Signal]) -> nix::Result<Self> {
        let mut taken = SigSet::all();
        // The terminal stops the whole process group, us included.
        for own in [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU] {
            if !soft_kills.contains(&own) {
                taken.remove(own);
            }
        }
        let mask = taken.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: no handler is installed. If this signal were ignored, the command's status would be thrown away.
        let on_child = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        // SAFETY: both calls are async-signal-safe, and put back what this process had.
        unsafe {
            command.pre_exec(move || Ok(signal(Signal::SIGCHLD, on_child).and_then(|_| mask.thread_set_mask())?))
        };
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let soft_kills = SignalFd::with_flags(&soft_kills.iter().copied().collect(), flags)?;
        Ok(Self { all: SignalFd::with_flags(&taken, flags)?, soft_kills: Arc::new(soft_kills.into()) })
    }

    /// The next signal that the command has not had too.
    pub fn next(&self) -> Option<Received> {
        loop {
            let info = self.all.read_signal().ok()??;
            let number = info.ssi_signo as i32;
            // What the kernel sends is about us, or comes from the terminal to the whole group. But a terminal that
            // closes tells only its session's leader, and an alarm set before we started was meant for the command.
            let from_a_process = info.ssi_code <= 0 && info.ssi_pid != std::process::id();
            let ours_alone = number == libc::SIGALRM || number == libc::SIGHUP && getsid(None) == Ok(Pid::this());
            if number != libc::SIGCHLD && (from_a_process || ours_alone) {
                return Some(Received { number, sender: info.ssi_pid });
            }
        }
    }
}

/// nix has no real-time signals.
pub fn send(pid: u32, number: i32) {
    // SAFETY: it takes no pointer.
    unsafe { libc::kill(pid as libc::pid_t, number) };
}

pub fn die_of(number: i32) {
    // Our core file would overwrite the command's.
    let _ = nix::sys::prctl::set_dumpable(false);
    // SAFETY: it installs no handler, and the set is plain data that the first call fills in.
    unsafe {
        let mut only: libc::sigset_t = std::mem::zeroed();
        libc::sigemptyset(&mut only);
        libc::sigaddset(&mut only, number);
        libc::signal(number, libc::SIG_DFL);
        libc::raise(number);
        libc::sigprocmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
    }
}
