//! Running out of memory, quickly or slowly.

use super::phrases::by_place;
use super::{Finding, ranks_of};
use crate::activity::Activity;
use crate::cohort::Cohort;
use crate::merge::Merged;
use crate::surroundings::pressure_percent;
use crate::words::{bytes, count, list};
use crate::{Class, Confidence, Fault};
use whyhung_snapshot::{Ending, KernelEventKind, Memory, Trigger};

/// The share of its time that a job may lose to reclaim and still be said to run.
const THRASHING_PERCENT: u32 = 50;

pub fn killed_just_now<'a>(job: &'a Merged<'a>) -> Option<Finding<'a>> {
    let logged =
        job.pasted() && job.surroundings.events.iter().any(|event| event.event.kind == KernelEventKind::OomKill);
    (job.surroundings.trigger == Trigger::Oom || logged).then(|| killed(job))
}

/// An OOM kill at some time in the job's past. It is the cause only where `finding` is the wait for a process that
/// may have been the victim, or names no cause at all. A job that went on, and hung in another way, has got over it.
pub fn killed_earlier<'a>(job: &'a Merged<'a>, finding: &Finding) -> Option<Finding<'a>> {
    if job.surroundings.oom_kills.unwrap_or(0) == 0 || job.anything_works() {
        return None;
    }
    match finding.class {
        _ if finding.suspects.iter().any(|cohort| was_killed(cohort)) => Some(killed(job)),
        Class::RankDied if finding.suspects.is_empty() => Some(killed(job).at_most(Confidence::Medium)),
        Class::Unknown => Some(killed(job).at_most(Confidence::Medium)),
        _ => None,
    }
}

/// A shell reports its child's SIGKILL as status 137.
fn was_killed(cohort: &Cohort) -> bool {
    !cohort.traits().daemon && matches!(cohort.ending(), Some(Ending::Signal(9) | Ending::Exit(137)))
}

fn killed<'a>(job: &'a Merged<'a>) -> Finding<'a> {
    let around = &job.surroundings;
    let kills = around.events.iter().filter(|event| event.event.kind == KernelEventKind::OomKill);
    let kill = kills.clone().rfind(|event| event.ours).or(kills.clone().next_back());
    let killed = job.all(was_killed);
    let (named, unnamed): (Vec<_>, Vec<_>) = killed.into_iter().partition(|cohort| cohort.situation.ranked);
    let suspects = if named.is_empty() { unnamed } else { named };
    let victim = match kill.and_then(|kill| kill.event.pid.zip(kill.event.process.as_ref())) {
        Some((pid, name)) if ranks_of(&suspects).is_empty() => format!("process {pid} ({name})"),
        _ if suspects.is_empty() => count(around.oom_kills.unwrap_or(1).max(1), "process"),
        _ => job.subject(&suspects).lower().name,
    };
    let memory = around.memory.as_ref().filter(|(_, memory)| !memory.shared);
    let figures = memory.and_then(|(_, memory)| match (memory.peak_bytes, memory.limit_bytes) {
        (Some(peak), Some(limit)) => Some(format!(": the job peaked at {} of its {} limit", bytes(peak), bytes(limit))),
        (Some(peak), None) => Some(format!(": the job peaked at {}", bytes(peak))),
        (None, limit) => Some(format!(": the job's limit is {}", bytes(limit?))),
    });
    let node = memory.filter(|_| around.nodes.len() > 1).map(|(node, _)| job.on_nodes(&[*node]));
    let mut evidence: Vec<String> = kill.and_then(|kill| victim_held(&kill.event.line)).into_iter().collect();
    // Once the victim is gone, what is left says nothing about what filled the memory.
    let still_full =
        |memory: &&Memory| memory.usage_bytes >= memory.peak_bytes.or(memory.limit_bytes).map(|most| most / 2);
    evidence.extend(memory.map(|(_, memory)| memory).filter(still_full).and_then(what_fills));
    evidence.extend(kill.map(|kill| format!("The kernel's log says: {}", kill.event.line)));
    let waiters = job.all(|cohort| cohort.activity().call().is_some());
    evidence.extend(job.each_place(&by_place(&waiters), "wait"));
    Finding {
        class: Class::OomKill,
        fault: Fault::Job,
        confidence: Confidence::High,
        summary: format!(
            "The kernel killed {victim} for lack of memory{}{}.",
            figures.unwrap_or_default(),
            node.unwrap_or_default()
        ),
        evidence,
        suspects,
        ..Finding::default()
    }
}

fn uses(parts: impl Iterator<Item = (u64, &'static str)>) -> Option<String> {
    let mut parts: Vec<_> = parts.collect();
    parts.sort_by_key(|&(amount, _)| std::cmp::Reverse(amount));
    let largest = parts.first()?.0;
    let large = parts.iter().filter(|(amount, _)| *amount > largest / 20);
    (largest > 0).then(|| list(large.map(|(amount, kind)| format!("{} of {kind}", bytes(*amount))), 4))
}

const HEAP: &str = "heap and other private memory";
const FILES: &str = "cached files";
const SHARED: &str = "shared memory and tmpfs files";

fn victim_held(line: &str) -> Option<String> {
    let kib = |field: &str| line.split_once(field)?.1.split_once("kB")?.0.parse::<u64>().ok();
    let fields = [("anon-rss:", HEAP), ("file-rss:", FILES), ("shmem-rss:", SHARED)];
    let held = uses(fields.into_iter().filter_map(|(field, kind)| Some((kib(field)?.saturating_mul(1024), kind))))?;
    Some(format!("When it was killed, it held {held}."))
}

fn what_fills(memory: &Memory) -> Option<String> {
    let kinds = [("anon", HEAP), ("file", FILES), ("shmem", SHARED), ("kernel", "kernel memory")];
    let held = uses(kinds.into_iter().filter_map(|(key, kind)| Some((*memory.breakdown.get(key)?, kind))))?;
    Some(format!("At the snapshot the job held {held}."))
}

pub fn thrashing<'a>(job: &'a Merged<'a>) -> Option<Finding<'a>> {
    // The pressure in a cgroup that holds more than the job counts only if the job was caught waiting.
    let caught = job.cohorts.iter().any(|cohort| matches!(cohort.activity(), Activity::Reclaim | Activity::Disk));
    let (node, memory) = job.surroundings.memory.as_ref().filter(|(_, memory)| !memory.shared || caught)?;
    let percent = pressure_percent(memory).filter(|&percent| percent >= THRASHING_PERCENT)?;
    let limit = memory.high_bytes.into_iter().chain(memory.limit_bytes).min();
    let at_limit =
        limit.filter(|&limit| memory.usage_bytes >= Some(limit / 10 * 9) || memory.limit_hits_during_capture > Some(0));
    let why =
        at_limit.map_or("the node is short of it".into(), |limit| format!("it is at its limit of {}", bytes(limit)));
    Some(Finding {
        class: Class::MemoryReclaimStall,
        fault: if at_limit.is_some() { Fault::Job } else { Fault::Unknown },
        confidence: Confidence::Medium,
        summary: format!(
            "The job spent {percent}% of the last 10 seconds waiting for memory{}: {why}.",
            job.on_nodes(&[*node])
        ),
        evidence: what_fills(memory).into_iter().collect(),
        ..Finding::default()
    })
}
