//! The kernel's log since the job began, less what concerns other users.

use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use whyhung_paste::kernel_record;
use whyhung_snapshot::{KernelEvent, KernelEventKind, Snapshot};

const MOST_EVENTS: usize = 200;

/// A place in the log. Records are told apart by number, since the log's clock drifts from every other.
pub struct Cursor(File);

impl Cursor {
    fn at_start() -> io::Result<Self> {
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg").map(Self)
    }

    /// It reads nothing, so a healthy job does not pay for the log's length.
    pub fn at_end() -> io::Result<Self> {
        let mut cursor = Self::at_start()?;
        cursor.0.seek(SeekFrom::End(0))?;
        Ok(cursor)
    }

    /// The number of the record that follows, whether it has been written yet or not.
    pub fn number(mut self) -> u64 {
        let after_last = || Some(Self::at_start().ok()?.last()?.number + 1);
        self.next().map(|record| record.number).or_else(after_last).unwrap_or(0)
    }
}

pub struct Record {
    number: u64,
    /// `None` if a program wrote it, and not the kernel.
    message: Option<String>,
}

impl Record {
    /// From `priority,number,time,flags;message`.
    fn parse(text: &str) -> Option<Self> {
        let (header, message) = text.lines().next()?.split_once(';')?;
        let mut numbers = header.split(',').map(|field| field.parse::<u64>().ok());
        let is_kernels = numbers.next()?? < 8;
        Some(Self { number: numbers.next()??, message: is_kernels.then(|| message.to_owned()) })
    }
}

impl Iterator for Cursor {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        let mut text = [0; 8192];
        match self.0.read(&mut text) {
            // The log has wrapped round, and the next read gives the oldest record that is left.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.next(),
            length => Record::parse(&String::from_utf8_lossy(&text[..length.ok()?])),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Event {
    event: KernelEvent,
    /// For an OOM kill: whether the victim was in the job's cgroup. The kernel does not say that of each kill in a burst.
    is_jobs: Option<bool>,
}

/// The latest events from record `first` on. `cgroup` is the directory of the job's memory cgroup.
pub fn events(first: u64, cgroup: Option<&Path>) -> io::Result<Vec<Event>> {
    let records = Cursor::at_start()?.filter(|record| record.number >= first);
    Ok(events_in(records.filter_map(|record| record.message), cgroup))
}

fn events_in(messages: impl Iterator<Item = String>, cgroup: Option<&Path>) -> Vec<Event> {
    let (mut events, mut victims) = (Vec::new(), HashMap::new());
    for message in messages {
        if let Some(((pid, victims_cgroup), job)) = oom_victim(&message).zip(cgroup) {
            victims.insert(pid, is_within(victims_cgroup, job));
        } else if let Some(event) = kernel_record(&message) {
            let victim = event.pid.filter(|_| event.kind == KernelEventKind::OomKill);
            events.push(Event { is_jobs: victim.and_then(|pid| victims.remove(&pid)), event });
        }
    }
    events.retain(|event| event.is_jobs != Some(false));
    events.drain(..events.len().saturating_sub(MOST_EVENTS));
    events
}

/// From `oom-kill:...,task_memcg=CGROUP,task=NAME,pid=PID,uid=UID`, which comes just before the kill's own record.
fn oom_victim(message: &str) -> Option<(u32, &str)> {
    let (_, rest) = message.strip_prefix("oom-kill:")?.split_once(",task_memcg=")?;
    let (cgroup, rest) = rest.split_once(",task=")?;
    // The name is the job's to choose, so the number is read from the end.
    let (pid, _) = rest.rsplit_once(",pid=")?.1.split_once(',')?;
    Some((pid.parse().ok()?, cgroup))
}

/// The kernel's path starts at the host's root cgroup, which lies above the mount if Slurm runs in a container.
fn is_within(cgroup: &str, job: &Path) -> bool {
    let below_mount = job.strip_prefix("/sys/fs/cgroup/memory").or_else(|_| job.strip_prefix("/sys/fs/cgroup"));
    below_mount.is_ok_and(|job| Path::new(cgroup).ancestors().any(|above| above.ends_with(job)))
}

/// What the job's owner may see: events about the job, and the bare fact of trouble that affects the whole node.
pub fn for_owner(events: Vec<Event>, snapshot: &Snapshot) -> Vec<KernelEvent> {
    let threads = snapshot.processes.iter().flat_map(|process| &process.threads).map(|thread| thread.tid);
    let ours: std::collections::HashSet<_> = threads.chain(snapshot.ended.iter().filter_map(|task| task.pid)).collect();
    let visible = |Event { event, is_jobs }| match event.kind {
        _ if is_jobs == Some(true) || event.pid.is_some_and(|pid| ours.contains(&pid)) => Some(event),
        KernelEventKind::OomKill | KernelEventKind::HungTask | KernelEventKind::Segfault => None,
        _ if event.pid.is_none() && event.process.is_none() => Some(event),
        // Without its line it would pass for a fault of the GPU.
        _ if event.is_programs_gpu_error() => None,
        _ => Some(KernelEvent { pid: None, process: None, line: "(about a process outside this job)".into(), ..event }),
    };
    events.into_iter().filter_map(visible).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use whyhung_snapshot::EndedTask;

    const JOB: &str = "/sys/fs/cgroup/memory/slurm/uid_7/job_1";

    #[test]
    fn only_the_kernels_own_records_count() {
        let parse = |text| Record::parse(text).map(|record| (record.number, record.message));
        assert_eq!(parse("3,10,6000000,-;nfs: a;b\n SUBSYSTEM=x\n"), Some((10, Some("nfs: a;b".into()))));
        assert_eq!(parse("12,11,6000000,-;written by a program\n"), Some((11, None)));
    }

    #[test]
    fn a_name_in_a_record_is_no_event() {
        use KernelEventKind::*;
        for (record, kind) in [
            ("a[1]: segfault at 0 ip 1 sp 2 error 4 in NVRM: Xid (PCI:1): 79, gone[1+1]", Some(Segfault)),
            ("traps: a[1] general protection fault ip:1 sp:2 error:0 in nfs: server a OK[1+1]", Some(Segfault)),
            ("audit: name=\"nfs: server store not responding\"", None),
            ("audit: name=\"this client was evicted by x\"", None),
            (
                "LustreError: 167-0: a-OST0001-osc: This client was evicted by a-OST0001; in progress",
                Some(LustreEviction),
            ),
            ("NMI watchdog: BUG: soft lockup - CPU#3 stuck for 22s! [a:42]", Some(SoftLockup)),
            ("Killed process 43 (a), UID 7, total-vm:9kB, anon-rss:9kB", Some(OomKill)),
        ] {
            assert_eq!(kernel_record(record).map(|event| event.kind), kind, "{record}");
        }
    }

    #[test]
    fn other_users_processes_stay_out() {
        let log = "mine[41]: segfault at 0 ip 1 sp 2 error 4 in mine[1+1]\n\
            secret[42]: segfault at 0 ip 1 sp 2 error 4 in secret[1+1]\n\
            INFO: task secret:42 blocked for more than 120 seconds.\n\
            Memory cgroup out of memory: Killed process 43 (secret) total-vm:9kB, anon-rss:9kB, file-rss:0kB, shmem-rss:0kB, UID:70 pgtables:1kB\n\
            oom-kill:constraint=CONSTRAINT_MEMCG,task_memcg=/slurm/uid_7/job_1/step_0,task=child,pid=44,uid=7\n\
            Memory cgroup out of memory: Killed process 44 (child) total-vm:9kB, anon-rss:9kB, file-rss:0kB, shmem-rss:0kB, UID:7 pgtables:1kB\n\
            watchdog: BUG: soft lockup - CPU#3 stuck for 22s! [secret:42]\n\
            NVRM: Xid (PCI:0000:3b:00): 79, pid=42, name=secret, GPU has fallen off the bus.\n\
            NVRM: Xid (PCI:0000:3b:00): 31, pid=42, name=secret, Ch 00000008, MMU Fault\n\
            nfs: server store not responding, still trying\n";
        let snapshot =
            Snapshot { ended: vec![EndedTask { pid: Some(41), ..EndedTask::default() }], ..Snapshot::default() };
        let shown = for_owner(events_in(log.lines().map(String::from), Some(JOB.as_ref())), &snapshot);
        assert!(!format!("{shown:?}").contains("secret"), "{shown:?}");
        use KernelEventKind::*;
        assert_eq!(
            shown.iter().map(|event| event.kind).collect::<Vec<_>>(),
            [Segfault, OomKill, SoftLockup, GpuXid, NfsNotResponding]
        );
    }

    #[test]
    fn a_victim_in_another_job_of_the_same_user_stays_out() {
        let kill = |pid: u32, cgroup: &str| {
            let choice = format!("oom-kill:oom_memcg=/,task_memcg={cgroup},task=a,pid=1,b,pid={pid},uid=7");
            let kill =
                format!("Memory cgroup out of memory: Killed process {pid} (a) total-vm:9kB, UID:7 pgtables:1kB");
            Some(choice).filter(|_| !cgroup.is_empty()).into_iter().chain([kill])
        };
        let cgroups = ["/slurm/uid_7/job_12/step_0", "/box/slurm/uid_7/job_1/step_0/task_0", "/slurm/uid_7/job_2", ""];
        let log = (1..).zip(cgroups).flat_map(|(pid, cgroup)| kill(pid, cgroup));
        let shown = for_owner(events_in(log, Some(JOB.as_ref())), &Snapshot::default());
        assert_eq!(shown.iter().map(|event| event.pid).collect::<Vec<_>>(), [Some(2)]);
    }
}
