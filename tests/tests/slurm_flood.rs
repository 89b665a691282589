//! A flood of kills on a real cluster. It takes the whole machine, so these tests run alone and one at a time.

use std::fs;
use std::sync::Mutex;
use whyhung_tests::slurm::{Cluster, Setup, program};
use whyhung_tests::{needs_root, wait_until};

static MACHINE: Mutex<()> = Mutex::new(());

/// Returns the array's id and its tasks', once all are deadlocked.
fn deadlocked_array(settings: &str, count: usize) -> (Cluster, String, Vec<String>) {
    // On a small machine Slurm itself is slow to answer, and loses launches when it starts this many at once.
    let conf = "MessageTimeout=60\nNodeName=node[1-2] CPUs=128 RealMemory=32768\nSchedulerParameters=sched_interval=1,sched_max_job_start=15,bf_max_job_start=15";
    let cluster = Cluster::start(&Setup { conf, settings, ..Setup::default() });
    let array = cluster.submit(&format!("-t10 --array=1-{count}"), &program("abba"));
    let tasks: Vec<_> = (1..=count).map(|task| format!("{array}_{task}")).collect();
    tasks.iter().for_each(|task| cluster.await_ready(task, 1));
    (cluster, array, tasks)
}

/// What the spooled report says was not collected.
fn gaps_of(cluster: &Cluster, task: &str) -> String {
    cluster.as_root(&format!("cat $LAB_DIR/var/*/whyhung/*/{task}@*/report.yaml | grep -E '^ *(- )?(what|why):'; true"))
}

#[test]
fn two_hundred_tasks_that_time_out_together_all_get_their_verdicts() {
    needs_root!();
    const TASKS: usize = 200;
    let _alone = MACHINE.lock();
    // Whether the default hold is enough for a hundred tasks per core is a matter of speed: `scripts/bench slurm`.
    let (cluster, array, tasks) = deadlocked_array("max_hold: 8s", TASKS);
    cluster.as_root(&format!("sdiag --reset; scontrol update JobId={array} EndTime=now+5"));

    wait_until("the array to end", 150, || cluster.as_root("squeue --noheader").is_empty());
    cluster.await_clean();
    let lacking = tasks.iter().filter(|task| !cluster.output(task).contains("whyhung: mutex-deadlock"));
    let lacking: Vec<_> = lacking.map(|task| (task, cluster.output(task), gaps_of(&cluster, task))).collect();
    let syslog = cluster.syslog();
    let errors: Vec<_> = syslog.lines().filter(|line| line.contains("event=error")).collect();
    assert!(lacking.is_empty(), "{lacking:#?} {errors:#?}");
    assert_eq!(cluster.as_root("squeue --noheader --states=timeout").lines().count(), TASKS);
    cluster.assert_no_node_drained();
    let dir = cluster.home().join(format!("whyhung-{array}"));
    assert_eq!(fs::read_to_string(dir.join("tasks.txt")).unwrap().lines().count(), TASKS);
    assert_eq!(fs::read_dir(dir).unwrap().count(), 20 + 1);
    assert_eq!(syslog.matches("event=report").count(), TASKS);
    // One question at the kill, one about the limit and one if slurmstepd blocks, each of two requests.
    let requests: usize =
        cluster.as_root("sdiag | sed -n 's/.*labuser.*count:\\([0-9]*\\).*/\\1/p'").trim().parse().unwrap();
    assert!(requests <= 6 * TASKS, "{requests}");
}

#[test]
fn a_look_that_the_kill_overtakes_gives_no_wrong_verdict() {
    needs_root!();
    let _alone = MACHINE.lock();
    let (cluster, array, tasks) = deadlocked_array("max_hold: 100ms", 100);
    cluster.as_root(&format!("scancel {array}"));
    wait_until("the array to end", 150, || cluster.as_root("squeue --noheader").is_empty());
    cluster.await_clean();

    let outputs: String = tasks.iter().map(|task| cluster.output(task)).collect();
    let verdicts: Vec<_> = outputs.lines().filter_map(|line| line.strip_prefix("whyhung: ")).collect();
    assert!(!verdicts.is_empty() || cluster.syslog().contains("the kill was missed"));
    for verdict in verdicts {
        assert!(verdict.starts_with("mutex-deadlock") || verdict.starts_with("unknown"), "{verdict}");
    }
}
