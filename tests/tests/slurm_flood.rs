//! A flood of timeouts on a real cluster. It takes the whole machine, so no other test shares this file.

use std::fs;
use whyhung_tests::slurm::{Cluster, Setup, program};
use whyhung_tests::{needs_root, wait_until};

#[test]
fn two_hundred_tasks_that_time_out_together_all_get_their_verdicts() {
    needs_root!();
    const TASKS: usize = 200;
    // Slurm itself loses launches when it starts this many at once on a small machine.
    let conf = "NodeName=node[1-2] CPUs=128 RealMemory=32768\nSchedulerParameters=sched_interval=1,sched_max_job_start=15,bf_max_job_start=15";
    let cluster = Cluster::start(&Setup { conf, ..Setup::default() });
    let array = cluster.submit(&format!("-t10 --array=1-{TASKS}"), &program("abba"));
    let tasks: Vec<_> = (1..=TASKS).map(|task| format!("{array}_{task}")).collect();
    tasks.iter().for_each(|task| cluster.await_ready(task, 1));
    cluster.as_root(&format!("sdiag --reset; scontrol update JobId={array} EndTime=now+5"));

    wait_until("the array to end", 150, || cluster.as_root("squeue --noheader").is_empty());
    tasks.iter().for_each(|task| cluster.await_output(task, "whyhung: mutex-deadlock"));
    assert_eq!(cluster.as_root("squeue --noheader --states=timeout").lines().count(), TASKS);
    cluster.assert_no_node_drained();
    cluster.await_clean();
    let dir = cluster.home().join(format!("whyhung-{array}"));
    assert_eq!(fs::read_to_string(dir.join("tasks.txt")).unwrap().lines().count(), TASKS);
    assert_eq!(fs::read_dir(dir).unwrap().count(), 20 + 1);
    assert_eq!(cluster.syslog().matches("event=report").count(), TASKS);
    // One question at the kill and one about the limit, each of two requests.
    let requests: usize =
        cluster.as_root("sdiag | sed -n 's/.*labuser.*count:\\([0-9]*\\).*/\\1/p'").trim().parse().unwrap();
    assert!(requests <= 4 * TASKS, "{requests}");
}
