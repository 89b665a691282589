//! The directory that an array's tasks share.

use crate::PrivateDir;
use nix::fcntl::OFlag;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use whyhung_report::Verdict;
use whyhung_snapshot::text::plain;

/// Past this many reports of one class, a task gets only its line.
pub const REPORTS_PER_CLASS: usize = 20;
pub const INDEX: &str = "tasks.txt";

/// Adds a task's verdict to the array's index, and says whether the task gets a report of its own.
///
/// Many filesystems have no locks across nodes. So each task appends first, and then counts who came before it.
pub fn admit(array: &PrivateDir, task: &str, verdict: &Verdict) -> io::Result<bool> {
    Ok(admits(&extend_index(&array.join(INDEX), &line(task, verdict), u64::MAX)?, task, verdict))
}

/// Appends `line`, and returns up to `most` bytes from the index's start. A link in the index's place is refused.
pub fn extend_index(path: &Path, line: &str, most: u64) -> io::Result<String> {
    let open = |options: &mut OpenOptions| options.mode(0o600).custom_flags(OFlag::O_NOFOLLOW.bits()).open(path);
    open(File::options().append(true).create(true))?.write_all(line.as_bytes())?;
    // Opened anew, since only then does NFS show what other nodes have added.
    let mut index = Vec::new();
    open(File::options().read(true))?.take(most).read_to_end(&mut index)?;
    Ok(String::from_utf8_lossy(&index).into_owned())
}

pub fn line(task: &str, verdict: &Verdict) -> String {
    format!("{task}\t{}\t{}\n", verdict.class, plain(&verdict.summary))
}

/// Whether few enough tasks of this class come before `task` in `index`.
pub fn admits(index: &str, task: &str, verdict: &Verdict) -> bool {
    let alike = index.lines().filter_map(|line| {
        let mut fields = line.split('\t');
        fields.next().filter(|_| fields.next() == Some(verdict.class.name()))
    });
    alike.take_while(|earlier| *earlier != task).count() < REPORTS_PER_CLASS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_grows_but_never_through_a_link() {
        let dir = tempfile::tempdir().unwrap();
        let (index, link) = (dir.path().join("index"), dir.path().join("link"));
        assert_eq!(extend_index(&index, "one\n", 100).unwrap(), "one\n");
        assert_eq!(extend_index(&index, "two\n", 6).unwrap(), "one\ntw");
        std::os::unix::fs::symlink(&index, &link).unwrap();
        assert!(extend_index(&link, "three\n", 100).is_err());
        assert_eq!(std::fs::read_to_string(index).unwrap(), "one\ntwo\n");
    }
}
