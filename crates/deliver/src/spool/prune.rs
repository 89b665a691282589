//! Keeps the spool within its age and size.

use super::{Entry, entries};
use crate::syslog;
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

/// An entry that has not expired.
struct Kept {
    entry: Entry,
    bytes: u64,
    changed: Time,
}

/// Removes delivered entries that are too old, and then as many as the size requires. An undelivered entry may be the
/// only copy of a report, so it goes only when the undelivered ones alone are over the size.
pub fn prune(spool: &Path, limits: &SpoolSettings) -> io::Result<()> {
    let now = Time::now();
    let (mut delivered, mut undelivered) = (Vec::new(), Vec::new());
    for entry in entries(spool)? {
        let Some((bytes, changed)) = entry.weigh() else { continue };
        if entry.is_pending() {
            undelivered.push(Kept { entry, bytes, changed });
        } else if now.since(changed) > limits.max_age {
            entry.remove();
        } else {
            delivered.push(Kept { entry, bytes, changed });
        }
    }
    let undelivered_bytes: u64 = undelivered.iter().map(|kept| kept.bytes).sum();
    for entry in excess(delivered, limits.max_size.saturating_sub(undelivered_bytes)) {
        entry.remove();
    }
    for entry in excess(undelivered, limits.max_size) {
        let job = entry.record().map(|record| record.job).unwrap_or_default();
        let why = format!("undelivered reports alone exceed spool.max_size: {}", entry.path().display());
        syslog::error(job, "an undelivered report is removed", why);
        entry.remove();
    }
    Ok(())
}

/// What has to go for the rest to fit in `room`: each time, the oldest entry of the user who takes the most.
fn excess(mut all: Vec<Kept>, room: u64) -> Vec<Entry> {
    all.sort_by_key(|kept| std::cmp::Reverse(kept.changed));
    let mut by_user: HashMap<Option<PathBuf>, (u64, Vec<Kept>)> = HashMap::new();
    for kept in all {
        let (total, newest_first) = by_user.entry(kept.entry.0.parent().map(Path::to_owned)).or_default();
        *total += kept.bytes;
        newest_first.push(kept);
    }
    let mut excess = Vec::new();
    while by_user.values().map(|(total, _)| total).sum::<u64>() > room {
        let Some((total, newest_first)) = by_user.values_mut().max_by_key(|(total, _)| *total) else { break };
        let Some(oldest) = newest_first.pop() else { break };
        *total -= oldest.bytes;
        excess.push(oldest.entry);
    }
    excess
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

    #[test]
    fn undelivered_entries_outlast_any_age_and_every_delivered_one() {
        let spool = tempfile::tempdir().unwrap();
        let undelivered = [(1, 9000), (2, 8000)].map(|(job, age_s)| {
            let entry = add(spool.path(), 1000, job, 0);
            entry.set_pending(&()).unwrap();
            let changed = SystemTime::now() - Duration::from_secs(age_s);
            fs::File::open(entry.path()).unwrap().set_modified(changed).unwrap();
            entry.weigh().unwrap().0
        });
        add(spool.path(), 2000, 3, 60);
        let both = undelivered.iter().sum();
        for (max_size, left) in [(u64::MAX, &[1, 2, 3][..]), (both, &[1, 2]), (both - 1, &[2])] {
            prune(spool.path(), &SpoolSettings { max_size, max_age: Duration::from_secs(3600) }).unwrap();
            assert_eq!(jobs(spool.path()), left);
        }
    }
}
