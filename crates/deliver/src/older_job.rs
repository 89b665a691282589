//! What an older job with the same id has left in a report directory.
//!
//! Ids repeat after a reset of the scheduler, and between clusters that share a filesystem. The older job's files move
//! to a subdirectory, one at a time: other nodes may be adding the new job's at the same moment.

use crate::report_directory::{self, CLAIM, Loose, NAMES, YAML};
use crate::{PrivateDir, array};
use std::path::Path;
use std::time::Duration;
use std::{fs, io};
use whyhung_snapshot::Time;

/// How far a node's clock may be behind the scheduler's.
const NODE_SKEW: Duration = Duration::from_secs(2);
/// The same for a file server, whose clock nothing keeps in step.
const SERVER_SKEW: Duration = Duration::from_secs(120);

/// The subdirectory for what is older than a job that began at `began`.
pub fn directory_name(began: Time) -> String {
    format!("before-{began}").replace(':', "")
}

/// Whether a file with this time of modification is older than a job that began at `began`.
pub fn is_older_file(modified: Time, began: Time) -> bool {
    began.since(modified) > SERVER_SKEW
}

/// The names in `dir` that are ours, and older than a job that began at `began`.
pub fn files(dir: &Path, began: Time) -> io::Result<Vec<String>> {
    let modified = |name: &str| fs::symlink_metadata(dir.join(name)).and_then(|file| file.modified()).map(Time::from);
    let is_older_by_date = |name: &str| modified(name).is_ok_and(|modified| is_older_file(modified, began));
    // A report says when it was taken, but is read only if its date gives a reason to.
    let report_taken = match modified(YAML) {
        Ok(modified) if modified < began => report_directory::stored_report(dir).and_then(|report| report.taken),
        _ => None,
    };
    let mut older = Vec::new();
    for entry in fs::read_dir(dir)? {
        let Ok(name) = entry?.file_name().into_string() else { continue };
        let is_report = NAMES.contains(&name.as_str());
        let taken = if is_report { report_taken } else { Loose::from_file_name(&name).map(|loose| loose.taken) };
        let is_ours = is_report || name == CLAIM || name == array::INDEX || name.starts_with("task-");
        let is_older = match taken {
            Some(taken) => began.since(taken) > NODE_SKEW,
            None => is_ours && is_older_by_date(&name),
        };
        if is_older {
            older.push(name);
        }
    }
    Ok(older)
}

/// Moves those files out of the way, and says so in syslog.
pub fn set_aside(dir: &PrivateDir, job: &str, began: Time) -> io::Result<()> {
    let older = files(&dir.path(), began)?;
    if older.is_empty() {
        return Ok(());
    }
    let aside = PrivateDir::create(&dir.join(&directory_name(began)))?;
    // A name that is there already has been moved by another node, and now belongs to the new job.
    for name in older.iter().filter(|name| !aside.join(name).exists()) {
        match fs::rename(dir.join(name), aside.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    crate::syslog::set_aside(job, &fs::read_link(aside.path())?);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::SystemTime;
    use whyhung_snapshot::{Job, Snapshot};

    const DAY: Duration = Duration::from_secs(86400);

    fn snapshot(node: &str, taken: SystemTime, elapsed: Duration) -> Snapshot {
        let job = Job { elapsed_s: Some(elapsed.as_secs()), ..Job::default() };
        Snapshot { job, node: node.into(), taken: Some(taken.into()), ..Snapshot::default() }
    }

    fn date_all(dir: &Path, date: SystemTime) {
        for entry in fs::read_dir(dir).unwrap() {
            fs::File::open(entry.unwrap().path()).unwrap().set_modified(date).unwrap();
        }
    }

    fn nodes_in(dir: &Path) -> Vec<String> {
        report_directory::snapshots(dir).unwrap().map(|snapshot| snapshot.unwrap().node).collect()
    }

    #[test]
    fn a_new_job_neither_inherits_nor_destroys_an_older_ones_files() {
        let (scratch, now) = (tempfile::tempdir().unwrap(), SystemTime::now());
        let dir = PrivateDir::open(scratch.path()).unwrap();
        report_directory::publish(scratch.path(), &[snapshot("packed", now - 9 * DAY, DAY)]).unwrap();
        report_directory::post(&dir, &snapshot("loose", now - 9 * DAY, DAY)).unwrap();
        for name in [CLAIM, array::INDEX, "notes.txt"] {
            fs::write(dir.join(name), "").unwrap();
        }
        date_all(scratch.path(), now - 9 * DAY);

        report_directory::publish(scratch.path(), &[snapshot("new", now, DAY)]).unwrap();
        let aside = dir.join(&directory_name((now - DAY).into()));
        assert_eq!(nodes_in(scratch.path()), ["new"]);
        assert_eq!(nodes_in(&aside), ["loose", "packed"]);
        assert_eq!([CLAIM, array::INDEX, "notes.txt"].map(|name| dir.join(name).exists()), [false, false, true]);
    }

    #[test]
    fn the_jobs_own_report_stays_even_if_the_file_servers_clock_is_wrong() {
        let (scratch, now) = (tempfile::tempdir().unwrap(), SystemTime::now());
        report_directory::publish(scratch.path(), &[snapshot("a", now, DAY)]).unwrap();
        date_all(scratch.path(), now - 9 * DAY);
        assert_eq!(files(scratch.path(), (now - DAY).into()).unwrap(), [""; 0]);
    }
}
