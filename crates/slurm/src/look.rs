//! Takes a snapshot of a job on this node: the capture, and what the watcher and the node add to it.

use crate::job::WatchedJob;
use crate::output::Seen;
use crate::runtime::{self, Runtime};
use crate::{budget, kernel_log, log_error};
use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};
use whyhung_capture::{Captured, Kill, MemoryCgroup, Request, Target, Tripwire, TripwirePost};
use whyhung_settings::Settings;
use whyhung_snapshot::{EndedTask, Gap, Snapshot, Thread, Tick, Time, Trigger, Wait};
use whyhung_worker::{Options, Worker};

/// Every node holds its kill this long, since one node's deaths reach the others in milliseconds.
const SHORTEST_HOLD: Duration = Duration::from_millis(300);
/// How long a capture may take once it has its share of the node.
const NAMING_LIMIT: Duration = Duration::from_secs(10);

/// All that is known when a look begins.
#[derive(Clone, Debug)]
pub struct Case {
    pub settings: Settings,
    pub runtime: Runtime,
    pub job: WatchedJob,
    /// The slurmstepd of each step.
    pub daemons: Vec<u32>,
    /// The steps that may be looked at. Once the job has been killed, whatever is left of it may be.
    pub steps: Option<Vec<String>>,
    /// The watcher keeps these from one look to the next, and a look posts the new set back to it.
    pub tripwires: Vec<Tripwire>,
    pub tripwire_post: Option<Rc<TripwirePost>>,
    /// In these two, `at_ms` is the time since 1970.
    pub ended: Vec<EndedTask>,
    pub history: Vec<Tick>,
    pub output_seen: Option<Seen>,
    /// cgroup v1 forgets a step's kills with the step.
    pub oom_kills: u64,
    pub event: u32,
}

#[derive(Clone, Debug)]
pub struct Manner {
    pub trigger: Trigger,
    pub hold_until: Instant,
    pub kill: Option<Kill>,
    pub samples: u32,
    pub lines: bool,
    pub may_stop: bool,
}

impl Manner {
    /// For a job that runs on, and that nothing holds up meanwhile.
    pub fn unhurried(trigger: Trigger) -> Self {
        let hold_until = Instant::now() + Duration::from_secs(3);
        Self { trigger, hold_until, kill: None, samples: 3, lines: true, may_stop: false }
    }
}

impl Case {
    pub fn new(settings: Settings, runtime: Runtime, job: WatchedJob) -> Self {
        Self {
            settings,
            runtime,
            job,
            daemons: vec![],
            steps: None,
            tripwires: vec![],
            tripwire_post: None,
            ended: vec![],
            history: vec![],
            output_seen: None,
            oom_kills: 0,
            event: 0,
        }
    }

    /// A snapshot that has only the job's facts.
    pub fn blank(&self, trigger: Trigger, taken: Time) -> Snapshot {
        let (job, node) = (self.job.describe(taken), self.job.allocation.node.clone());
        Snapshot { job, node, trigger, event: self.event, taken: Some(taken), ..Snapshot::default() }
    }

    /// Calls `release` once the job's processes may die.
    pub fn look(&self, manner: Manner, release: impl FnOnce()) -> Snapshot {
        let start = Instant::now();
        let holding = manner.kill.as_ref().and_then(|_| budget::holding_kill());
        let since = self.job.log_start.unwrap_or(u64::MAX);
        let log = Worker::spawn(Options::default(), |log| {
            log.send(&kernel_log::events(since, self.job.cgroups.memory.as_deref()).map_err(|error| error.to_string()))
        });
        let output = self.job.output.as_ref().zip(self.output_seen.as_ref());
        let written = output
            .and_then(|(output, before)| self.job.start_as_user(|| output.last_written(before, &self.history)).ok());

        let mut share = None;
        let (earlier, tripwires) = (self.runtime.read(runtime::LOOK), self.tripwires.clone());
        let mut captured = whyhung_capture::capture(Request { earlier, tripwires, ..self.request(&manner) }, || {
            if manner.kill.is_some() {
                std::thread::sleep(
                    manner.hold_until.min(start + SHORTEST_HOLD).saturating_duration_since(Instant::now()),
                );
            }
            release();
            drop(holding);
            share = budget::await_share();
        });
        drop(share);
        if manner.kill.is_none() {
            self.watch_calls(&mut captured);
        }
        let _ = self.runtime.write(runtime::LOOK, &captured.look);

        let mut snapshot = captured.snapshot;
        let taken = snapshot.taken.unwrap_or_else(Time::now);
        let Snapshot { job, node, trigger, event, .. } = self.blank(manner.trigger, taken);
        snapshot = Snapshot { job, node, trigger, event, taken: Some(taken), ..snapshot };
        self.add_past(&mut snapshot, taken);
        // On a busy node slurmstepd often waits a moment for a kernel lock, which says nothing about the job.
        let waits_for_file =
            |thread: &Thread| matches!(thread.wait, Some(Wait::File { .. })) && thread.blocked_ms >= Some(1000);
        snapshot.processes.retain(|process| {
            !process.daemon || trigger == Trigger::StuckKill || process.threads.iter().any(waits_for_file)
        });
        let soon = Instant::now() + Duration::from_millis(300);
        let written = written.and_then(|mut worker| worker.receive(soon).ok()).flatten();
        snapshot.output_quiet_s = written.map(|written| taken.since(written).as_secs());
        match log.and_then(|mut worker| worker.receive(soon)).map_err(|error| error.to_string()).flatten() {
            Ok(events) => snapshot.kernel_events = kernel_log::for_owner(events, &snapshot),
            Err(why) => snapshot.gaps.push(Gap::new("the kernel's log", why)),
        }
        if snapshot.processes.is_empty() && !snapshot.gaps.is_empty() && manner.kill.is_some() {
            log_error(self.job.label(), "no process was captured", &snapshot.gaps[0].why);
        }
        snapshot
    }

    /// Lets the next look measure whether the threads that spin in a call have left it.
    fn watch_calls(&self, captured: &mut Captured) {
        let Some(post) = &self.tripwire_post else { return };
        let choose = || Ok(whyhung_report::calls_to_watch(&captured.snapshot));
        let calls = self.job.as_user(NAMING_LIMIT, choose).unwrap_or_default();
        captured.watch_calls(&calls, self.request(&Manner::unhurried(Trigger::Manual)));
        post.send(&captured.tripwires);
    }

    fn request(&self, manner: &Manner) -> Request {
        let cgroups = &self.job.cgroups;
        let targets = match &cgroups.processes {
            Some(dir) => vec![Target::Cgroup(dir.clone())],
            None => self.daemons.iter().map(|&root| Target::Tree { root, include_root: false }).collect(),
        };
        Request {
            user: Some(self.job.user.clone()),
            // A step that has `--whyhung=off` has not told us of its own.
            daemons: self
                .daemons
                .iter()
                .copied()
                .chain(self.job.members().daemons)
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect(),
            memory_cgroup: cgroups.memory.clone().map(|directory| MemoryCgroup { directory, shared: false }),
            samples: manner.samples,
            lines: manner.lines,
            only_steps: self.steps.clone(),
            kill: manner.kill.clone(),
            may_stop: manner.may_stop,
            hold_until: manner.hold_until,
            deadline: manner.hold_until + budget::QUEUE_LIMIT + NAMING_LIMIT,
            ..Request::new(targets)
        }
    }

    fn add_past(&self, snapshot: &mut Snapshot, taken: Time) {
        snapshot.history = self.history.iter().map(|tick| Tick { at_ms: tick.at_ms - taken.0, ..*tick }).collect();
        let ended =
            self.ended.iter().map(|task| EndedTask { at_ms: task.at_ms.map(|at| at - taken.0), ..task.clone() });
        snapshot.ended.extend(ended);
        if self.oom_kills > 0 {
            let memory = snapshot.memory.get_or_insert_default();
            memory.oom_kills = memory.oom_kills.max(Some(self.oom_kills));
        }
        // Slurm's notice of the kill is not the job's doing.
        let is_output =
            |path: &str| self.job.output.iter().flat_map(|output| output.files()).any(|file| file == Path::new(path));
        for file in
            snapshot.processes.iter_mut().flat_map(|process| &mut process.files).filter(|file| is_output(&file.path))
        {
            file.modified_ago_s = None;
        }
    }
}
