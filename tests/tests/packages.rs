//! The packages, installed, upgraded and removed under running jobs. They go into a private copy of `/usr`.
//!
//! A build of them takes minutes, so these run only when asked:
//! `scripts/package && cargo test --workspace --test packages -- --ignored`.

use nix::sched::{CloneFlags, unshare};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use whyhung_tests::condor::{self, PROXY, Pool};
use whyhung_tests::slurm::{Cluster, Setup, program};
use whyhung_tests::{checkout, needs_root, output_of, scratch, wait_until};

/// The commands of a package manager.
struct Manager {
    install: &'static str,
    upgrade: &'static str,
    remove: &'static str,
}

const DEB: Manager = Manager {
    install: "dpkg --no-triggers --log /dev/null --install $PACKAGES/*.deb",
    upgrade: "dpkg --no-triggers --log /dev/null --install $PACKAGES/*.deb",
    remove: "dpkg --no-triggers --log /dev/null --purge $(dpkg-query -Wf '${Package} ' 'whyhung-slurm?*') whyhung",
};
/// This host's own libraries are not in rpm's database.
const RPM: Manager = Manager {
    install: "rpm --dbpath $PLACE/rpm --nodeps --install $PACKAGES/*.rpm",
    upgrade: "rpm --dbpath $PLACE/rpm --nodeps --upgrade --force $PACKAGES/*.rpm",
    remove: "rpm --dbpath $PLACE/rpm --erase $(rpm --dbpath $PLACE/rpm -qa)",
};

/// While it lives, this thread and its children write to copies of the system's directories.
struct System(tempfile::TempDir);

impl System {
    fn enter() -> Self {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        let system = Self(scratch());
        system.run(
            "mount --make-rprivate /; cd $PLACE; mkdir changes work; cp -a /etc /var/lib/dpkg .
            mount -t overlay -o lowerdir=/usr,upperdir=$PLACE/changes,workdir=$PLACE/work overlay /usr
            mount --bind etc /etc; mount --bind dpkg /var/lib/dpkg",
        );
        system
    }

    fn run(&self, script: &str) -> String {
        let packages =
            std::env::var_os("WHYHUNG_TEST_PACKAGES").map_or_else(|| checkout().join("target/packages"), PathBuf::from);
        output_of(Command::new("bash").args(["-ec", script]).env("PLACE", self.0.path()).env("PACKAGES", packages))
    }

    /// Fails if one of `paths` is missing for a moment.
    fn run_keeping(&self, script: &str, paths: &[&str]) {
        std::thread::scope(|scope| {
            let running = scope.spawn(|| self.run(script));
            while !running.is_finished() {
                paths.iter().for_each(|path| assert!(Path::new(path).exists(), "{path} is missing"));
            }
        });
    }
}

impl Drop for System {
    fn drop(&mut self) {
        let _ = Command::new("umount").args(["--lazy", "/usr", "/etc", "/var/lib/dpkg"]).status();
    }
}

fn under_slurm(manager: &Manager) {
    const HOOKS: [&str; 2] = ["/usr/sbin/whyhung-prolog", "/usr/sbin/whyhung-epilog"];
    let (abba, system) = (program("abba"), System::enter());
    system.run(manager.install);
    assert_eq!(system.run("find /etc -ipath '*whyhung*' | sort"), "/etc/whyhung\n/etc/whyhung/config.yaml\n");
    assert!(system.run("zcat /usr/share/man/man1/whyhung-run.1.gz").contains("timeout"));
    assert!(system.run(". /usr/share/bash-completion/completions/whyhung; complete -p whyhung").contains("_whyhung"));
    system.run("echo 'max_hold: 3s' >/etc/whyhung/config.yaml");

    let settings = fs::read_to_string(checkout().join("share/config.yaml")).unwrap();
    let cluster = Cluster::start(&Setup { prefix: Some(Path::new("/usr")), settings: &settings, ..Setup::default() });
    let waits = "echo ready; until [ -e go ]; do sleep 0.2; done; srun true";
    let healthy = cluster.run_until_ready("-N2", waits);
    let [upgraded, removed] = [(); 2].map(|()| cluster.submit("-N2 -t10", &format!("srun {abba}")));
    [&upgraded, &removed].iter().for_each(|job| cluster.await_ready(job, 2));

    system.run_keeping(manager.upgrade, &HOOKS);
    assert_eq!(system.run("cat /etc/whyhung/config.yaml"), "max_hold: 3s\n");
    cluster.time_out(&[&upgraded]);
    assert_eq!(cluster.await_end(&upgraded), "TIMEOUT");
    let report = cluster.report(&upgraded);
    assert_eq!([&report["trigger"], &report["verdict"]["class"]], ["timeout", "mutex-deadlock"]);
    assert_eq!(report["nodes"].as_array().unwrap().len(), 2);

    system.run_keeping(manager.remove, &HOOKS);
    assert!(!Path::new("/usr/bin/whyhung").exists() && !Path::new("/usr/lib/whyhung").exists());
    cluster.as_user(&format!("touch go; scancel {removed}"));
    let later = cluster.submit("-N2", "srun true");
    assert_eq!([&healthy, &removed, &later].map(|job| cluster.await_end(job)), ["COMPLETED", "CANCELLED", "COMPLETED"]);
    cluster.assert_no_node_drained();
    wait_until("our processes to end", 120, || cluster.our_processes().is_empty());

    system.run(manager.install);
    assert!(fs::read(HOOKS[0]).unwrap().starts_with(b"\x7fELF"));
}

fn under_htcondor(manager: &Manager) {
    const NAMED: [&str; 2] = ["/usr/libexec/whyhung/condor-wrapper", "/usr/share/whyhung/condor/execute.conf"];
    let (abba, system) = (program("abba"), System::enter());
    system.run(manager.install);
    let ours = format!("include : {}\ninclude : /usr/share/whyhung/condor/submit.conf", NAMED[1]);
    let conf = format!("USER_JOB_WRAPPER = /run/lab/submit/site\n{ours}");
    let pool = Pool::start(&condor::Setup { bare: true, conf: &conf, ..condor::Setup::default() });
    pool.program("site", "#!/bin/sh\nexport SITE=${SITE}wrapped\nexec \"$@\"");
    // Its starter has read the configuration, and runs the wrapper again after the checkpoint.
    let script = "[ -e state ] && exec echo $SITE\necho ready; touch state\n\
        until [ -e /run/lab/submit/go ]; do sleep 0.2; done; exit 85";
    pool.program("resumes", &format!("#!/bin/sh\n{script}"));
    let (healthy, hung) = (pool.submit("resumes", &["checkpoint_exit_code = 85"]), pool.submit(&abba, &[PROXY]));
    pool.await_ready(2);

    system.run_keeping(manager.upgrade, &NAMED);
    system.run_keeping(manager.remove, &NAMED);
    pool.as_user(&format!("touch go; condor_rm {hung}"));
    assert_eq!(pool.report(&hung)["verdict"]["class"], "mutex-deadlock");
    pool.as_root("condor_reconfig");
    for job in [healthy, pool.submit("/usr/bin/printenv", &["arguments = SITE"])] {
        assert_eq!(pool.await_end(&job)["ExitCode"], 0);
        assert_eq!(pool.read(&format!("{job}.out")).lines().last(), Some("wrapped"));
    }
}

#[test]
#[ignore = "it needs the output of scripts/package"]
fn the_deb_packages_harm_no_job() {
    needs_root!();
    under_slurm(&DEB);
    under_htcondor(&DEB);
}

#[test]
#[ignore = "it needs the output of scripts/package"]
fn the_rpm_packages_harm_no_job() {
    needs_root!();
    under_slurm(&RPM);
    under_htcondor(&RPM);
}
