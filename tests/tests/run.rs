//! `whyhung run` stands between a command and its caller without being noticed, until the command hangs.

use nix::sys::signal::Signal;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use whyhung_snapshot::{Ending, Trigger};
use whyhung_tests::live::*;
use whyhung_tests::{scratch, wait_until, workload};

/// Runs a shell script as an ordinary user.
fn run(directory: &Path, options: &[&str], script: &str) -> Command {
    let mut run = unprivileged(whyhung_path());
    run.arg("run")
        .args(options)
        .args(["--", "bash", "-c", script])
        .current_dir(directory)
        .env("ABBA", workload("abba"));
    run
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn a_command_that_ends_is_unchanged_and_leaves_nothing() {
    let directory = scratch();
    let mut command = run(directory.path(), &["--timeout", "1h"], "cat; echo error >&2; exit 3");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"input").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stdout, &*output.stderr), (Some(3), &b"input"[..], &b"error\n"[..]));
    for signal in [libc::SIGSEGV, libc::SIGTERM, libc::SIGKILL, libc::SIGPIPE, libc::SIGRTMIN() + 2] {
        let status = run(directory.path(), &[], &format!("ulimit -c 0; kill -{signal} $$")).status().unwrap();
        assert_eq!(status.signal(), Some(signal));
    }
    assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 0);
}

#[test]
fn the_command_inherits_what_it_would_have() {
    let show = r#"sh -c 'exec 2>&1; grep "^Sig[BI]" /proc/self/status; ls /proc/self/fd; ulimit -n'"#;
    let [alone, supervised] = [String::new(), format!("{} run --", whyhung_path().display())].map(|prefix| {
        shell(
            "/".as_ref(),
            &format!(
                "exec 7</dev/null; ulimit -Sn 512; env --ignore-signal=HUP,CHLD --block-signal=USR2 {prefix} {show}"
            ),
        )
    });
    assert_eq!(supervised, alone);
}

#[test]
fn a_command_that_cannot_start_ends_as_in_a_shell() {
    for (program, status) in [("/no/such/program", 127), ("/dev/null", 126)] {
        let output = Command::new(whyhung_path()).args(["run", program]).output().unwrap();
        assert!(output.status.code() == Some(status) && stderr(&output).contains(program), "{output:?}");
    }
}

#[test]
fn a_timeout_reports_the_whole_job_and_ends_it() {
    let directory = scratch();
    let script = "(setsid $ABBA &); (sh -c 'sleep 0.2; exit 9' &); trap 'echo saved; exit' TERM; sleep 600 & wait";
    let output = std::fs::File::create(directory.path().join("output")).unwrap();
    let mut command = run(directory.path(), &["--timeout", "6s"], script);
    let mut child = command.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(124));
    let report = directory.path().join(format!("whyhung-{}", child.id()));
    let output = std::fs::read_to_string(directory.path().join("output")).unwrap();
    assert!(output.contains("saved\n") && output.contains(&format!("{}/report.txt\n", report.display())), "{output}");

    let snapshot = snapshot_in(&report);
    assert_eq!((snapshot.trigger, snapshot.processes.len(), &snapshot.gaps), (Trigger::Timeout, 3, &vec![]));
    assert!(snapshot.processes.iter().all(|process| states(process.pid).is_empty()), "a process is left");
    assert!(snapshot.ended.iter().any(|task| task.ending == Ending::Exit(9) && task.name.as_deref() == Some("sh")));
    assert!((3..=6).contains(&snapshot.output_quiet_s.unwrap()));
    // The earlier look, halfway to the timeout.
    let daemon = &snapshot.process("abba").threads[1];
    let now = daemon.samples.iter().find(|sample| sample.at_ms >= 0).unwrap();
    assert!(
        daemon.samples[0].at_ms < -2000 && now.unchanged_frames == Some(snapshot.functions_in(now).len() as u32),
        "{daemon:?}"
    );
}

#[test]
fn a_job_that_ignores_the_timeout_is_killed() {
    let directory = scratch();
    let options = ["--timeout", "1s", "--kill-after", "1s", "--out", "report"];
    let output = run(directory.path(), &options, "trap '' TERM; sleep 600 & wait").output().unwrap();
    assert_eq!(output.status.code(), Some(124));
    assert_eq!(states(snapshot_in(&directory.path().join("report")).process("sleep").pid), "");
}

#[test]
fn sigterm_waits_for_a_report_and_other_signals_do_not() {
    let directory = scratch();
    let script = "trap 'echo usr1' USR1; trap 'echo term; exit 5' TERM; $ABBA & while :; do wait; done";
    let mut job = Job::start(&mut run(directory.path(), &["--out", "report"], script));
    signal(job.pid(), Signal::SIGUSR1);
    assert!(job.line() == "usr1" && !directory.path().join("report").exists());
    signal(job.pid(), Signal::SIGTERM);
    assert_eq!((job.line(), job.child.wait().unwrap().code()), ("term".into(), Some(5)));
    let snapshot = snapshot_in(&directory.path().join("report"));
    assert_eq!(snapshot.trigger, Trigger::Signal);
    snapshot.assert_calls(&snapshot.process("abba").threads[1], &["update_index"]);
}

#[test]
fn a_job_that_signals_its_own_group_gets_no_report() {
    let directory = scratch();
    let mut job = Job::start(&mut run(directory.path(), &[], "trap 'echo ready' TERM; kill 0; sleep 0.5; echo once"));
    assert!(job.line() == "once" && job.child.wait().unwrap().success());
    assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 0);
}

#[test]
fn the_command_has_the_terminal_and_one_interrupt() {
    let directory = scratch();
    std::fs::write(
        directory.path().join("job"),
        "trap 'echo caught' INT; read -r line; echo got $line; sleep 600; sleep 1; exit 4",
    )
    .unwrap();
    // Tests that were started in the background ignore SIGINT, and a shell cannot trap what it was born ignoring.
    let command = format!("exec env --default-signal=INT {} run bash job", whyhung_path().display());
    let mut script = Command::new("script");
    script.args(["-qec", &command, "/dev/null"]).current_dir(&directory).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut terminal = script.spawn().unwrap();
    let mut keys = terminal.stdin.take().unwrap();
    keys.write_all(b"typed\n").unwrap();
    wait_until("the line to be read", 30, || {
        tree(terminal.id()).iter().any(|&pid| thread_files(pid, "comm") == ["sleep\n"])
    });
    keys.write_all(b"\x03").unwrap();
    let mut screen = String::new();
    terminal.stdout.take().unwrap().read_to_string(&mut screen).unwrap();
    assert!(screen.contains("got typed") && screen.matches("caught").count() == 1, "{screen}");
    assert_eq!(terminal.wait().unwrap().code(), Some(4));
}

#[test]
fn a_report_that_cannot_be_written_goes_to_a_temporary_directory() {
    let directory = scratch();
    let mut command = run(directory.path(), &["--timeout", "1s", "--out", "/proc/report"], "exec $ABBA");
    let said = stderr(&command.env("TMPDIR", directory.path()).output().unwrap());
    let spare = std::fs::read_dir(directory.path()).unwrap().next().unwrap().unwrap().path();
    assert!(said.contains("cannot write /proc/report") && said.contains(spare.to_str().unwrap()), "{said}");
    assert_eq!(snapshot_in(&spare).processes.len(), 1);
}

#[test]
fn our_line_follows_the_commands_last_words_and_only_if_it_fails() {
    let directory = scratch();
    for (ending, has_line) in [("kill $!; exit 1", true), ("kill $!; exit 0", false), ("exit 1", false)] {
        let script = format!("trap 'sleep 1; echo 42 >&2; {ending}' TERM; printf 1, >&2; $ABBA & wait");
        let output = directory.path().join("output");
        let mut command = run(directory.path(), &[], &script);
        let mut job = Job::start(command.stderr(std::fs::File::create(&output).unwrap()));
        signal(job.pid(), Signal::SIGTERM);
        job.child.wait().unwrap();
        let output = std::fs::read_to_string(output).unwrap();
        let rest = output.strip_prefix("1,42\n").unwrap_or_else(|| panic!("{ending}: {output}"));
        assert!(
            if has_line { rest.starts_with("whyhung: mutex-deadlock") } else { rest.is_empty() },
            "{ending}: {rest}"
        );
        assert!(directory.path().join(format!("whyhung-{}/report.txt", job.pid())).exists());
    }
}

#[test]
fn the_directories_above_the_report_follow_the_umask() {
    let run = format!("{} run --timeout 1s --out a/b/report sleep 600 2>/dev/null", whyhung_path().display());
    assert_eq!(
        shell(scratch().path(), &format!("umask 002; {run} || stat -c %a a a/b a/b/report")).trim(),
        "775\n775\n700"
    );
}
