//! The worker that reads `/proc`, in a few rounds a moment apart.
//!
//! Under Yama it is a thread of the supervisor's, so every call that it makes must end on a fatal signal: it reads
//! memory through `mem` and never `process_vm_readv`, and opens the job's files with `O_PATH` only.

mod access;
mod allowance;
mod clock;
mod handover;
mod pass;
mod pool;
mod probe;
mod process;
mod running;
mod signals;
pub(crate) mod stat;
mod stop;
mod thread;
mod tripwires;

pub use access::owner_of;
pub use probe::try_sampling;

use crate::limits::{MAX_PROCESSES, SAMPLERS_BYTES};
use crate::maps::FileId;
use crate::message::Sampled;
use crate::shelf::Shelf;
use crate::{KILL_CAME_FIRST, Request, SAMPLE_INTERVAL, Target, TripwirePost, cgroup, lock, memory, tree};
use allowance::Allowance;
use process::Tracked;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::Read;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::{Duration, Instant};
use tripwires::Tripwires;
use whyhung_snapshot::Gap;
use whyhung_worker::Sender;

pub struct Plan {
    request: Request,
    supervisor: u32,
    /// The supervisor's other children that are not the job's.
    workers: Vec<u32>,
    to_analyst: UnixStream,
    to_python: UnixStream,
    shelf: Option<Arc<Shelf>>,
    tripwires: Option<Tripwires>,
}

impl Plan {
    pub fn new(
        request: &Request,
        to_analyst: UnixStream,
        to_python: UnixStream,
        shelf: Option<Arc<Shelf>>,
        post: Option<Arc<TripwirePost>>,
    ) -> Self {
        let tripwires = request.earlier.as_ref().zip(post).map(|(look, post)| Tripwires::new(look, request, post));
        let request = Request {
            targets: request.targets.clone(),
            user: request.user.clone(),
            daemons: request.daemons.clone(),
            memory_cgroup: request.memory_cgroup.clone(),
            only_steps: request.only_steps.clone(),
            kill: request.kill.clone(),
            earlier: None,
            tripwires: Vec::new(),
            cancel: None,
            ..*request
        };
        let (supervisor, workers) = (std::process::id(), whyhung_worker::workers());
        Self { request, supervisor, workers, to_analyst, to_python, shelf, tripwires }
    }

    fn processes(&self) -> Vec<u32> {
        let ours = |pid: u32| pid == self.supervisor || pid == std::process::id() || self.workers.contains(&pid);
        let mut found = BTreeSet::new();
        for target in &self.request.targets {
            match target {
                Target::Pids(pids) => found.extend(pids),
                Target::Cgroup(directory) => found.extend(cgroup::pids(directory)),
                Target::Tree { root, include_root } => {
                    // A supervisor adopts its job's orphans, and shares a process group with strangers.
                    let tree = tree::members(*root, *root != self.supervisor, &ours);
                    found.extend(tree.into_iter().filter(|pid| *include_root || pid != root));
                }
            }
        }
        found.into_iter().filter(|pid| !ours(*pid) && !self.request.daemons.contains(pid)).collect()
    }

    /// Whether the job is the supervisor's own, and nobody but an ancestor may read its threads.
    pub fn needs_ancestor(&self) -> bool {
        let own = |target: &Target| matches!(target, Target::Tree { root, .. } if *root == self.supervisor);
        self.request.targets.iter().any(own) && access::only_ancestors_may_trace()
    }
}

/// What all of the sampler's threads share.
struct Shared {
    plan: Plan,
    /// Whose processes may be shown.
    owner: u32,
    supervisor: Sender<Sampled>,
    /// Held for the whole of a message. It lists the files that the analyst has a handle of.
    analyst: Mutex<HashSet<FileId>>,
    python: Mutex<()>,
    cpus: Mutex<BTreeSet<u32>>,
    clock_bounds: OnceLock<Option<clock::Bounds>>,
    /// Those of the processes that this round has come to.
    threads: AtomicUsize,
    allowance: Allowance,
    /// A read that was given up on may return later, and must then stop nothing.
    over: AtomicBool,
}

impl Shared {
    /// They are measured once the job has shown enough threads to repay a visit to every CPU.
    fn clock_bounds(&self) -> Option<clock::Bounds> {
        const THREADS_PER_CPU: usize = 4;
        static ENOUGH: LazyLock<usize> = LazyLock::new(|| (THREADS_PER_CPU * clock::Bounds::cost()).max(32));
        let is_large = self.threads.load(Ordering::Relaxed) >= *ENOUGH;
        *is_large.then(|| self.clock_bounds.get_or_init(clock::Bounds::measure))?
    }
}

/// One round of samples.
struct Round {
    number: u32,
    /// The blocked threads whose walks need a register that only a stop shows.
    to_stop: HashSet<u32>,
    /// From then on no running thread is waited for, and no process is read that an earlier round has seen.
    until: Instant,
}

pub fn run(plan: Plan, sender: &Sender<Sampled>) {
    crate::limits::allow_many_files();
    let shared = Arc::new(Shared {
        owner: plan.request.user.as_ref().map_or_else(|| nix::unistd::geteuid().as_raw(), |user| user.uid),
        plan,
        supervisor: sender.clone(),
        analyst: Mutex::default(),
        python: Mutex::default(),
        cpus: Mutex::default(),
        clock_bounds: OnceLock::new(),
        threads: AtomicUsize::new(0),
        allowance: Allowance::new(SAMPLERS_BYTES),
        over: AtomicBool::new(false),
    });
    let (plan, request) = (&shared.plan, &shared.plan.request);
    plan.tripwires.iter().for_each(Tripwires::drop_stale);
    let cgroup = request.memory_cgroup.as_ref().and_then(|wanted| match memory::Cgroup::open(&wanted.directory) {
        Ok(cgroup) => Some((cgroup, wanted.shared)),
        Err(error) => {
            if !wanted.shared {
                sender.send(&Sampled::Gap(Gap::new("memory figures", error)));
            }
            None
        }
    });
    let limit_hits = || cgroup.as_ref().and_then(|(cgroup, _)| cgroup.limit_hits());
    let hits_before = limit_hits();
    let mut tracked = HashMap::new();
    let mut took = Duration::ZERO;
    let retry_until = request.retry_until();
    for number in 0.. {
        let start = Instant::now();
        // What the analyst still has to do after the last round needs time too.
        let fits_another = |took| start + SAMPLE_INTERVAL.max(took) + 2 * took < request.hold_until;
        let last = number + 1 >= request.samples || !fits_another(took);
        let to_stop = if last && request.kill.is_some() { wanted_stops(&plan.to_analyst) } else { HashSet::new() };
        let for_analyst = (request.hold_until.saturating_duration_since(start) / 8).min(SAMPLE_INTERVAL);
        let until = request.hold_until - for_analyst;
        took = sample(&shared, Round { number, to_stop, until }, &mut tracked);
        if number == 0 && request.kill_has_begun() {
            sender.send(&Sampled::Gap(Gap::new(Gap::OVERTAKEN, KILL_CAME_FIRST)));
        }
        if let (0, Some((cgroup, is_shared))) = (number, &cgroup) {
            let (memory, gap) = cgroup.read(*is_shared);
            gap.map(Sampled::Gap)
                .into_iter()
                .chain([Sampled::Memory(memory)])
                .for_each(|message| sender.send(&message));
        }
        let next = (start + SAMPLE_INTERVAL).max(Instant::now());
        let goes_on = match number + 1 >= request.samples {
            true => {
                next < retry_until && tracked.values().any(|process| process.lacks_samples(number + 1, request.samples))
            }
            false => !last,
        };
        // Only a second sample tells a wait from work, so that round is begun even if it may have to break off.
        let needed = if number == 0 { took.min(SAMPLE_INTERVAL) } else { took };
        if !goes_on || next + needed >= request.hold_until {
            break;
        }
        std::thread::sleep(next.saturating_duration_since(Instant::now()));
    }
    shared.over.store(true, Ordering::Relaxed);
    if let Some(tripwires) = &plan.tripwires {
        sender.send(&Sampled::Returned(tripwires.hand_back()));
    }
    for socket in [&plan.to_analyst, &plan.to_python] {
        let _ = socket.shutdown(Shutdown::Both);
    }
    if let Some((before, after)) = hits_before.zip(limit_hits()) {
        sender.send(&Sampled::LimitHitsDuring(after.saturating_sub(before)));
    }
    sender.send(&Sampled::Released);
    let cpus = lock(&shared.cpus).iter().copied().collect();
    clock::measure(cpus, sender);
    sender.send(&Sampled::Finished);
}

/// Samples every process once, and returns how long that took, not counting reads that blocked. Rounds beyond those
/// that were asked for only make up for such reads.
fn sample(shared: &Arc<Shared>, round: Round, tracked: &mut HashMap<u32, Arc<Tracked>>) -> Duration {
    let (request, start) = (&shared.plan.request, Instant::now());
    let mut pids = shared.plan.processes();
    if pids.len() > MAX_PROCESSES {
        let why = format!("only {MAX_PROCESSES} of {} are read", pids.len());
        shared.supervisor.send(&Sampled::Gap(Gap::new(Gap::SOME_PROCESSES, why)));
        pids.truncate(MAX_PROCESSES);
    }
    let all = pids.into_iter().map(|pid| (pid, false)).chain(request.daemons.iter().map(|&pid| (pid, true)));
    let (mut before, mut batch) = (std::mem::take(tracked), Vec::new());
    for (pid, daemon) in all {
        let process = before.remove(&pid).unwrap_or_else(|| Arc::new(Tracked::new(pid, daemon, request.user_stacks)));
        let process = process.recovered(round.number).map_or(process, Arc::new);
        if round.number < request.samples
            || !process.is_blocked() && process.lacks_samples(round.number, request.samples)
        {
            batch.push(process.clone());
        }
        tracked.insert(pid, process);
    }
    shared.threads.store(0, Ordering::Relaxed);
    let (round, mut took) = (Arc::new(round), None);
    while !batch.is_empty() {
        let (for_pool, round) = (shared.clone(), round.clone());
        let outcome = pool::run(batch, request.deadline, move |process, watch| {
            if Instant::now() < round.until || process.lacks_samples(round.number, 1) {
                process.sample(&for_pool, &round, watch);
            }
        });
        took.get_or_insert(outcome.last_finished.saturating_duration_since(start));
        // Each is read again at once, without the files that share the lock that blocked.
        batch = outcome
            .blocked
            .into_iter()
            .map(|(process, read, thread)| Arc::new(process.give_up(read, thread)))
            .collect();
        tracked.extend(batch.iter().map(|process| (process.pid, process.clone())));
    }
    took.unwrap_or_default()
}

/// The threads whose walks lacked a register, as far as the analyst has come.
fn wanted_stops(mut analyst: &UnixStream) -> HashSet<u32> {
    let mut bytes = vec![0; 1 << 18];
    let waiting = whyhung_worker::readable(std::os::fd::AsFd::as_fd(analyst), Instant::now());
    let length = if waiting { analyst.read(&mut bytes).unwrap_or(0) } else { 0 };
    bytes[..length].as_chunks().0.iter().map(|tid| u32::from_ne_bytes(*tid)).collect()
}
