//! Carries out the requeue decision, as the job's owner: nothing here does what the owner could not.

use crate::controller::JobState;
use crate::delivery::{FILE_LIMIT, Merged};
use crate::job::WatchedJob;
use crate::look::Case;
use crate::output::Output;
use crate::{output_users, runtime};
use std::io;
use std::time::Duration;
use whyhung_report::Requeue;
use whyhung_requeue::{Attempt, Decision, Plan, not_done};
use whyhung_snapshot::text;

const REQUEST_LIMIT: Duration = Duration::from_secs(15);

pub struct Outcome {
    pub requeued: bool,
    /// Where this run's output is now.
    pub output: Option<Output>,
}

fn decide(case: &Case, merged: &Merged) -> Decision {
    let attempt = Attempt {
        restarts: case.job.restart,
        asked: case.job.wants_requeue,
        previous_signature: merged.previous_signature.as_deref(),
    };
    whyhung_requeue::decide(&merged.report, &case.settings.requeue, attempt)
}

/// Puts the job's one decision in the report. It is carried out only with `state`: when Slurm gives the time limit
/// as the reason for the job's end, or when the job is running and is ours to end. A requeue would revive a job that
/// a person cancelled.
pub fn settle(case: &Case, merged: &mut Merged, state: Option<&JobState>) -> Outcome {
    let (job, runtime) = (&case.job, &case.runtime);
    if let Some((requeue, requeued, output)) = runtime.read(runtime::DECISION) {
        merged.report.requeue = requeue;
        return Outcome { requeued, output };
    }
    let mut outcome = Outcome { requeued: false, output: job.output.clone() };
    let Decision { requeue, plan } = decide(case, merged);
    merged.report.requeue = match (plan, state) {
        (_, None) if merged.stored_requeue.as_ref().is_some_and(|stored| stored.action.is_some()) => {
            merged.stored_requeue.clone().unwrap_or(requeue)
        }
        (None, _) => requeue,
        (Some(_), None) => not_done(requeue, "only a job that timed out, or that whyhung ended, is requeued"),
        (Some(plan), Some(state)) => match carry_out(job, state, &plan, &mut outcome) {
            Ok(action) => Requeue { action: Some(action), ..requeue },
            Err(why) => not_done(requeue, &why),
        },
    };
    if let Some(state) = state.filter(|state| state.is_running()) {
        let cancel = || job.as_user(REQUEST_LIMIT, || job.controller.run("scancel", &[&state.target()]));
        if !outcome.requeued
            && let Err(why) = cancel()
        {
            crate::log_error(job.label(), "the hung job cannot be ended", why);
            return outcome;
        }
        merged.report.requeue = whyhung_requeue::ended_early(merged.report.requeue.clone());
    }
    if state.is_some() {
        let _ = runtime.write(runtime::DECISION, &(&merged.report.requeue, outcome.requeued, &outcome.output));
    }
    if let Some(output) = outcome.output.as_ref().filter(|_| outcome.requeued) {
        merged.report.output_tail = job.as_user(FILE_LIMIT, || Ok(output.last_lines())).unwrap_or_default();
    }
    outcome
}

/// Says what was done, or why nothing was.
fn carry_out(job: &WatchedJob, state: &JobState, plan: &Plan, outcome: &mut Outcome) -> Result<String, String> {
    let avoid: Vec<_> = plan.avoid_nodes.iter().filter(|node| state.nodes.contains(node)).cloned().collect();
    let Some(output) = job.output.as_ref().filter(|_| state.is_batch) else {
        return Err("only a batch job can be".into());
    };
    if !state.may_requeue {
        return Err("the job has --no-requeue".into());
    }
    if avoid.len() < plan.avoid_nodes.len() {
        return Err("the faulty node belongs to another component of the job".into());
    }
    if let Some(required) = avoid.iter().find(|node| state.required_nodes.contains(node)) {
        return Err(format!("the job requires the faulty node {required}"));
    }
    if !avoid.is_empty() && !job.as_user(REQUEST_LIMIT, || can_replace(job, state, &avoid))? {
        return Err(format!("no other node could take the place of {}", avoid.join(",")));
    }
    let kept = keep_output(job, output)?;

    let target = state.target();
    let scontrol = |arguments: &[&str]| job.as_user(REQUEST_LIMIT, || job.controller.run("scontrol", arguments));
    if let Err(why) = scontrol(&["requeue", &target]) {
        // After a timeout the request may still have gone through, and the output is safer under its new name.
        let now = job.as_user(REQUEST_LIMIT, || job.controller.job(&state.id.to_string()));
        let went_through = now.ok().map(|now| now[0].restarts > state.restarts);
        if went_through != Some(true) {
            if went_through.is_none() || job.as_user(FILE_LIMIT, || output.restore(&kept)).is_err() {
                outcome.output = Some(kept);
            }
            return Err(why);
        }
    }

    // Slurm starts no requeued job for two minutes. That leaves time for the rest, with no hold that could be left on.
    let (mut action, mut changes) = ("requeued".to_owned(), vec!["update".to_owned(), format!("JobId={target}")]);
    if !avoid.is_empty() {
        changes.push(format!("ExcNodeList={}", [&state.excluded_nodes[..], &avoid].concat().join(",")));
        action += &format!(" to run without {}", avoid.join(","));
    }
    if let Some(delay) = plan.delay {
        changes.push(format!("StartTime=now+{}", delay.as_secs()));
        action += &format!(" to start in {}", text::duration(delay.as_secs()));
    }
    if changes.len() > 2
        && let Err(why) = scontrol(&changes.iter().map(String::as_str).collect::<Vec<_>>())
    {
        action = format!("requeued, but with no change ({why})");
    }
    if kept != *output {
        action += &format!("; this run's output is in {}", kept.stdout.display());
    }
    *outcome = Outcome { requeued: true, output: Some(kept) };
    Ok(action)
}

/// Where this run's output will be safe from the rerun.
fn keep_output(job: &WatchedJob, output: &Output) -> Result<Output, String> {
    let files: Vec<_> = output.files().collect();
    if files.is_empty() || job.as_user(REQUEST_LIMIT, || job.appends_output())? {
        return Ok(output.clone());
    }
    let other_user = job.as_user(REQUEST_LIMIT, || {
        let others = output_users::others(job, output_users::own(job)?.as_ref(), &files)?;
        // What an array's other tasks have written is looked for under this name, even if they have ended.
        Ok(others.iter().find(|other| !other.has_ended() || other.is_task_of(job)).map(|other| other.label()))
    })?;
    if let Some(other) = other_user {
        return Err(format!("the rerun would erase output that job {other} shares (use --open-mode=append)"));
    }
    job.as_user(FILE_LIMIT, || output.set_aside(&job.label(), job.restart))
        .map_err(|why| format!("the rerun would erase the output, which cannot be renamed ({why})"))
}

fn can_replace(job: &WatchedJob, state: &JobState, faulty: &[String]) -> io::Result<bool> {
    let listing = job
        .controller
        .run("sinfo", &["--noheader", "--Node", "--partition", &state.partition, "--format", "%N|%t|%c|%m|%f|%G"])?;
    Ok(has_spares(&listing, state, faulty))
}

/// The job's constraints are not all known here. A working node that is a match for the faulty one meets them.
fn has_spares(listing: &str, state: &JobState, faulty: &[String]) -> bool {
    let nodes: Vec<[&str; 6]> =
        listing.lines().filter_map(|line| line.split('|').collect::<Vec<_>>().try_into().ok()).collect();
    let taken = |name: &str| state.nodes.iter().chain(&state.excluded_nodes).any(|node| node == name);
    let works = |health: &str| {
        ["idle", "mix", "alloc", "comp", "plnd"].contains(&health.trim_end_matches(['~', '#', '%', '-', '+']))
    };
    let mut spares: Vec<_> = nodes.iter().filter(|[name, health, ..]| !taken(name) && works(health)).collect();
    let size = |number: &str| number.parse::<u64>().ok();
    faulty.iter().all(|name| {
        let Some(&[_, _, cpus, memory, features, devices]) = nodes.iter().find(|node| node[0] == name) else {
            return false;
        };
        let matches = |spare: &&[&str; 6]| {
            size(spare[2]) >= size(cpus) && size(spare[3]) >= size(memory) && spare[4..] == [features, devices]
        };
        spares.iter().position(matches).map(|found| spares.swap_remove(found)).is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spare_must_work_match_and_be_neither_used_nor_excluded() {
        let state = JobState {
            nodes: vec!["bad".into(), "used".into()],
            excluded_nodes: vec!["banned".into()],
            ..JobState::default()
        };
        let listing = "bad|comp|8|100|ib|gpu:1\nused|comp|8|100|ib|gpu:1\nbanned|idle|8|100|ib|gpu:1\n\
            drained|drain|8|100|ib|gpu:1\nlost|idle*|8|100|ib|gpu:1\nsmall|idle|8|50|ib|gpu:1\nplain|idle|8|100|ib|(null)\n";
        assert!(!has_spares(listing, &state, &["bad".into()]));
        let listing = format!("{listing}spare|alloc|16|100|ib|gpu:1\n");
        assert!(has_spares(&listing, &state, &["bad".into()]));
        assert!(!has_spares(&listing, &state, &["bad".into(), "used".into()]));
    }
}
