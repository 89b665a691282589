//! Requeue and early detection on a real HTCondor pool.

use serde_json::Value;
use std::fs;
use whyhung_tests::condor::{COMPLETED, HELD, PROXY, Pool, Setup};
use whyhung_tests::slurm::program;
use whyhung_tests::{needs_root, on_both_pools};

on_both_pools!(a_hang_is_rerun_only_when_every_rule_allows_it, a_hang_is_found_early_and_a_quiet_job_is_left_alone);

const LOCKS_QUALIFY: &str = "requeue:\n  classes: [mutex-deadlock]\n";
const ASKS: &str = "+WhyhungRequeue = true";
const LIMIT: &str = "allowed_job_duration = 7";

/// The ad of a job that is held with no release to come.
#[track_caller]
fn assert_stays_held(pool: &Pool, job: &str, runs: u64, why: &str) -> Value {
    let ad = pool.await_ad(job, why, |ad| {
        ad["JobStatus"] == HELD && ad["ChirpWhyhungRequeue"].as_str().is_some_and(|said| said.contains(why))
    });
    assert!(ad["NumJobStarts"] == runs && ad["ChirpWhyhungReleaseRun"] != ad["JobCurrentStartDate"], "{job}: {ad}");
    ad
}

fn a_hang_is_rerun_only_when_every_rule_allows_it(setup: Setup<'_>) {
    let (pool, abba) = (Pool::start(&Setup { settings: LOCKS_QUALIFY, ..setup }), program("abba"));
    let rename = "objcopy --strip-debug --redefine-sym update_index=update_$run";
    let run = "run=$(sed -n 's/^NumJobStarts = //p' $_CONDOR_JOB_AD)";
    pool.program("varies", &format!("#!/bin/sh\n{run}\n{rename} {abba} hang && exec ./hang"));
    let [by_hand, evicted] =
        [&abba, "varies"].map(|program| pool.submit(program, &[ASKS, "allowed_job_duration = 12"]));
    pool.await_ready(2);
    pool.as_user(&format!("condor_hold {by_hand}; condor_vacate_job {evicted}"));
    let capped = pool.submit("varies", &[ASKS, LIMIT, PROXY]);
    let repeats = pool.submit(&abba, &[ASKS, LIMIT]);
    let silent = pool.submit(&abba, &[LIMIT]);
    let unlisted = pool.submit(&program("free_hang"), &[ASKS, LIMIT]);
    let working = pool.submit(&program("busy"), &[ASKS, LIMIT]);
    let by_policy =
        pool.submit(&abba, &[ASKS, PROXY, "periodic_hold = JobStatus == 2 && time() - JobCurrentStartDate > 6"]);

    assert_stays_held(&pool, &capped, 3, "the 2 reruns");
    // An eviction is no rerun of ours.
    assert_stays_held(&pool, &evicted, 4, "the 2 reruns");
    assert_stays_held(&pool, &repeats, 2, "last attempt hung in the same place");
    assert_stays_held(&pool, &silent, 1, "did not ask");
    assert_stays_held(&pool, &unlisted, 1, "No: a rerun would probably hang");
    assert_stays_held(&pool, &working, 1, "more time");
    assert_eq!(assert_stays_held(&pool, &by_hand, 1, "only a job that timed out")["HoldReasonCode"], 1);
    assert_stays_held(&pool, &by_policy, 1, "only a job that timed out");
    assert_eq!(pool.report(&by_policy)["trigger"], "hold");
    let said = ["", "-r1", "-r2"].map(|run| pool.report(&format!("{capped}{run}"))["requeue"]["recommended"].clone());
    assert_eq!(said, [true, true, false]);
}

fn a_hang_is_found_early_and_a_quiet_job_is_left_alone(setup: Setup<'_>) {
    let conf = "STARTER_UPDATE_INTERVAL = 2";
    let (pool, abba) = (Pool::start(&Setup { settings: LOCKS_QUALIFY, conf, ..setup }), program("abba"));
    let ends = "+WhyhungStall = \"2s,end\"";
    pool.program("computes", &format!("#!/bin/sh\nexec nice {} 20 2>/dev/null", program("busy")));
    let healthy =
        [pool.submit("computes", &[ends, PROXY]), pool.submit("/bin/sleep", &[ends, PROXY, "arguments = 20"])];
    let reported = pool.submit(&abba, &["+WhyhungStall = \"2s\"", PROXY, ASKS]);
    let (ended, rerun) = (pool.submit(&abba, &[ends]), pool.submit(&abba, &[ends, ASKS, PROXY]));

    let ad = assert_stays_held(&pool, &ended, 1, "did not ask");
    assert!(ad["HoldReason"].as_str().unwrap().starts_with("whyhung: the job hung. "), "{ad}");
    assert_stays_held(&pool, &rerun, 2, "last attempt hung in the same place");
    assert_eq!(pool.report(&rerun)["requeue"]["action"], "ended early and to be released from the hold");
    for job in &healthy {
        let ad = pool.await_end(job);
        assert!(ad["JobStatus"] == COMPLETED && ad["ExitCode"] == 0 && ad["ChirpWhyhungClass"].is_null(), "{ad}");
    }
    let ad = pool.ad(&reported);
    assert!(ad["JobStatus"] == 2 && ad["NumShadowStarts"] == 1 && ad["ChirpWhyhungClass"] == "mutex-deadlock", "{ad}");
    assert_eq!(pool.report(&reported)["trigger"], "stall");
    assert_eq!(
        pool.our_files(),
        [reported.clone(), rerun.clone(), format!("{rerun}-r1")].map(|name| format!("whyhung-{name}"))
    );
}

/// `wedges` blocks in the kernel on its first run. The site's frames give the wait, which is in `vfork`, this role.
fn add_program_that_wedges(pool: &Pool, role: &str) {
    let frames = format!("- library: a part\n  kernel:\n    {role}: [kernel_clone, _do_fork, wait_for_vfork_done]\n");
    fs::write(pool.lab_dir().join("etc/whyhung/frames.yaml"), frames).unwrap();
    let blocks =
        "import os; os.posix_spawn('/bin/true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, 'fifo', 0, 0)])";
    let first_run = "grep -q '^NumJobStarts = 0' $_CONDOR_JOB_AD";
    pool.program(
        "wedges",
        &format!("#!/bin/sh\n{first_run} || exit 0\nmkfifo fifo; /usr/bin/python3 -c \"{blocks}\"; exit 1"),
    );
}

#[test]
fn a_filesystem_fault_keeps_the_job_held_for_a_while() {
    needs_root!();
    let pool = Pool::start(&Setup::default());
    add_program_that_wedges(&pool, "network-fs");
    let [waits, witness] = [(); 2].map(|()| pool.submit("wedges", &[ASKS, "allowed_job_duration = 15"]));
    for job in [&waits, &witness] {
        let ad = pool.await_end(job);
        assert!((300..600).contains(&ad["ChirpWhyhungReleaseDelay"].as_u64().unwrap()), "{ad}");
    }
    // The policy that releases this one has passed over the other.
    pool.as_user(&format!("condor_qedit {witness} ChirpWhyhungReleaseDelay 1"));
    assert_eq!(pool.await_ad(&witness, "the rerun", |ad| ad["JobStatus"] == COMPLETED)["ChirpWhyhungAvoid"], "");
    assert_eq!(pool.ad(&waits)["JobStatus"], HELD);
}

#[test]
fn a_node_fault_moves_the_job_but_never_strands_it() {
    needs_root!();
    let conf = "SLOT_TYPE_1 = 50%\nSLOT_TYPE_2 = 50%\nSLOT_TYPE_2_PARTITIONABLE = true\nNUM_SLOTS_TYPE_2 = 1\n\
        SLOT_TYPE_2_STARTD_ATTRS = Machine\nSLOT_TYPE_2_Machine = \"node2\"";
    let pool = Pool::start(&Setup { conf, ..Setup::default() });
    add_program_that_wedges(&pool, "gpu-driver");
    let lines = [ASKS, PROXY, "allowed_job_duration = 15", "rank = TARGET.Machine == \"node2\""];
    let moves = pool.submit("wedges", &lines);
    let bound = ["requirements = TARGET.Machine == \"node2\"", "+WhyhungAvoidSeconds = 10"];
    let stays = pool.submit("wedges", &[&lines[..], &bound].concat());
    for (job, slot) in [(&moves, "slot1"), (&stays, "slot2")] {
        let ad = pool.await_ad(job, "the rerun", |ad| ad["JobStatus"] == COMPLETED);
        assert_eq!(pool.report(job)["verdict"]["fault"], "node");
        assert!(ad["ChirpWhyhungAvoid"] == "node2" && ad["LastRemoteHost"].as_str().unwrap().starts_with(slot), "{ad}");
    }
    let ad = pool.ad(&stays);
    assert!(ad["JobCurrentStartDate"].as_u64() > ad["ChirpWhyhungAvoidSince"].as_u64().map(|since| since + 10), "{ad}");
}
