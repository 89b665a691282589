//! The part of a delivery that runs as the job's user, in the report directory.

use super::{FILE_LIMIT, Role, id_reuse};
use crate::job::WatchedJob;
use crate::runtime::retry;
use nix::sys::stat::{Mode, umask};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use whyhung_deliver::report_directory::{self, CLAIM, Loose, TEXT};
use whyhung_deliver::{PrivateDir, array};
use whyhung_report::{Class, Report, Requeue};
use whyhung_snapshot::{Snapshot, Time, store};

/// Snapshots this close in time belong to one event.
const SAME_EVENT: Duration = Duration::from_secs(3);
/// A loose snapshot is nearly always fresh, so there this much is allowed for clocks that disagree.
const CLOCK_SKEW: Duration = Duration::from_secs(120);
/// How long a member leaves it to the job's first node to show up.
const MEMBER_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Turn {
    /// This node holds the claim, for a new report.
    First,
    /// This node holds the claim, to add to a report of the same event.
    Late,
    /// Another node has put the snapshot in its report.
    Merged,
    /// Another node has found nothing to report.
    Discarded,
    /// The snapshot is posted, and nobody has taken it.
    Nobody,
}

/// All of it comes from files that the owner can edit.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Merged {
    pub report: Report,
    pub loose: Vec<Loose>,
    /// From the report that this one replaces.
    pub stored_class: Option<Class>,
    pub stored_requeue: Option<Requeue>,
    /// From the report on the run before.
    pub previous_signature: Option<String>,
}

impl Merged {
    pub fn of(report: Report) -> Self {
        Self { report, ..Self::default() }
    }
}

#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub job: &'a WatchedJob,
    pub own: &'a Snapshot,
}

impl Place<'_> {
    fn path(self) -> PathBuf {
        self.job.report_directory(self.job.restart)
    }

    fn taken(self) -> Time {
        self.own.taken.unwrap_or_default()
    }

    /// The report directory, and before it the array's.
    fn reach(self, enter: fn(&Path) -> io::Result<PrivateDir>) -> io::Result<(Option<PrivateDir>, PrivateDir)> {
        let path = self.path();
        let reached = match (self.job.array, path.parent(), path.file_name()) {
            (Some(_), Some(array), Some(task)) => enter(array)
                .and_then(|array| Ok((enter(&array.path().join(task))?, array)))
                .map(|(task, array)| (Some(array), task)),
            _ => enter(&path).map(|dir| (None, dir)),
        };
        reached.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
    }

    pub fn open(self) -> io::Result<PrivateDir> {
        Ok(self.reach(PrivateDir::open)?.1)
    }

    /// Makes the directory. The lead takes the claim; the others post their snapshot.
    pub fn arrive(self, role: Role) -> io::Result<Turn> {
        let attempt = || {
            if self.job.report_parent.is_some() {
                self.create_parents()?;
            }
            let (array, dir) = self.reach(PrivateDir::create)?;
            id_reuse::set_aside(self.job, array.as_ref(), &dir)?;
            // An older array's directory for this task may just have been moved aside.
            let (_, dir) = self.reach(PrivateDir::create)?;
            if role != Role::Lead {
                report_directory::post(&dir, self.own)?;
                return Ok(if role.is_prompt() && claim(&dir)? { self.first_or_late(&dir) } else { Turn::Nobody });
            }
            // Whoever holds the claim for longer than this has died.
            retry(Instant::now() + FILE_LIMIT, || claim(&dir).map(|ours| ours.then_some(())).transpose())
                .transpose()?;
            Ok(Turn::First)
        };
        // Another node, or another task of the array, may have just removed an empty directory.
        attempt()
            .or_else(|error: io::Error| if error.kind() == io::ErrorKind::NotFound { attempt() } else { Err(error) })
    }

    /// As the job's own `mkdir -p` would, since its group may share them.
    fn create_parents(self) -> io::Result<()> {
        let ours = umask(Mode::from_bits_truncate(self.job.umask.unwrap_or(0o022)));
        let created = fs::create_dir_all(self.job.report_parent());
        umask(ours);
        created
    }

    fn first_or_late(self, dir: &PrivateDir) -> Turn {
        let written = fs::metadata(dir.join(TEXT)).and_then(|report| report.modified());
        if written.is_ok_and(|written| self.taken().since(written.into()) < SAME_EVENT) {
            Turn::Late
        } else {
            Turn::First
        }
    }

    pub fn await_turn(self, role: Role, limit: Duration) -> io::Result<Turn> {
        let dir = match self.open() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Turn::Discarded),
            opened => opened?,
        };
        let (start, posted) = (Instant::now(), dir.join(&Loose::of(self.own).file_name()));
        let turn = retry(start + limit, || {
            // Opened, because NFS would answer a mere `stat` from its cache.
            if File::open(&posted).is_err() {
                return Some(if File::open(dir.join(TEXT)).is_ok() { Turn::Merged } else { Turn::Discarded });
            }
            let may_claim = match role {
                Role::Deputy(delay) => start.elapsed() >= delay,
                _ => start.elapsed() >= MEMBER_DELAY && self.first_or_late(&dir) == Turn::Late,
            };
            (may_claim && claim(&dir).ok()?).then(|| self.first_or_late(&dir))
        });
        Ok(turn.unwrap_or(Turn::Nobody))
    }

    /// Whether all of `nodes` have sent a snapshot within `limit`.
    pub fn await_nodes(self, nodes: &BTreeSet<String>, limit: Duration) -> io::Result<bool> {
        let dir = self.open()?;
        let mut missing = nodes.clone();
        for packed in
            report_directory::packed(&dir.path()).flatten().filter(|packed| self.is_recent(packed.taken, SAME_EVENT))
        {
            missing.remove(&packed.node);
        }
        let all_there = retry(Instant::now() + limit, || {
            for loose in
                Loose::list(&dir.path()).ok()?.iter().filter(|loose| self.is_recent(Some(loose.taken), CLOCK_SKEW))
            {
                missing.remove(&loose.node);
            }
            missing.is_empty().then_some(())
        });
        Ok(all_there.is_some())
    }

    fn is_recent(self, taken: Option<Time>, within: Duration) -> bool {
        taken.is_some_and(|taken| self.taken().since(taken) < within)
    }

    /// This node's snapshot first, then the others from the newest on.
    fn snapshots(
        self,
        dir: &Path,
        loose: &[Loose],
        keep_earlier: bool,
    ) -> impl Iterator<Item = Result<Snapshot, store::Error>> {
        let own = Loose::of(self.own);
        let others = loose
            .iter()
            .filter(|loose| **loose != own && (keep_earlier || self.is_recent(Some(loose.taken), CLOCK_SKEW)));
        let files: Vec<_> = others.map(|loose| dir.join(loose.file_name())).collect();
        let packed = report_directory::packed(dir).filter(move |packed| {
            packed.as_ref().is_ok_and(|packed| {
                Loose::of(packed) != own && (keep_earlier || self.is_recent(packed.taken, SAME_EVENT))
            })
        });
        [Ok(self.own.clone())].into_iter().chain(files.into_iter().flat_map(report_directory::read)).chain(packed)
    }

    pub fn merge(self, keep_earlier: bool) -> io::Result<Merged> {
        let dir = self.open()?;
        let loose = Loose::list(&dir.path())?;
        let (stored_class, stored_requeue) =
            report_directory::stored_report(&dir.path()).map(|stored| (stored.verdict.class, stored.requeue)).unzip();
        let previous = self
            .job
            .restart
            .checked_sub(1)
            .and_then(|run| report_directory::stored_report(&self.job.report_directory(run)))
            .filter(|report| id_reuse::is_previous_run(self.job, report));
        let report = report_directory::build(self.snapshots(&dir.path(), &loose, keep_earlier));
        Ok(Merged {
            report,
            loose,
            stored_class,
            stored_requeue,
            previous_signature: previous.map(|report| report.verdict.signature),
        })
    }

    /// False if the array already has enough reports like this one.
    pub fn publish(self, merged: &Merged, keep_earlier: bool) -> io::Result<bool> {
        let (array, dir) = self.reach(PrivateDir::open)?;
        let write = || {
            let task = self.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
            let is_new = merged.stored_class.is_none();
            if let Some(array) = array.as_ref().filter(|_| is_new)
                && !array::admit(array, &task, &merged.report.verdict)?
            {
                return Ok(false);
            }
            report_directory::pack(&dir, self.snapshots(&dir.path(), &merged.loose, keep_earlier).flatten())?;
            report_directory::write_report(&dir, &merged.report).map(|()| true)
        };
        let written =
            write().map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", self.path().display())));
        // The other nodes' snapshots stay unless they have been packed, or are not wanted.
        self.leave(if written.is_ok() { &merged.loose } else { &[] })?;
        written
    }

    /// Leaves the report that is there as it is.
    pub fn withdraw(self) -> io::Result<()> {
        self.leave(&[Loose::of(self.own)])
    }

    /// Removes `loose` and the claim, and the directories if that empties them.
    pub fn leave(self, loose: &[Loose]) -> io::Result<()> {
        let dir = self.open()?;
        for name in loose.iter().map(Loose::file_name).chain([CLAIM.into()]) {
            let _ = fs::remove_file(dir.join(&name));
        }
        let path = self.path();
        let ours = path.ancestors().take(1 + usize::from(self.job.array.is_some()));
        let _ = ours.into_iter().try_for_each(fs::remove_dir);
        Ok(())
    }
}

fn claim(dir: &PrivateDir) -> io::Result<bool> {
    match File::create_new(dir.join(CLAIM)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        created => created.map(|_| true),
    }
}
