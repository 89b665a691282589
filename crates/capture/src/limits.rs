//! What one capture may cost, whatever the job does. Past each limit, a gap says what was left out.

use crate::kernel_file::{Directory, number};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

pub const MAX_PROCESSES: usize = 16_384;
pub const MAX_THREADS: usize = 131_072;

/// All that the workers may tell the supervisor, which keeps it in memory. A worker that has used its share is ended.
const MESSAGE_BYTES: usize = 128 << 20;
pub const SAMPLERS_MESSAGE_BYTES: usize = MESSAGE_BYTES / 2;
pub const ANALYSTS_MESSAGE_BYTES: usize = MESSAGE_BYTES * 3 / 8;
pub const PYTHON_READERS_MESSAGE_BYTES: usize = MESSAGE_BYTES / 8;
/// How much of the analyst's share may go to command lines and open files, so that the stacks always fit.
pub const DETAIL_BYTES: usize = 8 << 20;
/// Likewise, for how many frames it may send the hashes that a later capture compares.
pub const PRINTED_FRAMES: usize = 64 << 10;
/// The frames of all distinct stacks. Inlined calls can make these many more than the analyst has sent.
pub const STORED_FRAMES: usize = 2 << 20;

/// What the sampler may hold of memory maps and of running threads' samples.
pub const SAMPLERS_BYTES: usize = 256 << 20;
/// What a parser may allocate. A file that unpacks without end then costs its worker, and not the node.
const PARSER_BYTES: u64 = 2 << 30;

/// A job of a thousand processes needs more handles than the usual soft limit allows.
pub fn allow_many_files() {
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
}

/// A worker lives for moments, so its heaps grow in large steps and are not given back bit by bit.
pub fn grow_heap_in_large_steps() {
    // SAFETY: the calls take no pointer.
    unsafe {
        libc::mallopt(libc::M_TOP_PAD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 16 << 20);
    }
}

/// For a worker that interprets what the job controls.
pub fn for_parser() {
    allow_many_files();
    grow_heap_in_large_steps();
    let status = Directory::open("/proc/self".as_ref()).and_then(|own| own.head("status")).unwrap_or_default();
    let limit = (number::<u64>(&status, "VmData").unwrap_or(0) << 10) + PARSER_BYTES;
    let _ = setrlimit(Resource::RLIMIT_DATA, limit, limit);
    // A core file would hold the job's memory, and take time that the job does not have.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
}
