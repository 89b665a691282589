//! One process per job and node. It hears from the job's steps, and forks off whatever takes time or can block.

mod schedule;
mod step;

use crate::job::WatchedJob;
use crate::kernel_log::Cursor;
use crate::look::Case;
use crate::output::{Output, Seen};
use crate::review::{Cause, review};
use crate::runtime::{self, Runtime};
use crate::{detached, live, log_error};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{getsockopt, sockopt};
use schedule::Schedule;
use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::rc::Rc;
use std::time::{Duration, Instant};
use step::Step;
use whyhung_capture::{TripwirePost, cgroup};
use whyhung_settings::Settings;
use whyhung_snapshot::{Time, Trigger};
use whyhung_wire::{Hold, Packet, Received, kind};
use whyhung_worker::{Haste, timeout_until};

/// Slurm signals a job's steps one after another. Gates that follow this closely belong to the same kill.
const SAME_KILL: Duration = Duration::from_secs(3);
const SLOWEST_KILL: Duration = Duration::from_secs(30);
/// After this long with nothing to do, the watcher gives back the pages that its work has touched.
const SETTLING: Duration = Duration::from_millis(250);
/// The capture lets go this long before the gate would.
const HOLD_MARGIN: Duration = Duration::from_millis(40);

pub struct Sockets {
    pub join: UnixListener,
    pub ask: UnixListener,
    /// Locked by a step while it joins, and by the watcher while it leaves.
    pub door: File,
}

pub struct Watcher {
    case: Case,
    sockets: Sockets,
    hold: Hold,
    /// The deadline of the last hold that was seen. A step may still be waiting for it.
    deadline: Instant,
    joining: Vec<UnixStream>,
    steps: Vec<Step>,
    /// When a gate last fired that others may follow.
    last_kill: Option<Instant>,
    reviews: Allowance,
    requests: Allowance,
    /// What the job's cgroups counted when last read.
    oom_count: u64,
    log: Option<Cursor>,
    schedule: Schedule,
}

/// Twenty at once, and then one for each period.
struct Allowance {
    period: Duration,
    paid_until: Instant,
}

impl Allowance {
    fn new(period: Duration) -> Self {
        Self { period, paid_until: Instant::now() }
    }

    fn take(&mut self) -> bool {
        let now = Instant::now();
        let allowed = self.paid_until < now + self.period * 20;
        if allowed {
            self.paid_until = self.paid_until.max(now) + self.period;
        }
        allowed
    }
}

impl Watcher {
    pub fn new(settings: Settings, runtime: Runtime, job: WatchedJob, sockets: Sockets, hold: Hold) -> Self {
        let now = Instant::now();
        let tripwire_post = TripwirePost::new().ok().map(Rc::new);
        Self {
            schedule: Schedule::new(&settings, job.allocation.ends),
            case: Case { steps: Some(Vec::new()), tripwire_post, ..Case::new(settings, runtime, job) },
            sockets,
            hold,
            deadline: now,
            joining: Vec::new(),
            steps: Vec::new(),
            last_kill: None,
            reviews: Allowance::new(Duration::from_secs(10)),
            requests: Allowance::new(Duration::from_secs(2)),
            oom_count: 0,
            log: Cursor::at_end().ok(),
        }
    }

    pub fn run(mut self, first: OwnedFd, facts: &Packet) {
        self.add_step(first, facts);
        while !(self.steps.is_empty() && self.joining.is_empty() && self.leave()) {
            let ready = self.wait();
            for index in ready.into_iter().rev() {
                self.hear(index);
            }
            self.admit();
            self.serve_owner();
            self.keep_schedule();
        }
        crate::delivery::output_line::add_when_over(&self.case.job, None);
    }

    /// Sleeps until there is something to do. Returns the steps that have spoken.
    fn wait(&self) -> Vec<usize> {
        let others = [&self.sockets.join, &self.sockets.ask]
            .map(AsFd::as_fd)
            .into_iter()
            .chain(self.joining.iter().map(AsFd::as_fd));
        let all = self.steps.iter().map(|step| step.socket.as_fd()).chain(others).chain(self.schedule.awaited());
        let mut watched: Vec<_> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let (next, settled) = (self.schedule.next(), Instant::now() + SETTLING);
        if poll(&mut watched, timeout_until(next.min(settled))) == Ok(0) && next > settled {
            whyhung_worker::release_code();
            let _ = poll(&mut watched, timeout_until(next));
        }
        (0..self.steps.len()).filter(|&index| watched[index].any().unwrap_or(true)).collect()
    }

    fn admit(&mut self) {
        self.joining.extend(std::iter::from_fn(|| Some(self.sockets.join.accept().ok()?.0)));
        for connection in std::mem::take(&mut self.joining) {
            match step::receive_handover(&connection) {
                Err(nix::Error::EAGAIN) => self.joining.push(connection),
                Ok(Some((socket, facts))) => self.add_step(socket, &facts),
                _ => {}
            }
        }
    }

    /// False if a step has come to join after all.
    fn leave(&mut self) -> bool {
        let door = &self.sockets.door;
        runtime::retry(Instant::now() + Duration::from_secs(1), || door.try_lock().ok());
        // Once the epilog has been, the names may be those of the job's next run.
        let is_ours = door.metadata().is_ok_and(|door| door.nlink() > 0);
        self.admit();
        let leaving = self.steps.is_empty() && self.joining.is_empty();
        let runtime = &self.case.runtime;
        if leaving && is_ours {
            for socket in [runtime::JOIN, runtime::ASK] {
                let _ = fs::remove_file(runtime.path(socket));
            }
            // Where no prolog has run, no epilog will.
            if !runtime.has(runtime::ALLOCATION) {
                runtime.remove();
            }
        }
        let _ = self.sockets.door.unlock();
        leaving
    }

    fn add_step(&mut self, socket: OwnedFd, facts: &Packet) {
        let step = Step::new(socket, facts);
        self.case.job.learn(facts);
        self.case.daemons.push(step.daemon);
        self.case.steps.get_or_insert_default().push(step.name.clone());
        self.schedule.learn(&self.case.settings, facts, step.is_extern());
        self.steps.push(step);
    }

    fn hear(&mut self, index: usize) {
        loop {
            let packet = match Packet::receive(self.steps[index].socket.as_fd()) {
                Received::Packet(packet) => packet,
                Received::Nothing => return,
                Received::Closed => return self.lose_step(index),
            };
            match packet.kind() {
                kind::ARMED => self.schedule.gate_armed = true,
                kind::TASK => self.task_started(index, packet.get("pid").unwrap_or_default()),
                kind::SCRIPT => self.script_starts(&packet),
                kind::ENDED => self.task_ended(index, &packet),
                kind::TERM | kind::KILL => self.gate_fired(index, packet.kind() == kind::KILL),
                kind::BYE => self.steps[index].said_bye = true,
                _ => {}
            }
        }
    }

    fn task_started(&mut self, index: usize, pid: u32) {
        let step = &mut self.steps[index];
        step.running += 1;
        if step.running == 1 {
            self.case.job.cgroups.learn(pid);
            self.record_job();
        }
    }

    fn script_starts(&mut self, packet: &Packet) {
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| packet.path(name).unwrap_or_default().into());
        self.case.job.output = Some(Output { stdout, stderr });
        self.case.job.learn_restart(packet);
        self.case.output_seen = Some(Seen { bytes: [0; 2], written: Time::now() });
        self.record_job();
    }

    /// For the epilog and the unkillable-step program.
    fn record_job(&self) {
        let _ = self.case.runtime.write(runtime::JOB, &self.case.job);
    }

    fn task_ended(&mut self, index: usize, packet: &Packet) {
        let step = &mut self.steps[index];
        step.running = step.running.saturating_sub(1);
        let (killed, first_of_step, was_last) = (step.was_killed(), step.is_first_node, step.running == 0);
        if !killed {
            self.case.ended.push(step.ended_task(packet));
        }
        if !packet.has("held") {
            return;
        }
        let oom_kills = cgroup::counters(self.case.job.cgroups.memory.as_deref(), None).oom_kills;
        if self.are_new_oom_kills(oom_kills) && !killed && self.reviews.take() {
            self.review(&Cause::Incident(Trigger::Oom));
        } else if was_last && self.timer_snapshot_is_due() {
            self.last_kill = Some(Instant::now());
            self.review(&Cause::Timer { first_of_step });
        }
        self.release(index);
    }

    fn timer_snapshot_is_due(&self) -> bool {
        self.schedule.is_past_limit() && self.case.runtime.has(runtime::TIMER_SNAPSHOT) && !self.end_was_seen()
    }

    fn end_was_seen(&self) -> bool {
        let (now, runtime) = (Instant::now(), &self.case.runtime);
        // On an overloaded node the next gate can be slow to come, and then so is the review of the first.
        let same_kill =
            self.last_kill.is_some_and(|at| now < at + SAME_KILL || now < at + SLOWEST_KILL && runtime.is_busy());
        same_kill || [runtime::ENDED, runtime::STUCK].iter().any(|mark| runtime.has(mark))
    }

    fn are_new_oom_kills(&mut self, count: Option<u64>) -> bool {
        let count = count.unwrap_or(0);
        let new = count.saturating_sub(std::mem::replace(&mut self.oom_count, count));
        self.case.oom_kills += new;
        new > 0
    }

    fn gate_fired(&mut self, index: usize, is_sigkill: bool) {
        let script_ended =
            self.case.job.has_batch && !self.steps.iter().any(|step| step.is_batch() && step.running > 0);
        let mut live = self.steps.iter().filter(|step| step.running > 0 && !step.was_killed()).peekable();
        let (any_live, first_of_any) = (live.peek().is_some(), live.any(|step| step.is_first_node));
        let step = &mut self.steps[index];
        // Every job's end kills the extern step. It matters when it comes before the others, since it takes adopted
        // processes with it.
        if step.is_extern() && !any_live {
            return self.release(index);
        }
        let follows_up = is_sigkill && step.was_killed();
        let ends_job = (step.is_batch() || step.is_extern()) && !step.was_killed();
        let first_of_step = if step.is_extern() { first_of_any } else { step.is_first_node };
        let signal = if is_sigkill { libc::SIGKILL } else { libc::SIGTERM };
        let cause = Cause::Kill { step: step.name.clone(), signal, first_of_step, script_ended };
        step.killed = Some(Instant::now());
        if follows_up {
            return self.release(index);
        }
        let more_gates_follow = if self.end_was_seen() {
            true
        } else if self.hold_until().is_none() {
            log_error(self.case.job.label(), "the kill was missed", "the watcher did not run within max_hold");
            true
        } else {
            (ends_job || self.reviews.take()) && !self.review(&cause)
        };
        if more_gates_follow {
            self.last_kill = Some(Instant::now());
        }
        self.release(index);
    }

    /// When the capture has to let go, if that is still to come.
    fn hold_until(&mut self) -> Option<Instant> {
        let now = Instant::now();
        self.deadline = self.hold.left().map_or(self.deadline, |left| now + left);
        self.deadline.checked_sub(HOLD_MARGIN).filter(|until| now < *until)
    }

    fn release(&mut self, index: usize) {
        self.hold_until();
        self.hold.end();
        let _ = Packet::new(kind::GO).send(self.steps[index].socket.as_fd());
    }

    /// Starts a review, and waits until it no longer needs the job's processes. True if it knows that the job runs on.
    fn review(&mut self, cause: &Cause) -> bool {
        // In a flood, Slurm's tidying up after the first kills would otherwise use up the holds of the later ones.
        let haste = Haste::begin();
        let hold_until = self.hold_until().unwrap_or_else(|| Instant::now() + self.case.settings.max_hold);
        let busy = self.case.runtime.busy();
        let keep = busy.as_ref().map(AsRawFd::as_raw_fd);
        let Some(mut answer) = self.errand(keep, |case, mut answer| {
            review(case, cause, hold_until, busy, move |runs_on| {
                let _ = answer.write_all(&[runs_on.into()]);
                drop(haste);
            });
        }) else {
            return false;
        };
        let mut runs_on = [0];
        whyhung_worker::readable(answer.as_fd(), hold_until)
            && answer.read_exact(&mut runs_on).is_ok()
            && runs_on == [1]
    }

    /// Runs `work` in a process of its own, which can answer through a pipe.
    fn errand(&mut self, keep: Option<i32>, work: impl FnOnce(&Case, PipeWriter)) -> Option<PipeReader> {
        self.case.event += 1;
        self.learn_cgroups();
        self.collect_tripwires();
        if let Some(log) = self.log.take() {
            self.case.job.log_start = Some(log.number());
            self.record_job();
        }
        let start = || {
            let (reader, writer) = io::pipe()?;
            let mut keep: Vec<_> = keep.into_iter().chain([writer.as_raw_fd()]).collect();
            keep.extend(self.case.tripwire_post.as_deref().map(TripwirePost::sending_end));
            keep.extend(self.case.tripwires.iter().map(AsRawFd::as_raw_fd));
            detached(&keep, || work(&self.case, writer)).map(|()| reader)
        };
        start().inspect_err(|why| log_error(self.case.job.label(), "cannot start a look", why)).ok()
    }

    /// Takes over the tripwires of the latest look, and frees those that have been hit.
    fn collect_tripwires(&mut self) {
        if let Some(post) = &self.case.tripwire_post {
            post.receive(&mut self.case.tripwires);
        }
        self.case.tripwires.retain(|tripwire| !tripwire.was_hit());
    }

    /// Some controllers take a step in only after its tasks have started, and the extern step has no task.
    fn learn_cgroups(&mut self) {
        if let Some(step) = self.steps.last() {
            self.case.job.cgroups.learn(step.daemon);
        }
    }

    fn lose_step(&mut self, index: usize) {
        let step = self.steps.remove(index);
        // After a kill that it cannot complete, slurmstepd exits without a word.
        if !step.said_bye && step.running > 0 && step.killed.is_none() {
            self.case.ended.push(step.dead_daemon());
            self.review(&Cause::Incident(Trigger::DaemonDied));
        }
        // cgroup v1 forgets a step's OOM kills with the step.
        if self.oom_count > 0 {
            self.oom_count = self
                .oom_count
                .min(cgroup::counters(self.case.job.cgroups.memory.as_deref(), None).oom_kills.unwrap_or(0));
        }
        // A step that did not end in order may have left processes behind.
        if let Some(steps) = self.case.steps.as_mut().filter(|_| step.said_bye && step.killed.is_none()) {
            steps.retain(|name| *name != step.name);
        }
        self.case.daemons.retain(|&daemon| daemon != step.daemon);
        self.case.ended.retain(|task| task.daemon || task.step.as_ref() != Some(&step.name));
    }

    fn serve_owner(&mut self) {
        let Ok((mut asker, _)) = self.sockets.ask.accept() else { return };
        let Ok(peer) = getsockopt(&asker, sockopt::PeerCredentials) else { return };
        if ![0, self.case.job.user.uid].contains(&peer.uid()) {
            let _ = asker.write_all(b"only the job's owner may look at it");
        } else if !self.requests.take() {
            let _ = asker.write_all(b"the job has been looked at too often: wait a few seconds");
        } else {
            self.errand(Some(asker.as_raw_fd()), |case, _| live::serve(case, asker, peer.pid() as u32));
        }
    }
}
