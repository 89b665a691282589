//! What becomes of a job's own files and directories, on a real cluster.

use std::fs;
use whyhung_tests::slurm::{Cluster, Setup, program};
use whyhung_tests::{needs_root, wait_until};

const AWAIT_GO: &str = "until [ -e go ]; do sleep 0.1; done";

#[track_caller]
fn assert_one_line_after(output: &str, data: &str) {
    let (before, line) = output.split_once("whyhung: ").unwrap_or_else(|| panic!("no line in {output:?}"));
    assert!(before.contains(data) && line.starts_with("mutex-deadlock") && line.lines().count() == 1, "{output}");
}

fn assert_the_line_follows_only_a_bad_end(conf: &str) {
    let cluster = Cluster::start(&Setup { conf, ..Setup::default() });
    let abba = program("abba");
    let read = |name: &str| fs::read_to_string(cluster.home().join(name)).unwrap_or_default();
    // Each has a hung step killed in the middle of a row, and runs on.
    let [completes, fails, fails_far] = [("-N1", 0), ("-N1", 1), ("-N2", 1)].map(|(nodes, status)| {
        let step = format!("srun -N1 -n1 -w node2 {abba} >slurm-$SLURM_JOB_ID.0.out 2>&1");
        cluster.submit(&format!("{nodes} -w node2"), &format!("printf 1,; {step}; {AWAIT_GO}; echo 42; exit {status}"))
    });
    let script = format!("echo private; trap 'printf 1,; sleep 2; echo 42; exit' TERM; {abba} private & wait");
    let traps = cluster.run_until_ready("", &script);
    let script = format!("((SLURM_ARRAY_TASK_ID == 1)) && exec {abba}; echo ready; {AWAIT_GO}; echo 1,42");
    let array = cluster.submit("--array=1-2 --open-mode=append -o all.log", &script);
    wait_until("both tasks", 60, || read("all.log") == "ready\nready\n");
    for job in [&completes, &fails, &fails_far] {
        cluster.await_ready(&format!("{job}.0"), 1);
    }
    cluster.set("output_line: false");
    let silent = cluster.run_until_ready("", &abba);
    cluster.set("");

    cluster.as_user(&format!("scancel {completes}.0 {fails}.0 {fails_far}.0 {traps} {array}_1 {silent}"));
    for job in [&completes, &fails, &fails_far, &traps, &format!("{array}_1"), &silent] {
        cluster.await_syslog(&["event=report", &format!("job={job} "), "class=mutex-deadlock"]);
    }
    cluster.await_end(&format!("{array}_1"));
    let flush = || ["node1", "node2"].map(|node| cluster.on_node(node, "whyhung flush"));
    flush();
    assert!(!read("all.log").contains("whyhung"));
    assert_eq!([&completes, &fails, &fails_far].map(|job| cluster.output(job)), ["1,"; 3]);

    cluster.as_user("touch go");
    for job in [&fails, &fails_far, &traps] {
        cluster.await_output(job, "report.txt\n");
    }
    assert_eq!([&completes, &format!("{array}_2")].map(|job| cluster.await_end(job)), ["COMPLETED"; 2]);
    wait_until("our processes to end", 60, || cluster.our_processes().is_empty());
    flush();
    assert_eq!(cluster.output(&completes), "1,42\n");
    for output in [cluster.output(&fails), cluster.output(&fails_far), cluster.output(&traps), read("all.log")] {
        assert_one_line_after(&output, "1,42\n");
    }
    assert!(!cluster.output(&silent).contains("whyhung"));
    assert!(!cluster.syslog().contains("private") && !cluster.syslog().contains("event=error"), "{}", cluster.syslog());
    assert_eq!(cluster.as_root("find /run/whyhung -path '*/lines@*/*'"), "");
}

#[test]
fn our_line_is_added_only_when_the_job_is_over_and_has_ended_badly() {
    needs_root!();
    assert_the_line_follows_only_a_bad_end("");
}

#[test]
fn our_line_needs_no_epilog() {
    needs_root!();
    assert_the_line_follows_only_a_bad_end("Prolog=/bin/true\nEpilog=/bin/true\nPrologFlags=Alloc");
}

#[test]
fn parents_follow_the_jobs_umask_and_an_older_jobs_files_are_kept_apart() {
    needs_root!();
    let cluster = Cluster::start(&Setup::default());
    let abba = program("abba");
    cluster.as_user("mkdir -m 2775 project");
    let submit = format!("umask 002; sbatch --parsable --whyhung-dir=project/logs/hangs --wrap {abba}");
    let first = cluster.as_user(&submit).trim().to_owned();
    let script = format!("srun {abba}");
    let (job, array) = (cluster.submit("-N2", &script), cluster.submit("-N2 --array=1", &script));
    let task = format!("{array}_1");
    for (job, tasks) in [(&first, 1), (&job, 2), (&task, 2)] {
        cluster.await_ready(job, tasks);
    }
    cluster.as_user(&format!("scancel {first}"));
    cluster.await_output(&first, "report.txt\n");
    let modes = cluster.as_user("stat -c %a project/logs project/logs/hangs project/logs/hangs/*");
    assert_eq!(modes, "2775\n2775\n2700\n");

    // The first job's report stands in for those of older jobs: one that was requeued, and a full array.
    cluster.as_user(&format!(
        r#"cp -r project/logs/hangs/* whyhung-{job}; cd whyhung-{job}; touch .merging
           sed -i 's/^taken: "..../taken: "2020/; s/action: null/action: "requeued"/' report.yaml
           mkdir -m 700 ../whyhung-{array}; cp -r . ../whyhung-{array}/task-1; cd ..
           printf 'task-%s\tmutex-deadlock\t\n' $(seq 2 30) >whyhung-{array}/tasks.txt
           find whyhung-{job} whyhung-{array} -exec touch -d 2020-06-01 {{}} +"#
    ));
    cluster.as_user(&format!("scancel {job} {task}"));
    for (job, name) in [(&job, job.clone()), (&task, format!("{array}/task-1"))] {
        cluster.await_output(job, &format!("whyhung-{name}/report.txt\n"));
        let report = cluster.report(&name);
        assert_eq!((&report["job"]["id"], report["nodes"].as_array().unwrap().len()), (&job.as_str().into(), 2));
        assert!(report["requeue"]["action"].is_null() && !cluster.output(job).contains("was requeued"), "{report}");
        cluster.await_syslog(&["event=set-aside", &format!("job={job} ")]);
    }
    assert_eq!(cluster.as_user("grep -rl 'action: \"requeued' whyhung-* | grep -c /before-"), "2\n");
    assert_eq!(cluster.as_user(&format!("cut -f1 whyhung-{array}/tasks.txt")), "task-1\n");
}
