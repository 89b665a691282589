//! Refuses YAML that would take too long or too much memory to read.
//!
//! `serde_yaml` parses a whole document before it applies its own limits, and its parser's time grows with the square
//! of the nesting. So [`check`] runs the same parser first, one event at a time, and stops at the first excess.

mod events;

use events::{Event, Events};
use std::collections::HashMap;

/// A report nests five levels deep, and the settings and a frames file fewer.
const MAX_DEPTH: usize = 32;
const MAX_ALIAS_BYTES: usize = 1 << 20;
/// What a value takes in memory besides its text.
const BYTES_PER_VALUE: usize = 24;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the YAML is nested more than {MAX_DEPTH} levels deep at line {0}")]
    TooDeep(u64),
    #[error("the YAML's aliases expand to more than {} MiB at line {}", MAX_ALIAS_BYTES >> 20, .0)]
    Aliases(u64),
}

/// Call it before `serde_yaml` reads `text`. A syntax error passes, since that reader describes it.
pub fn check(text: &str) -> Result<(), Error> {
    // Each open list or map, with its anchor and the size of what came before it.
    let mut open = Vec::new();
    let mut anchor_sizes = HashMap::new();
    let (mut size, mut size_of_aliases) = (0, 0_usize);
    for (event, line) in Events::of(text) {
        match event {
            Event::Open { .. } if open.len() == MAX_DEPTH => return Err(Error::TooDeep(line)),
            Event::Open { anchor } => {
                // An alias inside its own anchor expands without end.
                anchor_sizes.extend(anchor.clone().map(|name| (name, usize::MAX)));
                open.push((anchor, size));
                size += BYTES_PER_VALUE;
            }
            Event::Close => {
                if let Some((Some(name), size_before)) = open.pop() {
                    anchor_sizes.insert(name, size - size_before);
                }
            }
            Event::Scalar { anchor, length } => {
                anchor_sizes.extend(anchor.map(|name| (name, BYTES_PER_VALUE + length)));
                size += BYTES_PER_VALUE + length;
            }
            Event::Alias { anchor } => {
                let expanded = anchor.and_then(|name| anchor_sizes.get(&name).copied()).unwrap_or(0);
                size_of_aliases = size_of_aliases.saturating_add(expanded);
                if size_of_aliases > MAX_ALIAS_BYTES {
                    return Err(Error::Aliases(line));
                }
                size += expanded;
            }
            Event::Other => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deep_nesting_is_refused_in_every_style() {
        for opening in ["[", "{a: ", "- ", "? "] {
            assert_eq!(check(&format!("a:\n  {}", opening.repeat(1_000_000))), Err(Error::TooDeep(2)), "{opening}");
        }
    }

    #[test]
    fn aliases_may_repeat_but_not_multiply() {
        assert_eq!(check("a: &names [x, y]\nb: *names\nc: *names"), Ok(()));
        assert_eq!(check("a: &a [*a]"), Err(Error::Aliases(1)));
        let level = |level: u32| format!("l{level}: &l{level} [{}]\n", format!("*l{},", level - 1).repeat(10));
        let bomb = format!("l0: &l0 x\n{}", (1..10).map(level).collect::<String>());
        assert_eq!(check(&bomb), Err(Error::Aliases(6)));
    }

    #[test]
    fn brackets_in_text_and_syntax_errors_pass() {
        let brackets = "[".repeat(100);
        assert_eq!(check(&format!("a: \"{brackets}\"\nb: it's x{brackets} # {brackets}\nc: |\n  {brackets}")), Ok(()));
        assert_eq!(check("a: [b\n\0"), Ok(()));
    }
}
