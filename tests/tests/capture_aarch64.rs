//! Capture on AArch64, cross-compiled and run in an emulated guest:
//!
//!     rustup target add aarch64-unknown-linux-gnu
//!     apt-get install gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-system-arm cpio
//!     cargo test --workspace --test capture_aarch64 -- --ignored

use std::process::Command;
use whyhung_snapshot::{SIGNAL_FRAME, StackEnd, Wait};
use whyhung_tests::live::*;
use whyhung_tests::{checkout, output_of, scratch};

const TARGET: &str = "aarch64-unknown-linux-gnu";
const SCRIPT: &str = r#"
    look() {
        name=$1; shift; "$@" >$name.out & until grep -q ready $name.out; do sleep 0.2; done; sleep 1
        ./whyhung snap --pid $! --out out/$name >/dev/null; kill -9 $!
    }
    look odd ./odd_frames; look signed ./signed; look abba ./abba; look facts ./facts /tmp; look loops ./loops
    look leaf ./leaf
    look python /usr/bin/python3.* -c 'import threading, time
def wait(): time.sleep(600)
threading.Thread(target=wait).start(); print("ready", flush=True)'
    ./whyhung run --timeout 3s --out out/ending ./abba || true
"#;

#[test]
#[ignore = "it builds the whole workspace once more, for another architecture"]
fn stacks_and_waits_are_read_on_aarch64() {
    let mut build = Command::new("cargo");
    build.args(["build", "--release", "--target", TARGET]).current_dir(checkout());
    output_of(build.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc"));
    let directory = scratch();
    let targets = std::env::var_os("CARGO_TARGET_DIR").map_or(checkout().join("target"), Into::into);
    std::fs::copy(targets.join(TARGET).join("release/whyhung"), directory.path().join("whyhung")).unwrap();
    shell(
        directory.path(),
        "cc='aarch64-linux-gnu-gcc -w -O2 -g -pthread'
         for name in odd_frames abba facts loops; do $cc -o $name $WORKLOADS/$name.c; done
         $cc -mbranch-protection=standard -o signed $WORKLOADS/odd_frames.c
         echo 'FRAME int between() { return syscall(SYS_ppoll, 0, 0, 0, 0) + 1; } int main() { say_ready(); return between() + 1; }' |
             $cc -include $WORKLOADS/common.h -include sys/syscall.h -o leaf -x c -",
    );
    let python = shell("/".as_ref(), "readlink /usr/bin/python3").trim().to_owned();
    let packages = [format!("{python}-minimal"), format!("lib{python}-minimal"), "libexpat1".into(), "zlib1g".into()];
    output_of(Command::new(checkout().join("tests/labs/arm-run")).arg(directory.path()).arg(SCRIPT).args(packages));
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
    let unchanged = |name| last(loops.thread(name)).unchanged_frames.unwrap();
    assert_eq!([unchanged("in_register") + 1, unchanged("on_stack") + 1], [unchanged("stuck"); 2]);
    let python = report("python");
    python.assert_calls(&python.processes[0].threads[1], &["clock_nanosleep", "wait"]);
}
