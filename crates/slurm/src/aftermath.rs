//! The epilog and the unkillable-step program: what is left once Slurm has sent its signals.

use crate::job::WatchedJob;
use crate::look::{Case, Manner};
use crate::review::{Cause, review};
use crate::runtime::{self, Runtime, retry};
use crate::{cgroups, detached, log_error, stuck};
use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use whyhung_settings::Settings;
use whyhung_snapshot::{Time, Trigger, text};
use whyhung_worker::Options;

/// How long the epilog keeps the job from ending while its report is written. A requeue gets longer, as it must
/// come before dependent jobs see a failure.
const REPORT_WAIT: Duration = Duration::from_secs(5);
const REQUEUE_WAIT: Duration = Duration::from_secs(45);
const SLOW_DEATH: Duration = Duration::from_secs(1);
const SLURMS_REASON: &str = "Kill task failed";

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
        let may_requeue =
            job.is_some_and(|job| job.has_batch && whyhung_requeue::allowed(&settings.requeue, job.wants_requeue));
        retry(Instant::now() + if may_requeue { REQUEUE_WAIT } else { REPORT_WAIT }, || {
            (!runtime.is_busy()).then_some(())
        });
    }
    runtime.remove();
    outcome
}

/// Slurm waits for this program before it drains the node, so all the work is left to detached processes.
pub fn unkillable(id: u32) -> io::Result<()> {
    let runtime = Runtime::of(id);
    let Some(job) = runtime.read::<WatchedJob>(runtime::JOB) else { return Ok(()) };
    // It runs once for each stuck step, and the first looks at them all.
    if std::fs::File::create_new(runtime.path("unkillable")).is_err() {
        return Ok(());
    }
    cgroups::leave_job()?;
    review_survivors(&runtime, &job)?;
    detached(&[], || {
        if let Err(why) = explain_drain(&job) {
            log_error(job.label(), "the drain reason is unchanged", why);
        }
    })
}

fn review_survivors(runtime: &Runtime, job: &WatchedJob) -> io::Result<()> {
    runtime.write(runtime::STUCK, &Time::now())?;
    let case = Case::new(Settings::load().unwrap_or_default(), runtime.clone(), job.clone());
    let (busy, hold) = (runtime.busy(), Manner::unhurried(Trigger::StuckKill).hold);
    let keep: Vec<_> = busy.iter().map(AsRawFd::as_raw_fd).collect();
    detached(&keep, || review(&case, &Cause::Incident(Trigger::StuckKill), hold, busy, drop))
}

/// Waits for Slurm to drain the node, and adds the cause to Slurm's own reason. Any other reason is left alone.
fn explain_drain(job: &WatchedJob) -> Result<(), String> {
    let Some(cause) = stuck::cause_for_drain(job) else { return Ok(()) };
    let node = &job.allocation.node;
    let scontrol = |arguments: &[&str]| {
        let run = || job.controller.run("scontrol", arguments).map_err(|error| error.to_string());
        whyhung_worker::run(Options::default(), Duration::from_secs(15), run)
            .map_err(|error| error.to_string())
            .flatten()
    };
    let is_slurms = || {
        reason_of(&scontrol(&["show", "node", node]).ok()?).filter(|reason| is_slurms_own(reason)).map(str::to_owned)
    };
    let deadline = Instant::now() + Duration::from_secs(30);
    let reason = retry(deadline, || {
        // Slurm drains the node a second after this program ends.
        std::thread::sleep(Duration::from_secs(1));
        is_slurms()
    });
    let Some(reason) = reason else { return Ok(()) };
    let reason = format!("Reason={reason}: {}", text::plain(&cause).replace('"', "'"));
    scontrol(&["update", &format!("NodeName={node}"), &reason]).map(drop)
}

/// Without the `[who@when]` that follows it.
fn reason_of(node_record: &str) -> Option<&str> {
    let reason = node_record.lines().find_map(|line| line.trim_start().strip_prefix("Reason="))?;
    Some(reason.rsplit_once(" [").map_or(reason, |(reason, _)| reason))
}

/// Later releases add `(JobId=1 StepId=0)`.
fn is_slurms_own(reason: &str) -> bool {
    reason
        .strip_prefix(SLURMS_REASON)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(" (JobId=") && rest.find(')') == Some(rest.len() - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_slurms_own_reason_is_extended() {
        for (reason, ours_to_extend) in [
            ("Kill task failed [root@1700000000]", true),
            ("Kill task failed (JobId=7 StepId=0) [root@1700000000]", true),
            ("Kill task failed again, do not resume [admin@1700000000]", false),
            ("Kill task failed (JobId=7 StepId=0) see ticket (4) [admin@1700000000]", false),
            ("new DIMM [admin@1700000000]", false),
        ] {
            assert_eq!(
                is_slurms_own(reason_of(&format!("NodeName=n1\n   Reason={reason}\n")).unwrap()),
                ours_to_extend,
                "{reason}"
            );
        }
    }
}
