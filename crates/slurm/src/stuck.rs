//! Jobs that have ended and will not go. Everything is found from the cgroups, so it works where `ps` hangs, with
//! slurmctld down, and for jobs that whyhung never watched.

mod job;
mod queue;

pub(crate) use job::look;
pub use job::{StuckJob, StuckProcess};
pub use queue::Queued;

use crate::cgroups;
use crate::members::Members;
use job::{LOOK_LIMIT, remedy};
use serde::Serialize;
use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};
use whyhung_deliver::{Finding, spool};
use whyhung_snapshot::Mount;
use whyhung_worker::{Options, Worker};

#[derive(Debug, Serialize)]
pub struct Survey {
    /// On a node that runs jobs.
    pub on_this_node: Option<Vec<StuckJob>>,
    /// On any other host.
    pub completing: Option<Vec<Queued>>,
    pub gaps: Vec<String>,
}

/// `spool` may be a directory of gathered spools.
pub fn survey(spool: &Path) -> Survey {
    let job_cgroups = cgroups::all_jobs();
    let (is_node, start) = (job_cgroups.is_some(), Instant::now());
    let asked = Worker::spawn(Options::default(), |answer| {
        answer.send(&queue::ask(is_node).map_err(|error| error.to_string()))
    });
    let mut gaps = Vec::new();
    let answer = |deadline, gaps: &mut Vec<String>| {
        let answer = asked.and_then(|mut worker| worker.receive(deadline)).map_err(|error| format!("squeue: {error}"));
        answer.flatten().inspect_err(|why| gaps.push(why.clone())).ok()
    };
    if !is_node {
        let mut completing = answer(start + Duration::from_secs(20), &mut gaps);
        let verdicts = spooled_findings(spool);
        for job in completing.iter_mut().flatten() {
            let known = verdicts.get(job.array_task.as_ref().unwrap_or(&job.job));
            job.verdict = known.map(|finding| format!("{}: {}", finding.class, finding.summary)).or(job.verdict.take());
        }
        return Survey { on_this_node: None, completing, gaps };
    }
    let jobs: Vec<_> = job_cgroups.iter().flatten().map(|dir| Members::of(dir)).collect();
    let snapshot = look(&jobs);
    gaps.extend(snapshot.gaps.iter().map(|gap| format!("{}: {}", gap.what, gap.why)));
    let queue = answer(start + LOOK_LIMIT, &mut gaps);
    let mut stuck: Vec<_> = jobs.iter().filter_map(|job| job.judge(&snapshot, queue.as_deref())).collect();
    if stuck.iter().any(|job| job.mount().is_none()) {
        recall_mounts(&mut stuck, spool);
    }
    Survey { on_this_node: Some(stuck), completing: None, gaps }
}

/// A process that is stuck in its exit has lost its files. The snapshot from before the kill had them.
fn recall_mounts(stuck: &mut [StuckJob], spool: &Path) {
    let findings = spooled_findings(spool);
    for job in stuck.iter_mut().filter(|job| job.mount().is_none()) {
        if let Some(mount) = findings.get(&job.job).and_then(|finding| finding.mount.as_ref()) {
            job.remedy = remedy(job.class, Some(&Mount { point: mount.clone(), ..Mount::default() }));
        }
    }
}

/// The latest for each job.
pub(crate) fn spooled_findings(spool: &Path) -> HashMap<String, Finding> {
    let mut records: Vec<_> =
        spool::entries(spool).unwrap_or_default().iter().filter_map(|entry| entry.record().ok()).collect();
    records.sort_by_key(|record| (record.on_node.as_ref().is_some_and(Finding::concerns_site), record.time));
    records.into_iter().filter_map(|record| Some((record.job, record.on_node?))).collect()
}
