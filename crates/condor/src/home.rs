//! The job's submit directory, reached through Chirp or on a shared filesystem. Call it in a worker.

use crate::chirp::Chirp;
use crate::job::Job;
use nix::libc::{S_IFDIR, S_IFMT};
use nix::sys::stat::{Mode, umask};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use whyhung_deliver::report_directory::{NAMES, PACK, files, restart_suffix};
use whyhung_deliver::{PrivateDir, array, job_output, older_job, syslog, write_whole};
use whyhung_report::Report;
use whyhung_snapshot::{Snapshot, Time, store};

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
        self.set_aside_older_index(job, &path)?;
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
            (Self::Remote(chirp), Some(parent)) => {
                // The wrapper has the job's umask, which can be read only by setting it.
                let mask = umask(Mode::empty());
                umask(mask);
                let mode = (0o777 & !mask.bits()).to_string();
                let mut path = PathBuf::new();
                for part in Path::new(&parent) {
                    path.push(part);
                    let _ = chirp.request(&["mkdir", &path.to_string_lossy(), &mode]);
                }
            }
            (Self::Shared(iwd), Some(parent)) => drop(fs::create_dir_all(iwd.join(parent))),
            (_, None) => {}
        }
    }

    /// Whether `path` was last written before the job was submitted, and so by an older job with its id.
    fn is_older(&mut self, job: &Job, path: &str) -> bool {
        let modified = match self {
            Self::Remote(chirp) => chirp.modified(path).map(|seconds| Time(i64::from(seconds) * 1000)),
            Self::Shared(iwd) => fs::symlink_metadata(iwd.join(path)).and_then(|file| file.modified()).map(Time::from),
        };
        modified.is_ok_and(|modified| older_job::is_older_file(modified, job.submitted()))
    }

    fn set_aside_older_index(&mut self, job: &Job, path: &str) -> io::Result<()> {
        if !self.is_older(job, path) {
            return Ok(());
        }
        let aside = format!("{path}.{}", older_job::directory_name(job.submitted()));
        let renamed = match self {
            Self::Remote(chirp) => chirp.request(&["rename", path, &aside]).map(drop),
            Self::Shared(iwd) => fs::rename(iwd.join(path), iwd.join(&aside)),
        };
        match renamed {
            // Another job of the cluster was quicker.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            renamed => renamed.map(|()| syslog::set_aside(&job.id(), aside.as_ref())),
        }
    }

    /// Moves the report of an older job with this id to a subdirectory.
    fn set_aside_older_report(&mut self, job: &Job) -> io::Result<()> {
        let directory = directory(job);
        if let Self::Shared(iwd) = self {
            return older_job::set_aside(&PrivateDir::open(&iwd.join(directory))?, &job.id(), job.submitted());
        }
        let older: Vec<_> =
            NAMES.into_iter().filter(|name| self.is_older(job, &format!("{directory}/{name}"))).collect();
        if let Self::Remote(chirp) = self
            && !older.is_empty()
        {
            let aside = format!("{directory}/{}", older_job::directory_name(job.submitted()));
            let _ = chirp.request(&["mkdir", &aside, &0o700.to_string()]);
            for name in older {
                chirp.request(&["rename", &format!("{directory}/{name}"), &format!("{aside}/{name}")])?;
            }
            syslog::set_aside(&job.id(), aside.as_ref());
        }
        Ok(())
    }

    /// Makes the report's directory, unless it is there and is ours.
    fn make_directory(&mut self, directory: &str) -> io::Result<()> {
        match self {
            Self::Remote(chirp) => {
                // On a directory that exists, a closed one that lets us in is ours.
                if let Err(error) = chirp.request(&["mkdir", directory, &0o700.to_string()])
                    && chirp.mode(directory).map_err(|_| error)? & (S_IFMT | 0o077) != S_IFDIR
                {
                    return Err(io::Error::new(ErrorKind::AlreadyExists, "something else has that name"));
                }
                Ok(())
            }
            Self::Shared(iwd) => PrivateDir::create(&iwd.join(directory)).map(drop),
        }
    }

    pub fn publish(&mut self, job: &Job, snapshot: &Snapshot, report: &Report) -> io::Result<()> {
        self.make_parent(job);
        let directory = directory(job);
        self.make_directory(&directory)?;
        self.set_aside_older_report(job)?;
        let texts = files(report).map(|(name, text)| (name, text.into_bytes()));
        let mut all = [(PACK, store::encode(snapshot)?)].into_iter().chain(texts);
        match self {
            Self::Remote(chirp) => {
                let part = format!("{directory}/.part");
                all.try_for_each(|(name, bytes)| {
                    let written = chirp.write(&part, "wct", &bytes);
                    written.and_then(|()| chirp.request(&["rename", &part, &format!("{directory}/{name}")]).map(drop))
                })
                .inspect_err(|_| drop(chirp.request(&["unlink", &part])))
            }
            Self::Shared(iwd) => {
                let directory = PrivateDir::open(&iwd.join(directory))?;
                all.try_for_each(|(name, bytes)| write_whole(&directory.join(name), |file| file.write_all(&bytes)))
            }
        }
    }

    /// Removes the files that `publish` writes, and the directory if that empties it.
    pub fn remove(&mut self, job: &Job) {
        if self.set_aside_older_report(job).is_err() {
            return;
        }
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
    /// gets the line, cut at 128 bytes. With one, the line is returned, for the error file once the job is over.
    pub fn announce(&mut self, report: &Report, path: &str) -> Option<String> {
        match self {
            Self::Remote(chirp) => {
                let _ = chirp.request(&["ulog", &format!("whyhung: {}. Report: {path}", report.verdict.class)]);
                None
            }
            Self::Shared(iwd) => {
                Some(job_output::verdict_line(report, &format!("Report: {}", iwd.join(path).display())))
            }
        }
    }
}

/// With late materialization the cluster's size is not known.
pub fn is_in_large_cluster(job: &Job) -> bool {
    job.ad.number("TotalSubmitProcs").max(job.ad.number("ProcId")) > Some(LARGE_CLUSTER)
}
