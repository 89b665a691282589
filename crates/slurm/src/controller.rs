//! Questions and requests to slurmctld, through Slurm's own commands. Each can block, so call them in a worker.

use crate::hostlist;
use crate::job::RawPath;
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, io};
use whyhung_snapshot::{Time, Trigger};

/// Where Slurm's commands and configuration are. The default is what the environment says.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Controller {
    programs: Option<RawPath>,
    conf: Option<RawPath>,
}

/// What the controller says about a job, or about one component of a heterogeneous job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobState {
    pub id: u32,
    pub array: Option<(u32, u32)>,
    pub uid: u32,
    pub state: String,
    pub reason: String,
    pub restarts: u32,
    pub may_requeue: bool,
    pub is_batch: bool,
    pub preempted: bool,
    /// Slurm sets it anew at a requeue.
    pub submitted: Option<Time>,
    pub ends: Option<Time>,
    /// When it was last suspended or resumed.
    pub paused: Option<Time>,
    pub partition: String,
    pub nodes: Vec<String>,
    pub required_nodes: Vec<String>,
    pub excluded_nodes: Vec<String>,
    pub work_dir: String,
}

impl JobState {
    /// Why the job is ending. `None` while the run that has had `restarts` before it goes on.
    pub fn ending(&self, restarts: u32) -> Option<Trigger> {
        Some(match (self.state.as_str(), self.reason.as_str()) {
            _ if self.preempted && !self.is_running() => Trigger::Preempt,
            _ if self.restarts > restarts => Trigger::Requeue,
            _ if self.is_running() => return None,
            ("TIMEOUT" | "DEADLINE", _) | (_, "TimeLimit") => Trigger::Timeout,
            ("NODE_FAIL", _) | (_, "NodeDown") => Trigger::NodeFailure,
            _ => Trigger::Cancel,
        })
    }

    /// How to name it in a request. A task's own id can be the array's, which would mean every task.
    pub fn target(&self) -> String {
        self.array.map_or_else(|| self.id.to_string(), |(array, task)| format!("{array}_{task}"))
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state.as_str(), "RUNNING" | "SUSPENDED" | "STOPPED" | "SIGNALING" | "RESIZING" | "CONFIGURING")
    }

    /// Slurm holds the job's processes still, as it does for preemption and gang scheduling, or has just let them go.
    pub fn is_paused(&self) -> bool {
        matches!(self.state.as_str(), "SUSPENDED" | "STOPPED")
            || self.paused.is_some_and(|paused| Time::now().since(paused) < whyhung_requeue::stall::OBSERVATION)
    }

    /// The first of each key counts, since comments and paths come later. The job's name ends the first line.
    fn parse(record: &str) -> Option<Self> {
        let (head, rest) = record.split_once('\n')?;
        let fields = format!("{} {rest}", head.split(" JobName=").next()?);
        let text = |key| field(&fields, key).unwrap_or_default().to_owned();
        let number = |key| field(&fields, key)?.parse::<u32>().ok();
        let time = |key| number(key).map(|seconds| Time(i64::from(seconds) * 1000));
        let nodes = |key| field(&fields, key).and_then(hostlist::expand).unwrap_or_default();
        let path =
            |key| rest.lines().find_map(|line| line.trim_start().strip_prefix(key)).unwrap_or_default().to_owned();
        Some(Self {
            id: number("JobId")?,
            array: number("ArrayJobId").zip(number("ArrayTaskId")),
            uid: text("UserId").rsplit_once('(')?.1.trim_end_matches(')').parse().ok()?,
            state: text("JobState"),
            reason: text("Reason"),
            restarts: number("Restarts")?,
            may_requeue: number("Requeue") == Some(1),
            is_batch: number("BatchFlag") != Some(0),
            preempted: number("PreemptTime").is_some(),
            submitted: time("SubmitTime"),
            ends: time("EndTime"),
            paused: time("SuspendTime"),
            partition: text("Partition"),
            nodes: nodes("NodeList"),
            required_nodes: nodes("ReqNodeList"),
            excluded_nodes: nodes("ExcNodeList"),
            work_dir: path("WorkDir="),
        })
    }
}

fn field<'a>(record: &'a str, key: &str) -> Option<&'a str> {
    let value = record.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
    value.filter(|value| *value != "(null)")
}

impl Controller {
    /// For a program that slurmstepd started, which has no `PATH`: Slurm's `bin` is beside its `sbin`.
    pub fn beside(daemon: u32) -> Self {
        let exe = std::fs::read_link(format!("/proc/{daemon}/exe")).unwrap_or_default();
        let programs = exe.ancestors().nth(2).unwrap_or(Path::new("/usr")).join("bin");
        Self { programs: Some(programs.into()), conf: env::var_os("SLURM_CONF").map(RawPath::from) }
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.as_deref().unwrap_or(Path::new("")).join(program));
        // A caller's own defaults, or the job that it sits in, would change what is asked.
        for (name, _) in env::vars_os() {
            let is_slurms = ["SLURM_", "SRUN_", "SQUEUE_", "SINFO_", "SCANCEL_", "_SLURM_"].map(str::as_bytes);
            if is_slurms.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix))
                && !name.as_encoded_bytes().starts_with(b"SLURM_CONF")
            {
                command.env_remove(name);
            }
        }
        command.envs(self.conf.as_deref().map(|conf| ("SLURM_CONF", conf))).env("SLURM_TIME_FORMAT", "%s");
        command.stdin(Stdio::null());
        command
    }

    pub fn run(&self, program: &str, arguments: &[&str]) -> io::Result<String> {
        let failed = |why: &str| io::Error::other(format!("{program}: {}", why.trim()));
        let output = self.command(program).args(arguments).output().map_err(|error| failed(&error.to_string()))?;
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        match output.status.success() {
            true => Ok(stdout.into_owned()),
            false => Err(failed(if stderr.is_empty() { &stdout } else { &stderr })),
        }
    }

    /// One record for a job or an array's task, and one for each component of a heterogeneous job.
    pub fn job(&self, id: &str) -> io::Result<Vec<JobState>> {
        let text = self.run("scontrol", &["show", "job", id])?;
        let mut states: Vec<_> = text.split("\n\n").filter_map(JobState::parse).collect();
        // One task of an array has the array's own id, and asking for that lists them all.
        if let Ok(id) = id.parse::<u32>() {
            states.retain(|state| state.array.is_none() || state.id == id);
        }
        if states.is_empty() { Err(io::Error::other(format!("Slurm knows no job {id}"))) } else { Ok(states) }
    }

    /// Whether `JobFileAppend` is set.
    pub fn appends_by_default(&self) -> io::Result<bool> {
        let config = self.run("scontrol", &["show", "config"])?;
        let value = config.lines().find_map(|line| line.strip_prefix("JobFileAppend")?.split_once('='));
        Ok(value.is_some_and(|(_, value)| ["1", "yes"].contains(&value.trim().to_lowercase().as_str())))
    }

    /// The name and nodes of each step that runs tasks.
    pub fn steps(&self, job: u32) -> io::Result<Vec<(String, Vec<String>)>> {
        let text = self.run("scontrol", &["--oneliner", "show", "step", &job.to_string()])?;
        let step = |line| {
            let name = field(line, "StepId")?.rsplit_once('.')?.1.split('+').next()?;
            Some((name.to_owned(), hostlist::expand(field(line, "NodeList")?)?))
        };
        Ok(text.lines().filter_map(step).filter(|(name, _)| name != "extern").collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_or_comment_cannot_change_the_state() {
        let record = "JobId=9 ArrayJobId=7 ArrayTaskId=2 JobName=a JobState=TIMEOUT\n   UserId=u(1000) GroupId=u(1000)\n   \
            JobState=RUNNING Reason=None\n   Requeue=1 Restarts=0 BatchFlag=1\n   ReqNodeList=(null) ExcNodeList=n[1-2]\n   \
            NodeList=n3\n   WorkDir=/home/my runs\n   Comment=Restarts=5 Reason=TimeLimit";
        let job = JobState::parse(record).unwrap();
        assert_eq!((job.array, job.uid, job.ending(0)), (Some((7, 2)), 1000, None));
        assert_eq!(
            (job.required_nodes.len(), job.excluded_nodes.len(), job.work_dir.as_str()),
            (0, 2, "/home/my runs")
        );
    }
}
