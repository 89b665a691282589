//! Adds the cause to the reason with which Slurm drains a node. We drain and resume nothing ourselves.

use crate::job::WatchedJob;
use crate::runtime::retry;
use crate::stuck;
use std::path::Path;
use std::time::{Duration, Instant};
use whyhung_deliver::spool;
use whyhung_snapshot::{Mount, text};
use whyhung_worker::Options;

const SLURMS_REASON: &str = "Kill task failed";

fn scontrol(job: &WatchedJob, arguments: &[&str]) -> Result<String, String> {
    whyhung_worker::attempt(Options::default(), Duration::from_secs(5), || job.controller.run("scontrol", arguments))
}

fn reason(job: &WatchedJob) -> Option<String> {
    reason_in(&scontrol(job, &["show", "node", &job.allocation.node]).ok()?).map(str::to_owned)
}

/// Why the node is drained already, if it is. Slurm is about to overwrite that.
pub fn persons_reason(job: &WatchedJob) -> Option<String> {
    let reason = reason(job)?;
    Some(reason.split(SLURMS_REASON).next()?.trim_end_matches("; ").to_owned()).filter(|reason| !reason.is_empty())
}

/// Waits for Slurm's own reason to appear. Any other is left alone, and `before` is put back in front.
pub fn explain(job: &WatchedJob, before: Option<String>) -> Result<(), String> {
    let Some(cause) = cause(job) else { return Ok(()) };
    let slurms = retry(Instant::now() + Duration::from_secs(30), || {
        // Slurm drains the node a second after its program has ended.
        std::thread::sleep(Duration::from_secs(1));
        reason(job).filter(|reason| is_slurms_own(reason))
    });
    let Some(slurms) = slurms else { return Ok(()) };
    let before = before.map(|reason| reason + "; ").unwrap_or_default();
    let reason = format!("Reason={before}{slurms}: {}", text::plain(&cause).replace('"', "'"));
    scontrol(job, &["update", &format!("NodeName={}", job.allocation.node), &reason]).map(drop)
}

/// What is stuck, on which mount and since when. Every user can read a node's reason, so it names no file.
fn cause(job: &WatchedJob) -> Option<String> {
    let members = job.members();
    let stuck = members.judge(&stuck::look(std::slice::from_ref(&members)), Some(&[]))?;
    let process = stuck.processes.first()?;
    let recalled = || {
        let spool = Path::new(spool::PATH).join(job.user.uid.to_string());
        retry(Instant::now() + Duration::from_secs(5), || stuck::spooled_findings(&spool).remove(&job.label())?.mount)
    };
    let place = match &process.mount {
        Some(Mount { point, filesystem, source }) => Some(format!("on {point} ({filesystem} {source})")),
        None => recalled()
            .map(|point| format!("on {point}"))
            .or_else(|| process.kernel_stack.first().map(|function| format!("in {function}"))),
    };
    let details = [place, process.since.map(|since| format!("since {since}"))]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(" ");
    Some(format!("job {}: {}: {} (pid {}) is stuck {details}", job.label(), stuck.class, process.name, process.pid))
}

/// Without the `[who@when]` that follows it.
fn reason_in(node_record: &str) -> Option<&str> {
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
                is_slurms_own(reason_in(&format!("NodeName=n1\n   Reason={reason}\n")).unwrap()),
                ours_to_extend,
                "{reason}"
            );
        }
    }
}
