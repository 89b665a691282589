//! Reading one process once, safest files first.

use super::pool::Watch;
use super::thread::{Reader, Seen, inner_id};
use super::{Round, Shared, access, stat, stop};
use crate::kernel_file::{Directory, number, value};
use crate::maps::Maps;
use crate::message::{Image, Interpreter, ProcessSample, Sampled, ThreadImage, Waits, gap};
use crate::{MAX_THREADS, cgroup, channel, facts, lock, python};
use nix::errno::Errno;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use whyhung_snapshot::{Ending, Gap, Process, State};

/// How long a running thread may take to stop. It has to get a CPU first.
const STOP_LIMIT: Duration = Duration::from_millis(700);
/// A process's threads share this much for the copies of their stacks, within the bounds for one.
const COPY_BYTES: u64 = 16 << 20;
const COPY_BOUNDS: (u64, u64) = (8 << 10, 128 << 10);

/// A read that can block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    Cgroup,
    Stat,
    Syscall,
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

pub struct Tracked {
    pub pid: u32,
    daemon: bool,
    /// Only what the kernel says of its threads is wanted.
    brief: bool,
    reach: Reach,
    skip_cgroup: bool,
    /// A read that blocks keeps this locked, so the process then gets a new `Tracked`.
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    started: Option<u64>,
    step: Option<Option<String>>,
    memory: Option<OpenMemory>,
    threads: HashMap<u32, Seen>,
}

struct OpenMemory {
    file: Arc<File>,
    maps: Maps,
    /// While this stays the same, so does the map, as far as stacks and code go.
    outline: String,
}

impl Tracked {
    pub fn new(pid: u32, daemon: bool, user_stacks: bool) -> Self {
        let brief = daemon || !user_stacks;
        let reach = if brief { Reach::Kernel } else { Reach::Memory };
        Self { pid, daemon, brief, reach, skip_cgroup: false, known: Mutex::default() }
    }

    /// Records a read that blocked, and returns the process as it can still be read.
    pub fn give_up(&self, read: Read, shared: &Shared) -> Option<Self> {
        let (reach, what, why) = match read {
            Read::Cgroup => (self.reach, "the step", "reading its cgroup blocked"),
            Read::Memory => (Reach::Kernel, "memory and stacks", "the read blocked, as it does behind mmap_lock"),
            Read::Syscall => (Reach::Stat, "system calls and stacks", "the read blocked, as it does during execve"),
            Read::Stat => (Reach::Status, "system calls and stacks", "the read blocked, as it does during execve"),
        };
        shared.supervisor.send(&Sampled::Gap(Gap { blocked: true, ..gap(self.pid, what, why) }));
        let skip_cgroup = self.skip_cgroup || read == Read::Cgroup;
        let next = Self { reach, skip_cgroup, known: Mutex::default(), ..*self };
        (reach < self.reach || skip_cgroup != self.skip_cgroup).then_some(next)
    }

    /// A process that has gone is no error.
    pub fn sample(&self, shared: &Shared, round: &Round, watch: &Watch) {
        if let Ok(mut known) = self.known.try_lock() {
            self.read(&mut known, shared, round, watch);
        }
    }

    fn read(&self, known: &mut Known, shared: &Shared, round: &Round, watch: &Watch) -> Option<()> {
        let report = |what: &str, why: &str| shared.supervisor.send(&Sampled::Gap(gap(self.pid, what, why)));
        let main = Directory::of_process(self.pid).ok()?;
        let main_status = main.text("status").ok().filter(|status| number(status, "Tgid") == Some(self.pid))?;
        let mut tids = main.numbers_in("task");
        let is_zombie = value(&main_status, "State").and_then(stat::state) == Some(State::Zombie);
        let live_tid = tids.iter().copied().find(|tid| is_zombie && *tid != self.pid).unwrap_or(self.pid);
        let live = Directory::of_process(live_tid).ok()?;
        let status = if live_tid == self.pid { main_status.clone() } else { live.text("status").ok()? };
        let for_anyone = self.daemon || self.brief && shared.plan.request.user.is_none();
        let may_show = |status: &str| for_anyone || access::belongs_to(shared.owner, &live, status);
        if !may_show(&status) {
            // One that has just ended fails the test too.
            if !access::is_schedulers(&status, &shared.plan.request.daemons)
                && live.text("status").is_ok_and(|status| !may_show(&status))
            {
                report("a process", "it belongs to another user, is setuid, or has asked not to be debugged");
            }
            return None;
        }

        let mut sample = self.describe(known, &main, &main_status, &status, watch)?;
        sample.round = round.number;
        sample.process.ending = sample.process.ending.filter(|_| is_zombie && live_tid == self.pid);
        let mut new_maps = false;
        if self.reach == Reach::Memory {
            match open_memory(known, &live, &status, watch) {
                Ok(renewed) => new_maps = renewed,
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && value(&status, "VmSize").is_some() => {
                    report("stacks", &access::yama_obstacle().unwrap_or_else(|| error.to_string()));
                }
                Err(_) => {}
            }
        }
        let room = MAX_THREADS.saturating_sub(shared.threads.fetch_add(tids.len(), Ordering::Relaxed)).max(1);
        if tids.len() > room {
            report("some threads", &format!("only {MAX_THREADS} are read on one node"));
            tids.truncate(room);
        }
        let mut reader = Reader {
            threads: main.child("task").ok()?,
            watch,
            reach: self.reach,
            namespaced: sample.inner_pid != self.pid,
            memory: known.memory.as_ref().map(|memory| (&*memory.file, &memory.maps)),
            copy_limit: (COPY_BYTES / tids.len().max(1) as u64).clamp(COPY_BOUNDS.0, COPY_BOUNDS.1),
            bytes: Vec::new(),
        };
        let mut before = std::mem::take(&mut known.threads);
        let mut threads: Vec<(Seen, ThreadImage)> = Vec::with_capacity(tids.len());
        for tid in tids {
            let before = before.remove(&tid);
            threads.extend(reader.read(tid, before));
        }
        if reader.memory.is_some() && !watch.given_up() && !shared.over.load(Ordering::Relaxed) {
            let deadline = shared.plan.request.hold_until.min(Instant::now() + STOP_LIMIT);
            for why in stop_some(&mut reader, &mut threads, round, deadline, sample.process.tracer) {
                report("the stack of a running thread", &why);
            }
        }
        // It may have run a setuid program meanwhile.
        if watch.given_up() || !live.text("status").is_ok_and(|status| may_show(&status)) {
            known.memory = None;
            return None;
        }
        let bytes = reader.bytes;
        let (seen, images): (Vec<_>, _) = threads.into_iter().unzip();
        add_threads(&mut sample, &seen);
        lock(&shared.cpus).extend(sample.threads.iter().filter_map(|thread| Some(thread.last_ran?.0)));
        known.threads = seen.into_iter().map(|seen| (seen.sample.tid, seen)).collect();
        let (step, readable) = (sample.process.step.clone(), known.memory.is_some());
        let image =
            Image { pid: self.pid, live_tid, round: round.number, step, readable, threads: images, ..Image::default() };
        let handles =
            known.memory.as_ref().filter(|_| new_maps).map(|memory| handles(shared, &live, &memory.maps, watch));
        if watch.given_up() {
            return None;
        }
        shared.supervisor.send(&Sampled::Process(Box::new(sample)));
        if self.brief {
            shared.supervisor.send(&Sampled::Waits(file_waits(&live, &image, watch)));
        } else if self.reach > Reach::Status {
            hand_over(shared, image, bytes, known.memory.as_ref(), handles);
        }
        Some(())
    }

    fn describe(
        &self,
        known: &mut Known,
        main: &Directory,
        main_status: &str,
        status: &str,
        watch: &Watch,
    ) -> Option<ProcessSample> {
        const SIGKILL_BIT: u64 = 1 << (libc::SIGKILL - 1);
        let stat = match self.reach {
            Reach::Status => None,
            _ => Some(stat::parse(&watch.during(Read::Stat, || main.head("stat")).ok()?)?),
        };
        let started = stat.as_ref().map(|stat| stat.started);
        if *known.started.get_or_insert(started.unwrap_or(0)) != started.unwrap_or(0) {
            return None;
        }
        let io = (self.reach >= Reach::Kernel).then(|| watch.during(Read::Syscall, || main.head("io").ok())).flatten();
        let step = known.step.get_or_insert_with(|| {
            let memberships = (!self.skip_cgroup).then(|| watch.during(Read::Cgroup, || main.text("cgroup").ok()));
            cgroup::step(&memberships??)
        });
        let killed = |key| {
            value(status, key)
                .and_then(|set| u64::from_str_radix(set, 16).ok())
                .is_some_and(|set| set & SIGKILL_BIT != 0)
        };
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
            ..ProcessSample::default()
        })
    }
}

/// Returns whether the handle and the map are new. Both go stale when the process runs another program.
fn open_memory(known: &mut Known, live: &Directory, status: &str, watch: &Watch) -> io::Result<bool> {
    let outline: String = ["Name", "VmSize", "VmLib", "VmExe"].iter().filter_map(|key| value(status, key)).collect();
    if known.memory.as_ref().is_some_and(|memory| memory.outline == outline) {
        return Ok(false);
    }
    known.memory = None;
    let file = Arc::new(watch.during(Read::Memory, || live.file("mem"))?);
    let maps = Maps::parse(watch.during(Read::Memory, || live.bytes("maps", u64::MAX))?);
    known.memory = (!maps.mappings.is_empty()).then_some(OpenMemory { file, maps, outline });
    Ok(known.memory.is_some())
}

/// Stops the running threads, and the blocked ones that the round names. Returns why some did not stop.
fn stop_some(
    reader: &mut Reader<'_>,
    threads: &mut [(Seen, ThreadImage)],
    round: &Round,
    deadline: Instant,
    tracer: Option<u32>,
) -> Vec<String> {
    let wanted = |seen: &Seen| match seen.sample.state {
        Some(State::Running) => true,
        Some(State::Sleeping) => round.to_stop.contains(&seen.sample.tid),
        _ => false,
    };
    let indexes: HashMap<u32, usize> = (threads.iter().enumerate())
        .filter(|(_, (seen, _))| wanted(seen) && !seen.unstoppable)
        .map(|(index, (seen, _))| (seen.sample.tid, index))
        .collect();
    let mut failures = Vec::new();
    stop::each(&indexes.keys().copied().collect::<Vec<_>>(), deadline, |tid, outcome| {
        let (seen, image) = &mut threads[indexes[&tid]];
        let was_running = seen.sample.state == Some(State::Running);
        match outcome {
            Ok(stopped) => {
                image.registers = Some(stopped.registers);
                image.stack = reader.copy_stack(whyhung_unwind::Registers::all(stopped.registers).sp());
                if was_running {
                    seen.sample.syscall = stopped.syscall;
                }
            }
            Err(_) if !was_running => {}
            Err(error) => {
                // It may have blocked or ended since it was seen running.
                let Some((again, its_image)) = reader.read(tid, Some(seen.clone())) else { return };
                (*seen, *image) = (again, its_image);
                if seen.sample.state == Some(State::Running) && error != Errno::ESRCH {
                    seen.unstoppable = true;
                    seen.kernel_stack =
                        reader.threads.child(&tid.to_string()).ok().and_then(|files| reader.kernel_stack(&files));
                    failures.push(match (error, tracer) {
                        (Errno::ETIMEDOUT, _) => {
                            "it did not stop in time: it is busy in the kernel, or got no CPU".to_owned()
                        }
                        (_, Some(tracer)) => format!("process {tracer} is debugging it"),
                        (error, None) => format!("it cannot be stopped: {}", error.desc()),
                    });
                }
            }
        }
    });
    failures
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

/// For a process that the analyst does not get. All that is read of its memory is a path.
fn file_waits(live: &Directory, image: &Image, watch: &Watch) -> Waits {
    let in_a_call = image.threads.iter().any(|thread| thread.entry.is_some());
    let memory = in_a_call.then(|| watch.during(Read::Syscall, || live.file("mem").ok())).flatten().map(Arc::new);
    facts::file_waits(&facts::Subject { image, bytes: &[], memory: memory.as_ref(), maps: None })
}

type Handles = (Option<OwnedFd>, Vec<(crate::maps::FileId, OwnedFd)>);

/// The process's root, and its code files that the analyst lacks. A handle outlives the process and its mounts.
fn handles(shared: &Shared, live: &Directory, maps: &Maps, watch: &Watch) -> Handles {
    let mut wanted: Vec<_> = {
        let sent = lock(&shared.analyst);
        maps.code_files().filter(|mapping| !sent.contains(&mapping.file)).collect()
    };
    wanted.dedup_by_key(|mapping| mapping.file);
    let privileged = nix::unistd::geteuid().is_root();
    let files = wanted.into_iter().filter_map(|mapping| {
        let mapped = || live.handle(&format!("map_files/{:x}-{:x}", mapping.start, mapping.end)).ok();
        // Anyone else finds files by their paths, which a deleted program has lost.
        let is_program = || {
            live.link("exe").is_ok_and(|exe| {
                exe.as_os_str().as_encoded_bytes().starts_with(maps.path(mapping).as_os_str().as_encoded_bytes())
            })
        };
        let program = || (maps.is_deleted(mapping) && is_program()).then(|| live.handle("exe").ok()).flatten();
        Some((mapping.file, watch.during(Read::Memory, || privileged.then(mapped).flatten().or_else(program))?))
    });
    let files = files.collect();
    (watch.during(Read::Stat, || live.handle("root").ok()), files)
}

fn hand_over(
    shared: &Shared,
    mut image: Image,
    mut bytes: Vec<u8>,
    memory: Option<&OpenMemory>,
    handles: Option<Handles>,
) {
    if let Some(memory) = memory
        && image.threads.iter().any(|thread| !thread.unmoved)
        && let Some(code) = python::interpreter_in(&memory.maps)
    {
        let tids = image.threads.iter().map(|thread| (thread.inner_tid, thread.tid)).collect();
        let Image { pid, live_tid, round, .. } = image;
        let interpreter = Interpreter { pid, live_tid, round, file: code.file, address: code.start, tids };
        let _turn = lock(&shared.python);
        let _ = channel::send(&shared.plan.to_python, &interpreter, &[], &[memory.file.as_raw_fd()]);
    }
    let mut fds = Vec::new();
    if let (Some(memory), Some((root, files))) = (memory, &handles) {
        image.maps = Some(bytes.len()..bytes.len() + memory.maps.text.len());
        bytes.extend_from_slice(&memory.maps.text);
        fds.push(memory.file.as_raw_fd());
        if let Some(root) = root {
            image.files = files.iter().map(|(id, _)| *id).collect();
            fds.extend([root].into_iter().chain(files.iter().map(|(_, file)| file)).map(AsRawFd::as_raw_fd));
        }
    }
    let mut sent = lock(&shared.analyst);
    let _ = channel::send(&shared.plan.to_analyst, &image, &bytes, &fds);
    sent.extend(image.files);
}
