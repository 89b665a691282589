//! The directory that an array's tasks share.

use crate::PrivateDir;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use whyhung_report::Verdict;
use whyhung_snapshot::text::plain;

/// Past this many reports of one class, a task gets only its line.
pub const REPORTS_PER_CLASS: usize = 20;
const INDEX: &str = "tasks.txt";

/// Adds a task's verdict to the array's index, and says whether the task gets a report of its own.
///
/// Many filesystems have no locks across nodes. So each task appends first, and then counts who came before it.
pub fn admit(array: &PrivateDir, task: &str, verdict: &Verdict) -> io::Result<bool> {
    let path = array.join(INDEX);
    File::options().append(true).create(true).mode(0o600).open(&path)?.write_all(line(task, verdict).as_bytes())?;
    let mut index = Vec::new();
    File::open(&path)?.read_to_end(&mut index)?;
    Ok(admits(&String::from_utf8_lossy(&index), task, verdict))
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
