//! Early detection: when a look at a quiet job is repeated, reported, or grounds to end it.

use std::time::{Duration, Instant};
use whyhung_diagnose::{Confidence, Report};

/// High confidence needs a minute between two looks.
pub const OBSERVATION: Duration = Duration::from_secs(65);
const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Nothing,
    /// It seems hung. Look again after [`OBSERVATION`].
    LookAgain,
    /// Report it. Only a hang that is `certain` may be ended.
    Hung {
        certain: bool,
    },
}

/// `suspected` says that the last look gave [`Finding::LookAgain`].
pub fn judge(report: &Report, suspected: bool) -> Finding {
    match report.verdict.confidence {
        _ if !report.verdict.class.is_hang() => Finding::Nothing,
        Confidence::High if report.missing_nodes.is_empty() => Finding::Hung { certain: true },
        _ if !suspected => Finding::LookAgain,
        Confidence::Low => Finding::Nothing,
        _ => Finding::Hung { certain: false },
    }
}

/// Spaces out attempts that keep finding nothing.
pub struct Backoff {
    pub until: Instant,
    last: Duration,
}

impl Backoff {
    pub fn reset() -> Self {
        Self { until: Instant::now(), last: Duration::ZERO }
    }

    pub fn is_over(&self) -> bool {
        Instant::now() >= self.until
    }

    pub fn lengthen(&mut self, first: Duration) {
        self.last = (self.last * 2).min(LONGEST_BACKOFF).max(first);
        self.until = Instant::now() + self.last;
    }
}
