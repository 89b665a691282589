//! Keeps the spool within its age and size.

use super::{Entry, entries};
use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};
use whyhung_settings::SpoolSettings;
use whyhung_snapshot::Time;

impl Entry {
    /// Disk space and the time of the last change.
    fn weigh(&self) -> Option<(u64, Time)> {
        let dir = fs::metadata(&self.0).ok()?;
        let files = fs::read_dir(&self.0).ok()?.filter_map(|file| file.ok()?.metadata().ok());
        let blocks = dir.blocks() + files.map(|file| file.blocks()).sum::<u64>();
        Some((blocks * 512, dir.modified().ok()?.into()))
    }
}

/// Removes what is too old, and then the oldest entries of whichever user takes the most room.
pub fn prune(spool: &Path, limits: &SpoolSettings) -> io::Result<()> {
    type Share = (u64, Vec<(Time, u64, Entry)>);
    let now = Time::now();
    let mut by_user: HashMap<PathBuf, Share> = HashMap::new();
    for entry in entries(spool)? {
        match entry.weigh() {
            Some((_, changed)) if now.since(changed) > limits.max_age => entry.remove(),
            Some((bytes, changed)) => {
                let (total, kept) = by_user.entry(entry.0.parent().unwrap_or(spool).to_owned()).or_default();
                *total += bytes;
                kept.push((changed, bytes, entry));
            }
            None => {}
        }
    }
    let mut users: Vec<_> = by_user.into_values().collect();
    users.iter_mut().for_each(|(_, kept)| kept.sort_by_key(|(changed, ..)| std::cmp::Reverse(*changed)));
    while users.iter().map(|(total, _)| total).sum::<u64>() > limits.max_size {
        let Some((total, kept)) = users.iter_mut().max_by_key(|(total, _)| *total) else { break };
        let Some((_, bytes, oldest)) = kept.pop() else { break };
        oldest.remove();
        *total -= bytes;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Record;
    use std::time::{Duration, SystemTime};
    use whyhung_snapshot::{Job, Snapshot};

    fn add(spool: &Path, uid: u32, job: u32, age_s: u64) -> Entry {
        let job = Job { id: Some(job.to_string()), uid: Some(uid), ..Job::default() };
        let snapshot = Snapshot { job, node: "n1".into(), ..Snapshot::default() };
        let record = Record::of(&snapshot);
        let entry = Entry::at(spool, &record);
        entry.store(&record, &snapshot).unwrap();
        fs::File::open(entry.path()).unwrap().set_modified(SystemTime::now() - Duration::from_secs(age_s)).unwrap();
        entry
    }

    fn jobs(spool: &Path) -> Vec<u32> {
        let mut jobs: Vec<_> =
            entries(spool).unwrap().iter().map(|e| e.record().unwrap().job.parse().unwrap()).collect();
        jobs.sort_unstable();
        jobs
    }

    #[test]
    fn one_users_flood_does_not_push_out_anothers_evidence() {
        let spool = tempfile::tempdir().unwrap();
        let (each, _) = add(spool.path(), 1000, 1, 5000).weigh().unwrap();
        for job in 2..=50 {
            add(spool.path(), 2000, job, 100 - u64::from(job));
        }
        prune(spool.path(), &SpoolSettings { max_size: 4 * each, ..SpoolSettings::default() }).unwrap();
        assert_eq!(jobs(spool.path()), [1, 48, 49, 50]);
    }

    #[test]
    fn old_entries_go_whatever_the_size() {
        let spool = tempfile::tempdir().unwrap();
        add(spool.path(), 1000, 1, 7200);
        add(spool.path(), 1000, 2, 60);
        prune(spool.path(), &SpoolSettings { max_age: Duration::from_secs(3600), ..SpoolSettings::default() }).unwrap();
        assert_eq!(jobs(spool.path()), [2]);
    }
}
