//! The `whyhung` command.

mod admin;
mod doctor;
mod explain;
mod flush;
mod list;
mod publish;
mod run;
mod snap;
mod stuck;

use clap::{CommandFactory, Parser};
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

/// Says why a batch job hung
#[derive(Parser)]
#[command(name = "whyhung", version)]
enum Command {
    Run(run::Args),
    Snap(snap::Args),
    Explain(explain::Args),
    Stuck(stuck::Args),
    List(list::Args),
    Doctor(doctor::Args),
    /// Delivers the reports that are still in this node's spool
    Flush,
    #[command(name = whyhung_slurm::live::RELAY_COMMAND, hide = true)]
    Relay {
        job: u32,
        samples: u8,
        #[arg(action = clap::ArgAction::Set)]
        lines: bool,
        #[arg(long)]
        stop: bool,
    },
}

/// What the man pages and completions are made from.
pub fn definition() -> clap::Command {
    Command::command()
}

pub fn main() -> ExitCode {
    // Every step starts this one, and a watcher stays for the whole job, so it does without the parser.
    let outcome = match std::env::args_os().nth(1).is_some_and(|word| word == whyhung_slurm::JOIN_COMMAND) {
        true => whyhung_slurm::join().map(|()| ExitCode::SUCCESS).map_err(Into::into),
        false => dispatch(Command::parse()),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("whyhung: {}", whyhung_snapshot::text::plain(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

/// A reader that has seen enough is no error.
fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => anyhow::bail!("cannot write the output: {error}"),
        _ => Ok(()),
    }
}

fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(args) => run::main(args),
        Command::Snap(args) => snap::main(args),
        Command::Explain(args) => explain::main(args),
        Command::Stuck(args) => stuck::main(&args),
        Command::List(args) => list::main(&args),
        Command::Doctor(args) => doctor::main(&args),
        Command::Flush => flush::main(),
        Command::Relay { job, samples, lines, stop } => {
            whyhung_slurm::live::relay(job, whyhung_slurm::live::Wish { samples, lines, stop })?;
            Ok(ExitCode::SUCCESS)
        }
    }
}
