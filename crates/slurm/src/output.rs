//! The batch script's output files: when the job last wrote to them, and keeping them across a requeue.
//! Call all of it in a worker, as the job's user.

use crate::job::RawPath;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::{fs, io};
use whyhung_deliver::job_output;
use whyhung_snapshot::{Tick, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub stdout: RawPath,
    pub stderr: RawPath,
}

/// The output as the last tick found it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    pub bytes: [u64; 2],
    pub written: Time,
}

impl Output {
    /// Each distinct one.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let stderr = Some(&*self.stderr).filter(|stderr| *stderr != &*self.stdout);
        [Some(&*self.stdout), stderr].into_iter().flatten().filter(|path| is_file(path))
    }

    /// `None` if the output goes to no file.
    pub fn measure(&self) -> Option<Seen> {
        let found: Vec<_> = self.files().map(|path| fs::symlink_metadata(path).ok()).collect::<Option<_>>()?;
        let written = found.iter().filter_map(|file| file.modified().ok()).max()?.into();
        Some(Seen { bytes: [0, 1].map(|index| found.get(index).map_or(0, fs::Metadata::len)), written })
    }

    /// Slurm writes its notice just before the kill, which hides the time of the job's own last write. If the job has
    /// written too since `before`, the tick that found `before` is the earliest that it can have done so.
    pub fn last_written(&self, before: &Seen, ticks: &[Tick]) -> Option<Time> {
        let now = self.measure()?;
        let added: String =
            self.files().zip(before.bytes).filter_map(|(path, seen)| job_output::tail(path, seen).ok()).collect();
        let notices = added.lines().filter(|line| is_notice(line)).count();
        let last_measured = ticks.iter().rfind(|tick| tick.output_bytes.is_some()).map(|tick| Time(tick.at_ms));
        Some(match notices {
            0 => now.written,
            _ if notices == added.lines().count() => before.written,
            _ => before.written.max(last_measured.unwrap_or_default()),
        })
    }

    pub fn last_lines(&self) -> Vec<String> {
        const LINES: usize = 10;
        let last_of = |path| {
            let lines: Vec<_> = job_output::tail(path, 0).unwrap_or_default().lines().map(str::to_owned).collect();
            lines[lines.len().saturating_sub(LINES)..].to_vec()
        };
        self.files().flat_map(last_of).collect()
    }

    /// Renames the files, which the rerun would empty. A copy would miss what the job still writes.
    pub fn set_aside(&self, job: &str, restart: u32) -> io::Result<Self> {
        let mut kept = self.clone();
        for path in self.files() {
            let aside = free_name(path, &aside_suffix(job, restart));
            if let Err(error) = fs::rename(path, &aside) {
                let _ = self.restore(&kept);
                return Err(error);
            }
            for name in [&mut kept.stdout, &mut kept.stderr].into_iter().filter(|name| ***name == *path) {
                *name = aside.clone().into();
            }
        }
        Ok(kept)
    }

    pub fn is_set_aside(&self, job: &str, restart: u32) -> bool {
        self.stderr.as_os_str().as_encoded_bytes().ends_with(aside_suffix(job, restart).as_bytes())
    }

    pub fn restore(&self, kept: &Self) -> io::Result<()> {
        kept.files().zip(self.files()).try_for_each(|(aside, path)| fs::rename(aside, path))
    }
}

fn aside_suffix(job: &str, restart: u32) -> String {
    format!(".{job}-r{restart}")
}

/// `path` with `suffix`, and with a number in between if an older job with the same id has taken that name.
fn free_name(path: &Path, suffix: &str) -> PathBuf {
    let with = |ending: String| PathBuf::from([path.as_os_str(), ending.as_ref()].join("".as_ref()));
    let (mut name, mut number) = (with(suffix.into()), 1);
    while fs::symlink_metadata(&name).is_ok() {
        number += 1;
        name = with(format!(".{number}{suffix}"));
    }
    name
}

/// `/dev/null` has nothing to tell or to lose.
pub fn is_file(path: &Path) -> bool {
    path.is_absolute() && (!path.starts_with("/dev") || path.starts_with("/dev/shm"))
}

fn is_notice(line: &str) -> bool {
    ["slurmstepd", "srun: ", "whyhung: "].iter().any(|writer| line.starts_with(writer)) || line.contains("error: *** ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOTICE: &str = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED ***\n";

    fn output_in(dir: &Path, text: &str) -> Output {
        let path = dir.join("out");
        fs::write(&path, text).unwrap();
        Output { stdout: (&path).into(), stderr: path.into() }
    }

    #[test]
    fn a_job_that_wrote_just_before_slurms_notice_wrote_after_the_last_tick() {
        let dir = tempfile::tempdir().unwrap();
        let before = Seen { bytes: [4, 0], written: Time(1000) };
        let ticks = [(5000, Some(4)), (9000, None)].map(|(at_ms, output_bytes)| Tick {
            at_ms,
            output_bytes,
            ..Tick::default()
        });
        let written = |text: &str, ticks| output_in(dir.path(), &format!("old\n{text}")).last_written(&before, ticks);
        assert_eq!(written(NOTICE, &ticks), Some(Time(1000)));
        assert_eq!(written(&format!("step 9\n{NOTICE}"), &ticks), Some(Time(5000)));
        assert_eq!(written(&format!("step 9\n{NOTICE}"), &[]), Some(Time(1000)));
        assert!(written("step 9\n", &ticks) > Some(Time(9000)));
    }

    #[test]
    fn an_older_jobs_output_is_not_replaced() {
        let dir = tempfile::tempdir().unwrap();
        for text in ["older", "newer"] {
            assert!(output_in(dir.path(), text).set_aside("7_2", 0).unwrap().is_set_aside("7_2", 0));
        }
        let kept = ["out.7_2-r0", "out.2.7_2-r0"].map(|name| fs::read_to_string(dir.path().join(name)).unwrap());
        assert_eq!(kept, ["older", "newer"]);
    }
}
