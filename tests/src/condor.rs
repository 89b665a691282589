//! A throwaway pool of real HTCondor daemons with whyhung installed, driven as its users would drive it.

use crate::slurm::{namespace_init, report_in};
use crate::{build, checkout, output_of, scratch, wait_for, wait_until};
use serde_json::Value;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

pub const USER: u32 = 61001;
pub const PROXY: &str = "+WantIOProxy = true";
pub const COMPLETED: u64 = 4;
pub const HELD: u64 = 5;

#[derive(Clone, Copy, Default)]
pub struct Setup<'a> {
    /// The daemons run as the job's user, as in a glidein.
    pub unprivileged: bool,
    /// Leaves out whyhung's two configuration files.
    pub bare: bool,
    pub settings: &'a str,
    /// More configuration, read before whyhung's.
    pub conf: &'a str,
}

pub struct Pool {
    lab: Child,
    init: u32,
    root: tempfile::TempDir,
}

/// `$CONDOR_PREFIX`, or else Debian's daemons, unpacked on first use.
fn daemons() -> &'static Path {
    static DAEMONS: LazyLock<PathBuf> = LazyLock::new(|| {
        std::env::var_os("CONDOR_PREFIX").map(PathBuf::from).unwrap_or_else(|| {
            let unpack = |place: &Path| {
                let mut command = Command::new(checkout().join("tests/labs/condor-lab-prefix"));
                command.arg(place);
                command
            };
            build("htcondor", unpack).join("usr")
        })
    });
    &DAEMONS
}

pub fn wrapper() -> PathBuf {
    crate::prefix().join("libexec/whyhung/condor-wrapper")
}

/// The configuration that installs whyhung.
pub fn installation() -> String {
    let share = crate::prefix().join("share/whyhung/condor");
    format!("include : {0}/execute.conf\ninclude : {0}/submit.conf\n", share.display())
}

impl Pool {
    pub fn start(setup: &Setup<'_>) -> Self {
        let root = scratch();
        let (conf, ours) = (root.path().join("conf"), if setup.bare { String::new() } else { installation() });
        fs::write(&conf, format!("{}\n{ours}", setup.conf)).unwrap();
        let mut command = Command::new(checkout().join("tests/labs/condor-lab"));
        command.arg("--conf").arg(conf).args(setup.unprivileged.then_some("--unprivileged"));
        // The pool ends when this command's input does, so it cannot outlive the test.
        command.args(["--", "sh", "-c", "echo up; read -r _"]).current_dir("/");
        command.env("LAB_DIR", root.path().join("lab")).env("CONDOR_PREFIX", daemons());
        let mut lab = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut said = String::new();
        BufReader::new(lab.stdout.take().unwrap()).read_line(&mut said).unwrap();
        assert_eq!(said, "up\n", "the pool did not start");
        let pool = Self { init: namespace_init(lab.id()).expect("the lab has a first process"), lab, root };
        fs::write(pool.lab_dir().join("etc/whyhung/config.yaml"), setup.settings).unwrap();
        pool
    }

    /// The pool sees it as `/run/lab`.
    pub fn lab_dir(&self) -> PathBuf {
        self.root.path().join("lab")
    }

    /// Where jobs are submitted from.
    pub fn home(&self) -> PathBuf {
        self.lab_dir().join("submit")
    }

    pub fn command(&self, entry: &[&str], script: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--all", "--target", &self.init.to_string()]).args(entry);
        command.args(["bash", "-c", &format!("cd /run/lab/submit; {script}")]).env_clear().stdin(Stdio::null());
        let (daemons, ours) = (daemons().display(), crate::prefix().display());
        command.env("PATH", format!("/run/lab/bin:{daemons}/bin:{daemons}/sbin:{ours}/bin:/usr/sbin:/usr/bin"));
        command.env("CONDOR_CONFIG", "/run/lab/condor_config");
        command
    }

    pub fn as_root(&self, script: &str) -> String {
        output_of(&mut self.command(&[], script))
    }

    pub fn as_user(&self, script: &str) -> String {
        output_of(&mut self.command(&["as-user"], script))
    }

    /// Writes a program into the submit directory.
    pub fn program(&self, name: &str, text: &str) {
        fs::write(self.home().join(name), text).unwrap();
        fs::set_permissions(self.home().join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Submits `count` jobs that have no shared filesystem unless `lines` say so, and returns their ids.
    pub fn submit_many(&self, count: usize, executable: &str, lines: &[&str]) -> Vec<String> {
        let description = format!(
            "executable = {executable}\nshould_transfer_files = YES\noutput = $(Cluster).$(Process).out\n\
             error = $(Cluster).$(Process).err\nlog = $(Cluster).log\n{}\nqueue {count}",
            lines.join("\n")
        );
        let said = self.as_user(&format!("condor_submit -terse <<'END'\n{description}\nEND"));
        let cluster = said.split('.').next().unwrap();
        (0..count).map(|process| format!("{cluster}.{process}")).collect()
    }

    pub fn submit(&self, executable: &str, lines: &[&str]) -> String {
        self.submit_many(1, executable, lines).remove(0)
    }

    /// The job's ad, from the queue or the history.
    pub fn ad(&self, job: &str) -> Value {
        wait_for(&format!("the ad of job {job}"), 60, || {
            let read =
                |tool| serde_json::from_str::<Vec<Value>>(&self.as_root(&format!("{tool} -json {job}"))).ok()?.pop();
            read("condor_q").or_else(|| read("condor_history -limit 1"))
        })
    }

    pub fn await_ad(&self, job: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        // The schedd marks a job completed a moment before it records where the job ran.
        let is_settled = |ad: &Value| ad["JobStatus"] != COMPLETED || ad["RemoteHost"].is_null();
        wait_for(&format!("{what} for job {job}"), 150, || Some(self.ad(job)).filter(is_settled).filter(&holds))
    }

    /// Waits until the job has left its machine, held or for good.
    pub fn await_end(&self, job: &str) -> Value {
        self.await_ad(job, "the end", |ad| ad["JobStatus"].as_u64() > Some(2) && ad["RemoteHost"].is_null())
    }

    /// Waits until `count` jobs on the machine have said `ready`.
    pub fn await_ready(&self, count: usize) {
        let outputs = "cat /run/lab/execute/*/{,scratch/}_condor_stdout 2>/dev/null; true";
        wait_until(&format!("{count} ready jobs"), 150, || self.as_root(outputs).matches("ready").count() >= count);
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.home().join(name)).unwrap_or_default()
    }

    /// Waits for the report in `home()/whyhung-NAME`.
    pub fn report(&self, name: &str) -> Value {
        report_in(&self.home().join(format!("whyhung-{name}")))
    }

    /// The names in the submit directory that are ours, in order.
    pub fn our_files(&self) -> Vec<String> {
        self.as_root("ls -A").lines().filter(|name| name.contains("whyhung")).map(String::from).collect()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = "condor_q -all -af:j JobStatus HoldReason ChirpWhyhungSummary ChirpWhyhungRequeue ChirpWhyhungReport; \
                ls -A; tail -n 8 ../log/ShadowLog whyhung-*/report.txt *.err | head -n 120";
            let said = self.command(&[], script).output().map(|output| output.stdout).unwrap_or_default();
            eprintln!("{}", String::from_utf8_lossy(&said));
        }
        drop(self.lab.stdin.take());
        let _ = self.lab.wait();
    }
}

/// Makes two tests of a function that takes a [`Setup`]: one on a root-run pool and one on an unprivileged pool.
#[macro_export]
macro_rules! on_both_pools {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn root_run() {
                $crate::needs_root!();
                super::$name($crate::condor::Setup::default());
            }

            #[test]
            fn unprivileged() {
                $crate::needs_root!();
                super::$name($crate::condor::Setup { unprivileged: true, ..Default::default() });
            }
        }
    )*};
}
