//! Jobs in which no rule found a hang.

use super::phrases::by_place;
use super::{Finding, MINUTE_MS, waits};
use crate::activity::Activity;
use crate::cohort::Cohort;
use crate::knowledge::Role;
use crate::merge::Merged;
use crate::{Class, Confidence, Fault};
use whyhung_snapshot::FrameKind;

pub fn describe<'a>(job: &'a Merged<'a>) -> Finding<'a> {
    let working = job.all(|cohort| {
        cohort.is_working() || cohort.traits().running && job.pasted() || cohort.uses_disk() && !job.pasted()
    });
    let sleepers = job.all(|cohort| cohort.activity() == Activity::Sleep);
    match () {
        _ if !working.is_empty() => progressing(job, &working),
        _ if !sleepers.is_empty() => sleeping(job, sleepers),
        _ => spinning_pool(job).unwrap_or_else(|| unknown(job)),
    }
}

fn progressing<'a>(job: &'a Merged<'a>, working: &[&'a Cohort]) -> Finding<'a> {
    let places = by_place(working);
    let first = places[0][0];
    let place = if first.activity() == Activity::Compute { job.at_site(first) } else { job.in_place(first) };
    let summary = match &places[..] {
        [only] => format!("{} working{}.", job.subject(only).is(), place),
        _ if place.is_empty() => format!("{} working.", job.subject(working).is()),
        _ => format!("{} working, most often{place}.", job.subject(working).is()),
    };
    let long_waits = job
        .all(|cohort| (waits::is_stuck(cohort) || cohort.activity().call().is_some()) && cohort.still_ms >= MINUTE_MS);
    let mut evidence = job.each_place(&by_place(&long_waits), "wait");
    evidence.extend(job.how_long(&long_waits));
    let wrote_lately = job.surroundings.output_quiet_s.is_some_and(|quiet_s| quiet_s < MINUTE_MS / 1000);
    let watched = working.iter().any(|cohort| cohort.age_ms >= MINUTE_MS);
    let confidence = match () {
        _ if job.pasted() => Confidence::Low,
        _ if job.lack_stacks(working) && !wrote_lately => {
            let summary = format!(
                "{} using the CPU, but no stack shows whether that is work or a spinning wait.",
                job.subject(working).is()
            );
            return Finding { summary, evidence, ..Finding::default() };
        }
        _ if job.lack_stacks(working) => Confidence::Low,
        _ if wrote_lately && watched => Confidence::High,
        _ => Confidence::Medium,
    };
    Finding { class: Class::Progressing, fault: Fault::None, confidence, summary, evidence, ..Finding::default() }
}

pub fn sleeping<'a>(job: &'a Merged<'a>, sleepers: Vec<&'a Cohort>) -> Finding<'a> {
    let places = by_place(&sleepers);
    let first = places[0][0];
    let summary = format!(
        "{} in the program's own sleep{}.",
        job.subject(&places[0]).is(),
        job.in_place(first).replacen(" in ", ": ", 1)
    );
    let mut evidence = first.facts.clone();
    evidence.extend(job.each_place(&places[1..], "also sleep"));
    let confidence = match first.longest_ms {
        _ if first.traits().doubtful => Confidence::Low,
        MINUTE_MS.. if first.traits().measured => Confidence::High,
        _ => Confidence::Medium,
    };
    Finding {
        class: Class::Sleeping,
        fault: Fault::None,
        confidence,
        summary,
        evidence,
        suspects: sleepers,
        ..Finding::default()
    }
}

/// Text in which all that there is to see is a pool's workers, spinning for work.
fn spinning_pool<'a>(job: &'a Merged<'a>) -> Option<Finding<'a>> {
    let spins = |cohort: &Cohort| {
        let reading = job.table.reading(cohort.stack);
        cohort.activity() == Activity::Idle && reading.spins && !reading.roles.has(Role::Condition)
    };
    let suspects = job.all(spins);
    let first = suspects.first().filter(|_| job.pasted() && suspects.len() == job.cohorts.len())?;
    let summary = format!(
        "{} only pool workers that spin while they wait for work{}.",
        job.subject(&suspects).does("show"),
        job.in_place(first).replacen(" in", ", in", 1)
    );
    Some(Finding { class: Class::ThreadPoolSpin, fault: Fault::Job, summary, suspects, ..Finding::default() })
}

fn unknown<'a>(job: &'a Merged<'a>) -> Finding<'a> {
    let live = job.all(|cohort| cohort.activity() != Activity::Ended && !cohort.traits().daemon);
    let Some(activity) = live.iter().map(|cohort| cohort.activity()).max() else {
        let summary = match () {
            _ if job.pasted() => "The text shows no stack that tells what was stuck.",
            _ if job.surroundings.overtaken => "The kill went on before whyhung could read the job's processes.",
            _ if job.surroundings.gaps.is_empty() => "The job had no process left when whyhung looked.",
            _ => "None of the job's processes could be read. See what was not collected.",
        };
        return Finding { summary: summary.into(), ..Finding::default() };
    };
    let nearest: Vec<&Cohort> = live.iter().copied().filter(|cohort| cohort.activity() == activity).collect();
    let places = by_place(&nearest);
    let (subject, first) = (job.subject(&places[0]), places[0][0]);
    let mut evidence = first.facts.clone();
    evidence.extend(job.each_place(&places[1..], "also wait"));
    let summary = if first.traits().exiting {
        format!("{} exiting, and nothing else was seen to work.", subject.is())
    } else if activity == Activity::Compute {
        let in_python = job.table.frames(first.stack).any(|frame| frame.frame.kind == FrameKind::Python);
        let tool = if in_python { "py-spy dump" } else { "backtrace" };
        evidence.push(format!("One {tool} cannot tell working from stuck. Take another a minute later, and compare."));
        format!("{}{}, which is no known way to wait.", subject.is(), job.in_place(first))
    } else {
        if live.iter().all(|cohort| cohort.is_still()) {
            evidence.extend(job.how_long(&places[0]));
        }
        format!(
            "Nothing was seen to work. {}{}, and whyhung cannot tell for what.",
            subject.does("wait"),
            job.in_place(first)
        )
    };
    Finding { summary, evidence, ..Finding::default() }
}
