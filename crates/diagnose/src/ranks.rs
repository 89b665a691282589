//! Sets of ranks, kept as ranges so that a million neighbours cost no more than one.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::fmt;

/// Written as `0,2-255`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranks {
    /// Inclusive, ascending, and with a gap between any two.
    ranges: Vec<(u32, u32)>,
}

impl Ranks {
    fn from_ranges(mut ranges: Vec<(u32, u32)>) -> Self {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let joins = next.0 <= kept.1.saturating_add(1);
            if joins {
                kept.1 = kept.1.max(next.1);
            }
            joins
        });
        ranges.shrink_to_fit();
        Self { ranges }
    }

    pub fn union<'a>(sets: impl IntoIterator<Item = &'a Ranks>) -> Self {
        Self::from_ranges(sets.into_iter().flat_map(|set| &set.ranges).copied().collect())
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    pub fn len(&self) -> u64 {
        self.ranges.iter().map(|&(first, last)| u64::from(last - first) + 1).sum()
    }

    pub fn contains(&self, rank: u32) -> bool {
        self.ranges.get(self.ranges.partition_point(|range| range.1 < rank)).is_some_and(|range| range.0 <= rank)
    }

    /// Whether the two have a rank in common.
    pub fn meets(&self, other: &Ranks) -> bool {
        let next_in_other = |first: u32| other.ranges.get(other.ranges.partition_point(|range| range.1 < first));
        self.ranges.iter().any(|&(first, last)| next_in_other(first).is_some_and(|range| range.0 <= last))
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.ranges.iter().flat_map(|&(first, last)| first..=last)
    }

    /// The first few ranges, for a line of text.
    pub fn brief(&self) -> String {
        const SHOWN: usize = 6;
        match self.ranges.get(..SHOWN) {
            Some(first) if self.ranges.len() > SHOWN => format!("{},…", Self { ranges: first.to_vec() }),
            _ => self.to_string(),
        }
    }
}

impl FromIterator<u32> for Ranks {
    fn from_iter<I: IntoIterator<Item = u32>>(ranks: I) -> Self {
        let mut builder = RanksBuilder::default();
        ranks.into_iter().for_each(|rank| builder.add(rank));
        builder.finish()
    }
}

/// Takes ranks in any order, and more than once.
#[derive(Clone, Debug, Default)]
pub(crate) struct RanksBuilder(Vec<(u32, u32)>);

impl RanksBuilder {
    pub fn add(&mut self, rank: u32) {
        match self.0.last_mut() {
            Some((first, last)) if (*first..=last.saturating_add(1)).contains(&rank) => *last = rank.max(*last),
            _ => self.0.push((rank, rank)),
        }
    }

    pub fn finish(self) -> Ranks {
        Ranks::from_ranges(self.0)
    }
}

impl fmt::Display for Ranks {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, &(first, last)) in self.ranges.iter().enumerate() {
            write!(out, "{}{first}", if index == 0 { "" } else { "," })?;
            if last > first {
                write!(out, "-{last}")?;
            }
        }
        Ok(())
    }
}

impl Serialize for Ranks {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Ranks {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let range = first.parse().ok().zip(last.parse().ok()).filter(|(first, last)| first <= last);
            range.ok_or_else(|| serde::de::Error::custom(format!("`{part}` is not a rank or a range of ranks")))
        };
        let text = String::deserialize(input)?;
        text.split_terminator(',').map(range).collect::<Result<_, _>>().map(Self::from_ranges)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_order_folds_into_ranges() {
        let ranks: Ranks = [5, 3, 4, 0, 4, u32::MAX, 2].into_iter().collect();
        assert_eq!(ranks.to_string(), "0,2-5,4294967295");
        assert_eq!((ranks.len(), ranks.contains(1), ranks.contains(5)), (6, false, true));
        assert_eq!(serde_yaml::from_str::<Ranks>("'0,2-5,4294967295'").unwrap(), ranks);
        assert!(serde_yaml::from_str::<Ranks>("'5-2'").is_err());
    }

    #[test]
    fn a_scattered_set_is_cut_short_for_text() {
        assert_eq!((0..100).step_by(2).collect::<Ranks>().brief(), "0,2,4,6,8,10,…");
    }
}
