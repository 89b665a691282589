//! Jobs that will not die, daemons that do, and what the administrator is told.

use serde_json::Value;
use std::fs;
use std::time::Duration;
use whyhung_tests::slurm::{Cluster, Setup, program, report_in, threads_in};
use whyhung_tests::{needs_root, output_of, wait_for, wait_until, whyhung};

fn stalling_cluster() -> Cluster {
    let conf = "KillWait=1\nUnkillableStepTimeout=5";
    Cluster::start(&Setup { stallfs: Some(&["-t", "60"]), conf, settings: "tick: 2s", ..Setup::default() })
}

fn victim(cluster: &Cluster, mode: &str) -> String {
    format!("{} {mode} {}", program("stuck/victim"), cluster.mount().display())
}

fn stuck_on(cluster: &Cluster, node: &str, job: &str) -> Value {
    wait_for(&format!("job {job} to count as stuck"), 30, || {
        let survey: Value = serde_json::from_str(&cluster.on_node(node, "whyhung stuck --format json")).unwrap();
        survey["on_this_node"].as_array().unwrap().iter().find(|stuck| stuck["job"] == job).cloned()
    })
}

fn drain_reason(cluster: &Cluster, node: &str) -> String {
    cluster.as_root(&format!("sinfo --noheader --list-reasons --nodes {node} --format %E"))
}

#[test]
fn an_unkillable_job_drains_its_node_with_a_reason_that_names_the_mount() {
    needs_root!();
    let cluster = stalling_cluster();
    let mount = cluster.mount().display().to_string();
    let bystander = cluster.run_until_ready("-w node1", &program("abba"));
    let job = cluster.run_until_ready("-w node1", &victim(&cluster, "read"));
    let other = cluster.run_until_ready("-w node2", &format!("echo ready; exec cat {mount}/anything"));
    cluster.as_root("scontrol update NodeName=node2 State=DRAIN Reason='new DIMM on Friday'");
    cluster.as_user(&format!("scancel {job} {other}"));

    let stuck = stuck_on(&cluster, "node1", &job);
    assert_eq!(
        (&stuck["class"], &stuck["processes"][0]["file"]),
        (&"fuse-hang".into(), &format!("{mount}/data.bin").into())
    );
    let text = cluster.on_node("node1", "whyhung stuck");
    assert!(
        text.contains(&format!("FUSE server of {mount}")) && !text.contains(&format!("Job {bystander} ")),
        "{text}"
    );
    wait_until("the verdict on the login host", 20, || {
        let listing = cluster.as_root("whyhung stuck --spool $LAB_DIR/var");
        listing.lines().any(|line| line.starts_with(&job) && line.contains("node1") && line.contains("fuse-hang"))
    });

    let reason = wait_for("our drain reason", 45, || {
        Some(drain_reason(&cluster, "node1")).filter(|reason| reason.contains(&mount))
    });
    assert!(
        reason.starts_with(&format!("Kill task failed: job {job}: fuse-hang: victim")) && reason.contains(" since 20"),
        "{reason}"
    );
    let report = wait_for("the report on the survivor", 30, || {
        Some(cluster.report(&job)).filter(|report| report["trigger"] == "stuck-kill")
    });
    assert_eq!(
        (&report["verdict"]["class"], &report["verdict"]["mount"]),
        (&"fuse-hang".into(), &mount.as_str().into())
    );
    cluster.await_end(&other);
    wait_until("both reasons", 30, || {
        drain_reason(&cluster, "node2").starts_with(&format!("new DIMM on Friday; Kill task failed: job {other}: "))
    });
    cluster.await_output(&job, "whyhung: ");
    assert_eq!(cluster.output(&job).matches("whyhung: ").count(), 1);

    cluster.as_root("kill -STOP $(cat $LAB_DIR/state/slurmctld.pid)");
    assert_eq!(stuck_on(&cluster, "node1", &job)["processes"][0]["mount"]["source"], "deadserver:/export");
    cluster.as_root("kill -CONT $(cat $LAB_DIR/state/slurmctld.pid)");

    let list = |filters: &[&str]| -> Value {
        serde_json::from_str(&output_of(
            whyhung().args(["list", "--format", "json"]).args(filters).arg(cluster.lab_dir().join("var")),
        ))
        .unwrap()
    };
    assert_eq!(list(&[])["by_mount"], serde_json::json!([{"name": mount, "jobs": 2, "site_faults": 2}]));
    assert_eq!(
        list(&["--node", "node[1]", "--class", "fuse-hang", "--since", "1h", "--user", "54321"])["reports"][0]["job"],
        job
    );
    for none in [["--class", "sleeping"], ["--until", "1h"], ["--user", "root"], ["--node", "node3"]] {
        assert_eq!(list(&none)["reports"], serde_json::json!([]), "{none:?}");
    }
    cluster.end_stall();
    wait_until("the node to be free", 30, || {
        cluster.on_node("node1", "whyhung stuck") == "No job is stuck on this node.\n"
    });
    assert!(drain_reason(&cluster, "node1").contains(&mount));
}

#[test]
fn a_process_that_is_stuck_in_its_exit_is_joined_with_the_look_before_the_kill() {
    needs_root!();
    let cluster = stalling_cluster();
    let mount = cluster.mount().display().to_string();
    // It is healthy until the kill makes it close its file.
    let job = cluster.run_until_ready(
        "-w node1",
        &format!("exec 7>{mount}/log; test -e {mount}/.stall; echo ready; exec sleep 600"),
    );
    cluster.as_user(&format!("scancel {job}"));
    let report = wait_for("the report on the survivor", 45, || {
        Some(cluster.report(&job)).filter(|report| report["trigger"] == "stuck-kill")
    });
    assert_eq!(report["verdict"]["class"], "fuse-hang");
    assert!(threads_in(&report, "do_exit") > 0 && threads_in(&report, "nanosleep") > 0, "{:#}", report["groups"]);
    wait_until("our drain reason", 30, || drain_reason(&cluster, "node1").contains(&mount));
}

#[test]
fn stuck_explains_a_job_that_was_never_watched_and_that_hangs_ps() {
    needs_root!();
    let cluster = stalling_cluster();
    let job = cluster.run_until_ready("-w node1 --whyhung=off", &victim(&cluster, "mmap"));
    wait_until("the lock to be held", 30, || {
        cluster.on_node("node1", "grep -ls 'mmap' /proc/[0-9]*/stack; true").contains("stack")
    });
    cluster.as_user(&format!("scancel {job}"));
    let stuck = stuck_on(&cluster, "node1", &job);
    cluster.end_stall();
    assert_eq!(stuck["processes"][0]["mount"]["point"], cluster.mount().display().to_string(), "{stuck:#}");
}

#[test]
fn with_the_jobs_directory_on_the_dead_mount_the_report_waits_in_the_spool() {
    needs_root!();
    let cluster = stalling_cluster();
    let mount = cluster.mount();
    let script = format!("{} >$HOME/slurm-$SLURM_JOB_ID.out", victim(&cluster, "cwd"));
    let job = cluster.run_until_ready(&format!("-w node1 -D {}", mount.display()), &script);
    cluster.as_user(&format!("scancel {job}"));

    cluster.await_syslog(&[
        "event=report",
        "trigger=stuck-kill",
        "class=fuse-hang",
        &format!("mount={}", mount.display()),
    ]);
    let stuck = stuck_on(&cluster, "node1", &job);
    assert_eq!((&stuck["ended"], &stuck["class"]), (&"its slurmstepd is blocked".into(), &"fuse-hang".into()));
    assert!(cluster.on_node("node1", &format!("whyhung explain --job {job}")).contains("result.txt"));
    assert_eq!(cluster.field(&job, "JobState"), "COMPLETING");
    cluster.assert_no_node_drained();
    cluster.await_syslog(&["event=error", "the report stays in the spool"]);
    assert!(cluster.on_node("node1", "whyhung list").contains("undelivered"));

    cluster.end_stall();
    assert_eq!(cluster.await_end(&job), "CANCELLED");
    cluster.await_clean();
    assert!(cluster.on_node("node1", "whyhung flush").contains("delivered"));
    assert_eq!(report_in(&mount.join(format!("whyhung-{job}")))["verdict"]["class"], "fuse-hang");
    assert!(fs::read_to_string(mount.join(format!("slurm-{job}.out"))).unwrap().contains("report.txt"));
}

#[test]
fn a_crashed_slurmstepd_leaves_a_report_with_its_orphans() {
    needs_root!();
    let cluster = Cluster::start(&Setup::default());
    let job = cluster.run_until_ready("", &format!("echo $PPID >daemon; {}", program("many")));
    cluster.as_root("kill -SEGV $(cat $LAB_DIR/home/daemon)");
    let report = cluster.report(&job);
    assert_eq!((&report["trigger"], threads_in(&report, "block_forever")), (&"daemon-died".into(), 8));
    let text = fs::read_to_string(cluster.home().join(format!("whyhung-{job}/report.txt"))).unwrap();
    assert!(text.lines().take(5).any(|line| line.contains("slurmstepd")), "{text}");
    cluster.await_syslog(&["event=report", "trigger=daemon-died"]);
}

#[test]
fn an_oom_kill_leaves_a_report_whoever_the_victim_is() {
    needs_root!();
    let cluster = Cluster::start(&Setup::default());
    let hog = "tail /dev/zero";
    let rank = cluster
        .submit("-N2 --mem=100M --whyhung-requeue", &format!("srun bash -c '((SLURM_PROCID)) && exec {hog}; sleep 5'"));
    let child = cluster.submit("--mem=100M", &format!("{hog}; echo carried on"));
    for job in [&rank, &child] {
        let report = cluster.report(job);
        assert_eq!((&report["trigger"], &report["verdict"]["class"]), (&"oom".into(), &"oom-kill".into()));
        assert_eq!(
            (&report["memory"]["limit_bytes"], &report["memory"]["oom_kills"]),
            (&(100 << 20).into(), &1.into())
        );
        assert!(report["memory"]["peak_bytes"].as_u64().unwrap() > 90 << 20);
        assert_eq!(report["requeue"]["recommended"], false);
        assert!(report["verdict"]["evidence"].to_string().contains("anon-rss"), "{}", report["verdict"]);
    }
    assert_eq!(cluster.report(&rank)["verdict"]["ranks"], serde_json::json!([1]));
    for job in [&rank, &child] {
        cluster.await_output(job, "whyhung: oom-kill");
    }
}

#[test]
fn a_survivor_that_shows_no_cause_leaves_the_verdict_as_it_was() {
    needs_root!();
    let cluster = Cluster::start(&Setup::default());
    let script = format!("srun {}; echo survived; mkfifo never; read -r -u 3 3<>never", program("abba"));
    let job = cluster.run_until_ready("-w node1", &script);
    cluster.as_user(&format!("scancel {job}.0"));
    cluster.await_output(&job, "survived");
    cluster.await_syslog(&["trigger=step-kill", "class=mutex-deadlock"]);
    let files = || cluster.as_user(&format!("sha256sum whyhung-{job}/*; ls -A whyhung-{job}"));
    let before = files();

    // Nothing can be made to survive SIGKILL for no visible reason, so this stands in for slurmstepd's call.
    let unkillable = whyhung_tests::prefix().join("sbin/whyhung-unkillable");
    cluster.on_node("node1", &format!("SLURM_JOB_ID={job} {}", unkillable.display()));
    cluster.await_syslog(&["trigger=stuck-kill", "class=unknown", "/var/spool/whyhung/"]);
    cluster.as_user(&format!("scancel --batch --signal=KILL {job}"));
    cluster.await_end(&job);
    cluster.await_clean();
    assert_eq!(files(), before);
    assert_eq!(cluster.output(&job).matches("whyhung: ").count(), 1, "{}", cluster.output(&job));
    assert!(cluster.output(&job).contains("whyhung: mutex-deadlock"));
}

#[test]
fn a_read_that_was_only_slow_costs_the_look_at_a_kill_nothing() {
    needs_root!();
    // The first holds up the sampler, and the second the analyst.
    for (mode, stuck_threads, function) in [("mmap-stay", 2, "pause"), ("mutex", 0, "lock_mutex")] {
        let stallfs = Some(&["-t", "60"][..]);
        let cluster = Cluster::start(&Setup { nodes: Some(1), stallfs, settings: "max_hold: 8s", ..Setup::default() });
        let job = cluster.run_until_ready("", &victim(&cluster, mode));
        let in_state_d = |name: &str| {
            let threads = format!("grep -ls '^Name:.{name}' /proc/[0-9]*/task/*/status");
            cluster.as_root(&format!("{threads} | xargs -r grep -ls '^State:.D'; true")).lines().count()
        };
        wait_until("the victim to get stuck", 30, || in_state_d("victim") == stuck_threads);
        cluster.as_user(&format!("scancel {job}"));
        wait_until("a read of ours to block", 30, || in_state_d("whyhung-worker") > 0);
        // The outage outlasts the patience with one read, and the usual three samples.
        std::thread::sleep(Duration::from_millis(1200));
        cluster.end_stall();

        let report = cluster.report(&job);
        assert_eq!(threads_in(&report, function), 1, "{report:#}");
        assert!(!report["gaps"].to_string().contains("memory and stacks"), "{report:#}");
        if mode == "mutex" {
            assert!(report["verdict"]["summary"].as_str().unwrap().contains("is deadlocked"), "{report:#}");
        }
    }
}
