//! Takes one snapshot from root's hands to the spool, the job's directory, its output and syslog.
//!
//! Nodes meet in the report directory. One of them holds the claim, waits for the others' snapshots and merges.

mod directory;
mod flush;
mod id_reuse;
pub mod output_line;

pub use directory::Merged;
pub use flush::{Flushed, flush};

use crate::job::WatchedJob;
use crate::log_error;
use crate::look::Case;
use crate::requeue::Outcome;
use crate::runtime;
use directory::{Place, Turn};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};
use whyhung_deliver::spool::{self, Entry};
use whyhung_deliver::{Finding, Record, report_directory, syslog};
use whyhung_report::{Class, Format, Requeue, render};
use whyhung_snapshot::{Snapshot, Time, Trigger};

/// For a few calls on the job's filesystem.
pub const FILE_LIMIT: Duration = Duration::from_secs(5);
/// For reading, diagnosing or writing the snapshots of the largest job.
const MERGE_LIMIT: Duration = Duration::from_secs(60);
/// How long the node that merges waits for the others, and they for it.
const NODES_LIMIT: Duration = Duration::from_secs(10);
const TURN_LIMIT: Duration = Duration::from_secs(25);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Merges.
    Lead,
    /// Merges if nobody else has begun to after this long.
    Deputy(Duration),
    /// Merges only to add its snapshot to a report that came out without it.
    Member,
}

impl Role {
    pub fn is_prompt(self) -> bool {
        matches!(self, Self::Lead | Self::Deputy(Duration::ZERO))
    }
}

/// What `flush` needs to finish a delivery.
#[derive(Serialize, Deserialize)]
struct Pending {
    job: WatchedJob,
    /// Set once this node has merged. The report is then its to write, with this decision.
    requeue: Option<Requeue>,
    /// The job's output may lack our line.
    announce: bool,
}

pub struct Delivery<'a> {
    case: &'a Case,
    snapshot: Snapshot,
    record: Record,
    entry: Entry,
    busy: Option<File>,
    /// Or why the directory cannot be used.
    turn: Result<Turn, String>,
}

impl<'a> Delivery<'a> {
    /// Stores the snapshot in the spool, with what this node alone makes of it.
    pub fn begin(case: &'a Case, snapshot: Snapshot, busy: Option<File>) -> Self {
        let record = Record::of(&snapshot);
        let entry = Entry::at(Path::new(spool::PATH), &record);
        let mut delivery = Self { case, snapshot, record, entry, busy, turn: Ok(Turn::Nobody) };
        let pending = Pending { job: case.job.clone(), requeue: None, announce: false };
        // Marked first, so that pruning never takes it for delivered.
        if let Err(why) = delivery
            .entry
            .set_pending(&pending)
            .and_then(|()| delivery.entry.store(&delivery.record, &delivery.snapshot))
        {
            delivery.log_error("the spool cannot be written", why);
        }
        let alone = || Ok(Finding::from(&report_directory::build([Ok(delivery.snapshot.clone())]).verdict));
        delivery.record.on_node = case.job.as_user(MERGE_LIMIT, alone).ok();
        let _ = delivery.entry.update(&delivery.record);
        delivery
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn class_on_node(&self) -> Option<Class> {
        self.record.on_node.as_ref().map(|finding| finding.class)
    }

    /// For a snapshot that has gone no further than the spool.
    pub fn abandon(self) {
        self.entry.remove();
    }

    fn place(&self) -> Place<'_> {
        Place { job: &self.case.job, own: &self.snapshot }
    }

    fn log_error(&self, what: &str, why: impl std::fmt::Display) {
        log_error(self.case.job.label(), what, why);
    }

    /// Whether this node is to merge. If not, its snapshot has been passed on as far as it can be.
    pub fn await_turn(&mut self, role: Role) -> bool {
        let job = &self.case.job;
        self.turn = job.as_user(FILE_LIMIT * 2, || self.place().arrive(role));
        if self.turn == Ok(Turn::Nobody) {
            self.entry.set_delivered();
            self.busy = None;
            self.turn = job.as_user(TURN_LIMIT + FILE_LIMIT, || self.place().await_turn(role, TURN_LIMIT));
        }
        match &self.turn {
            Ok(Turn::First | Turn::Late) => return true,
            Err(_) if role.is_prompt() => return true,
            Err(why) => self.log_error("the snapshot stays in the spool", why),
            Ok(Turn::Discarded) if !self.concerns_site() => self.entry.remove(),
            Ok(_) => {}
        }
        syslog::node_finding(&self.record);
        false
    }

    fn concerns_site(&self) -> bool {
        self.record.on_node.as_ref().is_some_and(Finding::concerns_site)
    }

    /// Whether this snapshot only adds to a report that has just been written.
    pub fn is_late(&self) -> bool {
        self.turn == Ok(Turn::Late)
    }

    /// Posts snapshots that came by another way than through the directory.
    pub fn post_for_others(&self, snapshots: &[Snapshot]) {
        let post = || {
            self.place().open().and_then(|dir| snapshots.iter().try_for_each(|one| report_directory::post(&dir, one)))
        };
        if self.turn.is_ok()
            && let Err(why) = self.case.job.as_user(MERGE_LIMIT, post)
        {
            self.log_error("the other nodes' snapshots cannot be written", why);
        }
    }

    /// Records why the job is ending, and waits for the snapshots of `nodes`.
    pub fn expect(&mut self, trigger: Trigger, mut nodes: BTreeSet<String>, epilog_waits: bool) {
        if self.is_late() {
            return;
        }
        nodes.remove(&self.snapshot.node);
        (self.snapshot.trigger, self.record.trigger) = (trigger, trigger);
        self.snapshot.job.nodes = [self.snapshot.node.clone()].into_iter().chain(nodes.iter().cloned()).collect();
        let _ = self.entry.store(&self.record, &self.snapshot);
        if nodes.is_empty() || self.turn.is_err() {
            return;
        }
        let wait = |place: Place<'_>, limit| place.job.as_user(limit + FILE_LIMIT, || place.await_nodes(&nodes, limit));
        // A node that sends nothing must not delay the job's end, unless a requeue has to come first.
        let spare = self.case.settings.max_hold.saturating_sub(Time::now().since(self.record.time));
        if wait(self.place(), spare) == Ok(false) {
            self.busy.take_if(|_| !epilog_waits);
            let _ = wait(self.place(), NODES_LIMIT);
        }
    }

    pub fn merge(&mut self) -> Option<Merged> {
        let job = &self.case.job;
        if self.turn.is_ok() {
            match job.as_user(MERGE_LIMIT, || self.place().merge(self.keeps_earlier())) {
                Ok(merged) => return Some(merged),
                Err(why) => self.turn = Err(why),
            }
        }
        let alone = job.as_user(MERGE_LIMIT, || Ok(Merged::of(report_directory::build([Ok(self.snapshot.clone())]))));
        alone.inspect_err(|why| self.log_error("the snapshot cannot be diagnosed", why)).ok()
    }

    /// What survives a kill is read together with what the other nodes saw before it.
    fn keeps_earlier(&self) -> bool {
        self.is_late() || self.snapshot.trigger == Trigger::StuckKill
    }

    /// Removes every trace of a look that found nothing to report.
    pub fn discard(self, merged: &Merged) {
        if self.turn.is_ok() {
            let _ = self.case.job.as_user(MERGE_LIMIT, || self.place().leave(&merged.loose));
        }
        self.entry.remove();
    }

    pub fn publish(&mut self, merged: Merged, outcome: &Outcome) {
        let (job, report) = (&self.case.job, &merged.report);
        let finding = Finding::from(&report.verdict);
        let changed = merged.stored_class != Some(finding.class);
        let is_news = changed || !self.is_late();
        let is_stuck = self.snapshot.trigger == Trigger::StuckKill;
        // A look at what a kill has left must not displace a verdict with none.
        let saw_remains = is_stuck || self.snapshot.processes.is_empty() && self.snapshot.ended.is_empty();
        let knows_less = saw_remains && finding.class == Class::Unknown && changed && merged.stored_class.is_some();
        // That the kill is stuck is news to the administrator. The owner has had the verdict.
        let owner_knows = !is_news || knows_less || is_stuck && !changed;
        self.record.whole_job = Some(finding);
        self.record.requeued = outcome.requeued;
        let _ = self
            .entry
            .update(&self.record)
            .and_then(|()| self.entry.store_report(&render(report, Format::Yaml, false)));

        let write = || match knows_less {
            true => self.place().withdraw().map(|()| false),
            false => self.place().publish(&merged, self.keeps_earlier()),
        };
        let written = self.turn.clone().and_then(|_| job.as_user(MERGE_LIMIT, write));
        let job = WatchedJob { output: outcome.output.clone(), ..job.clone() };
        if is_news {
            let place = if written == Ok(true) { job.report_directory(job.restart) } else { self.entry.path().into() };
            syslog::report(&self.record, report, Some(&place));
        }
        if !owner_knows {
            output_line::owe(&job, report, &written, &self.case.settings);
        }
        match written {
            Ok(_) => self.entry.set_delivered(),
            Err(why) => {
                self.log_error("the report stays in the spool", why);
                let _ = self.entry.set_pending(&Pending {
                    job,
                    requeue: Some(report.requeue.clone()),
                    announce: !owner_knows,
                });
            }
        }
    }

    /// Lets the epilog go, keeps the spool within its bounds, and adds our line if the watcher has left without it.
    pub fn end(mut self) {
        self.busy = None;
        if let Some(_only_one) = runtime::node_lock("prune", 1, Instant::now()) {
            let _ = spool::prune(Path::new(spool::PATH), &self.case.settings.spool);
        }
        if !self.case.runtime.has(runtime::JOIN) {
            output_line::add_when_over(&self.case.job, None);
        }
    }
}
