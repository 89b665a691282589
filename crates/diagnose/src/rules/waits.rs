//! A process that is stuck by itself, or on something other than its fellow ranks.

use super::machine::{gpu_error, hit_job};
use super::phrases::by_place;
use super::{Finding, MINUTE_MS, PATIENCE_MS, nodes_of, still_ms};
use crate::activity::Activity;
use crate::cohort::Cohort;
use crate::merge::Merged;
use crate::words::{list, signal_name};
use crate::{Class, Confidence, Fault};

/// What no other process's work can end: a proved deadlock, a frozen crash handler, a stop.
pub fn beyond_doubt<'a>(job: &'a Merged<'a>) -> Option<Finding<'a>> {
    let working = job.anything_works();
    let stuck = job.all(|cohort| {
        let lasting = match cohort.activity() {
            Activity::CrashHandler => true,
            // A debugger, or a tool that limits CPU use, stops a process for moments.
            Activity::Stopped => !working || cohort.still_ms >= 1000,
            _ => cohort.traits().proved,
        };
        cohort.is_still() && lasting
    });
    explain(job, &stuck)
}

pub fn blocked<'a>(job: &'a Merged<'a>) -> Option<Finding<'a>> {
    let working = job.anything_works();
    let sleeping = job.cohorts.iter().any(|cohort| cohort.activity() == Activity::Sleep);
    let stuck = job.all(|cohort| {
        let own_trouble = cohort.activity() >= Activity::Gil && cohort.still_ms >= PATIENCE_MS;
        // To wait for a process that sleeps is to wait for its sleep, unless it has stopped draining a pipe.
        let waits_for_sleeper = sleeping && (cohort.traits().chained || cohort.activity() == Activity::Accept);
        let is_drained = cohort.traits().served && (cohort.still_ms < MINUTE_MS || cohort.traits().peer_moves_data);
        let drains = cohort.activity() == Activity::PipeWrite && !is_drained;
        let locked_out = cohort.activity() == Activity::FileLock && !cohort.traits().served;
        is_stuck(cohort) && (!working || own_trouble) && (!waits_for_sleeper || drains || locked_out)
    });
    let finding = explain(job, &stuck)?;
    let may_wake = sleeping && matches!(finding.class, Class::SocketWait | Class::StdinWait | Class::FileLock);
    Some(if may_wake { finding.at_most(Confidence::Medium) } else { finding })
}

pub fn is_stuck(cohort: &Cohort) -> bool {
    let activity = cohort.activity();
    cohort.is_still()
        && (Activity::Allocating..Activity::Disk).contains(&activity)
        && activity != Activity::Sleep
        && activity.call().is_none()
}

/// The finding for the most telling of `stuck`. Ranks that wait meanwhile are its victims.
pub fn explain<'a>(job: &'a Merged<'a>, stuck: &[&'a Cohort]) -> Option<Finding<'a>> {
    let weight = |cohort: &Cohort| (cohort.traits().proved, cohort.activity(), !cohort.traits().chained);
    let greatest = stuck.iter().map(|cohort| weight(cohort)).max()?;
    let suspects: Vec<&Cohort> = stuck.iter().copied().filter(|cohort| weight(cohort) == greatest).collect();
    let mut finding = loader(job, &suspects).unwrap_or_else(|| one_kind(job, suspects))?;
    finding.waiters = job.all(|cohort| cohort.activity().call().is_some() && !cohort.is_working());
    finding.evidence.extend(job.each_place(&by_place(&finding.waiters), "wait"));
    Some(finding)
}

fn one_kind<'a>(job: &'a Merged<'a>, suspects: Vec<&'a Cohort>) -> Option<Finding<'a>> {
    let places = by_place(&suspects);
    let (first, ms) = (places[0][0], still_ms(&suspects));
    let (plain, proved) = (job.confidence_in_plain_wait(ms), first.traits().proved);
    let guess = if job.pasted() { plain.min(Confidence::Low) } else { plain };
    let subject = job.subject(&places[0]);
    let (class, confidence, opening) = match first.activity() {
        Activity::Stopped => (
            Class::Stopped,
            plain,
            format!("{} stopped by a signal or a debugger", subject.with("has been", "have been")),
        ),
        Activity::AllocatorLock => {
            (Class::AllocatorLock, plain, format!("{} for the memory allocator's lock", subject.does("wait")))
        }
        Activity::Allocating => (
            Class::AllocatorLock,
            guess.min(Confidence::Medium),
            format!("{} stuck inside the memory allocator", subject.is()),
        ),
        Activity::CrashHandler => (Class::CrashHandlerFreeze, plain.max(Confidence::Medium), String::new()),
        Activity::Gil => (
            Class::GilDeadlock,
            plain,
            format!("{} a thread that cannot get Python's global interpreter lock (GIL)", subject.with("has", "have")),
        ),
        Activity::Lock if proved => (Class::MutexDeadlock, plain, format!("{} deadlocked", subject.is())),
        Activity::Lock if first.traits().gives_up => {
            (Class::MutexDeadlock, plain, format!("{} for a lock", subject.does("wait")))
        }
        Activity::Lock => (
            Class::MutexDeadlock,
            plain,
            format!("{} for a lock that no running thread can release", subject.does("wait")),
        ),
        Activity::FileLock => (Class::FileLock, plain, format!("{} for a lock on a file", subject.does("wait"))),
        Activity::PipeWrite => {
            (Class::PipeFull, guess, format!("{} blocked writing to a pipe that nobody drains", subject.is()))
        }
        Activity::PoolWait => (
            Class::ThreadPoolSpin,
            plain,
            format!("{} for a thread pool in which no worker runs", subject.does("wait")),
        ),
        Activity::Stdin => (Class::StdinWait, guess, format!("{} for standard input", subject.does("wait"))),
        Activity::Socket if ms >= 1000 || job.pasted() => {
            (Class::SocketWait, plain, format!("{} on a socket", subject.does("wait")))
        }
        Activity::Accept if ms >= 1000 || job.pasted() => {
            (Class::SocketWait, guess.min(Confidence::Medium), format!("{} for a connection", subject.does("wait")))
        }
        // One kernel may run for minutes, so time alone proves nothing.
        Activity::GpuSync => (
            Class::GpuSyncHang,
            job.confidence_in_long_call(ms)?.min(Confidence::Medium),
            format!("{} for a GPU", subject.does("wait")),
        ),
        _ => return None,
    };
    let summary = match class {
        Class::MutexDeadlock if first.ring.len() > 1 => {
            let sites =
                first.ring.iter().filter_map(|&stack| job.table.frame(stack, |reading| reading.site.or(reading.call)));
            let sites = list(sites.map(|site| site.located()), 3);
            format!("{opening}: {} wait for each other.", if sites.is_empty() { "its threads" } else { &sites })
        }
        Class::CrashHandlerFreeze => {
            let signal = job.table.frames(first.stack).find_map(|frame| frame.frame.signal);
            let crash = signal.map_or("crashed".into(), |signal| format!("crashed with {}", signal_name(signal)));
            format!(
                "{} {crash}{}, and the crash handler never returns: it is in {}.",
                subject.name,
                job.at_site(first),
                job.call_name(first)
            )
        }
        _ => format!(
            "{opening}{}.",
            Some(job.in_place(first))
                .filter(|place| !place.is_empty())
                .map(|place| format!(",{place}"))
                .unwrap_or_default()
        ),
    };
    let mut evidence = first.facts.clone();
    evidence.extend(job.each_place(&places[1..], "also wait"));
    evidence.extend(job.how_long(&suspects));
    let confidence = if proved { Confidence::High } else { confidence };
    let mut finding = Finding { class, fault: Fault::Job, confidence, summary, evidence, proved, ..Finding::default() };
    if class == Class::GpuSyncHang {
        finding.nodes = nodes_of(&suspects);
        let error = gpu_error(job, |node| finding.nodes.binary_search(&node).is_ok());
        // GPUs do not fail on every node at once.
        let everywhere = finding.nodes.len() > 1 && finding.nodes.len() == job.surroundings.nodes.len();
        finding.fault = if everywhere && error.is_none() { Fault::Unknown } else { Fault::Node };
        if let Some(error) = error {
            finding.nodes = vec![error.node];
            finding.confidence = if hit_job(job, error) { plain } else { finding.confidence };
        }
    }
    finding.suspects = suspects;
    Some(if first.traits().doubtful {
        finding.at_most(if ms >= PATIENCE_MS { Confidence::Medium } else { Confidence::Low })
    } else {
        finding
    })
}

/// A trainer that waits for a batch, or a loader's worker that is stuck. The inner `None` is "too early to say".
fn loader<'a>(job: &'a Merged<'a>, suspects: &[&'a Cohort]) -> Option<Option<Finding<'a>>> {
    let first = suspects[0];
    let trainers = job.all(|cohort| cohort.activity() == Activity::LoaderWait && cohort.is_still());
    // Where Python's frames are missing, a trainer shows only as another process that waits.
    let unseen_trainer = job.cohorts.iter().any(|cohort| cohort.activity() == Activity::Wait);
    let worker_holds_up = first.traits().loader_worker
        && first.activity() < Activity::Stopped
        && (!trainers.is_empty() || unseen_trainer);
    if first.activity() != Activity::LoaderWait && !worker_holds_up {
        return None;
    }
    let workers = job.all(|cohort| cohort.traits().loader_worker && cohort.activity() != Activity::Idle);
    let naps = |cohort: &&Cohort| cohort.activity() == Activity::Sleep && !cohort.traits().long_sleep;
    if !job.pasted() && !first.traits().proved && workers.iter().any(|cohort| !cohort.is_still() || naps(cohort)) {
        return Some(None);
    }
    // A worker's reads over the network take their time, and the trainer is then always found waiting.
    let ms = if workers.is_empty() { still_ms(&trainers) } else { still_ms(&workers) };
    let confidence = match workers.iter().map(|cohort| cohort.activity()).max() {
        _ if first.traits().proved => Some(Confidence::High),
        Some(activity) if activity == Activity::Socket || activity.is_passive() => job.confidence_in_long_call(ms),
        None if !job.cohorts.iter().any(|cohort| cohort.traits().loader_worker) => job.confidence_in_long_call(ms),
        Some(Activity::Sleep) => Some(job.confidence_in_plain_wait(ms).min(Confidence::Medium)),
        _ => Some(job.confidence_in_plain_wait(ms)),
    };
    let Some(confidence) = confidence else { return Some(None) };
    let places = by_place(&workers);
    let summary = match by_place(&trainers).first() {
        Some(place) => {
            format!("{} for a batch from the data loader{}.", job.subject(place).does("wait"), job.at_site(place[0]))
        }
        None => "A data loader's worker is stuck, so its batch never arrives.".into(),
    };
    let stuck = |place: &Vec<&Cohort>| {
        let pid = place[0].pid.map(|pid| format!(", process {pid},")).unwrap_or_default();
        format!("A loader worker{pid} is stuck{}.", job.in_place(place[0]))
    };
    let mut evidence: Vec<String> = places.iter().take(3).map(stuck).collect();
    match places.first() {
        Some(place) => evidence.extend(place[0].facts.iter().cloned()),
        None if !job.pasted() => evidence.push("No loader worker is working on one.".into()),
        None => {}
    }
    evidence.extend(job.how_long(if workers.is_empty() { &trainers } else { &workers }));
    let (suspects, proved) = ([trainers, workers].concat(), first.traits().proved);
    Some(Some(Finding {
        class: Class::DataloaderHang,
        fault: Fault::Job,
        confidence,
        summary,
        evidence,
        suspects,
        proved,
        ..Finding::default()
    }))
}
