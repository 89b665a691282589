//! What threads wait for, which processes are included, and what stays private.

use std::process::Command;
use whyhung_snapshot::{Ending, State, Wait};
use whyhung_tests::live::*;
use whyhung_tests::{needs_root, needs_snap, scratch, wait_until, workload};

macro_rules! assert_wait {
    ($snapshot:ident, $name:expr, $pattern:pat $(if $guard:expr)?) => {
        let wait = &$snapshot.thread($name).wait;
        assert!(matches!(wait, Some($pattern) $(if $guard)?), "{}: {wait:?}", $name);
    };
}

/// Each thread's socket is read at its own moment, so two may differ in how long it has been quiet.
fn without_clock(wait: &Wait) -> Wait {
    let mut wait = wait.clone();
    if let Wait::Socket { quiet_ms: Some(quiet_ms), .. } = &mut wait {
        *quiet_ms = 0;
    }
    wait
}

#[test]
fn each_kind_of_wait_names_its_other_end() {
    needs_snap!();
    let directory = scratch();
    let job = Job::asleep(unprivileged(workload("facts")).arg(directory.path()));
    let (found, child) = (snap(job.pid(), &[]), tree(job.pid())[1]);
    for (name, writes) in [("pipe_read", false), ("pipe_write", true), ("fifo", false)] {
        assert_wait!(found, name, Wait::Pipe { writing, peers, .. } if *writing == writes && *peers == [child]);
    }
    for (name, file) in [("flock", "/flock"), ("posix_lock", "/posix"), ("ofd_lock", "/ofd")] {
        assert_wait!(found, name, Wait::FileLock { path, holder } if path.ends_with(file) && *holder == Some(child));
    }
    assert_wait!(found, "terminal", Wait::Terminal { writing: false, .. });
    assert_wait!(found, "unix", Wait::Socket { peer_pid, .. } if *peer_pid == Some(child));
    assert_wait!(found, "tcp", Wait::Socket { peer: Some(peer), peer_pid, .. } if peer.starts_with("127.0.0.1:") && *peer_pid == Some(child));
    assert_wait!(found, "accept", Wait::Socket { listening: true, peer: None, .. });
    for (name, like, limit) in
        [("poll", "pipe_read", Some(5_000_000)), ("select", "tcp", None), ("epoll", "unix", None)]
    {
        let same = without_clock(found.thread(like).wait.as_ref().unwrap());
        assert_wait!(found, name, Wait::Poll { timeout_ms, on_only: Some(only) } if *timeout_ms == limit && without_clock(only) == same);
    }
    assert_wait!(found, "child", Wait::Child { pid } if *pid == Some(child));
    assert_wait!(found, "sleep", Wait::Sleep { requested_ms: Some(7_200_000) });
    assert_wait!(found, "sleep_until", Wait::Sleep { requested_ms: Some(3_598_000..=3_602_000) });
    assert_wait!(found, "abandoned", Wait::Mutex { name: Some(name), owner_exited: true, .. } if name == "abandoned");
    assert_wait!(found, "inherited", Wait::Mutex { owner, owner_exited: false, .. } if *owner == job.pid());
    assert_wait!(found, "condition", Wait::Futex { timed: false, .. });
    assert_wait!(found, "facts", Wait::Join { tid, timed: false } if *tid == found.thread("condition").tid);

    let (process, waiter) = (found.process("facts"), found.thread("sleep"));
    let alive_ms = process.age_ms.unwrap() + last(waiter).at_ms as u64;
    assert!((last(waiter).at_ms as u64 - 20..=alive_ms + 50).contains(&waiter.blocked_ms.unwrap()), "{waiter:?}");
    assert!(
        process
            .files
            .iter()
            .any(|file| file.path.ends_with("/flock") && file.writable && file.modified_ago_s.is_some())
    );
    assert!(!found.frames(last(found.thread("pipe_read")).kernel_stack).is_empty());
}

#[test]
fn zombies_and_orphans_belong_to_the_tree() {
    needs_snap!();
    let script = "(tail -f /dev/null &); sh -c 'sleep 0.2; ulimit -c 0; kill -BUS $$' & echo ready; exec sleep 600";
    let job = Job::start(Command::new("sh").args(["-c", script]));
    wait_until("the zombie", 30, || tree(job.pid()).iter().any(|&pid| states(pid) == "Z"));
    let snapshot = snap(job.pid(), &[]);
    assert_eq!(
        (snapshot.process("sh").ending, last(snapshot.thread("sh")).state),
        (Some(Ending::Signal(libc::SIGBUS)), Some(State::Zombie))
    );
    assert_ne!(snapshot.process("tail").parent, Some(job.pid()));
    assert_eq!(snapshot.processes.len(), 3);
}

#[test]
fn of_the_environment_only_the_rank_is_kept() {
    needs_snap!();
    let variables = [("PMI_RANK", "1"), ("RANK", "5"), ("WORLD_SIZE", "8"), ("TOKEN", "hunter2")];
    let job = Job::asleep(Command::new(workload("many")).envs(variables));
    let snapshot = snap(job.pid(), &["--samples", "1"]);
    assert_eq!((snapshot.processes[0].rank, snapshot.processes[0].world_size), (Some(5), Some(8)));
    assert!(!serde_json::to_string(&snapshot).unwrap().contains("hunter2"));
}

#[test]
fn root_shows_a_user_nothing_of_a_setuid_or_private_process() {
    needs_root!();
    let directory = scratch();
    shell(
        directory.path(),
        r#"cp /bin/sleep setuid; chown 1 setuid; chmod 4755 setuid; cp /bin/sleep setgid; chgrp 1 setgid; chmod 2755 setgid
           cp /bin/sleep unreadable; chmod 711 unreadable"#,
    );
    let script = "for name in setuid setgid unreadable; do ./$name 654321 & done; echo ready; exec sleep 600";
    let job = Job::asleep(unprivileged("sh").args(["-c", script]).current_dir(&directory));
    let snapshot = snap(job.pid(), &[]);
    let hidden: Vec<_> = snapshot.gaps.iter().filter_map(|gap| gap.pid).collect();
    assert_eq!((snapshot.processes.len(), hidden.len()), (1, 3), "{snapshot:#?}");
    assert!(!serde_json::to_string(&snapshot).unwrap().contains("\"654321"));
}

#[test]
fn a_process_that_is_missing_or_anothers_is_refused_with_the_reason() {
    for (pid, reason) in [("4194305", "there is no process 4194305"), ("1", "belongs to user 0")] {
        let refusal = unprivileged(whyhung_path()).args(["snap", "--pid", pid]).output().unwrap();
        assert!(!refusal.status.success() && String::from_utf8_lossy(&refusal.stderr).contains(reason), "{refusal:?}");
    }
}

#[test]
fn a_trace_shows_no_costly_kernel_file_and_no_program_read_by_root() {
    needs_root!();
    let (directory, program) = (scratch(), workload("odd_frames"));
    let job = Job::start(&mut unprivileged(&program));
    let trace = directory.path().join("trace");
    let mut strace = Command::new("strace");
    strace
        .args(["-ff", "-y", "-e", "trace=%file,pread64,read,process_vm_readv,setresuid,clone3", "-o"])
        .arg(&trace)
        .arg(whyhung_path());
    let snapshot = snap_with(strace, job.pid(), &[]);
    snapshot.assert_calls(snapshot.thread("vdso"), &["entry_vdso"]);
    let threads = std::fs::read_dir(directory.path()).unwrap().flatten();
    let threads: Vec<_> = threads
        .map(|file| (file.path(), String::from_utf8_lossy(&std::fs::read(file.path()).unwrap()).into_owned()))
        .collect();
    assert!(threads.iter().any(|(_, calls)| calls.contains("/schedstat")));
    for denied in ["smaps", "numa_maps", "numa_stat", "memory.stat", "process_vm_readv("] {
        assert!(threads.iter().all(|(_, calls)| !calls.contains(denied)), "{denied}");
    }
    // A thread runs as the user if it became the user, or was started by one that had.
    let mut as_user: Vec<_> = threads.iter().filter(|(_, calls)| calls.contains("setresuid(65534")).collect();
    for next in 0.. {
        let Some((_, calls)) = as_user.get(next) else { break };
        let started =
            calls.lines().filter(|line| line.starts_with("clone3(")).filter_map(|line| line.rsplit(' ').next());
        let started: Vec<_> = started.map(|tid| trace.with_extension(tid)).collect();
        as_user.extend(threads.iter().filter(|(path, _)| started.contains(path)));
    }
    let reads_program = |calls: &str| {
        calls.lines().any(|line| line.contains("read") && line.contains(&format!("<{}>,", program.display())))
    };
    let readers: Vec<_> = threads.iter().filter(|(_, calls)| reads_program(calls)).collect();
    assert!(!readers.is_empty() && readers.iter().all(|reader| as_user.contains(reader)));
}

#[test]
fn ten_thousand_threads_are_all_there() {
    needs_snap!();
    let job = Job::start(Command::new(workload("many")).args(["4", "2500", "5"]));
    let snapshot = snap(job.pid(), &["--samples", "2", "--no-lines"]);
    let threads = snapshot.processes.iter().flat_map(|process| &process.threads);
    assert_eq!(threads.filter(|thread| snapshot.functions_in(last(thread)).contains(&"thread_body")).count(), 10_000);
}
