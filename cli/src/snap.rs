//! `whyhung snap`.

use crate::publish::{publish, report_directory};
use anyhow::{Context, bail};
use std::path::PathBuf;
use std::process::ExitCode;
use whyhung_capture::{MOST_SAMPLES, MemoryCgroup, Request, SAMPLE_INTERVAL, Target, capture, owner_of, tree};
use whyhung_report::{Format, render};
use whyhung_slurm::live::{self, Wish};
use whyhung_snapshot::text::plain;
use whyhung_snapshot::{Gap, Job, Snapshot};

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
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=MOST_SAMPLES.into()))]
    samples: u32,
    /// Leave out source lines and inlined calls, which is quicker
    #[arg(long)]
    no_lines: bool,
    /// Stop running threads for a moment where the kernel denies sampling. A stop can cut a read or write short
    #[arg(long)]
    stop: bool,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let (snapshots, directory) = match args.pid {
        Some(pid) => (vec![look_at(pid, &args)?], report_directory(args.out, pid)),
        None => {
            let wish = Wish { samples: args.samples as u8, lines: !args.no_lines, stop: args.stop };
            let (snapshots, name) = live::snap(&args.job.unwrap_or_default(), wish)?;
            (snapshots, std::path::absolute(args.out.unwrap_or(name))?)
        }
    };
    let no_stacks =
        snapshots[0].gaps.iter().find(|gap| gap.what == Gap::STACKS).map(|gap| format!("no stacks: {}", gap.why));
    let published = publish(&directory, snapshots, |report, _| render(report, Format::Text, false));
    crate::print(&published.text)?;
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
    let sampling = SAMPLE_INTERVAL * args.samples;
    let request = Request {
        user: caller.is_root().then_some(owner),
        memory_cgroup: MemoryCgroup::around(pid),
        samples: args.samples,
        lines: !args.no_lines,
        may_stop: args.stop,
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
