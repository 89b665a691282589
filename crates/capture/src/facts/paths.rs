//! Waits on a path, or on a page of a mapped file.

use super::{Finder, mounts};
use crate::message::{FoundWait, ThreadImage};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use whyhung_snapshot::{Mount, Wait};

const MAX_LINKS: usize = 16;

impl Finder<'_> {
    pub(super) fn path(&mut self, thread: &ThreadImage, directory: i32, address: u64) -> Option<FoundWait> {
        let bytes =
            if address == 0 { Some(vec![0]) } else { self.subject.read(thread, address, libc::PATH_MAX as usize) };
        let Some(name) = bytes.as_ref().and_then(|bytes| Some(&bytes[..bytes.iter().position(|&byte| byte == 0)?]))
        else {
            return Some(Wait::File { fd: None, path: None, mount: None }.into());
        };
        if name.is_empty() && directory >= 0 {
            return self.descriptor(thread, directory as u32, false);
        }
        let mut path = PathBuf::from(OsStr::from_bytes(name));
        if path.is_relative() {
            let link = if directory == libc::AT_FDCWD { "cwd".to_owned() } else { format!("fd/{directory}") };
            path = self.as_it_sees(&self.subject.patiently(move |files| files.link(&link)).ok()?).join(path);
        }
        Some(self.on_path(&path).into())
    }

    /// A fault shows no address. It is known only when the page that the thread is about to run is the missing one.
    pub(super) fn fault_on_code(&self, thread: &ThreadImage) -> Option<Wait> {
        let (maps, pc) = (self.subject.maps?, thread.entry?.pc);
        let mapping = maps.at(pc).filter(|mapping| mapping.file.inode != 0)?;
        let page = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).ok()?? as u64;
        let present = self.subject.patiently(move |files| {
            let mut entry = [0; 8];
            files.file("pagemap")?.read_exact_at(&mut entry, pc / page * 8)?;
            Ok(u64::from_le_bytes(entry) >> 63 == 1)
        });
        (!present.ok()?).then(|| self.on_path(&self.as_it_sees(maps.path(mapping))))
    }

    /// The kernel shows us the paths of a process in a `chroot` from our own root.
    fn as_it_sees(&self, path: &Path) -> PathBuf {
        let root = self.subject.patiently(|files| files.link("root")).unwrap_or_default();
        Path::new("/").join(path.strip_prefix(root).unwrap_or(path))
    }

    fn on_path(&self, path: &Path) -> Wait {
        let shown = path.components().collect::<PathBuf>().to_string_lossy().into_owned();
        Wait::File { fd: None, mount: self.mount_of(path), path: Some(shown) }
    }

    /// Follows symbolic links while the path is on local filesystems, and goes by its text from there on.
    fn mount_of(&self, path: &Path) -> Option<Mount> {
        let (mut reached, mut ahead, mut links) = (PathBuf::new(), path.to_owned(), 0);
        while let Some(next) = ahead.components().next() {
            let mut rest: PathBuf = ahead.components().skip(1).collect();
            match next {
                Component::ParentDir => drop(reached.pop()),
                Component::CurDir => {}
                _ => reached.push(next),
            }
            if links < MAX_LINKS && mounts::is_local(&mounts::holding(self.mounts(), &reached)?.mount) {
                let inside = format!("root{}", reached.to_string_lossy());
                if let Ok(target) = self.subject.patiently(move |files| files.link(&inside)) {
                    reached.pop();
                    (rest, links) = (target.join(rest), links + 1);
                }
            }
            ahead = rest;
        }
        Some(mounts::holding(self.mounts(), &reached)?.mount.clone())
    }
}
