//! What the watcher does by the clock: the tick, the looks before a time limit, and early detection.

use super::Watcher;
use crate::look::Manner;
use crate::output::Seen;
use crate::review::Cause;
use crate::{runtime, stall};
use serde::{Serialize, de::DeserializeOwned};
use std::io::{PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};
use whyhung_capture::cgroup;
use whyhung_requeue::stall::{Backoff, OBSERVATION};
use whyhung_settings::{Settings, Stall};
use whyhung_snapshot::{Tick, Time, Trigger};
use whyhung_wire::Packet;
use whyhung_worker::Worker;

/// Ticks start this far apart and slow down to the site's interval, so that a short job has a history too.
const FIRST_TICK: Duration = Duration::from_secs(10);
const TICKS_KEPT: usize = 16;
/// The timer looks this long before the limit.
const TIMER_LEAD: Duration = Duration::from_secs(3);
/// How often the timer asks whether the limit has changed, once the job is past its first minute.
const TIMER_ASKS: Duration = Duration::from_secs(600);
/// A thread of slurmstepd that has not run for this long is blocked, not busy.
const BLOCKED: Duration = Duration::from_secs(3);

pub struct Schedule {
    pub gate_armed: bool,
    /// A step other than the extern one has joined.
    active: bool,
    started: Instant,
    interval: Duration,
    tick_at: Instant,
    output: Option<Worker<Option<Seen>>>,

    limit: Option<Time>,
    limit_asked: Option<Instant>,
    limit_answer: Option<Worker<Option<Time>>>,
    looked_early: bool,

    blocked: Vec<(String, String)>,
    blocked_check_at: Option<Instant>,
    blocked_backoff: Backoff,

    stall: Option<Stall>,
    stall_answer: Option<PipeReader>,
    stall_suspected: bool,
    stall_backoff: Backoff,
}

impl Schedule {
    pub fn new(settings: &Settings, limit: Option<Time>) -> Self {
        let now = Instant::now();
        Self {
            gate_armed: false,
            active: false,
            started: now,
            interval: settings.tick,
            tick_at: now + FIRST_TICK.min(settings.tick),
            output: None,
            limit,
            limit_asked: None,
            limit_answer: None,
            looked_early: false,
            blocked: Vec::new(),
            blocked_check_at: None,
            blocked_backoff: Backoff::reset(),
            stall: None,
            stall_answer: None,
            stall_suspected: false,
            stall_backoff: Backoff::reset(),
        }
    }

    pub fn learn(&mut self, settings: &Settings, step: &Packet, is_extern: bool) {
        self.active |= !is_extern;
        self.stall = settings.stall(step.get("whyhung-stall").or(self.stall));
        self.interval = self.stall.map_or(settings.tick, |stall| stall.after.min(settings.tick));
        self.tick_at = self.tick_at.min(Instant::now() + self.interval);
    }

    pub fn awaited(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let (output, limit) = (self.output.as_ref().map(AsFd::as_fd), self.limit_answer.as_ref().map(AsFd::as_fd));
        [output, limit, self.stall_answer.as_ref().map(AsFd::as_fd)].into_iter().flatten()
    }

    pub fn next(&self) -> Instant {
        [self.blocked_check_at, self.early_look_at(), self.timer_at()]
            .into_iter()
            .flatten()
            .fold(self.tick_at, Instant::min)
    }

    fn before_limit(&self, lead: Duration) -> Option<Instant> {
        Some(Instant::now() + self.limit.filter(|_| self.active)?.since(Time::now()).saturating_sub(lead))
    }

    fn early_look_at(&self) -> Option<Instant> {
        let at = self.before_limit(OBSERVATION + TIMER_LEAD).filter(|_| !self.looked_early)?;
        Some(at.max(self.started + FIRST_TICK))
    }

    /// When to check that the limit still stands, and then look. Past the limit that happens at each tick.
    fn timer_at(&self) -> Option<Instant> {
        let at = self.before_limit(TIMER_LEAD).filter(|_| !self.gate_armed && self.limit_answer.is_none())?;
        let limit_stood = self
            .limit_asked
            .filter(|asked| at <= *asked + TIMER_LEAD || self.is_past_limit() && asked.elapsed() < self.interval);
        Some(limit_stood.map_or(at, |asked| asked + self.interval))
    }

    pub fn is_past_limit(&self) -> bool {
        !self.gate_armed && self.limit.is_some_and(|limit| limit.since(Time::now()) <= TIMER_LEAD * 2)
    }
}

/// The worker's message if it has sent one. The worker is dropped, and reaped, once it has ended.
fn collect<T: Serialize + DeserializeOwned>(slot: &mut Option<Worker<T>>) -> Option<T> {
    match slot.as_mut()?.receive(Instant::now()) {
        Ok(message) => return Some(message),
        Err(whyhung_worker::Error::Late) => {}
        Err(_) => *slot = None,
    }
    None
}

impl Watcher {
    pub(super) fn keep_schedule(&mut self) {
        let due = |at: Option<Instant>| at.is_some_and(|at| at <= Instant::now());
        if let Some(seen) = collect(&mut self.schedule.output) {
            self.output_measured(seen);
        }
        if let Some(limit) = collect(&mut self.schedule.limit_answer) {
            self.limit_told(limit);
        }
        self.hear_stall_answer();
        if due(Some(self.schedule.tick_at)) {
            self.tick();
        }
        if due(self.schedule.blocked_check_at) {
            self.confirm_blocked_daemon();
        }
        if due(self.schedule.early_look_at()) {
            self.schedule.looked_early = true;
            if !self.end_was_seen() {
                self.errand(None, |case, _| drop(case.look(Manner::unhurried(Trigger::Deadline), || ())));
            }
        }
        if due(self.schedule.timer_at()) {
            self.ask_limit();
        }
    }

    fn tick(&mut self) {
        let (now, schedule) = (Instant::now(), &mut self.schedule);
        let age = now - schedule.started;
        schedule.tick_at = now + age.max(FIRST_TICK).min(schedule.interval);
        while nix::sys::wait::waitpid(None, Some(nix::sys::wait::WaitPidFlag::WNOHANG))
            .is_ok_and(|child| child.pid().is_some())
        {}
        if !schedule.active {
            return;
        }
        let wants_limit = match (schedule.gate_armed, schedule.limit_asked) {
            // With the gate the limit only times one early look, which is worth one request per job.
            (true, asked) => {
                asked.is_none() && schedule.limit.is_none() && self.case.job.has_batch && age >= FIRST_TICK * 3
            }
            (false, asked) => {
                asked.is_none_or(|asked| asked.elapsed() >= if age < OBSERVATION { FIRST_TICK / 2 } else { TIMER_ASKS })
            }
        };
        if wants_limit {
            self.ask_limit();
        }
        self.count();
        self.collect_tripwires();
        self.schedule.blocked = self.blocked_threads();
        if !self.schedule.blocked.is_empty() {
            self.schedule.blocked_check_at.get_or_insert(now + BLOCKED);
        }
        match &self.case.job.output {
            // One that has not come back is stuck on the mount, and one such is enough.
            Some(_) if self.schedule.output.is_some() => self.check_for_stall(),
            Some(output) => self.schedule.output = self.case.job.start_as_user(|| output.measure()).ok(),
            None => self.check_for_stall(),
        }
    }

    fn count(&mut self) {
        if self.case.history.is_empty() {
            self.learn_cgroups();
        }
        let cgroups = &self.case.job.cgroups;
        let counters = cgroup::counters(cgroups.memory.as_deref(), cgroups.cpu.as_deref());
        let history = &mut self.case.history;
        history.drain(..history.len().saturating_sub(TICKS_KEPT - 1));
        history.push(Tick {
            at_ms: Time::now().0,
            cpu_ms: counters.cpu_ms,
            memory_bytes: counters.memory_bytes,
            output_bytes: None,
        });
        if self.are_new_oom_kills(counters.oom_kills) && !self.end_was_seen() && self.reviews.take() {
            self.review(&Cause::Incident(Trigger::Oom));
        }
    }

    fn output_measured(&mut self, seen: Option<Seen>) {
        if let Some(tick) = self.case.history.last_mut() {
            tick.output_bytes = seen.as_ref().map(|seen| seen.bytes.iter().sum());
        }
        if seen.is_some() && seen != self.case.output_seen {
            self.case.output_seen = seen;
            (self.schedule.stall_backoff, self.schedule.stall_suspected) = (Backoff::reset(), false);
        }
        self.check_for_stall();
    }

    fn ask_limit(&mut self) {
        let job = &self.case.job;
        let ask = || job.controller.job(&job.id.to_string()).ok()?.into_iter().find(|state| state.id == job.id)?.ends;
        self.schedule.limit_answer = job.start_as_user(ask).ok();
        self.schedule.limit_asked = Some(Instant::now());
    }

    fn limit_told(&mut self, limit: Option<Time>) {
        let schedule = &mut self.schedule;
        schedule.looked_early &= limit <= schedule.limit;
        schedule.limit = limit.or(schedule.limit);
        if schedule.is_past_limit() && self.steps.iter().any(|step| step.running > 0) && !self.end_was_seen() {
            self.schedule.looked_early = true;
            self.errand(None, |case, _| {
                let snapshot = case.look(Manner::unhurried(Trigger::Deadline), || ());
                // A look that came just after the kill must not replace one from before it.
                if !snapshot.processes.is_empty() {
                    let _ = case.runtime.write(runtime::TIMER_SNAPSHOT, &snapshot);
                }
            });
        }
    }

    fn blocked_threads(&self) -> Vec<(String, String)> {
        let worth_knowing = self.schedule.blocked_backoff.is_over() && !self.case.runtime.has(runtime::STUCK);
        self.steps
            .iter()
            .filter(|step| worth_knowing && !step.is_extern())
            .flat_map(super::Step::blocked_threads)
            .collect()
    }

    fn confirm_blocked_daemon(&mut self) {
        self.schedule.blocked_check_at = None;
        if self.blocked_threads().iter().any(|thread| self.schedule.blocked.contains(thread)) {
            self.schedule.blocked_backoff.lengthen(self.schedule.interval / 2);
            self.review(&Cause::BlockedDaemon);
        }
    }

    /// Only the job's first node sees its output, so that one decides when all nodes are looked at.
    fn check_for_stall(&mut self) {
        let (job, schedule) = (&self.case.job, &self.schedule);
        let Some(stall) = schedule.stall.filter(|_| job.leads()) else { return };
        let quiet = self
            .case
            .output_seen
            .as_ref()
            .map_or_else(|| schedule.started.elapsed(), |seen| Time::now().since(seen.written));
        let is_running = self.steps.iter().any(|step| step.running > 0 && !step.was_killed());
        if quiet < stall.after
            || !is_running
            || !schedule.stall_backoff.is_over()
            || schedule.stall_answer.is_some()
            || self.end_was_seen()
        {
            return;
        }
        let suspected = schedule.stall_suspected;
        self.schedule.stall_answer = self.errand(None, |case, mut answer| {
            let _ = answer.write_all(&[stall::examine(case, stall, suspected).into()]);
        });
    }

    fn hear_stall_answer(&mut self) {
        let schedule = &mut self.schedule;
        let Some(mut answer) =
            schedule.stall_answer.take_if(|answer| whyhung_worker::readable(answer.as_fd(), Instant::now()))
        else {
            return;
        };
        let mut look_again = [0];
        schedule.stall_suspected = answer.read_exact(&mut look_again).is_ok() && look_again == [1];
        match schedule.stall {
            Some(stall) if !schedule.stall_suspected => schedule.stall_backoff.lengthen(stall.after),
            _ => schedule.stall_backoff.until = Instant::now() + OBSERVATION,
        }
    }
}
