//! With early ending switched on, healthy jobs that wait or creep are left alone, and hung ones beside them are ended.
//!
//! The jobs are in `workloads/patient/jobs.sh`. Each healthy one also has a control run, which whyhung does not watch.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use whyhung_tests::condor::{self, COMPLETED, HELD, PROXY, Pool};
use whyhung_tests::slurm::{self, Cluster, program};
use whyhung_tests::{needs_root, output_of, wait_until};

/// Long enough for the stall duration and two minutes of observation after it.
const SECONDS: u32 = 160;
/// A job's output does not depend on how long it waits, so the control need not take a share of the CPUs for long.
const CONTROL_SECONDS: u32 = 8;
/// What has not ended by then is reported as it stands.
const DEADLINE: Duration = Duration::from_secs(420);
const NOT_HANGS: [&str; 4] = ["progressing", "slow-straggler", "sleeping", "unknown"];

/// One submission of a job.
struct Run {
    job: String,
    /// Names it in the queue, and its files `LABEL.out` and `LABEL.err`.
    label: String,
    watched: bool,
}

impl Run {
    fn arguments(&self) -> String {
        format!("{} {}", self.job, if self.watched { SECONDS } else { CONTROL_SECONDS })
    }
}

#[derive(Default)]
struct Outcome {
    state: String,
    over: bool,
    /// How long it ran, in the scheduler's notation.
    time: String,
    /// Each class and confidence that was reported.
    verdicts: BTreeSet<(String, String)>,
}

/// By label.
type Outcomes = BTreeMap<String, Outcome>;

/// The class that a job should be ended with, if it is hung.
fn hang_of(job: &str) -> Option<&'static str> {
    match job {
        "hung_deadlock" => Some("mutex-deadlock"),
        "hung_mismatch" | "two_nodes_hung_mismatch" => Some("collective-mismatch"),
        _ => None,
    }
}

fn control_of(job: &str) -> String {
    format!("{job}.control")
}

/// Builds the jobs. Returns the program that runs one, and all their names.
fn jobs() -> (String, Vec<String>) {
    program("abba");
    program("mpi_straggler");
    let runner = program("patient/jobs");
    let names = output_of(Command::new(&runner).arg("list")).lines().map(String::from).collect();
    (runner, names)
}

/// The watched runs come first, since they take longest.
fn runs_of(jobs: &[String]) -> Vec<Run> {
    let watched = jobs.iter().map(|job| Run { job: job.clone(), label: job.clone(), watched: true });
    let healthy = jobs.iter().filter(|job| hang_of(job).is_none());
    watched.chain(healthy.map(|job| Run { job: job.clone(), label: control_of(job), watched: false })).collect()
}

/// A command that leaves running what the jobs wait for.
fn start_outside() -> String {
    format!("python3 {} >>outside.log 2>&1", program("patient/outside.py"))
}

/// Calls `update` until every run is over.
fn follow(runs: &[Run], mut update: impl FnMut(&mut Outcomes)) -> Outcomes {
    let mut outcomes: Outcomes = runs.iter().map(|run| (run.label.clone(), Outcome::default())).collect();
    let start = Instant::now();
    loop {
        update(&mut outcomes);
        if outcomes.values().all(|outcome| outcome.over) || start.elapsed() > DEADLINE {
            return outcomes;
        }
        std::thread::sleep(Duration::from_secs(2));
    }
}

fn output(home: &Path, label: &str) -> [Vec<u8>; 2] {
    ["out", "err"].map(|stream| fs::read(home.join(format!("{label}.{stream}"))).unwrap_or_default())
}

fn faults_of_healthy(job: &str, outcomes: &Outcomes, home: &Path) -> Vec<&'static str> {
    let (outcome, control) = (&outcomes[job], control_of(job));
    let expected = output(home, &control);
    let is_sure_hang =
        |(class, confidence): &(String, String)| confidence == "high" && !NOT_HANGS.contains(&class.as_str());
    let checks = [
        (outcomes[&control].state != "COMPLETED" || expected[0].is_empty(), "its control failed"),
        (outcome.state != "COMPLETED", "did not complete"),
        (outcome.verdicts.iter().any(is_sure_hang), "called hung"),
        (output(home, job) != expected, "output differs"),
    ];
    checks.into_iter().filter(|(failed, _)| *failed).map(|(_, fault)| fault).collect()
}

fn faults_of_hung(outcome: &Outcome, class: &str, ended_state: &str) -> Vec<&'static str> {
    let checks = [
        (outcome.state != ended_state, "not ended"),
        (!outcome.verdicts.contains(&(class.to_owned(), "high".to_owned())), "hang not named"),
    ];
    checks.into_iter().filter(|(failed, _)| *failed).map(|(_, fault)| fault).collect()
}

/// Prints a row for each job, and then fails if any row has a fault. A job that whyhung ends gets `ended_state`.
fn judge(scheduler: &str, jobs: &[String], outcomes: &Outcomes, home: &Path, ended_state: &str) {
    let row = |[job, state, time, verdicts, faults]: [&str; 5]| {
        format!("{job:36} {state:10} {time:>5}  {verdicts:36} {faults}").trim_end().to_owned() + "\n"
    };
    let mut table = row([&format!("JOB UNDER {scheduler}"), "STATE", "TIME", "VERDICTS", "FAULTS"]);
    let (mut failures, mut details) = (0, String::new());
    for job in jobs {
        let outcome = &outcomes[job];
        let faults = match hang_of(job) {
            Some(class) => faults_of_hung(outcome, class, ended_state),
            None => faults_of_healthy(job, outcomes, home),
        };
        let verdicts: Vec<_> = outcome.verdicts.iter().map(|(class, sure)| format!("{class} ({sure})")).collect();
        table += &row([job, &outcome.state, &outcome.time, &verdicts.join(", "), &faults.join(", ")]);
        if !faults.is_empty() {
            failures += 1;
            for label in [job.clone(), control_of(job)] {
                let [out, err] = output(home, &label).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
                details += &format!("{label}: output {out:?}, errors {err:?}\n");
            }
        }
    }
    // Written directly, since the test runner hides what a passing test prints.
    std::io::stderr().write_all(format!("\n{table}\n").as_bytes()).unwrap();
    assert!(failures == 0, "{failures} of {} jobs went wrong under {scheduler}:\n{details}", jobs.len());
}

fn submit_to_slurm(cluster: &Cluster, runner: &str, run: &Run) {
    let (label, arguments) = (&run.label, run.arguments());
    let nodes = if run.job.starts_with("two_nodes_") { 2 } else { 1 };
    let off = if run.watched { "" } else { "--whyhung=off" };
    let options = format!("--job-name={label} --nodes={nodes} --nodelist=node[1-{nodes}] --mem=512M {off}");
    if run.job.starts_with("terminal_") {
        let typist = format!("until [ -e {label}.out ]; do sleep 0.5; done; {runner} {arguments}");
        let shell = format!("srun {options} --pty sh -c 'exec bash --norc >{label}.out'");
        cluster.as_user(&format!("({{ {typist}; }} | script -qc \"{shell}\" /dev/null) >{label}.terminal 2>&1 &"));
    } else {
        let options = format!("{options} --ntasks=2 --output={label}.out --error={label}.err");
        cluster.submit(&options, &format!("SERVER=ctl exec {runner} {arguments}"));
    }
}

/// The class and confidence of each report on a job.
fn verdicts_in_syslog(syslog: &str, id: &str) -> BTreeSet<(String, String)> {
    let field = |line: &str, key: &str| line.split(' ').find_map(|word| word.strip_prefix(key)).map(String::from);
    let lines = syslog.lines().filter(|line| field(line, "job=").as_deref() == Some(id));
    lines.filter_map(|line| field(line, "class=").zip(field(line, "confidence="))).collect()
}

#[test]
fn slurm_ends_only_the_hung_jobs() {
    needs_root!();
    let (runner, jobs) = jobs();
    let cluster = Cluster::start(&slurm::Setup {
        settings: "stall_after: 15s\nstall_action: end\n",
        // Every job has to fit at once, and to be remembered until the last has ended.
        conf: "NodeName=node[1-2] CPUs=400 RealMemory=200000\nMinJobAge=3600\nMessageTimeout=60",
        ..Default::default()
    });
    cluster.as_user(&start_outside());
    cluster.on_node("node1", &format!("lab-user sh -c '{}'", start_outside()));
    let runs = runs_of(&jobs);
    // On a small machine Slurm loses launches when it starts many jobs at once.
    for batch in runs.chunks(10) {
        for run in batch {
            submit_to_slurm(&cluster, &runner, run);
        }
        for run in batch {
            let output = cluster.home().join(format!("{}.out", run.label));
            wait_until(&format!("{} to start", run.label), 150, || output.exists());
        }
    }

    let outcomes = follow(&runs, |outcomes| {
        let queue = cluster.as_root("squeue --noheader --states=all --format='%j %i %T %M'");
        let syslog = cluster.syslog();
        for line in queue.lines() {
            let [label, id, state, time] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let outcome = outcomes.get_mut(label).expect("only our jobs are queued");
            outcome.over = !["PENDING", "CONFIGURING", "RUNNING", "COMPLETING"].contains(&state);
            (outcome.state, outcome.time) = (state.to_owned(), time.to_owned());
            outcome.verdicts = verdicts_in_syslog(&syslog, id);
        }
    });
    judge("Slurm", &jobs, &outcomes, &cluster.home(), "CANCELLED");
}

fn submit_to_condor(pool: &Pool, runner: &str, run: &Run) {
    let label = &run.label;
    let lines: [&str; 5] = [
        &format!("arguments = {}", run.arguments()),
        &format!("+Label = \"{label}\"\noutput = {label}.out\nerror = {label}.err"),
        "transfer_executable = false\nrequest_memory = 512",
        if run.watched { "+WhyhungStall = \"15s,end\"" } else { "+Whyhung = false" },
        PROXY,
    ];
    pool.submit(runner, &lines);
}

/// A job's ad holds only its latest verdict, so the verdicts are gathered while it runs.
fn note_ads(pool: &Pool, outcomes: &mut Outcomes) {
    let columns = "-af Label JobStatus ExitCode 'int(RemoteWallClockTime)' ChirpWhyhungClass ChirpWhyhungConfidence";
    for line in pool.as_root(&format!("condor_q -allusers {columns} && condor_history {columns}")).lines() {
        let [label, status, code, seconds, class, confidence] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let outcome = outcomes.get_mut(label).expect("only our jobs are queued");
        let state = match status.parse().unwrap() {
            COMPLETED if code == "0" => "COMPLETED",
            COMPLETED => "FAILED",
            HELD => "HELD",
            _ => "QUEUED",
        };
        (outcome.state, outcome.over, outcome.time) = (state.to_owned(), state != "QUEUED", seconds.to_owned());
        if class != "undefined" && confidence != "undefined" {
            outcome.verdicts.insert((class.to_owned(), confidence.to_owned()));
        }
    }
}

#[test]
fn condor_holds_only_the_hung_jobs() {
    needs_root!();
    let (runner, mut jobs) = jobs();
    jobs.retain(|job| !["two_nodes_", "slurm_", "terminal_"].iter().any(|start| job.starts_with(start)));
    // Every job has to fit at once, and one shares a named semaphore with a process outside it.
    let conf = "NUM_CPUS = 200\nMEMORY = 200000\nMOUNT_PRIVATE_DEV_SHM = false";
    let pool = Pool::start(&condor::Setup { conf, ..Default::default() });
    // The pool would otherwise share the host's.
    pool.as_root("mount -t tmpfs tmpfs /dev/shm");
    pool.as_user(&start_outside());
    let runs = runs_of(&jobs);
    for run in &runs {
        submit_to_condor(&pool, &runner, run);
    }

    let outcomes = follow(&runs, |outcomes| note_ads(&pool, outcomes));
    judge("HTCondor", &jobs, &outcomes, &pool.home(), "HELD");
}
