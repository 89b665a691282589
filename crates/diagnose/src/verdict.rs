//! The answer, and the words that it is given in.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

/// An enum whose variants have one spelling in files, on the command line and in text.
macro_rules! vocabulary {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.pad(self.name())
            }
        }

        impl std::str::FromStr for $name {
            type Err = UnknownWord;

            fn from_str(word: &str) -> Result<Self, UnknownWord> {
                let known = Self::ALL.iter().copied().find(|value| value.name() == word);
                known.ok_or_else(|| UnknownWord { word: word.into(), accepted: &[$($word,)*] })
            }
        }
    };
}

#[derive(Debug, thiserror::Error)]
#[error("`{word}` is not one of: {}", accepted.join(", "))]
pub struct UnknownWord {
    word: String,
    accepted: &'static [&'static str],
}

vocabulary! {
    /// What kind of trouble the job was in, if any.
    Class {
        Progressing = "progressing",
        SlowStraggler = "slow-straggler",
        Sleeping = "sleeping",
        MutexDeadlock = "mutex-deadlock",
        AllocatorLock = "allocator-lock",
        GilDeadlock = "gil-deadlock",
        ThreadPoolSpin = "thread-pool-spin",
        CrashHandlerFreeze = "crash-handler-freeze",
        CoreDump = "core-dump",
        Stopped = "stopped",
        PipeFull = "pipe-full",
        StdinWait = "stdin-wait",
        FileLock = "file-lock",
        SocketWait = "socket-wait",
        DataloaderHang = "dataloader-hang",
        CollectiveMismatch = "collective-mismatch",
        RankDied = "rank-died",
        MpiStall = "mpi-stall",
        MpiStartupHang = "mpi-startup-hang",
        MpiFinalizeHang = "mpi-finalize-hang",
        GpuCollectiveHang = "gpu-collective-hang",
        OomKill = "oom-kill",
        MemoryReclaimStall = "memory-reclaim-stall",
        NetworkFsHang = "network-fs-hang",
        FuseHang = "fuse-hang",
        MmapLock = "mmap-lock",
        GpuSyncHang = "gpu-sync-hang",
        GpuDriverWedge = "gpu-driver-wedge",
        SoftLockup = "soft-lockup",
        #[default]
        Unknown = "unknown",
    }
}

impl Class {
    /// Whether the class says that the job was getting on with its work.
    pub fn is_work(self) -> bool {
        matches!(self, Self::Progressing | Self::SlowStraggler)
    }

    /// Whether the class says that the job was stuck. An OOM kill is a death, and `unknown` says nothing.
    pub fn is_hang(self) -> bool {
        !matches!(self, Self::Progressing | Self::SlowStraggler | Self::Sleeping | Self::OomKill | Self::Unknown)
    }
}

vocabulary! {
    /// Where the cause lies. The job includes the libraries that it loads.
    Fault {
        Job = "job",
        Node = "node",
        Filesystem = "filesystem",
        None = "none",
        #[default]
        Unknown = "unknown",
    }
}

impl Fault {
    /// Whether an administrator has something to mend.
    pub fn is_sites(self) -> bool {
        matches!(self, Self::Node | Self::Filesystem)
    }
}

vocabulary! {
    /// High confidence in a hang needs a proof, or a measured minute in which the job stood still.
    Confidence {
        #[default]
        Low = "low",
        Medium = "medium",
        High = "high",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    pub class: Class,
    pub fault: Fault,
    pub confidence: Confidence,
    /// The answer in one line.
    pub summary: String,
    /// The suspects.
    pub ranks: Vec<u32>,
    /// The observations behind the verdict, the weightiest first.
    pub evidence: Vec<String>,
    /// What to do next.
    pub advice: String,
    /// The nodes at fault, for a node fault.
    pub nodes: Vec<String>,
    /// The mount point at fault.
    pub mount: Option<String>,
    /// Equal for the same hang in another run: it stands for the class and the call sites.
    pub signature: String,
}

impl Verdict {
    /// The job was seen to work, so whoever ends it needs no report.
    pub fn clears_job(&self) -> bool {
        self.class.is_work() && self.confidence > Confidence::Low
    }
}

vocabulary! {
    /// Whether the job was getting anywhere.
    Motion {
        /// Some of it was working.
        Moving = "moving",
        /// Every thread that does its work was measured not to move.
        Still = "still",
        #[default]
        Unknown = "unknown",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    pub state: Motion,
    /// For how long the job was measured to stand still.
    pub still_s: Option<u64>,
    /// Nothing could set it going again: all of it was seen, no wait has a timeout or leads out of the job, and it
    /// has no terminal.
    pub is_final: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Requeue {
    pub recommended: bool,
    pub reason: String,
    /// What was done about it.
    pub action: Option<String>,
}

impl Requeue {
    pub const STILL_WORKING: &str = "a part of the job was still working, and a rerun would start that again";

    /// Whether an unchanged rerun would probably get further, going by the diagnosis alone.
    pub(crate) fn advise(verdict: &Verdict, progress: &Progress, nodes_missing: bool) -> Self {
        let (recommended, reason) = match (verdict.class, verdict.fault) {
            (Class::Progressing | Class::SlowStraggler, _) => {
                (false, "the job was working, and a rerun would not give it more time")
            }
            (Class::Sleeping, _) => (false, "the program was sleeping by its own choice, and would again"),
            (Class::OomKill | Class::MemoryReclaimStall, Fault::Job) => {
                (false, "a rerun would run short of memory again")
            }
            (Class::Unknown, _) => (false, "the cause is not known"),
            _ if progress.state == Motion::Moving => (false, Self::STILL_WORKING),
            _ if verdict.confidence == Confidence::Low => (false, "the verdict is of low confidence"),
            (_, Fault::Node) => (true, "the fault is in a node, so a rerun on other nodes should get further"),
            (_, Fault::Filesystem) => (true, "the fault is in a filesystem, so a later rerun should get further"),
            _ if nodes_missing => (false, "a node sent no snapshot, and the cause may lie there"),
            (Class::MpiStartupHang, _) => (true, "hangs at start-up are mostly races that a rerun gets past"),
            (_, Fault::Unknown) => (false, "nothing shows that a node or a filesystem is at fault"),
            _ => (false, "a rerun would probably hang in the same place"),
        };
        Self { recommended, reason: reason.into(), action: None }
    }
}
