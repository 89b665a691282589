//! `whyhung run`.

use crate::publish::{Published, publish, report_directory};
use std::ffi::OsString;
use std::io::{ErrorKind, IsTerminal, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;
use whyhung_capture::tree;
use whyhung_deliver::job_output::{await_no_writer, verdict_line};
use whyhung_deliver::report_directory::TEXT;
use whyhung_deliver::syslog;
use whyhung_report::{Format, render};
use whyhung_settings::{Settings, parse_duration};
use whyhung_snapshot::text::plain;
use whyhung_snapshot::{Ending, Snapshot};
use whyhung_supervise::{Error, MemoryCgroup, Observer, Options, Outcome, supervise};

/// Runs a command, and says why it hung if it times out or is sent SIGTERM
///
/// It ends as the command ends, or with status 124 at the timeout. It needs no scheduler and no root.
#[derive(clap::Args)]
pub struct Args {
    /// Report after this long, then send the command's processes SIGTERM. 0 means never
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// How long after that SIGTERM they are sent SIGKILL
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "30s")]
    kill_after: Duration,
    /// The report directory [default: ./whyhung-PID]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

struct Reporter {
    directory: PathBuf,
    /// The latest report. We share our error output with the command, so it is told only when that is over.
    published: Option<Published>,
}

impl Observer for Reporter {
    fn snapshot(&mut self, snapshot: Snapshot) {
        let published = publish(&self.directory, vec![snapshot], |report, directory| match directory {
            Some(directory) => {
                plain(&verdict_line(report, &format!("Report: {}", directory.join(TEXT).display()))).into_owned() + "\n"
            }
            None => render(report, Format::Text, false),
        });
        self.published = Some(published);
    }
}

/// Prints the verdict if the command has ended badly. Otherwise syslog says where the report is.
fn tell(published: &Published, outcome: Outcome, settings: &Settings) {
    let pid = std::process::id();
    let withheld = if !settings.output_line {
        "output_line is false"
    } else if !outcome.timed_out && outcome.ending == Ending::Exit(0) {
        "the command succeeded"
    } else if !std::io::stderr().is_terminal() && !await_no_writer(|| tree::job_of(pid)) {
        "a process of the command lives on, and may still write"
    } else {
        let problems: String =
            published.problems.iter().map(|problem| format!("whyhung: {}\n", plain(problem))).collect();
        return say(&(problems + &published.text));
    };
    syslog::no_line(pid, withheld, published.directory.as_deref());
}

/// From a worker, since our error output may be the full pipe or the dead mount that the job hangs on.
fn say(text: &str) {
    let options = whyhung_worker::Options { keep: &[libc::STDERR_FILENO], ..Default::default() };
    let _ =
        whyhung_worker::run(options, Duration::from_secs(2), || std::io::stderr().write_all(text.as_bytes()).is_ok());
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let settings = Settings::load().unwrap_or_else(|error| {
        eprintln!("whyhung: using the default settings: {}", plain(&error.to_string()));
        Settings::default()
    });
    let options = Options {
        timeout: args.timeout.filter(|timeout| !timeout.is_zero()),
        kill_after: args.kill_after,
        max_hold: settings.max_hold,
        tick: settings.tick,
        memory_cgroup: MemoryCgroup::around(std::process::id()),
        ..Options::default()
    };
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    let mut reporter = Reporter { directory: report_directory(args.out, std::process::id()), published: None };
    match supervise(command, &options, &mut reporter) {
        Ok(outcome) => {
            if let Some(published) = &reporter.published {
                tell(published, outcome, &settings);
            }
            outcome.exit()
        }
        Err(error) => {
            eprintln!("whyhung: {}", plain(&error.to_string()));
            // As a shell and `timeout` have them.
            Ok(ExitCode::from(match error {
                Error::Start { cause, .. } if cause.kind() == ErrorKind::NotFound => 127,
                Error::Start { .. } => 126,
                Error::Setup(_) => 125,
            }))
        }
    }
}
