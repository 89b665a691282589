//! Processes and threads. Every id is as the node sees it, whatever namespace the job is in.

use crate::{Ending, Mount, StackEnd, StackId, Wait, is_default};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: u32,
    pub parent: Option<u32>,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exe: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// The scheduler's step: `batch`, `0`, `extern`. Ranks are unique only within one launch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// The rank that the program knows. Children inherit it, so a rank's shell and helpers carry it too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub world_size: Option<u32>,
    /// It is the scheduler's process for the step, present only because it is blocked.
    #[serde(skip_serializing_if = "is_default")]
    pub daemon: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rss_bytes: Option<u64>,
    /// The time since it started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub age_ms: Option<u64>,
    /// The process that was debugging this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracer: Option<u32>,
    /// It has been sent SIGKILL, or is in its own exit, and is still there.
    #[serde(skip_serializing_if = "is_default")]
    pub exiting: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub dumping_core: bool,
    /// How a zombie ended, or the fatal signal that a debugger reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ending: Option<Ending>,
    /// Bytes through `read`, `write` and their kin between the first and the last sample.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub io_bytes_moved: Option<u64>,
    /// For how long it has moved no such bytes, by earlier looks. Zero if it has moved some since the last of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub io_quiet_ms: Option<u64>,
    /// It has a POSIX timer or a handler for SIGALRM, so a signal may end a wait that has no timeout of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub may_have_timer: bool,
    /// It has a controlling terminal.
    #[serde(skip_serializing_if = "is_default")]
    pub has_terminal: bool,
    /// Its program's own global variables changed between two samples in which it was running.
    #[serde(skip_serializing_if = "is_default")]
    pub globals_changed: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<OpenFile>,
    pub threads: Vec<Thread>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OpenFile {
    pub fd: u32,
    /// As the kernel names it: a path, `pipe:[123]`, `socket:[456]`.
    pub path: String,
    #[serde(skip_serializing_if = "is_default")]
    pub writable: bool,
    /// For a regular file that is open for writing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modified_ago_s: Option<u64>,
    /// Only for a filesystem that depends on a server or a daemon.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mount: Option<Mount>,
}

/// The main thread is the one whose `tid` is the process's `pid`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    pub tid: u32,
    /// Empty where it is not known.
    pub name: String,
    /// How long it had not run at the last sample.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_ms: Option<u64>,
    /// What it waited for at the last sample.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<Wait>,
    #[serde(skip_serializing_if = "is_default")]
    pub holds_gil: bool,
    /// Oldest first. Samples with a negative `at_ms` come from an earlier look at the same thread.
    pub samples: Vec<Sample>,
}

/// A call in a sample's stack that had a breakpoint on its return address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct WatchedCall {
    /// How many frames of the stack lie outside the call.
    pub callers: u32,
    /// The thread passed the breakpoint during this look.
    pub returned: bool,
    /// Otherwise, how long the call is measured to have lasted.
    pub lasted_ms: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    pub at_ms: i64,
    pub state: Option<State>,
    /// The thread's CPU time so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_us: Option<u64>,
    /// The system call's name, such as `futex`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub syscall: Option<String>,
    /// It was running inside the kernel, and `stack` shows where it had entered it.
    #[serde(skip_serializing_if = "is_default")]
    pub in_kernel: bool,
    /// Native and Python frames, interleaved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<StackId>,
    #[serde(skip_serializing_if = "is_default")]
    pub stack_end: StackEnd,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel_stack: Option<StackId>,
    /// How many of the outermost frames of `stack` have the same code address, saved registers and local
    /// variables as in the sample before. A loop that keeps making one call changes the caller's frame;
    /// a call that never returns does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unchanged_frames: Option<u32>,
    /// Only a look's last sample with native frames has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watched_call: Option<WatchedCall>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum State {
    #[serde(rename = "R")]
    Running,
    #[serde(rename = "S")]
    Sleeping,
    #[serde(rename = "D")]
    Uninterruptible,
    #[serde(rename = "T")]
    Stopped,
    #[serde(rename = "t")]
    Traced,
    #[serde(rename = "Z")]
    Zombie,
}
