//! The directory that holds one job's report and snapshots.
//!
//! Each node posts its snapshot there as a loose file. The node that merges packs them into one file, because
//! inodes are scarce; a snapshot that comes later stays loose.

use crate::{PrivateDir, older_job, write_whole};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use whyhung_report::{Format, Gap, Knowledge, Report, render};
use whyhung_snapshot::{Snapshot, Time, store};

pub const PACK: &str = "snapshots.json.zst";
pub const TEXT: &str = "report.txt";
pub const YAML: &str = "report.yaml";
pub const HTML: &str = "report.html";
pub const NAMES: [&str; 4] = [TEXT, YAML, HTML, PACK];
/// It exists while a node merges. Unlike a lock, that works on every shared filesystem.
pub const CLAIM: &str = ".merging";
const MAX_REPORT_BYTES: u64 = 256 << 20;

/// What a name ends with for a job's later runs.
pub fn restart_suffix(restart: u32) -> String {
    if restart == 0 { String::new() } else { format!("-r{restart}") }
}

/// Diagnoses `snapshots` and leaves the whole report in `dir`.
pub fn publish(dir: &Path, snapshots: &[Snapshot]) -> io::Result<Report> {
    let report = build(snapshots.iter().cloned().map(Ok));
    fs::create_dir_all(dir.parent().unwrap_or(dir))?;
    let dir = PrivateDir::create(dir)?;
    if let Some(first) = snapshots.first()
        && let Some(began) = job_start(first)
    {
        older_job::set_aside(&dir, first.job.id.as_deref().unwrap_or_default(), began)?;
    }
    pack(&dir, snapshots)?;
    write_report(&dir, &report)?;
    Ok(report)
}

/// When the run that `snapshot` shows began.
pub fn job_start(snapshot: &Snapshot) -> Option<Time> {
    let elapsed_ms = i64::try_from(snapshot.job.elapsed_s?).ok()?.checked_mul(1000)?;
    snapshot.taken?.0.checked_sub(elapsed_ms).map(Time)
}

/// Diagnoses what can be read, and lists the rest as gaps.
pub fn build(snapshots: impl IntoIterator<Item = Result<Snapshot, store::Error>>) -> Report {
    let mut gaps = Vec::new();
    let knowledge = Knowledge::for_site().unwrap_or_else(|error| {
        gaps.push(("the site's own frames", error.to_string()));
        Knowledge::builtin()
    });
    let readable = snapshots
        .into_iter()
        .filter_map(|read| read.map_err(|error| gaps.push(("a snapshot", error.to_string()))).ok());
    let mut report = Report::build(readable, &knowledge);
    report.gaps.extend(gaps.into_iter().map(|(what, why)| Gap { what: what.into(), why, count: 1, ..Gap::default() }));
    report
}

pub fn pack<S: std::borrow::Borrow<Snapshot>>(dir: &PrivateDir, all: impl IntoIterator<Item = S>) -> io::Result<()> {
    write_whole(&dir.join(PACK), |file| {
        all.into_iter().try_for_each(|one| file.write_all(&store::encode(one.borrow())?))
    })
}

/// The report's files by name. The text comes last, so whoever waits for it finds the rest too.
pub fn files(report: &Report) -> impl Iterator<Item = (&'static str, String)> {
    let formats = [(YAML, Format::Yaml), (HTML, Format::Html), (TEXT, Format::Text)];
    formats.into_iter().map(|(name, format)| (name, render(report, format, false)))
}

pub fn write_report(dir: &PrivateDir, report: &Report) -> io::Result<()> {
    files(report).try_for_each(|(name, text)| write_whole(&dir.join(name), |file| file.write_all(text.as_bytes())))
}

/// A snapshot that is not in the pack. Its name tells where it is from, so that waiting opens no file.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Loose {
    pub taken: Time,
    pub job: String,
    pub node: String,
}

impl Loose {
    pub fn of(snapshot: &Snapshot) -> Self {
        let job = snapshot.job.id.clone().unwrap_or_default();
        Self { taken: snapshot.taken.unwrap_or_default(), job, node: snapshot.node.clone() }
    }

    pub fn file_name(&self) -> String {
        format!("{}@{}@{}{}", self.node, self.job, self.taken.0, store::SUFFIX)
    }

    pub(crate) fn from_file_name(name: &str) -> Option<Self> {
        let mut fields = name.strip_suffix(store::SUFFIX)?.rsplitn(3, '@');
        Some(Self {
            taken: Time(fields.next()?.parse().ok()?),
            job: fields.next()?.into(),
            node: fields.next()?.into(),
        })
    }

    /// Every loose snapshot in `dir`, newest first.
    pub fn list(dir: &Path) -> io::Result<Vec<Self>> {
        let mut all: Vec<_> =
            fs::read_dir(dir)?.filter_map(|entry| Self::from_file_name(entry.ok()?.file_name().to_str()?)).collect();
        all.sort_by_key(|loose| std::cmp::Reverse(loose.taken));
        Ok(all)
    }
}

pub fn post(dir: &PrivateDir, snapshot: &Snapshot) -> io::Result<()> {
    write_whole(&dir.join(&Loose::of(snapshot).file_name()), |file| file.write_all(&store::encode(snapshot)?))
}

/// Every snapshot in `dir`, one at a time. A node's newest comes first, which is the one that a report uses.
pub fn snapshots(dir: &Path) -> io::Result<impl Iterator<Item = Result<Snapshot, store::Error>> + use<>> {
    let loose: Vec<_> = Loose::list(dir)?.iter().map(|loose| dir.join(loose.file_name())).collect();
    Ok(loose.into_iter().flat_map(read).chain(packed(dir)))
}

pub fn packed(dir: &Path) -> impl Iterator<Item = Result<Snapshot, store::Error>> + use<> {
    Some(dir.join(PACK)).filter(|pack| pack.exists()).into_iter().flat_map(read)
}

pub fn read(path: PathBuf) -> Box<dyn Iterator<Item = Result<Snapshot, store::Error>>> {
    match File::open(path).map_err(store::Error::from).and_then(store::decode) {
        Ok(snapshots) => Box::new(snapshots),
        Err(error) => Box::new(std::iter::once(Err(error))),
    }
}

/// The report that was last written to `dir`.
pub fn stored_report(dir: &Path) -> Option<Report> {
    let yaml = io::read_to_string(File::open(dir.join(YAML)).ok()?.take(MAX_REPORT_BYTES)).ok()?;
    whyhung_yaml::check(&yaml).ok()?;
    serde_yaml::from_str(&yaml).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn snapshot(node: &str, taken: i64) -> Snapshot {
        Snapshot { node: node.into(), taken: Some(Time(taken)), ..Snapshot::default() }
    }

    #[test]
    fn newer_snapshots_come_first() {
        let scratch = tempfile::tempdir().unwrap();
        publish(scratch.path(), &[snapshot("a", 1), snapshot("b", 1)]).unwrap();
        let dir = PrivateDir::open(scratch.path()).unwrap();
        for taken in [3, 2] {
            post(&dir, &snapshot("b", taken)).unwrap();
        }
        let found: Vec<_> = snapshots(scratch.path()).unwrap().map(Result::unwrap).collect();
        assert_eq!(found, [snapshot("b", 3), snapshot("b", 2), snapshot("a", 1), snapshot("b", 1)]);
    }

    #[test]
    fn a_damaged_file_costs_only_itself() {
        let scratch = tempfile::tempdir().unwrap();
        publish(scratch.path(), &[snapshot("a", 1)]).unwrap();
        fs::write(scratch.path().join(Loose::of(&snapshot("b", 2)).file_name()), "garbage").unwrap();
        let found: Vec<_> = snapshots(scratch.path()).unwrap().map(|read| read.is_ok()).collect();
        assert_eq!(found, [false, true]);
    }
}
