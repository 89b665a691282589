//! What a process as a whole was doing: which of its threads speaks for it.

use crate::activity::{Activity, Call};
use crate::knowledge::{Role, Roles};
use crate::table::Table;
use crate::thread::{Pace, Seen};
use std::collections::HashMap;
use whyhung_snapshot::{FrameKind, Process, Wait};

/// A sleep this long is not a pause between two steps of work.
const LONG_SLEEP_MS: u64 = 60_000;
/// Moving this much between samples is work, whatever the stacks show.
const WORKING_BYTES: u64 = 256 << 10;
/// Past this many, the threads of one deadlock are all of a kind.
pub const MAX_INVOLVED: usize = 64;

pub struct Viewed<'a> {
    pub process: &'a Process,
    /// What its name says about it.
    pub roles: Roles,
    pub threads: Vec<Seen<'a>>,
    /// The thread that shows what holds it up.
    pub lead: Option<Lead>,
    /// A thread that does the program's work.
    pub worker: Option<usize>,
}

pub struct Lead {
    pub thread: usize,
    pub activity: Activity,
    /// The other threads that are part of the same trouble.
    pub involved: Vec<usize>,
    /// The lock can never be released: its owners form a cycle, or its owner has exited.
    pub proved: bool,
    /// The program may well be waiting for something else than this thread.
    pub doubtful: bool,
}

impl<'a> Viewed<'a> {
    pub fn new(process: &'a Process, roles: Roles, threads: Vec<Seen<'a>>, table: &Table, pasted: bool) -> Self {
        let mut viewed = Self { process, roles, threads, lead: None, worker: None };
        if viewed.threads.iter().any(|seen| seen.main && table.reading(seen.stack).roles.has(Role::Launcher)) {
            viewed.roles = roles.and(Roles::of(&[Role::Launcher]));
        }
        if viewed.is_bystander() {
            viewed.threads.iter_mut().for_each(|seen| seen.helper = true);
        }
        let moves_data = process.io_bytes_moved.is_some_and(|bytes| bytes >= WORKING_BYTES) && !viewed.is_bystander();
        let moves_data = moves_data && !process.dumping_core || viewed.threads.iter().any(Seen::transfers);
        let own = || viewed.threads.iter().enumerate().filter(|(_, seen)| !seen.helper);
        let worker = (own().filter(|(_, seen)| seen.pace == Pace::Working))
            .min_by_key(|(_, seen)| (seen.activity != Activity::Compute, !seen.main))
            .or_else(|| own().filter(|_| moves_data).max_by_key(|(_, seen)| (seen.main, seen.activity)));
        // What the scheduler's process does is never the job's work.
        viewed.worker = worker.filter(|_| !process.daemon).map(|(index, _)| index);
        // Beside a working thread, only a wait that no work can end is worth telling.
        let beyond_help = |lead: &Lead| {
            lead.proved || lead.activity >= Activity::CrashHandler && lead.activity != Activity::AllocatorLock
        };
        let lead = viewed.choose_lead(table, pasted);
        // NCCL's calls return at once, and a rank waits for them at its next synchronisation with the GPU.
        let has_nccl = viewed.threads.iter().any(|seen| table.reading(seen.stack).roles.has(Role::GpuCommunication));
        let lead = lead.map(|lead| match lead.activity {
            Activity::GpuSync if has_nccl => Lead { activity: Activity::Exchange(Call::Unnamed), ..lead },
            _ => lead,
        });
        viewed.lead = lead.filter(|lead| viewed.worker.is_none_or(|worker| worker != lead.thread && beyond_help(lead)));
        viewed
    }

    /// A launcher or a monitor, which waits as a matter of course.
    pub fn is_bystander(&self) -> bool {
        self.roles.meets(Roles::of(&[Role::Launcher, Role::Helper]))
    }

    /// Whether a thread only stands by.
    pub fn is_idle(&self, index: usize, lead: Option<&Lead>) -> bool {
        let seen = &self.threads[index];
        let wrapper = self.roles.has(Role::Runtime) && seen.activity.is_passive();
        // Where the cause is not known, or a lock's owner is not, any thread that waits may be part of it.
        let open_question =
            lead.is_some_and(|lead| lead.activity.is_passive() || lead.activity == Activity::Lock && !lead.proved);
        match lead {
            Some(lead) if lead.thread == index => lead.activity == Activity::Idle || wrapper,
            Some(lead) if lead.involved.iter().take(MAX_INVOLVED).any(|&other| other == index) => false,
            _ if self.worker == Some(index) || seen.activity >= Activity::PipeWrite => false,
            _ => {
                seen.helper
                    || seen.activity == Activity::Idle
                    || !seen.main
                        && !open_question
                        && seen.pace != Pace::Working
                        && seen.activity <= Activity::Socket
                        && seen.activity != Activity::Compute
            }
        }
    }

    fn choose_lead(&self, table: &Table, pasted: bool) -> Option<Lead> {
        let plain = |thread: usize| Lead {
            thread,
            activity: self.threads[thread].activity,
            involved: Vec::new(),
            proved: false,
            doubtful: false,
        };
        let all = || self.threads.iter().enumerate();
        let stuck = || all().filter(|(_, seen)| seen.pace == Pace::Still);
        let greatest = |threads: &mut dyn Iterator<Item = (usize, &Seen)>| {
            threads
                .max_by_key(|(index, seen)| (seen.activity, seen.main, seen.still_ms, !index))
                .map(|(index, _)| index)
        };
        if let Some(thread) = greatest(&mut stuck().filter(|(_, seen)| seen.activity >= Activity::Stopped)) {
            return Some(plain(thread));
        }
        if self.is_bystander() {
            return Some(Lead { activity: Activity::Idle, ..plain(greatest(&mut all())?) });
        }
        if let Some(deadlock) = self.deadlock() {
            return Some(deadlock);
        }
        let with =
            |activity: Activity| stuck().filter(move |(_, seen)| seen.activity == activity).map(|(index, _)| index);
        let allocating: Vec<usize> = with(Activity::AllocatorLock).collect();
        let foreign = |index: &usize| table.reading(self.threads[*index].stack).foreign_lock.is_some();
        // One thread holds the allocator and wants another lock, while a second wants the allocator.
        if let Some(holder) = allocating.iter().copied().find(foreign).filter(|_| !allocating.iter().all(foreign)) {
            return Some(Lead { activity: Activity::Lock, involved: allocating, ..plain(holder) });
        }
        if let Some(thread) = greatest(&mut stuck().filter(|(_, seen)| seen.activity >= Activity::CrashHandler)) {
            return Some(plain(thread));
        }

        let main = all().find(|(_, seen)| seen.main);
        let main_activity = main.map_or(Activity::Idle, |(_, seen)| seen.activity);
        if let Some(waiter) = greatest(&mut stuck().filter(|(_, seen)| seen.activity == Activity::Gil)) {
            let holder = all().find(|(_, seen)| seen.thread.holds_gil).or(main.filter(|_| pasted));
            // A holder that waits for other ranks, a GPU or a short sleep will give the lock back when that ends.
            let has_own_cause = |seen: &Seen| match seen.activity {
                Activity::Sleep => !pasted && !sleeps_long(seen),
                activity => matches!(activity, Activity::Exchange(_) | Activity::GpuSync | Activity::PipeWrite),
            };
            // Unless the waiter is native code that calls back into Python, which may be the very thing waited for.
            let stack = self.threads[waiter].stack;
            let caller = table
                .frame(stack, |reading| reading.site.filter(|&site| Some(site) == reading.call.map(|call| call + 1)));
            let calls_back = caller.is_some_and(|caller| caller.frame.kind == FrameKind::Native);
            match holder {
                Some((index, seen)) if has_own_cause(seen) && !(calls_back && pasted) => return Some(plain(index)),
                Some((index, seen)) => {
                    return Some(Lead {
                        involved: vec![index],
                        doubtful: seen.activity == Activity::Sleep,
                        ..plain(waiter)
                    });
                }
                None => return Some(Lead { doubtful: !pasted, ..plain(waiter) }),
            }
        }

        let lockers: Vec<usize> = with(Activity::Lock).filter(|&index| !self.threads[index].helper).collect();
        let other =
            greatest(&mut all().filter(|(_, seen)| !seen.main && !seen.helper && seen.activity != Activity::Accept));
        let other_activity = other.map_or(Activity::Idle, |other| self.threads[other].activity);
        let other_decides = match main_activity {
            Activity::Join if other_activity == Activity::Wait => true,
            Activity::Idle | Activity::Join | Activity::Wait => other_activity > main_activity.max(Activity::Compute),
            Activity::Child | Activity::Compute | Activity::Allocating | Activity::Accept => {
                other_activity >= Activity::PoolWait
            }
            Activity::PoolWait => other_activity >= Activity::Sleep && other_activity != Activity::PoolWait,
            // A main thread that sleeps may only be watching the threads that do the work.
            Activity::Sleep => {
                lockers.len() > 1 || other_activity >= Activity::GpuSync && other_activity != Activity::Lock
            }
            Activity::GpuSync => other_activity.call().is_some(),
            _ => false,
        };
        let thread = match main {
            Some((main, _)) if !other_decides => main,
            _ => other.filter(|_| other_activity >= Activity::Wait).or_else(|| greatest(&mut all()))?,
        };
        let mut lead = plain(thread);
        lead.doubtful = main.is_some_and(|(main, _)| main != thread)
            && !matches!(main_activity, Activity::Join | Activity::PoolWait);
        if lead.activity == Activity::Lock {
            lead.involved = lockers;
            self.follow_lock(&mut lead);
        }
        Some(lead)
    }

    fn owner_of(&self, waiter: usize) -> Option<(u32, bool)> {
        let seen = &self.threads[waiter];
        match seen.thread.wait {
            Some(Wait::Mutex { owner, owner_exited, .. }) if seen.pace == Pace::Still => Some((owner, owner_exited)),
            Some(Wait::Join { tid, .. }) if seen.pace == Pace::Still => Some((tid, false)),
            _ => None,
        }
    }

    /// Threads that wait for each other in a ring, or for a lock whose owner is gone. One that will give up at a
    /// timeout breaks the ring.
    fn deadlock(&self) -> Option<Lead> {
        let waits_for_good = |index: &usize| self.owner_of(*index).is_some() && !self.threads[*index].has_timeout();
        let waiters = || (0..self.threads.len()).filter(waits_for_good);
        let proof = |thread: usize, involved: Vec<usize>| {
            let in_allocator = self.threads[thread].activity == Activity::AllocatorLock && involved.len() < 2;
            let activity = if in_allocator { Activity::AllocatorLock } else { Activity::Lock };
            Some(Lead { thread, activity, involved, proved: true, doubtful: false })
        };
        if let Some(orphan) = waiters().find(|&index| self.owner_of(index).is_some_and(|(_, exited)| exited)) {
            return proof(orphan, vec![orphan]);
        }
        let mut unvisited: HashMap<u32, usize> =
            waiters().map(|index| (self.threads[index].thread.tid, index)).collect();
        for start in waiters() {
            let (mut path, mut tid) = (Vec::new(), self.threads[start].thread.tid);
            while let Some(index) = unvisited.remove(&tid) {
                path.push(index);
                tid = self.owner_of(index)?.0;
            }
            if let Some(entry) = path.iter().position(|&index| self.threads[index].thread.tid == tid) {
                let ring = path.split_off(entry);
                let first =
                    ring.iter().find(|&&index| self.threads[index].activity != Activity::Join).unwrap_or(&ring[0]);
                return proof(*first, ring);
            }
        }
        None
    }

    /// A thread that waits for a lock waits for whatever the lock's owner does.
    fn follow_lock(&self, lead: &mut Lead) {
        let mut holder = lead.thread;
        for _ in 0..8 {
            let next =
                self.owner_of(holder).and_then(|(tid, _)| self.threads.iter().position(|seen| seen.thread.tid == tid));
            let Some(next) = next else { break };
            holder = next;
        }
        let activity = self.threads[holder].activity;
        if holder == lead.thread {
            let may_hold = |seen: &Seen| !seen.helper && (Activity::Sleep..Activity::Lock).contains(&seen.activity);
            lead.doubtful = lead.involved.len() < 2 && (lead.doubtful || self.threads.iter().any(may_hold));
        } else if activity >= Activity::Sleep {
            (lead.involved, lead.thread, lead.activity) = (vec![lead.thread], holder, activity);
        } else {
            lead.involved = vec![lead.thread, holder];
        }
    }
}

pub fn sleeps_long(seen: &Seen) -> bool {
    let requested = match seen.thread.wait {
        Some(Wait::Sleep { requested_ms } | Wait::Poll { timeout_ms: requested_ms, .. }) => requested_ms,
        _ => None,
    };
    seen.activity == Activity::Sleep && requested.unwrap_or(0).max(seen.thread.blocked_ms.unwrap_or(0)) >= LONG_SLEEP_MS
}
