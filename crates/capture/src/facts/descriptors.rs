//! Waits on an open file, pipe, terminal, socket or lock.

use super::details::attributes;
use super::{Finder, mounts};
use crate::kernel_file::Directory;
use crate::message::{FoundWait, ThreadImage};
use crate::patience::{Resource, patiently};
use whyhung_snapshot::{State, Wait};

impl Finder<'_> {
    pub(super) fn fdinfo(&self, fd: u32) -> String {
        self.subject.patiently(move |files| files.head(&format!("fdinfo/{fd}"))).unwrap_or_default()
    }

    fn name_of(&self, fd: u32) -> Option<String> {
        let link = self.subject.patiently(move |files| files.link(&format!("fd/{fd}"))).ok()?;
        Some(link.to_string_lossy().into_owned())
    }

    pub(super) fn mounts(&self) -> &[mounts::Entry] {
        self.mounts.get_or_init(|| mounts::parse(&self.files.text("mountinfo").unwrap_or_default()))
    }

    pub(super) fn descriptor(&mut self, thread: &ThreadImage, fd: u32, writing: bool) -> Option<FoundWait> {
        let name = self.name_of(fd)?;
        if let Some(inode) = name.strip_prefix("socket:[").and_then(|rest| rest.strip_suffix(']')?.parse().ok()) {
            return Some(self.tables.sockets.wait(&self.files, fd, inode));
        }
        if name.starts_with("/dev/pts/") || name.starts_with("/dev/tty") || name == "/dev/console" {
            return Some(Wait::Terminal { fd, writing }.into());
        }
        let info = if name.starts_with('/') { self.fdinfo(fd) } else { String::new() };
        let is_fifo = || {
            let found = attributes(self.subject.image.live_tid, fd, &info);
            found.is_ok_and(|file| u32::from(file.stx_mode) & libc::S_IFMT == libc::S_IFIFO)
        };
        if name.starts_with("pipe:[") || !info.is_empty() && thread.state == Some(State::Sleeping) && is_fifo() {
            return Some(FoundWait { other_end: Some(name), ..Wait::Pipe { fd, writing, peers: Vec::new() }.into() });
        }
        Some(
            Wait::File {
                fd: Some(fd),
                mount: self.tables.mount_of(self.subject.image.live_tid, &info),
                path: Some(name),
            }
            .into(),
        )
    }

    /// A copy between two descriptors waits for the one that can make it wait, if only one can.
    pub(super) fn either_descriptor(&mut self, thread: &ThreadImage, from: u32, to: u32) -> Option<FoundWait> {
        self.descriptor(thread, from, false).filter(can_wait).xor(self.descriptor(thread, to, true).filter(can_wait))
    }

    pub(super) fn lock(&mut self, fd: u32) -> Option<Wait> {
        let path = self.name_of(fd)?;
        let inode = attributes(self.subject.image.live_tid, fd, &self.fdinfo(fd)).ok().map(|file| file.stx_ino);
        let read = || patiently(Resource::Process { pid: 0 }, || Directory::open("/proc".as_ref())?.text("locks"));
        let locks = self.tables.locks.get_or_init(|| read().unwrap_or_default());
        let user = |pid| crate::owner_of(pid).ok().map(|user| user.uid);
        let pid = self.subject.image.pid;
        let holder = inode
            .and_then(|inode| holder_in(locks, pid, inode))
            .filter(|holder| user(*holder).is_some_and(|uid| user(pid) == Some(uid)));
        Some(Wait::FileLock { path, holder })
    }
}

/// Whether it is on anything but a local filesystem.
pub(super) fn can_wait(found: &FoundWait) -> bool {
    !matches!(&found.wait, Wait::File { mount: Some(mount), .. } if mounts::is_local(mount))
}

/// In `/proc/locks`, each lock is followed by those who wait for it, marked with an arrow.
fn holder_in(locks: &str, waiter: u32, inode: u64) -> Option<u32> {
    let (mut holder, inode) = (None, format!(":{inode}"));
    for line in locks.lines() {
        let mut words = line.split_ascii_whitespace().rev().skip(2);
        let (Some(file), Some(pid)) = (words.next(), words.next()) else { continue };
        // A lock that belongs to an open file, not a process, shows -1.
        let pid = pid.parse::<u32>().ok();
        if !line.contains("->") {
            holder = pid;
        } else if file.ends_with(&inode) && pid.is_none_or(|pid| pid == waiter) {
            return holder;
        }
    }
    None
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_holder_is_the_lock_above_the_waiter() {
        let locks = "1: POSIX  ADVISORY  WRITE 10 fe:00:55 0 9\n2: POSIX  ADVISORY  WRITE 11 fe:00:55 10 EOF\n\
                     2: -> POSIX  ADVISORY  WRITE 12 fe:00:55 10 EOF\n2:  -> POSIX  ADVISORY  WRITE 13 fe:00:55 10 EOF\n";
        assert_eq!([13, 14].map(|waiter| super::holder_in(locks, waiter, 55)), [Some(11), None]);
    }
}
