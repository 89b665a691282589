//! How single values are read. Each is parsed inside its visitor, so that an error carries its own line.

use crate::{Partitions, parse_duration};
use serde::de::{Deserializer, Error, SeqAccess, Visitor, value::SeqAccessDeserializer};
use std::fmt;
use std::time::Duration;

/// At Slurm's default `MessageTimeout` of 10 s, a longer hold could get the node marked as not responding.
const LONGEST_HOLD: Duration = Duration::from_secs(8);

struct Text<T>(&'static str, fn(&str) -> Option<T>);

impl<T> Visitor<'_> for Text<T> {
    type Value = T;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.0)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        self.1(text).ok_or_else(|| E::custom(format!("{text:?} is not accepted, expected {}", self.0)))
    }
}

fn at_least_a_second(text: &str) -> Option<Duration> {
    parse_duration(text).ok().filter(|duration| duration.as_secs() > 0)
}

pub fn hold<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    input.deserialize_str(Text("a duration from 100ms to 8s", |text| {
        parse_duration(text).ok().filter(|hold| (Duration::from_millis(100)..=LONGEST_HOLD).contains(hold))
    }))
}

pub fn period<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    input.deserialize_str(Text("a duration of at least 1s, such as 90s, 15m or 30d", at_least_a_second))
}

/// A bare number would be minutes, as in every other duration, but whoever writes an age of 30 means days.
pub fn age<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    input.deserialize_str(Text("an age with its unit, such as 30d for 30 days or 12h for 12 hours", |text| {
        at_least_a_second(text).filter(|_| text.trim().parse::<u64>().is_err())
    }))
}

pub fn period_or_off<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    input.deserialize_str(Text("`off`, or a duration of at least 1s, such as 90s, 15m or 2h", |text| match text {
        "off" => Some(None),
        _ => at_least_a_second(text).map(Some),
    }))
}

pub fn size<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    input.deserialize_str(Text("a size such as 500M or 2G", |text| {
        let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        let shift = match unit.trim().trim_end_matches(['i', 'B']) {
            "K" | "k" => 10,
            "M" => 20,
            "G" => 30,
            _ => return None,
        };
        digits.parse::<u64>().ok()?.checked_mul(1 << shift)
    }))
}

pub fn partitions<'de, D: Deserializer<'de>>(input: D) -> Result<Partitions, D::Error> {
    const EXPECTED: &str = "`all`, or a list of partitions such as [debug, gpu]";
    struct AllOrList;
    impl<'de> Visitor<'de> for AllOrList {
        type Value = Partitions;

        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str(EXPECTED)
        }

        fn visit_str<E: Error>(self, text: &str) -> Result<Partitions, E> {
            Text(EXPECTED, |text| (text == "all").then_some(Partitions::All)).visit_str(text)
        }

        fn visit_seq<A: SeqAccess<'de>>(self, names: A) -> Result<Partitions, A::Error> {
            serde::Deserialize::deserialize(SeqAccessDeserializer::new(names)).map(Partitions::Only)
        }
    }
    input.deserialize_any(AllOrList)
}
