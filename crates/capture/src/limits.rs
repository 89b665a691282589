//! The resource limits of our own processes.

use crate::kernel_file::{Directory, number};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// What a parser may allocate. A file that unpacks without end then costs its worker, and not the node.
const PARSER_BYTES: u64 = 2 << 30;

/// A job of a thousand processes needs more handles than the usual soft limit allows.
pub fn allow_many_files() {
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
}

/// For a worker that interprets what the job controls.
pub fn for_parser() {
    allow_many_files();
    let status = Directory::open("/proc/self".as_ref()).and_then(|own| own.head("status")).unwrap_or_default();
    let limit = (number::<u64>(&status, "VmData").unwrap_or(0) << 10) + PARSER_BYTES;
    let _ = setrlimit(Resource::RLIMIT_DATA, limit, limit);
    // A core file would hold the job's memory, and take time that the job does not have.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
}
