//! Live processes to look at, and ways to ask a snapshot about them.

use crate::{checkout, output_of, prefix, scratch, wait_until};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use whyhung_snapshot::{Frame, Process, Sample, Snapshot, StackId, Thread, store};

pub const NOBODY: u32 = 65534;

/// A process group that is killed when this is dropped.
pub struct Job {
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl Job {
    /// Returns once it has printed a line that starts with `ready`.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut child =
            command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).spawn().expect("it starts");
        let mut job = Self { output: BufReader::new(child.stdout.take().expect("it is piped")), child };
        let line = job.line();
        assert!(line.starts_with("ready"), "{command:?} printed {line:?}");
        // Until the child that said so has ended, the job has a process that runs.
        let announces = |pid: &u32| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"announcer\n");
        wait_until("the announcer to end", 30, || !tree(job.pid()).iter().any(announces));
        job
    }

    /// Returns once all of its threads are asleep too.
    #[track_caller]
    pub fn asleep(command: &mut Command) -> Self {
        let job = Self::start(command);
        wait_until("the job to fall asleep", 30, || {
            tree(job.pid()).iter().all(|&pid| !states(pid).contains(['R', 'D']))
        });
        job
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Empty at the end of its output.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).expect("its output can be read");
        line.trim_end().to_owned()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|ended| ended.is_none()) {
            tree(self.pid()).into_iter().for_each(|pid| signal(pid, Signal::SIGKILL));
        }
        let _ = killpg(Pid::from_raw(self.pid() as i32), Signal::SIGKILL);
        let _ = self.child.wait();
    }
}

pub fn signal(pid: u32, signal: Signal) {
    let _ = kill(Pid::from_raw(pid as i32), signal);
}

/// The file `name` of each of a process's threads.
pub fn thread_files(pid: u32, name: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let files = threads.filter_map(|thread| fs::read(thread.path().join(name)).ok());
    files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect()
}

/// A letter for each thread.
pub fn states(pid: u32) -> String {
    thread_files(pid, "status").iter().filter_map(|status| status.split_once("\nState:\t")?.1.chars().next()).collect()
}

/// A process, then its descendants.
pub fn tree(pid: u32) -> Vec<u32> {
    let children = thread_files(pid, "children").join(" ");
    [pid].into_iter().chain(children.split_whitespace().flat_map(|child| tree(child.parse().expect("a pid")))).collect()
}

/// Under root, the command runs as an ordinary user.
pub fn unprivileged(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    if nix::unistd::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY).current_dir("/");
    }
    command
}

pub fn whyhung_path() -> PathBuf {
    prefix().join("bin/whyhung")
}

pub fn workload_source(name: &str) -> PathBuf {
    checkout().join("tests/workloads").join(name)
}

/// Runs a shell script in `directory`, with `$WORKLOADS` naming the workloads' sources.
pub fn shell(directory: &Path, script: &str) -> String {
    output_of(Command::new("bash").args(["-ec", script]).env("WORKLOADS", workload_source("")).current_dir(directory))
}

/// The last snapshot in a report directory.
#[track_caller]
pub fn snapshot_in(report: &Path) -> Snapshot {
    let file = File::open(report.join("snapshots.json.zst")).expect("there is a report");
    store::decode(file).expect("it unpacks").last().expect("it holds a snapshot").expect("it is whole")
}

/// Whether Yama lets an ordinary user look at a process that it did not start.
pub fn may_snap_unprivileged() -> bool {
    fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").map_or(true, |scope| scope.trim() == "0")
}

#[track_caller]
pub fn snap(pid: u32, options: &[&str]) -> Snapshot {
    snap_with(Command::new(whyhung_path()), pid, options)
}

#[track_caller]
pub fn snap_with(mut whyhung: Command, pid: u32, options: &[&str]) -> Snapshot {
    let directory = scratch();
    let report = directory.path().join("report");
    output_of(whyhung.args(["snap", "--pid", &pid.to_string(), "--out"]).arg(&report).args(options));
    snapshot_in(&report)
}

pub trait Ask {
    fn process(&self, name: &str) -> &Process;
    fn thread(&self, name: &str) -> &Thread;
    fn frames(&self, stack: Option<StackId>) -> Vec<&Frame>;

    /// The functions of a sample's stack, innermost first, with `?` for one that has no name.
    fn functions_in(&self, sample: &Sample) -> Vec<&str> {
        self.frames(sample.stack).iter().map(|frame| frame.function.as_deref().unwrap_or("?")).collect()
    }

    /// Fails unless the thread's last stack has these functions in this order, innermost first.
    #[track_caller]
    fn assert_calls(&self, thread: &Thread, expected: &[&str]) {
        let functions = self.functions_in(last(thread));
        let mut rest = functions.iter();
        assert!(
            expected.iter().all(|name| rest.any(|function| function == name)),
            "{expected:?} are not in {functions:?}"
        );
    }

    #[track_caller]
    fn frame(&self, thread: &Thread, function: &str) -> &Frame {
        self.assert_calls(thread, &[function]);
        self.frames(last(thread).stack).into_iter().find(|frame| frame.function.as_deref() == Some(function)).unwrap()
    }
}

impl Ask for Snapshot {
    #[track_caller]
    fn process(&self, name: &str) -> &Process {
        self.processes.iter().find(|process| process.name == name).unwrap_or_else(|| panic!("no {name} in {self:#?}"))
    }

    #[track_caller]
    fn thread(&self, name: &str) -> &Thread {
        let mut threads = self.processes.iter().flat_map(|process| &process.threads);
        threads.find(|thread| thread.name == name).unwrap_or_else(|| panic!("no thread {name} in {self:#?}"))
    }

    fn frames(&self, stack: Option<StackId>) -> Vec<&Frame> {
        stack.into_iter().flat_map(|id| self.stacks.frames(id)).collect()
    }
}

pub fn last(thread: &Thread) -> &Sample {
    thread.samples.last().expect("a thread has a sample")
}

/// Leaves the test, as skipped, where the caller may not look at processes that it did not start.
#[macro_export]
macro_rules! needs_snap {
    () => {
        if !nix::unistd::geteuid().is_root() && !$crate::live::may_snap_unprivileged() {
            return $crate::skip("it needs root, or kernel.yama.ptrace_scope=0");
        }
    };
}
