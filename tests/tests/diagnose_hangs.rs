//! Real hung programs get the right class, the right suspects and the right line.

use std::process::Command;
use whyhung_tests::verdicts::{Answer, Staged, mpirun, provided, python};
use whyhung_tests::{needs_snap, scratch, whyhung, workload};

fn alone(arguments: &str) -> Staged {
    Staged::start(Command::new(workload("hangs/alone")).args(arguments.split(' ')))
}

fn ranks(mode: &str) -> Staged {
    Staged::start(mpirun(3, &workload("hangs/ranks")).arg(mode))
}

#[test]
fn a_lock_cycle_is_a_proof() {
    needs_snap!();
    let answer = Staged::start(&mut Command::new(workload("abba"))).settles_on("mutex-deadlock", &[]);
    answer.opens_with(&["update_index (abba.c:", "flush_journal (abba.c:", "journal_lock", "index_lock"]);
    assert_eq!(answer.verdict("confidence"), "high", "{}", answer.text);
    assert_eq!(answer.json["requeue"]["recommended"], false);
    alone("relock").settles_on("mutex-deadlock", &[]).opens_with(&["table_lock, which it holds itself"]);
}

#[test]
fn a_replaced_allocator_is_named_and_the_event_thread_is_cleared() {
    needs_snap!();
    let answer = Staged::start(&mut Command::new(workload("free_hang"))).settles_on("allocator-lock", &[]);
    answer.opens_with(&["free, called from release_host_buffers", "not the C library's", "when it exited"]);
    answer.says("idle, and not the cause: in async_event_thread");
}

#[test]
fn a_sleeping_program_with_idle_pools_is_not_hung() {
    needs_snap!();
    let answer = Staged::start(&mut Command::new(workload("omp_idle"))).settles_on("sleeping", &[]);
    answer.opens_with(&["trainer::wait_for_input (omp_idle.cpp:", "7 other threads are idle", "3 in the OpenMP pool"]);
    alone("sleeping-owner").settles_on("sleeping", &[]).opens_with(&["nap_with_lock"]);
}

#[test]
fn each_way_for_one_process_to_be_stuck() {
    needs_snap!();
    for (arguments, class, phrases) in [
        ("fork-after-openmp", "thread-pool-spin", &["sum_in_parallel"][..]),
        ("crash", "crash-handler-freeze", &["SIGSEGV in store_result"]),
        ("stop", "stopped", &["raise"]),
        ("undrained", "pipe-full", &["write_log", "held by process", "in_child"]),
        ("prompt", "stdin-wait", &["ask_user"]),
        ("flock cache.lock", "file-lock", &["lock_cache", "cache.lock is held by process"]),
        ("socket", "socket-wait", &["ask_licence_server", "peer is 127.0.0.1:"]),
        ("lost-wakeup", "unknown", &["wait_for_event"]),
    ] {
        alone(arguments).settles_on(class, &[]).opens_with(phrases);
    }
}

#[test]
fn a_pipelines_reader_is_not_the_suspect() {
    needs_snap!();
    for (mode, class, phrase) in
        [("lost-wakeup", "unknown", "wait_for_event"), ("socket", "socket-wait", "ask_licence_server")]
    {
        let mut shell = Command::new("sh");
        shell.args(["-c", "\"$0\" $1 | cat | tee log"]).arg(workload("hangs/alone")).arg(mode);
        Staged::start(&mut shell).settles_on(class, &[]).opens_with(&[phrase]);
    }
}

#[test]
fn the_rank_that_the_others_wait_for_is_the_suspect() {
    needs_snap!();
    let answer = Staged::start(mpirun(4, &workload("mpi_straggler")).arg("2")).settles_on("collective-mismatch", &[2]);
    answer.opens_with(&["Rank 2 is in MPI_Recv, called from receive_halo", "Ranks 0-1,3 wait in MPI_Allreduce"]);
    assert_eq!(answer.verdict("confidence"), "medium", "a moment's look is no proof");
    let crash = Staged::start(&mut mpirun(3, &workload("mpi_crash"))).settles_on("crash-handler-freeze", &[1]);
    crash.opens_with(&["SIGBUS in sync_shared_segment"]).says("Ranks 0,2 wait in MPI_Bcast");
}

#[test]
fn each_way_for_open_mpi_ranks_to_be_stuck() {
    needs_snap!();
    for (mode, class, suspects, phrase) in [
        ("barrier", "collective-mismatch", &[1][..], "MPI_Barrier, called from checkpoint"),
        ("ring", "mpi-stall", &[], "Ranks 0-2 wait in MPI_Recv"),
        ("startup", "mpi-startup-hang", &[1], "Ranks 0,2 wait in MPI_Init"),
        ("finalize", "mpi-finalize-hang", &[1], "Ranks 0,2 wait in MPI_Finalize"),
        ("prompt", "stdin-wait", &[1], "read_settings"),
        ("stop", "stopped", &[1], "Rank 1 has been stopped"),
        ("sleep", "sleeping", &[1], "Rank 1 is in the program's own sleep"),
    ] {
        ranks(mode).settles_on(class, suspects).opens_with(&[phrase]);
    }
}

#[test]
fn fortran_calls_have_their_mpi_names() {
    needs_snap!();
    let answer = Staged::start(&mut mpirun(3, &workload("hangs/relax"))).settles_on("collective-mismatch", &[1]);
    answer.opens_with(&[
        "MPI_Recv, called from solver::fetch_boundary (relax.f90:",
        "MPI_Allreduce, called from residual",
    ]);
}

#[test]
fn mpich_ranks_read_like_open_mpi_ranks() {
    needs_snap!();
    let Some(mpich) = provided("WHYHUNG_TEST_MPICH") else { return };
    for (mode, class, suspects) in [
        ("receive", "collective-mismatch", &[1][..]),
        ("ring", "mpi-stall", &[]),
        ("startup", "mpi-startup-hang", &[1]),
        ("finalize", "mpi-finalize-hang", &[1]),
    ] {
        let mut mpiexec = Command::new(mpich.join("bin/mpiexec"));
        mpiexec.args(["-n", "3"]).arg(workload("hangs/mpich_ranks")).arg(mode);
        Staged::start(&mut mpiexec).settles_on(class, suspects).opens_with(&["ranks.c:"]);
    }
}

#[test]
fn each_way_for_python_to_be_stuck() {
    needs_snap!();
    for (mode, class, phrase) in [
        ("locks", "mutex-deadlock", "transfer (stuck.py:"),
        ("gil", "gil-deadlock", "main thread holds the GIL"),
        ("undrained", "pipe-full", "called from undrained (stuck.py:"),
        ("queue_feeder", "pipe-full", "called from queue_feeder (stuck.py:"),
        ("loader", "dataloader-hang", "__getitem__ (stuck.py:"),
        ("baton", "file-lock", "baton (stuck.py:"),
        ("dead_rank", "rank-died", "died of SIGKILL"),
    ] {
        let Some(mut command) = python("hangs/stuck.py") else { return };
        Staged::start(command.arg(mode)).settles_on(class, &[]).opens_with(&[phrase]);
    }
}

#[test]
fn pytorch_ranks_in_different_collectives() {
    needs_snap!();
    let Some(mut command) = python("torch_hang.py") else { return };
    let answer = Staged::start(&mut command).settles_on("collective-mismatch", &[]);
    answer.opens_with(&["is in barrier, called from save_checkpoint", "all_reduce, called from average_gradients"]);
    let groups = answer.json["groups"].as_array().unwrap();
    let workers: Vec<_> = groups.iter().filter(|group| group["process"] == "pt_data_worker").collect();
    assert!(!workers.is_empty() && workers.iter().all(|group| group["idle"] == true), "{}", answer.text);
}

/// `run` takes an earlier look, a little over a minute before a timeout this long.
#[test]
fn a_minute_in_the_same_calls_earns_high_confidence_and_a_loop_does_not() {
    let watch = |program: &str, mode: &str| {
        let (directory, launch) = (scratch(), mpirun(2, &workload(program)));
        let mut run = whyhung();
        run.args(["run", "--timeout", "130s", "--out", "report", "--", "nice", "-n", "19", "mpirun"]);
        let child = run.args(launch.get_args()).arg(mode).current_dir(&directory).stderr(std::process::Stdio::null());
        (child.stdout(std::process::Stdio::null()).spawn().unwrap(), directory)
    };
    let runs =
        [watch("hangs/ranks", "receive"), watch("healthy/mpi_work", "chatter"), watch("healthy/mpi_work", "global")];
    let [hung, healthy @ ..] = runs.map(|(mut run, directory)| {
        assert_eq!(run.wait().unwrap().code(), Some(124));
        Answer::of(&[directory.path().join("report")])
    });
    hung.is("collective-mismatch", &[1]).opens_with(&["It was hung: more time would not help."]);
    healthy.iter().for_each(|answer| assert!(!answer.is_hang(), "{}", answer.text));
}
