//! What a thread can be doing.

/// In rising order of how much it tells: when threads or processes differ, the greatest is nearest to the cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Activity {
    /// A pool's worker, a helper or a launcher with nothing to do.
    Idle,
    /// It waits for a child process, or for what another process of the job is to send.
    Child,
    /// It waits for another thread to end.
    Join,
    /// It waits for an event that cannot be named: on a condition variable, in `poll`, in `pause`.
    Wait,
    /// It is in no known wait.
    #[default]
    Compute,
    /// It is inside the allocator, in no known wait.
    Allocating,
    Accept,
    Sleep,
    Socket,
    Stdin,
    PoolWait,
    GpuSync,
    Exchange(Call),
    LoaderWait,
    PipeWrite,
    FileLock,
    Lock,
    Gil,
    CrashHandler,
    AllocatorLock,
    Stopped,
    /// It is blocked in the kernel beyond a signal's reach, for no reason that is known here.
    Disk,
    KernelSpin,
    MmapLock,
    Reclaim,
    Oom,
    GpuDriver,
    NetworkFs,
    Fuse,
    CoreDump,
    Ended,
}

/// The kind of a call between ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Call {
    /// Only the library's inner frames are known.
    Unnamed,
    /// It waits for a send or a receive that it began earlier.
    Request,
    Send,
    Receive,
    Collective,
    Finalize,
    Startup,
}

impl Activity {
    pub fn call(self) -> Option<Call> {
        if let Self::Exchange(call) = self { Some(call) } else { None }
    }

    /// It waits for something that it does not name, so the cause is in another thread or process.
    pub fn is_passive(self) -> bool {
        self <= Self::Wait
    }

    pub fn is_in_kernel(self) -> bool {
        (Self::Disk..Self::Ended).contains(&self)
    }

    /// A thread does not run during such a wait, so if it ran, the wait ended.
    pub fn blocks_outright(self) -> bool {
        use Activity::*;
        matches!(self, Socket | Stdin | PipeWrite | Stopped | Disk | MmapLock | NetworkFs | Fuse)
    }

    /// A thread may wake on a timer during such a wait, only to look and wait again.
    pub fn may_doze(self) -> bool {
        use Activity::*;
        self.is_passive()
            || matches!(self, Accept | Sleep | LoaderWait | FileLock | Gil | CrashHandler | AllocatorLock)
            || matches!(self, Exchange(Call::Startup | Call::Finalize))
    }
}
