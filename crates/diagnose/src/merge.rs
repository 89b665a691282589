//! Folds snapshots, one at a time, into cohorts of processes and groups of threads.

use crate::activity::Activity;
use crate::cohort::{Cohort, Situation, Traits};
use crate::facts::Facts;
use crate::groups::Groups;
use crate::knowledge::Knowledge;
use crate::node::{NodeView, add_stacks};
use crate::process::{Lead, MAX_INVOLVED, Viewed};
use crate::ranks::RanksBuilder;
use crate::standstill::{Standstill, WayOut};
use crate::surroundings::Surroundings;
use crate::table::{Interner, Table};
use crate::thread::Pace;
use std::collections::HashSet;
use whyhung_snapshot::Snapshot;

/// All that the rules know about a job.
pub struct Merged<'a> {
    pub table: Table<'a>,
    pub cohorts: Vec<Cohort>,
    pub groups: Groups,
    pub surroundings: Surroundings,
    pub standstill: Standstill,
}

#[derive(Default)]
struct Cohorts {
    numbers: Interner<Situation>,
    all: Vec<(Cohort, RanksBuilder)>,
}

/// One process, as it joins a cohort.
struct Member {
    pid: Option<u32>,
    rank: Option<u32>,
    node: usize,
    stack: usize,
    still_ms: u64,
    age_ms: u64,
}

impl Cohorts {
    fn add(&mut self, situation: Situation, member: Member, facts: impl FnOnce() -> Vec<String>) -> &mut Cohort {
        let number = self.numbers.number(situation.clone());
        if number == self.all.len() {
            let cohort = Cohort {
                situation,
                processes: 0,
                ranks: Default::default(),
                nodes: Vec::new(),
                still_ms: u64::MAX,
                longest_ms: 0,
                age_ms: u64::MAX,
                groups: Default::default(),
                pid: member.pid,
                stack: member.stack,
                facts: facts(),
                ring: Vec::new(),
            };
            self.all.push((cohort, RanksBuilder::default()));
        }
        let (cohort, ranks) = &mut self.all[number];
        cohort.processes += 1;
        cohort.still_ms = cohort.still_ms.min(member.still_ms);
        cohort.longest_ms = cohort.longest_ms.max(member.still_ms);
        cohort.age_ms = cohort.age_ms.min(member.age_ms);
        if cohort.nodes.last() != Some(&member.node) {
            cohort.nodes.push(member.node);
        }
        member.rank.into_iter().for_each(|rank| ranks.add(rank));
        cohort
    }
}

pub fn merge(snapshots: impl IntoIterator<Item = Snapshot>, knowledge: &Knowledge) -> Merged<'_> {
    let mut table = Table::new(knowledge);
    let no_stack = table.add(std::iter::empty());
    let (mut cohorts, mut groups, mut surroundings) = (Cohorts::default(), Groups::default(), Surroundings::default());
    let mut standstill = Standstill::new();
    for snapshot in snapshots {
        let Some(node) = surroundings.add(&snapshot) else { continue };
        let stacks = add_stacks(&snapshot, &mut table);
        let view = NodeView::new(&snapshot, &stacks, &table);
        standstill.add(&snapshot, &view);
        let alive: HashSet<_> = view
            .processes
            .iter()
            .filter(|viewed| !viewed.threads.is_empty())
            .map(|viewed| (&viewed.process.step, viewed.process.rank))
            .collect();
        for viewed in &view.processes {
            add_process(viewed, &view, node, &table, &mut cohorts, &mut groups);
            let process = viewed.process;
            // A dead child of a rank carries that rank's number too.
            let own_death = process.rank.is_none() || !alive.contains(&(&process.step, process.rank));
            if viewed.threads.is_empty() && process.ending.is_some() && own_death {
                let situation = Situation {
                    step: process.step.clone(),
                    ranked: process.rank.is_some(),
                    name: process.name.clone(),
                    ending: process.ending,
                    ..ended()
                };
                let member = Member {
                    pid: Some(process.pid),
                    rank: process.rank,
                    node,
                    stack: no_stack,
                    still_ms: 0,
                    age_ms: 0,
                };
                cohorts.add(situation, member, Vec::new);
            }
        }
        for task in &snapshot.ended {
            let situation = Situation {
                step: task.step.clone(),
                ranked: task.rank.is_some(),
                name: task.name.clone().unwrap_or_default(),
                ending: Some(task.ending),
                traits: Traits { daemon: task.daemon, ..Traits::default() },
                ..ended()
            };
            let ago_ms = task.at_ms.map_or(0, |at| at.min(0).unsigned_abs());
            let member = Member { pid: task.pid, rank: task.rank, node, stack: no_stack, still_ms: ago_ms, age_ms: 0 };
            cohorts.add(situation, member, Vec::new);
        }
    }
    let mut cohorts: Vec<Cohort> =
        cohorts.all.into_iter().map(|(cohort, ranks)| Cohort { ranks: ranks.finish(), ..cohort }).collect();
    // The order in which the nodes arrived must not show in the report.
    cohorts.sort_by_key(|cohort| (cohort.ranks.iter().next().unwrap_or(u32::MAX), cohort.pid));
    surroundings.finish();
    if !surroundings.missing_nodes.is_empty() || surroundings.pasted {
        standstill.note(WayOut::Unseen, None);
    }
    Merged { table, cohorts, groups, surroundings, standstill }
}

fn ended() -> Situation {
    Situation {
        activity: Activity::Ended,
        place: 0,
        pace: Pace::Unseen,
        step: None,
        launched: false,
        ranked: false,
        name: String::new(),
        mount: None,
        ending: None,
        traits: Traits::default(),
    }
}

fn add_process<'a>(
    viewed: &'a Viewed<'a>,
    view: &'a NodeView<'a>,
    node: usize,
    table: &'a Table,
    cohorts: &mut Cohorts,
    groups: &mut Groups,
) {
    let process = viewed.process;
    let idle = |index| viewed.is_idle(index, viewed.lead.as_ref());
    let own_groups =
        groups.add(process, viewed.threads.iter().enumerate().map(|(index, seen)| (seen.stack, idle(index))));
    let working = viewed.worker.map(|thread| {
        let activity = viewed.threads[thread].activity;
        Lead { thread, activity, involved: Vec::new(), proved: false, doubtful: false }
    });
    let held_up = viewed.lead.as_ref().map(|lead| (lead, viewed.threads[lead.thread].pace));
    for (lead, pace) in working.iter().map(|lead| (lead, Pace::Working)).chain(held_up) {
        let seen = &viewed.threads[lead.thread];
        // A helper's work is not the job's.
        let pace = if pace == Pace::Working && viewed.worker.is_none() { Pace::Stirring } else { pace };
        let mut situation = view.situation(viewed, lead, pace);
        if process.ending.is_some() {
            situation.activity = Activity::Ended;
        }
        let member = Member {
            pid: Some(process.pid).filter(|&pid| pid != 0),
            rank: process.rank,
            node,
            stack: seen.stack,
            still_ms: seen.still_ms,
            age_ms: process.age_ms.unwrap_or(0),
        };
        let cohort =
            cohorts.add(situation, member, || Facts { table, viewed, neighbour: &|pid| view.find(pid) }.about(lead));
        if lead.proved && cohort.processes == 1 {
            cohort.ring = lead.involved.iter().map(|&index| viewed.threads[index].stack).collect();
        }
        cohort
            .groups
            .extend(lead.involved.iter().take(MAX_INVOLVED).chain([&lead.thread]).map(|&index| own_groups[index]));
    }
}
