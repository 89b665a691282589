//! The kernel's log since the job began, less what concerns other users.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;
use whyhung_snapshot::{KernelEvent, KernelEventKind, Snapshot};

const MOST_EVENTS: usize = 200;

/// The latest events after `since`, a time since boot.
pub fn events(since: Duration) -> io::Result<Vec<KernelEvent>> {
    let mut log = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg")?;
    let (mut text, mut record) = (String::new(), [0; 8192]);
    loop {
        match log.read(&mut record) {
            Ok(0) => break,
            Ok(length) => text.extend(
                message(&String::from_utf8_lossy(&record[..length]), since)
                    .map(|line| [line, "\n"])
                    .into_iter()
                    .flatten(),
            ),
            // Old records were overwritten while we read.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
            Err(error) => return Err(error),
        }
    }
    let mut events = if text.is_empty() { Vec::new() } else { whyhung_paste::kernel_events(&text) };
    events.drain(..events.len().saturating_sub(MOST_EVENTS));
    Ok(events)
}

/// A record is `priority,sequence,microseconds,flags;message`. A priority below 8 means that the kernel wrote it.
fn message(record: &str, since: Duration) -> Option<&str> {
    let (header, message) = record.lines().next()?.split_once(';')?;
    let mut numbers = header.split(',').map(|field| field.parse::<u64>().ok());
    let (priority, time) = (numbers.next()??, Duration::from_micros(numbers.nth(1)??));
    (priority < 8 && time >= since).then_some(message)
}

/// What the job's owner may see: events about the job, and the bare fact of trouble that affects the whole node.
pub fn for_owner(events: Vec<KernelEvent>, snapshot: &Snapshot) -> Vec<KernelEvent> {
    let threads = snapshot.processes.iter().flat_map(|process| &process.threads).map(|thread| thread.tid);
    let ours: std::collections::HashSet<_> = threads.chain(snapshot.ended.iter().filter_map(|task| task.pid)).collect();
    // A victim that was no task of Slurm's is gone without a trace, but the line names its user.
    let owner = snapshot.job.uid.map(|uid| format!(" UID:{uid} "));
    let job_lost_one = snapshot.memory.as_ref().is_some_and(|memory| memory.oom_kills > Some(0));
    let visible = |event: KernelEvent| match event.kind {
        _ if event.pid.is_some_and(|pid| ours.contains(&pid)) => Some(event),
        KernelEventKind::OomKill => {
            Some(event).filter(|event| job_lost_one && owner.as_ref().is_some_and(|uid| event.line.contains(uid)))
        }
        KernelEventKind::HungTask | KernelEventKind::Segfault => None,
        _ if event.pid.is_none() && event.process.is_none() => Some(event),
        _ => Some(KernelEvent { pid: None, process: None, line: "(about a process outside this job)".into(), ..event }),
    };
    events.into_iter().filter_map(visible).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use whyhung_snapshot::{EndedTask, Job, Memory};

    #[test]
    fn only_the_kernels_own_records_since_the_start_count() {
        let since = Duration::from_secs(5);
        assert_eq!(message("3,10,6000000,-;nfs: a;b\n SUBSYSTEM=x\n", since), Some("nfs: a;b"));
        assert_eq!(message("3,10,4000000,-;old\n", since), None);
        assert_eq!(message("12,10,6000000,-;written by a program\n", since), None);
    }

    #[test]
    fn other_users_processes_stay_out() {
        let log = "mine[41]: segfault at 0 ip 1 sp 2 error 4 in mine[1+1]\n\
            secret[42]: segfault at 0 ip 1 sp 2 error 4 in secret[1+1]\n\
            INFO: task secret:42 blocked for more than 120 seconds.\n\
            Memory cgroup out of memory: Killed process 43 (secret) total-vm:9kB, anon-rss:9kB, file-rss:0kB, shmem-rss:0kB, UID:70 pgtables:1kB\n\
            Memory cgroup out of memory: Killed process 44 (child) total-vm:9kB, anon-rss:9kB, file-rss:0kB, shmem-rss:0kB, UID:7 pgtables:1kB\n\
            watchdog: BUG: soft lockup - CPU#3 stuck for 22s! [secret:42]\n\
            NVRM: Xid (PCI:0000:3b:00): 79, pid=42, name=secret, GPU has fallen off the bus.\n\
            nfs: server store not responding, still trying\n";
        let snapshot = Snapshot {
            job: Job { uid: Some(7), ..Job::default() },
            ended: vec![EndedTask { pid: Some(41), ..EndedTask::default() }],
            memory: Some(Memory { oom_kills: Some(1), ..Memory::default() }),
            ..Snapshot::default()
        };
        let shown = for_owner(whyhung_paste::kernel_events(log), &snapshot);
        assert!(!format!("{shown:?}").contains("secret"), "{shown:?}");
        use KernelEventKind::*;
        assert_eq!(
            shown.iter().map(|event| event.kind).collect::<Vec<_>>(),
            [Segfault, OomKill, SoftLockup, GpuXid, NfsNotResponding]
        );
    }
}
