//! Root's own copy of each snapshot and verdict, kept on the node: `SPOOL/UID/JOB@NODE@TIME/`.

mod prune;

pub use prune::prune;

use crate::report_directory::{self, PACK, YAML};
use crate::{Record, write_whole};
use serde::Serialize;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use whyhung_snapshot::{Snapshot, store};

pub const PATH: &str = "/var/spool/whyhung";
const RECORD: &str = "entry.json";
/// Present until the job's directory has the report. The scheduler's crate defines what is in it.
const PENDING: &str = "pending.json";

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
