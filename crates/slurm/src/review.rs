//! What is done when something has happened to a job: a look, a question to the controller, and the delivery.

use crate::delivery::{Delivery, Role};
use crate::inquiry::{Answer, Inquiry};
use crate::job::WatchedJob;
use crate::look::{Case, Manner};
use crate::runtime;
use std::collections::BTreeSet;
use std::fs::File;
use std::time::{Duration, Instant};
use whyhung_capture::{Kill, Receivers};
use whyhung_report::{Class, Confidence, DISK_PATIENCE_MS, Verdict};
use whyhung_snapshot::{Snapshot, Time, Trigger};

/// A step's first node waits this long for the job's first node, which hears nothing of a step that runs elsewhere.
const DEPUTY_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub enum Cause {
    /// The gate fired. `script_ended` means that the job is only being tidied up after its own end.
    Kill { step: String, signal: i32, first_of_step: bool, script_ended: bool },
    /// A step ended after the timer had taken its snapshot.
    Timer { first_of_step: bool },
    /// slurmstepd is blocked, which matters if it has a kill to deliver.
    BlockedDaemon,
    /// An OOM kill, or the death of a slurmstepd. It always leaves a report.
    Incident(Trigger),
}

/// `busy` keeps the epilog waiting. `release` is told whether the job is known to run on.
pub fn review(case: &Case, cause: &Cause, hold_until: Instant, busy: Option<File>, release: impl FnOnce(bool)) {
    let job = &case.job;
    let role = |first_of_step| match first_of_step {
        _ if job.has_batch => Role::Lead,
        _ if job.leads() => Role::Deputy(Duration::ZERO),
        true => Role::Deputy(DEPUTY_DELAY),
        false => Role::Member,
    };
    let (role, snapshot, inquiry) = match *cause {
        Cause::Kill { ref step, signal, first_of_step, script_ended } => {
            let role = role(first_of_step);
            // Asked now, because the controller forgets a step as soon as it is dead.
            let mut inquiry = role.is_prompt().then(|| Inquiry::start(job));
            let snapshot = if script_ended {
                release(false);
                case.blank(Trigger::Signal, Time::now())
            } else {
                let kill = Some(Kill { signal, receivers: Receivers::Step(step.clone()) });
                let manner = Manner { hold_until, kill, ..Manner::unhurried(Trigger::Signal) };
                case.look(manner, || release(inquiry.as_mut().is_some_and(|inquiry| inquiry.says_running(job))))
            };
            (role, snapshot, inquiry)
        }
        Cause::Timer { first_of_step } => {
            release(false);
            let Some(snapshot) = case.runtime.read::<Snapshot>(runtime::TIMER_SNAPSHOT) else { return };
            (role(first_of_step), snapshot, None)
        }
        Cause::BlockedDaemon => {
            release(false);
            let Some(answer) =
                Inquiry::start(job).answer(job).filter(|answer| answer.job.ending(job.restart).is_some())
            else {
                return;
            };
            let _ = case.runtime.write(runtime::STUCK, &Time::now());
            (
                Role::Deputy(Duration::ZERO),
                case.look(Manner::unhurried(Trigger::StuckKill), || ()),
                Some(Inquiry::Answered(Ok(answer))),
            )
        }
        Cause::Incident(trigger) => (
            Role::Deputy(Duration::ZERO),
            case.look(Manner { hold_until, ..Manner::unhurried(trigger) }, || release(false)),
            None,
        ),
    };
    let mut delivery = Delivery::begin(case, snapshot, busy);
    if was_only_slow(job, &delivery) {
        let _ = std::fs::remove_file(case.runtime.path(runtime::STUCK));
        return delivery.abandon();
    }
    if !delivery.await_turn(role) {
        return delivery.end();
    }
    let answer = match cause {
        Cause::Incident(_) => None,
        _ => inquiry.unwrap_or_else(|| Inquiry::start(job)).answer(job),
    };
    conclude(case, cause, delivery, answer);
}

/// Whether a kill that looked stuck has left nothing, or only a slurmstepd in a short wait with no known cause.
/// When hundreds of jobs end together, their slurmstepds queue for the kernel's locks for seconds.
fn was_only_slow(job: &WatchedJob, delivery: &Delivery<'_>) -> bool {
    let snapshot = delivery.snapshot();
    let mut threads = snapshot.processes.iter().flat_map(|process| &process.threads);
    snapshot.trigger == Trigger::StuckKill
        && delivery.class_on_node() == Some(Class::Unknown)
        && threads.all(|thread| thread.blocked_ms < Some(DISK_PATIENCE_MS))
        && job.members().processes.is_empty()
}

/// Runs on the node that merges.
fn conclude(case: &Case, cause: &Cause, mut delivery: Delivery<'_>, answer: Option<Box<Answer>>) {
    let job = &case.job;
    let ending = answer.as_ref().map(|answer| answer.job.ending(job.restart));
    let first_to_see_end = !case.runtime.has(runtime::ENDED);
    let ended_by_us = first_to_see_end && case.runtime.has(runtime::DECISION);
    let (trigger, step) = match (cause, ending) {
        (Cause::Incident(trigger), _) => (*trigger, None),
        (Cause::BlockedDaemon, _) => (Trigger::StuckKill, None),
        _ if ended_by_us => (Trigger::Stall, None),
        (_, Some(Some(ending))) => (ending, None),
        (Cause::Kill { step, .. }, Some(None)) => (Trigger::StepKill, Some(step.as_str())),
        (Cause::Timer { .. }, _) => (Trigger::Deadline, None),
        (Cause::Kill { .. }, None) => (Trigger::Signal, None),
    };
    if ending.flatten().is_some() {
        let _ = case.runtime.write(runtime::ENDED, &Time::now());
    }
    let nodes = match (cause, &answer, step) {
        (_, Some(answer), Some(step)) => answer.nodes_of_step(step),
        (Cause::Timer { .. }, ..) if trigger != Trigger::Timeout => BTreeSet::new(),
        (Cause::Kill { .. } | Cause::Timer { .. }, Some(answer), None) => answer.nodes_with_tasks(delivery.snapshot()),
        _ => BTreeSet::new(),
    };
    let timed_out = answer
        .as_ref()
        .map(|answer| &answer.job)
        .filter(|_| ending.flatten() == Some(Trigger::Timeout) && first_to_see_end);
    let may_requeue = timed_out.is_some() && whyhung_requeue::allowed(&case.settings.requeue, job.wants_requeue);
    delivery.expect(trigger, nodes, may_requeue);
    let Some(mut merged) = delivery.merge() else { return delivery.end() };
    // The report that we ended the job for is the one to keep.
    if ended_by_us || !delivery.is_late() && !worth_keeping(job, cause, trigger, &merged.report.verdict) {
        return delivery.discard(&merged);
    }
    let outcome = crate::requeue::settle(case, &mut merged, timed_out);
    delivery.publish(merged, &outcome);
    delivery.end();
}

fn worth_keeping(job: &WatchedJob, cause: &Cause, trigger: Trigger, verdict: &Verdict) -> bool {
    match (cause, trigger) {
        (Cause::Kill { script_ended: true, .. }, _) => false,
        (Cause::Incident(_) | Cause::BlockedDaemon, _) | (_, Trigger::Timeout) => true,
        (Cause::Timer { .. }, _) => false,
        // Scripts kill their helper steps, and Slurm kills a step whose task has failed. Neither is a hang.
        (_, Trigger::StepKill) => {
            verdict.class.is_hang() && verdict.class != Class::RankDied && verdict.confidence > Confidence::Low
        }
        _ => !(verdict.clears_job() || job.has_terminal),
    }
}
