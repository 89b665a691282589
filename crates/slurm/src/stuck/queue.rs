//! What the controller has in its queue.

use crate::controller::Controller;
use crate::hostlist;
use serde::{Deserialize, Serialize};

/// A job in the controller's queue.
#[derive(Debug, Serialize, Deserialize)]
pub struct Queued {
    pub job: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array_task: Option<String>,
    pub uid: u32,
    pub state: String,
    pub nodes: Vec<String>,
    /// From a spool or a node's drain reason.
    pub verdict: Option<String>,
}

/// All jobs for a node, which compares them with its cgroups. Otherwise those that are completing.
pub fn ask(is_node: bool) -> std::io::Result<Vec<Queued>> {
    let controller = Controller::default();
    let states =
        if is_node { "--states=running,suspended,configuring,completing,stopped" } else { "--states=completing" };
    let listing = controller.run("squeue", &["--all", "--noheader", states, "--format=%A|%i|%U|%T|%N"])?;
    let drained = if is_node || listing.is_empty() {
        String::new()
    } else {
        controller.run("sinfo", &["--all", "--noheader", "--list-reasons", "--format=%E"])?
    };
    let job = |line: &str| {
        let [job, label, uid, state, nodes]: [&str; 5] = line.split('|').collect::<Vec<_>>().try_into().ok()?;
        let verdict =
            drained.lines().find_map(|reason| Some(reason.split_once(&format!(": job {label}: "))?.1.to_owned()));
        let array_task = Some(label.to_owned()).filter(|label| label.contains('_'));
        Some(Queued {
            job: job.into(),
            array_task,
            uid: uid.parse().ok()?,
            state: state.into(),
            nodes: hostlist::expand(nodes)?,
            verdict,
        })
    };
    Ok(listing.lines().filter_map(job).collect())
}
