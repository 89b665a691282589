//! Patterns with `*` and `{a,b}`.

/// The most patterns that the braces of one may stand for.
const MAX_ALTERNATIVES: usize = 1000;
const MAX_BYTES: usize = 1000;

/// Spells out the braces: `a{b,c}` is `ab` and `ac`.
pub fn expand(pattern: &str) -> Result<Vec<String>, &'static str> {
    if pattern.len() > MAX_BYTES {
        return Err("is longer than 1000 bytes");
    }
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

/// The form in which names and patterns are compared.
pub fn key(name: &str) -> &str {
    let name = name.trim_start_matches('_');
    name.strip_prefix("libc_start").map_or(name, |_| &name["libc_".len()..])
}

pub fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = tail.rsplit_once('*').unwrap_or(("", tail));
    let between = text.strip_prefix(head).and_then(|text| text.strip_suffix(end));
    between.and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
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
