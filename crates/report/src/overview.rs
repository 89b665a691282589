//! The sentences that the text and the page share.

use whyhung_diagnose::words::{bytes, count, list};
use whyhung_diagnose::{Class, Confidence, Fault, Gap, Report};
use whyhung_snapshot::{Scheduler, Trigger};

/// What happened to the job, and whether it was hung.
pub fn headline(report: &Report) -> String {
    let (job, verdict) = (&report.job, &report.verdict);
    let name = match (&job.id, &job.name) {
        (Some(id), Some(name)) => format!("Job {id} ({name})"),
        (Some(id), None) => format!("Job {id}"),
        (None, Some(name)) => format!("The program {name}"),
        (None, None) => "The program".into(),
    };
    let nodes = match &report.nodes[..] {
        [only] if report.missing_nodes.is_empty() && job.id.is_some() && !only.name.is_empty() => {
            format!(" on {}", only.name)
        }
        [] | [_] if report.missing_nodes.is_empty() => String::new(),
        nodes => format!(" on {}", count((nodes.len() + report.missing_nodes.len()) as u64, "node")),
    };
    let event = match report.trigger {
        Trigger::Manual => "was running",
        Trigger::Signal => "was sent a signal to end it",
        Trigger::Stall => "showed no progress",
        Trigger::StepKill => "had a step killed",
        Trigger::Deadline => "was near its time limit",
        Trigger::Cancel => "was cancelled",
        Trigger::Preempt => "was preempted",
        Trigger::Requeue => "was requeued",
        Trigger::Hold => "was put on hold",
        Trigger::NodeFailure => "lost a node while running",
        Trigger::Timeout => "hit its time limit",
        Trigger::Oom => "ran out of memory",
        Trigger::DaemonDied => "lost the scheduler's process for one of its steps",
        Trigger::StuckKill => "could not be killed",
    };
    let timed_out = matches!(report.trigger, Trigger::Timeout | Trigger::Deadline);
    let judgement = match (verdict.class, verdict.confidence) {
        (Class::OomKill, _) if report.trigger == Trigger::Oom => "",
        (Class::OomKill, _) => "It ran out of memory.",
        (Class::Unknown, _) => "The cause is not known.",
        (Class::Sleeping, _) => "It was not deadlocked: it was sleeping.",
        // High confidence takes output that keeps coming. Without that, only the program's author can tell.
        (Class::Progressing | Class::SlowStraggler, Confidence::High) if timed_out => {
            "It was still working: it needs more time."
        }
        (Class::Progressing | Class::SlowStraggler, _) if timed_out => {
            "It was still working: it needs more time, unless it is in an endless loop."
        }
        (Class::Progressing | Class::SlowStraggler, _) => "It was working, not hung.",
        (_, Confidence::High) if timed_out => "It was hung: more time would not help.",
        (_, Confidence::High) => "It was hung.",
        (_, Confidence::Medium) => "It was probably hung.",
        (_, Confidence::Low) => "It may have been hung.",
    };
    match verdict.class {
        class if report.pasted && class.is_hang() => format!("The text shows a hang: {class}."),
        _ if report.pasted => judgement.replacen("It ", "The program ", 1),
        Class::Unknown if report.trigger == Trigger::Manual => {
            format!("{name}{nodes} was not seen to work, and the cause is not known.")
        }
        _ if report.trigger == Trigger::Manual => judgement.replacen("It", &format!("{name}{nodes}"), 1),
        _ => format!("{name} {event}{nodes}. {judgement}").trim_end().into(),
    }
}

/// The labelled lines under the evidence.
pub fn rows(report: &Report) -> Vec<(&'static str, String)> {
    let (verdict, requeue) = (&report.verdict, &report.requeue);
    let place = match (verdict.fault, &verdict.mount) {
        (Fault::Job, _) => ", in the job".into(),
        (Fault::Node, _) if verdict.nodes.is_empty() => ", in the node".into(),
        (Fault::Node, _) => format!(", in {}", list(&verdict.nodes, 4)),
        (Fault::Filesystem, Some(mount)) => format!(", in the filesystem at {mount}"),
        (Fault::Filesystem, None) => ", in a filesystem".into(),
        (Fault::None | Fault::Unknown, _) => String::new(),
    };
    let reason = requeue.reason.trim_end_matches('.');
    let action = requeue.action.iter().map(|action| format!(" The job was {}.", action.trim_end_matches('.')));
    let mut rows = vec![
        ("Cause", format!("{}{place} ({} confidence)", verdict.class, verdict.confidence)),
        ("Next step", verdict.advice.clone()),
        (
            "Requeue",
            format!("{}: {reason}.{}", if requeue.recommended { "Yes" } else { "No" }, action.collect::<String>()),
        ),
    ];
    if !report.missing_nodes.is_empty() {
        rows.push(("Missing", format!("No snapshot came from {}.", list(&report.missing_nodes, 8))));
    }
    rows.extend(memory(report, report.nodes.len() > 1).map(|line| ("Memory", line)));
    rows
}

fn memory(report: &Report, name_node: bool) -> Option<String> {
    let memory = &report.memory;
    let (word, used) =
        memory.peak_bytes.map(|peak| ("peak", peak)).or(memory.usage_bytes.map(|usage| ("now", usage)))?;
    let limit = memory.limit_bytes.map_or(", no limit".into(), |limit| format!(" of {}", bytes(limit)));
    let node = memory.node.as_ref().filter(|_| name_node).map(|node| format!(" ({node})")).unwrap_or_default();
    let kills = memory.oom_kills.map(|kills| if kills == 0 { "no OOM kill".into() } else { count(kills, "OOM kill") });
    let pressure = memory
        .pressure_percent
        .map(|share| if share == 0 { "no pressure".into() } else { format!("stalled {share}% of the time") });
    let notes: Vec<String> = if memory.shared && report.job.scheduler == Some(Scheduler::Htcondor) {
        vec!["the cgroup is the whole pilot's or startd's, not this job's alone".into()]
    } else if memory.shared {
        vec!["the cgroup holds more than this job".into()]
    } else {
        kills.into_iter().chain(pressure).collect()
    };
    Some(format!("{word} {}{limit}{node}{}{}", bytes(used), if notes.is_empty() { "" } else { "; " }, notes.join(", ")))
}

pub fn gap(gap: &Gap) -> String {
    let whose = match (gap.count, gap.pid) {
        (2.., _) => format!(" ({} times)", gap.count),
        (_, Some(pid)) => format!(" of process {pid}"),
        _ => String::new(),
    };
    format!("{}{whose}: {}", gap.what, gap.why)
}
