//! Reports and verdicts coming home from a real HTCondor pool.

use std::fs;
use std::os::unix::fs::MetadataExt;
use whyhung_tests::condor::{COMPLETED, PROXY, Pool, Setup, USER, wrapper};
use whyhung_tests::slurm::{program, threads_in};
use whyhung_tests::{needs_root, on_both_pools, output_of, wait_until};

on_both_pools!(
    every_deadlocked_job_has_its_report,
    without_the_proxy_the_verdict_is_in_the_ad,
    an_ending_without_warning_is_covered_by_the_timer,
    odd_names_stay_strings,
);

const LIMIT: &str = "allowed_job_duration = 8";
const ROOMY: &str = "NUM_CPUS = 32\nJOB_DEFAULT_REQUESTMEMORY = 64";

fn every_deadlocked_job_has_its_report(setup: Setup<'_>) {
    let (pool, abba) = (Pool::start(&Setup { conf: ROOMY, ..setup }), program("abba"));
    for (ending, trigger) in [("", "timeout"), ("condor_rm", "signal"), ("condor_hold", "signal")] {
        let jobs =
            pool.submit_many(20, &abba, &[PROXY, if ending.is_empty() { "allowed_job_duration = 15" } else { "" }]);
        if !ending.is_empty() {
            pool.await_ready(20);
            pool.as_user(&format!("{ending} {}", jobs.join(" ")));
        }
        for job in &jobs {
            let (ad, report) = (pool.await_end(job), pool.report(job));
            assert_eq!([&report["verdict"]["class"], &ad["ChirpWhyhungClass"]], ["mutex-deadlock"; 2], "{job}");
            assert_eq!([&report["trigger"], &report["job"]["id"]], [trigger, job]);
            assert_eq!([threads_in(&report, "update_index"), threads_in(&report, "flush_journal")], [1, 1]);
            assert_eq!(ad["ChirpWhyhungReport"], format!("whyhung-{job}/report.txt"));
            assert_eq!(report["memory"]["shared"], setup.unprivileged);
            assert!(setup.unprivileged || report["memory"]["limit_bytes"] == 128 << 20, "{}", report["memory"]);
        }
    }
    let directory = fs::metadata(pool.home().join("whyhung-1.0")).unwrap();
    assert_eq!((directory.uid(), directory.mode() & 0o777), (USER, 0o700));
    assert_eq!(pool.as_user("ls -A whyhung-1.0 | xargs"), "report.html report.txt report.yaml snapshots.json.zst\n");
    assert!(pool.as_user("whyhung explain whyhung-2.3").contains("mutex-deadlock"));
    assert!(pool.read("1.log").contains("whyhung: mutex-deadlock. Report: whyhung-1.0/report.txt"));
    assert_eq!(pool.read("whyhung-1.0/report.txt").contains("pilot"), setup.unprivileged);
}

fn without_the_proxy_the_verdict_is_in_the_ad(setup: Setup<'_>) {
    let (pool, abba) = (Pool::start(&setup), program("abba"));
    let [removed, held, other_signal] = ["", "", "kill_sig = SIGUSR1"].map(|line| pool.submit(&abba, &[line]));
    pool.await_ready(3);
    pool.as_user(&format!("condor_rm {removed}; condor_hold {held} {other_signal}"));
    let timed_out = pool.submit(&abba, &[LIMIT]);
    let shared = pool.submit(&abba, &[LIMIT, "should_transfer_files = NO", "+WhyhungDir = \"hung jobs\""]);
    for job in [&removed, &held, &other_signal, &timed_out] {
        let ad = pool.await_end(job);
        assert_eq!(ad["ChirpWhyhungClass"], "mutex-deadlock", "{job}");
        let [summary, frames, place] =
            ["Summary", "Frames", "Report"].map(|name| ad[format!("ChirpWhyhung{name}")].as_str().unwrap().to_owned());
        assert!(
            frames.contains("update_index (abba.c:11)") && frames.contains("flush_journal (abba.c:18)"),
            "{frames}"
        );
        assert!(!summary.is_empty() && place.contains("WantIOProxy"), "{place}");
    }
    assert_eq!(pool.as_user(&format!("condor_history {removed} -af ChirpWhyhungClass")), "mutex-deadlock\n");
    assert_eq!(pool.await_end(&shared)["ChirpWhyhungReport"], format!("hung jobs/whyhung-{shared}/report.txt"));
    assert!(pool.read(&format!("hung jobs/whyhung-{shared}/report.txt")).contains("hit its time limit"));
    assert_eq!(pool.read(&format!("{shared}.err")).matches("report.txt\n").count(), 1);
    assert_eq!(pool.our_files(), [""; 0]);
}

fn an_ending_without_warning_is_covered_by_the_timer(setup: Setup<'_>) {
    let conf = "PREEMPT = TARGET.Doomed =?= true && time() - JobStart > 12\nWANT_VACATE = TARGET.Doomed =!= true";
    let (pool, abba) = (Pool::start(&Setup { conf, ..setup }), program("abba"));
    let doomed = [
        "+Doomed = true",
        "+WhyhungLimit = \"10s\"",
        "periodic_hold = JobStatus == 1 && NumJobStarts > 0",
        "requirements = NumJobStarts == 0",
    ];
    let with_proxy = pool.submit(&abba, &[&doomed[..], &[PROXY]].concat());
    let without = pool.submit(&abba, &doomed);
    // It is looked at before its deadline, and then ends by itself.
    pool.program("waits", "#!/bin/sh\nwhile [ ! -e /run/lab/submit/go ]; do sleep 0.2; done");
    let escapes = pool.submit("waits", &[PROXY, "+WhyhungLimit = 4"]);
    pool.report(&escapes);
    pool.as_user("touch go");
    let ad = pool.await_end(&escapes);
    assert!(ad["JobStatus"] == COMPLETED && ad["ChirpWhyhungClass"].is_null(), "{ad}");

    for job in [&with_proxy, &without] {
        assert_eq!(pool.await_end(job)["ChirpWhyhungClass"], "mutex-deadlock");
    }
    assert_eq!(pool.report(&with_proxy)["trigger"], "deadline");
    assert_eq!(pool.our_files(), [format!("whyhung-{with_proxy}")]);
}

fn odd_names_stay_strings(setup: Setup<'_>) {
    let pool = Pool::start(&setup);
    let mut rename = std::process::Command::new("objcopy");
    rename.args(["--strip-debug", "--redefine-sym", "update_index=a\" || \"b\\\" c\nEvil = 1 $$(Nothing)"]);
    output_of(rename.args(["--redefine-sym", "flush_journal=ends\\", &program("abba")]).arg(pool.home().join("odd")));
    // An early report is set at once, which is another path through HTCondor.
    let jobs = [&[LIMIT][..], &[PROXY, "+WhyhungStall = \"2s,end\""]].map(|lines| pool.submit("odd", lines));
    for job in &jobs {
        assert!(pool.await_end(job)["Evil"].is_null());
        let frames = pool.as_user(&format!("condor_q {job} -af ChirpWhyhungFrames"));
        assert!(frames.contains(r#"a" || "b\" c\nEvil = 1 $$ (Nothing)"#) && frames.contains(r"ends\"), "{frames}");
        assert_eq!(pool.as_user(&format!("condor_q {job} -af 'isString(ChirpWhyhungSummary)'")), "true\n");
    }
    pool.as_user(&format!("condor_release {}", jobs[0]));
    assert_eq!(pool.await_ad(&jobs[0], "a second run", |ad| ad["ChirpWhyhungRestart"] == 1)["NumJobStarts"], 2);
}

#[test]
fn a_user_alone_can_bring_the_wrapper_along() {
    needs_root!();
    let brought = ["arguments = ./abba", &format!("transfer_input_files = {}", program("abba")), PROXY, LIMIT];
    for bare in [true, false] {
        let pool = Pool::start(&Setup { bare, ..Setup::default() });
        let job = pool.submit(&wrapper().to_string_lossy(), &brought);
        assert_eq!(pool.await_end(&job)["ChirpWhyhungClass"], "mutex-deadlock");
        assert_eq!(pool.report(&job)["groups"].as_array().unwrap().len(), 3);
        assert_eq!(pool.read("1.log").matches("Report:").count(), 1);
    }
}

#[test]
fn doctor_gives_the_lines_that_install_us() {
    needs_root!();
    let pool = Pool::start(&Setup {
        bare: true,
        conf: "USER_JOB_WRAPPER = /usr/bin/env\nLOCAL_CONFIG_DIR = /run/lab/config.d",
        ..Setup::default()
    });
    let problems = || {
        let checks: Vec<serde_json::Value> =
            serde_json::from_str(&pool.as_root("whyhung doctor --format json; true")).unwrap();
        let fixes = checks.into_iter().filter_map(|check| Some(check["fix"].as_str()?.to_owned()));
        fixes.filter(|fix| fix.contains("condor")).collect::<Vec<_>>()
    };
    let fixes = problems();
    assert_eq!(fixes.len(), 2, "{fixes:?}");
    pool.as_root(&format!("mkdir ../config.d; {}", fixes.join("\n")));
    assert_eq!(problems(), [""; 0]);
    let ad = pool.await_end(&pool.submit(&program("abba"), &[LIMIT]));
    assert_eq!(ad["ChirpWhyhungClass"], "mutex-deadlock");
}

#[test]
fn a_job_over_its_memory_limit_is_told_so() {
    needs_root!();
    let pool = Pool::start(&Setup::default());
    pool.program("greedy", "#!/usr/bin/python3\nkept = [b'x' * (1 << 20) for _ in range(2000)]");
    let job = pool.submit("greedy", &[PROXY]);
    assert_eq!(pool.await_end(&job)["HoldReasonCode"], 34);
    // Under cgroup v2 HTCondor has the kernel kill the whole job, the wrapper included.
    if !std::path::Path::new("/sys/fs/cgroup/cgroup.procs").exists() {
        let report = pool.report(&job);
        assert_eq!([&report["trigger"], &report["verdict"]["class"]], ["oom", "oom-kill"]);
    }
}

#[test]
fn no_look_takes_a_job_over_its_memory_limit() {
    needs_root!();
    let pool = Pool::start(&Setup::default());
    let fills = "import os, time
paths = dict(line.strip().split(':', 2)[1:] for line in open('/proc/self/cgroup'))
usage = f'memory{paths[\"memory\"]}/memory.usage_in_bytes' if 'memory' in paths else paths[''] + '/memory.current'
kept = []
while int(open(f'/sys/fs/cgroup/{usage}').read()) < 120 << 20:
    kept.append(b'x' * (1 << 20))
print('ready', flush=True)
time.sleep(float(os.environ['SECONDS']))";
    pool.program("fills", &format!("#!/usr/bin/python3\n{fills}"));
    let looked_at =
        pool.submit("fills", &[PROXY, "environment = SECONDS=12", "+WhyhungStall = 3", "+WhyhungLimit = 10"]);
    let held = pool.submit("fills", &[PROXY, "environment = SECONDS=1000", LIMIT]);
    assert_eq!(pool.await_end(&looked_at)["ExitCode"], 0);
    assert_eq!(pool.await_end(&held)["HoldReasonCode"], 46);
    let report = pool.report(&held);
    assert!(report["memory"]["oom_kills"] == 0 && report["gaps"].to_string().contains("memory limit"), "{report}");
}

#[test]
fn a_large_cluster_gets_twenty_reports_of_a_class_and_a_line_for_the_rest() {
    needs_root!();
    let pool = Pool::start(&Setup { conf: ROOMY, ..Setup::default() });
    let jobs = pool.submit_many(150, &program("abba"), &[PROXY, "hold = true"]);
    pool.as_user(&format!("condor_release {}", jobs[..24].join(" ")));
    pool.await_ready(24);
    pool.as_user("condor_rm 1");
    wait_until("an empty queue", 150, || pool.as_user("condor_q -af ProcId").is_empty());
    assert_eq!(pool.read("whyhung-1-mutex-deadlock.txt").lines().count(), 24);
    assert_eq!(pool.our_files().len(), 21);
}

#[test]
fn the_error_file_gets_the_line_only_after_a_bad_end_and_an_older_report_is_kept_apart() {
    needs_root!();
    let (pool, abba) = (Pool::start(&Setup { conf: ROOMY, ..Setup::default() }), program("abba"));
    let script = format!("printf 1, >&2; {abba} & flock /run/lab/submit/go true; kill $!; echo 42 >&2; exit $1");
    pool.program("recovers", &format!("#!/bin/sh\n{script}"));
    pool.as_user("touch go; flock go sh -c 'touch held; until [ -e release ]; do sleep 0.1; done' >/dev/null 2>&1 &");
    wait_until("the lock", 30, || pool.home().join("held").exists());
    pool.as_user("mkdir -m 700 whyhung-{1,4}.0; for dir in whyhung-*; do echo older >$dir/report.txt; done");
    pool.as_user("touch -d 2020-06-01 whyhung-*/*");
    let lines = |status| ["should_transfer_files = NO", "+WhyhungStall = 2", status];
    let [completes, fails] = ["arguments = 0", "arguments = 1"].map(|status| pool.submit("recovers", &lines(status)));
    let sharers = pool.submit_many(2, "recovers", &[&lines("arguments = 1")[..], &["error = all.err"]].concat());
    let remote = pool.submit(&abba, &[PROXY, "+WhyhungStall = 2"]);
    let nested = pool.submit(&abba, &[PROXY, "+WhyhungStall = 2", "+WhyhungDir = \"logs/hangs\""]);
    for job in [&completes, &fails, &sharers[0], &sharers[1], &remote] {
        wait_until("a verdict", 100, || pool.read(&format!("whyhung-{job}/report.txt")).contains("mutex-deadlock"));
    }
    pool.as_user("touch release");
    for job in [&completes, &fails, &sharers[0], &sharers[1]] {
        assert_eq!(pool.await_end(job)["JobStatus"], COMPLETED);
    }
    assert_eq!(pool.read(&format!("{completes}.err")), "1,42\n");
    assert!(pool.read(&format!("{fails}.err")).starts_with("1,42\nwhyhung: mutex-deadlock"));
    assert!(!pool.read("all.err").contains("whyhung"));
    assert_eq!(pool.as_user("cat whyhung-{1,4}.0/before-*/report.txt"), "older\nolder\n");
    wait_until("the nested report", 100, || pool.home().join(format!("logs/hangs/whyhung-{nested}")).exists());
    assert_eq!(pool.as_user("stat -c %a logs logs/hangs logs/hangs/*"), "755\n755\n700\n");
}
