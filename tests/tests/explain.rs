//! `whyhung explain` on what people paste, and on what it wrote itself.

use proptest::prelude::*;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use whyhung_tests::live::Job;
use whyhung_tests::verdicts::{Answer, Staged, provided, python};
use whyhung_tests::{checkout, needs_snap, output_of, scratch, whyhung, workload};

fn save(directory: &Path, files: &[(&str, &str)]) -> Vec<PathBuf> {
    let write = |&(name, text): &(&str, &str)| {
        fs::write(directory.join(name), text).unwrap();
        directory.join(name)
    };
    files.iter().map(write).collect()
}

#[track_caller]
fn pasted(text: &str) -> Answer {
    Answer::of(&save(scratch().path(), &[("paste.txt", text)]))
}

#[track_caller]
fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &[][..]));
    String::from_utf8(output.stderr).unwrap()
}

/// One process of tests/pastes/stacks.txt, as its tool would print it.
fn dump(pid: usize, threads: &str) -> String {
    let thread = |(index, stack): (usize, &str)| {
        let (tid, frames) = (pid + index, stack.split_whitespace().enumerate());
        let (heading, lines): (_, Vec<String>) = match stack {
            _ if stack.contains("k: ") => (
                format!("task:app state:D stack:0 pid:{tid} ppid:1\nCall Trace:"),
                frames.skip(1).map(|(_, name)| format!(" {name}+0x1a/0x40")).collect(),
            ),
            _ if stack.contains('@') => (
                format!("Thread {tid} (idle): \"MainThread\""),
                frames.map(|(_, name)| format!("    {}:7)", name.replace('@', " ("))).collect(),
            ),
            _ => (
                format!("Thread {} (LWP {tid}):", index + 1),
                frames.map(|(depth, name)| format!("#{depth}  0x00007f01 in {name} ()")).collect(),
            ),
        };
        format!("{heading}\n{}\n\n", lines.join("\n").replace("0x00007f01 in <signal> ()", "<signal handler called>"))
    };
    threads.split(" | ").enumerate().map(thread).collect()
}

#[test]
fn each_class_is_known_by_its_libraries_frames() {
    let table = fs::read_to_string(checkout().join("tests/pastes/stacks.txt")).unwrap();
    let mut misses = Vec::new();
    for (class, job) in table.lines().filter(|line| !line.starts_with('#')).map(|line| line.split_once(' ').unwrap()) {
        let files: Vec<_> =
            job.split(" || ").enumerate().map(|(n, process)| (format!("p{n}"), dump(100 * n + 100, process))).collect();
        let files: Vec<_> = files.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
        let answer = Answer::of(&save(scratch().path(), &files));
        if answer.verdict("class") != class {
            misses.push(format!("{} and not {class}: {}", answer.verdict("class"), job.trim()));
        }
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}

fn wrapped(text: &str, width: usize) -> String {
    let mut out = String::new();
    for line in text.lines() {
        let mut column = 0;
        for word in line.split_inclusive(' ') {
            if column > line.len() - line.trim_start().len() && column + word.trim_end().len() > width && word != " " {
                out.push('\n');
                column = 0;
            }
            out.push_str(word);
            column += word.len();
        }
        out.push('\n');
    }
    out
}

/// The same text as mail, terminals, launchers and loggers pass it on.
#[track_caller]
fn survives_the_trip(text: &str) -> Answer {
    let each = |text: &str, before: &str, after: &str| {
        text.lines().map(|line| format!("{before}{line}{after}\n")).collect::<String>()
    };
    let clean = pasted(text);
    for worn in [
        wrapped(text, 72),
        wrapped(text, 40),
        each(&wrapped(text, 68), "> > ", "\r"),
        each(text, "12: ", ""),
        each(text, "[1,0]<stderr>:", ""),
        each(text, "2026-03-01T10:00:00.123Z ", "  "),
        each(text, "Mar  1 10:00:00 node7 kernel: ", ""),
        each(text, "\x1b[34m", "\x1b[0m"),
        format!(
            "\u{feff}Hello,\n\nmy job hangs (see below), and #1 on my list is:\n\n```\n{}```\nThanks!\n",
            text.replace("  ", "\u{a0} ")
        ),
    ] {
        assert_eq!(pasted(&worn).json, clean.json, "{worn}");
    }
    clean
}

#[test]
fn real_gdb_and_eu_stack_output() {
    needs_snap!();
    let job = Job::asleep(&mut Command::new(workload("abba")));
    let pid = job.pid().to_string();
    for tool in [
        &["gdb", "-batch", "-ex", "thread apply all bt", "-p"][..],
        &["gdb", "-batch", "-ex", "bt", "-ex", "info threads", "-ex", "thread apply all bt full", "-p"],
        &["eu-stack", "-p"],
        &["eu-stack", "-s", "-m", "-a", "-p"],
    ] {
        let text = output_of(Command::new(tool[0]).args(&tool[1..]).arg(&pid));
        let answer = survives_the_trip(&text);
        answer.is("mutex-deadlock", &[]).opens_with(&["update_index", "flush_journal"]);
        assert_eq!(answer.json["groups"].as_array().unwrap().len(), 3, "{text}");
    }
}

#[test]
fn real_py_spy_output() {
    needs_snap!();
    let (Some(interpreter), Some(mut command)) = (provided("WHYHUNG_TEST_PYTHON"), python("hangs/stuck.py")) else {
        return;
    };
    let staged = Staged::start(command.arg("locks"));
    staged.settles_on("mutex-deadlock", &[]);
    let dump = |option| {
        output_of(Command::new(interpreter.with_file_name("py-spy")).args([
            "dump",
            option,
            "--pid",
            &staged.job.pid().to_string(),
        ]))
    };
    survives_the_trip(&dump("--native")).is("mutex-deadlock", &[]).opens_with(&["transfer (stuck.py:"]);
    survives_the_trip(&dump("--locals")).is("unknown", &[]).says("transfer  stuck.py:");
}

#[test]
fn kernel_logs() {
    let lockup = "[ 900.1] watchdog: BUG: soft lockup - CPU#3 stuck for 23s! [node exporter:812]
[ 900.2] CPU: 3 PID: 812 Comm: node exporter Not tainted 5.4.0 #1
[ 900.3] RIP: 0010:mem_cgroup_iter+0x8a/0x2c0
[ 900.4] Call Trace:
[ 900.4]  <IRQ>
[ 900.4]  hrtimer_interrupt+0x10/0x220
[ 900.4]  </IRQ>
[ 900.5]  ? nfs_file_read+0x1/0x2 [nfs]
[ 900.5]  memcg_numa_stat_show+0x95/0x1f0
[ 900.6]  seq_read+0xdc/0x490\n";
    survives_the_trip(lockup)
        .is("soft-lockup", &[])
        .opens_with(&["node exporter (process 812) while it read memory.numa_stat"]);
    let hung = "INFO: task solver:77 blocked for more than 120 seconds.\nsolver  D ffff8801 0  77  1 0x00000080\nCall Trace:\n [<ffffffffa01>] wait_for_reply+0x10/0x90 [ptlrpc]\n";
    assert_eq!(
        survives_the_trip(hung).is("network-fs-hang", &[]).opens_with(&["on Lustre"]).verdict("confidence"),
        "high"
    );
    for (line, class, phrase) in [
        (
            "Memory cgroup out of memory: Killed process 4 (solver) total-vm:9000kB, anon-rss:8192kB, file-rss:0kB",
            "oom-kill",
            "8 MiB of heap",
        ),
        (
            "nfs: server home1 not responding, still trying nfs: server home2 not responding nfs: server home2 OK",
            "network-fs-hang",
            "server home1 stopped",
        ),
        (
            "LustreError: 167-0: fs-OST0001-osc-ffff: This client was evicted by fs-OST0001; in progress operations will fail.",
            "network-fs-hang",
            "fs-OST0001",
        ),
        ("NVRM: Xid (PCI:0000:3b:00): 79, GPU lost", "gpu-driver-wedge", "PCI:0000:3b:00"),
        ("NVRM: Xid (PCI:0000:3b:00): 31, Ch 1", "unknown", "Xid"),
        (
            "solver[51]: segfault at 20 ip 0000003a sp 00007f error 6 in libc.so.6[7f00+1000]",
            "rank-died",
            "51 (solver) died of SIGSEGV",
        ),
    ] {
        survives_the_trip(line).is(class, &[]).opens_with(&[phrase]);
    }
}

const RECEIVER: &str = "#0  0x01 in opal_progress ()\n#1  0x02 in PMPI_Recv ()\n#2  0x03 in main () at a.c:4\n";
const SUMMER: &str = "#0  0x01 in opal_progress ()\n#1  0x04 in PMPI_Allreduce ()\n#2  0x05 in main () at a.c:9\n";

#[test]
fn ranks_come_from_file_names_labels_or_headings() {
    let directory = scratch();
    let by_name = Answer::of(&save(
        directory.path(),
        &[("rank0.txt", SUMMER), ("job7-rank_3.log", RECEIVER), ("Rank12", SUMMER)],
    ));
    by_name.is("collective-mismatch", &[3]).says("Ranks 0,12 wait");
    let interleaved: String =
        SUMMER.lines().zip(RECEIVER.lines()).map(|(a, b)| format!(" 0: {a}\n 3: {b}\n12: {a}\n")).collect();
    assert_eq!(pasted(&interleaved).json, by_name.json);
    assert_eq!(pasted(&format!("Rank 0:\n{SUMMER}\n== rank 3 ==\n{RECEIVER}rank 12\n{SUMMER}")).json, by_name.json);
}

#[test]
fn a_spawned_process_that_died_is_named_and_the_rest_fold_into_parents_and_children() {
    let stack = |inner: &str, call: &str| {
        format!(
            "#0  0x01 in {inner} ()\n#1  0x02 in MPIDI_CH3I_Progress ()\n#2  0x03 in {call} ()\n#3  0x04 in main ()\n\n"
        )
    };
    let polling = ["MPIDI_CH3I_SMP_read_progress", "mlx5_poll_cq", "MPIDI_CH3I_read_progress"];
    let waiting = (0..15).map(|n| stack(polling[n % 3], if n < 8 { "PMPI_Comm_spawn" } else { "PMPI_Init_thread" }));
    let dead = "Program terminated with signal SIGBUS, Bus error.\n#0  0x01 in MPIDI_CH3I_SMP_init ()\n#1  0x03 in MPI_Init_thread ()\n#2  0x04 in main ()\n";
    let answer = pasted(&(waiting.collect::<String>() + dead));
    answer.is("mpi-startup-hang", &[]).opens_with(&[
        "died of SIGBUS in MPI_Init_thread",
        "8 processes wait in MPI_Comm_spawn",
        "7 processes wait in MPI_Init_thread",
    ]);
}

#[test]
fn a_report_reads_back_in_every_form_and_outlives_its_snapshots() {
    needs_snap!();
    let staged = Staged::start(&mut Command::new(workload("abba")));
    let (live, directory) = (staged.settles_on("mutex-deadlock", &[]), staged.report_directory());
    fs::write(directory.join("copy.json"), live.json.to_string()).unwrap();
    assert_eq!(live.text, fs::read_to_string(directory.join("report.txt")).unwrap());
    for name in ["report.yaml", "report.txt", "copy.json", "snapshots.json.zst"] {
        assert_eq!(Answer::of(&[directory.join(name)]).json, live.json, "{name}");
    }
    let pack = directory.join("snapshots.json.zst");
    assert_eq!(output_of(whyhung().args(["explain", "-"]).stdin(File::open(&pack).unwrap())), live.text);

    File::options().write(true).open(&pack).unwrap().set_len(100).unwrap();
    assert!(refusal(whyhung().arg("explain").arg(&pack)).contains("snapshots.json.zst: cannot unpack"));
    Answer::of(&[&directory]).is("mutex-deadlock", &[]).says("cannot unpack");
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let directory = scratch();
    let files = [
        ("notes.txt", "it just hangs\n"),
        ("new.yaml", "format: 9\nverdict: 1\n"),
        ("cut.yaml", "format: 1\nverdict:\n"),
        ("deep.yaml", &format!("format: 1\nverdict: {}", "[".repeat(100_000))),
        ("aliases.yaml", "format: 1\nverdict: &a [*a]"),
        ("stack.zip", "PK\x03\x04"),
    ];
    let paths = save(directory.path(), &files);
    let huge = directory.path().join("huge");
    File::create(&huge).unwrap().set_len(300 << 20).unwrap();
    for (path, phrase) in [
        (&*paths[0], "no stack found in"),
        (&paths[0], "py-spy dump"),
        (&paths[1], "format 9"),
        (&paths[2], "not a whole report"),
        (&paths[3], "nested more than 32 levels deep at line 2"),
        (&paths[4], "aliases expand"),
        (&paths[5], "unpack it with unzip"),
        (&huge, "larger than 256 MiB"),
        (directory.path(), "holds no report"),
        (Path::new("absent"), "absent: No such file"),
    ] {
        let message = refusal(whyhung().arg("explain").arg(path));
        assert!(message.contains(phrase), "{message}");
    }
    Answer::of(&save(directory.path(), &[("a", SUMMER), ("b", "")])).says("b: it holds no stack");
    let message = refusal(whyhung().args(["explain", "--frames"]).arg(&paths[3]).arg(directory.path().join("a")));
    assert!(message.contains("deep.yaml: the YAML is nested"), "{message}");
}

#[test]
fn gzipped_text_reads_as_the_text() {
    let directory = scratch();
    let paths = save(directory.path(), &[("stack.txt", SUMMER)]);
    output_of(Command::new("gzip").arg("--keep").arg(&paths[0]));
    let explain = |name| output_of(whyhung().arg("explain").arg(directory.path().join(name)));
    assert_eq!(explain("stack.txt.gz"), explain("stack.txt"));
}

#[test]
fn a_frames_file_teaches_a_library_and_a_mistake_in_it_is_named() {
    let directory = scratch();
    let good = "\u{feff}- library: Acme\r\n  native:\r\n    file-lock: [\"acme_{open,lock}_*\"]\r\n";
    let files = [
        ("bt", "#0  0x01 in usleep ()\n#1  0x02 in acme_lock_db ()\n"),
        ("good", good),
        ("bad", &good.replace("file-lock", "flock")),
    ];
    let paths = save(directory.path(), &files);
    Answer::of(&paths[..1]).is("sleeping", &[]);
    Answer::of(&[&*paths[0], Path::new("--frames"), &paths[1]]).is("file-lock", &[]);
    let message = refusal(whyhung().arg("explain").arg(&paths[0]).arg("--frames").arg(&paths[2]));
    assert!(["bad: ", "`flock`", "`file-lock`", "line 3"].iter().all(|phrase| message.contains(phrase)), "{message}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_text_makes_it_panic(pieces in prop::collection::vec(prop::sample::select(&[
        "\n", "\n", "\n#0 ", "\n#1 ", "#", " ", "0x1f ", "in ", "(", ")", "<", ">", "é", ":", "[", "]", "\"", "7", "main ()", " at ", "free ()",
        "operator", "Thread 1 (LWP 2):", "Thread 3 (idle)", "TID 4:", "Process 5: ", "f (a.py:1)", "INFO: task ", " blocked ", "task:", " state:D pid:",
        "nfs_x+0x1/0x2", "Call Trace:", "<signal handler called>", "rank ", "MPI_Recv ()", "lockup - a stuck for b ", "\x1b[", "\r",
    ][..]), 0..60)) {
        let directory = scratch();
        let output = whyhung().arg("explain").args(save(directory.path(), &[("text", &pieces.concat())])).output().unwrap();
        prop_assert!(matches!(output.status.code(), Some(0 | 1)), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
