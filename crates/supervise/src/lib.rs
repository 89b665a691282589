//! Runs a command as if nothing stood in between, and captures it before a signal or a timeout ends it.
//!
//! The command keeps our process group, terminal, descriptors and signal mask. We adopt its orphans, so that every
//! process of the job stays our descendant: that is how they are found, and what Yama asks of a tracer.
//!
//! The calling process must have one thread, and should end with [`Outcome::exit`].

mod exec;
mod observe;
mod signals;
mod supervisor;

pub use exec::start_as_parent_would;
pub use nix::sys::signal::Signal;
pub use supervisor::supervise;
pub use whyhung_capture::MemoryCgroup;

use std::time::Duration;
use whyhung_snapshot::{Ending, Snapshot, Tick, Trigger};

#[derive(Clone, Debug)]
pub struct Options {
    /// After this long the job is captured and sent SIGTERM.
    pub timeout: Option<Duration>,
    /// How long it then has before SIGKILL.
    pub kill_after: Duration,
    /// When somebody else is expected to end the job. It is captured then, and runs on.
    pub look_at: Option<Duration>,
    /// The signals that wait for a capture before they are passed on to the command. Others are passed on at once.
    pub soft_kills: Vec<Signal>,
    /// The longest that a signal or the timeout waits for a capture.
    pub max_hold: Duration,
    /// How much longer names and lines may take. The signal has been sent by then.
    pub naming_time: Duration,
    /// How often the job's counters are read and [`Observer::tick`] is called.
    pub tick: Duration,
    pub memory_cgroup: Option<MemoryCgroup>,
    /// See [`start_as_parent_would`].
    pub as_given: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: None,
            kill_after: Duration::from_secs(30),
            look_at: None,
            soft_kills: vec![Signal::SIGTERM],
            max_hold: Duration::from_secs(2),
            naming_time: Duration::from_secs(20),
            tick: Duration::from_secs(60),
            memory_cgroup: None,
            as_given: false,
        }
    }
}

/// Its methods run in the supervisor, and signals wait meanwhile. Whatever can block belongs in a worker.
pub trait Observer {
    /// Gets each snapshot, with all but the scheduler's facts filled in. The signal that caused it has been passed on.
    fn snapshot(&mut self, snapshot: Snapshot);

    /// Gets the counters so far, oldest first and with `at_ms` counted from the job's start. A trigger asks for a
    /// snapshot, after which the job runs on.
    fn tick(&mut self, _history: &[Tick]) -> Option<Trigger> {
        None
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {program}: {cause}")]
    Start { program: String, cause: std::io::Error },
    #[error("cannot supervise a command: {0}")]
    Setup(#[from] nix::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The command's own. It is unknown if the command outlived SIGKILL.
    pub ending: Ending,
    pub timed_out: bool,
}

impl Outcome {
    /// Ends this process as the command ended, or with 124 after a timeout, as `timeout` does.
    pub fn exit(self) -> ! {
        std::process::exit(match self.ending {
            Ending::Exit(status) if !self.timed_out => status,
            Ending::Signal(signal) if !self.timed_out => {
                signals::die_of(signal);
                128 + signal
            }
            _ => 124,
        })
    }
}
