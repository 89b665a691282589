//! How the rules speak of cohorts.

use super::{nodes_of, processes, ranks_of};
use crate::cohort::Cohort;
use crate::merge::Merged;
use crate::words::{count, list, span};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The most places that the evidence lists one by one.
const MAX_PLACES: usize = 4;

/// `Rank 1 (node1)`, `Ranks 0,2-255`, `Process 4711 (solver)`, `8 processes`.
pub struct Subject {
    pub name: String,
    pub plural: bool,
}

impl Subject {
    pub fn with(&self, singular: &str, plural: &str) -> String {
        format!("{} {}", self.name, if self.plural { plural } else { singular })
    }

    pub fn is(&self) -> String {
        self.with("is", "are")
    }

    /// With a regular verb.
    pub fn does(&self, verb: &str) -> String {
        self.with(&format!("{verb}s"), verb)
    }

    /// For the middle of a sentence.
    pub fn lower(mut self) -> Self {
        if let Some(first) = self.name.get_mut(..1) {
            first.make_ascii_lowercase();
        }
        self
    }
}

/// Cohorts that are in the same call from the same line, the most populous first.
pub fn by_place<'a>(cohorts: &[&'a Cohort]) -> Vec<Vec<&'a Cohort>> {
    let mut places: BTreeMap<usize, Vec<&Cohort>> = BTreeMap::new();
    cohorts.iter().for_each(|cohort| places.entry(cohort.situation.place).or_default().push(cohort));
    let mut places: Vec<_> = places.into_values().collect();
    places.sort_by_cached_key(|place| (Reverse(processes(place)), place[0].ranks.iter().next(), place[0].pid));
    places
}

/// `255 other ranks wait`. The evidence goes on to say who and where.
pub fn others_wait(waiters: &[&Cohort]) -> String {
    let ranked = waiters.iter().all(|cohort| cohort.situation.ranked);
    let (number, noun) =
        if ranked { (ranks_of(waiters).len(), "other rank") } else { (processes(waiters), "other process") };
    format!("{} {}", count(number, noun), if number == 1 { "waits" } else { "wait" })
}

impl Merged<'_> {
    pub(super) fn subject(&self, cohorts: &[&Cohort]) -> Subject {
        let (ranks, total) = (ranks_of(cohorts), processes(cohorts));
        let nodes = nodes_of(cohorts);
        let node = match nodes[..] {
            [node] if self.surroundings.nodes.len() > 1 || self.surroundings.job.id.is_some() => {
                self.surroundings.node_name(node)
            }
            _ => None,
        };
        let names = cohorts.iter().map(|cohort| cohort.situation.name.as_str());
        let name = names.clone().next().filter(|first| !first.is_empty() && names.clone().all(|name| name == *first));
        let aside = |parts: &[Option<&str>]| {
            let parts: Vec<&str> = parts.iter().flatten().copied().collect();
            if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(" on ")) }
        };
        let ranked = cohorts.iter().all(|cohort| cohort.situation.ranked);
        let (name, plural) = match (ranks.len(), total, cohorts.first().and_then(|cohort| cohort.pid)) {
            (1, ..) if ranked => (format!("Rank {ranks}{}", aside(&[node])), false),
            (2.., ..) if ranked && ranks.brief().ends_with('…') => {
                (format!("{} ranks ({})", ranks.len(), ranks.brief()), true)
            }
            (2.., ..) if ranked => (format!("Ranks {ranks}{}", aside(&[node])), true),
            (_, 1, Some(pid)) => (format!("Process {pid}{}", aside(&[name, node])), false),
            (_, 1, None) => (format!("The process{}", aside(&[name, node])), false),
            _ => (format!("{}{}", count(total, "process"), aside(&[name, node])), true),
        };
        Subject { name, plural }
    }

    /// ` on node1`, or nothing for text that names no node.
    pub(super) fn on_nodes(&self, nodes: &[usize]) -> String {
        let names = list(nodes.iter().filter_map(|&node| self.surroundings.node_name(node)), 3);
        if names.is_empty() { names } else { format!(" on {names}") }
    }

    /// ` in MPI_Recv, called from receive_halo (solver.c:9)`, or nothing for a thread with no stack.
    pub(super) fn in_place(&self, cohort: &Cohort) -> String {
        self.table.whereabouts(cohort.stack).map(|place| format!(" in {place}")).unwrap_or_default()
    }

    /// ` in relax (solver.c:40)`: the program's own line, without the library call.
    pub(super) fn at_site(&self, cohort: &Cohort) -> String {
        let frame = self.table.frame(cohort.stack, |reading| reading.site.or(reading.call));
        frame.map(|frame| format!(" in {}", frame.located())).unwrap_or_default()
    }

    pub(super) fn call_name(&self, cohort: &Cohort) -> String {
        self.table.stack(cohort.stack).call.clone().unwrap_or_else(|| "a call".into())
    }

    /// `MPI_Allreduce and MPI_Bcast`.
    pub(super) fn call_names(&self, cohorts: &[&Cohort]) -> String {
        let mut names = Vec::new();
        for name in by_place(cohorts).iter().map(|place| self.call_name(place[0])) {
            if !names.contains(&name) && names.len() < 100 {
                names.push(name);
            }
        }
        list(names, 3)
    }

    /// A line for each place: `Ranks 0,2-255 wait in MPI_Allreduce, called from …`.
    pub(super) fn each_place(&self, places: &[Vec<&Cohort>], verb: &str) -> Vec<String> {
        let line = |place: &Vec<&Cohort>| format!("{}{}.", self.subject(place).does(verb), self.in_place(place[0]));
        let mut lines: Vec<String> = places.iter().take(MAX_PLACES).map(line).collect();
        if let Some(rest) = places.get(MAX_PLACES..).filter(|rest| !rest.is_empty()) {
            let more = count(rest.len() as u64, "other place");
            lines.push(format!("{} in {more}.", self.subject(&rest.concat()).does(verb)));
        }
        lines
    }

    /// How long they have stayed where they are. It says that they have not moved only if that was measured.
    pub(super) fn how_long(&self, cohorts: &[&Cohort]) -> Option<String> {
        let ms = super::still_ms(cohorts);
        let claim = match (cohorts.iter().all(|cohort| cohort.traits().measured), processes(cohorts)) {
            (true, 2..) => "None of them has moved for at least",
            (true, _) => "It has not moved for at least",
            (false, 2..) => "Each was in the same call at every sample, over",
            (false, _) => "It was in the same call at every sample, over",
        };
        (ms > 0).then(|| format!("{claim} {}.", span(ms)))
    }
}
