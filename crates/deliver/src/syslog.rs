//! One `key=value` line per event. A full or absent log costs the line and nothing else.

use std::fmt::{Display, Write};
use std::os::unix::net::UnixDatagram;
use syslog::{Facility, Formatter3164, Logger, LoggerBackend};
use whyhung_snapshot::text::plain;

const LONGEST_VALUE: usize = 400;

#[derive(Debug)]
pub struct Line(String);

impl Line {
    pub fn new(event: &str) -> Self {
        Self(format!("event={event}"))
    }

    #[must_use]
    pub fn field(mut self, key: &str, value: impl Display) -> Self {
        let value: String = plain(&value.to_string()).chars().take(LONGEST_VALUE).collect();
        let bare = !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:,+".contains(c));
        let _ = if bare { write!(self.0, " {key}={value}") } else { write!(self.0, " {key}={value:?}") };
        self
    }

    #[must_use]
    pub fn optional(self, key: &str, value: Option<impl Display>) -> Self {
        match value {
            Some(value) => self.field(key, value),
            None => self,
        }
    }

    pub fn notice(self) {
        let _ = logger().map(|mut log| log.notice(self.0));
    }

    pub fn warning(self) {
        let _ = logger().map(|mut log| log.warning(self.0));
    }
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
