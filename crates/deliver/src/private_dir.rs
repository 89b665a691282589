//! A directory that nobody else can swap under us, and files that appear whole or not at all.

use nix::fcntl::OFlag;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

#[derive(Debug)]
pub struct PrivateDir {
    handle: File,
}

impl PrivateDir {
    /// Makes the last component if it is missing.
    pub fn create(path: &Path) -> io::Result<Self> {
        match DirBuilder::new().mode(0o700).create(path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => Self::open(path),
        }
    }

    /// Refuses a symbolic link, and a directory that another user has left open for us.
    pub fn open(path: &Path) -> io::Result<Self> {
        let handle = File::options().read(true).custom_flags((OFlag::O_PATH | OFlag::O_NOFOLLOW).bits()).open(path)?;
        let found = handle.metadata()?;
        // Some filesystems show one owner for everything. There, a closed directory that lets us in is ours.
        let user = nix::unistd::geteuid();
        let ours = found.uid() == user.as_raw() || !user.is_root() && found.mode() & 0o077 == 0;
        match found.file_type() {
            kind if kind.is_symlink() => Err(io::Error::other("it is a symbolic link")),
            kind if !kind.is_dir() => Err(io::Error::other("it is not a directory")),
            _ if !ours => Err(io::Error::other("it belongs to another user")),
            _ => Ok(Self { handle }),
        }
    }

    /// A path that stays with this directory whatever becomes of its name.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }
}

/// Replaces `path` with a file that only its owner can read.
pub fn write_whole(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    // Nodes share the directory, so a process id alone would not be unique.
    let unique = format!(".{}-{}.part", nix::unistd::gethostname()?.display(), std::process::id());
    let part = path.with_file_name(unique);
    let _ = fs::remove_file(&part);
    let mut file = BufWriter::new(File::options().write(true).create_new(true).mode(0o600).open(&part)?);
    fill(&mut file)
        // NFS reports a full disk only at the close.
        .and_then(|()| Ok(nix::unistd::close(file.into_inner()?)?))
        .and_then(|()| fs::rename(&part, path))
        .inspect_err(|_| drop(fs::remove_file(&part)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_in_the_directorys_place_is_refused() {
        let scratch = tempfile::tempdir().unwrap();
        let link = scratch.path().join("report");
        std::os::unix::fs::symlink(scratch.path(), &link).unwrap();
        assert_eq!(PrivateDir::create(&link).unwrap_err().to_string(), "it is a symbolic link");
    }

    #[test]
    fn a_failed_write_keeps_the_old_file_and_leaves_no_other() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("report.txt");
        write_whole(&path, |file| file.write_all(b"old")).unwrap();
        write_whole(&path, |file| file.write_all(b"ne").and(Err(io::Error::other("full")))).unwrap_err();
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
    }
}
