//! `whyhung flush`.

use anyhow::{Context, ensure};
use std::process::ExitCode;
use whyhung_settings::Settings;
use whyhung_slurm::Flushed;
use whyhung_snapshot::text::plain;

/// A report that has to wait is no failure, or the timer's unit would be marked failed throughout an outage.
pub fn main() -> anyhow::Result<ExitCode> {
    ensure!(nix::unistd::geteuid().is_root(), "only root can read the spool");
    let tell = |Flushed { record, directory, outcome }| match outcome {
        Ok(()) => println!("job {}: delivered to {}", plain(&record.job), plain(&directory.to_string_lossy())),
        Err(why) => println!("job {}: still waiting: {}", plain(&record.job), plain(&why)),
    };
    whyhung_slurm::flush(&Settings::load()?, tell).context("cannot read the spool")?;
    Ok(ExitCode::SUCCESS)
}
