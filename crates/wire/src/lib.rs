//! What the Slurm plugin and the watcher say to each other.
//!
//! A running step keeps the plugin that it started with, so after an upgrade either side can be the older one:
//! both skip packets and fields that they do not know.

mod hold;
mod packet;

pub use hold::{Hold, monotonic_now};
pub use packet::{Packet, Received};

/// The hidden subcommand that the plugin runs, with the step's socket as its standard input.
pub const JOIN_COMMAND: &str = "slurm-watch";

pub const BATCH_STEP: u32 = 0xffff_fffb;
pub const EXTERN_STEP: u32 = 0xffff_fffc;

/// The first field of each packet.
pub mod kind {
    /// From the plugin, first: the job's and the step's facts.
    pub const STEP: &str = "step";
    /// The answer: `hold` (a path), `max_hold_ms`, and `gate` unless the site uses the timer.
    pub const ON: &str = "on";
    /// The other answer, with `why` if something is wrong.
    pub const OFF: &str = "off";
    /// The gate is in place.
    pub const ARMED: &str = "armed";
    /// A task has started: `pid`.
    pub const TASK: &str = "task";
    /// From the batch script's process: the paths `stdout` and `stderr`, and its variables again.
    pub const SCRIPT: &str = "script";
    /// A task has ended: `pid`, `rank`, `status`, and `held` if the plugin waits for [`GO`].
    pub const ENDED: &str = "ended";
    /// Slurm is about to send SIGTERM. The plugin waits for [`GO`].
    pub const TERM: &str = "term";
    /// The same for SIGKILL.
    pub const KILL: &str = "kill";
    pub const GO: &str = "go";
    /// The step has ended in order.
    pub const BYE: &str = "bye";
}
