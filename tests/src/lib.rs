//! What the end-to-end tests share: the installed product, built workloads, and waiting.

pub mod condor;
pub mod live;
pub mod slurm;
pub mod verdicts;

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// The root of the checkout.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("tests/ is in the checkout")
}

/// A directory for this checkout's builds that every user can read, which the checkout may not be.
pub fn build_dir() -> PathBuf {
    let mut hasher = DefaultHasher::new();
    checkout().hash(&mut hasher);
    let dir = PathBuf::from(format!("/var/tmp/whyhung-tests-{}-{:x}", nix::unistd::getuid(), hasher.finish()));
    fs::create_dir_all(&dir).expect("the build directory can be made");
    dir
}

/// Runs `command` to make `build_dir()/name`, one test process at a time.
pub fn build(name: &str, command: impl FnOnce(&Path) -> Command) -> PathBuf {
    let lock = File::create(build_dir().join(format!("{name}.lock"))).expect("the lock can be made");
    lock.lock().expect("the lock can be taken");
    let target = build_dir().join(name);
    output_of(&mut command(&target));
    target
}

/// The installed product: `$WHYHUNG_TEST_PREFIX`, or else a fresh build of this checkout.
pub fn prefix() -> &'static Path {
    static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
        std::env::var_os("WHYHUNG_TEST_PREFIX").map(PathBuf::from).unwrap_or_else(|| {
            build("prefix", |prefix| {
                let mut install = Command::new(checkout().join("scripts/install"));
                install.arg(prefix);
                install
            })
        })
    });
    &PREFIX
}

pub fn whyhung() -> Command {
    Command::new(prefix().join("bin/whyhung"))
}

/// Builds `tests/workloads/DIRECTORY/PROGRAM`, named as `abba` or `stuck/victim`, and returns its path.
pub fn workload(name: &str) -> PathBuf {
    let directory = Path::new(name).parent().expect("a workload has a name");
    let out = build("workloads", |out| {
        let mut make = Command::new("make");
        make.arg("-C").arg(checkout().join("tests/workloads").join(directory));
        make.arg(format!("OUT={}", out.join(directory).components().as_path().display())).arg(out.join(name));
        make
    });
    out.join(name)
}

/// A temporary directory that any user may write.
pub fn scratch() -> tempfile::TempDir {
    let dir = tempfile::Builder::new().prefix("whyhung-test.").tempdir().expect("a temporary directory");
    fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o1777)).expect("the directory is ours");
    dir
}

/// The standard output of a command that must succeed.
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}

/// Polls until `probe` gives a value, and fails the test after `seconds`.
#[track_caller]
pub fn wait_for<T>(what: &str, seconds: u64, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    let mut pause = Duration::from_millis(5);
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "waited {seconds} s for {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(200));
    }
}

#[track_caller]
pub fn wait_until(what: &str, seconds: u64, mut holds: impl FnMut() -> bool) {
    wait_for(what, seconds, || holds().then_some(()));
}

/// Says why a test cannot run here. In CI that is a failure.
pub fn skip(reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "CI must not skip a test: {reason}");
    // Written directly, since the test runner hides what a passing test prints.
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", std::thread::current().name().unwrap_or("test"));
}

/// Leaves the test, as skipped, unless it runs as root.
#[macro_export]
macro_rules! needs_root {
    () => {
        if !nix::unistd::geteuid().is_root() {
            return $crate::skip("it needs root");
        }
    };
}
