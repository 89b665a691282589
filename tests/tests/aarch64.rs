//! Capture and Slurm on AArch64, cross-compiled and run in an emulated guest:
//!
//!     rustup target add aarch64-unknown-linux-gnu
//!     apt-get install gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-system-arm cpio
//!     cargo test --workspace --test aarch64 -- --ignored

use std::path::Path;
use std::process::Command;
use whyhung_snapshot::{SIGNAL_FRAME, StackEnd, State, Trigger, Wait};
use whyhung_tests::live::*;
use whyhung_tests::{build, checkout, scratch};

const CAPTURES: &str = r#"
    look() {
        name=$1; shift; "$@" >$name.out & until grep -q ready $name.out; do sleep 0.2; done; sleep 1
        prefix/bin/whyhung snap --pid $! --out out/$name >/dev/null; kill -9 $!
    }
    look odd ./odd_frames; look signed ./signed; look abba ./abba; look facts ./facts /tmp; look loops ./loops
    look leaf ./leaf
    look python /usr/bin/python3.* -c 'import threading, time
def wait(): time.sleep(600)
threading.Thread(target=wait).start(); print("ready", flush=True)'
    prefix/bin/whyhung run --timeout 3s --out out/ending ./abba || true
"#;

const CLUSTER: &str = r#"
    mount -t tmpfs none /sys/fs/cgroup
    for name in freezer memory cpuset devices cpuacct; do
        mkdir /sys/fs/cgroup/$name; mount -t cgroup -o $name none /sys/fs/cgroup/$name
    done
    mkdir -p /etc/slurm /etc/whyhung /run/munge /var/spool/slurmd /dev/shm; ln -s /run /var/run; hostname node1
    printf '%s\n' root:x:0:0::/:/bin/sh user:x:1000:1000::/work/out:/bin/sh >/etc/passwd
    printf '%s\n' root:x:0: user:x:1000: >/etc/group
    ip addr add 10.213.0.1/32 dev lo; echo 10.213.0.1 node1 >/etc/hosts
    printf '%s\n' ClusterName=lab SlurmctldHost=node1 StateSaveLocation=/var/spool SlurmdSpoolDir=/var/spool/slurmd \
        SlurmdLogFile=/work/out/slurmd.log SlurmctldLogFile=/work/out/slurmctld.log MailProg=/bin/true \
        ProctrackType=proctrack/cgroup TaskPlugin=task/cgroup \
        SelectType=select/cons_tres SelectTypeParameters=CR_CPU_Memory DefMemPerCPU=256 SlurmdParameters=config_overrides \
        Prolog=/work/prefix/sbin/whyhung-prolog Epilog=/work/prefix/sbin/whyhung-epilog MessageTimeout=30 \
        'NodeName=node1 CPUs=4 RealMemory=1500' 'PartitionName=lab Nodes=ALL Default=YES' >/etc/slurm/slurm.conf
    printf '%s\n' CgroupPlugin=cgroup/v1 ConstrainRAMSpace=yes >/etc/slurm/cgroup.conf
    echo optional /work/prefix/lib/whyhung/spank_whyhung.so >/etc/slurm/plugstack.conf
    echo 'max_hold: 4s' >/etc/whyhung/config.yaml
    head -c 128 /dev/urandom >/run/munge/key; chmod 600 /run/munge/key; chmod 755 /work; chown user out
    munged --force --key-file=/run/munge/key --log-file=/run/munge/log --seed-file=/run/munge/seed
    for path in /usr/sbin/*-wlm; do ln -s $path ${path%-wlm} || true; done
    slurmctld -c -i; slurmd
    cd out
    hang() { su user -c 'sbatch --wrap "srun /work/abba"'; until grep -qs ready slurm-$1.out; do sleep 1; done; }
    ended() { while [ -n "$(squeue -h)" ]; do sleep 1; done; }
    hang 1; scontrol update JobId=1 EndTime=now+10; ended
    hang 2; scancel 2; ended
    su user -c 'sbatch --wrap "srun echo fine"'; ended
    sinfo -ho %t >node
"#;

/// The script finds whyhung installed in `prefix`.
fn run_in_guest(directory: &Path, script: &str, packages: &[&str]) {
    // Under the build's lock, since guests share their downloads.
    build("aarch64", |_| {
        let mut run = Command::new("sh");
        run.args(["-c", r#"scripts/install "$1/prefix" && tests/labs/arm-run "$@""#, "-"]).current_dir(checkout());
        run.arg(directory).arg(script).args(packages).env("CARGO_BUILD_TARGET", "aarch64-unknown-linux-gnu");
        run.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
        run
    });
}

#[test]
#[ignore = "it builds the whole workspace once more, for another architecture"]
fn the_gate_holds_slurms_kill_on_aarch64() {
    let directory = scratch();
    shell(directory.path(), "aarch64-linux-gnu-gcc -O2 -g -pthread -o abba $WORKLOADS/abba.c");
    let packages = ["munge", "slurmd", "slurmctld", "slurm-client", "slurm-wlm-basic-plugins"];
    run_in_guest(directory.path(), CLUSTER, &packages);
    let out = directory.path().join("out");
    // Only the gate sees a cancel.
    for (job, trigger) in [(1, Trigger::Timeout), (2, Trigger::Cancel)] {
        let snapshot = snapshot_in(&out.join(format!("whyhung-{job}")));
        assert_eq!(snapshot.trigger, trigger);
        snapshot.assert_calls(&snapshot.process("abba").threads[1], &["pthread_mutex_lock", "update_index"]);
        assert!(shell(&out, &format!("cat slurm-{job}.out")).contains("deadlock"));
    }
    assert_eq!(shell(&out, "cat slurm-3.out node; echo whyhung-*"), "fine\nidle\nwhyhung-1 whyhung-2\n");
}

#[test]
#[ignore = "it builds the whole workspace once more, for another architecture"]
fn stacks_and_waits_are_read_on_aarch64() {
    let directory = scratch();
    shell(
        directory.path(),
        "cc='aarch64-linux-gnu-gcc -w -O2 -g -pthread'
         for name in odd_frames abba facts loops; do $cc -o $name $WORKLOADS/$name.c; done
         $cc -mbranch-protection=standard -o signed $WORKLOADS/odd_frames.c
         echo 'FRAME int between() { return syscall(SYS_ppoll, 0, 0, 0, 0) + 1; } int main() { say_ready(); return between() + 1; }' |
             $cc -include $WORKLOADS/common.h -include sys/syscall.h -o leaf -x c -",
    );
    let python = shell("/".as_ref(), "readlink /usr/bin/python3").trim().to_owned();
    run_in_guest(directory.path(), CAPTURES, &[&format!("{python}-minimal")]);
    let report = |name: &str| snapshot_in(&directory.path().join("out").join(name));

    for snapshot in [report("odd"), report("signed")] {
        for shape in ["handler", "segv", "nullcall", "altstack", "alloca", "realign", "bigframe", "vdso"] {
            let thread = snapshot.thread(shape);
            snapshot.assert_calls(thread, &[&format!("body_{shape}"), &format!("entry_{shape}")]);
            assert!(matches!(last(thread).stack_end, StackEnd::Complete | StackEnd::Guessed), "{shape}");
        }
        assert_eq!(snapshot.frame(snapshot.thread("segv"), SIGNAL_FRAME).signal, Some(libc::SIGSEGV));
        assert_eq!(snapshot.frame(snapshot.thread("segv"), "bad_store").line, Some(10));
    }
    for name in ["abba", "ending"] {
        let snapshot = report(name);
        let threads = &snapshot.process("abba").threads;
        snapshot.assert_calls(&threads[1], &["pthread_mutex_lock", "update_index"]);
        assert_eq!(
            (last(&threads[1]).stack_end, last(&threads[1]).syscall.as_deref()),
            (StackEnd::Complete, Some("futex"))
        );
        assert!(matches!(threads[1].wait, Some(Wait::Mutex { owner, .. }) if owner == threads[2].tid), "{threads:?}");
    }
    let facts = report("facts");
    for thread in &facts.process("facts").threads[1..] {
        assert!(
            thread.wait.is_some() && matches!(last(thread).stack_end, StackEnd::Complete | StackEnd::Guessed),
            "{thread:?}"
        );
    }
    // The return address of a function that calls nothing is in a register that only a stop shows. The frame that it
    // leads to is found if a direct call made it, and has no name otherwise.
    let (leaf, flock) = (report("leaf"), facts.thread("flock"));
    assert_eq!(leaf.functions_in(last(leaf.thread("leaf")))[..3], ["syscall", "between", "main"]);
    assert_eq!((facts.functions_in(last(flock)).len(), last(flock).stack_end), (4, StackEnd::Guessed));
    let loops = report("loops");
    // These threads spin, so their registers come from perf.
    for name in ["stuck", "in_register", "on_stack"] {
        let sample = last(loops.thread(name));
        assert_eq!((sample.state, sample.stack_end), (Some(State::Running), StackEnd::Complete), "{name}");
        loops.assert_calls(loops.thread(name), &["exchange", name]);
    }
    let unchanged = |name| last(loops.thread(name)).unchanged_frames.unwrap();
    assert_eq!([unchanged("in_register") + 1, unchanged("on_stack") + 1], [unchanged("stuck"); 2]);
    let python = report("python");
    python.assert_calls(&python.processes[0].threads[1], &["clock_nanosleep", "wait"]);
}
