//! Durations as people write them for a batch job.

use std::time::Duration;

/// Ten years: enough for any limit, and safe to add to a clock.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 86400);

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("{0:?} is not a duration: write 90s, 15m or 2h, or Slurm's MINUTES, MM:SS, HH:MM:SS or D-HH[:MM[:SS]]")]
pub struct BadDuration(String);

pub fn parse_duration(text: &str) -> Result<Duration, BadDuration> {
    // In lower case, since `M` would otherwise mean months.
    let lower = text.trim().to_ascii_lowercase();
    slurm_form(&lower)
        .or_else(|| humantime::parse_duration(&lower).ok())
        .filter(|duration| *duration <= LONGEST)
        .ok_or_else(|| BadDuration(text.to_owned()))
}

fn slurm_form(text: &str) -> Option<Duration> {
    let number = |digits: &str| digits.parse::<u32>().ok().map(u64::from);
    let (days, clock) = match text.split_once('-') {
        Some((days, clock)) => (Some(number(days)?), clock),
        None => (None, text),
    };
    let fields = clock.split(':').map(number).collect::<Option<Vec<_>>>()?;
    let (hours, minutes, seconds) = match (days, &fields[..]) {
        (_, &[hours, minutes, seconds]) => (hours, minutes, seconds),
        (Some(_), &[hours, minutes]) => (hours, minutes, 0),
        (Some(_), &[hours]) => (hours, 0, 0),
        (None, &[minutes, seconds]) => (0, minutes, seconds),
        (None, &[minutes]) => (0, minutes, 0),
        _ => return None,
    };
    Some(Duration::from_secs(((days.unwrap_or(0) * 24 + hours) * 60 + minutes) * 60 + seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_units_and_slurm_forms() {
        let forms = ["90s", "15M", "1h 30m", "30", "2:05", "1:00:01", "1-2", "1-0:30", "2-00:00:07"];
        let seconds = forms.map(|text| parse_duration(text).unwrap().as_secs());
        assert_eq!(seconds, [90, 900, 5400, 1800, 125, 3601, 93600, 88200, 172807]);
    }

    #[test]
    fn refuses_the_rest() {
        for text in ["", "soon", "-5", "1:2:3:4", "5 parsecs", "99999999999999999999", "1000y"] {
            assert_eq!(parse_duration(text), Err(BadDuration(text.into())));
        }
    }
}
