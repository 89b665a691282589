//! Capture neither hangs nor harms, whatever happens to it or to the job.

use nix::sys::signal::Signal;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use whyhung_snapshot::{Gap, Snapshot, StackEnd, State, Trigger, Wait};
use whyhung_tests::live::*;
use whyhung_tests::{needs_root, needs_snap, scratch, wait_for, wait_until, workload};

/// Ends `churn`, and returns what it noticed.
fn noticed_by(mut churn: Job) -> String {
    signal(churn.pid(), Signal::SIGTERM);
    wait_until("the job to end", 60, || states(churn.pid()) == "Z");
    churn.line()
}

#[test]
fn no_blocked_call_is_interrupted() {
    needs_snap!();
    let mut job = Job::asleep(&mut Command::new(workload("waits")));
    let snapshot = snap(job.pid(), &[]);
    for thread in &snapshot.processes[0].threads[1..] {
        snapshot.assert_calls(thread, &[&format!("in_{}", thread.name)]);
    }
    signal(job.pid(), Signal::SIGKILL);
    assert_eq!(job.line(), "");
}

#[test]
fn a_job_that_forks_execs_and_signals_notices_nothing() {
    needs_snap!();
    let churn = Job::start(&mut Command::new(workload("churn")));
    for _ in 0..60 {
        let snapshot = snap(churn.pid(), &["--samples", "1", "--no-lines"]);
        assert!(snapshot.processes.iter().any(|process| process.pid == churn.pid() && process.threads.len() >= 4));
    }
    assert_eq!(noticed_by(churn), "0 signals lost, 0 bad children, 0 calls interrupted");
}

#[test]
fn killed_at_200_moments_it_leaves_nothing_stopped_lost_or_half_written() {
    needs_snap!();
    let (churn, directory) = (Job::start(&mut Command::new(workload("churn"))), scratch());
    let start = |report: &Path| {
        let mut snap = Command::new(whyhung_path());
        snap.args(["snap", "--samples=1", "--no-lines", "--pid", &churn.pid().to_string(), "--out"]).arg(report);
        snap.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    };
    let mut random = fastrand::Rng::with_seed(1);
    let (mut whole, mut cut_short) = (Duration::ZERO, 0);
    for attempt in 0..200 {
        if attempt % 20 == 0 {
            let began = Instant::now();
            assert!(start(&directory.path().join("whole")).wait().unwrap().success());
            whole = began.elapsed();
        }
        let report = directory.path().join(attempt.to_string());
        let mut snap = start(&report);
        std::thread::sleep(whole.mul_f64(random.f64()));
        // The supervisor, one worker, or all of them.
        let ours = tree(snap.id());
        let victims = [&ours[..1], &ours[ours.len() - 1..], &ours[..]][attempt % 3];
        victims.iter().for_each(|&pid| signal(pid, Signal::SIGKILL));
        cut_short += u32::from(!snap.wait().unwrap().success());
        wait_until("our processes to go", 30, || ours.iter().all(|&pid| !states(pid).contains(['R', 'S', 'D'])));
        let is_free = |status: &String| status.contains("TracerPid:\t0\n") && !status.contains("stop)");
        wait_until("every thread to be let go", 30, || thread_files(churn.pid(), "status").iter().all(is_free));
        let written = |name: &str| std::fs::read_to_string(report.join(name)).ok();
        if report.join("snapshots.json.zst").exists() {
            snapshot_in(&report);
        }
        assert!(
            written("report.yaml")
                .is_none_or(|yaml| serde_yaml::from_str::<serde_yaml::Mapping>(&yaml).unwrap().contains_key("gaps"))
        );
        assert!(written("report.txt").is_none_or(|text| text.ends_with('\n')));
    }
    assert!(cut_short >= 40, "only {cut_short} kills came in time");
    assert_eq!(noticed_by(churn), "0 signals lost, 0 bad children, 0 calls interrupted");
}

#[test]
fn a_job_with_a_flood_of_long_paths_cannot_fill_our_memory() {
    needs_snap!();
    // Listed whole, the paths would take 200 MB.
    let script = "import os, time
for _ in range(15):
    os.mkdir('d' * 250); os.chdir('d' * 250)
files = [os.open('f', os.O_CREAT) for _ in range(900)]
for _ in range(59):
    if os.fork() == 0: break
else:
    print('ready', flush=True)
time.sleep(600)";
    let directory = scratch();
    let job = Job::asleep(Command::new("python3").args(["-c", script]).current_dir(&directory));
    let snapshot = snap(job.pid(), &["--samples", "1", "--no-lines"]);
    let files = snapshot.processes.iter().flat_map(|process| &process.files);
    let path_bytes: usize = files.map(|file| file.path.len()).sum();
    assert!((1 << 20..=8 << 20).contains(&path_bytes), "{path_bytes} bytes of paths");
    assert!(snapshot.gaps.iter().any(|gap| gap.what == "some open files"), "{:?}", snapshot.gaps);
    assert_eq!(snapshot.processes.len(), 60);
    for process in &snapshot.processes {
        snapshot.assert_calls(&process.threads[0], &["<module>"]);
    }
}

#[test]
fn a_damaged_file_costs_only_its_own_frames() {
    needs_snap!();
    let directory = scratch();
    shell(
        directory.path(),
        "cc -O2 -g -pthread -shared -fPIC -Dmain=in_library -o libmany.so $WORKLOADS/many.c
        echo 'int in_library(int, char **); int main(int n, char **v) { return in_library(n, v) + 1; }' >main.c
        cc -O2 -o program main.c -L. -lmany -Wl,-rpath,\"$PWD\"",
    );
    let script = format!("{} >/dev/null & exec ./program", workload("abba").display());
    let job = Job::asleep(Command::new("sh").args(["-c", &script]).current_dir(&directory));
    let library = directory.path().join("libmany.so");
    let (original, mut random) = (std::fs::read(&library).unwrap(), fastrand::Rng::with_seed(1));
    for attempt in 0..40 {
        let mut bytes = original.clone();
        for _ in 0..attempt * 20 {
            bytes[random.usize(0..original.len())] = random.u8(..);
        }
        bytes.truncate(if attempt % 4 == 0 { random.usize(0..original.len()) } else { original.len() });
        std::fs::write(&library, bytes).unwrap();
        let snapshot = snap(job.pid(), &["--samples", "1"]);
        assert_eq!(snapshot.frame(&snapshot.process("abba").threads[1], "update_index").line, Some(11));
        assert!(
            snapshot.process("program").threads.iter().all(|thread| !snapshot.functions_in(last(thread)).is_empty())
        );
    }
}

/// A FUSE mount that stalls when a victim asks it to, and recovers when this is dropped or after a minute.
struct Stalled {
    server: Job,
    mount: String,
    directory: tempfile::TempDir,
}

impl Stalled {
    /// The script has `$MOUNT`, and `$VICTIM`, `$ABBA` and `$WHYHUNG` as programs.
    fn run(script: &str) -> Self {
        let directory = scratch();
        let mount = directory.path().join("mount").display().to_string();
        std::fs::create_dir(&mount).unwrap();
        workload("stuck/libcold.so");
        let mut server = Command::new(workload("stuck/stallfs"));
        server.args(["-t", "60", &mount, "--", "sh", "-c", script]).env("MOUNT", &mount).current_dir(&directory);
        server.env("VICTIM", workload("stuck/victim")).env("ABBA", workload("abba")).env("WHYHUNG", whyhung_path());
        Self { server: Job::start(&mut server), mount, directory }
    }

    fn report(&self, trigger: Trigger) -> Snapshot {
        let report = self.directory.path().join("report");
        wait_for("the report", 45, || {
            report.join("report.txt").exists().then(|| snapshot_in(&report)).filter(|found| found.trigger == trigger)
        })
    }
}

fn assert_healthy_one_is_whole(snapshot: &Snapshot) {
    let healthy = &snapshot.process("abba").threads;
    snapshot.assert_calls(&healthy[1], &["update_index"]);
    assert!(healthy.iter().all(|thread| thread.samples.len() >= 2 && last(thread).stack_end == StackEnd::Complete));
}

/// Looks at a victim and a healthy process beside it, long before the mount recovers.
fn beside_stuck(mode: &str) -> (Snapshot, String) {
    let stalled = Stalled::run(&format!(
        "$ABBA >started & until [ -s started ]; do sleep 0.05; done; $VICTIM {mode} $MOUNT & wait"
    ));
    let shell = tree(stalled.server.pid())[1];
    let stuck_threads = match mode {
        "exe" => 0,
        "mmap" => 2,
        _ => 1,
    };
    wait_until("the victim to get stuck", 30, || {
        tree(shell).iter().map(|&pid| states(pid).matches('D').count()).sum::<usize>() == stuck_threads
    });
    let began = Instant::now();
    let snapshot = snap(shell, &[]);
    assert!(began.elapsed() < Duration::from_secs(25), "it waited for the mount");
    assert_healthy_one_is_whole(&snapshot);
    (snapshot, stalled.mount.clone())
}

fn kernel_functions(snapshot: &Snapshot, thread: &str) -> String {
    let frames = snapshot.frames(last(snapshot.thread(thread)).kernel_stack);
    frames.iter().filter_map(|frame| frame.function.as_deref()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_thread_stuck_on_a_file_shows_the_file_and_its_mount() {
    needs_root!();
    for (mode, file) in [("read", "data.bin"), ("cwd", "result.txt"), ("lib", "libcold.so"), ("mmap", "data.bin")] {
        let (snapshot, point) = beside_stuck(mode);
        let victim = snapshot.thread("victim");
        let Some(Wait::File { path: Some(path), mount: Some(mount), .. }) = &victim.wait else {
            panic!("{mode}: {victim:?}")
        };
        assert_eq!([path, &mount.point, &mount.source], [&format!("{point}/{file}"), &point, "deadserver:/export"]);
        assert_eq!(last(victim).state, Some(State::Uninterruptible));
        assert!(kernel_functions(&snapshot, "victim").contains("fuse_"), "{mode}");
        if mode == "mmap" {
            assert!(snapshot.gaps.iter().any(|gap| gap.blocked && gap.pid == Some(victim.tid)), "{:?}", snapshot.gaps);
        } else {
            snapshot.assert_calls(victim, &["main"]);
        }
    }
}

#[test]
fn a_program_on_a_dead_mount_is_walked_from_memory() {
    needs_root!();
    let (snapshot, _) = beside_stuck("exe");
    snapshot.assert_calls(snapshot.thread("solver"), &["sleep", "__libc_start_main"]);
    assert!(snapshot.gaps.iter().any(|gap| gap.blocked && gap.what.ends_with("/solver")), "{:?}", snapshot.gaps);
}

#[test]
fn a_process_stuck_in_exec_or_exit_is_there() {
    needs_root!();
    let (snapshot, _) = beside_stuck("exit");
    assert!(snapshot.process("victim").exiting && kernel_functions(&snapshot, "victim").contains("fuse_flush"));
    // Kernels differ in what they show during `execve`, and in when the name changes.
    for mode in ["exec", "execveat"] {
        let (snapshot, _) = beside_stuck(mode);
        let mut threads = snapshot.processes.iter().flat_map(|process| &process.threads);
        let stuck = threads.find(|thread| last(thread).state == Some(State::Uninterruptible)).unwrap();
        assert!(last(stuck).kernel_stack.is_some() || snapshot.gaps.iter().any(|gap| gap.blocked), "{mode}");
        assert_eq!(stuck.wait, None, "{mode}: the program is not what it waits for");
        assert!(snapshot.gaps.iter().all(|gap| gap.what != Gap::MEMORY_AND_STACKS), "{mode}: mmap_lock is not held");
    }
}

#[test]
fn a_process_stuck_in_exit_keeps_what_it_had_before_the_kill() {
    needs_root!();
    let stalled = Stalled::run(
        r#"$WHYHUNG run --timeout 3s --kill-after 1s --out report -- sh -c '
            exec 7>$MOUNT/results; echo ready; export RANK=3 WORLD_SIZE=4; sleep 600 &
            exec 7>&-; ls $MOUNT/.stall' 2>/dev/null; sleep 60"#,
    );
    let snapshot = stalled.report(Trigger::StuckKill);
    let process = snapshot.process("sleep");
    assert!(
        process.exiting && process.rank == Some(3) && process.exe.as_ref().unwrap().ends_with("/sleep"),
        "{process:?}"
    );
    assert!(
        process
            .files
            .iter()
            .any(|file| file.path.ends_with("/results") && file.mount.as_ref().unwrap().point == stalled.mount)
    );
    snapshot.assert_calls(&process.threads[0], &["clock_nanosleep"]);
}

#[test]
fn a_job_whose_output_is_on_a_dead_mount_is_reported() {
    needs_root!();
    let stalled = Stalled::run(
        r#"echo ready; $WHYHUNG run --timeout 3s --out report -- sh -c '
            $ABBA >/dev/null & sleep 0.5; [ -e $MOUNT/.stall ]' >$MOUNT/output 2>&1"#,
    );
    assert_healthy_one_is_whole(&stalled.report(Trigger::Timeout));
}

#[test]
fn stuck_workers_are_capped() {
    needs_root!();
    // A private /run keeps the count from the other tests, and from the machine's own whyhung.
    let mut stalled = Stalled::run(
        r#"mount -t tmpfs private /run; $VICTIM exe $MOUNT & victim=$!; sleep 1
           snap() { $WHYHUNG snap --pid $victim --samples 1 --no-lines --out "report-$1" 2>&1 >/dev/null; }
           stuck() { set -- /run/whyhung-workers/*; echo $#; }
           while [ $(stuck) -lt 64 ]; do (for n in $(seq 8); do snap $n >/dev/null & done; wait); done
           touch -d '+1 minute' /run/whyhung-workers/*; snap fresh | grep 'the report is in' || echo refused
           touch -d '-10 seconds' /run/whyhung-workers/*; snap refused; kill $victim; kill -USR1 $STALLFS_PID; victim=$$
           until snap again | grep 'the report is in'; do sleep 0.1; done"#,
    );
    assert!(stalled.server.line().ends_with("report-fresh"), "workers that were only just killed counted as stuck");
    let refusal = stalled.server.line();
    assert!(refusal.contains("earlier workers are still stuck on this node"), "{refusal}");
    assert!(stalled.server.line().ends_with("report-again"));
}
