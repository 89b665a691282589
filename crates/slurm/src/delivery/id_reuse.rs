//! Keeps what an older job with the same id has left from being taken for this job's. It runs as the job's user.

use crate::job::WatchedJob;
use std::cell::LazyCell;
use std::io;
use std::sync::mpsc;
use std::time::Duration;
use whyhung_deliver::{PrivateDir, older_job};
use whyhung_report::Report;
use whyhung_snapshot::Time;

/// The report must not be late because the controller is.
const ASK_LIMIT: Duration = Duration::from_secs(3);
/// Slurm counts a job as submitted anew when its last run has left the nodes, which is soon after that run's report.
const SLOWEST_REQUEUE: Duration = Duration::from_secs(3600);

/// When the job was submitted, or last requeued.
fn submitted(job: &WatchedJob) -> Option<Time> {
    let (controller, id) = (job.controller.clone(), job.whole_id().to_string());
    let (answer, answered) = mpsc::channel();
    // The thread ends with this worker.
    std::thread::spawn(move || answer.send(controller.job(&id)));
    answered.recv_timeout(ASK_LIMIT).ok()?.ok()?.first()?.submitted
}

/// Moves an older job's files aside, in the report directory and in the array's.
pub fn set_aside(job: &WatchedJob, array: Option<&PrivateDir>, dir: &PrivateDir) -> io::Result<()> {
    // Other nodes and tasks may have begun before this one, so the controller is asked if anything here is older.
    let started = job.allocation.started;
    let submitted = LazyCell::new(|| submitted(job).map(|submitted| submitted.min(started)));
    if !older_job::files(&dir.path(), started)?.is_empty() {
        older_job::set_aside(dir, &job.label(), submitted.unwrap_or(started))?;
    }
    // A task that has been requeued no longer tells when its array was submitted.
    if let Some(array) = array.filter(|_| job.restart == 0)
        && !older_job::files(&array.path(), started)?.is_empty()
        && let Some(submitted) = *submitted
    {
        older_job::set_aside(array, &job.label(), submitted)?;
    }
    Ok(())
}

/// Whether `report`, from the directory of the run before, is about this job.
pub fn is_previous_run(job: &WatchedJob, report: &Report) -> bool {
    // Unless the controller says otherwise it is, since that only holds back a requeue.
    submitted(job).zip(report.taken).is_none_or(|(requeued, taken)| requeued.since(taken) < SLOWEST_REQUEUE)
}
