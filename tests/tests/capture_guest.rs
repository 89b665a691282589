//! What needs another kernel's settings: cgroup v2, the OOM killer, Yama, perf and NFS. Each test boots a guest.

use std::process::Command;
use whyhung_snapshot::{Snapshot, State, Wait};
use whyhung_tests::live::*;
use whyhung_tests::{checkout, needs_root, output_of, scratch, workload};

/// Runs a script as the guest's root, in a directory that the test then reads.
fn in_guest(options: &[&str], script: &str) -> (tempfile::TempDir, String) {
    const PRELUDE: &str = r#"
        as_user() { setpriv --reuid=65534 --regid=65534 --clear-groups "$@"; }
        started() { until grep -qs ready "$1"; do sleep 0.2; done; }
        shared=$PWD; mkdir -m 1777 /run/test; cd /run/test
        trap 'cp -r /run/test/report* "$shared"' EXIT
    "#;
    let directory = scratch();
    let mut guest = Command::new(checkout().join("tests/labs/vm-run"));
    guest.arg("--share").arg(directory.path()).current_dir(&directory);
    let programs = [
        ("WHYHUNG", whyhung_path()),
        ("ABBA", workload("abba")),
        ("BUSY", workload("busy")),
        ("VICTIM", workload("stuck/victim")),
    ];
    for (name, path) in programs.into_iter().chain([("STALLFS", workload("stuck/stallfs"))]) {
        guest.arg("--env").arg(format!("{name}={}", path.display()));
    }
    let output = output_of(guest.args(options).args(["bash", "-ec", &format!("{PRELUDE}{script}")]));
    (directory, output)
}

fn report(directory: &tempfile::TempDir, name: &str) -> Snapshot {
    snapshot_in(&directory.path().join(format!("report-{name}")))
}

#[test]
fn an_oom_kill_shows_in_the_figures_of_cgroup_v2() {
    needs_root!();
    let (directory, _) = in_guest(
        &["--"],
        r#"job=/sys/fs/cgroup/job; mkdir $job; echo 32M >$job/memory.max
           sh -c "echo \$\$ >$job/cgroup.procs; tail /dev/zero; exec $ABBA" >output & started output
           $WHYHUNG snap --pid $! --no-lines --out report-oom"#,
    );
    let memory = report(&directory, "oom").memory.unwrap();
    assert_eq!((memory.cgroup_version, memory.limit_bytes, memory.oom_kills), (2, Some(32 << 20), Some(1)));
    assert!(
        memory.peak_bytes >= Some(31 << 20) && memory.limit_hits > Some(0) && memory.pressure.is_some(),
        "{memory:?}"
    );
}

#[test]
fn under_yama_run_sees_everything_and_snap_names_the_setting() {
    needs_root!();
    let (directory, output) = in_guest(
        &["--"],
        r#"echo 1 >/proc/sys/kernel/yama/ptrace_scope; echo 2 >/proc/sys/kernel/perf_event_paranoid
           printf 'import time\ndef wait():\n print("ready", flush=True)\n time.sleep(600)\nwait()' >job.py
           mkdir /etc/whyhung; echo 'max_hold: 8s' >/etc/whyhung/config.yaml
           as_user $WHYHUNG run --out report-run -- sh -c '(setsid $ABBA >abba &); $BUSY >busy 2>&1 & exec /usr/bin/python3 job.py' >python &
           started abba; started busy; started python; read -r run </proc/$!/task/$!/children || true; read -r job _ </proc/$run/task/$run/children || true
           as_user $WHYHUNG snap --pid $job --out report-snap >/dev/null
           $WHYHUNG snap --pid $job --no-lines --out report-root >/dev/null
           kill $run; wait $! || echo "status $?""#,
    );
    assert!(
        output.contains("whyhung: no stacks: kernel.yama.ptrace_scope is 1") && output.contains("status 143"),
        "{output}"
    );
    for snapshot in [report(&directory, "run"), report(&directory, "root")] {
        snapshot.assert_calls(snapshot.thread("busy"), &["main"]);
        snapshot.assert_calls(snapshot.thread("python3"), &["wait", "<module>"]);
    }
    let snapshot = report(&directory, "run");
    assert!(matches!(snapshot.process("abba").threads[1].wait, Some(Wait::Mutex { .. })));
}

#[test]
fn where_sampling_is_denied_a_gap_names_the_setting_and_only_the_option_stops_a_thread() {
    needs_root!();
    let (directory, output) = in_guest(
        &["--"],
        r#"echo 3 >/proc/sys/kernel/perf_event_paranoid
           as_user sh -c 'echo $$ >job; exec $BUSY' >busy 2>&1 & started busy
           as_user $WHYHUNG snap --pid $(cat job) --no-lines --out report-denied
           as_user $WHYHUNG snap --pid $(cat job) --no-lines --out report-stop --stop >/dev/null
           $WHYHUNG snap --pid $(cat job) --no-lines --out report-root >/dev/null
           $WHYHUNG doctor --format json | tr -d ' \n' || true"#,
    );
    assert!(output.contains("kernel.perf_event_paranoid is 3") && output.contains("snap --stop"), "{output}");
    assert!(output.contains(r#""name":"sampling","status":"warning""#), "{output}");
    assert_eq!(last(report(&directory, "denied").thread("busy")).stack, None);
    for snapshot in [report(&directory, "stop"), report(&directory, "root")] {
        snapshot.assert_calls(snapshot.thread("busy"), &["main"]);
    }
}

#[test]
fn on_root_squashed_nfs_names_come_out_and_an_outage_shows_the_server() {
    needs_root!();
    let nfs = workload_source("stuck/nfs-hang.sh");
    let options =
        ["--with", "nfs-kernel-server", "--with", "nfs-common", "--with", "libwrap0", "--", nfs.to_str().unwrap()];
    let (directory, _) = in_guest(
        &options,
        r#"as_other() { setpriv --reuid=1000 --regid=1000 --clear-groups "$@"; }
           as_other sh -c 'umask 077; mkdir /run/nfs/home; cp $ABBA /run/nfs/home/remote'
           if cat /run/nfs/home/remote >/dev/null 2>&1; then echo "root is not squashed"; exit 1; fi
           outage=$STALL
           STALL='touch /run/test/armed; until [ -e /run/test/down ]; do sleep 0.2; done' as_other sh -c '
               echo $$ >job; /run/nfs/home/remote >remote & $ABBA >abba & $VICTIM read /run/nfs/home >victim & wait' &
           started remote; started abba; until [ -e armed ]; do sleep 0.2; done
           $WHYHUNG snap --pid $(cat job) --samples 1 --no-lines --out report-before >/dev/null
           sync; echo 1 >/proc/sys/vm/drop_caches; eval "$outage"; touch down; started victim; sleep 1
           $WHYHUNG snap --pid $(cat job) --no-lines --out report-outage >/dev/null
           ip link show lo | grep -q DOWN; eval "$RELEASE""#,
    );
    let before = report(&directory, "before");
    before.assert_calls(&before.process("remote").threads[1], &["update_index"]);

    let outage = report(&directory, "outage");
    let victim = outage.thread("victim");
    let Some(Wait::File { path: Some(path), mount: Some(mount), .. }) = &victim.wait else { panic!("{victim:?}") };
    assert_eq!([path, &mount.filesystem, &mount.source], ["/run/nfs/home/data.bin", "nfs4", "127.0.0.1:/"]);
    assert_eq!(last(victim).state, Some(State::Uninterruptible));
    assert!(outage.frames(last(victim).kernel_stack).iter().any(|frame| frame.module.as_deref() == Some("nfs")));
    outage.assert_calls(victim, &["main"]);
    outage.assert_calls(&outage.process("abba").threads[1], &["update_index"]);
}

/// Older kernels block more reads than the machine's own may.
#[test]
fn held_locks_cost_one_process_on_the_guests_kernel() {
    needs_root!();
    let (directory, _) = in_guest(
        &["--"],
        r#"for mode in mmap exec; do
               mkdir $mode
               $STALLFS -t 60 $mode -- bash -c "$ABBA >abba-$mode & until [ -s abba-$mode ]; do sleep 0.2; done
                   $VICTIM $mode $mode >victim-$mode & until [ -s victim-$mode ]; do sleep 0.2; done; sleep 2
                   $WHYHUNG snap --pid \$\$ --no-lines --out report-$mode >/dev/null; kill -USR1 \$STALLFS_PID"
           done"#,
    );
    for mode in ["mmap", "exec"] {
        let snapshot = report(&directory, mode);
        snapshot.assert_calls(&snapshot.process("abba").threads[1], &["update_index"]);
        let mut threads = snapshot.processes.iter().flat_map(|process| &process.threads);
        assert!(threads.any(|thread| last(thread).state == Some(State::Uninterruptible)), "{mode}: {snapshot:#?}");
    }
}
