//! The analyst's thread that finds waits and open files.

use super::{Arrival, or_gap};
use crate::facts::{self, Tables};
use crate::maps::FileId;
use crate::message::Analysed;
use crate::patience::{self, Resource};
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, mpsc};
use std::time::Instant;
use whyhung_snapshot::{Gap, Wait};
use whyhung_worker::Sender;

struct Findings<'a> {
    sender: &'a Sender<Analysed>,
    tables: Tables,
    /// What each process ran when its details were read.
    programs: HashMap<u32, Option<FileId>>,
    mutexes: BTreeSet<(u32, u64)>,
}

/// Returns the process and address of each mutex that a thread waits for.
pub fn run(
    arrivals: mpsc::Receiver<Arc<Arrival>>,
    retry_until: Instant,
    sender: &Sender<Analysed>,
) -> BTreeSet<(u32, u64)> {
    let mut findings =
        Findings { sender, tables: Tables::default(), programs: HashMap::new(), mutexes: BTreeSet::new() };
    let report = |gaps: Vec<Gap>| gaps.into_iter().for_each(|gap| sender.send(&Analysed::Gap(gap)));
    // A thread that has not moved comes only once, so what a slow read has cost is looked for again at the end.
    let mut held_up = Vec::new();
    for arrival in arrivals {
        let (gaps, pid) = (findings.add(&arrival), arrival.image.pid);
        if patience::gave_up_on(Resource::Process { pid }) {
            findings.programs.remove(&pid);
            held_up.push(arrival);
        } else {
            report(gaps);
        }
    }
    for arrival in held_up {
        patience::await_return(Resource::Process { pid: arrival.image.pid }, retry_until);
        report(findings.add(&arrival));
    }
    findings.mutexes
}

impl Findings<'_> {
    fn add(&mut self, arrival: &Arrival) -> Vec<Gap> {
        let (pid, subject, mut gaps) = (arrival.image.pid, arrival.subject(), Vec::new());
        or_gap(self.sender, pid, "waits and open files", || {
            // They are read again if it runs another program, and kept if it loses its memory.
            let program = subject.maps.and_then(|maps| Some(maps.code_files().next()?.file));
            if self.programs.get(&pid).is_none_or(|known| program.is_some() && *known != program) {
                self.programs.insert(pid, program);
                let details;
                (details, gaps) = facts::details(&subject, &mut self.tables);
                self.sender.send(&Analysed::Details(details));
            }
            let waits = facts::waits(&subject, &mut self.tables);
            for (_, found) in &waits.threads {
                if let Wait::Mutex { address, .. } = found.wait {
                    self.mutexes.insert((pid, address));
                }
            }
            if !waits.threads.is_empty() {
                self.sender.send(&Analysed::Waits(waits));
            }
        });
        gaps
    }
}
