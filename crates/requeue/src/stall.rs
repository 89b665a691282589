//! Early detection: when a look at a quiet job is repeated, reported, or grounds to end it.

use std::time::{Duration, Instant};
use whyhung_diagnose::{Class, Confidence, Motion, Report};
use whyhung_settings::Stall;

/// High confidence needs a measured minute, which starts only once the first look has set its tripwires.
pub const OBSERVATION: Duration = Duration::from_secs(65);
const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Nothing,
    /// It seems hung. Look again after [`OBSERVATION`].
    LookAgain,
    /// Report it, and let it run on.
    Hung,
    /// Report it, and end it.
    End,
}

/// `suspected` says that the last look gave [`Finding::LookAgain`].
///
/// A job is ended only if that was asked for, the cause is known with high confidence, nothing has moved for the
/// whole of `stall.after`, and nothing could set it going again.
pub fn judge(report: &Report, stall: Stall, suspected: bool) -> Finding {
    let (verdict, progress) = (&report.verdict, &report.progress);
    // A job that has lost a process to the OOM killer may wait for it for good.
    let is_hung = verdict.class.is_hang() || verdict.class == Class::OomKill && progress.state == Motion::Still;
    let may_end = stall.end && progress.is_final;
    let too_early_by = stall.after.saturating_sub(Duration::from_secs(progress.still_s.unwrap_or(0)));
    match verdict.confidence {
        _ if !is_hung => Finding::Nothing,
        Confidence::High if may_end && too_early_by.is_zero() => Finding::End,
        // The next look will end it, and one report is enough.
        Confidence::High if may_end && too_early_by < OBSERVATION => Finding::Nothing,
        Confidence::High if report.missing_nodes.is_empty() => Finding::Hung,
        _ if !suspected => Finding::LookAgain,
        Confidence::Low => Finding::Nothing,
        _ => Finding::Hung,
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
