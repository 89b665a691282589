//! `whyhung stuck`.

use crate::admin::{Format, table};
use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use whyhung_deliver::spool;
use whyhung_slurm::stuck::{StuckJob, StuckProcess, Survey, survey};
use whyhung_snapshot::Time;
use whyhung_snapshot::text::{duration, plain};

const PROCESSES_SHOWN: usize = 8;
const KERNEL_FRAMES_SHOWN: usize = 6;

/// On a node, explains each job that has ended but will not go. Elsewhere, lists the completing jobs
#[derive(clap::Args)]
pub struct Args {
    /// Where to find known verdicts: a spool, or a directory of gathered ones
    #[arg(long, value_name = "DIR", default_value = spool::PATH)]
    spool: PathBuf,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn main(args: &Args) -> anyhow::Result<ExitCode> {
    let survey = survey(&args.spool);
    if survey.on_this_node.is_none() && survey.completing.is_none() {
        anyhow::bail!("this host runs no Slurm jobs, and the controller cannot be asked: {}", survey.gaps.join("; "));
    }
    args.format.print(&survey, as_text)?;
    Ok(ExitCode::SUCCESS)
}

fn as_text(survey: &Survey) -> String {
    let mut text = match (survey.on_this_node.as_deref(), survey.completing.as_deref()) {
        (Some([]), _) => "No job is stuck on this node.\n".into(),
        (Some(jobs), _) => jobs.iter().map(job_text).collect::<Vec<_>>().join("\n"),
        (None, Some([]) | None) => "No job is completing.\n".into(),
        (None, Some(jobs)) => table(
            ["JOB", "UID", "NODES", "VERDICT"],
            jobs.iter().map(|job| {
                let verdict =
                    job.verdict.clone().unwrap_or_else(|| "not known: run `whyhung stuck` on its nodes".into());
                [job.array_task.as_ref().unwrap_or(&job.job).clone(), job.uid.to_string(), job.nodes.join(","), verdict]
            }),
        ),
    };
    text.extend(survey.gaps.iter().map(|gap| format!("Not seen: {}\n", plain(gap))));
    text
}

fn job_text(job: &StuckJob) -> String {
    let user = job.uid.map(|uid| format!(" of user {uid}")).unwrap_or_default();
    let mut text = format!("Job {}{user} is stuck: {}. Cause: {}.\n", plain(&job.job), job.ended, job.class);
    text.extend(job.processes.iter().take(PROCESSES_SHOWN).map(process_text));
    if let Some(more @ 1..) = job.processes.len().checked_sub(PROCESSES_SHOWN) {
        let _ = writeln!(text, "  and {more} more processes");
    }
    text + &format!("  To free it: {}\n", plain(&job.remedy))
}

fn process_text(process: &StuckProcess) -> String {
    let clauses = [
        process.since.map(|since| format!(" has waited {}", duration(Time::now().since(since).as_secs()))),
        process.file.as_ref().map(|file| format!(" for {file}")),
        process.mount.as_ref().map(|mount| format!(" on {} ({} {})", mount.point, mount.filesystem, mount.source)),
    ];
    let line = format!("{} (pid {}){}", process.name, process.pid, clauses.into_iter().flatten().collect::<String>());
    let stack = process.kernel_stack.iter().take(KERNEL_FRAMES_SHOWN).cloned().collect::<Vec<_>>().join(" < ");
    format!("  {}\n{}", plain(&line), if stack.is_empty() { stack } else { format!("    in {}\n", plain(&stack)) })
}
