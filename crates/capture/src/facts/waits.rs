//! From a system call and its arguments to what the thread waits for.
#![allow(non_upper_case_globals)]

use super::Finder;
use super::descriptors::can_wait;
use crate::message::{FoundWait, ThreadImage};
use crate::syscall::Call;
use crate::syscall::numbers::*;
use whyhung_snapshot::{State, Wait};

impl Finder<'_> {
    pub(super) fn wait(&mut self, thread: &ThreadImage) -> Option<FoundWait> {
        if !matches!(thread.state, Some(State::Sleeping | State::Uninterruptible)) {
            return None;
        }
        let Some(Call { number, arguments: [a, b, c, d, e, _] }) = thread.entry?.call else {
            return self.fault_on_code(thread).map(Into::into);
        };
        let child = |pid: u64| Wait::Child { pid: u32::try_from(pid as i32).ok().filter(|pid| *pid > 0) };
        let milliseconds = |timeout: u64| u64::try_from(timeout as i32).ok();
        let nanoseconds_at = |address| self.duration_ms(thread, address, 1_000_000);
        match number {
            SYS_futex => self.futex(thread, a, b as i32, c as u32, d != 0).map(Into::into),
            SYS_wait4 => Some(child(a).into()),
            SYS_waitid => Some(child(if a as idtype_t == P_PID { b } else { 0 }).into()),
            SYS_nanosleep => Some(Wait::Sleep { requested_ms: nanoseconds_at(a) }.into()),
            SYS_clock_nanosleep if b as i32 & TIMER_ABSTIME == 0 => {
                Some(Wait::Sleep { requested_ms: nanoseconds_at(c) }.into())
            }
            SYS_clock_nanosleep => {
                let clock =
                    [CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME].into_iter().find(|clock| *clock == a as i32);
                let now =
                    clock.and_then(|clock| nix::time::clock_gettime(clock.into()).ok()).map(std::time::Duration::from);
                let left = nanoseconds_at(c).zip(now).map(|(end, now)| end.saturating_sub(now.as_millis() as u64));
                Some(FoundWait { remaining: true, ..Wait::Sleep { requested_ms: left }.into() })
            }
            // Without descriptors or a timeout, it is how some architectures spell `pause`.
            SYS_ppoll if b == 0 && c == 0 => None,
            SYS_poll => Some(self.poll(thread, a, b, milliseconds(c))),
            SYS_ppoll => Some(self.poll(thread, a, b, nanoseconds_at(c))),
            SYS_select => Some(self.select(thread, a as u32, [b, c, d], self.duration_ms(thread, e, 1000))),
            SYS_pselect6 => Some(self.select(thread, a as u32, [b, c, d], nanoseconds_at(e))),
            SYS_epoll_wait | SYS_epoll_pwait => Some(self.epoll(thread, a as u32, milliseconds(d))),
            SYS_epoll_pwait2 => Some(self.epoll(thread, a as u32, nanoseconds_at(d))),
            _ => self.wait_on_descriptor_or_path(thread),
        }
    }

    pub(super) fn wait_on_descriptor_or_path(&mut self, thread: &ThreadImage) -> Option<FoundWait> {
        let Call { number, arguments: [a, b, c, d, e, _] } = thread.entry?.call?;
        let may_be_a_lock = thread.state == Some(State::Sleeping);
        match number {
            SYS_flock if may_be_a_lock => self.lock(a as u32).map(Into::into),
            SYS_fcntl if may_be_a_lock && matches!(b as i32, F_SETLKW | F_OFD_SETLKW) => {
                self.lock(a as u32).map(Into::into)
            }
            SYS_write | SYS_writev | SYS_pwrite64 | SYS_pwritev | SYS_pwritev2 | SYS_sendto | SYS_sendmsg
            | SYS_sendmmsg | SYS_connect => self.descriptor(thread, a as u32, true),
            SYS_read | SYS_readv | SYS_pread64 | SYS_preadv | SYS_preadv2 | SYS_recvfrom | SYS_recvmsg
            | SYS_recvmmsg | SYS_accept | SYS_accept4 | SYS_ioctl | SYS_fstat | SYS_fstatfs | SYS_fsync
            | SYS_fdatasync | SYS_syncfs | SYS_sync_file_range | SYS_ftruncate | SYS_fallocate | SYS_lseek
            | SYS_getdents | SYS_getdents64 | SYS_fchmod | SYS_fchown | SYS_fchdir | SYS_fgetxattr | SYS_flock
            | SYS_fcntl | SYS_readahead | SYS_fadvise64 => self.descriptor(thread, a as u32, false),
            SYS_mmap if d as i32 & MAP_ANONYMOUS == 0 => self.descriptor(thread, e as u32, false),
            SYS_sendfile => self.either_descriptor(thread, b as u32, a as u32),
            SYS_splice | SYS_copy_file_range => self.either_descriptor(thread, a as u32, c as u32),
            // The descriptor has left the table by the time that its file is flushed.
            SYS_close => Some(Wait::File { fd: Some(a as u32), path: None, mount: None }.into()),
            SYS_open | SYS_creat | SYS_stat | SYS_lstat | SYS_statfs | SYS_access | SYS_chdir | SYS_mkdir
            | SYS_rmdir | SYS_unlink | SYS_rename | SYS_link | SYS_readlink | SYS_chmod | SYS_chown | SYS_lchown
            | SYS_truncate | SYS_getxattr | SYS_lgetxattr | SYS_listxattr | SYS_setxattr => {
                self.path(thread, AT_FDCWD, a)
            }
            SYS_execve => self.program(thread, AT_FDCWD, a),
            SYS_execveat => self.program(thread, a as i32, b),
            SYS_symlink => self.path(thread, AT_FDCWD, b),
            SYS_openat | SYS_openat2 | SYS_newfstatat | SYS_statx | SYS_faccessat | SYS_faccessat2 | SYS_mkdirat
            | SYS_unlinkat | SYS_renameat | SYS_renameat2 | SYS_linkat | SYS_readlinkat | SYS_fchmodat
            | SYS_fchownat | SYS_utimensat => self.path(thread, a as i32, b),
            SYS_symlinkat => self.path(thread, b as i32, c),
            _ => None,
        }
    }

    /// `execve` also flushes the files that it closes, so a program on a local disk is not what it waits for. By then
    /// the memory that held the program's path is gone.
    fn program(&mut self, thread: &ThreadImage, directory: i32, path: u64) -> Option<FoundWait> {
        let found = self.path(thread, directory, path)?;
        (matches!(found.wait, Wait::File { path: Some(_), .. }) && can_wait(&found)).then_some(found)
    }

    /// A `timespec` or `timeval`, whose second field has `per_ms` units in a millisecond.
    fn duration_ms(&self, thread: &ThreadImage, address: u64, per_ms: u64) -> Option<u64> {
        let both = u128::from_le_bytes((address != 0).then(|| self.subject.array(thread, address))??);
        (both as u64).checked_mul(1000)?.checked_add((both >> 64) as u64 / per_ms)
    }

    fn poll(&mut self, thread: &ThreadImage, address: u64, count: u64, timeout_ms: Option<u64>) -> FoundWait {
        if count as u32 == 0 {
            return Wait::Sleep { requested_ms: timeout_ms }.into();
        }
        let only = (count as u32 == 1).then(|| self.subject.array(thread, address)).flatten().map(u64::from_le_bytes);
        self.polling(thread, only.map(|entry| (entry as u32, (entry >> 32) as i16 & POLLIN == 0)), timeout_ms)
    }

    fn select(&mut self, thread: &ThreadImage, count: u32, sets: [u64; 3], timeout_ms: Option<u64>) -> FoundWait {
        if count == 0 {
            return Wait::Sleep { requested_ms: timeout_ms }.into();
        }
        let count = count.min(1 << 16) as usize;
        let mut watched = Vec::new();
        for (set, writing) in [(sets[0], false), (sets[1], true)].into_iter().filter(|(set, _)| *set != 0) {
            let bits = self.subject.read(thread, set, count.div_ceil(8)).unwrap_or_default();
            let is_set = |fd: &usize| bits.get(fd / 8).is_some_and(|byte| byte >> (fd % 8) & 1 == 1);
            watched.extend((0..count).filter(is_set).take(2).map(|fd| (fd as u32, writing)));
        }
        self.polling(thread, watched.pop().filter(|_| watched.is_empty()), timeout_ms)
    }

    fn epoll(&mut self, thread: &ThreadImage, fd: u32, timeout_ms: Option<u64>) -> FoundWait {
        let info = self.fdinfo(fd);
        let mut watched = info.lines().filter_map(|line| {
            let mut words = line.strip_prefix("tfd:")?.split_ascii_whitespace();
            Some((words.next()?.parse().ok()?, i32::from_str_radix(words.nth(1)?, 16).ok()? & EPOLLIN == 0))
        });
        let only = watched.next().filter(|_| watched.next().is_none());
        self.polling(thread, only, timeout_ms)
    }

    fn polling(&mut self, thread: &ThreadImage, only: Option<(u32, bool)>, timeout_ms: Option<u64>) -> FoundWait {
        let found = only.and_then(|(fd, writing)| self.descriptor(thread, fd, writing));
        let (on_only, other_end) = found.map(|found| (Box::new(found.wait), found.other_end)).unzip();
        FoundWait { other_end: other_end.flatten(), ..Wait::Poll { timeout_ms, on_only }.into() }
    }
}
