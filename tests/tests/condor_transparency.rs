//! Under HTCondor a job runs and ends as it would without the wrapper, whatever goes wrong for us.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::Instant;
use whyhung_tests::condor::{HELD, PROXY, Pool, Setup, installation, wrapper};
use whyhung_tests::slurm::program;
use whyhung_tests::{needs_root, on_both_pools, scratch, wait_until};

on_both_pools!(
    jobs_end_exactly_as_without_the_wrapper,
    a_job_that_cannot_start_is_held_with_the_reason,
    the_sites_wrapper_still_runs_and_ssh_works,
);

const SHOWS: &str = r#"#!/bin/bash
printf '[%s]' "$@"; cat; echo error >&2; umask; ls -A -I .update.ad /proc/self/fd . | xargs
grep -E '^Sig(Blk|Ign)' /proc/self/status
env | grep -v -e '^_CONDOR_\(ANCESTOR\|WRAPPER_ERROR_FILE\)' -e ^CONDOR_STARTER_PID | sed 's/dir_[0-9]*/dir/g; s/slot[0-9_]*/slot/g' | sort
echo made >result
"#;
const CHECKPOINTS: &str = "#!/bin/sh\necho step >>state\n[ $(wc -l <state) -ge 3 ] || exit 85\ncat state";

fn jobs_end_exactly_as_without_the_wrapper(setup: Setup<'_>) {
    let [without, with] = [true, false].map(|bare| {
        let pool = Pool::start(&Setup { bare, ..setup });
        pool.program("shows", SHOWS);
        pool.program("checkpoints", CHECKPOINTS);
        pool.program("fails", "#!/bin/sh\necho failing; exit 3");
        pool.program("crashes", "#!/bin/sh\nkill -SEGV $$");
        pool.program("leaves", "#!/bin/sh\nsetsid sleep 1000 &");
        let evicted = pool.submit(&program("busy"), &[PROXY]);
        pool.await_ready(1);
        pool.as_user(&format!("condor_hold {evicted}"));
        let jobs = [
            pool.submit("shows", &[PROXY, "arguments = \"'a b' '' -x\"", "input = fails", "environment = \"A='1 2'\""]),
            // Without a list, HTCondor now and then trips over a temporary file of its own and holds the job.
            pool.submit(
                "checkpoints",
                &[
                    PROXY,
                    "checkpoint_exit_code = 85",
                    "transfer_checkpoint_files = state",
                    "allowed_job_duration = 600",
                ],
            ),
            pool.submit("fails", &[PROXY]),
            pool.submit("crashes", &[PROXY]),
            pool.submit("leaves", &[]),
            pool.submit("fails", &["universe = local"]),
            evicted,
        ];
        let endings = jobs.map(|job| {
            let ad = pool.await_end(&job);
            let keys = ["JobStatus", "ExitCode", "ExitBySignal", "ExitSignal", "NumJobStarts", "ChirpWhyhungClass"];
            format!(
                "{:?} {} {}",
                keys.map(|key| &ad[key]),
                pool.read(&format!("{job}.out")),
                pool.read(&format!("{job}.err"))
            )
        });
        (endings, pool.as_user("ls -A"))
    });
    assert!(without.0[0].contains("[a b][][-x]#!/bin/sh") && without.0[1].contains("step\nstep\nstep"), "{without:?}");
    assert_eq!(with, without);
}

#[test]
fn every_job_is_inside_its_cgroups() {
    needs_root!();
    for conf in ["", "ENABLE_CHIRP = false"] {
        let pool = Pool::start(&Setup { conf, ..Setup::default() });
        for job in pool.submit_many(10, "/bin/cat", &["arguments = /proc/self/cgroup"]) {
            pool.await_end(&job);
            let memberships = pool.read(&format!("{job}.out"));
            let ours = |line: &&str| [":memory:", ":freezer:", ":devices:"].iter().any(|name| line.contains(name));
            let outside = memberships.lines().filter(ours).any(|line| !line.contains("slot"));
            assert!(memberships.contains("slot") && !outside, "{conf}: {memberships}");
        }
    }
}

#[test]
fn a_job_is_watched_after_a_checkpoint_and_in_a_pid_namespace() {
    needs_root!();
    for conf in ["", "USE_PID_NAMESPACES = true"] {
        let pool = Pool::start(&Setup { conf, ..Setup::default() });
        pool.program("resumes", &format!("#!/bin/sh\n[ -e state ] && exec {}\ntouch state; exit 85", program("abba")));
        pool.program("crashes", "#!/bin/sh\nkill -SEGV $$");
        let (job, crashes) =
            (pool.submit("resumes", &[PROXY, "checkpoint_exit_code = 85"]), pool.submit("crashes", &[]));
        pool.await_ready(1);
        pool.as_user(&format!("condor_rm {job}"));
        let report = pool.report(&job);
        assert!(report["verdict"]["class"] == "mutex-deadlock" && report["memory"]["shared"] == false, "{conf}");
        assert_eq!(pool.await_end(&crashes)["ExitSignal"], 11, "{conf}");
    }
}

fn a_job_that_cannot_start_is_held_with_the_reason(setup: Setup<'_>) {
    let pool = Pool::start(&setup);
    pool.program("script", "#!/no/such/interpreter\n");
    pool.program("foreign", "\x7fELF for another machine");
    let jobs = [
        (pool.submit("/no/such", &["transfer_executable = false"]), "/no/such: No such file"),
        (pool.submit("script", &["transfer_output_files = result"]), "script: No such file"),
        (pool.submit("foreign", &[PROXY]), "foreign: Exec format error"),
    ];
    for (job, why) in jobs {
        let ad = pool.await_end(&job);
        let reason = ad["HoldReason"].as_str().unwrap_or_default();
        assert!(
            ad["JobStatus"] == HELD && reason.contains("cannot execute") && reason.contains(why),
            "{job}: {reason}"
        );
    }
}

fn the_sites_wrapper_still_runs_and_ssh_works(setup: Setup<'_>) {
    let conf = "USER_JOB_WRAPPER = /run/lab/submit/site\nSTARTER_INITIAL_UPDATE_INTERVAL = 1";
    let pool = Pool::start(&Setup { conf, ..setup });
    pool.program("site", "#!/bin/sh\nexport SITE=${SITE}wrapped\nexec \"$@\"");
    pool.program("says", "#!/bin/sh\necho $SITE");
    for line in ["", "+Whyhung = false", "universe = local", "+WhyhungStall = \"soon\""] {
        let job = pool.submit("says", &[line]);
        pool.await_end(&job);
        assert_eq!(pool.read(&format!("{job}.out")), "wrapped\n", "{line}");
        assert_eq!(pool.read(&format!("{job}.err")).contains("ignoring WhyhungStall"), line.contains("soon"));
    }
    let [job, left_alone] = ["", "+Whyhung = false"].map(|line| pool.submit(&program("abba"), &[PROXY, line]));
    pool.await_ready(2);
    // It is refused until the starter has sent its first update.
    let ssh = format!("condor_ssh_to_job {job} 'cat _condor_stdout; exit 7'; echo $?");
    wait_until("an ssh session", 60, || pool.as_user(&ssh) == "ready\n7\n");
    pool.as_user("condor_rm -all");
    assert_eq!(pool.report(&job)["verdict"]["class"], "mutex-deadlock");
    assert!(pool.await_end(&left_alone)["ChirpWhyhungClass"].is_null());

    fs::write(pool.lab_dir().join("etc/whyhung/config.yaml"), "not: [valid").unwrap();
    let job = pool.submit("says", &[]);
    assert!(pool.await_end(&job)["ExitCode"] == 0 && pool.read(&format!("{job}.out")) == "wrapped\n");
}

#[test]
fn the_sites_wrapper_runs_between_installing_and_reconfiguring() {
    needs_root!();
    let pool = Pool::start(&Setup { conf: "USER_JOB_WRAPPER = /run/lab/submit/site", bare: true, ..Setup::default() });
    pool.program("site", "#!/bin/sh\ncat /proc/$PPID/comm\nexec \"$@\"");
    pool.as_root(&format!("echo '{}' >>../extra.conf", installation()));
    let job = pool.submit("/bin/true", &["environment = CONDOR_CONFIG=/run/lab/condor_config"]);
    pool.await_end(&job);
    assert_eq!(pool.read(&format!("{job}.out")), "condor-wrapper\n");
}

#[test]
fn a_report_that_cannot_be_written_leaves_the_verdict_and_the_reason() {
    needs_root!();
    let pool = Pool::start(&Setup::default());
    pool.as_user("mkdir elsewhere; ln -s elsewhere whyhung-1.0");
    let ad = pool.await_end(&pool.submit(&program("abba"), &[PROXY, "allowed_job_duration = 6"]));
    assert_eq!(ad["ChirpWhyhungClass"], "mutex-deadlock");
    assert!(ad["ChirpWhyhungReport"].as_str().unwrap().starts_with("none: cannot write whyhung-1.0"), "{ad}");
    assert_eq!(pool.as_user("ls -A elsewhere"), "");
}

/// A stand-in for the starter, which gives `answers` and then no more.
fn chirp_server(answers: &'static [&'static str]) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let requests = BufReader::new(client.try_clone().unwrap()).lines().map_while(Result::ok);
            for (count, _) in requests.enumerate() {
                let _ = answers.get(count).map(|answer| writeln!(client, "{answer}"));
            }
        }
    });
    port
}

#[test]
fn a_chirp_server_that_refuses_or_stalls_delays_no_signal_and_no_exit() {
    const VACATE_TIME: u64 = 12;
    let servers: [&[&str]; 5] = [&[], &["0", "-3", "-3", "0"], &["-1"], &["garbage"], &["-8"; 99]];
    let check = |answers| {
        let place = scratch();
        let [ad, chirp] = ["ad", "chirp"].map(|name| place.path().join(name));
        // The timer's delivery is under way when the signal comes.
        fs::write(&ad, format!("WantIOProxy = true\nWhyhungLimit = 1\nJobMaxVacateTime = {VACATE_TIME}\n")).unwrap();
        fs::write(&chirp, format!("127.0.0.1 {} cookie\n", chirp_server(answers))).unwrap();
        let mut command = Command::new(wrapper());
        command.arg(program("abba")).env("_CONDOR_JOB_AD", ad).env("_CONDOR_CHIRP_CONFIG", chirp);
        let mut job = command.env("_CONDOR_SCRATCH_DIR", place.path()).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(job.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", job.id())).unwrap();
        let status = format!("/proc/{}/status", children.split(' ').next().unwrap());
        let start = Instant::now();
        wait_until("the timer", 5, || start.elapsed().as_secs() >= 2);
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(job.id() as i32), nix::sys::signal::SIGTERM).unwrap();
        wait_until("the signal", 4, || fs::read_to_string(&status).ok().is_none_or(|text| text.contains("zombie")));
        wait_until("the wrapper's end", VACATE_TIME - 2, || job.try_wait().unwrap().is_some());
        assert_eq!(job.wait().unwrap().signal(), Some(15));
    };
    std::thread::scope(|scope| {
        servers.map(|answers| scope.spawn(move || check(answers))).map(|run| run.join().unwrap())
    });
}
