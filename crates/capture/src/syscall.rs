//! System calls, as `/proc/PID/syscall` shows them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    pub number: i64,
    pub arguments: [u64; 6],
}

/// Where a blocked thread entered the kernel. A fault or a stop has no call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub call: Option<Call>,
    pub sp: u64,
    pub pc: u64,
}

/// `None` for a thread that is running.
pub fn parse(text: &str) -> Option<Entry> {
    let mut words = text.split_ascii_whitespace();
    let number: i64 = words.next()?.parse().ok()?;
    let mut next = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let call = match number {
        0.. => Some(Call { number, arguments: [next()?, next()?, next()?, next()?, next()?, next()?] }),
        _ => None,
    };
    Some(Entry { call, sp: next()?, pc: next()? })
}

/// The C library's constants, with a number for every call that is named here.
#[allow(non_upper_case_globals)]
pub mod numbers {
    pub use libc::*;

    /// Newer architectures have no number for the older calls, so each gets one that no thread shows.
    #[cfg(target_arch = "aarch64")]
    macro_rules! absent {
        () => {};
        ($first:ident $($rest:ident)*) => {
            pub const $first: i64 = -([stringify!($first) $(, stringify!($rest))*].len() as i64);
            absent!($($rest)*);
        };
    }
    #[cfg(target_arch = "aarch64")]
    absent! {
        SYS_access SYS_chmod SYS_chown SYS_creat SYS_dup2 SYS_epoll_wait SYS_fork SYS_getdents SYS_lchown SYS_link
        SYS_lstat SYS_mkdir SYS_open SYS_pause SYS_poll SYS_readlink SYS_rename SYS_rmdir SYS_select SYS_stat
        SYS_symlink SYS_unlink SYS_vfork
    }
    #[cfg(target_arch = "aarch64")]
    pub const SYS_renameat: i64 = 38;
    #[cfg(target_arch = "aarch64")]
    pub const SYS_sync_file_range: i64 = 84;
}

macro_rules! named {
    ($($constant:ident)*) => { &[$((numbers::$constant, stringify!($constant))),*] };
}

/// The calls in which a thread can spend a while.
const NAMES: &[(i64, &str)] = named! {
    SYS_futex SYS_read SYS_poll SYS_epoll_wait SYS_clock_nanosleep SYS_pause SYS_wait4 SYS_write SYS_accept SYS_accept4
    SYS_access SYS_brk SYS_chdir SYS_chmod SYS_chown SYS_clone SYS_clone3 SYS_close SYS_close_range SYS_connect
    SYS_copy_file_range SYS_creat SYS_dup2 SYS_dup3 SYS_epoll_pwait SYS_epoll_pwait2 SYS_execve SYS_execveat SYS_exit
    SYS_exit_group SYS_faccessat SYS_faccessat2 SYS_fadvise64 SYS_fallocate SYS_fchdir SYS_fchmod SYS_fchmodat SYS_fchown
    SYS_fchownat SYS_fcntl SYS_fdatasync SYS_fgetxattr SYS_flock SYS_fork SYS_fstat SYS_fstatfs SYS_fsync SYS_ftruncate
    SYS_futex_waitv SYS_getdents SYS_getdents64 SYS_getrandom SYS_getxattr SYS_io_getevents SYS_io_submit
    SYS_io_uring_enter SYS_ioctl SYS_lchown SYS_lgetxattr SYS_link SYS_linkat SYS_listxattr SYS_lseek SYS_lstat
    SYS_madvise SYS_mbind SYS_membarrier SYS_migrate_pages SYS_mkdir SYS_mkdirat SYS_mlock SYS_mlockall SYS_mmap
    SYS_mount SYS_move_pages SYS_mprotect SYS_mq_timedreceive SYS_mq_timedsend SYS_mremap SYS_msgrcv SYS_msgsnd SYS_msync
    SYS_munmap SYS_nanosleep SYS_newfstatat SYS_open SYS_openat SYS_openat2 SYS_ppoll SYS_pread64 SYS_preadv SYS_preadv2
    SYS_process_vm_readv SYS_process_vm_writev SYS_pselect6 SYS_ptrace SYS_pwrite64 SYS_pwritev SYS_pwritev2
    SYS_readahead SYS_readlink SYS_readlinkat SYS_readv SYS_recvfrom SYS_recvmmsg SYS_recvmsg SYS_rename SYS_renameat
    SYS_renameat2 SYS_restart_syscall SYS_rmdir SYS_rt_sigprocmask SYS_rt_sigsuspend SYS_rt_sigtimedwait
    SYS_sched_setaffinity SYS_sched_yield SYS_select SYS_semop SYS_semtimedop SYS_sendfile SYS_sendmmsg SYS_sendmsg
    SYS_sendto SYS_setxattr SYS_splice SYS_stat SYS_statfs SYS_statx SYS_symlink SYS_symlinkat SYS_sync
    SYS_sync_file_range SYS_syncfs SYS_tee SYS_tgkill SYS_truncate SYS_umount2 SYS_unlink SYS_unlinkat SYS_utimensat
    SYS_vfork SYS_vmsplice SYS_waitid SYS_writev
};

pub fn name(number: i64) -> String {
    match NAMES.iter().find(|(known, _)| *known == number) {
        Some((_, constant)) => constant["SYS_".len()..].to_owned(),
        None => format!("syscall_{number}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_three_forms_are_told_apart() {
        assert_eq!(parse("running\n"), None);
        assert_eq!(parse("-1 0x10 0x20\n"), Some(Entry { call: None, sp: 16, pc: 32 }));
        let call = parse(&format!("{} 0x1 0x2 0x3 0x4 0x5 0x6 0x10 0x20\n", libc::SYS_futex)).unwrap().call.unwrap();
        assert_eq!((name(call.number), call.arguments), ("futex".into(), [1, 2, 3, 4, 5, 6]));
    }
}
