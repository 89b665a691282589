//! Sentences about one process: who holds what it waits for, and which of its threads are innocent.

use crate::activity::Activity;
use crate::knowledge::{Role, base_name};
use crate::process::{Lead, Viewed};
use crate::table::Table;
use crate::thread::Seen;
use crate::words::{count, list, sentence, signal_name, span};
use std::collections::BTreeMap;
use whyhung_snapshot::Wait;

/// The most threads of one deadlock that are described.
const MAX_THREADS: usize = 4;

pub struct Facts<'a> {
    pub table: &'a Table<'a>,
    pub viewed: &'a Viewed<'a>,
    /// Finds another of the node's processes by its id.
    pub neighbour: &'a dyn Fn(u32) -> Option<&'a Viewed<'a>>,
}

impl Facts<'_> {
    pub fn about(&self, lead: &Lead) -> Vec<String> {
        let seen = &self.viewed.threads[lead.thread];
        let mut facts = Vec::new();
        facts.extend(self.allocator(seen));
        facts.extend(self.crash(seen, lead));
        match lead.activity {
            Activity::Lock | Activity::AllocatorLock => facts.extend(self.locks(lead)),
            Activity::Gil => facts.extend(self.gil(lead)),
            _ => {
                facts.extend(self.wait(seen));
                let blocked = lead.involved.iter().map(|&index| &self.viewed.threads[index]);
                facts.extend(blocked.map(|waiter| {
                    format!("It holds a lock that {} waits for{}.", self.name(waiter), self.place(waiter))
                }));
            }
        }
        facts.extend(
            self.viewed
                .process
                .tracer
                .filter(|_| lead.activity == Activity::Stopped)
                .map(|tracer| format!("A debugger, process {tracer}, is attached to it.")),
        );
        facts.extend(self.kernel(seen, lead));
        // Where the stuck thread looks harmless, people suspect the idle ones.
        if matches!(lead.activity, Activity::Sleep | Activity::Allocating | Activity::AllocatorLock) {
            facts.extend(self.idle_threads(lead));
        }
        facts
    }

    fn name(&self, seen: &Seen) -> String {
        let thread = seen.thread;
        match &thread.name {
            _ if seen.main => "the main thread".into(),
            name if name.is_empty() || *name == self.viewed.process.name => format!("thread {}", thread.tid),
            name => format!("thread {} ({name})", thread.tid),
        }
    }

    fn place(&self, seen: &Seen) -> String {
        self.table.whereabouts(seen.stack).map(|place| format!(" in {place}")).unwrap_or_default()
    }

    fn process(&self, pid: u32) -> String {
        let Some(other) = (self.neighbour)(pid) else { return format!("process {pid}, which is not part of the job") };
        let doing = other.worker.or(other.lead.as_ref().map(|lead| lead.thread)).map(|index| &other.threads[index]);
        let place = doing.and_then(|seen| self.table.whereabouts(seen.stack));
        format!(
            "process {pid} ({}){}",
            other.process.name,
            place.map(|place| format!(", which is in {place}")).unwrap_or_default()
        )
    }

    fn locks(&self, lead: &Lead) -> Vec<String> {
        let threads = &self.viewed.threads;
        let alone = [lead.thread];
        let involved = if lead.involved.is_empty() { &alone[..] } else { &lead.involved[..] };
        let describe = |seen: &Seen| {
            let holder = |tid: u32| match threads.iter().find(|other| other.thread.tid == tid) {
                _ if tid == seen.thread.tid => "it holds itself".into(),
                Some(other) => format!("{} holds", self.name(other)),
                None => format!("thread {tid} holds"),
            };
            let wanted = match &seen.thread.wait {
                Some(Wait::Mutex { address, name, owner, owner_exited, .. }) => {
                    let mutex = name.clone().unwrap_or_else(|| format!("at {address:#x}"));
                    let owner = if *owner_exited {
                        format!("thread {owner} held when it exited, or when the process forked")
                    } else {
                        holder(*owner)
                    };
                    format!("waits for mutex {mutex}, which {owner}")
                }
                Some(Wait::Join { tid, .. }) => format!("waits for thread {tid} to end"),
                _ if involved.len() == 1 => return None,
                _ if seen.activity == Activity::AllocatorLock => {
                    match self.table.frame(seen.stack, |reading| reading.foreign_lock) {
                        Some(taker) => {
                            format!("is inside the allocator, and waits for another lock in {}", taker.located())
                        }
                        None => "waits for the allocator's lock".into(),
                    }
                }
                _ if seen.activity >= Activity::Lock => "waits for a lock".into(),
                _ => "holds the lock".into(),
            };
            let place =
                self.table.frame(seen.stack, |reading| reading.site).map(|site| format!(", in {},", site.located()));
            Some(sentence(&format!("{}{} {wanted}", self.name(seen), place.unwrap_or_default())))
        };
        involved.iter().take(MAX_THREADS).filter_map(|&index| describe(&threads[index])).collect()
    }

    fn gil(&self, lead: &Lead) -> Option<String> {
        let holder = &self.viewed.threads[*lead.involved.first().filter(|&&holder| holder != lead.thread)?];
        let holds = if holder.thread.holds_gil { "holds the GIL while it waits" } else { "may hold the GIL: it is" };
        Some(sentence(&format!("{} {holds}{}", self.name(holder), self.place(holder))))
    }

    fn allocator(&self, seen: &Seen) -> Option<String> {
        let frame = self.table.frames(seen.stack).rfind(|frame| frame.has(Role::Allocator));
        let frame = frame.filter(|_| matches!(seen.activity, Activity::AllocatorLock | Activity::Allocating))?;
        let (knowledge, function) = (self.table.knowledge, frame.label());
        let module = knowledge.module(&frame.frame);
        let owner = match (frame.frame.module.as_deref().map(base_name), module.library.as_deref()) {
            _ if module.roles.has(Role::Runtime) => return None,
            (Some(file), Some(library)) if !module.roles.has(Role::Library) => format!("{library} ({file})"),
            (Some(file), _) => file.into(),
            (None, _) => frame.meaning.library.as_deref().filter(|library| !library.starts_with("the C"))?.into(),
        };
        Some(format!("This {function} is not the C library's: it belongs to the allocator of {owner}."))
    }

    fn crash(&self, seen: &Seen, lead: &Lead) -> Option<String> {
        let mut frames = self.table.frames(seen.stack);
        let signal = frames.find(|frame| frame.is_signal()).filter(|_| lead.activity != Activity::CrashHandler)?;
        let name = signal.frame.signal.map_or("a signal".into(), signal_name);
        let interrupted = frames.find(|frame| frame.name.is_some())?;
        Some(format!("It is running a handler for {name}, which interrupted it in {}.", interrupted.located()))
    }

    fn wait(&self, seen: &Seen) -> Option<String> {
        let wait = seen.thread.wait.as_ref()?.object();
        let descriptor = |fd: u32| match fd {
            0 => "standard input".into(),
            1 => "standard output".into(),
            2 => "standard error".into(),
            _ => format!("descriptor {fd}"),
        };
        if matches!(
            seen.activity,
            Activity::Exchange(_)
                | Activity::LoaderWait
                | Activity::CrashHandler
                | Activity::Stopped
                | Activity::Reclaim
                | Activity::CoreDump
        ) {
            return None;
        }
        Some(match wait {
            Wait::Sleep { requested_ms: Some(ms) } if seen.activity == Activity::Sleep => {
                format!("It asked to sleep for {}.", span(*ms))
            }
            Wait::Pipe { fd, peers, .. } => {
                let end = match peers.iter().find(|&&pid| pid != self.viewed.process.pid) {
                    Some(&pid) => format!("held by {}", self.process(pid)),
                    None if peers.is_empty() => "outside the job".into(),
                    None => "held by no other process".into(),
                };
                format!("Its {} is a pipe whose other end is {end}.", descriptor(*fd))
            }
            Wait::Terminal { fd, .. } => format!("Its {} is a terminal.", descriptor(*fd)),
            Wait::Socket { .. } if seen.activity == Activity::Sleep => return None,
            Wait::Socket { peer_pid: Some(pid), .. } => {
                format!("The socket's other end is held by {}.", self.process(*pid))
            }
            Wait::Socket { peer: Some(peer), listening: false, .. } => format!("The socket's peer is {peer}."),
            Wait::FileLock { path, holder: Some(pid) } => {
                format!("The lock on {path} is held by {}.", self.process(*pid))
            }
            Wait::FileLock { path, holder: None } => {
                format!("The lock on {path} is held by another user, or on another node.")
            }
            Wait::File { path, mount, .. } => {
                let file = path.as_deref().unwrap_or("a file");
                match mount {
                    Some(mount) => {
                        format!("It waits for {file}, on {} ({} from {}).", mount.point, mount.filesystem, mount.source)
                    }
                    None => format!("It waits for {}.", path.as_ref()?),
                }
            }
            _ => return None,
        })
    }

    fn kernel(&self, seen: &Seen, lead: &Lead) -> Option<String> {
        let reading = self.table.reading(seen.stack);
        let worth_telling = lead.activity.is_in_kernel() && reading.kernel_frames > 0;
        let frames =
            self.table.frames(seen.stack).take(reading.kernel_frames).filter(|frame| !frame.has(Role::Runtime));
        let names: Vec<String> = frames.take(5).map(|frame| frame.label()).collect();
        (worth_telling && !names.is_empty()).then(|| format!("In the kernel it is in {}.", names.join(" < ")))
    }

    fn idle_threads(&self, lead: &Lead) -> Option<String> {
        let mut kinds: BTreeMap<String, u64> = BTreeMap::new();
        for (_, seen) in
            self.viewed.threads.iter().enumerate().filter(|&(index, _)| self.viewed.is_idle(index, Some(lead)))
        {
            let frames = self.table.frames(seen.stack);
            let known = frames.clone().find(|frame| frame.has(Role::Idle) || frame.has(Role::Helper));
            let pool =
                frames.clone().find(|frame| frame.has(Role::Pool)).and_then(|frame| frame.meaning.library.as_deref());
            let named = known.or(self.table.frame(seen.stack, |reading| reading.site.or(reading.call)));
            let unnamed_library = frames
                .clone()
                .rfind(|frame| frame.name.is_none() && !frame.has(Role::Runtime))
                .filter(|_| known.is_none());
            let module = unnamed_library.and_then(|frame| Some(base_name(frame.frame.module.as_deref()?).to_owned()));
            let kind =
                pool.map(|library| format!("the {library} pool")).or(module).or(named.map(|frame| frame.label()));
            *kinds.entry(kind.unwrap_or_else(|| "a wait".into())).or_default() += 1;
        }
        let total: u64 = kinds.values().sum();
        let mut kinds: Vec<_> = kinds.into_iter().collect();
        kinds.sort_by_key(|&(_, threads)| std::cmp::Reverse(threads));
        let parts = kinds
            .iter()
            .map(|(kind, threads)| if total == 1 { format!("in {kind}") } else { format!("{threads} in {kind}") });
        let verb = if total == 1 { "is" } else { "are" };
        (total > 0)
            .then(|| format!("{} {verb} idle, and not the cause: {}.", count(total, "other thread"), list(parts, 3)))
    }
}
