//! What a frame can mean. docs/rules.md describes each role for those who write frames files.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    // Ways to wait.
    Lock,
    Gil,
    Condition,
    Join,
    Child,
    Sleep,
    Pause,
    Poll,
    Yield,
    Read,
    Write,
    Socket,
    Accept,
    Stdin,
    FileLock,
    // Whose code it is.
    Runtime,
    Library,
    Output,
    Allocator,
    Crash,
    Pool,
    Idle,
    Helper,
    Launcher,
    ProcessStart,
    LoaderWait,
    LoaderWorker,
    Gpu,
    // Between ranks.
    Communication,
    GpuCommunication,
    Polling,
    Transfer,
    Startup,
    Finalize,
    Collective,
    Send,
    Receive,
    Request,
    // In the kernel.
    NetworkFs,
    Fuse,
    GpuDriver,
    Semaphore,
    AddressSpace,
    MmapLock,
    Reclaim,
    Oom,
    CoreDump,
    Exit,
    Fifo,
    Spin,
    Stopped,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Roles(pub(super) u64);

impl Roles {
    /// Every way to wait.
    pub const WAITS: Roles = Roles((1 << Role::Runtime as u64) - 1);
    /// The calls between ranks that a program makes by name.
    pub const CALLS: Roles =
        Roles::of(&[Role::Startup, Role::Finalize, Role::Collective, Role::Send, Role::Receive, Role::Request]);
    /// Any part of a library that connects ranks.
    pub const BETWEEN_RANKS: Roles = Roles::CALLS.and(Roles::of(&[Role::Communication, Role::GpuCommunication]));

    pub const fn of(roles: &[Role]) -> Self {
        match roles {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u64 | Self::of(rest).0),
        }
    }

    pub const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn has(self, role: Role) -> bool {
        self.0 & 1 << role as u64 != 0
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}
