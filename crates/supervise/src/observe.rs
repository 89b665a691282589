//! What the supervisor knows of its job besides a capture: output, counters and ended processes.

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use whyhung_capture::{MemoryCgroup, cgroup, tree};
use whyhung_snapshot::{EndedTask, Ending, Tick, Time};
use whyhung_worker::{Error, Options, Worker};

/// Asking a dead mount about an output file blocks.
const LIMIT: Duration = Duration::from_millis(200);

#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Reading {
    pub tick: Tick,
    /// Unknown if any output is a pipe or a socket, which keep no time.
    pub output_quiet_s: Option<u64>,
}

/// Reads the job's counters, and looks at our standard output and error, which are the job's.
#[derive(Default)]
pub struct Gauge {
    /// No other worker is started while this one is blocked, or a long outage would collect one a minute.
    blocked: Option<Worker<Reading>>,
}

impl Gauge {
    pub fn read(&mut self, memory: Option<&MemoryCgroup>) -> Reading {
        self.blocked.take_if(|worker| !matches!(worker.receive(Instant::now()), Err(Error::Late)));
        if self.blocked.is_some() {
            return Reading::default();
        }
        let (pids, reaped_ms) = (tree::job_of(std::process::id()), reaped_cpu_ms());
        let options = Options { keep: &[libc::STDOUT_FILENO, libc::STDERR_FILENO], ..Options::default() };
        let worker = Worker::spawn(options, |sender| {
            let own_cgroup = memory.filter(|memory| !memory.shared).map(|memory| &*memory.directory);
            let (output_bytes, output_quiet_s) = outputs();
            let (cpu_ms, memory_bytes) =
                (Some(tree::cpu_ms(&pids) + reaped_ms), cgroup::counters(own_cgroup, None).memory_bytes);
            sender.send(&Reading { tick: Tick { at_ms: 0, cpu_ms, memory_bytes, output_bytes }, output_quiet_s });
        });
        let Ok(mut worker) = worker else { return Reading::default() };
        worker.receive(Instant::now() + LIMIT).inspect_err(|_| self.blocked = Some(worker)).unwrap_or_default()
    }
}

fn reaped_cpu_ms() -> u64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN);
    usage.map_or(0, |usage| (usage.user_time() + usage.system_time()).num_milliseconds() as u64)
}

/// Their size, and the time since either was written.
fn outputs() -> (Option<u64>, Option<u64>) {
    let (mut size, mut latest, mut all_tell) = (None, None, true);
    for output in [std::io::stdout().as_fd(), std::io::stderr().as_fd()] {
        let Ok(about) = nix::sys::stat::fstat(output) else { continue };
        match about.st_mode & libc::S_IFMT {
            libc::S_IFREG => *size.get_or_insert(0) += about.st_size as u64,
            libc::S_IFCHR if output.is_terminal() => {}
            libc::S_IFCHR => continue,
            _ => all_tell = false,
        }
        latest = latest.max(Some(Time(about.st_mtime * 1000 + about.st_mtime_nsec / 1_000_000)));
    }
    (size, latest.filter(|_| all_tell).map(|latest| Time::now().since(latest).as_secs()))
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
