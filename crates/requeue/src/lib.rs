//! Decides whether a job is run again. The diagnosis says whether a rerun would help; this adds the site's
//! settings and the job's past. Carrying the decision out is up to each scheduler's crate.

pub mod stall;

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;
use whyhung_diagnose::{Confidence, Fault, Motion, Report, Requeue};
use whyhung_settings::{RequeueMode, RequeueSettings};

const FIRST_BACKOFF: Duration = Duration::from_secs(300);

/// What the scheduler knows about this run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attempt<'a> {
    /// How many runs came before it.
    pub restarts: u32,
    /// The job asked to be requeued.
    pub asked: bool,
    /// The signature of the verdict on the run before.
    pub previous_signature: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub requeue: Requeue,
    /// How to requeue, if that is both recommended and allowed.
    pub plan: Option<Plan>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub avoid_nodes: Vec<String>,
    /// Time for a filesystem to recover. It varies, so that its victims do not all return at once.
    pub delay: Option<Duration>,
}

/// Whether a recommendation would be carried out for a job that did, or did not, ask.
pub fn allowed(settings: &RequeueSettings, asked: bool) -> bool {
    withheld(settings, asked).is_none()
}

fn withheld(settings: &RequeueSettings, asked: bool) -> Option<&'static str> {
    match settings.mode {
        RequeueMode::Advise => Some("this site only advises"),
        RequeueMode::OptIn if !asked => Some("the job did not ask for it"),
        RequeueMode::OptIn | RequeueMode::Auto => None,
    }
}

pub fn decide(report: &Report, settings: &RequeueSettings, attempt: Attempt<'_>) -> Decision {
    let (recommended, reason) = recommend(report, settings, attempt);
    let requeue = Requeue { recommended, reason, action: None };
    let verdict = &report.verdict;
    match withheld(settings, attempt.asked) {
        _ if !recommended => Decision { requeue, plan: None },
        Some(why) => Decision { requeue: not_done(requeue, why), plan: None },
        None => {
            let avoid_nodes = if verdict.fault == Fault::Node { verdict.nodes.clone() } else { Vec::new() };
            let delay = (verdict.fault == Fault::Filesystem).then(|| backoff(attempt.restarts));
            Decision { requeue, plan: Some(Plan { avoid_nodes, delay }) }
        }
    }
}

/// Records why a recommended requeue did not happen.
pub fn not_done(requeue: Requeue, why: &str) -> Requeue {
    Requeue { action: Some(format!("not requeued: {why}")), ..requeue }
}

/// Records that we ended the job ourselves.
pub fn ended_early(requeue: Requeue) -> Requeue {
    let action = requeue.action.map_or("ended early".into(), |action| format!("ended early and {action}"));
    Requeue { action: Some(action), ..requeue }
}

fn recommend(report: &Report, settings: &RequeueSettings, attempt: Attempt<'_>) -> (bool, String) {
    let (verdict, advice) = (&report.verdict, &report.requeue);
    let listed = settings.classes.as_ref().map(|classes| classes.contains(&verdict.class));
    let reason = match (advice.recommended, listed) {
        (true, None | Some(true)) => advice.reason.clone(),
        (false, None | Some(false)) => return (false, advice.reason.clone()),
        (true, Some(false)) => return (false, format!("this site does not requeue for {}", verdict.class)),
        (false, Some(true)) if report.progress.state == Motion::Moving => {
            return (false, Requeue::STILL_WORKING.into());
        }
        (false, Some(true)) if verdict.confidence == Confidence::Low => {
            return (false, "the verdict is of low confidence".into());
        }
        (false, Some(true)) if !report.missing_nodes.is_empty() => {
            return (false, "a node sent no snapshot, and the cause may lie there".into());
        }
        (false, Some(true)) => format!("this site requeues for {}", verdict.class),
    };
    if attempt.previous_signature == Some(&verdict.signature) {
        (false, "the last attempt hung in the same place".into())
    } else if attempt.restarts >= settings.max_attempts {
        (false, format!("the job has had the {} reruns that this site allows", settings.max_attempts))
    } else {
        (true, reason)
    }
}

/// Five to ten minutes, doubled for each earlier run.
fn backoff(restarts: u32) -> Duration {
    let least = FIRST_BACKOFF.as_secs() << restarts.min(4);
    Duration::from_secs(least + RandomState::new().hash_one(()) % least)
}

#[cfg(test)]
mod tests;
