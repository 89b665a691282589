//! Our one line in the job's error file on a shared filesystem. It is added only when nothing can write there any more.

use crate::ad::Ad;
use crate::job::Job;
use std::path::{Path, PathBuf};
use whyhung_capture::tree;
use whyhung_deliver::{job_output, syslog};
use whyhung_snapshot::Ending;

/// Whether HTCondor takes a job that has ended like this, and by itself, to have succeeded or to go on.
pub fn ended_well(job: &Job, ending: Ending) -> bool {
    let Ending::Exit(status) = ending else { return false };
    let success = job.ad.number("JobSuccessExitCode").unwrap_or(0);
    [Some(success), job.ad.number("SuccessCheckpointExitCode")].contains(&Some(status as u64))
}

/// Call it in a worker of `wrapper`, when the job has ended badly.
pub fn add(job: &Job, wrapper: u32, line: &str) {
    let Some(file) = error_file(&job.ad).filter(|file| file != Path::new("/dev/null")) else { return };
    if may_be_shared(&job.ad) {
        syslog::no_line(job.id(), "other jobs of its cluster may write to the same error file", None);
    } else if !job_output::await_no_writer(|| tree::job_of(wrapper)) {
        syslog::no_line(job.id(), "a process of the job lives on, and may still write", None);
    } else if let Err(why) = job_output::append_line(&file, line) {
        syslog::error(job.id(), "the job's output lacks our line", why);
    }
}

fn error_file(ad: &Ad) -> Option<PathBuf> {
    Some(Path::new(&ad.text("Iwd")?).join(ad.text("Err")?))
}

fn may_be_shared(ad: &Ad) -> bool {
    let (cluster, process) = (ad.number("ClusterId").unwrap_or(0), ad.number("ProcId").unwrap_or(0));
    let is_alone = process == 0 && ad.number("TotalSubmitProcs") == Some(1);
    !is_alone && !error_file(ad).is_some_and(|file| names_process(&file, cluster, process))
}

/// The wrapper cannot see the queue. It takes a file for the job's own if its name or directory has the job's number.
fn names_process(file: &Path, cluster: u64, process: u64) -> bool {
    let parts: Vec<_> = file.iter().rev().take(2).map(|part| part.to_string_lossy()).collect();
    let numbers = parts.iter().flat_map(|part| part.split(|c: char| !c.is_ascii_digit()));
    numbers.filter(|number| number.parse() == Ok(process)).count() > usize::from(cluster == process)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_the_jobs_own_only_with_its_number() {
        for (file, cluster, is_own) in [
            ("/home/u3/runs/12.3.err", 12, true),
            ("/home/u3/run003/err", 12, true),
            ("/home/u3/runs/all.err", 12, false),
            ("/home/u3/runs/3.err", 3, false),
            ("/home/u3/runs/3.3.err", 3, true),
        ] {
            assert_eq!(names_process(file.as_ref(), cluster, 3), is_own, "{file}");
        }
    }
}
