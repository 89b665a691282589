//! Ranks that wait for each other.

use super::machine::{gpu_error, hit_job};
use super::phrases::{by_place, others_wait};
use super::{Finding, MINUTE_MS, PATIENCE_MS, calm, processes, ranks_of, still_ms, waits};
use crate::activity::{Activity, Call};
use crate::cohort::Cohort;
use crate::knowledge::{Role, Roles};
use crate::merge::Merged;
use crate::thread::Pace;
use crate::words::{count, ending};
use crate::{Class, Confidence, Fault};
use std::collections::{BTreeMap, BTreeSet};
use whyhung_snapshot::{Ending, KernelEventKind};

/// Start-up takes seconds at any scale. Ranks that are older than this and still in it are late.
const STARTUP_MS: u64 = 10_000;

/// The ranks of one `srun`, `mpirun` or `torchrun`, some of which wait in a call between ranks.
struct World<'a> {
    job: &'a Merged<'a>,
    waiters: Vec<&'a Cohort>,
    /// The live ranks that are not in such a call.
    others: Vec<&'a Cohort>,
    ended: Vec<&'a Cohort>,
    /// How many ranks the world has beyond those that the snapshots show.
    unseen: u64,
}

pub fn waiting_ranks<'a>(job: &'a Merged<'a>) -> Option<Finding<'a>> {
    let mut launches: BTreeMap<Option<&str>, Vec<&Cohort>> = BTreeMap::new();
    job.cohorts.iter().for_each(|cohort| launches.entry(cohort.launch()).or_default().push(cohort));
    let findings = launches.into_values().filter_map(|members| World::of(job, members)?.judge());
    findings.max_by_key(|finding| (finding.class.is_hang(), finding.confidence))
}

impl<'a> World<'a> {
    fn of(job: &'a Merged<'a>, members: Vec<&'a Cohort>) -> Option<Self> {
        let (waiters, rest): (Vec<&Cohort>, Vec<&Cohort>) =
            members.iter().partition(|cohort| cohort.activity().call().is_some() && !cohort.is_working());
        let (ranked, waiting) = (waiters.first()?.situation.ranked, ranks_of(&waiters));
        let names: BTreeSet<&str> = waiters.iter().map(|cohort| cohort.situation.name.as_str()).collect();
        let is_peer = |cohort: &&Cohort| match cohort.situation.ranked {
            _ if job.pasted() => cohort.situation.ranked || cohort.activity() != Activity::Socket,
            // A waiting rank's own children matter only while they work for it.
            true => cohort.is_working() || cohort.ranks.iter().any(|rank| !waiting.contains(rank)),
            false => !ranked && (names.contains(cohort.situation.name.as_str()) || cohort.traits().loader_worker),
        };
        let others: Vec<&Cohort> =
            rest.into_iter().filter(|cohort| cohort.activity() != Activity::Ended).filter(is_peer).collect();
        let steps: BTreeSet<_> = waiters.iter().map(|cohort| &cohort.situation.step).collect();
        let ended = job.all(|cohort| {
            cohort.activity() == Activity::Ended
                && !cohort.traits().daemon
                && steps.contains(&cohort.situation.step)
                && is_peer(&cohort)
        });
        let size = steps.iter().filter_map(|step| job.surroundings.world_sizes.get(*step)).max().copied().unwrap_or(0);
        let unseen = u64::from(size).saturating_sub(ranks_of(&[&members[..], &ended].concat()).len());
        Some(Self { job, waiters, others, ended, unseen })
    }

    fn judge(&self) -> Option<Finding<'a>> {
        let job = self.job;
        let those = |wanted: &dyn Fn(&Cohort) -> bool| {
            self.others.iter().copied().filter(|cohort| wanted(cohort)).collect::<Vec<_>>()
        };
        let working = those(&|cohort| cohort.is_working() || cohort.uses_disk());
        if !working.is_empty() {
            return self.straggler(working);
        }
        if let Some(death) = self.death() {
            return Some(death);
        }
        // A rank may wait for its part of a GPU collective at a later synchronisation.
        let on_gpu = self.on_gpu();
        let behind_collective = |cohort: &Cohort| cohort.activity() == Activity::GpuSync && on_gpu;
        if let Some(finding) =
            waits::explain(job, &those(&|cohort| waits::is_stuck(cohort) && !behind_collective(cohort)))
        {
            return Some(finding);
        }
        let sleepers = those(&|cohort| {
            cohort.activity() == Activity::Sleep && !(cohort.traits().long_sleep && self.all_in(Call::Startup))
        });
        if !sleepers.is_empty() {
            return Some(self.with_waiters(calm::sleeping(job, sleepers)));
        }
        // One look at a rank that is in no wait, while the others wait, is all that text can show of a straggler.
        let computing = those(&|cohort| cohort.activity() == Activity::Compute);
        if !computing.is_empty() && !self.waiters.iter().any(|cohort| cohort.activity().call() == Some(Call::Startup)) {
            return self.straggler(computing);
        }
        let mut absent = those(&|cohort| cohort.activity() >= Activity::Join);
        if absent.is_empty() {
            absent = those(&|cohort| cohort.situation.ranked && !job.pasted());
        }
        Some(self.stall(absent))
    }

    fn all_in(&self, call: Call) -> bool {
        self.waiters.iter().all(|cohort| cohort.activity().call() == Some(call))
    }

    fn in_call(&self, calls: &[Call]) -> Vec<&'a Cohort> {
        self.waiters
            .iter()
            .copied()
            .filter(|cohort| cohort.activity().call().is_some_and(|call| calls.contains(&call)))
            .collect()
    }

    fn on_gpu(&self) -> bool {
        self.waiters.iter().any(|cohort| cohort.traits().on_gpu)
    }

    fn are_still(&self) -> bool {
        self.waiters.iter().all(|cohort| cohort.situation.pace == Pace::Still)
    }

    fn with_waiters(&self, mut finding: Finding<'a>) -> Finding<'a> {
        finding.evidence.splice(0..0, self.job.each_place(&by_place(&self.waiters), "wait"));
        finding.waiters = self.waiters.clone();
        finding
    }

    fn straggler(&self, working: Vec<&'a Cohort>) -> Option<Finding<'a>> {
        let job = self.job;
        let ms = still_ms(&self.waiters);
        let computes = working.iter().any(|cohort| cohort.activity().call().is_none());
        if processes(&working) > processes(&self.waiters) && ms < MINUTE_MS
            || !self.are_still()
            || !computes
            || job.lack_stacks(&working)
        {
            return None;
        }
        let subject = job.subject(&working);
        let summary = format!(
            "{} working{}, and {}.",
            subject.is(),
            job.at_site(by_place(&working)[0][0]),
            others_wait(&self.waiters)
        );
        let confidence = if job.pasted() { Confidence::Low } else { Confidence::Medium };
        let evidence = job.how_long(&self.waiters).into_iter().collect();
        Some(self.with_waiters(Finding {
            class: Class::SlowStraggler,
            fault: Fault::None,
            confidence,
            summary,
            evidence,
            suspects: working,
            ..Finding::default()
        }))
    }

    fn death(&self) -> Option<Finding<'a>> {
        let job = self.job;
        let failed = |cohort: &&Cohort| cohort.ending() != Some(Ending::Exit(0));
        let mut dead: Vec<&Cohort> = self.ended.iter().copied().filter(failed).collect();
        let clean = dead.is_empty();
        // A rank that has finished may leave while the others finalize.
        let finishing = self.all_in(Call::Finalize);
        if clean && !finishing {
            dead = self.ended.iter().copied().filter(|cohort| cohort.situation.ranked).collect();
        }
        let around = &job.surroundings;
        let every_node_seen = !around.job.nodes.is_empty() && around.missing_nodes.is_empty() && !around.overtaken;
        let (subject, how) = match dead
            .iter()
            .max_by_key(|cohort| (matches!(cohort.ending(), Some(Ending::Signal(_))), cohort.longest_ms))
        {
            Some(first) => {
                let alike: Vec<&Cohort> =
                    dead.iter().copied().filter(|cohort| cohort.ending() == first.ending()).collect();
                (job.subject(&alike).name, format!("{}{}", ending(first.ending()?), job.in_place(first)))
            }
            None if self.unseen > 0 && every_node_seen && !finishing && self.waiters[0].situation.launched => {
                (count(self.unseen, "rank"), "ended early".into())
            }
            None => return None,
        };
        let proved = self.are_still() && !clean && !job.pasted() && self.unseen == 0;
        let confidence = match () {
            _ if proved => Confidence::High,
            _ if self.are_still() && self.unseen == 0 => {
                job.confidence_in_plain_wait(still_ms(&self.waiters)).max(Confidence::Medium)
            }
            _ if clean && !every_node_seen => return None,
            _ => Confidence::Medium,
        };
        let class = if self.all_in(Call::Startup) { Class::MpiStartupHang } else { Class::RankDied };
        let summary = format!("{subject} {how}, and {}.", others_wait(&self.waiters));
        let evidence = job.how_long(&self.waiters).into_iter().collect();
        Some(self.with_waiters(Finding {
            class,
            fault: Fault::Job,
            confidence,
            summary,
            evidence,
            suspects: dead,
            proved,
            ..Finding::default()
        }))
    }

    /// The operation that a call stands for, so that `all_reduce` and `MPI_Allreduce` are one.
    fn operation(&self, cohort: &Cohort) -> String {
        let name = self.job.call_name(cohort).to_lowercase().replace('_', "").replace("broadcast", "bcast");
        let families =
            ["allreduce", "allgather", "alltoall", "reducescatter", "barrier", "bcast", "gather", "scatter", "reduce"];
        match cohort.activity().call() {
            Some(Call::Collective) => {
                families.into_iter().find(|family| name.contains(family)).map_or(name.clone(), Into::into)
            }
            call => format!("{call:?}"),
        }
    }

    /// Nothing works, sleeps or has died. `absent` are the ranks that wait for something else.
    fn stall(&self, absent: Vec<&'a Cohort>) -> Finding<'a> {
        let job = self.job;
        let mut operations: BTreeMap<String, Vec<&Cohort>> = BTreeMap::new();
        let least = if self.on_gpu() { Call::Send } else { Call::Request };
        for cohort in self.waiters.iter().filter(|cohort| cohort.activity().call() >= Some(least)) {
            operations.entry(self.operation(cohort)).or_default().push(cohort);
        }
        let (startup, collective) = (self.in_call(&[Call::Startup]), self.in_call(&[Call::Collective, Call::Finalize]));
        let named_in_pairs = self.in_call(&[Call::Send, Call::Receive, Call::Request]);
        let class = match () {
            // The launcher's fence is the same at both ends of a run.
            _ if !startup.is_empty() && self.in_call(&[Call::Finalize]).is_empty() => Class::MpiStartupHang,
            _ if !startup.is_empty() => Class::MpiFinalizeHang,
            _ if operations.len() > 1 && !collective.is_empty() => Class::CollectiveMismatch,
            _ if self.on_gpu() => Class::GpuCollectiveHang,
            _ if self.all_in(Call::Finalize) => Class::MpiFinalizeHang,
            _ => Class::MpiStall,
        };
        // The odd ones out: those that are not in the collective that most are in.
        let majority = operations.values().max_by_key(|place| {
            let is_barrier = job.call_name(place[0]).to_lowercase().contains("barrier");
            (place[0].activity().call() >= Some(Call::Collective), processes(place), !is_barrier)
        });
        let majority = majority.map(|place| self.operation(place[0]));
        let odd = |cohort: &&Cohort| match class {
            Class::CollectiveMismatch => Some(self.operation(cohort)) != majority,
            Class::MpiStartupHang => cohort.traits().off_the_loop && job.pasted(),
            _ => false,
        };
        let (mut suspects, mut rest): (Vec<&Cohort>, Vec<&Cohort>) = self.waiters.iter().copied().partition(odd);
        if !absent.is_empty() || processes(&suspects) >= processes(&rest) && class == Class::MpiStartupHang {
            (suspects, rest) = (absent.clone(), self.waiters.clone());
        }

        // Calls that cannot complete each other, as opposed to calls that may just be taking long.
        let one_sided =
            [Call::Send, Call::Receive].iter().any(|&call| self.in_call(&[call]).len() == named_in_pairs.len());
        let no_partner = self.in_call(&[Call::Unnamed]).is_empty() && (one_sided || processes(&named_in_pairs) < 2);
        let at_odds = no_partner && (class == Class::CollectiveMismatch || named_in_pairs.len() == self.waiters.len());
        let blocked_elsewhere = !absent.is_empty()
            && absent.iter().all(|cohort| {
                cohort.is_still() && (cohort.activity() >= Activity::Join || cohort.still_ms >= PATIENCE_MS)
            });
        let all = [&self.waiters[..], &absent].concat();
        let ms = if job.pasted() { 0 } else { still_ms(&all) };
        let incomplete = self.unseen > 0 && !self.all_in(Call::Finalize) || !job.surroundings.missing_nodes.is_empty();
        let late = class == Class::MpiStartupHang && startup.iter().all(|cohort| cohort.age_ms >= STARTUP_MS);
        let may_loop = self.waiters.iter().any(|cohort| cohort.traits().may_loop);
        let confidence = match () {
            _ if job.pasted() => {
                Some(if at_odds || class == Class::MpiStartupHang { Confidence::Medium } else { Confidence::Low })
            }
            // A node that is short of CPUs may leave time for only one sample of some ranks.
            _ if !self.are_still() && at_odds && class == Class::CollectiveMismatch => {
                self.waiters.iter().all(|cohort| cohort.situation.pace != Pace::Stirring).then_some(Confidence::Low)
            }
            _ if !self.are_still() => None,
            _ if may_loop && !(at_odds || blocked_elsewhere || late) => None,
            _ if incomplete => job.confidence_in_long_call(ms).map(|_| Confidence::Low),
            _ if at_odds || blocked_elsewhere || late => Some(job.confidence_in_plain_wait(ms).max(Confidence::Medium)),
            _ => job.confidence_in_long_call(ms),
        };

        let waiting = job.subject(&rest);
        let (places, others) = (by_place(&suspects), by_place(&rest));
        let mut evidence = Vec::new();
        let mut summary = match places.first() {
            Some(place) => {
                evidence.extend(job.each_place(&places[1..], "also wait"));
                evidence.extend(job.each_place(&others, "wait"));
                format!("{}{}, and {}.", job.subject(place).is(), self.odd_place(place[0]), others_wait(&rest))
            }
            None if others.len() == 1 => format!("{}{}.", waiting.does("wait"), job.in_place(rest[0])),
            None => {
                evidence.extend(job.each_place(&others, "wait"));
                format!("{} in {}, and none makes progress.", waiting.does("wait"), job.call_names(&rest))
            }
        };
        evidence.extend(job.how_long(&all).filter(|_| ms > 0 && !may_loop));
        evidence.extend(suspects.first().into_iter().flat_map(|cohort| cohort.facts.iter().cloned()));
        let shows_gpu = |cohort: &&Cohort| {
            job.table.reading(cohort.stack).roles.meets(Roles::of(&[Role::Gpu, Role::GpuCommunication]))
        };
        if class == Class::GpuCollectiveHang && !self.waiters.iter().any(shows_gpu) {
            evidence.push("No frame names the backend, so NCCL is assumed.".into());
        }
        if self.unseen > 0 {
            evidence.push(format!("{} could not be seen, and may be the cause.", count(self.unseen, "other rank")));
        }
        let Some(confidence) = confidence else {
            summary.push_str(match may_loop {
                true => " That may be a loop and no hang: the program's global variables keep changing.",
                false => " That may be a hang or only a slow call: it was not watched for long enough.",
            });
            return Finding { summary, evidence, waiters: rest, ..Finding::default() };
        };
        let mut finding = Finding {
            class,
            fault: Fault::Job,
            confidence,
            summary,
            evidence,
            suspects,
            waiters: rest,
            ..Finding::default()
        };
        let error = gpu_error(job, |_| class == Class::GpuCollectiveHang);
        if let Some(error) = error {
            (finding.fault, finding.nodes) = (Fault::Node, vec![error.node]);
        }
        let may_return =
            absent.iter().any(|cohort| cohort.activity() == Activity::Sleep || cohort.activity() == Activity::GpuSync);
        // A training loop is found at the same synchronisation with its GPU nearly all the time.
        let only_synchronising = class == Class::GpuCollectiveHang
            && self.all_in(Call::Unnamed)
            && !error.is_some_and(|error| hit_job(job, error));
        // Calls that can complete each other may be doing just that.
        let may_be_slow = !(at_odds || blocked_elsewhere || late || error.is_some())
            && self.waiters.iter().any(|cohort| cohort.traits().may_be_slow);
        if may_return || only_synchronising || may_be_slow { finding.at_most(Confidence::Medium) } else { finding }
    }

    /// In start-up all ranks are in the same call, and the odd one differs only further inside.
    fn odd_place(&self, cohort: &Cohort) -> String {
        let inner = self
            .job
            .table
            .frames(cohort.stack)
            .find(|frame| frame.name.is_some())
            .filter(|_| cohort.traits().off_the_loop);
        let place =
            Some(self.job.in_place(cohort)).filter(|place| !place.is_empty()).unwrap_or_else(|| " elsewhere".into());
        format!(
            "{place}{}",
            inner.map(|frame| format!(" but not polling (it stands in {})", frame.label())).unwrap_or_default()
        )
    }
}

/// Text that shows a crash and nothing that waits.
pub fn lone_death<'a>(job: &'a Merged<'a>) -> Option<Finding<'a>> {
    let suspects = job.all(|cohort| job.pasted() && cohort.activity() == Activity::Ended);
    let summary = match suspects.first() {
        Some(first) => format!("{} {}{}.", job.subject(&[first]).name, ending(first.ending()?), job.in_place(first)),
        None => {
            let crash = job.surroundings.events.iter().rfind(|event| event.event.kind == KernelEventKind::Segfault);
            let crash = &crash.filter(|_| job.pasted() && job.cohorts.is_empty())?.event;
            format!("Process {} ({}) died of SIGSEGV.", crash.pid?, crash.process.as_ref()?)
        }
    };
    Some(Finding {
        class: Class::RankDied,
        fault: Fault::Job,
        confidence: Confidence::Medium,
        summary,
        suspects,
        ..Finding::default()
    })
}
