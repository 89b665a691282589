//! How much one snapshot may hold.
//!
//! The three bytes `{},` become a process of hundreds of bytes in memory, and compress to nothing. So a limit on the
//! text's length is not enough, and the lists are counted before anything is built from them.

use crate::{Frame, Snapshot, StackId};
use foldhash::{HashMap, HashSet};
use std::fmt;

/// What a frame takes in a report besides its names.
const BYTES_PER_FRAME: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Bytes,
    Processes,
    Threads,
    Samples,
    OpenFiles,
    Frames,
    Stacks,
    StackEntries,
    /// Ended tasks, ticks, kernel events and gaps.
    Events,
    OtherValues,
    StringBytes,
    /// Stacks share their frames in a snapshot, but not in a report.
    StackBytes,
}

impl Limit {
    pub const fn most(self) -> usize {
        match self {
            Self::Bytes | Self::StackBytes => 256 << 20,
            Self::Processes => 1 << 16,
            Self::Threads | Self::Events => 1 << 18,
            Self::Samples | Self::Stacks => 1 << 21,
            Self::OpenFiles | Self::Frames | Self::StringBytes => 1 << 20,
            Self::StackEntries => 1 << 24,
            Self::OtherValues => 1 << 22,
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let most = self.most();
        match self {
            Self::Bytes => write!(out, "{} MiB of JSON", most >> 20),
            Self::Processes => write!(out, "{most} processes"),
            Self::Threads => write!(out, "{most} threads"),
            Self::Samples => write!(out, "{most} samples"),
            Self::OpenFiles => write!(out, "{most} open files"),
            Self::Frames => write!(out, "{most} distinct frames"),
            Self::Stacks => write!(out, "{most} distinct stacks"),
            Self::StackEntries => write!(out, "{most} frames in all its distinct stacks"),
            Self::Events => write!(out, "{most} events and gaps"),
            Self::OtherValues => write!(out, "{most} arguments and other small values"),
            Self::StringBytes => write!(out, "{} MiB in one string", most >> 20),
            Self::StackBytes => write!(out, "{} MiB of stacks once they are written out", most >> 20),
        }
    }
}

/// Checks one snapshot's JSON. It builds nothing, and leaves syntax errors to the parser.
pub fn check_json(json: &[u8]) -> Result<(), Limit> {
    if json.len() > Limit::Bytes.most() {
        return Err(Limit::Bytes);
    }
    // Most snapshots are too short to reach the lowest limit, and counting commas is far quicker than the rest.
    let commas_in = |chunk: &[u8]| usize::from(chunk.iter().map(|&byte| u8::from(byte == b',')).sum::<u8>());
    if json.len() <= Limit::StringBytes.most()
        && json.chunks(128).map(commas_in).sum::<usize>() < Limit::Processes.most()
    {
        return Ok(());
    }
    count_values(json)
}

/// A list or an object that has not been closed yet.
#[derive(Clone, Copy)]
struct Open {
    is_list: bool,
    /// What its values count against. An item of a known list has a fixed size, so its fields count against nothing.
    limit: Option<Limit>,
}

fn count_values(json: &[u8]) -> Result<(), Limit> {
    /// The parser refuses more.
    const MAX_DEPTH: usize = 128;
    let mut counts = [0; Limit::StackBytes as usize];
    let mut open: Vec<Open> = Vec::new();
    let (mut at, mut last_string) = (0, &json[..0]);
    while let Some(&byte) = json.get(at) {
        at += 1;
        match byte {
            b'"' => {
                last_string = string_at(&json[at..]);
                at += last_string.len() + 1;
                if last_string.len() > Limit::StringBytes.most() {
                    return Err(Limit::StringBytes);
                }
                continue;
            }
            b'[' | b'{' if open.len() > MAX_DEPTH => return Err(Limit::OtherValues),
            b'[' => open.push(Open { is_list: true, limit: Some(limit_of_list(&open, last_string)) }),
            b'{' => {
                // A thread's `wait` is the one value that the parser holds whole, unknown fields and all.
                let is_known_item = match open.last() {
                    Some(Open { is_list: true, limit: Some(Limit::Samples) }) => true,
                    Some(Open { is_list: true, limit }) => *limit != Some(Limit::OtherValues) && open.len() < 6,
                    _ => false,
                };
                open.push(Open { is_list: false, limit: (!is_known_item).then_some(Limit::OtherValues) });
            }
            b']' | b'}' => {
                open.pop();
                continue;
            }
            b',' => {}
            _ => continue,
        }
        // A value follows an opening bracket or a comma, unless the list is empty.
        if let Some(limit) = open.last().and_then(|open| open.limit)
            && json.get(at) != Some(&b']')
        {
            counts[limit as usize] += 1;
            if counts[limit as usize] > limit.most() {
                return Err(limit);
            }
        }
    }
    Ok(())
}

/// What comes before the closing quote.
fn string_at(text: &[u8]) -> &[u8] {
    let mut end = 0;
    while end < text.len() && text[end] != b'"' {
        end += if text[end] == b'\\' { 2 } else { 1 };
    }
    &text[..end.min(text.len())]
}

/// `open` is what surrounds the list, and `key` is its name if that is an object.
fn limit_of_list(open: &[Open], key: &[u8]) -> Limit {
    match (open.len(), open.last(), key) {
        (_, Some(Open { limit: Some(Limit::Stacks), .. }), _) => Limit::StackEntries,
        // We write neither a list in a list nor an escaped name, but the parser could make processes of both.
        (_, None | Some(Open { is_list: true, .. }), _) | (1, ..) => Limit::Processes,
        _ if key.contains(&b'\\') => Limit::Processes,
        (2, _, b"processes") => Limit::Processes,
        (2, ..) => Limit::Events,
        (3, _, b"frames") => Limit::Frames,
        (3, _, b"stacks") => Limit::Stacks,
        (4, _, b"threads") => Limit::Threads,
        (4, _, b"files") => Limit::OpenFiles,
        (6, _, b"samples") => Limit::Samples,
        _ => Limit::OtherValues,
    }
}

/// Checks the size of a report on `snapshot`, which shows one sample of each thread, and equal ones once.
pub fn check_stacks(snapshot: &Snapshot, json_bytes: usize) -> Result<(), Limit> {
    let size_of_frame = |frame: &Frame| {
        let names = [&frame.function, &frame.file, &frame.module, &frame.build_id];
        BYTES_PER_FRAME + names.into_iter().flatten().map(String::len).sum::<usize>()
    };
    // An id beyond the text's length or the limit names no stack, and must not stretch this table.
    let mut sizes: Vec<Option<usize>> = Vec::new();
    let mut size_of = |id: Option<StackId>| {
        let Some(id) = id.filter(|id| (id.0 as usize) < json_bytes.min(Limit::Stacks.most())) else { return 0 };
        let index = id.0 as usize;
        sizes.resize(sizes.len().max(index + 1), None);
        *sizes[index].get_or_insert_with(|| snapshot.stacks.frames(id).map(size_of_frame).sum())
    };
    let mut shown: HashMap<&str, HashSet<_>> = HashMap::default();
    let mut total = 0;
    for process in &snapshot.processes {
        let shown = shown.entry(&process.name).or_default();
        for thread in &process.threads {
            let stacks = thread.samples.iter().map(|sample| (sample.stack, sample.kernel_stack));
            let sized = stacks.map(|(user, kernel)| (size_of(user) + size_of(kernel), (user, kernel)));
            if let Some((size, largest)) = sized.max_by_key(|(size, _)| *size)
                && shown.insert(largest)
            {
                total += size;
            }
            if total > Limit::StackBytes.most() {
                return Err(Limit::StackBytes);
            }
        }
    }
    Ok(())
}
