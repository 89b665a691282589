//! Starts the job, supervised if that can be done and directly if not, and ends as it ends.

use crate::ad::Ad;
use crate::delivery::{log_error, set_hold};
use crate::job::Job;
use crate::watch::Watch;
use nix::sys::signal::SigSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::{Duration, SystemTime};
use whyhung_capture::{MemoryCgroup, Request, Target, capture, cgroup, tree};
use whyhung_settings::Settings;
use whyhung_snapshot::text::plain;
use whyhung_snapshot::{EndedTask, Ending, Snapshot, Trigger};
use whyhung_supervise::{Observer, Options, start_as_parent_would, supervise};

/// The look before a deadline leaves this long for its report to get home.
const TIMER_LEAD: Duration = Duration::from_secs(10);
/// By default the starter's first update and the shadow's next check of the policy both come within this time.
const HOLD_WAIT: Duration = Duration::from_secs(90);

/// `words` are this program and the job's command line. It returns only if the job cannot be started.
pub fn wrap(mut words: Vec<OsString>) -> ExitCode {
    if words.len() < 2 {
        eprintln!("usage: condor-wrapper COMMAND [ARGUMENT...]\nHTCondor runs it. `whyhung run` is for use by hand.");
        return ExitCode::from(2);
    }
    let this = words.remove(0);
    let ad = Ad::named_by("_CONDOR_JOB_AD");
    let (is_a_job, machine) = (ad.is_some(), Ad::named_by("_CONDOR_MACHINE_AD").unwrap_or_default());
    let mut job =
        Job { ad: ad.unwrap_or_default(), machine, settings: Settings::default(), started: SystemTime::now() };
    let machines_wrapper = job.machine.text("WhyhungWrapper");
    // A job that brings its own copy leaves the work to the machine's, which Docker jobs bypass.
    let is_second = machines_wrapper.as_ref().is_some_and(|path| **path != this);
    if !is_second {
        words.splice(..0, site_wrapper(&job, &this).map(OsString::from));
    }
    while words.len() > 1 && words[0] == this {
        words.remove(0);
    }
    job.settings = Settings::load().unwrap_or_else(|why| {
        log_error(&job, "the job is not watched", why);
        Settings { enabled: false, ..Settings::default() }
    });
    let is_main = is_a_job && !joins_a_running_job();
    if is_main && job.is_watched() && (!is_second || job.ad.flag("WantDocker") == Some(true)) {
        watch(&job, &words);
    }
    let mut command = command(&words);
    start_as_parent_would(&mut command, is_path(&words[0]));
    let cause = command.exec();
    cannot_start(&job, is_main, &words[0], &cause)
}

fn site_wrapper(job: &Job, this: &OsStr) -> Option<String> {
    if job.machine.expression("WhyhungWrapper").is_some() {
        return job.machine.text("WhyhungSiteWrapper");
    }
    // Starters read `execute.conf` as soon as it is there, but the startd only at `condor_reconfig`.
    let is_the_job = job.ad.text("Cmd").is_none_or(|cmd| Path::new(&cmd).file_name() == Path::new(this).file_name());
    if is_the_job || tree::name_of(nix::unistd::getppid().as_raw() as u32)? != "condor_starter" {
        return None;
    }
    let mut ask = Command::new(Path::new(&std::env::var_os("_CONDOR_BIN")?).join("condor_config_val"));
    let answer = ask.arg("USER_JOB_WRAPPER").output().ok().filter(|answer| answer.status.success())?;
    Some(String::from_utf8(answer.stdout).ok()?.trim().to_owned()).filter(|path| !path.is_empty())
}

/// As `condor_ssh_to_job` does. After a checkpoint the list names the process that has just ended.
fn joins_a_running_job() -> bool {
    let pids = std::env::var("_CONDOR_JOB_PIDS").unwrap_or_default();
    pids.split(' ')
        .filter_map(|pid| pid.parse().ok())
        .any(|pid| pid != std::process::id() && tree::name_of(pid).is_some())
}

fn command(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

/// HTCondor gives a path. A user who runs the wrapper as the job may give a name to find on `PATH`.
fn is_path(program: &OsStr) -> bool {
    program.as_encoded_bytes().contains(&b'/') || Path::new(program).is_file()
}

/// Returns only if the job has not been started.
fn watch(job: &Job, words: &[OsString]) {
    let id = job.id();
    std::panic::set_hook(Box::new(move |panic| whyhung_deliver::syslog::error(&id, "a bug in whyhung", panic)));
    if !crate::cgroup::await_placement() {
        return log_error(job, "the job is not watched", "the starter has neither answered nor put it in a cgroup");
    }
    let stall = job.stall().unwrap_or_else(|why| {
        eprintln!("whyhung: ignoring {}", plain(&why));
        job.settings.stall(None)
    });
    let (defaults, vacate_time) = (Options::default(), job.vacate_time());
    let left = job.deadline().and_then(|deadline| deadline.duration_since(job.started).ok());
    let options = Options {
        look_at: left.map(|left| left - TIMER_LEAD.min(left / 4)),
        soft_kills: job.soft_kills(),
        max_hold: job.settings.max_hold.min(vacate_time / 4).max(Duration::from_millis(100)),
        naming_time: defaults.naming_time.min(vacate_time / 4).max(Duration::from_secs(1)),
        tick: stall.map_or(job.settings.tick, |stall| stall.after.min(job.settings.tick)),
        memory_cgroup: crate::cgroup::memory(),
        as_given: is_path(&words[0]),
        ..defaults
    };
    let own_cgroup = options.memory_cgroup.as_ref().filter(|memory| !memory.shared);
    let oom_kills = || own_cgroup.and_then(|memory| cgroup::counters(Some(&memory.directory), None).oom_kills);
    let (mut watch, mask, kills_before) = (Watch::new(job, stall), SigSet::thread_get_mask(), oom_kills());
    let Ok(outcome) = supervise(command(words), &options, &mut watch) else {
        let _ = mask.and_then(|mask| mask.thread_set_mask());
        return;
    };
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        if outcome.ending != Ending::Exit(0) && oom_kills() > kills_before {
            watch.snapshot(after_oom(job, outcome.ending, own_cgroup));
        }
        watch.finish(outcome.ending);
    }));
    outcome.exit()
}

fn after_oom(job: &Job, ending: Ending, memory: Option<&MemoryCgroup>) -> Snapshot {
    let survivors = Target::Tree { root: std::process::id(), include_root: false };
    let request = Request { memory_cgroup: memory.cloned(), keep_look: false, ..Request::new(vec![survivors]) };
    let mut snapshot = capture(request, || {}).snapshot;
    (snapshot.trigger, snapshot.event) = (Trigger::Oom, 1);
    snapshot.ended = vec![EndedTask { ending, ..EndedTask::default() }];
    snapshot.job.elapsed_s = job.started.elapsed().ok().map(|elapsed| elapsed.as_secs());
    snapshot
}

/// Without a wrapper HTCondor holds such a job, so we ask for a hold too.
fn cannot_start(job: &Job, is_main: bool, program: &OsStr, cause: &io::Error) -> ExitCode {
    let reason = format!("cannot execute {}: {cause}", program.display());
    eprintln!("whyhung: {}", plain(&reason));
    let ask = || set_hold(job, Some(&reason)).is_ok();
    let asked = is_main && whyhung_worker::run(Default::default(), Duration::from_secs(5), ask).unwrap_or(false);
    // If we ended now, the output files that it never wrote would be given as the reason for the hold.
    if asked && job.has_policy() && job.ad.text("TransferOutput").is_some() {
        std::thread::sleep(HOLD_WAIT);
    }
    ExitCode::from(if cause.kind() == ErrorKind::NotFound { 127 } else { 126 })
}
