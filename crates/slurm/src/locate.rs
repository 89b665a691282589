//! Finds a job's report from its id.

use crate::controller::Controller;
use crate::report_directory_name;
use std::io;
use std::path::{Path, PathBuf};
use whyhung_deliver::{older_job, report_directory, spool};

/// Restarts may leave no report, so this many are tried.
const MOST_RESTARTS: u32 = 100;

/// What to explain for `job`: its latest report directory, or what a spool has of it.
///
/// Root looks in the spool first, since a job's directory can be on a dead mount and is its owner's to edit.
pub fn report_of(job: &str, gathered: Option<&Path>) -> io::Result<Vec<PathBuf>> {
    let number = |digits: &str| {
        digits
            .parse::<u32>()
            .map_err(|_| io::Error::other(format!("{job:?} is no job id: write 4711, or 4711_3 for an array's task")))
    };
    let (id, task) = match job.split_once('_') {
        Some((array, task)) => (number(array)?, Some(number(task)?)),
        None => (number(job)?, None),
    };
    let spooled = match gathered {
        Some(spool) => in_spool(job, spool)?,
        None => in_spool(job, Path::new(spool::PATH)).unwrap_or_default(),
    };
    if !spooled.is_empty() {
        return Ok(spooled);
    }
    let latest_in = |dir: &Path| {
        // By date and not by number, since an older job with this id may have had more runs.
        let runs = (0..=MOST_RESTARTS).map(|run| dir.join(report_directory_name(id, task, run)));
        runs.filter(|path| path.is_dir()).max_by_key(|path| path.metadata().and_then(|dir| dir.modified()).ok())
    };
    let found = latest_in(Path::new("")).or_else(|| latest_in(Path::new(&work_dir(job)?)));
    let places = "in this directory, in the job's working directory, or in a spool that you can read";
    found.map(|dir| vec![dir]).ok_or_else(|| io::Error::other(format!("job {job} has no report {places}")))
}

fn work_dir(job: &str) -> Option<String> {
    let controller = Controller::default();
    let accounted =
        || controller.run("sacct", &["--jobs", job, "--allocations", "--noheader", "--parsable2", "--format=WorkDir"]);
    controller
        .job(job)
        .ok()
        .map(|mut states| states.swap_remove(0).work_dir)
        .or_else(|| Some(accounted().ok()?.lines().next()?.into()))
}

/// The merged report of the latest run if it is here and had every node, or else that run's snapshots, newest first.
fn in_spool(job: &str, root: &Path) -> io::Result<Vec<PathBuf>> {
    let named = spool::entries(root)?.into_iter().filter(|entry| entry.is_of(job));
    let mut found: Vec<_> = named.filter_map(|entry| Some((entry.record().ok()?, entry))).collect();
    found.sort_by_key(|(record, _)| std::cmp::Reverse(record.time));
    if let Some((latest, entry)) = found.first().cloned() {
        // The spool may also hold an older job with this id.
        let began = entry.snapshot().ok().as_ref().and_then(report_directory::job_start);
        let is_older = |time| began.is_some_and(|began| older_job::is_older_file(time, began));
        found.retain(|(record, _)| {
            (record.restart, record.uid) == (latest.restart, latest.uid) && !is_older(record.time)
        });
    }
    let is_whole = |entry: &spool::Entry| {
        report_directory::stored_report(entry.path()).is_some_and(|report| report.missing_nodes.is_empty())
    };
    let merged = found
        .iter()
        .map(|(_, entry)| entry)
        .find(|entry| entry.report_path().is_some())
        .filter(|entry| found.len() == 1 || is_whole(entry));
    Ok(match merged.and_then(spool::Entry::report_path) {
        Some(report) => vec![report],
        None => found.iter().map(|(_, entry)| entry.snapshot_path()).collect(),
    })
}
