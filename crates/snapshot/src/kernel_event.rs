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

impl KernelEvent {
    /// Whether it is a GPU error that NVIDIA's catalogue gives to the program: a bad access, or the clean-up after one.
    pub fn is_programs_gpu_error(&self) -> bool {
        let codes = ["): 13,", "): 31,", "): 43,", "): 45,"];
        self.kind == KernelEventKind::GpuXid && codes.iter().any(|code| self.line.contains(code))
    }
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
