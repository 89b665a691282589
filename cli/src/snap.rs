//! `whyhung snap`.

use anyhow::{Context, bail};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use whyhung_capture::{MemoryCgroup, Request, Target, capture, cgroup, owner_of, tree};
use whyhung_deliver::report_directory as directory;
use whyhung_report::{Format, render};
use whyhung_slurm::live::{self, Wish};
use whyhung_snapshot::text::plain;
use whyhung_snapshot::{Job, Snapshot, Time};

/// How long writing a report may take before its directory counts as dead.
const WRITE_LIMIT: Duration = Duration::from_secs(10);

/// Looks at a running Slurm job, or at a process and its descendants. They run on
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Args {
    /// The process at the top of the tree
    #[arg(long, group = "target", value_parser = clap::value_parser!(u32).range(1..))]
    pid: Option<u32>,
    /// A Slurm job of your own, on all its nodes
    #[arg(long, group = "target")]
    job: Option<String>,
    /// The report directory [default: ./whyhung-PID or ./whyhung-JOB]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// How many samples to take, 150 ms apart. It takes two to tell moving from stuck
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=100))]
    samples: u32,
    /// Leave out source lines and inlined calls, which is quicker
    #[arg(long)]
    no_lines: bool,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let (snapshots, directory) = match args.pid {
        Some(pid) => (vec![look_at(pid, &args)?], report_directory(args.out, pid)),
        None => {
            let wish = Wish { samples: args.samples as u8, lines: !args.no_lines };
            let (snapshots, name) = live::snap(&args.job.unwrap_or_default(), wish)?;
            (snapshots, std::path::absolute(args.out.unwrap_or(name))?)
        }
    };
    let no_stacks =
        snapshots[0].gaps.iter().find(|gap| gap.what == "stacks").map(|gap| format!("no stacks: {}", gap.why));
    let published = publish(&directory, snapshots);
    // The report is on disk, so a reader that has seen enough is no error.
    let _ = std::io::stdout().write_all(published.text.as_bytes());
    for problem in no_stacks.iter().chain(&published.problems) {
        eprintln!("whyhung: {}", plain(problem));
    }
    let Some(directory) = published.directory else { return Ok(ExitCode::FAILURE) };
    eprintln!("whyhung: the report is in {}", plain(&directory.to_string_lossy()));
    Ok(ExitCode::SUCCESS)
}

fn look_at(pid: u32, args: &Args) -> anyhow::Result<Snapshot> {
    let owner = owner_of(pid).ok().with_context(|| format!("there is no process {pid}"))?;
    let caller = nix::unistd::geteuid();
    if !caller.is_root() && caller.as_raw() != owner.uid {
        bail!("process {pid} belongs to user {}: only that user and root may look at it", owner.uid);
    }
    let job = Job { name: tree::name_of(pid), uid: Some(owner.uid), ..Job::default() };
    let defaults = Request::new(vec![Target::Tree { root: pid, include_root: true }]);
    let sampling = defaults.interval * args.samples;
    let request = Request {
        user: caller.is_root().then_some(owner),
        memory_cgroup: own_memory_cgroup(pid),
        samples: args.samples,
        lines: !args.no_lines,
        hold_until: defaults.hold_until + sampling,
        deadline: defaults.deadline + sampling,
        keep_look: false,
        ..defaults
    };
    let captured = capture(request, || {}).snapshot;
    if captured.processes.is_empty() {
        let why = captured.gaps.first().map_or("it has ended, or is a thread of another process", |gap| &gap.why);
        bail!("cannot look at process {pid}: {why}");
    }
    let age_ms = captured.processes.iter().find(|process| process.pid == pid).and_then(|process| process.age_ms);
    let node = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Snapshot { job: Job { elapsed_s: age_ms.map(|ms| ms / 1000), ..job }, node, event: 1, ..captured })
}

/// Without a scheduler, a process's cgroup is its login session's or its container's.
pub fn own_memory_cgroup(pid: u32) -> Option<MemoryCgroup> {
    cgroup::of_process(pid, "memory").ok().map(|directory| MemoryCgroup { directory, shared: true })
}

/// Absolute, since a worker has another working directory.
pub fn report_directory(asked: Option<PathBuf>, pid: u32) -> PathBuf {
    let path = asked.unwrap_or_else(|| format!("whyhung-{pid}").into());
    std::path::absolute(&path).unwrap_or_else(|_| std::env::temp_dir().join(path))
}

#[derive(Default)]
pub struct Published {
    /// `None` if no directory could be written.
    pub directory: Option<PathBuf>,
    pub summary: String,
    pub text: String,
    pub problems: Vec<String>,
}

/// Writes the report to `wanted`, or else to a temporary directory: the job's own may be what is full or dead.
pub fn publish(wanted: &Path, snapshots: Vec<Snapshot>) -> Published {
    let spare = std::env::temp_dir().join(format!("whyhung-{}-{}", std::process::id(), Time::now().0));
    let mut problems = Vec::new();
    let texts = |report: whyhung_report::Report| (render(&report, Format::Text, false), report.verdict.summary);
    for place in [wanted, &spare] {
        let write = || directory::publish(place, &snapshots).map(texts).map_err(|error| error.to_string());
        match whyhung_worker::run(Default::default(), WRITE_LIMIT, write) {
            Ok(Ok((text, summary))) => return Published { directory: Some(place.to_owned()), summary, text, problems },
            Ok(Err(problem)) => problems.push(problem),
            Err(error) => problems.push(format!("cannot write {}: {error}", place.display())),
        }
    }
    let (text, summary) = texts(directory::build(snapshots.into_iter().map(Ok)));
    Published { directory: None, summary, text, problems }
}
