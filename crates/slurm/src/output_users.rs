//! Which jobs write to an output file, according to the controller. Call it in a worker, as the job's user.

use crate::hostlist;
use crate::job::WatchedJob;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use whyhung_snapshot::Time;

const FIELDS: [&str; 14] = [
    "JobID",
    "ArrayJobID",
    "ArrayTaskID",
    "State",
    "RestartCnt",
    "StartTime",
    "NodeList",
    "BatchFlag",
    "BatchHost",
    "UserName",
    "Name",
    "WorkDir",
    "STDOUT",
    "STDERR",
];
/// Names and paths may hold any printable character.
const SEPARATOR: char = '\x1f';
/// Stands in a path for a part that is not known yet. No real path holds it.
const ANYTHING: &str = "\0";

/// One line of `squeue`: a job, a task, or all of an array's tasks that have not started.
#[derive(Clone, Debug, Default)]
pub struct QueuedJob {
    pub id: u32,
    array: Option<u32>,
    task: Option<u32>,
    pub state: String,
    pub restarts: u32,
    pub started: Option<Time>,
    /// Of a job that is completing, only those that have not finished.
    pub nodes: Vec<String>,
    is_batch: bool,
    batch_host: Option<String>,
    user: String,
    name: String,
    work_dir: String,
    /// As they were given to `sbatch`, with `%j` and the like.
    stdout: String,
    stderr: String,
}

impl QueuedJob {
    fn parse(line: &str) -> Option<Self> {
        let given = |field| if ["N/A", "n/a", "(null)"].contains(&field) { "" } else { field };
        let fields: Vec<_> = line.strip_suffix(SEPARATOR)?.split(SEPARATOR).map(given).collect();
        let [id, array, task, state, restarts, started, nodes, is_batch, host, user, name, work_dir, stdout, stderr] =
            fields[..]
        else {
            return None;
        };
        let default = if task.is_empty() { "slurm-%j.out" } else { "slurm-%A_%a.out" };
        // Slurm 22.05 fills in the default name itself.
        let is_default = |path: &str| path.is_empty() || path == format!("{work_dir}/slurm-{id}.out");
        let stdout = if is_default(stdout) { default } else { stdout };
        Some(Self {
            id: id.parse().ok()?,
            array: array.parse().ok().filter(|_| !task.is_empty()),
            task: task.parse().ok(),
            state: state.into(),
            restarts: restarts.parse().ok()?,
            started: started.parse::<u32>().ok().map(|seconds| Time(i64::from(seconds) * 1000)),
            nodes: hostlist::expand(nodes).unwrap_or_default(),
            is_batch: is_batch != "0",
            batch_host: Some(host.into()).filter(|_| !host.is_empty() && state != "PENDING"),
            user: user.into(),
            name: name.into(),
            work_dir: work_dir.into(),
            stdout: stdout.into(),
            stderr: if is_default(stderr) { stdout } else { stderr }.into(),
        })
    }

    /// As its owner would type it.
    pub fn label(&self) -> String {
        match (self.array, self.task) {
            (Some(array), Some(task)) => format!("{array}_{task}"),
            _ => self.id.to_string(),
        }
    }

    pub fn is_task_of(&self, job: &WatchedJob) -> bool {
        self.array.is_some() && self.array == job.array.map(|(array, _)| array)
    }

    pub fn has_ended(&self) -> bool {
        let ended = [
            "BOOT_FAIL",
            "CANCELLED",
            "COMPLETED",
            "DEADLINE",
            "FAILED",
            "NODE_FAIL",
            "OUT_OF_MEMORY",
            "PREEMPTED",
            "TIMEOUT",
        ];
        ended.contains(&self.state.as_str())
    }

    /// The batch script's error output, if its name can be worked out.
    pub fn stderr(&self) -> Option<PathBuf> {
        let path = self.expand(&self.stderr);
        (self.is_batch && !path.contains(ANYTHING)).then(|| path.into())
    }

    /// Whether no other job or task could arrive at this job's output names.
    fn has_own_names(&self) -> bool {
        let is_own = |pattern: &String| {
            let differs = |other: Self| other.expand(pattern) != self.expand(pattern);
            let id = self.id.wrapping_add(1);
            let other_job = Self { id, array: self.array.map(|array| array.wrapping_add(1)), ..self.clone() };
            !crate::output::is_file(self.expand(pattern).as_ref()) || differs(other_job) && !self.tasks_share(pattern)
        };
        [&self.stdout, &self.stderr].into_iter().all(is_own)
    }

    fn tasks_share(&self, pattern: &str) -> bool {
        let other_task = self.task.map(|task| Self { id: !self.id, task: Some(!task), ..self.clone() });
        other_task.is_some_and(|other| other.expand(pattern) == self.expand(pattern))
    }

    /// Fills in the patterns that `sbatch` documents.
    fn expand(&self, pattern: &str) -> String {
        let mut path = if pattern.starts_with('/') { String::new() } else { format!("{}/", self.work_dir) };
        if pattern.contains('\\') {
            return path + &pattern.replace('\\', "");
        }
        let mut rest = pattern;
        while let Some((before, after)) = rest.split_once('%') {
            path += before;
            let digits = after.bytes().take_while(u8::is_ascii_digit).count();
            let width = after[..digits].parse().unwrap_or(0).min(10);
            let number = |number: Option<u32>| number.map(|number| format!("{number:0width$}"));
            let mut letters = after[digits..].chars();
            let value = match letters.next() {
                Some('%') => Some("%".into()),
                Some('j' | 'J') => number(Some(self.id)),
                Some('A') => number(self.array.or(Some(self.id))),
                Some('a') => number(self.task),
                Some('n' | 't') => number(Some(0)),
                Some('N') => self.batch_host.clone(),
                Some('u') => Some(self.user.clone()),
                Some('x') => Some(self.name.clone()),
                _ => None,
            };
            path += value.as_deref().unwrap_or(ANYTHING);
            rest = letters.as_str();
        }
        path + rest
    }

    /// Whether this job writes to `file`, an output of `own`, or may when it runs.
    fn may_write(&self, file: &Path, own: &Self) -> bool {
        let is_sibling = self.array.is_some() && self.array == own.array;
        let mut patterns = [&self.stdout, &self.stderr].into_iter();
        self.is_batch
            && patterns.any(|pattern| (!is_sibling || own.tasks_share(pattern)) && names(&self.expand(pattern), file))
    }
}

/// Whether `path` can mean `file`. Only a path with the right last part is looked up, since others may be on any mount.
fn names(path: &str, file: &Path) -> bool {
    let matches = |wanted: &str, found: &str| {
        let parts: Vec<_> = wanted.split(ANYTHING).filter(|part| !part.is_empty()).map(glob::Pattern::escape).collect();
        let [start, end] =
            [wanted.starts_with(ANYTHING), wanted.ends_with(ANYTHING)].map(|is| if is { "*" } else { "" });
        glob::Pattern::new(&format!("{start}{}{end}", parts.join("*"))).map_or(true, |pattern| pattern.matches(found))
    };
    let (dir, name) = path.rsplit_once('/').unwrap_or_default();
    let real = |dir: &Path| dir.canonicalize().ok();
    matches(name, &file.file_name().unwrap_or_default().to_string_lossy())
        && (dir.contains(ANYTHING) || real(format!("{dir}/").as_ref()) == file.parent().and_then(real))
}

fn list(job: &WatchedJob, filter: &[&str]) -> io::Result<Vec<QueuedJob>> {
    let format = format!("--Format={}", FIELDS.map(|field| format!("{field}:{SEPARATOR}")).join(","));
    let listing =
        job.controller.run("squeue", &[&["--noheader", "--all", "--states=all", &format], filter].concat())?;
    let jobs: Vec<_> = listing.lines().filter_map(QueuedJob::parse).collect();
    // An empty list would say that nobody uses the file.
    if jobs.is_empty() && !listing.is_empty() {
        return Err(io::Error::other("squeue's answer cannot be read"));
    }
    Ok(jobs)
}

/// The job's own line, with the nodes of all its components. `None` once the controller has forgotten it.
pub fn own(job: &WatchedJob) -> io::Result<Option<QueuedJob>> {
    let id = job.whole_id();
    let listed = match list(job, &[&format!("--jobs={id}")]) {
        Err(error) if error.to_string().contains("Invalid job id") => return Ok(None),
        listed => listed?,
    };
    let mut own = listed.iter().find(|line| line.id == id).cloned();
    // The other lines are components, unless they are the tasks of an array that has this id.
    if let Some(own) = own.as_mut().filter(|own| own.array.is_none()) {
        for component in listed.iter().filter(|line| line.id != id && !line.has_ended()) {
            own.nodes.extend_from_slice(&component.nodes);
            own.state = if own.has_ended() { component.state.clone() } else { own.state.clone() };
        }
    }
    Ok(own)
}

/// The other jobs that have one of `files` as their output, in any state.
///
/// The queue is listed only for a name that is not the job's own, or a large array would list it once for each task.
pub fn others(job: &WatchedJob, own: Option<&QueuedJob>, files: &[&Path]) -> io::Result<Vec<QueuedJob>> {
    if files.is_empty() || own.is_some_and(QueuedJob::has_own_names) {
        return Ok(Vec::new());
    }
    let is_open_to_others = |file: &&Path| file.metadata().is_ok_and(|file| file.mode() & 0o022 != 0);
    let owner = format!("--user={}", job.user.uid);
    let filter: &[&str] = if files.iter().any(is_open_to_others) { &[] } else { &[&owner] };
    let (mut listed, unknown) = (list(job, filter)?, QueuedJob::default());
    let own = own.unwrap_or(&unknown);
    listed.retain(|other| other.id != job.whole_id() && files.iter().any(|file| other.may_write(file, own)));
    Ok(listed)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A job of the array 7, unless `task` is empty. It runs in `/tmp`.
    fn queued(id: u32, task: &str, output: &str) -> QueuedJob {
        let (id, task) = (id.to_string(), if task.is_empty() { "N/A" } else { task });
        let fields = [&id, "7", task, "RUNNING", "0", "9", "n1", "1", "n1", "ann", "a b", "/tmp", output, "(null)", ""];
        QueuedJob::parse(&fields.join(&SEPARATOR.to_string())).unwrap()
    }

    #[test]
    fn a_name_is_the_jobs_own_only_if_it_tells_jobs_and_tasks_apart() {
        for (task, output, is_own) in [
            ("", "", true),
            ("", "/tmp/slurm-8.out", true),
            ("", "%x.%6j", true),
            ("", "run8.log", false),
            ("", "100%%j", false),
            ("2", "", true),
            ("2", "%A/%a", true),
            ("2", "%j", true),
            ("2", "%A.out", false),
            ("2", "%a.out", false),
        ] {
            assert_eq!(queued(8, task, output).has_own_names(), is_own, "{output}");
        }
        assert_eq!(queued(8, "2", "%u/%x-%3a@%N").stderr().unwrap(), Path::new("/tmp/ann/a b-002@n1"));
    }

    #[test]
    fn tasks_that_have_not_started_count_only_if_they_would_share_the_file() {
        for (output, file, is_shared) in [("all.log", "/tmp/all.log", true), ("task[%a]", "/tmp/task[2]", false)] {
            assert_eq!(queued(7, "3-9", output).may_write(file.as_ref(), &queued(8, "2", output)), is_shared);
        }
        let own = queued(20, "", "task[2]");
        for (output, is_shared) in [("task[%a]", true), ("../tmp/task[2]", true), ("/task[2]", false), ("x%a", false)] {
            assert_eq!(queued(7, "3-9", output).may_write("/tmp/task[2]".as_ref(), &own), is_shared, "{output}");
        }
    }
}
