//! The batch script's output files: when the job last wrote to them, and keeping them across a requeue.
//! Call all of it in a worker, as the job's user.

use crate::job::RawPath;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::{fs, io};
use whyhung_deliver::job_output;
use whyhung_snapshot::Time;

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

    /// Slurm writes its notice just before the kill, which hides the time of the job's own last write.
    pub fn last_written(&self, before: &Seen) -> Option<Time> {
        let now = self.measure()?;
        let added: String =
            self.files().zip(before.bytes).filter_map(|(path, seen)| job_output::tail(path, seen).ok()).collect();
        let notices = added.lines().filter(|line| is_notice(line)).count();
        match notices {
            0 => Some(now.written),
            _ if notices == added.lines().count() => Some(before.written),
            _ => None,
        }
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
    pub fn set_aside(&self, job: u32, restart: u32) -> io::Result<Self> {
        let mut kept = self.clone();
        for path in self.files() {
            let aside = PathBuf::from([path.as_os_str(), format!(".{job}-r{restart}").as_ref()].join("".as_ref()));
            let renamed = match fs::symlink_metadata(&aside) {
                Ok(_) => Err(io::Error::other(format!("{} exists", aside.display()))),
                Err(_) => fs::rename(path, &aside),
            };
            if let Err(error) = renamed {
                let _ = self.restore(&kept);
                return Err(error);
            }
            for name in [&mut kept.stdout, &mut kept.stderr].into_iter().filter(|name| ***name == *path) {
                *name = aside.clone().into();
            }
        }
        Ok(kept)
    }

    pub fn restore(&self, kept: &Self) -> io::Result<()> {
        kept.files().zip(self.files()).try_for_each(|(aside, path)| fs::rename(aside, path))
    }
}

/// `/dev/null` has nothing to tell or to lose.
pub fn is_file(path: &Path) -> bool {
    path.is_absolute() && (!path.starts_with("/dev") || path.starts_with("/dev/shm"))
}

fn is_notice(line: &str) -> bool {
    ["slurmstepd", "srun: ", "whyhung: "].iter().any(|writer| line.starts_with(writer)) || line.contains("error: *** ")
}
