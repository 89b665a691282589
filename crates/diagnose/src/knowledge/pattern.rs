//! Patterns with `*` and `{a,b}`, indexed so that a name is tried against few of them.

use std::collections::HashMap;

/// The most patterns that the braces of one may stand for.
const MAX_ALTERNATIVES: usize = 1000;
/// Patterns are filed under this many of their first bytes.
const KEY_BYTES: usize = 3;

/// Spells out the braces: `a{b,c}` is `ab` and `ac`.
pub fn expand(pattern: &str) -> Result<Vec<String>, &'static str> {
    let mut spelled = vec![String::new()];
    let mut rest = pattern;
    while let Some((before, after)) = rest.split_once('{') {
        let (choices, after) = after.split_once('}').ok_or("has a `{` with no `}`")?;
        if choices.contains('{') {
            return Err("has braces inside braces");
        }
        if spelled.len() * choices.split(',').count() > MAX_ALTERNATIVES {
            return Err("stands for more than 1000 patterns");
        }
        spelled = spelled
            .iter()
            .flat_map(|head| choices.split(',').map(move |choice| [head, before, choice].concat()))
            .collect();
        rest = after;
    }
    spelled.iter_mut().for_each(|head| head.push_str(rest));
    Ok(spelled)
}

pub fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = tail.rsplit_once('*').unwrap_or(("", tail));
    let between = text.strip_prefix(head).and_then(|text| text.strip_suffix(end));
    between.and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
}

#[derive(Debug)]
pub struct Patterns<T> {
    /// The empty key holds those that start with too few fixed bytes.
    by_start: HashMap<Vec<u8>, Vec<(String, T)>>,
}

impl<T> Default for Patterns<T> {
    fn default() -> Self {
        Self { by_start: HashMap::new() }
    }
}

impl<T> Patterns<T> {
    pub fn add(&mut self, pattern: String, value: T) {
        let key = pattern.as_bytes().get(..KEY_BYTES).filter(|key| !key.contains(&b'*')).unwrap_or_default();
        self.by_start.entry(key.to_vec()).or_default().push((pattern, value));
    }

    pub fn find<'a>(&'a self, text: &str) -> impl Iterator<Item = &'a T> {
        let keys = [text.as_bytes().get(..KEY_BYTES), Some(&[][..])];
        let candidates = keys.into_iter().flatten().filter_map(|key| self.by_start.get(key)).flatten();
        candidates.filter(move |(pattern, _)| matches(pattern, text)).map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn braces_multiply() {
        assert_eq!(expand("{,p}x{1,2}!").unwrap(), ["x1!", "x2!", "px1!", "px2!"]);
        assert!(expand("a{b").is_err());
        assert!(expand(&"{a,b}".repeat(40)).is_err());
    }

    #[test]
    fn stars_match_any_run() {
        assert!(matches("a*b*c", "abc") && matches("a*b*c", "a-b-b-c") && matches("*", ""));
        assert!(!matches("ab*ba", "aba") && !matches("a*b*c", "ac") && !matches("a", "ab"));
    }
}
