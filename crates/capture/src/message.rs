//! What the workers tell the supervisor, and what the sampler hands to the other two.

use crate::look::FramePrint;
use crate::maps::FileId;
use crate::syscall::Entry;
use serde::{Deserialize, Serialize};
use std::ops::Range;
use whyhung_snapshot::{Frame, Gap, Memory, OpenFile, Process, StackEnd, State, Wait};

/// From the sampler, which is trusted.
#[derive(Debug, Serialize, Deserialize)]
pub enum Sampled {
    Process(Box<ProcessSample>),
    /// What a daemon's blocked threads wait for.
    Waits(Waits),
    Memory(Memory),
    LimitHitsDuring(u64),
    /// How far a CPU's scheduler clock is behind the monotonic one.
    Clock {
        cpu: u32,
        behind_ns: i64,
    },
    /// The threads that have passed their tripwire during this capture, and its address.
    Returned(Vec<(u32, u64)>),
    Gap(Gap),
    /// The processes are no longer needed alive.
    Released,
    Finished,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ProcessSample {
    /// Without threads, or anything that the analyst finds.
    pub process: Process,
    pub round: u32,
    /// The id that the process has in its own namespace.
    pub inner_pid: u32,
    /// In ticks since boot. With the id, it tells a process from a later one.
    pub started: Option<u64>,
    pub io_bytes: Option<u64>,
    /// The reads that are still given up on, and whether that cost anything of the threads.
    pub blocked: Vec<Gap>,
    pub partial: bool,
    pub threads: Vec<ThreadSample>,
    /// As the kernel prints them.
    pub kernel_stacks: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ThreadSample {
    pub tid: u32,
    pub name: String,
    pub at_ns: i64,
    pub state: Option<State>,
    pub cpu_us: Option<u64>,
    pub syscall: Option<i64>,
    /// An index into `kernel_stacks`.
    pub kernel_stack: Option<usize>,
    pub last_ran: Option<LastRan>,
    /// It has not run since the sample before.
    pub unmoved: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_kernel: bool,
    /// Why a running thread gave no registers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsampled: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum LastRan {
    /// By that CPU's scheduler clock.
    OnCpu { cpu: u32, ns: i64 },
    /// At the latest, by the monotonic clock.
    By(i64),
}

/// From the analyst and the Python reader, which the job's user could control.
#[derive(Debug, Serialize, Deserialize)]
pub enum Analysed {
    Details(Details),
    Waits(Waits),
    Walks(Walks),
    Python {
        pid: u32,
        round: u32,
        threads: Vec<PythonThread>,
    },
    PythonLocals {
        round: u32,
        threads: Vec<(u32, Vec<u64>)>,
    },
    /// The frames that stand for each site from now on: one with a name, or several where calls were inlined.
    Sites(Vec<(usize, Vec<Frame>)>),
    VariableName {
        pid: u32,
        address: u64,
        name: String,
    },
    GlobalsChanged {
        pid: u32,
    },
    Prints(Vec<(u32, Vec<FramePrint>)>),
    Gap(Gap),
    Released,
    Finished,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Details {
    pub pid: u32,
    pub exe: Option<String>,
    pub command: Vec<String>,
    pub rank: Option<u32>,
    pub world_size: Option<u32>,
    pub files: Vec<OpenFile>,
    /// The paths on which it holds a lock.
    pub locked: Vec<String>,
}

/// For the threads that have moved since the round before.
#[derive(Debug, Serialize, Deserialize)]
pub struct Waits {
    pub pid: u32,
    pub round: u32,
    pub threads: Vec<(u32, FoundWait)>,
}

/// A wait, with what is needed to finish it once every process is known.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FoundWait {
    pub wait: Wait,
    /// The pipe that it is on, or the far end of its socket, as a descriptor's link names it.
    pub other_end: Option<String>,
    /// A sleep's length is what is left of it.
    pub remaining: bool,
}

impl From<Wait> for FoundWait {
    fn from(wait: Wait) -> Self {
        Self { wait, other_end: None, remaining: false }
    }
}

/// A site is one code address, and a chain is a list of sites, innermost first. Both are numbered as they appear.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Walks {
    pub pid: u32,
    pub round: u32,
    pub new_sites: Vec<Frame>,
    pub new_chains: Vec<Vec<usize>>,
    pub threads: Vec<ThreadWalk>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ThreadWalk {
    pub tid: u32,
    pub chain: usize,
    pub end: StackEnd,
    /// How many of the outermost sites are as they were.
    pub unchanged: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PythonThread {
    pub tid: u32,
    pub holds_gil: bool,
    /// The frames of each run of the interpreter's loop, innermost first.
    pub runs: Vec<Vec<Frame>>,
    /// A hash of each frame's local variables, outermost first, if they were read.
    pub locals: Vec<u64>,
}

/// Some threads of one process in one round, for the analyst. Bytes come with it: the stacks, then the memory map.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Image {
    pub pid: u32,
    /// A thread whose `/proc` directory shows the process: the main thread's is empty once that has ended.
    pub live_tid: u32,
    pub round: u32,
    pub step: Option<String>,
    /// Its memory can be read, or could be a moment ago.
    pub readable: bool,
    /// Where the map starts in the bytes, if it is new. The handles are then its memory, its root and `files`.
    pub maps: Option<usize>,
    pub files: Vec<FileId>,
    /// The slot of the shelf that holds the stacks, if the bytes do not.
    pub slot: Option<usize>,
    /// In a round's first image: every thread's id in its own namespace, and on the node.
    pub tids: Vec<(u32, u32)>,
    pub threads: Vec<ThreadImage>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ThreadImage {
    pub tid: u32,
    pub state: Option<State>,
    pub unmoved: bool,
    pub entry: Option<Entry>,
    /// Of a thread that was sampled or stopped, in DWARF's order.
    pub registers: Option<Vec<u64>>,
    /// `None` if the sampler has not read it.
    pub blocked_signals: Option<u64>,
    /// The address of the copy, and where it lies in the bytes.
    pub stack: (u64, Range<usize>),
}

/// One process in one round, for the Python reader. Its memory's handle comes with it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Interpreter {
    pub pid: u32,
    pub live_tid: u32,
    pub round: u32,
    /// The file that holds the interpreter's code, and the address of that code.
    pub file: FileId,
    pub address: u64,
    /// Each thread's id in its own namespace, and on the node.
    pub tids: Vec<(u32, u32)>,
}

pub fn gap(pid: u32, what: &str, why: impl ToString) -> Gap {
    Gap { pid: Some(pid), ..Gap::new(what, why) }
}

/// A gap for a failed read, which may have blocked.
pub fn gap_from(pid: Option<u32>, what: &str, error: &std::io::Error) -> Gap {
    Gap { pid, blocked: error.kind() == std::io::ErrorKind::TimedOut, ..Gap::new(what, error) }
}
