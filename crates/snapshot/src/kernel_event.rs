//! What the kernel's log said.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelEvent {
    pub kind: KernelEventKind,
    pub pid: Option<u32>,
    /// The name of the process that the line is about.
    pub process: Option<String>,
    /// The server, target or device that the line is about.
    pub subject: Option<String>,
    pub line: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KernelEventKind {
    HungTask,
    SoftLockup,
    OomKill,
    Segfault,
    NfsNotResponding,
    NfsRecovered,
    LustreEviction,
    GpuXid,
}
