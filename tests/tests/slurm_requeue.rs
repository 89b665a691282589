//! Requeue and early detection, on a real cluster.

use std::fs;
use whyhung_snapshot::Time;
use whyhung_tests::slurm::{Cluster, Setup, program};
use whyhung_tests::{needs_root, wait_until};

const DEADLOCKS_QUALIFY: &str = "requeue:\n  classes: [mutex-deadlock]\n";

fn requeue_of(cluster: &Cluster, report: &str) -> String {
    let requeue = &cluster.report(report)["requeue"];
    format!("{} / {}", requeue["reason"].as_str().unwrap(), requeue["action"].as_str().unwrap_or("-"))
}

#[track_caller]
fn assert_not_requeued(cluster: &Cluster, job: &str, report: &str, why: &str) {
    assert_ne!(cluster.await_end(job), "PENDING", "{why}");
    let said = requeue_of(cluster, report);
    assert!(said.contains(why), "job {job}: {said}");
}

fn start_again_now(cluster: &Cluster, job: &str) {
    assert_eq!(cluster.await_end(job), "PENDING");
    cluster.as_user(&format!("scontrol update JobId={job} StartTime=now"));
}

#[test]
fn a_timeout_is_requeued_only_when_every_rule_allows_it() {
    needs_root!();
    let cluster = Cluster::start(&Setup { settings: DEADLOCKS_QUALIFY, ..Setup::default() });
    let abba = program("abba");
    // The handler's line comes after the requeue.
    let script =
        format!("echo run ${{SLURM_RESTART_COUNT:-0}}; trap 'sleep 2; echo last words; exit' TERM; {abba} & wait");
    let [asked, appends, silent, forbidden, cancelled] = [
        "--whyhung-requeue",
        "--whyhung-requeue --open-mode=append",
        "",
        "--whyhung-requeue --no-requeue",
        "--whyhung-requeue",
    ]
    .map(|options| cluster.run_until_ready(&format!("-t10 {options}"), &script));
    let working = cluster.run_until_ready("-t10 --whyhung-requeue", &program("busy"));
    cluster.as_user("mkdir sealed");
    let unmovable =
        cluster.run_until_ready("-t10 --whyhung-requeue -o sealed/out", &format!("{abba} >slurm-$SLURM_JOB_ID.out"));
    cluster.as_user("chmod 555 sealed");
    let array = cluster.submit("-t10 --whyhung-requeue --array=1-2", &script);
    let tasks = [1, 2].map(|task| format!("{array}_{task}"));
    tasks.iter().for_each(|task| cluster.await_ready(task, 1));
    // This one has the array's own id.
    assert_eq!(cluster.field(&tasks[1], "JobId"), array);
    let script = format!("echo ready; ((SLURM_ARRAY_TASK_ID == 2)) || exec {abba} >/dev/null; sleep 600");
    let sharers = cluster.submit("-t10 --whyhung-requeue --array=1-2 -o slurm-%A.out", &script);
    let sharer = format!("{sharers}_1");
    cluster.await_output(&sharers, "ready");
    let dependents =
        ["afterany", "afternotok"].map(|kind| cluster.submit(&format!("--dependency={kind}:{asked}"), "true"));

    cluster.as_user(&format!("scancel {cancelled}"));
    cluster.time_out(&[&asked, &appends, &silent, &forbidden, &working, &unmovable, &tasks[1], &sharer]);
    assert_not_requeued(&cluster, &cancelled, &cancelled, "only a job that timed out");
    assert_not_requeued(&cluster, &silent, &silent, "did not ask");
    assert_not_requeued(&cluster, &forbidden, &forbidden, "--no-requeue");
    assert_not_requeued(&cluster, &working, &working, "more time");
    assert_not_requeued(&cluster, &unmovable, &unmovable, "cannot be renamed");
    assert_not_requeued(&cluster, &sharer, &format!("{sharers}/task-1"), &format!("job {sharers}_2 shares"));
    assert!(cluster.output(&sharers).contains("ready"));
    for job in [&asked, &appends, &tasks[1]] {
        assert_eq!((cluster.await_end(job), cluster.field(job, "Reason")), ("PENDING".into(), "BeginTime".into()));
    }
    assert_eq!([cluster.field(&tasks[0], "JobState"), cluster.field(&tasks[0], "Restarts")], ["RUNNING", "0"]);
    assert!(dependents.iter().all(|job| cluster.field(job, "JobState") == "PENDING"));
    cluster.await_syslog(&["event=report", &format!("job={asked} "), "requeue=yes", "requeue_action=\"requeued"]);
    assert_eq!(cluster.report(&asked)["output_tail"][0], "run 0");

    for job in [&asked, &appends, &tasks[1]] {
        start_again_now(&cluster, job);
    }
    for job in [&asked, &appends, &tasks[1]] {
        wait_until("the second run", 150, || cluster.output(job).contains("run 1\nready"));
    }
    let kept = fs::read_to_string(cluster.home().join(format!("slurm-{asked}.out.{asked}-r0"))).unwrap();
    for first_run in [kept, cluster.output(&appends)] {
        assert!(
            first_run.starts_with("run 0\nready\n")
                && first_run.contains("last words")
                && first_run.contains("whyhung: mutex-deadlock"),
            "{first_run}"
        );
    }
    assert!(cluster.home().join(format!("slurm-{0}.out.{0}-r0", tasks[1])).exists());
    // A report from years ago is an older job's, and says nothing about this one's last run.
    cluster.as_user(&format!(r#"sed -i 's/^taken: "..../taken: "2020/' whyhung-{appends}/report.yaml"#));
    cluster.time_out(&[&asked, &tasks[1], &appends]);
    assert!(requeue_of(&cluster, &format!("{appends}-r1")).ends_with("/ requeued"));
    assert_not_requeued(&cluster, &asked, &format!("{asked}-r1"), "same place");
    assert_not_requeued(&cluster, &tasks[1], &format!("{array}/task-2-r1"), "same place");
}

#[test]
fn the_sites_mode_and_cap_apply() {
    needs_root!();
    let cluster = Cluster::start(&Setup { conf: "JobFileAppend=1", ..Setup::default() });
    let jobs = [("mode: auto", ""), ("mode: advise", "--whyhung-requeue"), ("max_attempts: 0", "--whyhung-requeue")]
        .map(|(setting, option)| {
            cluster.set(&format!("{DEADLOCKS_QUALIFY}  {setting}\n"));
            cluster.run_until_ready(&format!("-t10 {option}"), &program("abba"))
        });
    cluster.set("");
    let repeats = cluster.run_until_ready("-t10 --whyhung-requeue", &program("abba"));
    cluster.set(DEADLOCKS_QUALIFY);
    let partial = cluster.submit("-t10 -N2 --whyhung-requeue", &format!("srun {}", program("abba")));
    cluster.await_ready(&partial, 2);
    cluster.kill_watcher(&partial, "node2");
    cluster.time_out(&[&jobs[0], &jobs[1], &jobs[2], &repeats, &partial]);
    assert_eq!(cluster.await_end(&jobs[0]), "PENDING");
    // At this site a rerun empties no file, so none is renamed.
    cluster.await_output(&jobs[0], "The job was requeued. ");
    assert_not_requeued(&cluster, &jobs[1], &jobs[1], "only advises");
    assert_not_requeued(&cluster, &jobs[2], &jobs[2], "0 reruns");
    assert_not_requeued(&cluster, &repeats, &repeats, "same place");
    assert_not_requeued(&cluster, &partial, &partial, "sent no snapshot");
}

#[test]
fn a_node_fault_is_requeued_elsewhere_if_there_is_an_elsewhere() {
    needs_root!();
    let cluster = Cluster::start(&Setup { nodes: Some(3), ..Setup::default() });
    let script = format!("hostname; {}", program("stuck/gpu_sync"));
    let [moved, pinned, cornered] = ["--exclude=node3", "--nodelist=node1", "--exclude=node[2-3]"]
        .map(|placement| cluster.run_until_ready(&format!("-t10 --whyhung-requeue {placement}"), &script));
    assert_eq!(cluster.output(&moved), "node1\nready\n");
    cluster
        .as_root(&format!("for job in {moved} {pinned} {cornered}; do scontrol update JobId=$job EndTime=now+5; done"));
    assert_not_requeued(&cluster, &pinned, &pinned, "requires the faulty node node1");
    assert_not_requeued(&cluster, &cornered, &cornered, "no other node");
    start_again_now(&cluster, &moved);
    assert_eq!(cluster.field(&moved, "ExcNodeList"), "node3,node1");
    cluster.await_output(&moved, "node2\nready");
}

#[test]
fn a_filesystem_fault_is_requeued_for_later() {
    needs_root!();
    let cluster = Cluster::start(&Setup { stallfs: Some(&["-t", "60"]), ..Setup::default() });
    let job = cluster.run_until_ready(
        "-t10 --whyhung-requeue",
        &format!("{} read {}", program("stuck/victim"), cluster.mount().display()),
    );
    cluster.time_out(&[&job]);
    assert!(requeue_of(&cluster, &job).contains("requeued to start in"), "{}", requeue_of(&cluster, &job));
    // Not from SubmitTime, which Slurm sets anew when the job has left its node: that can be after the request.
    let killed: Time = cluster.report(&job)["taken"].as_str().unwrap().parse().unwrap();
    cluster.end_stall();
    assert_eq!(cluster.await_end(&job), "PENDING");
    let delay = cluster.field(&job, "EligibleTime").parse::<i64>().unwrap() - killed.0 / 1000;
    assert!((300..=610).contains(&delay), "{delay}");
}

#[test]
fn early_detection_reports_a_spinning_mpi_job_and_leaves_healthy_ones_alone() {
    needs_root!();
    let cluster = Cluster::start(&Setup { settings: "stall_after: 5s", ..Setup::default() });
    let launch = format!("nice srun --mpi=pmix {}", program("mpi_straggler"));
    let hung = cluster.run_until_ready("-N2", &launch);
    let healthy = [format!("srun nice {} 55 2>/dev/null", program("busy")), "sleep 55".into(), "srun sleep 55".into()]
        .map(|script| cluster.submit("-N2 --whyhung-stall=5s,end", &script));

    let report = cluster.report(&hung);
    assert_eq!((&report["trigger"], &report["verdict"]["class"]), (&"stall".into(), &"collective-mismatch".into()));
    assert_eq!(
        (&report["verdict"]["confidence"], &report["verdict"]["ranks"]),
        (&"high".into(), &serde_json::json!([1]))
    );
    cluster.await_syslog(&["event=report", &format!("job={hung} "), "class=collective-mismatch"]);
    assert_eq!(cluster.field(&hung, "JobState"), "RUNNING");
    for job in &healthy {
        assert_eq!(cluster.await_end(job), "COMPLETED");
        assert!(!cluster.has_report(job) && !cluster.output(job).contains("whyhung"));
    }
    assert!(!cluster.output(&hung).contains("whyhung"));
}

#[test]
fn early_detection_ends_a_proven_hang_and_then_the_requeue_rules_apply() {
    needs_root!();
    let cluster = Cluster::start(&Setup { settings: DEADLOCKS_QUALIFY, ..Setup::default() });
    let [ended, requeued] = ["", "--whyhung-requeue"].map(|option| {
        cluster.submit(&format!("-N2 --whyhung-stall=2s,end {option}"), &format!("srun {}", program("abba")))
    });
    assert_eq!([cluster.await_end(&ended), cluster.await_end(&requeued)], ["CANCELLED", "PENDING"]);
    cluster.await_clean();
    for (job, action) in [(&ended, "ended early and not requeued"), (&requeued, "ended early and requeued")] {
        assert_eq!(cluster.report(job)["trigger"], "stall");
        assert!(requeue_of(&cluster, job).contains(action), "{}", requeue_of(&cluster, job));
        assert_eq!(cluster.syslog().matches(&format!("event=report job={job} ")).count(), 1);
    }
}

#[test]
fn early_detection_leaves_a_suspended_job_alone() {
    needs_root!();
    let cluster = Cluster::start(&Setup::default());
    let suspended = cluster.run_until_ready("--whyhung-stall=4s,end", &program("abba"));
    cluster.as_root(&format!("scontrol suspend {suspended}"));
    // It starts later and is as hung, so its end shows that the other's time has come too.
    let witness = cluster.submit("--whyhung-stall=10s,end", &program("abba"));
    cluster.await_ready(&witness, 1);
    let seen = (cluster.await_end(&witness), cluster.field(&suspended, "JobState"), cluster.has_report(&suspended));
    // A frozen process would keep the cluster from ending.
    cluster.as_root(&format!("scancel {suspended}"));
    cluster.await_end(&suspended);
    assert_eq!(seen, ("CANCELLED".into(), "SUSPENDED".into(), false));
}
