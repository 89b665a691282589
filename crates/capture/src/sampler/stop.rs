//! Stopping threads for as long as it takes to copy their registers and stacks.
//!
//! A stop cuts short a `read` or `write` in progress, and no restart can repair that. It is the last resort, for a
//! process that is about to be killed outright or whose owner has asked for it.
//!
//! Each thread has a short-lived tracer thread of its own, which makes only ptrace and wait calls:
//!
//! - a tracer that blocked in any other call would keep its tracee stopped;
//! - one that never got its stop cannot detach, but its end does that;
//! - one with two tracees can deadlock with an `execve`, which holds the lock that seizing needs while it waits for
//!   the tracer to reap the other threads.

use super::thread::{Reader, Seen};
use crate::message::ThreadImage;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// The longest that a thread stays stopped, however long the copy takes.
const MAX_STOP: Duration = Duration::from_millis(100);

struct Stopped {
    /// In DWARF's order.
    registers: Vec<u64>,
    /// The call that it was in or had just made.
    syscall: Option<i64>,
    /// Dropping this lets the thread go on.
    _hold: mpsc::Sender<()>,
}

/// Fills in the registers and stack of each of `tids`, which are among `threads`.
pub fn complete(reader: &mut Reader<'_>, threads: &mut [(Seen, ThreadImage)], tids: &[u32], deadline: Instant) {
    each(tids, deadline, |tid, outcome| {
        let Some((seen, image)) = threads.iter_mut().find(|(_, image)| image.tid == tid) else { return };
        match outcome {
            Ok(stopped) => {
                image.stack = reader.copy_stack(whyhung_unwind::Registers::all(&stopped.registers).sp());
                image.registers = Some(stopped.registers.clone());
                seen.sample.syscall = seen.sample.syscall.or(stopped.syscall);
            }
            Err(error) => {
                let why = match error {
                    Errno::ETIMEDOUT => "it is busy in the kernel, or got no CPU",
                    Errno::EPERM => "a debugger may have it",
                    _ => error.desc(),
                };
                seen.sample.unsampled = Some(format!("it could be neither sampled nor stopped: {why}"));
            }
        }
    });
}

/// Calls `visit` while each thread is stopped, or with the reason why it is not. `ETIMEDOUT` means that it did not
/// leave the kernel, or get a CPU, by `deadline`.
fn each(tids: &[u32], deadline: Instant, mut visit: impl FnMut(u32, Result<Stopped, Errno>)) {
    let (sender, outcomes) = mpsc::channel();
    for &tid in tids {
        let sender = sender.clone();
        let tracer = std::thread::Builder::new().stack_size(64 << 10);
        let _ = tracer
            .spawn(move || trace(Pid::from_raw(tid as i32), deadline, |outcome| drop(sender.send((tid, outcome)))));
    }
    drop(sender);
    let mut waiting = tids.to_vec();
    // The channel closes when the last tracer has let go.
    while let Ok((tid, outcome)) =
        outcomes.recv_timeout((deadline + MAX_STOP).saturating_duration_since(Instant::now()))
    {
        waiting.retain(|other| *other != tid);
        visit(tid, outcome);
    }
    waiting.into_iter().for_each(|tid| visit(tid, Err(Errno::ETIMEDOUT)));
}

fn trace(tid: Pid, deadline: Instant, report: impl FnOnce(Result<Stopped, Errno>)) {
    let in_time = || if Instant::now() < deadline { Ok(()) } else { Err(Errno::ETIMEDOUT) };
    let stopped = in_time()
        .and_then(|()| ptrace::seize(tid, ptrace::Options::empty()))
        .and_then(|()| in_time())
        .and_then(|()| ptrace::interrupt(tid))
        .and_then(|()| wait_for_stop(tid, deadline))
        .and_then(|status| Ok((status, ptrace::getregs(tid)?)));
    let (status, at) = match stopped {
        Ok(stopped) => stopped,
        Err(error) => return report(Err(error)),
    };
    #[cfg(target_arch = "x86_64")]
    if status == (libc::PTRACE_EVENT_STOP << 8 | libc::SIGTRAP) {
        undo_interruption(tid, &at);
    }
    let ((hold, copied), (registers, syscall)) = (mpsc::channel(), registers_and_call(&at));
    report(Ok(Stopped { registers, syscall, _hold: hold }));
    let _ = copied.recv_timeout(MAX_STOP);
    // A stop that is no ptrace event is a signal on its way to the thread, which must still get it.
    let signal = if status >> 8 == 0 { status } else { 0 };
    // SAFETY: detaching reads no memory. It is called directly because nix has no real-time signals.
    unsafe { libc::ptrace(libc::PTRACE_DETACH, tid.as_raw(), 0usize, signal as usize) };
}

/// The stop is looked at and not consumed, so that the kernel still delivers its signal if we are killed. An exit
/// is never asked for: the status of the supervisor's own child is not ours to take.
fn wait_for_stop(tid: Pid, deadline: Instant) -> Result<i32, Errno> {
    let mut pause = Duration::from_micros(10);
    loop {
        let flags = libc::WSTOPPED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL | libc::__WNOTHREAD;
        // SAFETY: all zeros is a valid `siginfo_t`, and `waitid` fills in the fields that are read from it.
        let (result, pid, status) = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            (libc::waitid(libc::P_PID, tid.as_raw() as libc::id_t, &mut info, flags), info.si_pid(), info.si_status())
        };
        match (result, pid) {
            (0, 0) if Instant::now() >= deadline => return Err(Errno::ETIMEDOUT),
            (0, 0) => std::thread::sleep(pause),
            (0, _) => return Ok(status),
            _ => return Err(Errno::ESRCH),
        }
        pause = (pause * 2).min(Duration::from_millis(2));
    }
}

#[cfg(target_arch = "x86_64")]
fn registers_and_call(at: &libc::user_regs_struct) -> (Vec<u64>, Option<i64>) {
    let registers = vec![
        at.rax, at.rdx, at.rcx, at.rbx, at.rsi, at.rdi, at.rbp, at.rsp, at.r8, at.r9, at.r10, at.r11, at.r12, at.r13,
        at.r14, at.r15, at.rip,
    ];
    (registers, Some(at.orig_rax as i64).filter(|number| *number >= 0))
}

/// The kernel forgets the call, and its first argument, before a thread stops.
#[cfg(target_arch = "aarch64")]
fn registers_and_call(at: &libc::user_regs_struct) -> (Vec<u64>, Option<i64>) {
    ([&at.regs[..], &[at.sp, at.pc]].concat(), None)
}

/// A thread that was running may have entered a call just before the stop, and some calls fail with EINTR after any
/// stop. They have done nothing by then, so they are marked as the kernel marks `poll`: to be made again, unless a
/// signal handler runs first.
#[cfg(target_arch = "x86_64")]
fn undo_interruption(tid: Pid, at: &libc::user_regs_struct) {
    const ERESTARTNOHAND: i64 = 514;
    const USER_64_BIT_CODE: u64 = 0x33;
    #[rustfmt::skip]
    const REPEATABLE: [i64; 20] = {
        use libc::*;
        [
            SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_rt_sigtimedwait, SYS_semop, SYS_semtimedop,
            SYS_io_getevents, SYS_io_uring_enter, SYS_accept, SYS_accept4, SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmsg,
            SYS_recvmmsg, SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_sendmmsg,
        ]
    };
    if at.cs == USER_64_BIT_CODE
        && at.rax as i64 == -i64::from(libc::EINTR)
        && REPEATABLE.contains(&(at.orig_rax as i64))
    {
        let _ = ptrace::write_user(tid, std::mem::offset_of!(libc::user_regs_struct, rax) as _, -ERESTARTNOHAND);
    }
}
