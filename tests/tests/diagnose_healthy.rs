//! No look at a healthy program calls it hung.

use std::process::Command;
use whyhung_tests::live::workload_source;
use whyhung_tests::verdicts::{Answer, Staged, mpirun, python};
use whyhung_tests::{needs_snap, workload};

/// With 25 programs, that makes 100 looks.
const LOOKS: usize = 4;

#[track_caller]
fn never_hung(command: &mut Command, usually: &[&str]) -> Vec<Answer> {
    let staged = Staged::start(command);
    let answers: Vec<Answer> = (0..LOOKS).map(|_| staged.look()).collect();
    answers.iter().for_each(|answer| assert!(!answer.is_hang(), "{command:?}:\n{}", answer.text));
    let known = answers.iter().any(|answer| usually.contains(&answer.verdict("class")));
    assert!(known, "{command:?} was never {usually:?}:\n{}", answers[0].text);
    answers
}

#[test]
fn computing_locking_and_writing() {
    needs_snap!();
    for mode in ["compute", "contend", "allocate", "unbalanced", "sync", "turns", "serve"] {
        never_hung(Command::new(workload("healthy/work")).arg(mode), &["progressing"]);
    }
}

#[test]
fn mpi_exchanges_and_long_collectives() {
    needs_snap!();
    for mode in ["exchange", "chatter", "large", "operator"] {
        never_hung(mpirun(3, &workload("healthy/mpi_work")).arg(mode), &["progressing"]);
    }
}

#[test]
fn ranks_that_wait_for_rank_0() {
    needs_snap!();
    for mode in ["checkpoint", "serial"] {
        let answers = never_hung(mpirun(3, &workload("healthy/mpi_work")).arg(mode), &["slow-straggler"]);
        let straggling = answers.iter().find(|answer| answer.verdict("class") == "slow-straggler").unwrap();
        straggling.is("slow-straggler", &[0]).opens_with(&["Ranks 1-2 wait in MPI_Barrier"]);
    }
}

#[test]
fn shell_pipelines_and_compilers() {
    needs_snap!();
    let compile = format!("while :; do g++ -O2 -fopenmp '{}'; done", workload_source("omp_idle.cpp").display());
    for (script, usually) in [
        ("yes | gzip | wc -c", "progressing"),
        ("yes | while read -r line; do sleep 0.5; done", "sleeping"),
        ("while :; do ls /usr/bin | sort | uniq >/dev/null; done", "progressing"),
        ("while :; do tar c /usr/include 2>/dev/null | sha256sum >sum; done", "progressing"),
        ("while :; do echo step; sleep 2; done | tee log | grep -c step", "sleeping"),
        (&compile, "progressing"),
    ] {
        never_hung(Command::new("bash").args(["-c", &format!("echo ready; {script}")]), &[usually]);
    }
}

#[test]
fn python_pools_and_pytorch() {
    needs_snap!();
    for (mode, usually) in [
        ("processes", &["progressing"][..]),
        ("threads", &["progressing"]),
        ("events", &["progressing", "unknown"]),
        ("train", &["progressing"]),
        ("slow_storage", &["sleeping"]),
        ("all_reduce", &["progressing"]),
    ] {
        let Some(mut command) = python("healthy/work.py") else { return };
        never_hung(command.arg(mode), usually);
    }
}
