//! Takes off what terminals, mail, launchers and loggers add to each line.

use regex::Regex;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

/// Whose output a line is, by `srun --label`, `mpirun --tag-output`, torchrun or pdsh.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    Rank(u32),
    Node(String),
}

/// The text of each label, with trimmed lines that end in `\n`.
pub fn streams(text: &str) -> BTreeMap<Option<Label>, String> {
    let text = without_colour(text);
    let lines = || {
        text.lines().flat_map(|line| line.split('\r').rfind(|part| !part.is_empty()).or(Some(""))).map(without_prefixes)
    };
    // `nfs: server` and `0: 48 8b` look like labels too, so it takes a good share of the lines.
    let (labelled, all) = lines()
        .filter(|line| !line.is_empty())
        .fold((0, 0), |(labelled, all), line| (labelled + usize::from(label(line).is_some()), all + 1));
    let labelled = labelled == all || labelled > 1 && labelled * 5 >= all * 2;
    let mut streams = BTreeMap::<_, String>::new();
    let mut stream = streams.entry(None).or_default();
    for mut line in lines() {
        if let Some((label, rest)) = label(line).filter(|_| labelled) {
            (stream, line) = (streams.entry(Some(label)).or_default(), without_prefixes(rest));
        }
        stream.extend([line, "\n"]);
    }
    streams
}

fn without_colour(text: &str) -> Cow<'_, str> {
    static NOISE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\x00\u{feff}\u{200b}]")
            .expect("the pattern is valid")
    });
    let text =
        if text.contains(['\x1b', '\0', '\u{feff}', '\u{200b}']) { NOISE.replace_all(text, "") } else { text.into() };
    match text {
        _ if !text.contains('\n') => text.replace('\r', "\n").replace('\u{a0}', " ").into(),
        _ if text.contains('\u{a0}') => text.replace('\u{a0}', " ").into(),
        _ => text,
    }
}

/// Without quoting and times, in any order.
fn without_prefixes(line: &str) -> &str {
    // Markdown's marks for code go too.
    let mut line = line.trim().trim_matches('`');
    while let Some(rest) = line.strip_prefix('>').or_else(|| after_stamp(line)) {
        line = rest.trim_start().trim_start_matches('`');
    }
    line
}

fn after_stamp(line: &str) -> Option<&str> {
    let is_time = |word: &str| {
        let clock =
            |part: &[u8]| matches!(part, [a, b, b':', c, d] if [a, b, c, d].iter().all(|byte| byte.is_ascii_digit()));
        word.as_bytes().windows(5).any(clock)
            && word.bytes().all(|byte| byte.is_ascii_digit() || b":.,-+/TZ".contains(&byte))
    };
    let is_seconds = |word: &str| word.contains('.') && word.trim_start_matches('+').parse::<f64>().is_ok();
    if let Some((inside, rest)) = line
        .strip_prefix('[')
        .and_then(|rest| rest[..rest.floor_char_boundary(48)].find(']').map(|end| rest.split_at(end)))
    {
        let inside = inside.trim_start_matches([' ', '+']);
        let caller = inside.strip_prefix(['T', 'C']).is_some_and(|id| id.parse::<u32>().is_ok());
        return (caller || is_seconds(inside) || inside.split(' ').any(is_time))
            .then(|| rest[1..].trim_start_matches(':'));
    }
    // A kernel log's level, as in `<4>`.
    if let [b'<', b'0'..=b'7', b'>', ..] = line.as_bytes() {
        return Some(&line[3..]);
    }
    let (word, rest) = line.split_once([' ', '\t']).unwrap_or((line, ""));
    let is_date = word.len() == 10
        && word.starts_with("20")
        && word.bytes().all(|byte| byte.is_ascii_digit() || b"-/".contains(&byte));
    if word == "kernel:" || is_date || is_time(word) || word.len() > 10 && is_seconds(word) {
        return Some(rest);
    }
    let (second, after) = rest.trim_start().split_once(' ').unwrap_or((rest, ""));
    let is_month = word.len() == 3 && "JanFebMarAprMayJunJulAugSepOctNovDec".find(word).is_some_and(|at| at % 3 == 0);
    // Syslog puts the day after the month, and the host before the tag.
    (is_month && second.parse::<u8>().is_ok() || second == "kernel:").then_some(after)
}

fn label(line: &str) -> Option<(Label, &str)> {
    if let Some(rest) = line.strip_prefix('[') {
        let (inside, rest) = rest.split_once(']')?;
        let number = inside.rsplit(',').next()?.trim_start_matches(|c: char| c.is_ascii_alphabetic() || c == ' ');
        let rest = ["<stdout>", "<stderr>"].iter().find_map(|tag| rest.strip_prefix(tag)).unwrap_or(rest);
        return Some((Label::Rank(number.parse().ok()?), rest.strip_prefix(':').unwrap_or(rest)));
    }
    let (word, rest) = line.split_once(':').filter(|(_, rest)| rest.is_empty() || rest.starts_with([' ', '\t']))?;
    let is_host = word.contains(|c: char| c.is_ascii_digit())
        && word.starts_with(|c: char| c.is_ascii_lowercase())
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    match word.trim_start_matches("rank").trim_start().parse() {
        Ok(rank) => Some((Label::Rank(rank), rest)),
        Err(_) => is_host.then(|| (Label::Node(word.into()), rest)),
    }
}

/// The number in `rank3.txt` or `Rank 3`.
pub fn rank_in(text: &str) -> Option<u32> {
    let lower = text.to_ascii_lowercase();
    let digits = lower.split_once("rank")?.1.trim_start_matches([' ', '_', '-', '.', '=', '#']);
    digits.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// A heading between the dumps of two ranks: `Rank 3:`, `=== rank 3 (node1) ===`.
pub fn rank_heading(line: &str) -> Option<u32> {
    let words = line.trim_start_matches(|c: char| !c.is_alphanumeric());
    let is_frame =
        line.starts_with('#') && line[1..].starts_with(|c: char| c.is_ascii_digit()) || line.contains(".py:");
    rank_in(words).filter(|_| {
        !is_frame && line.len() < 60 && words.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("rank"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_quoting_fall_away() {
        for prefix in [
            "> > ",
            "[  12.345678] ",
            "[Thu May 27 14:19:32 2021] ",
            "May  7 14:19:32 node1 kernel: [1.5] ",
            "2026-01-02T03:04:05.678Z ",
            "2026-01-02 03:04:05,678 ",
            "<4>[ 1.0][ T123] ",
            "[12:00:01] ",
        ] {
            assert_eq!(without_prefixes(&format!("{prefix}[<0>] f+0x1/0x2")), "[<0>] f+0x1/0x2", "{prefix}");
        }
    }

    #[test]
    fn labelled_lines_are_sorted_apart() {
        let streams = streams(" 0: a\n[1,1]<stdout>:b\nwrapped\n[rank0]: c\n");
        assert_eq!(streams[&Some(Label::Rank(0))], "a\nc\n");
        assert_eq!(streams[&Some(Label::Rank(1))], "b\nwrapped\n");
    }
}
