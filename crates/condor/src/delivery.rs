//! From a snapshot to attributes, a report at home and a line in syslog. All of it runs in a worker.

use crate::attributes;
use crate::chirp::Chirp;
use crate::home::{self, Home};
use crate::job::Job;
use serde::{Deserialize, Serialize};
use std::io;
use std::time::{Duration, SystemTime};
use whyhung_deliver::report_directory::{self, TEXT};
use whyhung_deliver::{Record, syslog};
use whyhung_report::Report;
use whyhung_requeue::stall::{self, Finding};
use whyhung_requeue::{Attempt, Decision, Plan, not_done};
use whyhung_settings::Stall;
use whyhung_snapshot::{Snapshot, Trigger, text};

/// The access point's clock decides when a limit is reached, and may be a little ahead of ours.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

/// What this run has told the user so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Said {
    #[default]
    Nothing,
    /// The report from just before the deadline. It is taken back if the job gets away.
    Provisional,
    /// A report that stays, with its verdict's signature.
    Final(String),
    /// That, and a request to hold the job.
    Hold,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    pub said: Said,
    /// The last look at a quiet job found what seemed a hang.
    pub suspected: bool,
    /// What the job's error file gets if the job ends badly.
    pub line: Option<String>,
}

/// `announce` gets the new state before anything is sent, since sending may never end, and again with the line.
pub fn deliver(job: &Job, mut snapshot: Snapshot, state: &State, stall: Option<Stall>, announce: impl Fn(State)) {
    job.describe(&mut snapshot);
    let mut report = report_directory::build([Ok(snapshot.clone())]);
    let is_late = job.deadline().is_some_and(|deadline| SystemTime::now() + CLOCK_SLACK >= deadline);
    let signature = report.verdict.signature.clone();
    let said = match (snapshot.trigger, stall) {
        (Trigger::Stall, Some(stall)) => match stall::judge(&report, stall, state.suspected) {
            Finding::End if job.has_policy() => Said::Hold,
            Finding::End | Finding::Hung if state.said != Said::Final(signature.clone()) => Said::Final(signature),
            finding => return announce(State { suspected: finding == Finding::LookAgain, ..state.clone() }),
        },
        // A large cluster's index cannot be taken back, so there it takes a hang.
        (Trigger::Deadline, _) if home::is_in_large_cluster(job) && !report.verdict.class.is_hang() => return,
        (Trigger::Deadline, _) if state.said == Said::Nothing => Said::Provisional,
        _ => Said::Final(signature),
    };
    let is_kept = snapshot.trigger != Trigger::Signal || is_late || !report.verdict.clears_job();
    let is_new = state.said == Said::Nothing;
    if is_kept {
        announce(State { said: said.clone(), suspected: false, line: state.line.clone() });
    }
    let mut chirp = Chirp::connect().inspect_err(|why| log_error(job, "the starter cannot be reached", why)).ok();
    if snapshot.trigger == Trigger::Signal {
        let told = chirp.as_mut().filter(|_| job.has_io_proxy()).and_then(ending);
        snapshot.trigger = told.unwrap_or(if is_late { Trigger::Timeout } else { Trigger::Signal });
        report.trigger = snapshot.trigger;
        if !is_kept && snapshot.trigger != Trigger::Timeout {
            if state.said == Said::Provisional {
                withdraw(job);
            }
            return;
        }
    }

    let plan = decide(job, &mut report, said == Said::Hold);
    let at_once = snapshot.trigger == Trigger::Stall && job.has_io_proxy();
    let send = |chirp: &mut Option<Chirp>, attributes| {
        if let Some(Err(why)) = chirp.as_mut().map(|chirp| attributes::send(chirp, &attributes, at_once)) {
            log_error(job, "the job's attributes cannot be set", why);
        }
    };
    send(&mut chirp, attributes::verdict(&report));
    send(&mut chirp, attributes::release(job, plan.as_ref(), &report.verdict.signature));
    if said != Said::Provisional {
        syslog::report(&Record { on_node: Some((&report.verdict).into()), ..Record::of(&snapshot) }, &report, None);
    }
    let place = match Home::of(job, chirp.as_mut()) {
        Some(mut home) => match bring_home(job, &mut home, &snapshot, &report, is_new) {
            Ok(path) => {
                if said != Said::Provisional {
                    announce(State { said: said.clone(), suspected: false, line: home.announce(&report, &path) });
                }
                path
            }
            Err(why) => {
                log_error(job, "the report cannot be written", &why);
                format!("none: cannot write {}: {why}", home::directory(job))
            }
        },
        None => "none: add `+WantIOProxy = true` to the submit file to get one".into(),
    };
    send(&mut chirp, attributes::report(&place));
    if said == Said::Hold {
        send(&mut chirp, attributes::hold(job, Some(&format!("the job hung. {}", report.verdict.summary))));
    }
}

/// Why HTCondor ends the job, where the shadow knows. It does not for `condor_rm`, `condor_hold` or an eviction.
fn ending(chirp: &mut Chirp) -> Option<Trigger> {
    let mut ask =
        |name| chirp.text(&["get_job_attr", name]).ok().filter(|value| !value.eq_ignore_ascii_case("undefined"));
    match ask("HoldReasonCode").as_deref() {
        Some("46" | "47") => Some(Trigger::Timeout),
        Some(_) => Some(Trigger::Hold),
        None => ask("RemoveReason").map(|_| Trigger::Cancel),
    }
}

/// Puts the decision in the report, and returns the plan if a release is to be asked for.
fn decide(job: &Job, report: &mut Report, ended_by_us: bool) -> Option<Plan> {
    let signature = attributes::last_signature(job);
    let attempt = Attempt {
        restarts: attributes::reruns(job),
        asked: job.ad.flag("WhyhungRequeue") == Some(true),
        previous_signature: signature.as_deref(),
    };
    let Decision { mut requeue, mut plan } = whyhung_requeue::decide(report, &job.settings.requeue, attempt);
    let obstacle = match report.trigger {
        _ if !job.has_policy() => Some("the access point does not have whyhung's submit.conf"),
        Trigger::Timeout | Trigger::Deadline => None,
        _ if ended_by_us => None,
        _ => Some("only a job that timed out, or that whyhung ended, is requeued"),
    };
    if let Some(why) = obstacle.filter(|_| plan.is_some()) {
        (requeue, plan) = (not_done(requeue, why), None);
    }
    if let Some(plan) = &plan {
        let mut action = String::from("to be released from the hold");
        action.extend(plan.delay.map(|delay| format!(" after {}", text::duration(delay.as_secs()))));
        action.extend(plan.avoid_nodes.first().map(|machine| format!(", for another machine than {machine}")));
        requeue.action = Some(action);
    }
    report.requeue = if ended_by_us { whyhung_requeue::ended_early(requeue) } else { requeue };
    plan
}

/// Returns the path that the user should read.
fn bring_home(
    job: &Job,
    home: &mut Home<'_>,
    snapshot: &Snapshot,
    report: &Report,
    is_new: bool,
) -> io::Result<String> {
    match home.index(job, report, is_new)? {
        Some(index) => Ok(index),
        None => home.publish(job, snapshot, report).map(|()| format!("{}/{TEXT}", home::directory(job))),
    }
}

/// The job got past its deadline's look, so it leaves nothing.
pub fn withdraw(job: &Job) {
    let mut chirp = Chirp::connect().ok();
    if let Some(mut home) = Home::of(job, chirp.as_mut()) {
        home.remove(job);
    }
    let _ = chirp.map(|mut chirp| attributes::send(&mut chirp, &attributes::withdrawal(job), false));
}

/// Asks for a hold, or takes that back along with the release that would follow it.
pub fn set_hold(job: &Job, reason: Option<&str>) -> io::Result<()> {
    let mut all = attributes::hold(job, reason);
    all.extend(attributes::release(job, None, ""));
    attributes::send(&mut Chirp::connect()?, &all, job.has_io_proxy())
}

pub fn log_error(job: &Job, what: &str, why: impl std::fmt::Display) {
    syslog::error(job.id(), what, why);
}
