//! What the supervisor knows of its job besides a capture: output, counters and ended processes.

use std::fs::File;
use std::io::IsTerminal;
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, SystemTime};
use whyhung_capture::{MemoryCgroup, cgroup, tree};
use whyhung_snapshot::{EndedTask, Ending, Tick};
use whyhung_worker::Options;

/// Asking a dead mount about an output file blocks.
const LIMIT: Duration = Duration::from_millis(200);

/// Runs `read` in a worker, on our standard output and error, which are the job's.
fn with_outputs<T: serde::Serialize + serde::de::DeserializeOwned>(read: impl FnOnce(&[File]) -> T) -> Option<T> {
    // Closing a copy here would flush the file and could block, so the copies are made once and kept.
    static OUTPUTS: std::sync::LazyLock<Vec<File>> = std::sync::LazyLock::new(|| {
        let copies = [std::io::stdout().as_fd().try_clone_to_owned(), std::io::stderr().as_fd().try_clone_to_owned()];
        copies.into_iter().flatten().map(File::from).collect()
    });
    let keep: Vec<_> = OUTPUTS.iter().map(AsRawFd::as_raw_fd).collect();
    whyhung_worker::run(Options { keep: &keep, ..Options::default() }, LIMIT, || read(&OUTPUTS)).ok()
}

/// Unknown if any output is a pipe or a socket, which keep no time.
pub fn output_quiet_s() -> Option<u64> {
    with_outputs(|outputs| {
        let mut latest = None;
        for output in outputs {
            let about = output.metadata().ok()?;
            if about.is_file() || output.is_terminal() {
                latest = latest.max(about.modified().ok());
            } else if !std::os::unix::fs::FileTypeExt::is_char_device(&about.file_type()) {
                return None;
            }
        }
        Some(SystemTime::now().duration_since(latest?).map_or(0, |quiet| quiet.as_secs()))
    })?
}

pub fn tick(at_ms: i64, memory: Option<&MemoryCgroup>) -> Tick {
    let pids = tree::job_of(std::process::id());
    let read = with_outputs(|outputs| {
        let sizes = outputs.iter().filter_map(|output| output.metadata().ok().filter(|about| about.is_file()));
        let own_cgroup = memory.filter(|memory| !memory.shared).map(|memory| &*memory.directory);
        let (cpu_ms, memory_bytes) = (Some(tree::cpu_ms(&pids)), cgroup::counters(own_cgroup, None).memory_bytes);
        Tick { at_ms, cpu_ms, memory_bytes, output_bytes: sizes.map(|about| about.len()).reduce(u64::saturating_add) }
    });
    let mut tick = read.unwrap_or(Tick { at_ms, ..Tick::default() });
    let reaped = nix::sys::resource::getrusage(nix::sys::resource::UsageWho::RUSAGE_CHILDREN);
    let reaped_ms = reaped
        .map_or(0, |usage| nix::sys::time::TimeValLike::num_milliseconds(&(usage.user_time() + usage.system_time())));
    tick.cpu_ms = tick.cpu_ms.map(|ms| ms + reaped_ms as u64);
    tick
}

/// Reaps one child that has ended, if there is one.
pub fn reap() -> Option<EndedTask> {
    // SAFETY: all zeros is a valid `siginfo_t`, and `waitid` fills in the field that is read from it.
    let pid = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &mut info, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WNOTHREAD);
        info.si_pid()
    };
    let (name, mut status) = ((pid > 0).then(|| tree::name_of(pid as u32))?, 0);
    // SAFETY: it writes only to `status`. It is called directly because nix has no real-time signals.
    let reaped = unsafe { libc::waitpid(pid, &mut status, libc::WNOHANG) } == pid;
    reaped.then(|| EndedTask {
        pid: Some(pid as u32),
        name,
        ending: Ending::from_wait_status(status),
        ..EndedTask::default()
    })
}
