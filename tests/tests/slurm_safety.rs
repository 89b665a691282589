//! Whatever the job does and whatever fails on our side, the job and the node are as they would be without us.

use std::fs;
use std::path::Path;
use std::process::Command;
use whyhung_tests::slurm::{Cluster, Setup, program, ranks_in, report_in, threads_in};
use whyhung_tests::{checkout, needs_root, output_of, prefix, scratch, wait_for, wait_until, workload};

fn assert_no_trace(cluster: &Cluster) {
    cluster.await_clean();
    assert_eq!(cluster.as_user("ls -A | grep -v '^slurm-.*out$'; true"), "");
    assert_eq!(cluster.as_root("find $LAB_DIR/var -type f"), "");
    assert_eq!(cluster.syslog(), "");
}

#[test]
fn a_job_that_ends_by_itself_is_the_same_as_without_us() {
    needs_root!();
    let cluster = Cluster::start(&Setup::default());
    let scripts = [
        "srun -N1 -n1 -w node2 echo hello; printf 'no newline' >&2".to_owned(),
        "srun bash -c 'ls /proc/self/fd; grep -E \"^Sig(Blk|Ign)\" /proc/self/status' | sort; env | cut -d= -f1 | sort; exit 3".into(),
        "(setsid sleep 600 &); kill -SEGV $$".into(),
        // Slurm kills what is left of these, through the gate.
        format!("exec 3< <(srun {} 2>/dev/null); read -u3; read -u3; echo done", program("abba")),
        "srun -K1 bash -c '((SLURM_PROCID)) && sleep 1 && exit 7; sleep 600' 2>/dev/null; echo failed".into(),
    ];
    let run_all = || {
        let jobs = scripts.each_ref().map(|script| cluster.submit("-N2", script));
        jobs.map(|job| (cluster.await_end(&job), cluster.field(&job, "ExitCode"), cluster.output(&job)))
    };
    let with_us = run_all();
    assert_no_trace(&cluster);
    fs::write(cluster.lab_dir().join("etc/plugstack.conf"), "").unwrap();
    assert_eq!(with_us, run_all());
    assert_eq!(with_us.map(|(_, status, _)| status), ["0:0", "3:0", "0:11", "0:0", "0:0"]);
}

#[test]
fn cancelling_a_working_or_interactive_job_leaves_nothing() {
    needs_root!();
    let cluster = Cluster::start(&Setup::default());
    let working = cluster.run_until_ready("-N2", &format!("srun {}", program("busy")));
    cluster.as_user(&format!("(sleep 100 | script -qfc 'srun --pty {}' slurm-2.out) &>/dev/null &", program("abba")));
    cluster.await_output("2", "ready");
    cluster.as_user(&format!("scancel {working} 2"));
    assert_no_trace(&cluster);
}

#[test]
fn a_handler_gets_its_signal_and_its_grace_time() {
    needs_root!();
    let cluster = Cluster::start(&Setup { conf: "KillWait=8", ..Setup::default() });
    let saver =
        "trap 'for n in 1 2 3 4 5 6; do sleep 1; echo saved $n; done; exit 0' TERM; echo ready; sleep 600 & wait";
    fs::write(cluster.home().join("saver"), saver).unwrap();
    let jobs = ["exec bash saver", "trap : TERM; srun bash saver"].map(|script| cluster.run_until_ready("", script));
    cluster.as_user(&format!("scancel {}", jobs.join(" ")));
    for job in &jobs {
        cluster.await_end(job);
        let saved: Vec<_> =
            cluster.output(job).lines().filter_map(|line| line.strip_prefix("saved ")?.parse::<u32>().ok()).collect();
        assert_eq!(saved, [1, 2, 3, 4, 5, 6], "{}", cluster.output(job));
    }
}

#[test]
fn killing_one_step_leaves_the_others_undisturbed_and_the_gate_armed() {
    needs_root!();
    let cluster = Cluster::start(&Setup::default());
    // Unoptimised, so that only a stop would show all that the walk needs.
    let source = checkout().join("tests/workloads/waits.c");
    output_of(Command::new("cc").args(["-O0", "-pthread", "-o"]).arg(cluster.home().join("waits")).arg(source));
    let step = |node, program: &str| format!("srun -N1 -n1 -w {node} --overlap {program} &\n");
    let job = cluster.submit(
        "-N2",
        &[
            step("node1", "./waits"),
            step("node1", &program("abba")),
            step("node2", &program("free_hang")),
            "wait".into(),
        ]
        .concat(),
    );
    cluster.await_ready(&job, 3);
    let kill_step = |name| cluster.as_user(&format!("scancel $(squeue -hs -o '%i %j' | sed -n 's/ {name}$//p')"));
    let dir = cluster.home().join(format!("whyhung-{job}"));

    kill_step("abba");
    let report = cluster.report(&job);
    assert_eq!((&report["trigger"], threads_in(&report, "flush_journal")), (&"step-kill".into(), 1));
    // The job's first node has no part in this one.
    kill_step("free_hang");
    wait_until("the second report", 60, || threads_in(&report_in(&dir), "arena_release") == 1);
    assert_eq!(cluster.field(&job, "JobState"), "RUNNING");
    assert!(!cluster.output(&job).contains("disturbed"), "{}", cluster.output(&job));

    cluster.as_user(&format!("scancel {job}"));
    let report =
        wait_for("the last report", 60, || Some(report_in(&dir)).filter(|report| report["trigger"] == "cancel"));
    assert_eq!([threads_in(&report, "in_epoll_wait"), threads_in(&report, "flush_journal")], [1, 0]);
}

#[test]
fn a_step_that_is_switched_off_is_not_looked_at_with_its_job() {
    needs_root!();
    let cluster = Cluster::start(&Setup { nodes: Some(1), ..Setup::default() });
    let (watched, unwatched) = (program("abba"), program("free_hang"));
    let job = cluster.submit("", &format!("srun --overlap {watched} & srun --overlap --whyhung=off {unwatched}"));
    cluster.await_ready(&job, 2);
    cluster.as_user(&format!("scancel {job}"));
    let report = cluster.report(&job);
    assert_eq!([threads_in(&report, "flush_journal"), threads_in(&report, "arena_release")], [1, 0]);
}

#[test]
fn a_process_that_gets_a_listed_id_during_the_hold_is_not_signalled() {
    needs_root!();
    let cluster = Cluster::start(&Setup { nodes: Some(1), settings: "max_hold: 8s", ..Setup::default() });
    let job = cluster.run_until_ready("", "srun sh -c 'echo $$ >pid; echo ready; exec sleep 600'");
    let watcher = cluster.our_processes()[0];
    cluster.as_root(&format!("kill -STOP {watcher}"));
    // Killing one step makes sure that its list is the one that goes stale.
    cluster.as_user(&format!("scancel {job}.0 &>/dev/null &"));
    // The file holds a deadline while a kill waits.
    let is_holding = || !cluster.on_node("node1", "tr -d '\\0' </run/whyhung/*/hold | od -An").is_empty();
    wait_until("the gate to hold the kill", 30, is_holding);
    let successor = program("take_id");
    let pid = cluster.as_root(&format!("cd $LAB_DIR/home; kill -KILL $(cat pid); {successor} $(cat pid); cat pid"));

    cluster.await_end(&job);
    assert_eq!(cluster.as_root(&format!("grep -c '^State:.S' /proc/{}/status", pid.trim())), "1\n");
    cluster.as_root(&format!("kill -CONT {watcher}"));
}

#[test]
fn gdb_attaches_to_a_running_job() {
    needs_root!();
    let cluster = Cluster::start(&Setup::default());
    let job = cluster.run_until_ready("", &format!("echo $$ >pid; exec {}", program("abba")));
    let backtrace = cluster.as_root("gdb -batch -p $(cat $LAB_DIR/home/pid) -ex 'thread apply all bt'");
    assert!(backtrace.contains("flush_journal"), "{backtrace}");
    assert_eq!(cluster.field(&job, "JobState"), "RUNNING");
}

/// Cancels a job of three steps, each of which would wait for the watcher.
fn assert_cancel_ends_job(cluster: &Cluster, before_cancel: impl FnOnce()) -> String {
    let job = cluster.submit("-n2", &format!("for _ in 1 2; do srun -n1 --overlap {} & done; wait", program("abba")));
    cluster.await_ready(&job, 2);
    before_cancel();
    cluster.as_user(&format!("scancel {job}"));
    assert_eq!(cluster.await_end(&job), "CANCELLED");
    cluster.assert_no_node_drained();
    job
}

#[test]
fn a_dead_or_stopped_watcher_holds_the_kill_once_at_most() {
    needs_root!();
    // Two holds of this length would pass MessageTimeout, and the node would count as not responding.
    let cluster = Cluster::start(&Setup { nodes: Some(1), settings: "max_hold: 6s", ..Setup::default() });
    for (signal, logged) in
        [("KILL", "the watcher ended before the step did"), ("STOP", "the watcher did not answer within max_hold")]
    {
        let mut watchers = Vec::new();
        let job = assert_cancel_ends_job(&cluster, || {
            watchers = cluster.our_processes();
            cluster.as_root(&format!("kill -{signal} {}", watchers[0]));
        });
        assert!(cluster.slurmd_log("node1").contains(logged));
        assert_eq!(cluster.as_root("sinfo -h -o %t"), "idle\n");
        cluster.as_root(&format!("kill -CONT {} 2>/dev/null; true", watchers[0]));
        cluster.await_clean();
        assert!(!cluster.has_report(&job));
    }
    assert!(!fs::read_to_string(cluster.lab_dir().join("log/slurmctld.log")).unwrap().contains("not responding"));
}

#[test]
fn a_missing_program_or_invalid_settings_cost_only_the_report() {
    needs_root!();
    let copy = scratch();
    output_of(Command::new("cp").arg("-a").arg(prefix().join(".")).arg(copy.path()));
    let cluster = Cluster::start(&Setup {
        nodes: Some(1),
        settings: "\nmax_hld: 1s\n",
        prefix: Some(copy.path()),
        ..Setup::default()
    });
    let invalid = assert_cancel_ends_job(&cluster, || ());
    cluster.await_syslog(&["event=error", "/etc/whyhung/config.yaml", "line 2", "`max_hold`"]);

    cluster.set("");
    fs::remove_file(copy.path().join("bin/whyhung")).unwrap();
    let missing = assert_cancel_ends_job(&cluster, || ());
    assert!(cluster.slurmd_log("node1").contains("bin/whyhung is missing or cannot run"));
    cluster.await_clean();
    assert!([invalid, missing].iter().all(|job| !cluster.output(job).contains("whyhung:") && !cluster.has_report(job)));
}

#[test]
fn a_full_read_only_or_missing_directory_leaves_the_snapshot_in_the_spool() {
    needs_root!();
    let cluster = Cluster::start(&Setup { nodes: Some(1), ..Setup::default() });
    for (name, spoil, cause, mend) in [
        ("full", "cat /dev/zero >full/filler; true", "No space left", "rm full/filler"),
        ("frozen", "mount -o remount,bind,ro frozen", "Read-only", "mount -o remount,bind,rw frozen"),
        ("gone", "umount -l gone; rmdir gone", "No such file", "install -d -o labuser gone"),
    ] {
        let in_home = |script: &str| cluster.on_node("node1", &format!("cd $LAB_DIR/home; {script}"));
        in_home(&format!("mkdir {name}; mount -t tmpfs -o size=1m tmpfs {name}"));
        let job = cluster.run_until_ready(&format!("-D {name} -o $PWD/slurm-%j.out"), &program("abba"));
        in_home(spoil);
        cluster.as_user(&format!("scancel {job}"));
        assert_eq!(cluster.await_end(&job), "CANCELLED");
        cluster.await_syslog(&["event=error", &format!("job={job} "), cause]);
        cluster.await_syslog(&["event=report", &format!("job={job} "), "class=mutex-deadlock"]);
        cluster.await_output(&job, "The report is kept on node1");
        assert!(in_home(&format!("whyhung explain --job {job}")).contains("flush_journal"));
        assert!(in_home("whyhung flush").contains(&format!("job {job}: still waiting")));

        assert!(in_home(&format!("{mend}; whyhung flush")).contains(&format!("job {job}: delivered")));
        assert!(in_home(&format!("cat {name}/whyhung-{job}/report.txt")).contains("flush_journal"));
        assert_eq!(in_home("whyhung flush"), "");
    }
    cluster.assert_no_node_drained();
}

#[test]
fn nothing_is_written_through_a_link_or_into_another_users_directory() {
    needs_root!();
    let cluster = Cluster::start(&Setup { nodes: Some(1), ..Setup::default() });
    cluster.as_root("cd $LAB_DIR; mkdir -m 755 roots; echo untouched >roots/file; install -d -m 777 -o nobody open");
    let jobs = [(); 4].map(|()| cluster.run_until_ready("", &program("abba")));
    cluster.as_user(&format!(
        "ln -s ../roots whyhung-{}; ln -s ../open whyhung-{}; ln -sf ../roots/file slurm-{}.out",
        jobs[0], jobs[1], jobs[3]
    ));
    cluster.as_root(&format!("install -d -m 777 -o nobody $LAB_DIR/home/whyhung-{}", jobs[2]));
    cluster.as_user(&format!("scancel {}", jobs.join(" ")));
    for (job, cause) in jobs.iter().zip(["symbolic link", "symbolic link", "another user", "symbolic links"]) {
        cluster.await_syslog(&["event=error", &format!("job={job} "), cause]);
    }
    cluster.await_clean();
    assert_eq!(
        cluster.as_root(&format!("cd $LAB_DIR; find roots open home/whyhung-{} -mindepth 1; cat roots/file", jobs[2])),
        "roots/file\nuntouched\n"
    );
    assert_eq!(threads_in(&cluster.report(&jobs[3]), "flush_journal"), 1);
}

#[test]
fn the_report_arrives_with_names_where_root_cannot_enter() {
    needs_root!();
    let cluster = Cluster::start(&Setup { stallfs: Some(&["-r"]), ..Setup::default() });
    let mount = cluster.mount();
    fs::copy(workload("abba"), mount.join("abba")).unwrap();
    assert!(cluster.on_node("node1", &format!("! ls {} 2>&1", mount.display())).contains("Permission denied"));
    let job = cluster.submit(&format!("-N2 -D {}", mount.display()), "srun ./abba");
    let output = || fs::read_to_string(mount.join(format!("slurm-{job}.out"))).unwrap_or_default();
    wait_until("both tasks", 60, || output().matches("ready").count() == 2);
    cluster.as_user(&format!("scancel {job}"));
    assert_eq!(ranks_in(&report_in(&mount.join(format!("whyhung-{job}"))), "flush_journal"), [0, 1]);
    wait_until("our line", 30, || output().contains("report.txt"));
}

#[test]
fn no_denied_kernel_file_is_opened() {
    needs_root!();
    let cluster = Cluster::start(&Setup { nodes: Some(1), settings: "tick: 1s\nmax_hold: 8s", ..Setup::default() });
    let job = cluster.run_until_ready("", &format!("srun {}", program("abba")));
    let trace = cluster.lab_dir().join("trace");
    let watcher = cluster.our_processes().into_iter().min().unwrap();
    let script = format!("exec strace -f -qq -y -e trace=open,openat,openat2 -o {} -p {watcher}", trace.display());
    let mut strace = cluster.command(&[], &script).spawn().unwrap();
    let traced = || fs::read_to_string(&trace).unwrap_or_default();
    wait_until("a tick", 60, || traced().contains("/job_"));
    cluster.as_user(&format!("scancel {job}"));
    assert!(strace.wait().unwrap().success());
    assert!(cluster.report(&job)["memory"]["breakdown"]["anon"].is_u64());

    let opened: Vec<_> =
        traced().lines().filter_map(|line| Some(line.rsplit_once('<')?.1.strip_suffix('>')?.to_owned())).collect();
    assert!(opened.iter().any(|path| path.ends_with("/maps")));
    for denied in ["numa_stat", "smaps", "numa_maps"] {
        assert!(!traced().contains(denied), "{denied}");
    }
    let stats: Vec<_> = opened.iter().map(Path::new).filter(|path| path.ends_with("memory.stat")).collect();
    assert!(matches!(stats[..], [stat] if stat.ends_with(format!("job_{job}/memory.stat"))), "{stats:?}");
}
