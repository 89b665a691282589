//! What a process has open, and what its blocked threads wait for.
//!
//! All of it is found without touching the file in question, since that is what may be dead.

mod descriptors;
mod details;
mod futex;
pub mod mounts;
mod paths;
mod rank;
mod socket_monitor;
mod sockets;
mod waits;

pub use details::details;

use crate::kernel_file::{Directory, number};
use crate::maps::Maps;
use crate::message::{FoundWait, Image, ThreadImage, Waits};
use crate::patience::{Resource, patiently};
use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use whyhung_snapshot::{Mount, Wait};

/// A process in one round.
pub struct Subject<'a> {
    pub image: &'a Image,
    /// From the ids that the process knows its threads by to the node's.
    pub tids: &'a HashMap<u32, u32>,
    pub bytes: &'a [u8],
    pub memory: Option<&'a Arc<File>>,
    pub maps: Option<&'a Maps>,
}

impl Subject<'_> {
    /// Up to `length` bytes, from the copy of the thread's stack if they are in it.
    pub fn read(&self, thread: &ThreadImage, address: u64, length: usize) -> Option<Vec<u8>> {
        let copied = || {
            self.bytes.get(thread.stack.1.clone())?.get(address.checked_sub(thread.stack.0)? as usize..)?.get(..length)
        };
        copied().map(Vec::from).or_else(|| self.read_live(address, length))
    }

    pub fn read_live(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        read_patiently(self.memory?, Resource::Process { pid: self.image.pid }, address, length).ok()
    }

    pub fn blocked_signals(&self, tid: u32) -> Option<u64> {
        let text = self.patiently(move |files| files.head(&format!("task/{tid}/stat"))).ok()?;
        Some(crate::sampler::stat::parse(&text)?.blocked_signals)
    }

    fn array<const N: usize>(&self, thread: &ThreadImage, address: u64) -> Option<[u8; N]> {
        self.read(thread, address, N)?.try_into().ok()
    }

    /// Reads from the process's directory what may block on one of its locks.
    fn patiently<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Directory) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let tid = self.image.live_tid;
        patiently(Resource::Process { pid: self.image.pid }, move || read(&Directory::of_process(tid)?))
    }
}

/// Up to `length` bytes of a file, or of a process's memory.
pub fn read_patiently(file: &Arc<File>, resource: Resource, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    // A large read from a slow filesystem would look blocked.
    const PIECE: usize = 2 << 20;
    let mut bytes = Vec::new();
    while bytes.len() < length {
        let (file, filled) = (file.clone(), bytes.len());
        let wanted = PIECE.min(length - filled);
        bytes = patiently(resource, move || {
            bytes.resize(filled + wanted, 0);
            let more = file.read_at(&mut bytes[filled..], offset.saturating_add(filled as u64))?;
            bytes.truncate(filled + more);
            Ok(bytes)
        })?;
        if bytes.len() < filled + wanted {
            break;
        }
    }
    Ok(bytes)
}

/// The kernel's tables that many processes share, each read when it is first needed.
#[derive(Default)]
pub struct Tables {
    sockets: sockets::Tables,
    locks: OnceCell<String>,
    /// A mount's id is unique on the node, whatever its namespace.
    mounts: HashMap<u32, Option<Mount>>,
    /// How many bytes of command lines and open files have been listed.
    detail_bytes: usize,
}

impl Tables {
    /// The mount of the descriptor that `fdinfo` describes.
    fn mount_of(&mut self, tid: u32, fdinfo: &str) -> Option<Mount> {
        let id = number(fdinfo, "mnt_id")?;
        if !self.mounts.contains_key(&id) {
            let listed = mounts::parse(&Directory::of_process(tid).ok()?.text("mountinfo").ok()?);
            self.mounts.extend(listed.into_iter().map(|entry| (entry.id, Some(entry.mount))));
        }
        self.mounts.entry(id).or_default().clone()
    }
}

/// What is looked up once for all of a process's threads.
struct Finder<'a> {
    subject: &'a Subject<'a>,
    files: Directory,
    tables: &'a mut Tables,
    mounts: OnceCell<Vec<mounts::Entry>>,
}

fn find(
    subject: &Subject<'_>,
    tables: &mut Tables,
    wait: impl Fn(&mut Finder<'_>, &ThreadImage) -> Option<FoundWait>,
) -> Waits {
    let Image { pid, live_tid, round, threads, .. } = subject.image;
    let mut found = Waits { pid: *pid, round: *round, threads: Vec::new() };
    if let Ok(files) = Directory::of_process(*live_tid) {
        let mut finder = Finder { subject, files, tables, mounts: OnceCell::new() };
        found.threads.extend(threads.iter().filter_map(|thread| Some((thread.tid, wait(&mut finder, thread)?))));
    }
    found
}

pub fn waits(subject: &Subject<'_>, tables: &mut Tables) -> Waits {
    find(subject, tables, |finder, thread| finder.wait(thread))
}

/// Only the waits on files.
pub fn file_waits(subject: &Subject<'_>) -> Waits {
    let on_file = |found: &FoundWait| matches!(found.wait, Wait::File { .. } | Wait::FileLock { .. });
    find(subject, &mut Tables::default(), |finder, thread| finder.wait_on_descriptor_or_path(thread).filter(on_file))
}
