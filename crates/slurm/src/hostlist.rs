//! Slurm's lists of node names: `login,rack[1-2]n[08-10,15]`.

/// Far above any cluster.
const MOST_NODES: usize = 1 << 20;

/// The names in order. `None` for a list that Slurm would not have written.
pub fn expand(list: &str) -> Option<Vec<String>> {
    let mut depth = 0;
    let between_names = |c| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        c == ',' && depth == 0
    };
    let mut names = Vec::new();
    for pattern in list.split(between_names).filter(|pattern| !pattern.is_empty()) {
        expand_pattern(String::new(), pattern, &mut names)?;
    }
    Some(names)
}

fn expand_pattern(done: String, rest: &str, names: &mut Vec<String>) -> Option<()> {
    let Some((text, rest)) = rest.split_once('[') else {
        names.push(done + rest);
        return (names.len() <= MOST_NODES).then_some(());
    };
    let (ranges, rest) = rest.split_once(']')?;
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        for number in first.parse::<u64>().ok()?..=last.parse().ok()? {
            expand_pattern(format!("{done}{text}{number:0width$}", width = first.len()), rest, names)?;
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_padding_and_multiply() {
        assert_eq!(expand("login,r[1-2]n[09-10],x[7]").unwrap(), ["login", "r1n09", "r1n10", "r2n09", "r2n10", "x7"]);
        assert_eq!(expand("").unwrap(), [""; 0]);
    }

    #[test]
    fn nonsense_and_floods_are_refused() {
        for list in ["n[1-", "n[a-b]", "n[0-99999999999]"] {
            assert_eq!(expand(list), None, "{list}");
        }
    }
}
