//! Trouble inside the kernel: filesystems, drivers, locks and lock-ups.

use super::phrases::by_place;
use super::{Finding, MINUTE_MS, PATIENCE_MS, nodes_of};
use crate::activity::Activity;
use crate::cohort::Cohort;
use crate::merge::Merged;
use crate::surroundings::Event;
use crate::words::{count, list, span};
use crate::{Class, Confidence, Fault};
use std::collections::BTreeSet;
use whyhung_snapshot::{KernelEventKind as Kind, Trigger};

/// Local disks are slow at times. A wait for one is taken for work until it has lasted this long.
pub const DISK_PATIENCE_MS: u64 = 30_000;

/// A live node's log goes back to the job's start, and most lock-ups pass. One that has passed is only evidence.
pub fn soft_lockup<'a>(job: &'a Merged<'a>) -> Option<Finding<'a>> {
    let Event { event, node, .. } = events(job, Kind::SoftLockup).rfind(|event| event.in_kernel || job.pasted())?;
    let suspects = job.all(|cohort| cohort.pid == event.pid && cohort.nodes.contains(node));
    if suspects.iter().any(|cohort| cohort.activity() == Activity::GpuDriver) {
        return None;
    }
    let who = format!("{} (process {})", event.process.as_deref().unwrap_or("a task"), event.pid.unwrap_or(0));
    let doing = suspects.first().map(|cohort| match file_read(job, cohort) {
        Some((file, function)) => format!(" while it read {file}, in {function}"),
        None => job.in_place(cohort),
    });
    Some(Finding {
        class: Class::SoftLockup,
        fault: Fault::Node,
        confidence: if job.pasted() { Confidence::High } else { Confidence::Medium },
        summary: format!(
            "A CPU{} locked up in the kernel, running {who}{}.",
            job.on_nodes(&[*node]),
            doing.unwrap_or_default()
        ),
        evidence: suspects.first().map(|cohort| cohort.facts.clone()).unwrap_or_default(),
        nodes: vec![*node],
        suspects,
        ..Finding::default()
    })
}

/// The kernel file that the thread was reading, and the function that tells.
fn file_read<'a>(job: &'a Merged, cohort: &Cohort) -> Option<(&'a str, &'a str)> {
    let mut names = job.table.frames(cohort.stack).filter_map(|frame| frame.name.as_deref());
    names.find_map(|name| Some((job.table.knowledge.file_read_by(name)?, name)))
}

pub fn stuck_in_kernel<'a>(job: &'a Merged<'a>) -> Option<Finding<'a>> {
    let cannot_end = |cohort: &Cohort| cohort.traits().exiting && job.surroundings.trigger == Trigger::StuckKill;
    let working = job.anything_works();
    let stuck = job.all(|cohort| {
        let patience_ms = match cohort.activity() {
            Activity::Disk => DISK_PATIENCE_MS,
            Activity::CoreDump => 0,
            Activity::KernelSpin | Activity::GpuDriver => PATIENCE_MS,
            Activity::Reclaim => 1000,
            _ if working => PATIENCE_MS,
            _ => 0,
        };
        let held = cohort.is_still() && cohort.longest_ms >= patience_ms || cohort.activity() == Activity::CoreDump;
        cohort.activity().is_in_kernel() && (held || job.pasted() || cannot_end(cohort))
    });
    let activity = stuck.iter().map(|cohort| cohort.activity()).max()?;
    let (suspects, others): (Vec<&Cohort>, Vec<&Cohort>) =
        stuck.into_iter().partition(|cohort| cohort.activity() == activity);
    // Text shows tasks that were merely passing through the kernel, too.
    let elsewhere = |cohort: &Cohort| (Activity::Sleep..Activity::Disk).contains(&cohort.activity());
    if activity == Activity::Disk && job.pasted() && (job.cohorts.iter().any(elsewhere) || from_the_log(job).is_some())
    {
        return None;
    }
    let first = *suspects
        .iter()
        .max_by_key(|cohort| (cohort.situation.mount.is_some(), cohort.longest_ms, cohort.processes))?;
    let mount = suspects.iter().find_map(|cohort| {
        cohort.situation.mount.clone().filter(|_| activity >= Activity::NetworkFs || activity == Activity::Disk)
    });
    let owner =
        job.table.frame(first.stack, |reading| reading.kernel_call).and_then(|frame| frame.meaning.library.as_deref());
    let storage =
        |kind: &str| format!("on {kind}{}", mount.as_ref().map(|mount| format!(" at {mount}")).unwrap_or_default());
    let (class, fault, state) = match activity {
        Activity::CoreDump => (Class::CoreDump, Fault::Job, "held up by a core dump after a crash".into()),
        Activity::Fuse => (
            Class::FuseHang,
            Fault::Filesystem,
            format!("stuck {}, whose daemon does not answer", storage("a FUSE mount")),
        ),
        Activity::NetworkFs => {
            let kind = owner.unwrap_or("a network filesystem");
            (Class::NetworkFsHang, Fault::Filesystem, format!("stuck {}, whose server does not answer", storage(kind)))
        }
        Activity::GpuDriver => {
            (Class::GpuDriverWedge, Fault::Node, format!("stuck inside {}", owner.unwrap_or("the GPU's driver")))
        }
        Activity::Oom => {
            (Class::OomKill, Fault::Job, "out of memory, and the kernel is killing a process for it".into())
        }
        Activity::Reclaim => {
            (Class::MemoryReclaimStall, Fault::Job, "stalled while the kernel tries to free memory".into())
        }
        Activity::MmapLock => {
            (Class::MmapLock, Fault::Node, "stuck on a process's address-space lock (mmap_lock)".into())
        }
        Activity::KernelSpin => (Class::SoftLockup, Fault::Node, "spinning inside the kernel".into()),
        _ => (Class::Unknown, Fault::Unknown, "blocked inside the kernel, where no signal can reach".into()),
    };
    let longest_ms = suspects.iter().map(|cohort| cohort.longest_ms).max().unwrap_or(0);
    let elapsed_ms = job.surroundings.job.elapsed_s.map_or(first.age_ms, |seconds| seconds.saturating_mul(1000));
    let confidence = match longest_ms {
        _ if class == Class::Unknown => Confidence::Low,
        MINUTE_MS.. => Confidence::High,
        _ if activity == Activity::KernelSpin && job.pasted() => Confidence::Low,
        _ if job.pasted() || activity == Activity::CoreDump || suspects.iter().any(|cohort| cannot_end(cohort)) => {
            Confidence::Medium
        }
        // A job that is ended during one slow call has not met a faulty filesystem.
        ms if ms >= PATIENCE_MS || ms >= 1000 && ms.saturating_mul(4) >= elapsed_ms => Confidence::Medium,
        _ => Confidence::Low,
    };

    let subject = job.subject(&suspects);
    let daemon = if suspects.iter().any(|cohort| cohort.traits().daemon) {
        " The scheduler's own process is among them."
    } else {
        ""
    };
    let summary = format!("{} {state}.{}", subject.is(), if subject.plural { daemon } else { "" });
    let places = by_place(&suspects);
    let mut evidence = job.each_place(&places, "wait");
    evidence.retain(|line| line.contains(" in "));
    evidence.extend(first.facts.iter().cloned());
    let measured_ms = suspects.iter().filter(|cohort| cohort.traits().measured).map(|cohort| cohort.longest_ms).max();
    evidence.extend(measured_ms.filter(|ms| *ms > 0).map(|ms| format!("The wait has lasted at least {}.", span(ms))));
    let readers: Vec<_> =
        suspects.iter().chain(&others).filter_map(|cohort| Some((*cohort, file_read(job, cohort)?.0))).collect();
    if let Some(&(_, file)) = readers.first() {
        let readers: Vec<&Cohort> = readers.iter().filter(|reader| reader.1 == file).map(|reader| reader.0).collect();
        let names = list(readers.iter().map(|cohort| &cohort.situation.name).collect::<BTreeSet<_>>(), 3);
        evidence.push(format!("Reading {file} hangs too: it has stopped {names}."));
    }
    if !job.surroundings.blocked_reads.is_empty() {
        evidence.push(format!("whyhung's own reads of {} blocked as well.", list(&job.surroundings.blocked_reads, 2)));
    }
    let waiters = job.all(|cohort| cohort.activity().call().is_some() && !cohort.is_working());
    evidence.extend(job.each_place(&by_place(&others), "also wait"));
    evidence.extend(job.each_place(&by_place(&waiters), "wait"));
    let finding = Finding {
        class,
        fault,
        confidence,
        summary,
        evidence,
        nodes: nodes_of(&suspects),
        mount,
        suspects,
        waiters,
        proved: false,
    };
    // Writing a large core file takes minutes, and ends by itself.
    Some(if matches!(activity, Activity::CoreDump | Activity::Reclaim) && !job.pasted() {
        finding.at_most(Confidence::Medium)
    } else {
        finding
    })
}

fn events<'a>(job: &'a Merged, kind: Kind) -> impl DoubleEndedIterator<Item = &'a Event> + Clone {
    job.surroundings.events.iter().filter(move |event| event.event.kind == kind)
}

/// NFS servers that stopped answering, and of which the log has no later good news.
fn silent_servers<'a>(job: &'a Merged) -> Vec<&'a str> {
    let mut silent = BTreeSet::new();
    for Event { event, node, .. } in &job.surroundings.events {
        match (event.kind, event.subject.as_deref()) {
            (Kind::NfsNotResponding, Some(server)) => silent.insert((server, node)),
            (Kind::NfsRecovered, Some(server)) => silent.remove(&(server, node)),
            _ => false,
        };
    }
    silent.into_iter().map(|(server, _)| server).collect::<BTreeSet<_>>().into_iter().collect()
}

/// The last GPU error that a program cannot have caused by itself.
pub fn gpu_error<'a>(job: &'a Merged, on: impl Fn(usize) -> bool) -> Option<&'a Event> {
    events(job, Kind::GpuXid).rfind(|event| on(event.node) && !event.event.is_programs_gpu_error())
}

/// An error that names none of the job's processes may be from a GPU that another job has.
pub fn hit_job(job: &Merged, error: &Event) -> bool {
    error.ours || job.pasted()
}

/// A pasted log with no telling stack. A live node's log is about all its jobs, and decides nothing alone.
pub fn from_the_log<'a>(job: &'a Merged<'a>) -> Option<Finding<'a>> {
    let servers = silent_servers(job);
    let subject = |event: &Event| event.event.subject.clone().unwrap_or_default();
    let (class, fault, summary) = if !job.pasted() {
        return None;
    } else if let Some(error) = gpu_error(job, |_| true) {
        (Class::GpuDriverWedge, Fault::Node, format!("The driver reported an error on GPU {}.", subject(error)))
    } else if !servers.is_empty() {
        (Class::NetworkFsHang, Fault::Filesystem, format!("The NFS server {} stopped answering.", list(servers, 3)))
    } else {
        let target = subject(events(job, Kind::LustreEviction).next_back()?);
        (
            Class::NetworkFsHang,
            Fault::Filesystem,
            format!("The node lost its connection to the Lustre target {target}."),
        )
    };
    Some(Finding { class, fault, confidence: Confidence::Medium, summary, ..Finding::default() })
}

/// What the kernel's log adds to a finding.
pub fn log_lines(job: &Merged, finding: &Finding) -> Vec<String> {
    let mut lines = Vec::new();
    let node_wide = job.pasted() || matches!(finding.fault, Fault::Node | Fault::Filesystem | Fault::Unknown);
    let servers = silent_servers(job);
    if node_wide && !servers.is_empty() {
        lines.push(format!(
            "The kernel's log has no answer from the NFS server {} since it fell silent.",
            list(servers, 3)
        ));
    }
    for kind in [Kind::SoftLockup, Kind::GpuXid, Kind::LustreEviction, Kind::Segfault, Kind::HungTask] {
        let relevant =
            events(job, kind).filter(|event| event.ours || node_wide && (job.pasted() || kind != Kind::Segfault));
        let Some(last) = relevant.clone().next_back() else { continue };
        let names: BTreeSet<&str> = relevant.clone().filter_map(|event| event.event.process.as_deref()).collect();
        lines.push(match (kind, relevant.count() as u64) {
            (Kind::Segfault, times @ 2..) => {
                format!("The kernel's log has {} of {}.", count(times, "segfault"), list(names, 3))
            }
            (Kind::HungTask, times @ 2..) => {
                format!("The kernel's log has {}: {}.", count(times, "hung-task warning"), list(names, 4))
            }
            _ => format!("The kernel's log{} says: {}", job.on_nodes(&[last.node]), last.event.line),
        });
    }
    lines
}
