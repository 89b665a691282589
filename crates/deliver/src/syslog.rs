//! One `key=value` line per event. A full or absent log costs the line and nothing else.

use crate::{Finding, Record};
use std::fmt::{Display, Write};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use syslog::{Facility, Formatter3164, Logger, LoggerBackend};
use whyhung_report::Report;
use whyhung_snapshot::text::plain;

const LONGEST_VALUE: usize = 400;

#[derive(Debug)]
struct Line(String);

impl Line {
    fn new(event: &str) -> Self {
        Self(format!("event={event}"))
    }

    fn field(mut self, key: &str, value: impl Display) -> Self {
        let value: String = plain(&value.to_string()).chars().take(LONGEST_VALUE).collect();
        let bare = !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:,+".contains(c));
        let _ = if bare { write!(self.0, " {key}={value}") } else { write!(self.0, " {key}={value:?}") };
        self
    }

    fn optional(self, key: &str, value: Option<impl Display>) -> Self {
        match value {
            Some(value) => self.field(key, value),
            None => self,
        }
    }

    fn notice(self) {
        let _ = logger().map(|mut log| log.notice(self.0));
    }

    fn warning(self) {
        let _ = logger().map(|mut log| log.warning(self.0));
    }
}

fn about(event: &str, record: &Record, finding: &Finding) -> Line {
    let Record { job, restart, uid, node, trigger, on_node, .. } = record;
    let line = Line::new(event).field("job", job).field("restart", restart).field("uid", uid).field("node", node);
    line.field("trigger", trigger)
        .field("class", finding.class)
        .field("fault", finding.fault)
        .field("confidence", finding.confidence)
        // A statement about the node comes from its own snapshot.
        .optional("mount", on_node.as_ref().and_then(|finding| finding.mount.as_ref()))
        .field("summary", &finding.summary)
}

/// `place` is where the report can be read.
pub fn report(record: &Record, report: &Report, place: Option<&Path>) {
    let requeue = &report.requeue;
    about("report", record, &Finding::from(&report.verdict))
        .field("requeue", if requeue.recommended { "yes" } else { "no" })
        .field("requeue_reason", &requeue.reason)
        .optional("requeue_action", requeue.action.as_ref())
        .optional("report", place.map(Path::display))
        .notice();
}

/// From a node that does not merge, if its own snapshot shows something for the administrator to mend.
pub fn node_finding(record: &Record) {
    if let Some(finding) = record.on_node.as_ref().filter(|finding| finding.concerns_site()) {
        about("node-finding", record, finding).warning();
    }
}

/// `place` now holds what an older job with this id had left.
pub fn set_aside(job: &str, place: &Path) {
    Line::new("set-aside").field("job", job).field("report", place.display()).notice();
}

/// The job has a verdict, but its output does not get our line.
pub fn no_line(job: impl Display, why: &str, place: Option<&Path>) {
    Line::new("no-line").field("job", job).field("why", why).optional("report", place.map(Path::display)).notice();
}

pub fn error(job: impl Display, what: &str, why: impl Display) {
    Line::new("error").field("job", job).field("what", what).field("why", why).warning();
}

fn logger() -> std::io::Result<Logger<LoggerBackend, Formatter3164>> {
    let socket = UnixDatagram::unbound()?;
    // Long enough for a burst to drain, short enough that a stopped log daemon holds nothing up.
    socket.set_write_timeout(Some(std::time::Duration::from_millis(100)))?;
    socket.connect("/dev/log")?;
    let format = Formatter3164 {
        facility: Facility::LOG_DAEMON,
        hostname: None,
        process: "whyhung".into(),
        pid: std::process::id(),
    };
    Ok(Logger::new(LoggerBackend::Unix(socket), format))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_from_the_job_cannot_forge_a_field_or_a_line() {
        let line = Line::new("report").field("job", "12_3").field("summary", "f\" class=x\nevent=y");
        assert_eq!(line.0, r#"event=report job=12_3 summary="f\" class=x\\nevent=y""#);
    }
}
