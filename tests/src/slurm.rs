//! A throwaway cluster of real Slurm daemons with whyhung installed, driven as its users would drive it.

use crate::{checkout, output_of, wait_for, wait_until, workload};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

pub const USER: u32 = 54321;
/// Makes waiting ranks share two cores, and keeps Open MPI to the transports that work between namespaces.
pub const MPI: &str = "export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_hwloc_base_binding_policy=none";

#[derive(Default)]
pub struct Setup<'a> {
    /// Two unless it says otherwise.
    pub nodes: Option<u32>,
    pub settings: &'a str,
    /// More lines for slurm.conf.
    pub conf: &'a str,
    /// Mounts [`Cluster::mount`] through `stallfs` with these options.
    pub stallfs: Option<&'a [&'a str]>,
    /// Installed somewhere else than [`crate::prefix`].
    pub prefix: Option<&'a Path>,
    /// Keeps the daemons on one CPU.
    pub pinned: bool,
}

pub struct Cluster {
    lab: Child,
    init: u32,
    prefix: PathBuf,
    root: tempfile::TempDir,
    syslog: Arc<Mutex<String>>,
}

impl Cluster {
    pub fn start(setup: &Setup<'_>) -> Self {
        // Not in /tmp, which a job may have a private one of.
        let root = tempfile::Builder::new().prefix("whyhung-test.").tempdir_in("/var/tmp").unwrap();
        let prefix = setup.prefix.unwrap_or_else(|| crate::prefix()).to_owned();
        let (dir, place) = (root.path(), prefix.display());
        fs::set_permissions(dir, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        fs::write(dir.join("plugstack"), format!("optional {place}/lib/whyhung/spank_whyhung.so\n")).unwrap();
        let hooks = [("Prolog=", "prolog"), ("Epilog=", "epilog"), ("UnkillableStepProgram=", "unkillable")];
        let hooks = hooks.iter().filter(|(key, _)| !setup.conf.contains(key));
        let hooks: String = hooks.map(|(key, program)| format!("{key}{place}/sbin/whyhung-{program}\n")).collect();
        fs::write(dir.join("conf"), format!("{hooks}{}\n", setup.conf)).unwrap();

        let mut command = Command::new("env");
        if setup.pinned {
            command.args(["taskset", "--cpu-list", &nix::sched::sched_getcpu().unwrap().to_string()]);
        }
        if let Some(options) = setup.stallfs {
            fs::create_dir(dir.join("mount")).unwrap();
            fs::set_permissions(dir.join("mount"), std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
            command.arg(workload("stuck/stallfs")).args(options).arg(dir.join("mount")).arg("--");
        }
        command.arg(checkout().join("tests/labs/slurm-lab")).args(["--nodes", &setup.nodes.unwrap_or(2).to_string()]);
        command.arg("--plugstack").arg(dir.join("plugstack")).arg("--conf").arg(dir.join("conf"));
        // The cluster ends when this command's input does, so it cannot outlive the test.
        command.args(["--", "sh", "-c", "echo up; read -r _"]).env("LAB_DIR", dir.join("lab")).current_dir("/");
        let mut lab = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut said = String::new();
        BufReader::new(lab.stdout.take().unwrap()).read_line(&mut said).unwrap();
        assert_eq!(said, "up\n", "the cluster did not start");

        let (socket, syslog) = (log_socket(&dir.join("lab/syslog")), Arc::new(Mutex::new(String::new())));
        let lines = Arc::clone(&syslog);
        std::thread::spawn(move || {
            let mut line = [0; 8192];
            while let Ok(length) = socket.recv(&mut line) {
                *lines.lock().unwrap() += &format!("{}\n", String::from_utf8_lossy(&line[..length]));
            }
        });
        let cluster =
            Self { init: namespace_init(lab.id()).expect("the lab has a first process"), lab, prefix, root, syslog };
        cluster.set(setup.settings);
        cluster
    }

    pub fn set(&self, settings: &str) {
        fs::write(self.lab_dir().join("etc/whyhung/config.yaml"), settings).unwrap();
    }

    pub fn lab_dir(&self) -> PathBuf {
        self.root.path().join("lab")
    }

    /// Where jobs are submitted from.
    pub fn home(&self) -> PathBuf {
        self.lab_dir().join("home")
    }

    /// The test sees what is behind the mount, so it never stalls itself.
    pub fn mount(&self) -> PathBuf {
        self.root.path().join("mount")
    }

    pub fn end_stall(&self) {
        kill(Pid::from_raw(self.lab.id() as i32), Signal::SIGUSR1).unwrap();
    }

    /// A shell command on the controller's host, after `entry`.
    pub fn command(&self, entry: &[&str], script: &str) -> Command {
        let lab = self.lab_dir();
        let mut command = Command::new("nsenter");
        command
            .args(["--all", "--target", &self.init.to_string()])
            .args(entry)
            .args(["bash", "-c", script])
            .env_clear();
        command.env("LAB_DIR", &lab).env("SLURM_CONF", lab.join("etc/slurm.conf")).stdin(Stdio::null());
        command.env("PATH", format!("{}/bin:{}/bin:/usr/sbin:/usr/bin", lab.display(), self.prefix.display()));
        command
    }

    pub fn as_root(&self, script: &str) -> String {
        output_of(&mut self.command(&[], script))
    }

    pub fn as_user(&self, script: &str) -> String {
        output_of(&mut self.command(&["lab-user"], script))
    }

    pub fn on_node(&self, node: &str, script: &str) -> String {
        output_of(&mut self.command(&["lab-node", node], script))
    }

    /// Returns the job's id.
    pub fn submit(&self, options: &str, script: &str) -> String {
        self.as_user(&format!("sbatch --parsable {options} <<'END'\n#!/bin/bash\n{MPI}\n{script}\nEND"))
            .trim()
            .to_owned()
    }

    /// Submits a job and waits until its output says `ready`.
    pub fn run_until_ready(&self, options: &str, script: &str) -> String {
        let job = self.submit(options, script);
        self.await_output(&job, "ready");
        job
    }

    pub fn output(&self, job: &str) -> String {
        fs::read_to_string(self.home().join(format!("slurm-{job}.out"))).unwrap_or_default()
    }

    pub fn await_output(&self, job: &str, text: &str) {
        wait_until(&format!("{text:?} in the output of job {job}"), 100, || self.output(job).contains(text));
    }

    /// Waits until `count` of the job's tasks have said `ready`.
    pub fn await_ready(&self, job: &str, count: usize) {
        wait_until(&format!("{count} tasks of job {job}"), 100, || {
            self.output(job).matches("ready\n").count() == count
        });
    }

    /// One field of `scontrol show job`.
    pub fn field(&self, job: &str, key: &str) -> String {
        let record = self.as_root(&format!("SLURM_TIME_FORMAT=%s scontrol show job {job}"));
        record
            .split_whitespace()
            .find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
            .unwrap_or_default()
            .to_owned()
    }

    /// Brings the jobs' time limits forward to now. The controller notices within 30 s.
    pub fn time_out(&self, jobs: &[impl AsRef<str>]) {
        self.as_root(&jobs.iter().map(|job| format!("lab-timeout {}\n", job.as_ref())).collect::<String>());
    }

    /// Waits until the job has left its nodes, and returns its state.
    pub fn await_end(&self, job: &str) -> String {
        let ended = |state: &String| !["RUNNING", "COMPLETING", "CONFIGURING"].contains(&state.as_str());
        wait_for(&format!("the end of job {job}"), 150, || {
            Some(self.field(job, "JobState"))
                .filter(ended)
                .filter(|state| state != "PENDING" || self.field(job, "Restarts") != "0")
        })
    }

    /// Waits for the report in `home()/whyhung-NAME`.
    pub fn report(&self, name: &str) -> Value {
        report_in(&self.home().join(format!("whyhung-{name}")))
    }

    pub fn has_report(&self, name: &str) -> bool {
        self.home().join(format!("whyhung-{name}")).exists()
    }

    pub fn syslog(&self) -> String {
        self.syslog.lock().unwrap().clone()
    }

    /// Waits for a line that has every one of `parts`.
    pub fn await_syslog(&self, parts: &[&str]) -> String {
        let find =
            || self.syslog().lines().find(|line| parts.iter().all(|part| line.contains(part))).map(str::to_owned);
        wait_for(&format!("{parts:?} in syslog"), 120, find)
    }

    pub fn slurmd_log(&self, node: &str) -> String {
        fs::read_to_string(self.lab_dir().join(format!("log/{node}.log"))).unwrap_or_default()
    }

    pub fn spool(&self, node: &str) -> PathBuf {
        self.lab_dir().join(format!("var/{node}/whyhung"))
    }

    /// The job's entries in a node's spool.
    pub fn spooled(&self, node: &str, job: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.spool(node).join(USER.to_string())).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(&format!("{job}@")))
            .map(|entry| entry.path())
            .collect()
    }

    /// Our own live processes in the cluster, by their ids in there.
    pub fn our_processes(&self) -> Vec<u32> {
        let listing = self
            .as_root("grep -ls '^whyhung' /proc/[0-9]*/comm | sed 's/comm$/status/' | xargs -r grep -Ls zombie; true");
        listing.lines().filter_map(|path| path.split('/').nth(2)?.parse().ok()).collect()
    }

    pub fn kill_watcher(&self, job: &str, node: &str) {
        for pid in self.our_processes() {
            self.as_root(&format!("! ls -l /proc/{pid}/fd | grep -q /{job}@{node}/ || kill -KILL {pid}"));
        }
    }

    /// Waits until no process, runtime file or job cgroup is left.
    pub fn await_clean(&self) {
        wait_until("our processes to end", 60, || self.our_processes().is_empty());
        wait_until("the runtime directories to go", 30, || {
            self.as_root("ls -d /run/whyhung/[0-9]* 2>/dev/null; true").is_empty()
        });
        // Slurm 24.11 now and then drops its privileges while it tidies up, with or without a plugin.
        let slurm_left = |job: &str| {
            self.as_root("cat $LAB_DIR/log/node*.log").contains(&format!("[{job}.extern] error: Unable to move pid"))
        };
        wait_until("the jobs' cgroups to go", 30, || {
            let left = self.as_root(r"find /sys/fs/cgroup -name 'job_*' -printf '%f\n'");
            left.lines().all(|name| slurm_left(name.trim_start_matches("job_")))
        });
    }

    pub fn assert_no_node_drained(&self) {
        assert_eq!(self.as_root("sinfo --noheader --list-reasons"), "");
    }
}

/// With the queue that systemd gives a log. The kernel's own 10 lines overflow whenever the test is short of CPU.
fn log_socket(path: &Path) -> UnixDatagram {
    let bind = || {
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
        fs::write("/proc/sys/net/unix/max_dgram_qlen", "512").unwrap();
        let socket = UnixDatagram::bind(path).unwrap();
        fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o666)).unwrap();
        socket
    };
    std::thread::scope(|scope| scope.spawn(bind).join().unwrap())
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let mut tails = Command::new("sh");
            tails.args([
                "-c",
                "tail -n 12 log/node?.log log/slurmctld.log home/*.out home/whyhung-*/report.txt | head -n 250",
            ]);
            let tails = tails.current_dir(self.lab_dir()).output().map(|output| output.stdout).unwrap_or_default();
            eprintln!("==> syslog <==\n{}\n{}", self.syslog(), String::from_utf8_lossy(&tails));
        }
        if self.mount().exists() {
            self.end_stall();
        }
        drop(self.lab.stdin.take());
        let _ = self.lab.wait();
    }
}

/// The path of a workload, for a script.
pub fn program(name: &str) -> String {
    workload(name).display().to_string()
}

pub fn report_in(dir: &Path) -> Value {
    wait_until(&format!("a report in {}", dir.display()), 120, || dir.join("report.txt").exists());
    serde_yaml::from_str(&fs::read_to_string(dir.join("report.yaml")).unwrap()).unwrap()
}

/// The report's groups that have a frame of this function, under any prefix such as `PMPI_`.
pub fn groups_in<'a>(report: &'a Value, function: &str) -> Vec<&'a Value> {
    let has = |group: &&Value| {
        group["frames"].as_array().unwrap().iter().any(|frame| frame["function"].as_str().unwrap().ends_with(function))
    };
    report["groups"].as_array().unwrap().iter().filter(has).collect()
}

pub fn threads_in(report: &Value, function: &str) -> u64 {
    groups_in(report, function).iter().map(|group| group["threads"].as_u64().unwrap()).sum()
}

/// In order, and each once.
pub fn ranks_in(report: &Value, function: &str) -> Vec<u32> {
    let ranges = groups_in(report, function)
        .into_iter()
        .flat_map(|group| group["ranks"].as_str().unwrap().split_terminator(','));
    let ranks = ranges
        .map(|range| range.split_once('-').unwrap_or((range, range)))
        .flat_map(|(first, last)| first.parse().unwrap()..=last.parse().unwrap());
    ranks.collect::<std::collections::BTreeSet<u32>>().into_iter().collect()
}

/// The first descendant that is process 1 of a namespace of its own.
pub(crate) fn namespace_init(pid: u32) -> Option<u32> {
    let namespace = |pid: &str| fs::read_link(format!("/proc/{pid}/ns/pid")).ok();
    if namespace(&pid.to_string())? != namespace("self")? {
        return Some(pid);
    }
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).ok()?;
    children.split_whitespace().find_map(|child| namespace_init(child.parse().ok()?))
}
