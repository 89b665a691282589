//! What speaks against a hang, whichever rule has found it.

use super::{Finding, MINUTE_MS};
use crate::activity::Activity;
use crate::cohort::Cohort;
use crate::merge::Merged;
use crate::standstill::WayOut;
use crate::{Class, Confidence, Fault, Motion, Progress};
use whyhung_snapshot::Trigger;

pub(super) fn lower_confidence(job: &Merged, finding: &mut Finding) {
    if finding.class.is_hang() && !job.pasted() {
        let before = finding.confidence;
        doubt_if_working(job, finding);
        match finding.fault {
            _ if finding.proved => {}
            Fault::Node | Fault::Filesystem => doubt_sites_fault(job, finding),
            _ => doubt_jobs_fault(job, finding),
        }
        let was_lowered = before == Confidence::High && finding.confidence < before;
        if (was_lowered || job.surroundings.trigger == Trigger::Stall) && !job.anything_works() {
            tell_way_out(job, finding);
        }
    }
    doubt_if_overtaken(job, finding);
}

/// Whoever has asked for a stalled job to be ended will want to know why it runs on.
fn tell_way_out(job: &Merged, finding: &mut Finding) {
    let standstill = &job.standstill;
    let reason = match &standstill.way_out {
        Some((way_out, process)) => describe(*way_out, process.as_ref()),
        None if standstill.has_terminal && runs_on(job) => "it has a terminal".into(),
        None => return,
    };
    let verb = if runs_on(job) { "may still go" } else { "might still have gone" };
    finding.evidence.push(format!("The job {verb} on: {reason}."));
}

pub(super) fn progress(job: &Merged, finding: &Finding) -> Progress {
    let standstill = &job.standstill;
    let still_ms = standstill.still_ms.filter(|ms| *ms > 0 && !job.pasted());
    let state = match (standstill.way_out.as_ref().map(|(way_out, _)| *way_out), still_ms) {
        _ if !working(job, finding).is_empty() || wrote_during_kernel_wait(job) => Motion::Moving,
        (Some(WayOut::Unseen), _) | (_, None) => Motion::Unknown,
        _ => Motion::Still,
    };
    Progress {
        state,
        still_s: still_ms.filter(|_| state == Motion::Still).map(|ms| ms / 1000),
        is_final: state == Motion::Still && standstill.way_out.is_none() && !standstill.has_terminal,
    }
}

/// A job that writes output while one of its processes is stuck on a mount is not held up by that mount.
fn wrote_during_kernel_wait(job: &Merged) -> bool {
    let stuck = job.cohorts.iter().filter(|cohort| cohort.activity().is_in_kernel() && !cohort.traits().daemon);
    stuck.map(|cohort| cohort.still_ms).min().is_some_and(|still_ms| job.wrote_within(still_ms))
}

/// A thread that has locked up its CPU runs, but does no work.
fn working<'a>(job: &'a Merged, finding: &Finding) -> Vec<&'a Cohort> {
    let is_locked_up = |cohort: &Cohort| {
        finding.class == Class::SoftLockup && finding.suspects.iter().any(|suspect| std::ptr::eq(*suspect, cohort))
    };
    job.cohorts.iter().filter(|cohort| cohort.is_working() && !is_locked_up(cohort)).collect()
}

fn lower(finding: &mut Finding, most: Confidence) {
    finding.confidence = finding.confidence.min(most);
}

fn doubt_if_working(job: &Merged, finding: &mut Finding) {
    let working = working(job, finding);
    if working.is_empty() {
        return;
    }
    // Where no rank waits for what is stuck, it may be only a monitor beside the real work.
    let may_be_aside = finding.fault == Fault::Filesystem && finding.waiters.is_empty();
    let is_stuck_kill = job.surroundings.trigger == Trigger::StuckKill;
    lower(finding, if may_be_aside && !is_stuck_kill { Confidence::Low } else { Confidence::Medium });
    finding.evidence.push(format!("{} still working.", job.subject(&working).is()));
}

fn runs_on(job: &Merged) -> bool {
    matches!(job.surroundings.trigger, Trigger::Stall | Trigger::Manual)
}

fn doubt_sites_fault(job: &Merged, finding: &mut Finding) {
    let measured = finding.suspects.iter().any(|cohort| cohort.traits().measured && cohort.longest_ms >= MINUTE_MS);
    // A file may be on its way back from tape.
    let may_answer = finding.fault == Fault::Filesystem && job.surroundings.trigger == Trigger::Stall;
    let is_gpu_collective = finding.class == Class::GpuCollectiveHang;
    let measured = measured || is_gpu_collective && finding.waiters.iter().all(|cohort| cohort.traits().measured);
    if !measured || may_answer || wrote_during_kernel_wait(job) {
        lower(finding, Confidence::Medium);
    }
}

fn doubt_jobs_fault(job: &Merged, finding: &mut Finding) {
    // A bounded wait is waiting, and not hanging. A lock with a timeout is how a program avoids a deadlock.
    let is_bounded = |cohort: &&Cohort| match cohort.activity() {
        Activity::Lock => cohort.traits().gives_up,
        Activity::Socket | Activity::Accept | Activity::Stdin | Activity::PipeWrite | Activity::FileLock => {
            cohort.traits().gives_up && runs_on(job)
        }
        _ => false,
    };
    if finding.suspects.iter().any(is_bounded) {
        lower(finding, Confidence::Low);
        finding.evidence.push("The wait may end by itself: it has a timeout, or the process has a timer.".into());
    }
    let wrote_lately = job.surroundings.output_quiet_s.is_some_and(|quiet_s| quiet_s < MINUTE_MS / 1000);
    if wrote_lately || !job.standstill.has_lasted(MINUTE_MS) {
        lower(finding, Confidence::Medium);
    }
}

fn describe(way_out: WayOut, process: Option<&(u32, String)>) -> String {
    let who = process.map(|(pid, name)| format!("process {pid} ({name})")).unwrap_or_default();
    match way_out {
        WayOut::Unseen => "not all of it could be seen".into(),
        WayOut::Unmeasured => format!("it could not be measured whether {who} stays in one call or repeats it"),
        WayOut::Outside => format!("what {who} waits for may come from outside the job"),
        WayOut::Timeout => format!("{who} has a timeout or a timer that is still to come"),
        WayOut::Moving => format!("{who} is moving"),
    }
}

/// What the kill left to be read may only have been waiting for what it took.
fn doubt_if_overtaken(job: &Merged, finding: &mut Finding) {
    let stands_alone = finding.proved || finding.class == Class::OomKill || finding.fault.is_sites();
    if job.surroundings.overtaken && !stands_alone && !job.cohorts.is_empty() {
        finding.confidence = Confidence::Low;
        finding.evidence.push("The kill went on before every process was read, so the cause may be missing.".into());
    }
}
