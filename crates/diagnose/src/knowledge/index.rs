//! A frames file, and the form in which it is searched: sorted lines of text, one for each pattern.
//!
//! A line has five fields with tabs between them: the section's letter with the pattern's first bytes, the pattern,
//! the role's number, a detail, and the library.

use super::pattern;
use super::role::{Role, Roles};
use serde::Deserialize;
use std::collections::BTreeMap;

/// Patterns are filed under this many of their first bytes. Those with fewer fixed ones are filed under none.
const KEY_BYTES: usize = 4;
/// A file that expands to more than this is a mistake. The built-in ones come to about 3,000.
const MAX_PATTERNS: usize = 100_000;

#[derive(Clone, Copy)]
pub enum Section {
    Native,
    /// The detail is the pattern for the function's file.
    Python,
    Kernel,
    Modules,
    Programs,
    Threads,
    Filesystems,
    /// The detail is the file that a kernel function serves.
    Reads,
    /// The detail is the name by which programmers know the function.
    Calls,
}

/// Each item holds one or more patterns, with spaces between them.
type Patterns<Key = Role> = BTreeMap<Key, Vec<String>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Library {
    library: String,
    #[serde(default)]
    native: Patterns,
    #[serde(default)]
    python: Patterns,
    #[serde(default)]
    kernel: Patterns,
    #[serde(default)]
    modules: Patterns,
    #[serde(default)]
    programs: Patterns,
    #[serde(default)]
    threads: Patterns,
    #[serde(default)]
    filesystems: Patterns,
    #[serde(default)]
    reads: Patterns<String>,
    #[serde(default)]
    calls: Patterns<String>,
}

fn heading(section: Section, start: &str) -> String {
    format!("{}{start}\t", char::from(b'a' + section as u8))
}

fn start_of(text: &str) -> Option<&str> {
    text.get(..KEY_BYTES).filter(|start| !start.contains('*'))
}

/// The lines for one frames file.
pub fn lines(yaml: &str) -> Result<Vec<String>, String> {
    let libraries: Option<Vec<Library>> = serde_yaml::from_str(yaml).map_err(|error| error.to_string())?;
    let mut lines = Vec::new();
    for entry in libraries.unwrap_or_default() {
        let by_role = [
            (Section::Native, &entry.native),
            (Section::Python, &entry.python),
            (Section::Kernel, &entry.kernel),
            (Section::Modules, &entry.modules),
            (Section::Programs, &entry.programs),
            (Section::Threads, &entry.threads),
            (Section::Filesystems, &entry.filesystems),
        ];
        for (section, patterns) in by_role {
            for (&role, items) in patterns {
                add(&mut lines, section, items, Roles::of(&[role]), "", &entry.library)?;
            }
        }
        for (section, patterns) in [(Section::Reads, &entry.reads), (Section::Calls, &entry.calls)] {
            for (detail, items) in patterns {
                add(&mut lines, section, items, Roles::default(), detail, &entry.library)?;
            }
        }
    }
    Ok(lines)
}

fn add(
    lines: &mut Vec<String>,
    section: Section,
    items: &[String],
    roles: Roles,
    detail: &str,
    library: &str,
) -> Result<(), String> {
    if [detail, library].iter().any(|name| name.len() > 200 || name.contains(char::is_control)) {
        return Err("a library's, file's or call's name must be one short line".into());
    }
    for written in items.iter().flat_map(|item| item.split_whitespace()) {
        let refuse = |why: &str| format!("in {library}, the pattern `{written}` {why}");
        for spelled in pattern::expand(written).map_err(refuse)? {
            let (detail, pattern) = match section {
                Section::Python => spelled.rsplit_once(':').ok_or_else(|| refuse("is not FILE:FUNCTION"))?,
                Section::Native | Section::Kernel | Section::Reads | Section::Calls => (detail, pattern::key(&spelled)),
                _ => (detail, spelled.as_str()),
            };
            let heading = heading(section, start_of(pattern).unwrap_or(""));
            lines.push(format!("{heading}{pattern}\t{}\t{detail}\t{library}\n", roles.0));
        }
        if lines.len() > MAX_PATTERNS {
            return Err(format!("it has more than {MAX_PATTERNS} patterns"));
        }
    }
    Ok(())
}

pub fn join(mut lines: Vec<String>) -> String {
    lines.sort_by(|a, b| a.split('\t').next().cmp(&b.split('\t').next()));
    lines.concat()
}

pub struct Match<'a> {
    pub roles: Roles,
    pub detail: &'a str,
    pub library: &'a str,
}

/// The lines of `index` whose pattern matches `text`.
pub fn find<'a>(index: &'a str, section: Section, text: &str) -> impl Iterator<Item = Match<'a>> {
    let filed =
        start_of(text).into_iter().chain([""]).flat_map(move |start| filed_under(index, heading(section, start)));
    filed.filter_map(move |line| {
        let mut fields = line.split('\t');
        fields.next().filter(|pattern| pattern::matches(pattern, text))?;
        Some(Match { roles: Roles(fields.next()?.parse().ok()?), detail: fields.next()?, library: fields.next()? })
    })
}

/// The rest of each line that starts with `heading`, by binary search.
fn filed_under(index: &str, heading: String) -> impl Iterator<Item = &str> {
    let bytes = index.as_bytes();
    let (mut low, mut high) = (0, bytes.len());
    while low < high {
        let middle = (low + high) / 2;
        let start = bytes[..middle].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        if bytes[start..] < *heading.as_bytes() {
            low = middle + bytes[middle..].iter().position(|&byte| byte == b'\n').unwrap_or(0) + 1;
        } else {
            high = start;
        }
    }
    index[low..].lines().map_while(move |line| line.strip_prefix(&heading))
}
