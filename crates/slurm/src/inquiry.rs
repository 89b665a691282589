//! The one question to the controller when a job is killed: why, and on which nodes it has tasks.

use crate::controller::JobState;
use crate::job::WatchedJob;
use crate::{hostlist, log_error};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};
use whyhung_snapshot::Snapshot;
use whyhung_worker::Worker;

const LIMIT: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub job: JobState,
    /// Those of every component.
    all_nodes: BTreeSet<String>,
    /// Each step and its nodes, if they were listed.
    steps: Option<Vec<(String, Vec<String>)>>,
}

impl Answer {
    fn ask(job: &WatchedJob) -> io::Result<Box<Self>> {
        let mut components = job.controller.job(&job.whole_id().to_string())?;
        // Of a job that is completing, the controller lists only the nodes that have not finished.
        let allocated = job.allocation.node_list.as_deref().and_then(hostlist::expand).unwrap_or_default();
        let all_nodes: BTreeSet<_> = components.iter().flat_map(|part| part.nodes.clone()).chain(allocated).collect();
        let list = || components.iter().map(|part| job.controller.steps(part.id).ok()).collect::<Option<Vec<_>>>();
        let steps = (all_nodes.len() > 1).then(list).flatten().map(|steps| steps.concat());
        Ok(Box::new(Self { job: components.swap_remove(0), all_nodes, steps }))
    }

    pub fn nodes_of_step(&self, step: &str) -> BTreeSet<String> {
        let steps = self.steps.iter().flatten().filter(|(name, _)| name == step);
        steps.flat_map(|(_, nodes)| nodes.iter().cloned()).collect()
    }

    /// The nodes on which the job's kill meets a task. `own` is this node's snapshot.
    ///
    /// The controller forgets a step as soon as it is dead, which can be before it answers. Then any node may be one.
    pub fn nodes_with_tasks(&self, own: &Snapshot) -> BTreeSet<String> {
        match &self.steps {
            Some(steps) if steps.iter().filter(|(name, _)| is_sruns(name)).count() >= steps_shown_by(own) => {
                steps.iter().flat_map(|(_, nodes)| nodes.iter().cloned()).collect()
            }
            _ => self.all_nodes.clone(),
        }
    }
}

fn is_sruns(step: &str) -> bool {
    step.parse::<u32>().is_ok()
}

/// The fewest steps that `srun` must have running: those with a task here, or those started from here.
fn steps_shown_by(snapshot: &Snapshot) -> usize {
    let processes = || snapshot.processes.iter();
    let with_tasks: BTreeSet<_> = processes().filter_map(|task| task.step.as_deref()).filter(|s| is_sruns(s)).collect();
    let sruns = || processes().filter(|process| process.name == "srun");
    // Each has a child of the same name.
    let pids: BTreeSet<_> = sruns().map(|srun| Some(srun.pid)).collect();
    with_tasks.len().max(sruns().filter(|srun| !pids.contains(&srun.parent)).count())
}

pub enum Inquiry {
    Asked(Worker<Result<Box<Answer>, String>>),
    Answered(Result<Box<Answer>, String>),
}

impl Inquiry {
    pub fn start(job: &WatchedJob) -> Self {
        let asked = job.start_as_user(|| Answer::ask(job).map_err(|error| error.to_string()));
        asked.map_or_else(|error| Self::Answered(Err(error.to_string())), Self::Asked)
    }

    /// Never waits.
    pub fn says_running(&mut self, job: &WatchedJob) -> bool {
        if let Self::Asked(worker) = self
            && let Ok(answer) = worker.receive(Instant::now())
        {
            *self = Self::Answered(answer);
        }
        matches!(self, Self::Answered(Ok(answer)) if answer.job.ending(job.restart).is_none())
    }

    pub fn answer(self, job: &WatchedJob) -> Option<Box<Answer>> {
        let answer = match self {
            Self::Answered(answer) => answer,
            Self::Asked(mut worker) => {
                worker.receive(Instant::now() + LIMIT).map_err(|error| error.to_string()).flatten()
            }
        };
        answer.inspect_err(|why| log_error(job.label(), "slurmctld did not say why the job ends", why)).ok()
    }
}
