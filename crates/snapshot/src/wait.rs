//! What a blocked thread waits for, as far as the kernel and the process's memory tell.

use crate::is_default;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "on", rename_all = "kebab-case")]
pub enum Wait {
    /// A futex that is no mutex with a known owner: a condition variable, a semaphore, a barrier.
    Futex {
        address: u64,
        timed: bool,
        /// It lies in a shared file, through which a process outside the job could wake the thread.
        #[serde(default, skip_serializing_if = "is_default")]
        in_shared_file: bool,
    },
    /// A mutex that records its owner. `name` is its symbol, if it is a global.
    Mutex {
        address: u64,
        name: Option<String>,
        owner: u32,
        owner_exited: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        timed: bool,
    },
    /// The end of another thread.
    Join {
        tid: u32,
        #[serde(default, skip_serializing_if = "is_default")]
        timed: bool,
    },
    /// The end of a child process; any child without `pid`.
    Child {
        pid: Option<u32>,
    },
    /// A sleep, with the length that was asked for.
    Sleep {
        requested_ms: Option<u64>,
    },
    /// `peers` are the job's processes that hold the other end.
    Pipe {
        fd: u32,
        writing: bool,
        peers: Vec<u32>,
    },
    Terminal {
        fd: u32,
        writing: bool,
    },
    /// `peer` is `address:port` or a socket's path; `peer_pid` is set if one of the job's processes holds it.
    Socket {
        fd: u32,
        peer: Option<String>,
        peer_pid: Option<u32>,
        listening: bool,
        /// For a TCP connection: the time since data last went over it, in either direction.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        quiet_ms: Option<u64>,
    },
    /// `poll`, `select` or `epoll_wait`. `on_only` is what it watches, if that is one descriptor.
    Poll {
        timeout_ms: Option<u64>,
        on_only: Option<Box<Wait>>,
    },
    /// `holder` is left out if it belongs to another user.
    FileLock {
        path: String,
        holder: Option<u32>,
    },
    /// A call on a file, or a fault on a mapped one.
    File {
        fd: Option<u32>,
        path: Option<String>,
        mount: Option<Mount>,
    },
}

impl Wait {
    /// The wait itself, or for a poll of one descriptor, the wait on that.
    pub fn object(&self) -> &Self {
        match self {
            Self::Poll { on_only: Some(only), .. } => only,
            wait => wait,
        }
    }

    /// Whether the call will return by itself when some time has passed.
    pub fn has_timeout(&self) -> bool {
        match self {
            Self::Futex { timed, .. } | Self::Mutex { timed, .. } | Self::Join { timed, .. } => *timed,
            Self::Poll { timeout_ms, .. } => timeout_ms.is_some(),
            Self::Sleep { .. } => true,
            _ => false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mount {
    pub point: String,
    /// `nfs4`, `lustre`, `fuse.sshfs`.
    pub filesystem: String,
    /// The device, or the server and its export.
    pub source: String,
}
