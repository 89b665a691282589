//! Our one line in a job's error output.
//!
//! A line in a file that is still being written would land inside the job's data. So a delivery only records that the
//! line is owed, in a file under `/run`. Whoever then finds the job over adds it: the epilog, the watcher as it leaves,
//! a delivery that outlasts both, or `flush`.

use super::{FILE_LIMIT, MERGE_LIMIT};
use crate::job::{RawPath, WatchedJob};
use crate::output::is_file;
use crate::output_users::{self, QueuedJob};
use crate::runtime::{self, Runtime};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use whyhung_deliver::report_directory::{self, TEXT};
use whyhung_deliver::{array, job_output, syslog, write_whole};
use whyhung_report::{Report, Requeue, Verdict};
use whyhung_settings::Settings;
use whyhung_snapshot::{Time, Trigger};

/// How long a job may take to finish on its other nodes before the line is left to `flush`.
const END_LIMIT: Duration = Duration::from_secs(120);
/// For the questions to the controller.
const ASK_LIMIT: Duration = Duration::from_secs(15);
/// Any node may owe the line. The others let the one with the batch script go first, and then find it there.
const OTHER_NODES_DELAY: Duration = Duration::from_secs(3);
/// Twice the interval of `whyhung-flush.timer`.
const BETWEEN_FLUSHES: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
struct Owed {
    /// Its `output` is where this run's output is now.
    job: WatchedJob,
    verdict: Verdict,
    requeue: Requeue,
    /// What became of the report: false for an array's task that gets none.
    written: Result<bool, String>,
    /// Slurm was seen to kill the job. The controller tells how a job has ended only when all its nodes are done.
    was_killed: bool,
    /// When the output was last known to be this job's.
    checked: Time,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Readiness {
    Ready,
    /// Processes of this job, or of one that shares the file, are still being ended.
    Ending,
    /// The job runs on, or Slurm will tell how it has ended only after the epilog.
    Undecided,
    /// A job that shares the file is running or waiting.
    InUse,
    Never(String),
}

/// Records that the job gets a line about `report` if it ends badly. It replaces an earlier one.
pub fn owe(job: &WatchedJob, report: &Report, written: &Result<bool, String>, settings: &Settings) {
    if !settings.output_line {
        return;
    }
    let was_killed = match report.trigger {
        Trigger::Timeout | Trigger::Preempt | Trigger::Requeue | Trigger::NodeFailure => true,
        // On other nodes, the tidying up after a script's own end looks like a cancel.
        Trigger::Cancel => job.has_batch,
        _ => false,
    };
    let owed = Owed {
        job: job.clone(),
        verdict: report.verdict.clone(),
        requeue: report.requeue.clone(),
        written: written.clone(),
        was_killed,
        checked: Time::now(),
    };
    if let Err(why) = owed.store() {
        crate::log_error(job.label(), "the job's output lacks our line", why);
    }
    // Without the flush timer, nothing else removes the lines that had to wait.
    for path in all_paths() {
        let age = fs::metadata(&path).and_then(|file| file.modified()).map(|time| Time::now().since(time.into()));
        if age.is_ok_and(|age| age > settings.spool.max_age.max(BETWEEN_FLUSHES)) {
            let _ = fs::remove_file(path);
        }
    }
}

fn path_of(job: &WatchedJob) -> PathBuf {
    runtime::owed_lines().join(format!("{}-r{}", job.id, job.restart))
}

fn all_paths() -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(runtime::owed_lines()).into_iter().flatten().flatten();
    entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")).map(|entry| entry.path())
}

/// This one `stat` is all that the line costs a healthy job.
pub fn is_owed(job: &WatchedJob) -> bool {
    path_of(job).exists()
}

/// Waits for the job to be over, and adds the line if one is owed. `busy` keeps the epilog waiting while that helps.
pub fn add_when_over(job: &WatchedJob, mut busy: Option<File>) {
    let (path, deadline) = (path_of(job), Instant::now() + END_LIMIT);
    let mut pause = Duration::from_millis(100);
    while Instant::now() < deadline {
        match try_to_add(&path) {
            Ok(Readiness::Ending) => {}
            Ok(Readiness::Undecided) => drop(busy.take()),
            Ok(_) => return,
            Err(why) => return crate::log_error(job.label(), "the job's output lacks our line", why),
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(END_LIMIT / 8);
    }
}

/// Tries once to add each line that is owed on this node.
pub fn add_all() {
    // Each attempt on a dead mount leaves a process behind, so one for each directory is enough.
    let mut slow = HashSet::new();
    for path in all_paths() {
        let Some(Owed { job, .. }) = File::open(&path).ok().and_then(|file| read(&file)) else { continue };
        let start = Instant::now();
        if !slow.contains(&job.report_parent())
            && let Err(why) = try_to_add(&path)
        {
            crate::log_error(job.label(), "the job's output lacks our line", why);
            slow.extend((start.elapsed() >= FILE_LIMIT).then(|| job.report_parent()));
        }
    }
}

fn read(file: &File) -> Option<Owed> {
    serde_json::from_reader(io::BufReader::new(file)).ok()
}

/// `Ready` means that nothing is owed any more. After an error the line stays owed, unless no retry can help.
fn try_to_add(path: &Path) -> Result<Readiness, String> {
    let Ok(file) = File::open(path) else { return Ok(Readiness::Ready) };
    // Another process may be adding the line, or may have added or replaced it just now.
    let is_current = || file.metadata().is_ok_and(|file| file.nlink() > 0);
    if file.try_lock().is_err() || !is_current() {
        return Ok(Readiness::Ending);
    }
    let remove = || is_current().then(|| fs::remove_file(path));
    let Some(mut owed) = read(&file) else {
        remove();
        return Ok(Readiness::Ready);
    };
    let job = &owed.job;
    let (readiness, stderr) = match Runtime::of(job.id).has(runtime::JOIN) || has_writer(job) {
        true => (Readiness::Ending, RawPath::default()),
        false => job.as_user(ASK_LIMIT, || owed.ask())?,
    };
    match &readiness {
        Readiness::Ready => {
            if !job.has_batch {
                std::thread::sleep(OTHER_NODES_DELAY);
            }
            let added = owed.add(&stderr)?;
            remove();
            added?;
        }
        Readiness::Never(why) => {
            remove();
            syslog::no_line(job.label(), why, Some(&job.report_directory(job.restart)));
        }
        _ if Time::now().since(owed.checked) > END_LIMIT / 2 && is_current() => {
            owed.checked = Time::now();
            let _ = owed.store();
        }
        _ => {}
    }
    Ok(readiness)
}

/// Some releases of Slurm run the epilog inside the job, as root.
fn has_writer(job: &WatchedJob) -> bool {
    let is_slurms = |pid| job.user.uid != 0 && whyhung_capture::owner_of(pid).is_ok_and(|owner| owner.uid == 0);
    job.members().processes.into_iter().any(|pid| !is_slurms(pid) && job_output::can_write(pid))
}

impl Owed {
    fn store(&self) -> io::Result<()> {
        fs::create_dir_all(runtime::owed_lines())?;
        write_whole(&path_of(&self.job), |file| Ok(serde_json::to_writer(file, self)?))
    }

    /// The output has been renamed, so neither a rerun nor another job touches it.
    fn is_set_aside(&self) -> bool {
        self.job.output.as_ref().is_some_and(|output| output.is_set_aside(&self.job.label(), self.job.restart))
    }

    /// Whether the line may be added now, and to which file. It runs as the job's user.
    fn ask(&self) -> io::Result<(Readiness, RawPath)> {
        let own = output_users::own(&self.job)?;
        // Only the node with the batch script has seen the file's name.
        let seen = self.job.output.as_ref().map(|output| output.stderr.to_path_buf());
        let stderr = seen.or_else(|| own.as_ref()?.stderr()).unwrap_or_default();
        let readiness = match self.judge_end(own.as_ref()) {
            _ if !is_file(&stderr) => Readiness::Never("its error output is no file".into()),
            Readiness::Ready if !self.is_set_aside() => self.judge_file(own.as_ref(), &stderr)?,
            readiness => readiness,
        };
        Ok((readiness, stderr.into()))
    }

    /// Whether this run is over on every node, and has ended badly.
    fn judge_end(&self, own: Option<&QueuedJob>) -> Readiness {
        let job = &self.job;
        let Some(own) = own else {
            return if self.was_killed { Readiness::Ready } else { never("Slurm has forgotten how the job ended") };
        };
        let was_requeued = own.restarts > job.restart;
        let started_later = own.started.is_some_and(|started| started.since(job.allocation.started) > END_LIMIT);
        match own.state.as_str() {
            _ if started_later && !was_requeued => never("another job has its id"),
            "COMPLETING" if own.nodes.iter().any(|node| *node != job.allocation.node) => Readiness::Ending,
            "COMPLETING" if self.was_killed || was_requeued => Readiness::Ready,
            "PENDING" | "REQUEUE_HOLD" | "SPECIAL_EXIT" if was_requeued => Readiness::Ready,
            _ if was_requeued && self.is_set_aside() => Readiness::Ready,
            _ if was_requeued => never("its next run has taken over the output"),
            "COMPLETED" => never("the job has completed"),
            _ if own.has_ended() => Readiness::Ready,
            _ => Readiness::Undecided,
        }
    }

    /// Whether no other job writes to `file`, or has made it its own.
    fn judge_file(&self, own: Option<&QueuedJob>, file: &Path) -> io::Result<Readiness> {
        let job = &self.job;
        let others = output_users::others(job, own, &[file])?;
        let began = own.filter(|own| own.restarts == job.restart).and_then(|own| own.started);
        let began = began.unwrap_or(job.allocation.started);
        // A later job has emptied the file for its own data. An array's tasks share theirs by their owner's choice.
        let came_later = |other: &&QueuedJob| {
            other.state != "PENDING" && !other.is_task_of(job) && other.started.is_some_and(|started| started > began)
        };
        if let Some(later) = others.iter().find(came_later)
            && !job.appends_output()?
        {
            return Ok(Readiness::Never(format!("job {} has taken over the output", later.label())));
        }
        if others.iter().any(|other| !other.has_ended() && other.state != "COMPLETING") {
            return Ok(Readiness::InUse);
        }
        if others.iter().any(|other| !other.has_ended()) {
            return Ok(Readiness::Ending);
        }
        // The controller forgets jobs after a few minutes, and so could not name a later one.
        let is_newer = |modified: std::time::SystemTime| Time::from(modified).since(self.checked) > BETWEEN_FLUSHES;
        if own.is_none() && file.metadata().and_then(|file| file.modified()).is_ok_and(is_newer) {
            return Ok(never("its output has been written to since"));
        }
        Ok(Readiness::Ready)
    }

    /// The outer error is one that may pass, such as a full disk or a dead mount.
    fn add(&self, stderr: &Path) -> Result<Result<(), String>, String> {
        let job = &self.job;
        let dir = job.report_directory(job.restart);
        let text = dir.join(TEXT).display().to_string();
        // Another node may have written a later report.
        let latest = || Ok(report_directory::stored_report(&dir).map(|report| (report.verdict, report.requeue)));
        let is_alone = job.has_batch && job.allocation.node_list.as_ref() == Some(&job.allocation.node);
        let latest = (self.written == Ok(true) && !is_alone).then(|| job.as_user(MERGE_LIMIT, latest).ok()?).flatten();
        let (verdict, requeue) = latest.unwrap_or_else(|| (self.verdict.clone(), self.requeue.clone()));
        let place = match &self.written {
            Ok(true) => format!("Report: {text}"),
            Ok(false) => {
                let array = dir.parent().unwrap_or(&dir).display();
                format!("{} other tasks have such a report in {array}", array::REPORTS_PER_CLASS)
            }
            Err(why) => format!("The report is kept on {} for now ({why}), and will be {text}", job.allocation.node),
        };
        let start = format!("whyhung: {} ", verdict.class);
        let line = job_output::verdict_line(&Report { verdict, requeue, ..Report::default() }, &place);
        let append = || match job_output::tail(stderr, 0)?.lines().any(|l| l.starts_with(&start) && l.ends_with(&text))
        {
            true => Ok(()),
            false => job_output::append_line(stderr, &line),
        };
        job.as_user(FILE_LIMIT, || match append() {
            Err(error) if is_lasting(&error) => Ok(Err(error.to_string())),
            appended => appended.map(Ok),
        })
    }
}

fn never(why: &str) -> Readiness {
    Readiness::Never(why.into())
}

/// The file is gone, closed to its owner, or no longer a plain file.
fn is_lasting(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), None | Some(libc::ENOENT | libc::EACCES | libc::EPERM | libc::ELOOP | libc::EISDIR))
}
