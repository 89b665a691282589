//! Reading one process once, safest files first.

use super::allowance::{self, Loan};
use super::pass::Pass;
use super::pool::{LeftBehind, Watch};
use super::thread::{Copies, Reader, Seen, inner_id};
use super::{Round, Shared, access, handover, signals, stat};
use crate::kernel_file::{Directory, number, value};
use crate::limits::MAX_THREADS;
use crate::maps::Maps;
use crate::message::{Image, LastRan, ProcessSample, Sampled, gap};
use crate::{cgroup, lock};
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use whyhung_snapshot::{Ending, Gap, Process, State};

/// A read that can block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    Cgroup,
    Stat,
    Syscall,
    /// To open `mem` takes the lock that `execve` holds, and not `mmap_lock`.
    MemoryHandle,
    Memory,
}

/// How much of a process is read. Each level needs one more of its locks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Status,
    Stat,
    Kernel,
    Memory,
}

impl Reach {
    fn whole(brief: bool) -> Self {
        if brief { Self::Kernel } else { Self::Memory }
    }
}

pub struct Tracked {
    pub pid: u32,
    daemon: bool,
    /// Only what the kernel says of its threads is wanted.
    brief: bool,
    reach: Reach,
    skip_cgroup: bool,
    skip_memory_handle: bool,
    /// The reads that were given up on.
    blocked: Vec<(Gap, LeftBehind)>,
    /// Its samples count from this round.
    first_round: u32,
    /// A read that blocks keeps this locked, so the process then gets a new `Tracked`.
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    started: Option<u64>,
    step: Option<Option<String>>,
    memory: Option<OpenMemory>,
    threads: HashMap<u32, Seen>,
    /// The ids that the threads have in their own namespace.
    inner_tids: HashMap<u32, u32>,
}

pub struct OpenMemory {
    pub file: Arc<File>,
    pub maps: Maps,
    /// While this stays the same, so does the map, as far as stacks and code go.
    outline: String,
    _loan: Loan,
}

impl Tracked {
    pub fn new(pid: u32, daemon: bool, user_stacks: bool) -> Self {
        let brief = daemon || !user_stacks;
        let reach = Reach::whole(brief);
        Self {
            pid,
            daemon,
            brief,
            reach,
            skip_cgroup: false,
            skip_memory_handle: false,
            blocked: Vec::new(),
            first_round: 0,
            known: Mutex::default(),
        }
    }

    /// The process as it can still be read, now that `read` has blocked.
    pub fn give_up(&self, read: Read, thread: LeftBehind) -> Self {
        let (reach, what, why) = match read {
            Read::Cgroup => (self.reach, "the step", "reading its cgroup blocked"),
            Read::Memory => (Reach::Kernel, Gap::MEMORY_AND_STACKS, "the read blocked, as it does behind mmap_lock"),
            Read::MemoryHandle => (Reach::Kernel, "memory", "the read blocked, as it does during execve"),
            Read::Syscall => (Reach::Stat, "system calls and stacks", "the read blocked, as it does during execve"),
            Read::Stat => (Reach::Status, "system calls and stacks", "the read blocked, as it does during execve"),
        };
        let mut blocked = self.blocked.clone();
        blocked.push((Gap { blocked: true, ..gap(self.pid, what, why) }, thread));
        let skip_cgroup = self.skip_cgroup || read == Read::Cgroup;
        let skip_memory_handle = self.skip_memory_handle || read == Read::MemoryHandle;
        Self { reach, skip_cgroup, skip_memory_handle, blocked, known: Mutex::default(), ..*self }
    }

    /// The process to be read whole from this round on, if its blocked reads were only slow.
    pub fn recovered(&self, round: u32) -> Option<Self> {
        (self.is_blocked() && self.blocked.iter().all(|(_, thread)| thread.has_returned()))
            .then(|| Self { first_round: round, ..Self::new(self.pid, self.daemon, !self.brief) })
    }

    pub fn is_blocked(&self) -> bool {
        !self.blocked.is_empty()
    }

    /// Whether it has had fewer than `samples` whole ones before this round.
    pub fn lacks_samples(&self, round: u32, samples: u32) -> bool {
        self.is_blocked() || round - self.first_round < samples
    }

    /// A process that has gone is no error.
    pub fn sample(&self, shared: &Shared, round: &Round, watch: &Watch) {
        if let Ok(mut known) = self.known.try_lock() {
            // The analyst may have missed some of what was read, so the next round starts afresh.
            if self.read(&mut known, shared, round, watch).is_none() {
                *known = Known { started: known.started, ..Known::default() };
            }
        }
    }

    fn read(&self, known: &mut Known, shared: &Shared, round: &Round, watch: &Watch) -> Option<()> {
        let request = &shared.plan.request;
        let report = |what: &str, why: &str| shared.supervisor.send(&Sampled::Gap(gap(self.pid, what, why)));
        let main = Directory::of_process(self.pid).ok()?;
        let main_status = main.text("status").ok().filter(|status| number(status, "Tgid") == Some(self.pid))?;
        let mut tids = main.numbers_in("task");
        let is_zombie = value(&main_status, "State").and_then(stat::state) == Some(State::Zombie);
        let live_tid = tids.iter().copied().find(|tid| is_zombie && *tid != self.pid).unwrap_or(self.pid);
        let other_thread = if live_tid == self.pid { None } else { Some(Directory::of_process(live_tid).ok()?) };
        let live = other_thread.as_ref().unwrap_or(&main);
        let status = if live_tid == self.pid { main_status.clone() } else { live.text("status").ok()? };
        let for_anyone = self.daemon || self.brief && request.user.is_none();
        let may_show = |status: &str| for_anyone || access::belongs_to(shared.owner, live, status);
        if !may_show(&status) {
            // One that has just ended fails the test too.
            if !access::is_schedulers(&status, &request.daemons)
                && live.text("status").is_ok_and(|status| !may_show(&status))
            {
                report(Gap::PROCESS, "it belongs to another user, is setuid, or has asked not to be debugged");
            }
            return None;
        }

        let mut sample = self.describe(known, &main, &main_status, &status, request.compares(), watch)?;
        if let (false, Some(step), Some(watched)) = (self.daemon, &sample.process.step, &request.only_steps)
            && !watched.contains(step)
        {
            report(Gap::UNWATCHED_STEP, "the step is not watched, as with --whyhung=off");
            return None;
        }
        sample.round = round.number;
        sample.process.ending = sample.process.ending.filter(|_| is_zombie && live_tid == self.pid);
        let mut new_maps = false;
        if self.reach == Reach::Memory {
            match open_memory(known, shared, live, &status, watch) {
                Ok(renewed) => new_maps = renewed,
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && value(&status, "VmSize").is_some() => {
                    report(Gap::STACKS, &access::yama_obstacle().unwrap_or_else(|| error.to_string()));
                }
                Err(error) if error.kind() == io::ErrorKind::OutOfMemory => report(Gap::STACKS, allowance::SPENT),
                Err(_) => {}
            }
        }
        let room = MAX_THREADS.saturating_sub(shared.threads.fetch_add(tids.len(), Ordering::Relaxed)).max(1);
        if tids.len() > room {
            report(Gap::SOME_THREADS, &format!("only {MAX_THREADS} are read on one node"));
            tids.truncate(room);
        }
        let files = main.child("task").ok()?;
        let inner = |tid: u32| match (sample.inner_pid == self.pid, known.inner_tids.get(&tid)) {
            (true, _) => Some(tid),
            (false, Some(&inner)) => Some(inner),
            (false, None) => inner_id(&files.text(&format!("{tid}/status")).ok()?),
        };
        known.inner_tids = tids.iter().filter_map(|&tid| Some((tid, inner(tid)?))).collect();
        let Known { memory, threads: before, inner_tids, .. } = known;
        // A debugger needs the breakpoints more.
        if let Some(tripwires) = shared.plan.tripwires.as_ref().filter(|_| sample.process.tracer.is_none()) {
            tripwires.set_missing(&tids, watch);
        }
        // In any other process, a thread's call does not tell its state.
        let is_ordinary = memory.is_some()
            && matches!(value(&status, "State").and_then(stat::state), Some(State::Running | State::Sleeping))
            && !(sample.process.tracer.is_some() || sample.process.exiting || sample.process.dumping_core);
        let reader = Reader {
            threads: files,
            watch,
            reach: self.reach,
            memory: memory.as_ref().map(|memory| (&*memory.file, &memory.maps)),
            copy_limit: 0,
            copies: Copies::default(),
            clocks: is_ordinary.then(|| shared.clock_bounds()).flatten(),
        };
        let news = memory
            .as_ref()
            .filter(|_| new_maps)
            .map(|memory| (memory, handover::handles(shared, live, &memory.maps, watch)));
        let outline = Image {
            pid: self.pid,
            live_tid,
            round: round.number,
            step: sample.process.step.clone(),
            readable: memory.is_some(),
            tids: inner_tids.iter().map(|(&tid, &inner)| (inner, tid)).collect(),
            ..Image::default()
        };
        let pass = Pass {
            shared,
            round,
            reader,
            process: &sample.process,
            live,
            status: &status,
            // It may have run a setuid program meanwhile. That, or its exit, gives its files to root.
            may_still_show: &|| may_show(&status) || live.text("status").is_ok_and(|status| may_show(&status)),
            outline: &outline,
            news,
            brief: self.brief,
            may_open_memory: !self.skip_memory_handle,
        };
        let seen = pass.read(&tids, before)?;
        if let Some(memory) = memory.as_ref().filter(|_| seen.iter().any(|seen| !seen.sample.unmoved)) {
            handover::to_python(shared, &outline, memory);
        }
        add_threads(&mut sample, &seen);
        lock(&shared.cpus).extend(sample.threads.iter().filter_map(|thread| match thread.last_ran? {
            LastRan::OnCpu { cpu, .. } => Some(cpu),
            LastRan::By(_) => None,
        }));
        *before = seen.into_iter().map(|seen| (seen.sample.tid, seen)).collect();
        shared.supervisor.send(&Sampled::Process(Box::new(sample)));
        Some(())
    }

    fn describe(
        &self,
        known: &mut Known,
        main: &Directory,
        main_status: &str,
        status: &str,
        compares: bool,
        watch: &Watch,
    ) -> Option<ProcessSample> {
        let stat = match self.reach {
            Reach::Status => None,
            _ => Some(stat::parse(&watch.during(Read::Stat, || main.head("stat")).ok()?)?),
        };
        let started = stat.as_ref().map(|stat| stat.started);
        if *known.started.get_or_insert(started.unwrap_or(0)) != started.unwrap_or(0) {
            return None;
        }
        let io = (compares && self.reach >= Reach::Kernel)
            .then(|| watch.during(Read::Syscall, || main.head("io").ok()))
            .flatten();
        let step = known.step.get_or_insert_with(|| {
            let memberships = (!self.skip_cgroup).then(|| watch.during(Read::Cgroup, || main.text("cgroup").ok()));
            cgroup::step(&memberships??)
        });
        let killed = |key| signals::in_set(status, key, libc::SIGKILL);
        let is_zombie = |status| value(status, "State").and_then(stat::state) == Some(State::Zombie);
        let in_exit = if is_zombie(main_status) {
            value(status, "VmSize").is_none()
        } else {
            stat.as_ref().is_some_and(|stat| stat.in_exit)
        };
        let process = Process {
            pid: self.pid,
            parent: number(status, "PPid").filter(|parent| *parent != 0),
            name: stat.as_ref().map_or(value(main_status, "Name")?, |stat| &stat.name).to_owned(),
            step: step.clone(),
            daemon: self.daemon,
            rss_bytes: number::<u64>(status, "VmRSS").map(|kib| kib << 10),
            tracer: number(status, "TracerPid").filter(|tracer| *tracer != 0),
            exiting: !is_zombie(status) && (in_exit || killed("SigPnd") || killed("ShdPnd")),
            age_ms: started.and_then(stat::age_ms),
            has_terminal: stat.as_ref().is_some_and(|stat| stat.has_terminal),
            may_have_timer: signals::may_have_timer(status, main),
            dumping_core: number(status, "CoreDumping") == Some(1),
            ending: stat.as_ref().map(|stat| Ending::from_wait_status(stat.wait_status)),
            ..Process::default()
        };
        let io_bytes = io.and_then(|io| Some(number::<u64>(&io, "rchar")? + number::<u64>(&io, "wchar")?));
        Some(ProcessSample {
            process,
            inner_pid: inner_id(main_status)?,
            started,
            io_bytes,
            partial: self.reach < Reach::whole(self.brief),
            blocked: self.blocked.iter().map(|(gap, _)| gap.clone()).collect(),
            ..ProcessSample::default()
        })
    }
}

/// Returns whether the handle and the map are new. Both go stale when the process runs another program.
fn open_memory(known: &mut Known, shared: &Shared, live: &Directory, status: &str, watch: &Watch) -> io::Result<bool> {
    let outline: String = ["Name", "VmSize", "VmLib", "VmExe"].iter().filter_map(|key| value(status, key)).collect();
    if known.memory.as_ref().is_some_and(|memory| memory.outline == outline) {
        return Ok(false);
    }
    known.memory = None;
    let file = Arc::new(watch.during(Read::MemoryHandle, || live.file("mem"))?);
    let (text, _loan) = watch.during(Read::Memory, || shared.allowance.read(live.file("maps")?))?;
    let maps = Maps::parse(text);
    known.memory = (!maps.mappings.is_empty()).then_some(OpenMemory { file, maps, outline, _loan });
    Ok(known.memory.is_some())
}

fn add_threads(sample: &mut ProcessSample, threads: &[Seen]) {
    let mut indexes = HashMap::new();
    for seen in threads {
        let kernel_stack = seen.kernel_stack.as_ref().map(|text| {
            *indexes.entry(text).or_insert_with(|| {
                sample.kernel_stacks.push(text.clone());
                sample.kernel_stacks.len() - 1
            })
        });
        sample.threads.push(crate::message::ThreadSample { kernel_stack, ..seen.sample.clone() });
    }
}
