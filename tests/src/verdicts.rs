//! Asking whyhung about live jobs and pasted text.

use crate::live::{Job, workload_source};
use crate::{output_of, prefix, scratch, skip, whyhung};
use serde_json::Value;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

/// A report as JSON and as text.
pub struct Answer {
    pub json: Value,
    pub text: String,
}

impl Answer {
    #[track_caller]
    pub fn of(paths: &[impl AsRef<OsStr>]) -> Self {
        let [json, text] =
            ["json", "text"].map(|format| output_of(whyhung().args(["explain", "--format", format]).args(paths)));
        Self { json: serde_json::from_str(&json).expect("it is JSON"), text }
    }

    pub fn verdict(&self, field: &str) -> &str {
        self.json["verdict"][field].as_str().expect("the verdict has that field")
    }

    pub fn is_hang(&self) -> bool {
        !["progressing", "slow-straggler", "sleeping", "unknown"].contains(&self.verdict("class"))
    }

    #[track_caller]
    pub fn is(&self, class: &str, ranks: &[u32]) -> &Self {
        assert_eq!((self.verdict("class"), &self.json["verdict"]["ranks"]), (class, &ranks.into()), "{}", self.text);
        self
    }

    /// Fails unless the first five lines hold each of `phrases`.
    #[track_caller]
    pub fn opens_with(&self, phrases: &[&str]) -> &Self {
        let opening = self.text.lines().take(5).collect::<Vec<_>>().join("\n");
        phrases
            .iter()
            .for_each(|phrase| assert!(opening.contains(phrase), "no `{phrase}` at the top of:\n{}", self.text));
        assert!(self.text.lines().count() <= 50, "more than two screens:\n{}", self.text);
        self
    }

    #[track_caller]
    pub fn says(&self, phrase: &str) -> &Self {
        assert!(self.text.contains(phrase), "no `{phrase}` in:\n{}", self.text);
        self
    }
}

/// A workload that runs in a directory of its own.
pub struct Staged {
    pub job: Job,
    pub directory: tempfile::TempDir,
}

impl Staged {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        // Building whyhung may take longer than a workload stays stuck.
        prefix();
        let directory = scratch();
        Self { job: Job::start(command.current_dir(&directory).env("TMPDIR", directory.path())), directory }
    }

    pub fn report_directory(&self) -> PathBuf {
        self.directory.path().join("report")
    }

    #[track_caller]
    pub fn look(&self) -> Answer {
        output_of(whyhung().args(["snap", "--pid", &self.job.pid().to_string(), "--out"]).arg(self.report_directory()));
        Answer::of(&[self.report_directory()])
    }

    /// A workload says that it is ready just before it gets stuck, so this looks until the verdict is `class`.
    /// A hang of another class on the way fails the test.
    #[track_caller]
    pub fn settles_on(&self, class: &str, ranks: &[u32]) -> Answer {
        let deadline = Instant::now() + Duration::from_secs(40);
        loop {
            let answer = self.look();
            if answer.verdict("class") == class || answer.is_hang() || Instant::now() > deadline {
                answer.is(class, ranks);
                return answer;
            }
        }
    }
}

/// Open MPI on one small machine, over shared memory.
pub fn mpirun(ranks: u32, program: &Path) -> Command {
    let options = "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader \
                   --mca btl_vader_backing_directory . --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1 -n";
    let mut command = Command::new("mpirun");
    command.args(options.split(' ')).arg(ranks.to_string()).arg(program);
    command
}

/// A path that `scripts/test` puts in the environment. Without it the test is skipped.
pub fn provided(variable: &str) -> Option<PathBuf> {
    let path = std::env::var_os(variable).map(PathBuf::from);
    if path.is_none() {
        skip(&format!("it needs ${variable}"));
    }
    path
}

/// Runs a Python workload with the interpreter that has PyTorch.
pub fn python(workload: &str) -> Option<Command> {
    let mut command = Command::new(provided("WHYHUNG_TEST_PYTHON")?);
    command.arg(workload_source(workload));
    Some(command)
}
