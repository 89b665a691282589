//! Delivers what could not be delivered when the job ended.

use super::directory::Place;
use super::{FILE_LIMIT, MERGE_LIMIT, Pending, Role, output_line};
use crate::runtime;
use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use whyhung_deliver::spool::{self, Entry};
use whyhung_deliver::{Record, report_directory};
use whyhung_settings::Settings;
use whyhung_snapshot::Time;

/// A delivery that has no decision yet, and is younger than this, may still be under way.
const UNDER_WAY: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Flushed {
    pub record: Record,
    pub directory: PathBuf,
    pub outcome: Result<(), String>,
}

/// Tries every pending entry, oldest first, adds the lines that are owed, and prunes the spool.
pub fn flush(settings: &Settings, mut tell: impl FnMut(Flushed)) -> io::Result<()> {
    let root = Path::new(spool::PATH);
    if !root.try_exists()? {
        output_line::add_all();
        return Ok(());
    }
    let _only_one = runtime::node_lock("flush", 1, Instant::now() + MERGE_LIMIT);
    let mut waiting: Vec<_> = spool::entries(root)?
        .into_iter()
        .filter_map(|entry| Some((entry.pending::<Pending>()?, entry.record().ok()?, entry)))
        .collect();
    waiting.sort_by_key(|(_, record, _)| record.time);
    // Each attempt on a dead mount leaves a process behind, so one is enough.
    let mut slow: HashMap<PathBuf, String> = HashMap::new();
    for (pending, record, entry) in waiting {
        let (job, start) = (&pending.job, Instant::now());
        if pending.requeue.is_none()
            && Time::now().since(record.time) < UNDER_WAY
            && runtime::Runtime::of(job.id).is_busy()
        {
            continue;
        }
        let outcome =
            slow.get(&job.report_parent()).cloned().map_or_else(|| deliver(&pending, &record, &entry, settings), Err);
        match &outcome {
            Ok(()) => entry.set_delivered(),
            Err(why) if start.elapsed() >= FILE_LIMIT => drop(slow.insert(job.report_parent(), why.clone())),
            Err(_) => {}
        }
        tell(Flushed { directory: job.report_directory(job.restart), record, outcome });
    }
    output_line::add_all();
    spool::prune(root, &settings.spool)
}

fn deliver(pending: &Pending, record: &Record, entry: &Entry, settings: &Settings) -> Result<(), String> {
    let job = &pending.job;
    let own = entry.snapshot().map_err(|error| error.to_string())?;
    let place = Place { job, own: &own };
    // Only the node that merged knows that a report is wanted, unless this snapshot speaks for itself.
    let wanted = pending.requeue.is_some() || record.on_node.as_ref().is_some_and(|finding| finding.class.is_hang());
    let superseded = job.as_user(FILE_LIMIT, || match place.open() {
        Err(error) if error.kind() == io::ErrorKind::NotFound && wanted => Ok(false),
        opened => {
            let stored = report_directory::stored_report(&opened?.path()).and_then(|report| report.taken);
            Ok(stored.is_some_and(|stored| stored.since(record.time) > 2 * UNDER_WAY))
        }
    })?;
    if superseded {
        return Ok(());
    }
    let (report, written) = job.as_user(MERGE_LIMIT, || {
        place.arrive(Role::Lead)?;
        let mut merged = place.merge(true)?;
        if let Some(decided) =
            pending.requeue.iter().chain(&merged.stored_requeue).find(|requeue| requeue.action.is_some())
        {
            merged.report.requeue = decided.clone();
        }
        let written = place.publish(&merged, true)?;
        Ok((merged.report, written))
    })?;
    if pending.announce {
        output_line::owe(job, &report, &Ok(written), settings);
    }
    Ok(())
}
