//! `whyhung doctor`.

use crate::admin::Format;
use anyhow::Context;
use nix::sys::statfs::{self, statfs};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;
use whyhung_capture::{MANY_DYING, dying_cgroups, sampling_setting_for_users, try_sampling};
use whyhung_deliver::spool;
use whyhung_report::Knowledge;
use whyhung_settings::{Check, Settings, Status};
use whyhung_snapshot::text::plain;

/// Checks this host's set-up, and gives the line that fixes each problem
#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn main(args: &Args) -> anyhow::Result<ExitCode> {
    let program = std::env::current_exe()?;
    let prefix = program.ancestors().nth(2).context("cannot tell where whyhung is installed")?;
    let loaded = Settings::load();
    let mut checks = vec![settings(&loaded), frames(), yama(), sampling(), memory_cgroups()];
    let slurm = whyhung_slurm::doctor::checks(prefix, &loaded.unwrap_or_default());
    if !slurm.is_empty() {
        checks.push(spool());
    }
    checks.extend(slurm);
    checks.extend(whyhung_condor::doctor::checks(prefix));
    args.format.print(&checks, |checks| checks.iter().map(as_text).collect())?;
    Ok(if checks.iter().any(|check| check.status == Status::Problem) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn as_text(check: &Check) -> String {
    let status = match check.status {
        Status::Ok => "ok",
        Status::Warning => "warning",
        Status::Problem => "PROBLEM",
    };
    let fix = check.fix.as_ref().map(|fix| format!("         Fix: {}\n", plain(fix))).unwrap_or_default();
    format!("{status:8} {}: {}\n{fix}", check.name, plain(&check.detail))
}

fn settings(loaded: &Result<Settings, whyhung_settings::Error>) -> Check {
    let path = whyhung_settings::PATH;
    match loaded {
        Err(why) => {
            Check::problem("settings", format!("no job is watched: {why}"), format!("correct that line of {path}"))
        }
        Ok(settings) if !settings.enabled => {
            Check::warning("settings", "whyhung is switched off", format!("in {path}: enabled: true"))
        }
        Ok(_) if Path::new(path).exists() => Check::ok("settings", path),
        Ok(_) => Check::ok("settings", format!("the defaults, since there is no {path}")),
    }
}

fn frames() -> Check {
    match Knowledge::for_site() {
        Ok(_) => Check::ok("frames", "the known frames load"),
        Err(why) => Check::problem("frames", why.to_string(), "correct that line, or remove the file"),
    }
}

fn yama() -> Check {
    let fix = "kernel.yama.ptrace_scope=1 in /etc/sysctl.d/";
    match std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default().trim() {
        "" | "0" => Check::ok("Yama", "it does not restrict tracing"),
        "1" => Check::ok("Yama", "scope 1: everything works but `snap --pid` without root"),
        "2" => Check::warning("Yama", "scope 2: only Slurm jobs and root get stacks", fix),
        _ => Check::problem("Yama", "scope 3: nobody can read a stack", format!("{fix}, and reboot")),
    }
}

/// Under Slurm root takes the samples. Elsewhere the job's user does.
fn sampling() -> Check {
    const NAME: &str = "sampling";
    const FIX: &str = "kernel.perf_event_paranoid=2 in /etc/sysctl.d/; in a container, also allow perf_event_open";
    const LOSS: &str = "running threads, such as MPI ranks, get no stacks";
    match (try_sampling(), sampling_setting_for_users()) {
        (Err(why), _) if nix::unistd::geteuid().is_root() => Check::problem(NAME, format!("{LOSS}: {why}"), FIX),
        (Err(why), _) | (Ok(()), Err(why)) => Check::warning(NAME, format!("outside Slurm, {LOSS}: {why}"), FIX),
        (Ok(()), Ok(())) => Check::ok(NAME, "running threads are read without a stop"),
    }
}

fn memory_cgroups() -> Check {
    const NAME: &str = "memory cgroups";
    let roots = ["/sys/fs/cgroup/memory", "/sys/fs/cgroup"].map(Path::new);
    let Some(root) = roots.into_iter().find(|root| root.join("cgroup.procs").exists()) else {
        return Check::warning(NAME, "none is mounted, so reports have no memory figures", "mount /sys/fs/cgroup");
    };
    match dying_cgroups(root, 0) {
        Some(dying) if dying > MANY_DYING => Check::warning(
            NAME,
            format!(
                "{dying} are dying, so reading memory.stat or memory.numa_stat can lock up a CPU; reports leave it out"
            ),
            "echo 3 >/proc/sys/vm/drop_caches, or reboot",
        ),
        dying => Check::ok(NAME, dying.map_or("mounted".into(), |dying| format!("{dying} dying"))),
    }
}

fn spool() -> Check {
    const NAME: &str = "spool";
    const LUSTRE_GPFS_CEPH: [i64; 3] = [0x0bd0_0bd0, 0x4750_4653, 0x00c3_6400];
    let path = spool::PATH;
    let Some((nearest, found)) = Path::new(path).ancestors().find_map(|dir| Some((dir, dir.metadata().ok()?))) else {
        return Check::ok(NAME, path);
    };
    let elsewhere = format!("make {path} a link to a directory of root's on a local disk");
    if !found.is_dir() || found.uid() != 0 || found.mode() & 0o022 != 0 && nearest == Path::new(path) {
        return Check::problem(
            NAME,
            format!("{} is not a directory that only root can write", nearest.display()),
            format!("install -d -o root -m 700 {path}"),
        );
    }
    let Ok(disk) = statfs(nearest) else { return Check::problem(NAME, "its filesystem does not answer", elsewhere) };
    let kind = disk.filesystem_type();
    if [statfs::NFS_SUPER_MAGIC, statfs::FUSE_SUPER_MAGIC].contains(&kind) || LUSTRE_GPFS_CEPH.contains(&kind.0) {
        Check::problem(NAME, "it is on a network filesystem, which may be what hangs", elsewhere)
    } else if disk.flags().contains(nix::sys::statvfs::FsFlags::ST_RDONLY)
        || disk.blocks_free() == 0 && disk.blocks() > 0
    {
        Check::problem(NAME, "its filesystem is full or read-only", elsewhere)
    } else {
        Check::ok(NAME, path)
    }
}
