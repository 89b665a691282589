//! Stacks and names, of real processes.

use nix::sys::signal::Signal;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use whyhung_snapshot::{FrameKind, SIGNAL_FRAME, Snapshot, StackEnd, State};
use whyhung_tests::live::*;
use whyhung_tests::{needs_root, needs_snap, output_of, scratch, wait_until, workload};

const MANY_CALLS: [&str; 5] = ["block_forever", "step_b", "step_a", "thread_body", "main"];

/// Builds `many` as `program` with a shell script, and looks at it.
fn snap_built(script: &str) -> Snapshot {
    let directory = scratch();
    shell(directory.path(), &format!("many() {{ cc -pthread \"$@\" -o program $WORKLOADS/many.c; }}; {script}"));
    let job = Job::asleep(&mut Command::new(directory.path().join("program")));
    snap(job.pid(), &["--samples", "1"])
}

#[test]
fn odd_frames_are_walked_to_their_end() {
    needs_snap!();
    let job = Job::start(&mut Command::new(workload("odd_frames")));
    wait_until("all but one thread to park", 30, || states(job.pid()).matches('S').count() == 8);
    let snapshot = snap(job.pid(), &[]);
    for shape in ["handler", "segv", "nullcall", "altstack", "alloca", "realign", "bigframe", "vdso"] {
        let thread = snapshot.thread(shape);
        snapshot.assert_calls(thread, &[&format!("body_{shape}"), &format!("entry_{shape}")]);
        assert!(matches!(last(thread).stack_end, StackEnd::Complete | StackEnd::Guessed), "{shape}");
    }
    snapshot.assert_calls(snapshot.thread("segv"), &["parking_handler", SIGNAL_FRAME, "bad_store"]);
    let signal = |shape| snapshot.frame(snapshot.thread(shape), SIGNAL_FRAME).signal;
    assert_eq!([signal("segv"), signal("altstack")], [Some(libc::SIGSEGV), Some(libc::SIGUSR1)]);
    assert_eq!(snapshot.gaps, []);
}

#[test]
fn an_overflowed_stack_is_whole_and_a_deeper_one_is_cut_with_a_gap() {
    needs_snap!();
    let job = Job::asleep(&mut Command::new(workload("overflow")));
    let snapshot = snap(job.pid(), &["--samples", "1"]);
    let overflowed = &snapshot.processes[0].threads[1];
    snapshot.assert_calls(overflowed, &["park", SIGNAL_FRAME, "recurse", "recurse", "overflow"]);
    assert_eq!(last(snapshot.thread("deep")).stack_end, StackEnd::TooDeep);
    assert!(snapshot.gaps.iter().any(|gap| gap.why.contains("4096 frames")), "{:?}", snapshot.gaps);
}

#[test]
fn a_guessed_frame_pointer_gives_the_stack_that_a_stop_shows() {
    for flags in ["-O0", "-O2 -fno-omit-frame-pointer"] {
        let directory = scratch();
        shell(directory.path(), &format!("cc {flags} -pthread -o program $WORKLOADS/odd_frames.c"));
        let run = Command::new(whyhung_path())
            .args(["run", "--timeout=2s", "--out=r", "./program"])
            .current_dir(&directory)
            .output();
        assert_eq!(run.unwrap().status.code(), Some(124));
        let snapshot = snapshot_in(&directory.path().join("r"));
        let parked = snapshot.processes[0].threads.iter().filter(|thread| thread.name != "vdso");
        for thread in parked {
            let (first, stopped) = (&thread.samples[0], last(thread));
            assert_eq!(
                [first.stack_end, stopped.stack_end],
                [StackEnd::Guessed, StackEnd::Complete],
                "{flags} {}",
                thread.name
            );
            assert_eq!(snapshot.functions_in(first), snapshot.functions_in(stopped), "{flags}");
        }
    }
}

#[test]
fn lines_come_from_every_kind_of_debug_information() {
    needs_snap!();
    let split = "objcopy --only-keep-debug program p.debug; strip program; objcopy --add-gnu-debuglink=p.debug program";
    for script in [
        "many -O2 -g".into(),
        "many -O2 -gdwarf-4 -gz=zlib -no-pie".into(),
        "many -O2 -g -flto".into(),
        "many -O2 -g -static".into(),
        "many -O2 -g; objcopy --remove-section=.debug_aranges --compress-debug-sections=zstd program".into(),
        format!("many -O2 -g; {split}"),
        format!("many -O2 -g -Wl,--build-id=none; {split}; mkdir .debug; mv p.debug .debug"),
    ] {
        let snapshot = snap_built(&script);
        let main = &snapshot.processes[0].threads[0];
        snapshot.assert_calls(main, &MANY_CALLS);
        let frame = snapshot.frame(main, "thread_body");
        assert!(frame.line == Some(28) && frame.file.as_ref().unwrap().ends_with("/many.c"), "{script}: {frame:?}");
    }
}

#[test]
fn inlined_calls_are_frames_of_their_own() {
    needs_snap!();
    let source = r#"printf '%s\n' '#include <unistd.h>' 'namespace io {' 'static inline void wait() { pause(); }' '}' \
        'int main() { write(1, "ready\n", 6);' 'io::wait(); return 1; }' >p.cpp"#;
    for flags in ["", "-flto"] {
        let snapshot = snap_built(&format!("{source}; c++ -w -O2 -g {flags} -o program p.cpp"));
        let frames = snapshot.frames(last(&snapshot.processes[0].threads[0]).stack);
        let own = frames.iter().filter(|frame| frame.file.as_ref().is_some_and(|file| file.ends_with("p.cpp")));
        let own: Vec<_> =
            own.map(|frame| (frame.function.as_deref().unwrap(), frame.line.unwrap(), frame.inlined)).collect();
        assert_eq!(own, [("wait", 3, true), ("main", 6, false)]);
    }
}

#[test]
fn a_stripped_program_keeps_build_id_and_offset_and_takes_no_stale_debug_file() {
    needs_snap!();
    let snapshot =
        snap_built("many -O0 -g; mv program p.debug; many -O2 -s; objcopy --add-gnu-debuglink=p.debug program");
    let main = last(&snapshot.processes[0].threads[0]);
    let own: Vec<_> = snapshot
        .frames(main.stack)
        .into_iter()
        .filter(|frame| frame.module.as_ref().unwrap().ends_with("/program"))
        .collect();
    assert!(own.len() > 20 && main.stack_end == StackEnd::Complete);
    assert!(
        own.iter().all(|frame| frame.function.is_none() && frame.build_id.is_some() && frame.offset.is_some()),
        "{own:?}"
    );
}

#[test]
fn mini_debug_info_gives_names() {
    needs_snap!();
    let snapshot = snap_built(
        "many -O2; objcopy --only-keep-debug program mini; xz mini; strip program
         objcopy --add-section .gnu_debugdata=mini.xz program",
    );
    snapshot.assert_calls(&snapshot.processes[0].threads[0], &MANY_CALLS);
}

#[test]
fn cpp_and_fortran_names_read_as_their_source() {
    needs_snap!();
    let job = Job::start(&mut Command::new(workload("omp_idle")));
    let snapshot = snap(job.pid(), &[]);
    snapshot.assert_calls(&snapshot.processes[0].threads[0], &["trainer::wait_for_input<float>", "main"]);
    let snapshot = snap_built("gfortran -g -o program $WORKLOADS/fortran_names.f90");
    snapshot.assert_calls(&snapshot.processes[0].threads[0], &["solver::relax", "outer_step", "heat"]);
}

#[test]
fn rust_names_read_as_their_source() {
    needs_snap!();
    let job = Job::asleep(Command::new(whyhung_path()).args(["run", "sh", "-c", "echo ready; exec sleep 600"]));
    let snapshot = snap(job.pid(), &["--samples", "1"]);
    snapshot.assert_calls(snapshot.thread("whyhung"), &["whyhung::main"]);
}

#[test]
fn a_deleted_program_and_library_with_odd_names_still_give_names() {
    needs_snap!();
    let directory = scratch();
    shell(
        directory.path(),
        r#"cc -O2 -pthread -shared -fPIC -Dmain=in_library -o libmany.so $WORKLOADS/many.c
           echo 'int in_library(int, char **); int main(int n, char **v) { return in_library(n, v) + 1; }' >main.c
           cc -O2 -o $'\xff\e) x' main.c -L. -lmany -Wl,-rpath,"$PWD""#,
    );
    let program = directory.path().join(OsStr::from_bytes(b"\xff\x1b) x"));
    let job = Job::asleep(&mut unprivileged(&program));
    shell(directory.path(), "rm ./*; echo other >libmany.so");
    if may_snap_unprivileged() {
        // Its owner cannot open the library any more, and has what is loaded of it.
        let snapshot = snap_with(unprivileged(whyhung_path()), job.pid(), &[]);
        snapshot.assert_calls(snapshot.thread("\u{fffd}\x1b) x"), &["in_library", "main"]);
    }
    if nix::unistd::geteuid().is_root() {
        let snapshot = snap(job.pid(), &[]);
        snapshot.assert_calls(&snapshot.processes[0].threads[0], &["thread_body", "in_library", "main"]);
    }
}

#[test]
fn a_container_shows_its_own_files_and_the_nodes_ids() {
    needs_root!();
    let inside = "mount -t tmpfs private /tmp; cp \"$0\" /tmp/inside; cd /tmp
                  setpriv --reuid=65534 --regid=65534 --clear-groups ./inside; exit";
    let job =
        Job::asleep(Command::new("unshare").args(["-mpf", "--mount-proc", "sh", "-c", inside]).arg(workload("abba")));
    let pid = tree(job.pid())[2];
    let as_owner = may_snap_unprivileged().then(|| unprivileged(whyhung_path()));
    for whyhung in as_owner.into_iter().chain([Command::new(whyhung_path())]) {
        let snapshot = snap_with(whyhung, pid, &[]);
        let threads = &snapshot.process("inside").threads;
        assert_eq!(snapshot.frame(&threads[1], "update_index").line, Some(11));
        let owner = threads[2].tid;
        assert!(
            matches!(threads[1].wait, Some(whyhung_snapshot::Wait::Mutex { owner: found, .. }) if found == owner),
            "{threads:?}"
        );
    }
}

#[test]
fn a_stopped_process_is_read_and_stays_stopped() {
    needs_snap!();
    let job = Job::start(&mut Command::new(workload("busy")));
    signal(job.pid(), Signal::SIGSTOP);
    wait_until("it to stop", 30, || states(job.pid()) == "T");
    let snapshot = snap(job.pid(), &[]);
    snapshot.assert_calls(snapshot.thread("busy"), &["main"]);
    assert_eq!((last(snapshot.thread("busy")).state, &*states(job.pid())), (Some(State::Stopped), "T"));
}

#[test]
fn a_process_under_a_debugger_is_read() {
    needs_snap!();
    let commands = ["-batch-silent", "-ex", "break commit_step", "-ex", "run", "-ex", "shell sleep 600"];
    let job = Job::asleep(Command::new("gdb").args(commands).arg(workload("busy")));
    wait_until("the breakpoint", 30, || tree(job.pid()).len() > 2);
    let snapshot = snap(job.pid(), &["--samples", "1"]);
    snapshot.assert_calls(snapshot.thread("busy"), &["commit_step", "main"]);
    assert_eq!(
        (snapshot.process("busy").tracer, last(snapshot.thread("busy")).state),
        (Some(job.pid()), Some(State::Traced))
    );
}

#[test]
fn a_process_whose_main_thread_has_ended_is_read() {
    needs_snap!();
    let snapshot = snap_built(
        r#"echo '#include "common.h"
           FRAME void *survivor(void *p) { say_ready(); pause(); return p; }
           int main() { spawn(survivor, 0); pthread_exit(0); }' >p.c; cc -I$WORKLOADS -O2 -pthread -o program p.c"#,
    );
    let process = &snapshot.processes[0];
    snapshot.assert_calls(&process.threads[1], &["survivor"]);
    assert!(process.ending.is_none() && !process.exiting && process.exe.is_some(), "{process:?}");
}

#[test]
fn a_call_that_never_returns_is_told_from_a_loop_of_calls() {
    needs_snap!();
    let job = Job::start(&mut Command::new(workload("loops")));
    let snapshot = snap(job.pid(), &["--samples", "4"]);
    for name in ["stuck", "in_register", "on_stack", "in_big_frame"] {
        let ran = |pair: &&[whyhung_snapshot::Sample]| pair[1].cpu_us.unwrap() > pair[0].cpu_us.unwrap() + 2000;
        let samples: Vec<_> = snapshot.thread(name).samples.windows(2).filter(ran).map(|pair| &pair[1]).collect();
        assert!(!samples.is_empty(), "{name} did not run");
        for sample in samples {
            let outside =
                snapshot.functions_in(sample).iter().rev().position(|function| *function == name).unwrap() as u32;
            assert_eq!(sample.unchanged_frames, Some(outside + u32::from(name == "stuck")), "{name}");
        }
    }
}

/// `$WHYHUNG_TEST_PYTHONS` lists more interpreters, separated by colons.
#[test]
fn python_frames_lie_among_the_native_ones() {
    needs_snap!();
    let more = std::env::var("WHYHUNG_TEST_PYTHONS").unwrap_or_default();
    for python in ["/usr/bin/python3"].into_iter().chain(more.split_terminator(':')) {
        let version = output_of(Command::new(python).arg("-V"));
        let job = Job::start(Command::new(python).arg(workload_source("python_threads.py")));
        let snapshot = snap(job.pid(), &[]);
        assert_eq!((snapshot.processes.len(), &snapshot.gaps), (3, &vec![]), "{version}");
        for process in &snapshot.processes {
            let [_, sleeper, sorter, spinner] = &process.threads[..] else {
                snapshot.assert_calls(&process.threads[0], &["sleeper", "<module>", "Py_RunMain"]);
                continue;
            };
            let frame = snapshot.frame(sleeper, "sleeper");
            assert_eq!((frame.kind, frame.line), (FrameKind::Python, Some(10)), "{version}");
            snapshot.assert_calls(sorter, &["key", "sorter"]);
            let functions = snapshot.functions_in(last(sorter));
            assert!(
                !functions.windows(2).any(|pair| pair == ["key", "sorter"]) && functions[0] != "key",
                "{version}: `sorted` is not in {functions:?}"
            );
            snapshot.assert_calls(spinner, &["spinner"]);
            assert!(spinner.holds_gil && !sleeper.holds_gil, "{version}");
        }
    }
}

#[test]
fn a_python_loop_around_one_native_call_is_told_from_a_stuck_call() {
    needs_snap!();
    let directory = scratch();
    shell(directory.path(), "cc -O2 -shared -fPIC -o loops.so $WORKLOADS/loops.c");
    for (spins, is_stuck) in [("-1", true), ("3000000", false)] {
        let mut python = Command::new("/usr/bin/python3");
        let job = Job::start(
            python.arg(workload_source("python_loops.py")).arg(directory.path().join("loops.so")).arg(spins),
        );
        let snapshot = snap(job.pid(), &["--samples", "6"]);
        let samples = &snapshot.processes[0].threads[0].samples[2..];
        let same = samples.iter().filter(|sample| {
            let outside = snapshot.functions_in(sample).iter().rev().position(|function| *function == "train");
            sample.unchanged_frames > outside.map(|outside| outside as u32)
        });
        assert_eq!(same.count(), if is_stuck { samples.len() } else { 0 }, "{samples:?}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn assembly_without_unwind_information_does_not_hide_its_callers() {
    needs_snap!();
    let snapshot = snap_built(
        r#"echo '#include "common.h"
           void kernel(void);
           asm(".text; kernel: push %rbp; mov $1, %ebp; sub $30000, %rsp; 1: mov $34, %eax; syscall; jmp 1b; .size kernel, . - kernel");
           FRAME void multiply(void) { kernel(); NO_TAIL_CALL(); }
           int main() { say_ready(); multiply(); }' >p.c; cc -I$WORKLOADS -O2 -fno-omit-frame-pointer -o program p.c"#,
    );
    let sample = last(&snapshot.processes[0].threads[0]);
    assert_eq!(
        (&snapshot.functions_in(sample)[..3], sample.stack_end),
        (&["kernel", "multiply", "main"][..], StackEnd::Guessed)
    );
}

#[test]
fn a_program_without_unwind_tables_is_followed_by_its_frame_pointers() {
    needs_snap!();
    let snapshot = snap_built("many -O1 -fno-omit-frame-pointer -fno-asynchronous-unwind-tables");
    let main = &snapshot.processes[0].threads[0];
    snapshot.assert_calls(main, &MANY_CALLS);
    assert_eq!(snapshot.functions_in(last(main)).iter().filter(|function| function.starts_with("step_")).count(), 20);
}
