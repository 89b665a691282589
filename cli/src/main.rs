//! The `whyhung` command.

mod explain;
mod run;
mod snap;

use clap::Parser;
use std::process::ExitCode;

/// Says why a batch job hung
#[derive(Parser)]
#[command(name = "whyhung", version)]
enum Command {
    Run(run::Args),
    Snap(snap::Args),
    Explain(explain::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(args) => run::main(args),
        Command::Snap(args) => snap::main(args),
        Command::Explain(args) => explain::main(args),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("whyhung: {}", whyhung_snapshot::text::plain(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}
