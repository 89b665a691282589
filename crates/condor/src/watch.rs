//! Follows a running job: when to look at a quiet one, and the one delivery that may be under way.

use crate::delivery::{self, Said, State};
use crate::job::Job;
use crate::output_line;
use std::time::{Duration, Instant};
use whyhung_requeue::stall::{Backoff, OBSERVATION};
use whyhung_settings::Stall;
use whyhung_snapshot::{Ending, Snapshot, Tick, Trigger};
use whyhung_supervise::Observer;
use whyhung_worker::{Error, Options, Worker};

/// The longest that the job's end waits for a delivery.
const DELIVERY_LIMIT: Duration = Duration::from_secs(10);

pub struct Watch<'a> {
    job: &'a Job,
    stall: Option<Stall>,
    state: State,
    /// It runs beside the supervisor, so that a starter that does not answer holds up no signal.
    delivery: Option<Worker<State>>,
    /// The size of the job's output, and since when it has had it.
    output: (u64, Instant),
    last_look: Instant,
    backoff: Backoff,
    was_signalled: bool,
}

impl<'a> Watch<'a> {
    pub fn new(job: &'a Job, stall: Option<Stall>) -> Self {
        let now = Instant::now();
        Self {
            job,
            stall,
            state: State::default(),
            delivery: None,
            output: (0, now),
            last_look: now,
            backoff: Backoff::reset(),
            was_signalled: false,
        }
    }

    /// Takes in what the delivery has said, until it ends or until `deadline`.
    fn hear(&mut self, deadline: Instant) {
        while let Some(delivery) = &mut self.delivery {
            match delivery.receive(deadline) {
                Ok(state) => self.state = state,
                Err(Error::Late) => return,
                Err(_) => self.delivery = None,
            }
        }
    }

    /// An earlier delivery is out of date by now, and is ended.
    fn start(&mut self, work: impl FnOnce(&State, &dyn Fn(State))) {
        self.hear(Instant::now());
        self.delivery = None;
        let worker = Worker::spawn(Options::default(), |sender| work(&self.state, &|state| sender.send(&state)));
        self.delivery = worker.inspect_err(|why| delivery::log_error(self.job, "nothing can be sent", why)).ok();
    }

    /// Call it when the job has ended. A job that is being vacated still needs time to send its files.
    pub fn finish(mut self, ending: Ending) {
        let (job, limit) = (self.job, DELIVERY_LIMIT.min(self.job.vacate_time() / 2));
        let deadline = Instant::now() + limit;
        self.hear(deadline);
        match self.state.said {
            _ if self.was_signalled => {}
            Said::Provisional => self.start(|_, _| delivery::withdraw(job)),
            Said::Hold => self.start(|_, _| drop(delivery::set_hold(job, None))),
            Said::Nothing | Said::Final(_) => {}
        }
        self.hear(deadline);
        // A job that HTCondor has ended is not complete, whatever its exit status.
        let ended_badly = self.was_signalled || !output_line::ended_well(job, ending);
        if let Some(line) = self.state.line.take().filter(|_| ended_badly && job.settings.output_line) {
            let wrapper = std::process::id();
            let left = deadline.saturating_duration_since(Instant::now());
            if let Err(why) = whyhung_worker::run(Options::default(), left, || output_line::add(job, wrapper, &line)) {
                delivery::log_error(job, "the job's output lacks our line", why);
            }
        }
        if self.delivery.is_some() {
            delivery::log_error(job, "the delivery was given up", format!("it took over {limit:?}"));
        }
    }
}

impl Observer for Watch<'_> {
    fn snapshot(&mut self, snapshot: Snapshot) {
        self.was_signalled |= snapshot.trigger == Trigger::Signal;
        self.hear(Instant::now());
        // The report that we ended the job for is the one to keep, with its one decision.
        if self.state.said != Said::Hold {
            let (job, stall) = (self.job, self.stall);
            self.start(|state, announce| delivery::deliver(job, snapshot, state, stall, announce));
        }
    }

    fn tick(&mut self, history: &[Tick]) -> Option<Trigger> {
        let (stall, now, job) = (self.stall.filter(|_| !self.was_signalled)?, Instant::now(), self.job);
        self.hear(now);
        if let Some(bytes) = history.last()?.output_bytes.filter(|bytes| *bytes != self.output.0) {
            self.output = (bytes, now);
            self.state.suspected = false;
            match self.state.said {
                // The job has come back to life while its hold was on the way.
                Said::Hold => {
                    self.start(|_, _| drop(delivery::set_hold(job, None)));
                    self.state.said = Said::Final(String::new());
                }
                Said::Nothing | Said::Provisional | Said::Final(_) => self.backoff = Backoff::reset(),
            }
        }
        let is_due = if self.state.suspected { now - self.last_look >= OBSERVATION } else { self.backoff.is_over() };
        if !is_due || now - self.output.1 < stall.after || self.delivery.is_some() || self.state.said == Said::Hold {
            return None;
        }
        self.last_look = now;
        self.backoff.lengthen(stall.after);
        Some(Trigger::Stall)
    }
}
