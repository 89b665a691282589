//! The job's submit directory, reached through Chirp or on a shared filesystem. Call it in a worker.

use crate::chirp::Chirp;
use crate::job::Job;
use nix::libc::{S_IFDIR, S_IFMT};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use whyhung_deliver::report_directory::{NAMES, PACK, files, restart_suffix};
use whyhung_deliver::{PrivateDir, array, job_output, write_whole};
use whyhung_report::Report;
use whyhung_snapshot::{Snapshot, store};

/// A cluster of more jobs than this is treated as Slurm's arrays are, since inodes are scarce.
const LARGE_CLUSTER: u64 = 100;
/// Enough for the lines that get a report.
const INDEX_HEAD: u64 = 64 << 10;

pub enum Home<'a> {
    Remote(&'a mut Chirp),
    Shared(PathBuf),
}

/// The report's directory, relative to the submit directory.
pub fn directory(job: &Job) -> String {
    beside(job, &format!("whyhung-{}{}", job.id(), restart_suffix(job.restart())))
}

fn beside(job: &Job, name: &str) -> String {
    Path::new(&job.ad.text("WhyhungDir").unwrap_or_default()).join(name).display().to_string()
}

impl<'a> Home<'a> {
    pub fn of(job: &Job, chirp: Option<&'a mut Chirp>) -> Option<Self> {
        let scratch = std::env::var_os("_CONDOR_SCRATCH_DIR")?;
        let shared = job.ad.text("Iwd").map(PathBuf::from).filter(|iwd| !iwd.starts_with(scratch));
        // With file transfer, `Iwd` is the sandbox, which a container may have under another name.
        let shared =
            shared.filter(|_| job.ad.expression("OrigIwd").is_none_or(|home| Some(home) == job.ad.expression("Iwd")));
        chirp.filter(|_| job.has_io_proxy()).map(Self::Remote).or(shared.map(Self::Shared))
    }

    /// In a large cluster, adds the job's line to its class's index. Gives that file if the line is all that it gets.
    pub fn index(&mut self, job: &Job, report: &Report, is_new: bool) -> io::Result<Option<String>> {
        if !is_in_large_cluster(job) {
            return Ok(None);
        }
        self.make_parent(job);
        let (id, verdict) = (job.id(), &report.verdict);
        let path = beside(job, &format!("whyhung-{}-{}.txt", job.cluster(), verdict.class));
        let line = if is_new { array::line(&id, verdict) } else { String::new() };
        let head = match self {
            Self::Remote(chirp) => {
                chirp.write(&path, "wca", line.as_bytes())?;
                chirp.head(&path, INDEX_HEAD)?
            }
            Self::Shared(iwd) => array::extend_index(&iwd.join(&path), &line, INDEX_HEAD)?,
        };
        Ok((!array::admits(&head, &id, verdict)).then_some(path))
    }

    /// A failure shows when the directory is used.
    fn make_parent(&mut self, job: &Job) {
        match (self, job.ad.text("WhyhungDir")) {
            (Self::Remote(chirp), Some(parent)) => drop(chirp.request(&["mkdir", &parent, &0o700.to_string()])),
            (Self::Shared(iwd), Some(parent)) => drop(fs::create_dir_all(iwd.join(parent))),
            (_, None) => {}
        }
    }

    pub fn publish(&mut self, job: &Job, snapshot: &Snapshot, report: &Report) -> io::Result<()> {
        self.make_parent(job);
        let directory = directory(job);
        let texts = files(report).map(|(name, text)| (name, text.into_bytes()));
        let mut all = [(PACK, store::encode(snapshot)?)].into_iter().chain(texts);
        match self {
            Self::Remote(chirp) => {
                // On a directory that exists, a closed one that lets us in is ours.
                if let Err(error) = chirp.request(&["mkdir", &directory, &0o700.to_string()])
                    && chirp.mode(&directory).map_err(|_| error)? & (S_IFMT | 0o077) != S_IFDIR
                {
                    return Err(io::Error::new(ErrorKind::AlreadyExists, "something else has that name"));
                }
                let part = format!("{directory}/.part");
                all.try_for_each(|(name, bytes)| {
                    let written = chirp.write(&part, "wct", &bytes);
                    written.and_then(|()| chirp.request(&["rename", &part, &format!("{directory}/{name}")]).map(drop))
                })
                .inspect_err(|_| drop(chirp.request(&["unlink", &part])))
            }
            Self::Shared(iwd) => {
                let directory = PrivateDir::create(&iwd.join(directory))?;
                all.try_for_each(|(name, bytes)| write_whole(&directory.join(name), |file| file.write_all(&bytes)))
            }
        }
    }

    /// Removes the files that `publish` writes, and the directory if that empties it.
    pub fn remove(&mut self, job: &Job) {
        let directory = directory(job);
        let names = NAMES.map(|name| format!("{directory}/{name}"));
        match self {
            Self::Remote(chirp) => {
                names.iter().for_each(|path| drop(chirp.request(&["unlink", path])));
                let _ = chirp.request(&["rmdir", &directory]);
            }
            Self::Shared(iwd) => {
                names.iter().for_each(|path| drop(fs::remove_file(iwd.join(path))));
                let _ = fs::remove_dir(iwd.join(directory));
            }
        }
    }

    /// HTCondor brings home no error output of a job that it ends, so without a shared filesystem the job's log
    /// gets the line. An entry there is cut at 128 bytes.
    pub fn announce(&mut self, job: &Job, report: &Report, path: &str) {
        match self {
            Self::Remote(chirp) => {
                drop(chirp.request(&["ulog", &format!("whyhung: {}. Report: {path}", report.verdict.class)]))
            }
            Self::Shared(iwd) => {
                let line = job_output::verdict_line(report, &format!("Report: {}", iwd.join(path).display()));
                let _ = job.ad.text("Err").map(|output| job_output::append_line(&iwd.join(output), &line));
            }
        }
    }
}

/// With late materialization the cluster's size is not known.
pub fn is_in_large_cluster(job: &Job) -> bool {
    job.ad.number("TotalSubmitProcs").max(job.ad.number("ProcId")) > Some(LARGE_CLUSTER)
}
