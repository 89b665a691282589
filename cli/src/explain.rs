//! `whyhung explain`.

mod inputs;

use anyhow::{Context, Result};
use inputs::{Inputs, name};
use std::path::PathBuf;
use std::process::ExitCode;
use whyhung_report::render;

/// Says why a job hung, from its report, from snapshots, or from gdb, py-spy or kernel-log text
#[derive(clap::Args)]
pub struct Args {
    /// A report's directory, its report.yaml, snapshot files, or text files with one process each; - is standard input
    #[arg(value_name = "PATH", required_unless_present = "job", conflicts_with = "job")]
    paths: Vec<PathBuf>,
    /// Find the report of this Slurm job
    #[arg(long)]
    job: Option<String>,
    /// With --job: look in this spool, or in this directory of gathered spools
    #[arg(long, value_name = "DIR", requires = "job")]
    spool: Option<PathBuf>,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Print every stack with every frame
    #[arg(long)]
    all: bool,
    /// Also use the knowledge of frames in this file
    #[arg(long, value_name = "FILE")]
    frames: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Yaml,
    Html,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let paths = match &args.job {
        Some(job) => whyhung_slurm::locate::report_of(job, args.spool.as_deref())?,
        None => args.paths,
    };
    let mut inputs = Inputs::default();
    for path in &paths {
        inputs.add(path).with_context(|| format!("cannot read {}", name(path)))?;
    }
    let report = inputs.report(args.frames.as_deref())?;
    let format = match args.format {
        Format::Text => whyhung_report::Format::Text,
        Format::Json => whyhung_report::Format::Json,
        Format::Yaml => whyhung_report::Format::Yaml,
        Format::Html => whyhung_report::Format::Html,
    };
    crate::print(&render(&report, format, args.all))?;
    Ok(ExitCode::SUCCESS)
}
