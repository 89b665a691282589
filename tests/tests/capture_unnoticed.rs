//! A look cuts no system call short, because it stops no thread. `WHYHUNG_TEST_LOOKS` sets how many are taken.

use nix::sys::signal::Signal;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use whyhung_snapshot::{Sample, Snapshot, State};
use whyhung_tests::live::{
    Ask, Job, may_snap_unprivileged, signal, snap_with, snapshot_in, states, thread_files, unprivileged, whyhung_path,
};
use whyhung_tests::{needs_root, needs_snap, scratch, skip, wait_until, whyhung, workload};

fn looks() -> usize {
    std::env::var("WHYHUNG_TEST_LOOKS").map_or(100, |count| count.parse().expect("WHYHUNG_TEST_LOOKS is a number"))
}

fn start_large_calls() -> Job {
    // The job keeps two cores busy, so it must not run while whyhung is being built.
    whyhung_path();
    Job::start(&mut unprivileged(workload("large_calls")))
}

fn running_samples(snapshot: &Snapshot) -> Vec<&Sample> {
    let threads = snapshot.processes.iter().flat_map(|process| &process.threads);
    threads.flat_map(|thread| &thread.samples).filter(|sample| sample.state == Some(State::Running)).collect()
}

/// Looks at the job many times, and fails if it noticed. Returns the functions of each thread that was running.
fn look_at_large_calls(who: &str, whyhung: impl Fn() -> Command) -> Vec<Vec<String>> {
    let mut job = start_large_calls();
    let mut stacks = Vec::new();
    for _ in 0..looks() {
        let snapshot = snap_with(whyhung(), job.pid(), &["--samples", "1", "--no-lines"]);
        for sample in running_samples(&snapshot) {
            stacks.push(snapshot.functions_in(sample).into_iter().map(String::from).collect::<Vec<_>>());
        }
    }
    signal(job.pid(), Signal::SIGTERM);
    let tallies: Vec<_> = std::iter::repeat_with(|| job.line()).take_while(|line| !line.is_empty()).collect();

    let summary = format!(
        "{} looks as {who} met {} running threads, {} with a stack. Calls, cut short, interrupted: {tallies:?}",
        looks(),
        stacks.len(),
        stacks.iter().filter(|stack| !stack.is_empty()).count(),
    );
    // Written directly, since the test runner hides what a passing test prints.
    let _ = writeln!(std::io::stderr(), "{summary}");
    assert_eq!(tallies.len(), 5, "{summary}");
    assert!(tallies.iter().all(|tally| tally.ends_with(" 0 0")), "{summary}");
    // The reader of /dev/urandom never blocks, so every look meets at least that one.
    assert!(stacks.len() >= looks(), "{summary}");
    stacks
}

#[test]
fn roots_looks_cut_no_call_short() {
    needs_root!();
    let stacks = look_at_large_calls("root", whyhung);
    // A thread that waits for a CPU throughout a look gives no stack.
    let read: Vec<_> = stacks.iter().filter(|stack| !stack.is_empty()).collect();
    assert!(2 * read.len() > stacks.len(), "only {} of {} running threads have a stack", read.len(), stacks.len());
    for stack in read {
        assert!(stack.iter().any(|function| function == "main"), "{stack:?} does not reach main");
    }
}

#[test]
fn a_users_looks_cut_no_call_short() {
    if !may_snap_unprivileged() {
        return skip("it needs kernel.yama.ptrace_scope=0");
    }
    look_at_large_calls("a user", || unprivileged(whyhung_path()));
}

fn strace(trace: &Path) -> Command {
    let mut strace = Command::new("strace");
    strace.args(["-f", "-e", "trace=ptrace", "-o"]).arg(trace);
    strace
}

#[track_caller]
fn assert_no_ptrace(trace: &Path) {
    let trace = fs::read_to_string(trace).unwrap();
    assert!(trace.matches("+++ ").count() > 1, "the trace did not follow the workers:\n{trace}");
    let calls: Vec<_> = trace.lines().filter(|line| line.contains("ptrace(")).collect();
    assert!(calls.is_empty(), "{} ptrace calls, the first being {}", calls.len(), calls[0]);
}

#[test]
fn snap_makes_no_ptrace_call() {
    needs_snap!();
    let (job, directory) = (start_large_calls(), scratch());
    let trace = directory.path().join("trace");
    let mut traced = strace(&trace);
    traced.arg(whyhung_path());
    let snapshot = snap_with(traced, job.pid(), &[]);
    assert!(!running_samples(&snapshot).is_empty(), "{snapshot:#?}");
    assert_no_ptrace(&trace);
}

/// The job outlives the signal that `run` holds, so a stop could still cost it data.
#[test]
fn a_timeout_makes_no_ptrace_call_on_a_job_that_handles_sigterm() {
    needs_snap!();
    let directory = scratch();
    let [trace, report] = ["trace", "report"].map(|name| directory.path().join(name));
    // A job that strace had followed would be spared for having a debugger. So strace attaches to `run` alone, which
    // the job has stopped to keep its timeout from passing first.
    let script = "trap 'echo handled; exit' TERM; kill -STOP $PPID; echo ready; while :; do :; done";
    let mut run =
        Job::start(whyhung().args(["run", "--timeout", "2s", "--out"]).arg(&report).args(["--", "sh", "-c", script]));
    wait_until("`run` to stop", 30, || states(run.pid()).contains('T'));
    let mut tracer = strace(&trace).args(["-q", "-p", &run.pid().to_string()]).spawn().unwrap();
    wait_until("strace to attach", 30, || {
        thread_files(run.pid(), "status").iter().all(|status| !status.contains("TracerPid:\t0\n"))
    });
    signal(run.pid(), Signal::SIGCONT);

    assert_eq!(run.line(), "handled");
    assert_eq!(run.child.wait().unwrap().code(), Some(124));
    assert!(tracer.wait().unwrap().success());
    let snapshot = snapshot_in(&report);
    assert!(!running_samples(&snapshot).is_empty(), "{snapshot:#?}");
    assert_no_ptrace(&trace);
}
