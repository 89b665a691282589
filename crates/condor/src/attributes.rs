//! The verdict and our requests, as attributes of the job.
//!
//! Their names start with `Chirp`, since a job without `WantIOProxy` may set no others.

use crate::ad::string;
use crate::chirp::Chirp;
use crate::job::Job;
use std::collections::BTreeSet;
use std::io;
use whyhung_report::{Frame, Report};
use whyhung_requeue::Plan;
use whyhung_snapshot::Time;

const PREFIX: &str = "ChirpWhyhung";
const VERDICT: [&str; 8] = ["Restart", "Class", "Fault", "Confidence", "Summary", "Advice", "Frames", "Requeue"];
/// The last of each list sets the policy off, so it is sent last.
const RELEASE: [&str; 6] = ["Reruns", "Signature", "Avoid", "AvoidSince", "ReleaseDelay", "ReleaseRun"];
const HOLD: [&str; 2] = ["HoldReason", "HoldRun"];
const REPORT: &str = "Report";
const MOST_STACKS: usize = 4;
const MOST_FRAMES: usize = 4;

/// Names without the prefix, and their expressions.
pub type Attributes = Vec<(&'static str, String)>;

pub fn verdict(report: &Report) -> Attributes {
    let (verdict, requeue) = (&report.verdict, &report.requeue);
    let mut decision = format!("{}: {}", if requeue.recommended { "Yes" } else { "No" }, requeue.reason);
    decision.extend(requeue.action.as_ref().map(|action| format!("; {action}")));
    let words = [verdict.class.name(), verdict.fault.name(), verdict.confidence.name()];
    let texts = words.into_iter().chain([&verdict.summary, &verdict.advice].map(String::as_str)).map(string);
    let values = [report.job.restart.to_string()].into_iter().chain(texts);
    VERDICT.into_iter().zip(values.chain([string(&top_frames(report)), string(&decision)])).collect()
}

/// Innermost first: `wait < flush (a.c:9) < main (a.c:20) | ...`.
fn top_frames(report: &Report) -> String {
    let show = |frame: &Frame| match (&frame.file, frame.line) {
        (Some(file), Some(line)) => format!("{} ({}:{line})", frame.function, file.rsplit('/').next().unwrap_or(file)),
        _ => frame.function.clone(),
    };
    let has_suspects = report.groups.iter().any(|group| group.suspect);
    let stacks = report.groups.iter().filter(|group| group.suspect == has_suspects).take(MOST_STACKS).map(|group| {
        let all_internal = group.frames.iter().all(|frame| frame.internal);
        let frames = group.frames.iter().filter(|frame| all_internal || !frame.internal);
        frames.take(MOST_FRAMES).map(show).collect::<Vec<_>>().join(" < ")
    });
    stacks.collect::<Vec<_>>().join(" | ")
}

/// Where the report is, or why there is none.
pub fn report(text: &str) -> Attributes {
    vec![(REPORT, string(text))]
}

/// How often we have had the job rerun. Evictions and a person's releases do not count.
pub fn reruns(job: &Job) -> u32 {
    job.ad.number(&format!("{PREFIX}Reruns")).unwrap_or(0) as u32
}

pub fn last_signature(job: &Job) -> Option<String> {
    job.ad.text(&format!("{PREFIX}Signature"))
}

pub fn release(job: &Job, plan: Option<&Plan>, signature: &str) -> Attributes {
    let Some(plan) = plan else { return as_at_start(job, &RELEASE) };
    let earlier = job.ad.text(&format!("{PREFIX}Avoid")).unwrap_or_default();
    let avoid: BTreeSet<_> = earlier.split_terminator(',').chain(plan.avoid_nodes.iter().map(String::as_str)).collect();
    let delay = plan.delay.unwrap_or_default().as_secs();
    let values = [
        (reruns(job) + 1).to_string(),
        string(signature),
        string(&Vec::from_iter(avoid).join(",")),
        (Time::now().0 as u64 / 1000 + delay).to_string(),
        delay.to_string(),
        job.run().to_owned(),
    ];
    RELEASE.into_iter().zip(values).collect()
}

pub fn hold(job: &Job, reason: Option<&str>) -> Attributes {
    let Some(reason) = reason else { return as_at_start(job, &HOLD) };
    HOLD.into_iter().zip([string(reason), job.run().to_owned()]).collect()
}

/// Takes back all that this run has said.
pub fn withdrawal(job: &Job) -> Attributes {
    as_at_start(job, &[&HOLD[..], &RELEASE, &VERDICT, &[REPORT]].concat())
}

fn as_at_start(job: &Job, names: &[&'static str]) -> Attributes {
    let value = |name: &str| match job.ad.expression(name) {
        Some(text) if text.starts_with('"') => string(&job.ad.text(name).unwrap_or_default()),
        other => other.unwrap_or("undefined").to_owned(),
    };
    names.iter().map(|name| (*name, value(&format!("{PREFIX}{name}")))).collect()
}

/// They travel with the starter's next update or its last one. `at_once` needs `WantIOProxy`, and puts a line for
/// each in the job's log.
pub fn send(chirp: &mut Chirp, attributes: &Attributes, at_once: bool) -> io::Result<()> {
    for (name, value) in attributes {
        let name = format!("{PREFIX}{name}");
        // A new attribute that says nothing would only clutter the ad.
        if value == "undefined" && chirp.text(&["get_job_attr_delayed", &name]).is_err() {
            continue;
        }
        chirp.request(&["set_job_attr_delayed", &name, value])?;
        if at_once {
            let _ = chirp.request(&["set_job_attr", &name, value]);
        }
    }
    Ok(())
}
