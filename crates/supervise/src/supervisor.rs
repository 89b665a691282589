//! The loop that waits for signals, children and timers.

use crate::signals::{self, Received, Signals};
use crate::{Error, Observer, Options, Outcome, Signal, observe};
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use whyhung_capture::{Captured, Kill, Look, Receivers, Request, Target, Tripwire, capture, cgroup, tree};
use whyhung_diagnose::calls_to_watch;
use whyhung_snapshot::{EndedTask, Ending, Gap, Job, Snapshot, Tick, Trigger};

/// A minute between two looks tells a stall from a long call.
const LOOK_AHEAD: Duration = Duration::from_secs(65);
/// Before a shorter limit than this, an earlier look adds nothing to the last one's own samples.
const SHORTEST_LIMIT: Duration = Duration::from_secs(4);
/// A soft kill that follows a capture this closely is passed on without another.
const BETWEEN_CAPTURES: Duration = Duration::from_secs(10);
/// How long processes get to go after SIGKILL.
const UNKILLABLE_AFTER: Duration = Duration::from_secs(3);
/// In the job's own cgroup our memory counts against its limit. A capture takes 10 to 25 MB, much of it for lines.
const ROOM_FOR_LINES: u64 = 48 << 20;
const ROOM_FOR_STACKS: u64 = 16 << 20;
const MAX_HISTORY: usize = 240;
const MAX_ENDED: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Timeout,
    Kill,
    GiveUp,
    Look,
    EarlierLook,
    Tick,
}

struct Supervisor<'a, O> {
    options: &'a Options,
    observer: &'a mut O,
    signals: Signals,
    name: String,
    command: u32,
    start: Instant,
    timers: Vec<(Instant, Timer)>,
    ending: Option<Ending>,
    timed_out: bool,
    /// When a signal that may end the job was last passed on. Deaths after the first are not recorded.
    last_kill: Option<Instant>,
    /// The signal that is being held. It must be sent whatever becomes of the capture.
    owed: Option<Kill>,
    events: u32,
    gauge: observe::Gauge,
    look: Option<Look>,
    tripwires: Vec<Tripwire>,
    /// In both, `at_ms` counts from the start.
    history: Vec<Tick>,
    ended: Vec<EndedTask>,
}

/// Returns when the command has ended. After a timeout, it waits for the rest of the job too.
pub fn supervise(mut command: Command, options: &Options, observer: &mut impl Observer) -> Result<Outcome, Error> {
    nix::sys::prctl::set_child_subreaper(true)?;
    let signals = Signals::take_over(&mut command, &options.soft_kills)?;
    crate::start_as_parent_would(&mut command, options.as_given);
    let program = Path::new(command.get_program()).to_owned();
    let child = command.spawn().map_err(|cause| Error::Start { program: program.display().to_string(), cause })?;
    let mut supervisor = Supervisor {
        options,
        observer,
        signals,
        name: program.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        command: child.id(),
        start: Instant::now(),
        timers: Vec::new(),
        ending: None,
        timed_out: false,
        last_kill: None,
        owed: None,
        events: 0,
        gauge: observe::Gauge::default(),
        look: None,
        tripwires: Vec::new(),
        history: Vec::new(),
        ended: Vec::new(),
    };
    let limit = options.timeout.into_iter().chain(options.look_at).min().filter(|limit| *limit >= SHORTEST_LIMIT);
    supervisor.set(Timer::EarlierLook, limit.map(|limit| limit - LOOK_AHEAD.min(limit / 2)));
    supervisor.set(Timer::Timeout, options.timeout);
    supervisor.set(Timer::Look, options.look_at);
    supervisor.set(Timer::Tick, Some(options.tick));
    whyhung_worker::release_code();
    // A bug of ours costs a capture, and not the job.
    while catch_unwind(AssertUnwindSafe(|| supervisor.run())).is_err() {
        send(supervisor.owed.take());
    }
    Ok(Outcome { ending: supervisor.ending.unwrap_or_default(), timed_out: supervisor.timed_out })
}

fn job() -> Vec<u32> {
    tree::job_of(std::process::id())
}

fn signal_job(signal: i32) {
    job().into_iter().for_each(|pid| signals::send(pid, signal));
}

fn send(kill: Option<Kill>) {
    match kill {
        Some(Kill { signal, receivers: Receivers::Process(pid) }) => signals::send(pid, signal),
        Some(Kill { signal, .. }) => {
            signal_job(signal);
            signal_job(libc::SIGCONT);
        }
        None => {}
    }
}

impl<O: Observer> Supervisor<'_, O> {
    fn set(&mut self, timer: Timer, after: Option<Duration>) {
        self.timers.extend(after.and_then(|after| Instant::now().checked_add(after)).map(|at| (at, timer)));
    }

    fn run(&mut self) {
        loop {
            // Before reaping, while a sender that has just ended can still be recognised as the job's.
            while let Some(received) = self.signals.next() {
                self.pass_on(&received);
            }
            self.reap();
            if self.ending.is_some() && (!self.timed_out || job().is_empty()) {
                return;
            }
            self.timers.sort_unstable_by(|one, two| two.cmp(one));
            match self.timers.pop_if(|(at, _)| *at <= Instant::now()) {
                Some((_, Timer::GiveUp)) => return self.report(Trigger::StuckKill, Instant::now(), None),
                Some((_, timer)) => self.fire(timer),
                None => {
                    let next = self.timers.last().map_or_else(|| Instant::now() + LOOK_AHEAD, |(at, _)| *at);
                    whyhung_worker::readable(self.signals.all.as_fd(), next);
                }
            }
        }
    }

    fn fire(&mut self, timer: Timer) {
        match timer {
            Timer::Timeout => {
                self.timers.clear();
                self.timed_out = true;
                // Set first, so that it stands even if the report fails. It is brought forward to count from the signal.
                self.set(Timer::Kill, Some(self.options.max_hold + self.options.kill_after));
                let kill = Kill { signal: libc::SIGTERM, receivers: Receivers::Job };
                self.report(Trigger::Timeout, Instant::now(), Some(kill));
                let since_signal = self.last_kill.map_or(Duration::ZERO, |at| at.elapsed());
                self.set(Timer::Kill, Some(self.options.kill_after.saturating_sub(since_signal)));
            }
            Timer::Kill => {
                signal_job(libc::SIGKILL);
                // A process may have forked between the listing and its signal.
                self.set(Timer::Kill, Some(UNKILLABLE_AFTER / 10));
                self.set(Timer::GiveUp, Some(UNKILLABLE_AFTER));
            }
            Timer::Look => self.report(Trigger::Deadline, Instant::now(), None),
            Timer::EarlierLook => drop(self.look(Instant::now(), None)),
            Timer::Tick => {
                self.set(Timer::Tick, Some(self.options.tick));
                self.tripwires.retain(|tripwire| !tripwire.was_hit());
                if self.history.len() == MAX_HISTORY {
                    self.history.remove(0);
                }
                let tick = self.gauge.read(self.options.memory_cgroup.as_ref()).tick;
                self.history.push(Tick { at_ms: self.elapsed_ms(), ..tick });
                if let Some(trigger) = self.observer.tick(&self.history) {
                    self.report(trigger, Instant::now(), None);
                }
            }
            Timer::GiveUp => {}
        }
    }

    fn pass_on(&mut self, received: &Received) {
        // The job signalled its own process group, and has the signal already.
        if self.ending.is_some() || job().contains(&received.sender) {
            return;
        }
        let (command, number, arrived) = (self.command, received.number, Instant::now());
        let due = !self.timed_out && self.last_kill.is_none_or(|last| last.elapsed() > BETWEEN_CAPTURES);
        if due && Signal::try_from(number).is_ok_and(|signal| self.options.soft_kills.contains(&signal)) {
            self.report(
                Trigger::Signal,
                arrived,
                Some(Kill { signal: number, receivers: Receivers::Process(command) }),
            );
        } else {
            signals::send(command, number);
        }
    }

    fn reap(&mut self) {
        while let Some(task) = observe::reap() {
            if task.pid == Some(self.command) && self.ending.is_none() {
                self.ending = Some(task.ending);
            } else if self.last_kill.is_none() && !whyhung_worker::workers().iter().any(|pid| task.pid == Some(*pid)) {
                if self.ended.len() == MAX_ENDED {
                    self.ended.remove(self.ended.iter().position(|task| task.ending == Ending::Exit(0)).unwrap_or(0));
                }
                self.ended.push(EndedTask { at_ms: Some(self.elapsed_ms()), ..task });
            }
        }
    }

    fn elapsed_ms(&self) -> i64 {
        self.start.elapsed().as_millis() as i64
    }

    /// A look at a job that runs on gives way to a soft kill and to the timeout, and is then dropped.
    fn look(&mut self, since: Instant, kill: Option<Kill>) -> Option<Snapshot> {
        let own_cgroup = self.options.memory_cgroup.as_ref().filter(|memory| !memory.shared);
        let room = own_cgroup.and_then(|memory| cgroup::room(&memory.directory, ROOM_FOR_LINES)).unwrap_or(u64::MAX);
        let runs_on = kill.is_none();
        if runs_on && room < ROOM_FOR_LINES {
            return None;
        }
        let request = Request {
            user_stacks: room >= ROOM_FOR_STACKS,
            lines: room >= ROOM_FOR_LINES,
            earlier: self.look.clone(),
            tripwires: self.tripwires.clone(),
            ..self.request(since, kill)
        };
        let mut captured = capture(request, || {
            if !runs_on {
                send(self.owed.take());
                self.last_kill = Some(Instant::now());
            }
        });
        if room < ROOM_FOR_LINES {
            let left_out = if room < ROOM_FOR_STACKS { "stacks" } else { "source lines" };
            captured
                .snapshot
                .gaps
                .push(Gap::new(left_out, "reading them could have taken the job over its memory limit"));
        }
        if runs_on {
            if whyhung_worker::readable(self.signals.soft_kills.as_fd(), Instant::now()) {
                return None;
            }
            let choose = || calls_to_watch(&captured.snapshot);
            let calls = whyhung_worker::run(Default::default(), self.options.max_hold, choose).unwrap_or_default();
            captured.watch_calls(&calls, self.request(Instant::now(), None));
        }
        let Captured { snapshot, look, tripwires } = captured;
        (self.look, self.tripwires) = (Some(look), tripwires);
        Some(snapshot)
    }

    fn request(&self, since: Instant, kill: Option<Kill>) -> Request {
        let runs_on = kill.is_none();
        let hold_until = since + self.options.max_hold;
        let timeout = self.timers.iter().find(|(_, timer)| *timer == Timer::Timeout).map(|(at, _)| *at);
        let deadline = hold_until + self.options.naming_time;
        Request {
            memory_cgroup: self.options.memory_cgroup.clone(),
            kill,
            hold_until,
            deadline: timeout.filter(|_| runs_on).map_or(deadline, |timeout| timeout.min(deadline)),
            cancel: runs_on.then(|| self.signals.soft_kills.clone()),
            ..Request::new(vec![Target::Tree { root: std::process::id(), include_root: false }])
        }
    }

    /// `kill` is held back until the job has been captured, for `max_hold` from `since` at most.
    fn report(&mut self, trigger: Trigger, since: Instant, kill: Option<Kill>) {
        self.owed.clone_from(&kill);
        let output_quiet_s =
            self.gauge.read(None).output_quiet_s.map(|quiet| quiet.min(self.start.elapsed().as_secs()));
        let now_ms = self.elapsed_ms();
        let Some(captured) = self.look(since, kill) else { return };
        self.events += 1;
        let ended = self.ended.iter().map(|task| EndedTask { at_ms: task.at_ms.map(|at| at - now_ms), ..task.clone() });
        let uid = Some(nix::unistd::getuid().as_raw());
        self.observer.snapshot(Snapshot {
            job: Job { name: Some(self.name.clone()), uid, elapsed_s: Some(now_ms as u64 / 1000), ..Job::default() },
            node: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
            trigger,
            event: self.events,
            ended: ended.collect(),
            history: self.history.iter().map(|tick| Tick { at_ms: tick.at_ms - now_ms, ..*tick }).collect(),
            output_quiet_s,
            ..captured
        });
    }
}
