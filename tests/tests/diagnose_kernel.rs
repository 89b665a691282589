//! Hangs inside the kernel: a stalled FUSE mount here, and NFS, memory and core dumps in a guest.

use std::process::Command;
use whyhung_tests::live::{whyhung_path, workload_source};
use whyhung_tests::verdicts::{Answer, Staged};
use whyhung_tests::{checkout, needs_root, output_of, scratch, workload};

#[test]
fn a_stalled_fuse_mount_is_named() {
    needs_root!();
    workload("stuck/libcold.so");
    for mode in ["read", "cwd", "lib"] {
        let mount = scratch();
        let mut server = Command::new(workload("stuck/stallfs"));
        server.args(["-t", "50"]).arg(mount.path()).arg("--").arg(workload("stuck/victim")).arg(mode).arg(mount.path());
        let answer = Staged::start(&mut server).settles_on("fuse-hang", &[]);
        answer.opens_with(&["(victim) is stuck on a FUSE mount"]);
        assert_eq!([answer.verdict("fault"), answer.verdict("mount")], ["filesystem", mount.path().to_str().unwrap()]);
    }
}

/// `until_it_is CLASS PID` looks until the verdict is CLASS, and keeps that report. An emulated guest is slow to get stuck.
const GUEST: &str = r#"
    shared=$PWD; mkdir -m 1777 /run/test; cd /run/test
    until_it_is() {
        give_up=$((SECONDS + 60))
        while ((SECONDS < give_up)); do
            $WHYHUNG snap --pid "$2" --no-lines --out "$1" >/dev/null
            if grep -q "^Cause *$1" "$1/report.txt"; then break; fi
        done
        cp -r "$1" "$shared"
    }
    limited() { mkdir /sys/fs/cgroup/$1; echo $3 >/sys/fs/cgroup/$1/$2; sh -c "echo \$\$ >/sys/fs/cgroup/$1/cgroup.procs; $4" & }

    limited small memory.max 32M 'exec tail /dev/zero'; wait $! || dmesg >"$shared/oom-kill"

    limited throttled memory.high 16M 'exec tail /dev/zero'
    until_it_is memory-reclaim-stall $!; kill -9 $!

    echo '|/bin/sleep 600' >/proc/sys/kernel/core_pattern
    sh -c 'ulimit -c unlimited; kill -SEGV $$' & until_it_is core-dump $!; kill -9 $!

    mkdir /run/nfs/home; $VICTIM read /run/nfs/home >victim &
    until grep -qs ready victim; do sleep 0.2; done; sleep 5; until_it_is network-fs-hang $!
    dmesg -C; echo w >/proc/sysrq-trigger; dmesg -T >"$shared/blocked-tasks"; cat /proc/$!/stack >"$shared/stack"; eval "$RELEASE"
"#;

#[test]
fn memory_core_dumps_and_nfs_on_a_real_kernel() {
    needs_root!();
    let directory = scratch();
    let mut guest = Command::new(checkout().join("tests/labs/vm-run"));
    guest.arg("--share").arg(directory.path()).current_dir(&directory);
    for (name, path) in [("WHYHUNG", whyhung_path()), ("VICTIM", workload("stuck/victim"))] {
        guest.arg("--env").arg(format!("{name}={}", path.display()));
    }
    guest.args(["--with", "nfs-kernel-server", "--with", "nfs-common", "--with", "libwrap0", "--"]);
    output_of(guest.arg(workload_source("stuck/nfs-hang.sh")).args(["bash", "-ec", GUEST]));

    let answer = |class: &str| {
        let answer = Answer::of(&[directory.path().join(class)]);
        answer.is(class, &[]);

        answer
    };
    answer("oom-kill").opens_with(&["(tail) for lack of memory", "MiB of heap"]);
    assert_eq!(answer("memory-reclaim-stall").verdict("fault"), "job");
    answer("core-dump").opens_with(&["(sh) is held up by a core dump"]);
    let nfs = answer("network-fs-hang");
    nfs.opens_with(&["stuck on NFS at /run/nfs", "/run/nfs/home/data.bin"]);
    assert_eq!(nfs.json["requeue"]["recommended"], true);
    for text in ["blocked-tasks", "stack"] {
        Answer::of(&[directory.path().join(text)]).is("network-fs-hang", &[]).opens_with(&["stuck on NFS"]);
    }
}
