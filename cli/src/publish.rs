//! Leaves the report of `run` or `snap` in a directory.

use std::path::{Path, PathBuf};
use std::time::Duration;
use whyhung_deliver::report_directory as directory;
use whyhung_report::Report;
use whyhung_snapshot::{Snapshot, Time};

/// How long writing a report may take before its directory counts as dead.
const WRITE_LIMIT: Duration = Duration::from_secs(10);

/// Absolute, since a worker has another working directory.
pub fn report_directory(asked: Option<PathBuf>, pid: u32) -> PathBuf {
    let path = asked.unwrap_or_else(|| format!("whyhung-{pid}").into());
    std::path::absolute(&path).unwrap_or_else(|_| std::env::temp_dir().join(path))
}

pub struct Published {
    /// `None` if no directory could be written.
    pub directory: Option<PathBuf>,
    pub text: String,
    pub problems: Vec<String>,
}

/// Writes the report to `wanted`, or else to a temporary directory: the job's own may be what is full or dead.
///
/// `describe` makes the text to show, from the report and the directory that it is in.
pub fn publish(wanted: &Path, snapshots: Vec<Snapshot>, describe: fn(&Report, Option<&Path>) -> String) -> Published {
    let spare = std::env::temp_dir().join(format!("whyhung-{}-{}", std::process::id(), Time::now().0));
    let mut problems = Vec::new();
    for place in [wanted, &spare] {
        let write = || directory::publish(place, &snapshots).map(|report| describe(&report, Some(place)));
        match whyhung_worker::attempt(Default::default(), WRITE_LIMIT, write) {
            Ok(text) => return Published { directory: Some(place.to_owned()), text, problems },
            Err(why) => problems.push(format!("cannot write {}: {why}", place.display())),
        }
    }
    Published { directory: None, text: describe(&directory::build(snapshots.into_iter().map(Ok)), None), problems }
}
