//! Root's own copy of each snapshot and verdict, kept on the node: `SPOOL/UID/JOB@NODE@TIME/`.

use crate::report_directory::{self, PACK, YAML};
use crate::write_whole;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use whyhung_report::{Class, Confidence, Fault, Verdict};
use whyhung_settings::SpoolSettings;
use whyhung_snapshot::{Snapshot, Time, Trigger, store};

pub const PATH: &str = "/var/spool/whyhung";
const RECORD: &str = "entry.json";
/// Present until the job's directory has the report. The scheduler's crate defines what is in it.
const PENDING: &str = "pending.json";

/// What `whyhung list` shows of an entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub time: Time,
    pub job: String,
    pub restart: u32,
    pub uid: u32,
    pub node: String,
    pub trigger: Trigger,
    /// From this node's snapshot alone, which the job's owner cannot have edited.
    pub on_node: Option<Finding>,
    /// From all nodes' snapshots, on the node that merged them in the owner's directory.
    pub whole_job: Option<Finding>,
    pub requeued: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub class: Class,
    pub fault: Fault,
    pub confidence: Confidence,
    pub summary: String,
    pub mount: Option<String>,
}

impl From<&Verdict> for Finding {
    fn from(verdict: &Verdict) -> Self {
        let Verdict { class, fault, confidence, summary, mount, .. } = verdict.clone();
        Self { class, fault, confidence, summary, mount }
    }
}

impl Finding {
    /// Whether an administrator has something to mend.
    pub fn concerns_site(&self) -> bool {
        matches!(self.fault, Fault::Node | Fault::Filesystem)
    }
}

impl Record {
    pub fn of(snapshot: &Snapshot) -> Self {
        Self {
            format: whyhung_snapshot::FORMAT,
            time: snapshot.taken.unwrap_or_else(Time::now),
            job: snapshot.job.id.clone().unwrap_or_default(),
            restart: snapshot.job.restart,
            uid: snapshot.job.uid.unwrap_or_default(),
            node: snapshot.node.clone(),
            trigger: snapshot.trigger,
            on_node: None,
            whole_job: None,
            requeued: false,
        }
    }
}

/// One capture of one job on one node.
#[derive(Clone, Debug)]
pub struct Entry(PathBuf);

impl Entry {
    pub fn at(spool: &Path, record: &Record) -> Self {
        Self(spool.join(record.uid.to_string()).join(format!("{}@{}@{}", record.job, record.node, record.time.0)))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn is_of(&self, job: &str) -> bool {
        self.0.file_name().is_some_and(|name| name.to_string_lossy().split('@').next() == Some(job))
    }

    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        write_whole(&self.0.join(name), |file| file.write_all(bytes))
    }

    pub fn store(&self, record: &Record, snapshot: &Snapshot) -> io::Result<()> {
        self.write(PACK, &store::encode(snapshot)?)?;
        self.update(record)
    }

    pub fn update(&self, record: &Record) -> io::Result<()> {
        self.write(RECORD, &serde_json::to_vec(record)?)
    }

    pub fn store_report(&self, yaml: &str) -> io::Result<()> {
        self.write(YAML, yaml.as_bytes())
    }

    pub fn set_pending(&self, delivery: &impl Serialize) -> io::Result<()> {
        self.write(PENDING, &serde_json::to_vec(delivery)?)
    }

    pub fn pending<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&fs::read(self.0.join(PENDING)).ok()?).ok()
    }

    pub fn is_pending(&self) -> bool {
        self.0.join(PENDING).exists()
    }

    pub fn set_delivered(&self) {
        let _ = fs::remove_file(self.0.join(PENDING));
    }

    pub fn record(&self) -> io::Result<Record> {
        Ok(serde_json::from_slice(&fs::read(self.0.join(RECORD))?)?)
    }

    pub fn snapshot(&self) -> Result<Snapshot, store::Error> {
        report_directory::read(self.snapshot_path())
            .next()
            .unwrap_or_else(|| Err(io::Error::other("it is empty").into()))
    }

    pub fn snapshot_path(&self) -> PathBuf {
        self.0.join(PACK)
    }

    /// The merged report, on the node that made it.
    pub fn report_path(&self) -> Option<PathBuf> {
        Some(self.0.join(YAML)).filter(|path| path.exists())
    }

    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }

    /// Disk space and the time of the last change.
    fn weigh(&self) -> Option<(u64, Time)> {
        let dir = fs::metadata(&self.0).ok()?;
        let files = fs::read_dir(&self.0).ok()?.filter_map(|file| file.ok()?.metadata().ok());
        let blocks = dir.blocks() + files.map(|file| file.blocks()).sum::<u64>();
        Some((blocks * 512, dir.modified().ok()?.into()))
    }
}

/// Every entry at or below `root`, which may be one spool or a directory of gathered ones.
pub fn entries(root: &Path) -> io::Result<Vec<Entry>> {
    const DEEPEST: usize = 8;
    let (mut found, mut unvisited) = (Vec::new(), vec![(root.to_owned(), 0)]);
    while let Some((dir, depth)) = unvisited.pop() {
        let children = match fs::read_dir(&dir) {
            Err(error) if depth > 0 && error.kind() == io::ErrorKind::NotFound => continue,
            listed => listed.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", dir.display())))?,
        };
        for child in children.flatten().filter(|child| child.file_type().is_ok_and(|kind| kind.is_dir())) {
            if child.file_name().as_encoded_bytes().contains(&b'@') {
                found.push(Entry(child.path()));
            } else if depth < DEEPEST {
                unvisited.push((child.path(), depth + 1));
            }
        }
    }
    Ok(found)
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
    use std::time::{Duration, SystemTime};
    use whyhung_snapshot::Job;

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
