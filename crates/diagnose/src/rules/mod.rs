//! From cohorts to a verdict. The rules are tried in order, from causes to their symptoms.

mod advice;
mod calm;
mod doubts;
mod machine;
mod memory;
mod phrases;
mod ranks;
mod waits;

pub use machine::DISK_PATIENCE_MS;

use crate::activity::Activity;
use crate::cohort::Cohort;
use crate::merge::Merged;
use crate::words::ending;
use crate::{Class, Confidence, Fault, Progress, Ranks, Verdict};
use std::collections::BTreeSet;
use whyhung_snapshot::{Ending, Trigger, text};

/// How long a hang must be watched for high confidence where there is no proof.
pub const MINUTE_MS: u64 = 60_000;
/// Healthy programs make some calls that last a while. Such a call says nothing before it has lasted this long.
const PATIENCE_MS: u64 = 5_000;

const RULES: [for<'a> fn(&'a Merged<'a>) -> Option<Finding<'a>>; 9] = [
    memory::killed_just_now,
    machine::soft_lockup,
    machine::stuck_in_kernel,
    waits::beyond_doubt,
    memory::thrashing,
    ranks::waiting_ranks,
    waits::blocked,
    machine::from_the_log,
    ranks::lone_death,
];

#[derive(Default)]
struct Finding<'a> {
    class: Class,
    fault: Fault,
    confidence: Confidence,
    summary: String,
    evidence: Vec<String>,
    suspects: Vec<&'a Cohort>,
    /// Those that wait for the suspects.
    waiters: Vec<&'a Cohort>,
    /// The confidence does not rest on how long the job was watched.
    proved: bool,
    nodes: Vec<usize>,
    mount: Option<String>,
}

impl Finding<'_> {
    fn at_most(mut self, confidence: Confidence) -> Self {
        self.confidence = self.confidence.min(confidence);
        self
    }
}

impl<'a> Merged<'a> {
    fn pasted(&self) -> bool {
        self.surroundings.pasted
    }

    fn all(&'a self, wanted: impl Fn(&Cohort) -> bool) -> Vec<&'a Cohort> {
        self.cohorts.iter().filter(|cohort| wanted(cohort)).collect()
    }

    fn anything_works(&self) -> bool {
        self.cohorts.iter().any(Cohort::is_working)
    }

    /// Whether the job's last output came clearly less than this long ago.
    fn wrote_within(&self, ms: u64) -> bool {
        self.surroundings.output_quiet_s.is_some_and(|quiet_s| quiet_s.saturating_add(2).saturating_mul(1000) < ms)
    }

    /// A rank that spins in a wait looks like any other running process, until its stack is known.
    fn lack_stacks(&self, cohorts: &[&Cohort]) -> bool {
        cohorts.iter().all(|cohort| cohort.traits().running && self.table.frames(cohort.stack).len() == 0)
    }

    /// For a wait that has no healthy reason to last.
    fn confidence_in_plain_wait(&self, still_ms: u64) -> Confidence {
        match still_ms {
            MINUTE_MS.. => Confidence::High,
            _ if self.pasted() => Confidence::Medium,
            1000.. => Confidence::Medium,
            _ => Confidence::Low,
        }
    }

    /// For a call that a healthy program also spends time in. Nothing, while it may just be slow.
    fn confidence_in_long_call(&self, still_ms: u64) -> Option<Confidence> {
        match still_ms {
            // Output in that time suggests a loop that is always found in the same call.
            _ if self.wrote_within(still_ms) => None,
            MINUTE_MS.. => Some(Confidence::High),
            20_000.. => Some(Confidence::Medium),
            PATIENCE_MS.. => Some(Confidence::Low),
            _ => self.pasted().then_some(Confidence::Low),
        }
    }
}

/// The shortest time for which all of them were still.
fn still_ms(cohorts: &[&Cohort]) -> u64 {
    cohorts.iter().map(|cohort| cohort.still_ms).min().unwrap_or(0)
}

fn processes(cohorts: &[&Cohort]) -> u64 {
    cohorts.iter().map(|cohort| cohort.processes).sum()
}

fn ranks_of(cohorts: &[&Cohort]) -> Ranks {
    Ranks::union(cohorts.iter().map(|cohort| &cohort.ranks))
}

fn nodes_of(cohorts: &[&Cohort]) -> Vec<usize> {
    cohorts.iter().flat_map(|cohort| cohort.nodes.iter().copied()).collect::<BTreeSet<_>>().into_iter().collect()
}

/// The verdict, whether the job moves, and the groups of threads that it points at.
pub fn decide<'a>(job: &'a Merged<'a>) -> (Verdict, Progress, BTreeSet<usize>) {
    let finding = RULES.iter().find_map(|rule| rule(job)).unwrap_or_else(|| calm::describe(job));
    let mut finding = memory::killed_earlier(job, &finding).unwrap_or(finding);
    doubts::lower_confidence(job, &mut finding);
    let progress = doubts::progress(job, &finding);
    add_surroundings(job, &mut finding);
    let at_fault = finding.nodes.iter().filter(|_| finding.fault == Fault::Node);
    let mut nodes: Vec<String> =
        at_fault.filter_map(|&node| job.surroundings.node_name(node)).map(Into::into).collect();
    nodes.sort();
    let line = |line: &String| text::plain(line).into_owned();
    let verdict = Verdict {
        class: finding.class,
        fault: finding.fault,
        confidence: finding.confidence,
        summary: line(&finding.summary),
        ranks: ranks_of(&finding.suspects).iter().collect(),
        evidence: finding.evidence.iter().map(line).collect(),
        advice: advice::next_step(job, &finding).into(),
        signature: signature(job, &finding),
        nodes,
        mount: finding.mount,
    };
    (verdict, progress, finding.suspects.iter().flat_map(|cohort| &cohort.groups).copied().collect())
}

fn add_surroundings(job: &Merged, finding: &mut Finding) {
    let around = &job.surroundings;
    let live = |wanted: fn(&Cohort) -> bool| {
        job.cohorts.iter().filter(|cohort| cohort.activity() != Activity::Ended && wanted(cohort)).collect::<Vec<_>>()
    };
    let survivors = live(|cohort| cohort.traits().exiting);
    if !survivors.is_empty() && around.trigger == Trigger::StuckKill {
        finding.evidence.insert(0, format!("{} survived the kill.", job.subject(&survivors).name));
    }
    if let Some(daemon) =
        job.cohorts.iter().find(|cohort| cohort.traits().daemon && cohort.activity() == Activity::Ended)
    {
        let name = Some(daemon.situation.name.as_str()).filter(|name| !name.is_empty()).unwrap_or("slurmstepd");
        let step = daemon.situation.step.as_ref().map(|step| format!(" of step {step}")).unwrap_or_default();
        let how = daemon.ending().filter(|&how| how != Default::default()).map_or("died".into(), ending);
        let death = format!("The scheduler's {name}{step}{} {how}.", job.on_nodes(&daemon.nodes));
        let rest = std::mem::replace(&mut finding.summary, death);
        finding.evidence.insert(0, rest);
    }
    if let Some(quiet_s) = around.output_quiet_s {
        finding.evidence.push(match quiet_s {
            0 => "The job was still writing output.".into(),
            _ => format!("The job last wrote output {} ago.", text::duration(quiet_s)),
        });
    }
    if finding.class != Class::OomKill && around.oom_kills > Some(0) {
        finding.evidence.push("The kernel had killed one of the job's processes for lack of memory.".into());
    }
    // The count of a cgroup that holds more than the job may be about another process, so it is only a hint.
    let shared_kills = around.memory.as_ref().is_some_and(|(_, memory)| memory.shared && memory.oom_kills > Some(0));
    if shared_kills && finding.suspects.iter().any(|cohort| cohort.ending() == Some(Ending::Signal(9))) {
        finding
            .evidence
            .push("That may have been for lack of memory: the surrounding cgroup has had an OOM kill.".into());
    }
    finding.evidence.extend(machine::log_lines(job, finding));
}

/// The class, and a hash of the calls and lines involved. FNV-1a, because it must not change between releases.
fn signature(job: &Merged, finding: &Finding) -> String {
    let place = |cohort: &&Cohort| {
        let frames = [
            job.table.frame(cohort.stack, |reading| reading.call),
            job.table.frame(cohort.stack, |reading| reading.site),
        ];
        let [call, site] = frames.map(|frame| frame.filter(|frame| frame.name.is_some()));
        format!(
            "{} {};",
            call.map(|call| call.label()).unwrap_or_default(),
            site.map(|site| site.located()).unwrap_or_default()
        )
    };
    let places: BTreeSet<String> = finding.suspects.iter().chain(&finding.waiters).map(place).collect();
    let bytes = places.iter().flat_map(|place| place.bytes());
    let hash = bytes.fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("{}-{hash:08x}", finding.class)
}
