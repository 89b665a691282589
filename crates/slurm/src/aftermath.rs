//! The epilog and the unkillable-step program: what is left once Slurm has sent its signals.

use crate::delivery::output_line;
use crate::job::WatchedJob;
use crate::look::{Case, Manner};
use crate::review::{Cause, review};
use crate::runtime::{self, Runtime, retry};
use crate::{cgroups, detached, drain, log_error};
use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use whyhung_settings::Settings;
use whyhung_snapshot::{Time, Trigger};

/// How long the epilog keeps the job from ending while its report is written. A requeue gets longer, as it must
/// come before dependent jobs see a failure.
const REPORT_WAIT: Duration = Duration::from_secs(5);
const REQUEUE_WAIT: Duration = Duration::from_secs(45);
/// The same for our line, so that it is usually there when the job leaves the queue.
const LINE_WAIT: Duration = Duration::from_secs(2);
const SLOW_DEATH: Duration = Duration::from_secs(1);

pub fn epilog(id: u32) -> io::Result<()> {
    let runtime = Runtime::of(id);
    let job: Option<WatchedJob> = runtime.read(runtime::JOB);
    // A process that is merely slow to die gets a moment.
    let all_gone = |job: &WatchedJob| {
        retry(Instant::now() + SLOW_DEATH, || (job.members().uid != Some(job.user.uid)).then_some(()))
    };
    let survived = job.as_ref().filter(|job| !runtime.has(runtime::STUCK) && all_gone(job).is_none());
    let outcome = survived.map_or(Ok(()), |job| review_survivors(&runtime, job));
    if runtime.is_busy() {
        let settings = Settings::load().unwrap_or_default();
        let may_requeue = job
            .as_ref()
            .is_some_and(|job| job.has_batch && whyhung_requeue::allowed(&settings.requeue, job.wants_requeue));
        retry(Instant::now() + if may_requeue { REQUEUE_WAIT } else { REPORT_WAIT }, || {
            (!runtime.is_busy()).then_some(())
        });
    }
    let line = job.filter(output_line::is_owed).map_or(Ok(()), |job| add_line(&runtime, &job));
    runtime.remove();
    outcome.and(line)
}

fn add_line(runtime: &Runtime, job: &WatchedJob) -> io::Result<()> {
    let busy = runtime.busy();
    let keep: Vec<_> = busy.iter().map(AsRawFd::as_raw_fd).collect();
    detached(&keep, || {
        let _ = cgroups::leave_job();
        output_line::add_when_over(job, busy);
    })?;
    retry(Instant::now() + LINE_WAIT, || (!runtime.is_busy()).then_some(()));
    Ok(())
}

/// Slurm waits for this program before it drains the node, so all the work is left to detached processes.
pub fn unkillable(id: u32) -> io::Result<()> {
    let runtime = Runtime::of(id);
    let Some(job) = runtime.read::<WatchedJob>(runtime::JOB) else { return Ok(()) };
    cgroups::leave_job()?;
    // It runs once for each stuck step, and the first looks at them all.
    if std::fs::File::create_new(runtime.path("unkillable")).is_ok() {
        review_survivors(&runtime, &job)?;
    }
    let before = drain::persons_reason(&job);
    detached(&[], || {
        if let Err(why) = drain::explain(&job, before) {
            log_error(job.label(), "the drain reason is unchanged", why);
        }
    })
}

fn review_survivors(runtime: &Runtime, job: &WatchedJob) -> io::Result<()> {
    runtime.write(runtime::STUCK, &Time::now())?;
    let case = Case::new(Settings::load().unwrap_or_default(), runtime.clone(), job.clone());
    let (busy, hold_until) = (runtime.busy(), Manner::unhurried(Trigger::StuckKill).hold_until);
    let keep: Vec<_> = busy.iter().map(AsRawFd::as_raw_fd).collect();
    detached(&keep, || review(&case, &Cause::Incident(Trigger::StuckKill), hold_until, busy, drop))
}
