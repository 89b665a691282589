//! Jobs that hang on a real cluster, and the reports that they leave.

use serde_json::Value;
use std::fs;
use std::os::unix::fs::MetadataExt;
use whyhung_snapshot::{Ending, Snapshot, store};
use whyhung_tests::slurm::{Cluster, Setup, USER, program, ranks_in, report_in, threads_in};
use whyhung_tests::{needs_root, output_of, scratch, wait_until, whyhung};

fn assert_straggler(report: &Value, others: &[u32]) {
    assert_eq!(ranks_in(report, "MPI_Recv"), [1]);
    assert_eq!(ranks_in(report, "MPI_Allreduce"), others);
    assert_eq!(report["missing_nodes"], serde_json::json!([]));
}

fn snapshots_of(cluster: &Cluster, job: &str) -> Vec<Snapshot> {
    let pack = fs::File::open(cluster.home().join(format!("whyhung-{job}/snapshots.json.zst"))).unwrap();
    store::decode(pack).unwrap().map(Result::unwrap).collect()
}

#[test]
fn an_mpi_job_that_times_out_leaves_the_answer_beside_its_output() {
    needs_root!();
    let cluster = Cluster::start(&Setup::default());
    let straggler = program("mpi_straggler");
    let jobs = [format!("srun --mpi=pmix {straggler}"), format!("mpirun {straggler}")]
        .map(|launch| cluster.run_until_ready("-N2 --ntasks-per-node=2 --mem=1G -t10", &launch));
    cluster.time_out(&jobs);
    for job in &jobs {
        assert_eq!(cluster.await_end(job), "TIMEOUT");
        let report = cluster.report(job);
        assert_straggler(&report, &[0, 2, 3]);
        assert_eq!(
            (&report["trigger"], &report["verdict"]["class"]),
            (&"timeout".into(), &"collective-mismatch".into())
        );
        assert_eq!(report["memory"]["limit_bytes"], 1 << 30);
        assert!(report["memory"]["peak_bytes"].as_u64().unwrap() > 1 << 20);

        let dir = cluster.home().join(format!("whyhung-{job}"));
        cluster.await_output(job, &dir.join("report.txt").display().to_string());
        assert_eq!(cluster.output(job).matches("whyhung: ").count(), 1);
        wait_until("the snapshots to be packed", 30, || fs::read_dir(&dir).unwrap().count() == 4);
        for path in fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path()).chain([dir.clone()]) {
            let found = path.metadata().unwrap();
            assert_eq!((found.uid(), found.mode() & 0o077), (USER, 0), "{path:?}");
        }
        let explained = output_of(whyhung().args(["explain", "--format", "json"]).arg(&dir));
        assert_straggler(&serde_json::from_str(&explained).unwrap(), &[0, 2, 3]);
        assert!(cluster.as_user(&format!("cd /; whyhung explain --job {job}")).contains("receive_halo"));
        cluster.await_syslog(&[
            "event=report",
            &format!("job={job} "),
            "trigger=timeout",
            "class=collective-mismatch",
            "requeue=no",
        ]);
        assert_eq!([cluster.spooled("node1", job).len(), cluster.spooled("node2", job).len()], [1, 1]);
    }
    cluster.await_clean();
    assert_eq!(cluster.syslog().lines().count(), jobs.len());
}

/// Light enough for an emulated guest.
#[test]
fn a_deadlock_that_times_out_is_reported_with_its_memory() {
    needs_root!();
    let cluster = Cluster::start(&Setup { settings: "max_hold: 5s", ..Setup::default() });
    let job = cluster.submit("-N2 --mem=512M -t10", &format!("srun {}", program("abba")));
    cluster.await_ready(&job, 2);
    cluster.time_out(&[&job]);
    let report = cluster.report(&job);
    assert_eq!((&report["trigger"], ranks_in(&report, "flush_journal")), (&"timeout".into(), vec![0, 1]));
    assert_eq!(report["memory"]["limit_bytes"], 512 << 20);
    cluster.await_clean();
}

/// Two processes of four threads, under `srun` and straight from the script in turn.
fn twenty_hung_jobs(cluster: &Cluster, options: &str) -> Vec<String> {
    let many = program("many");
    let jobs: Vec<_> =
        (0..20).map(|index| cluster.submit(options, &format!("{} {many} 2 4", ["srun", ""][index % 2]))).collect();
    jobs.iter().for_each(|job| cluster.await_ready(job, 1));
    jobs
}

fn assert_every_stack(cluster: &Cluster, jobs: &[String], trigger: &str) {
    for job in jobs {
        let report = cluster.report(job);
        assert_eq!(report["trigger"], trigger, "job {job}");
        assert_eq!(
            (threads_in(&report, "block_forever"), threads_in(&report, "thread_body")),
            (8, 8),
            "job {job}: {}",
            report["gaps"]
        );
    }
}

fn occupy_every_core(cluster: &Cluster) {
    cluster.run_until_ready(
        "--whyhung=off",
        "for _ in $(seq $(nproc --all)); do (while :; do :; done) & done; echo ready; wait",
    );
}

#[test]
fn twenty_of_twenty_timeouts_yield_every_stack_however_the_limit_was_changed() {
    needs_root!();
    let cluster = Cluster::start(&Setup::default());
    let jobs = twenty_hung_jobs(&cluster, "-t1");
    for job in &jobs[10..] {
        cluster.as_root(&format!(
            "scontrol update JobId={job} EndTime=$(date -d @$(({} + 10)) +%FT%T)",
            cluster.field(job, "EndTime")
        ));
    }
    cluster.time_out(&jobs[..10]);
    occupy_every_core(&cluster);
    assert_every_stack(&cluster, &jobs, "timeout");
    assert!(jobs.iter().all(|job| cluster.await_end(job) == "TIMEOUT"));
    cluster.assert_no_node_drained();
}

#[test]
fn twenty_of_twenty_cancels_yield_every_stack() {
    needs_root!();
    let cluster = Cluster::start(&Setup::default());
    let jobs = twenty_hung_jobs(&cluster, "");
    occupy_every_core(&cluster);
    cluster.as_user(&format!("scancel {}", jobs.join(" ")));
    assert_every_stack(&cluster, &jobs, "cancel");
}

#[test]
fn several_steps_at_once_are_in_one_report_with_how_their_tasks_ended() {
    needs_root!();
    let cluster = Cluster::start(&Setup::default());
    let (abba, idle) = (program("abba"), program("omp_idle"));
    let script = format!(
        "srun -N1 -n1 -w node2 --overlap {abba} &
         srun -N1 -n2 -w node1 --overlap bash -c '((SLURM_PROCID)) && kill -BUS $$; exec {idle}' & wait"
    );
    let job = cluster.submit("-N2 --ntasks-per-node=2", &script);
    cluster.await_ready(&job, 2);
    cluster.await_output(&job, "Bus error");
    cluster.as_user(&format!("scancel {job}"));
    let report = cluster.report(&job);
    assert_eq!([threads_in(&report, "flush_journal"), threads_in(&report, "TaskQueue::pop")], [1, 4]);
    let ended = snapshots_of(&cluster, &job).into_iter().flat_map(|one| one.ended);
    assert_eq!(
        ended.map(|task| (task.rank, task.ending)).collect::<Vec<_>>(),
        [(Some(1), Ending::Signal(libc::SIGBUS))]
    );
}

#[test]
fn allocations_arrays_and_heterogeneous_jobs_get_their_reports() {
    needs_root!();
    let cluster = Cluster::start(&Setup::default());
    let (abba, straggler) = (program("abba"), program("mpi_straggler"));
    cluster.as_user(&format!("salloc -N2 -t10 srun {abba} >slurm-1.out 2>&1 &"));
    cluster.await_ready("1", 2);
    cluster.as_user(&format!("srun -t10 {abba} >slurm-2.out 2>&1 &"));
    cluster.await_ready("2", 1);
    let het = cluster.run_until_ready(
        "-t10 -w node1 -n1 : -t10 -w node2 -n2",
        &format!("srun --mpi=pmix {straggler} : {straggler}"),
    );
    let array = cluster.submit("-t10 -N2 --array=3,4", &format!("srun {abba}"));
    let tasks = [3, 4].map(|task| format!("{array}_{task}"));
    tasks.iter().for_each(|task| cluster.await_ready(task, 2));
    cluster.time_out(&["1", "2", &het, &tasks[0], &tasks[1]]);

    assert_eq!(ranks_in(&cluster.report("1"), "flush_journal"), [0, 1]);
    assert_eq!(ranks_in(&cluster.report("2"), "flush_journal"), [0]);
    assert_straggler(&cluster.report(&het), &[0, 2]);
    for task in [3, 4] {
        let report = cluster.report(&format!("{array}/task-{task}"));
        assert_eq!(
            (&report["job"]["id"], ranks_in(&report, "flush_journal")),
            (&format!("{array}_{task}").into(), vec![0, 1])
        );
    }
    cluster.await_clean();
    let reports = cluster.as_user("ls -d whyhung-*");
    assert_eq!(reports.lines().collect::<Vec<_>>(), ["1", "2", &het, &array].map(|id| format!("whyhung-{id}")));
}

#[test]
fn a_private_tmp_and_an_adopted_process_are_seen_and_the_report_outlives_them() {
    needs_root!();
    // Linux 6.18 numbers mount namespaces per CPU, and Slurm cannot bind one that has a lower number than its own.
    let conf = "JobContainerType=job_container/tmpfs";
    let cluster = Cluster::start(&Setup { conf, pinned: true, ..Setup::default() });
    // In the node's real /tmp, which the job does not see.
    let kept = scratch();
    let options = format!("-w node1 -D /tmp --whyhung-dir={} -o $PWD/slurm-%j.out", kept.path().display());
    let job = cluster.run_until_ready(&options, &format!("cp {} .; ./abba", program("abba")));
    let adopt = format!(
        "echo $$ >$(find /sys/fs/cgroup/freezer -path '*/job_{job}/step_extern')/cgroup.procs; exec lab-user {}",
        program("free_hang")
    );
    cluster.on_node("node1", &format!("bash -c '{}' &>$LAB_DIR/home/slurm-adopted.out &", adopt.replace('\'', "\"")));
    cluster.await_ready("adopted", 1);
    cluster.as_user(&format!("scancel {job}"));
    cluster.await_end(&job);
    let report = report_in(&kept.path().join(format!("whyhung-{job}")));
    assert_eq!([threads_in(&report, "flush_journal"), threads_in(&report, "arena_release")], [1, 1]);
    cluster.assert_no_node_drained();
}

#[test]
fn a_preempted_or_requeued_job_is_reported_as_such() {
    needs_root!();
    let conf = "PreemptType=preempt/partition_prio\nPreemptMode=CANCEL\nPartitionName=lab Nodes=ALL Default=YES\nPartitionName=urgent Nodes=ALL PriorityTier=2";
    let cluster = Cluster::start(&Setup { conf, ..Setup::default() });
    let [preempted, requeued] =
        ["node1", "node2"].map(|node| cluster.run_until_ready(&format!("-w {node}"), &program("abba")));
    cluster.submit("-p urgent -w node1 --exclusive", "true");
    cluster.as_user(&format!("scontrol requeue {requeued}"));
    assert_eq!([&cluster.report(&preempted)["trigger"], &cluster.report(&requeued)["trigger"]], ["preempt", "requeue"]);
}

#[test]
fn a_job_that_a_rerun_submitted_is_on_its_own_first_run() {
    needs_root!();
    let cluster = Cluster::start(&Setup::default());
    let job = cluster.submit("-N2 --export=ALL,SLURM_RESTART_COUNT=1", &format!("srun {}", program("abba")));
    cluster.await_ready(&job, 2);
    cluster.as_user(&format!("scontrol requeue {job}"));
    let report = cluster.report(&job);
    assert_eq!((&report["trigger"], ranks_in(&report, "flush_journal")), (&"requeue".into(), vec![0, 1]));
}

#[test]
fn torchrun_ranks_are_the_programs_own() {
    needs_root!();
    let Some(python) = std::env::var_os("WHYHUNG_TEST_PYTHON") else { return whyhung_tests::skip("it needs PyTorch") };
    let cluster = Cluster::start(&Setup::default());
    let launch =
        format!("{} -m torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 --no-python", python.display());
    let job = cluster.submit("--mem=4G", &format!("srun {launch} {}", program("abba")));
    cluster.await_ready(&job, 2);
    cluster.as_user(&format!("scancel {job}"));
    assert_eq!(ranks_in(&cluster.report(&job), "flush_journal"), [0, 1]);
}

#[test]
fn options_move_or_switch_off_the_report_and_bad_ones_are_refused() {
    needs_root!();
    let cluster = Cluster::start(&Setup::default());
    let script = format!("srun {}", program("abba"));
    let jobs =
        ["-N2 --whyhung=off", "-N2 '--whyhung-dir=my reports/new'"].map(|options| cluster.submit(options, &script));
    jobs.iter().for_each(|job| cluster.await_ready(job, 2));
    cluster.as_user(&format!("scancel {}", jobs.join(" ")));
    let report = report_in(&cluster.home().join(format!("my reports/new/whyhung-{}", jobs[1])));
    assert_eq!(ranks_in(&report, "flush_journal"), [0, 1]);
    cluster.await_clean();
    assert_eq!(cluster.as_user("ls -d whyhung-* 2>/dev/null; true"), "");
    assert!(cluster.spooled("node1", &jobs[0]).is_empty() && cluster.spooled("node2", &jobs[0]).is_empty());

    for (option, accepted) in
        [("--whyhung=of", "`off`"), ("--whyhung-stall=soon", "15m"), ("--whyhung-stall=5m,kill", "`end`")]
    {
        let refusal = cluster.as_user(&format!("! sbatch {option} --wrap true 2>&1"));
        assert!(refusal.contains(option) && refusal.contains(accepted), "{refusal}");
    }
}

#[test]
fn the_site_can_leave_partitions_or_everything_alone() {
    needs_root!();
    let conf = "PartitionName=lab Nodes=ALL Default=YES\nPartitionName=trial Nodes=ALL";
    let cluster = Cluster::start(&Setup { conf, settings: "partitions: [trial]", ..Setup::default() });
    let mut jobs = ["-p trial", "-p lab"].map(|options| cluster.run_until_ready(options, &program("abba"))).to_vec();
    cluster.set("enabled: false");
    jobs.push(cluster.run_until_ready("-p trial", &program("abba")));
    assert_eq!(cluster.our_processes().len(), 1);
    cluster.as_user(&format!("scancel {}", jobs.join(" ")));
    cluster.await_clean();
    assert_eq!(jobs.iter().map(|job| cluster.has_report(job)).collect::<Vec<_>>(), [true, false, false]);
}

#[test]
fn a_node_that_sends_nothing_is_named_and_an_idle_one_is_not() {
    needs_root!();
    let cluster = Cluster::start(&Setup::default());
    let silent = cluster.submit("-N2", &format!("srun {}", program("abba")));
    cluster.await_ready(&silent, 2);
    cluster.kill_watcher(&silent, "node2");
    let idle = cluster.run_until_ready("-N2", &program("abba"));
    cluster.as_user(&format!("scancel {silent} {idle}"));
    assert_eq!(cluster.report(&silent)["missing_nodes"], serde_json::json!(["node2"]));
    assert!(fs::read_to_string(cluster.home().join(format!("whyhung-{silent}/report.txt"))).unwrap().contains("node2"));
    assert_eq!(cluster.report(&idle)["missing_nodes"], serde_json::json!([]));
}

#[test]
fn a_controller_that_answers_after_the_kill_hides_no_node() {
    needs_root!();
    let cluster = Cluster::start(&Setup::default());
    let slow = "cd /run; cp /usr/bin/scontrol real; printf '#!/bin/sh\\n/bin/sleep 4; exec /run/real \"$@\"' >slow";
    cluster.on_node("node1", &format!("{slow}; chmod 755 slow; mount --bind slow /usr/bin/scontrol"));
    // A task that dies at once on the unwatched node could end the script before its own kill has come.
    let jobs = ["", "-N1 -n1 -w node2 env --ignore-signal=TERM"]
        .map(|place| cluster.run_until_ready("-N2", &format!("srun {place} {}", program("abba"))));
    cluster.await_ready(&jobs[0], 2);
    cluster.kill_watcher(&jobs[0], "node2");
    cluster.kill_watcher(&jobs[1], "node2");
    cluster.as_user(&format!("scancel {}", jobs.join(" ")));
    for job in &jobs {
        assert_eq!(cluster.report(job)["missing_nodes"], serde_json::json!(["node2"]), "job {job}");
    }
}

fn assert_the_timer_reports(setup: &Setup<'_>) -> Cluster {
    let cluster = Cluster::start(setup);
    let hung = cluster.submit("-N2 -t10", &format!("srun {}", program("abba")));
    let extended = cluster.run_until_ready("-t10", "echo ready; until [ -e finish ]; do sleep 0.1; done");
    cluster.await_ready(&hung, 2);
    cluster.as_root(&format!("for job in {hung} {extended}; do scontrol update JobId=$job EndTime=now+25; done"));
    wait_until("the timer's look", 60, || {
        !cluster.as_root(&format!("ls /run/whyhung/{extended}@*/timer-snapshot 2>/dev/null; true")).is_empty()
    });
    cluster.as_root(&format!("scontrol update JobId={extended} TimeLimit=10; touch $LAB_DIR/home/finish"));
    assert_eq!([cluster.await_end(&hung), cluster.await_end(&extended)], ["TIMEOUT", "COMPLETED"]);
    let report = cluster.report(&hung);
    assert_eq!((&report["trigger"], ranks_in(&report, "flush_journal")), (&"timeout".into(), vec![0, 1]));
    cluster.await_clean();
    assert!(!cluster.has_report(&extended));
    cluster
}

#[test]
fn the_timer_does_without_the_gate() {
    needs_root!();
    assert_the_timer_reports(&Setup { settings: "trigger: timer", ..Setup::default() });
}

#[test]
fn the_timer_takes_over_where_the_gate_cannot_arm() {
    needs_root!();
    let cluster = assert_the_timer_reports(&Setup {
        conf: "ProctrackType=proctrack/pgid\nPrologFlags=Alloc",
        ..Setup::default()
    });
    assert!(cluster.slurmd_log("node1").contains("the gate cannot arm"));
}

#[test]
fn the_owner_looks_at_a_running_job_on_all_its_nodes() {
    needs_root!();
    let cluster = Cluster::start(&Setup::default());
    let mpi =
        cluster.run_until_ready("-N2 --ntasks-per-node=2", &format!("srun --mpi=pmix {}", program("mpi_straggler")));
    assert!(cluster.as_user(&format!("whyhung snap --job {mpi}")).contains("MPI_Recv"));
    assert_straggler(&cluster.report(&mpi), &[0, 2, 3]);
    assert_eq!(cluster.field(&mpi, "JobState"), "RUNNING");
    cluster.as_user(&format!("scancel {mpi}"));

    let waits = cluster.run_until_ready("-N2", &program("waits"));
    cluster.as_user(&format!("whyhung snap --job {waits}"));
    let report = cluster.report(&waits);
    assert_eq!(threads_in(&report, "in_epoll_wait"), 1);
    let threads =
        snapshots_of(&cluster, &waits).into_iter().flat_map(|one| one.processes).flat_map(|process| process.threads);
    assert!(threads.into_iter().any(|thread| thread.name == "read" && thread.samples[0].kernel_stack.is_some()));
    assert!(!report["groups"].as_array().unwrap().iter().any(|group| group["process"] == "whyhung"));
    assert_eq!((cluster.output(&waits).as_str(), &report["gaps"]), ("ready\n", &serde_json::json!([])));

    let stranger = format!(
        "setpriv --reuid 65534 --regid 65534 --clear-groups whyhung slurm-relay {waits} 1 false | cut -d' ' -f2"
    );
    let refusal: String = "only the job's owner may look at it".bytes().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(cluster.on_node("node1", &stranger).trim(), refusal);
    assert!(cluster.as_user("! whyhung snap --job 999 2>&1").contains("Invalid job id"));
}
