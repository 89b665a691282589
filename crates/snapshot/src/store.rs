//! Snapshots as files: one line of JSON each, compressed with zstd. Files joined end to end are a valid file.

mod limits;
mod shed;

pub use limits::Limit;

use crate::{FORMAT, Snapshot};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};

/// How a snapshot file's name ends.
pub const SUFFIX: &str = ".json.zst";
/// How a snapshot file starts.
pub const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the snapshot has format {0}, and this whyhung reads up to format {FORMAT}: use a newer whyhung")]
    Newer(u32),
    #[error("the snapshot holds more than {0}, which is the limit")]
    TooLarge(Limit),
    #[error("cannot unpack the snapshot: {0}")]
    Unpack(#[from] io::Error),
    #[error("not a whyhung snapshot: {0}")]
    Json(#[from] serde_json::Error),
}

#[derive(Serialize, Deserialize)]
struct Versioned<S> {
    format: u32,
    snapshot: S,
}

/// What it writes, [`decode`] reads: a snapshot that is over a [`Limit`] loses parts, and gains a gap for each.
pub fn encode(snapshot: &Snapshot) -> io::Result<Vec<u8>> {
    let mut snapshot = Cow::Borrowed(snapshot);
    loop {
        let mut json = serde_json::to_vec(&Versioned { format: FORMAT, snapshot: &*snapshot })?;
        json.push(b'\n');
        match limits::check_json(&json).and_then(|()| limits::check_stacks(&snapshot, json.len())) {
            Ok(()) => return zstd::bulk::compress(&json, 1),
            Err(limit) => {
                drop(json);
                shed::shed(snapshot.to_mut(), limit);
            }
        }
    }
}

/// Reads a file's snapshots one at a time, so that memory does not grow with their number. It ends at an error.
pub fn decode(file: impl Read) -> Result<impl Iterator<Item = Result<Snapshot, Error>>, Error> {
    let mut lines = Some(BufReader::new(zstd::Decoder::new(file)?));
    let mut line = Vec::new();
    Ok(std::iter::from_fn(move || {
        line.clear();
        let snapshot = match lines.as_mut()?.take(Limit::Bytes.most() as u64 + 1).read_until(b'\n', &mut line) {
            Ok(0) => return None,
            Ok(_) => parse(&line),
            Err(error) => Err(error.into()),
        };
        if snapshot.is_err() {
            lines = None;
        }
        Some(snapshot)
    }))
}

fn parse(json: &[u8]) -> Result<Snapshot, Error> {
    let parsed = limits::check_json(json)
        .map_err(Error::TooLarge)
        .and_then(|()| Ok(serde_json::from_slice::<Versioned<Snapshot>>(json)?));
    match parsed {
        Ok(Versioned { format: ..=FORMAT, snapshot }) => {
            limits::check_stacks(&snapshot, json.len()).map_err(Error::TooLarge)?;
            Ok(snapshot)
        }
        Ok(Versioned { format, .. }) => Err(Error::Newer(format)),
        Err(error) => match serde_json::from_slice::<Versioned<Option<serde::de::IgnoredAny>>>(json) {
            Ok(Versioned { format, .. }) if format > FORMAT => Err(Error::Newer(format)),
            _ => Err(error),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Frame, Gap, OpenFile, Process, Sample, StacksBuilder, Thread};

    fn read(file: &[u8]) -> Vec<Result<Snapshot, Error>> {
        decode(file).unwrap().collect()
    }

    #[test]
    fn joined_files_read_as_one() {
        let snapshots = ["a", "b"].map(|node| Snapshot { node: node.into(), ..Snapshot::default() });
        let joined: Vec<u8> = snapshots.iter().flat_map(|snapshot| encode(snapshot).unwrap()).collect();
        assert_eq!(read(&joined).into_iter().map(Result::unwrap).collect::<Vec<_>>(), snapshots);
    }

    #[test]
    fn a_newer_format_is_refused_by_number_whatever_its_shape() {
        for json in [r#"{"format":2,"snapshot":{}}"#, r#"{"format":2,"snapshot":{"node":7}}"#, r#"{"format":2}"#] {
            let file = zstd::bulk::compress(json.as_bytes(), 1).unwrap();
            assert!(matches!(read(&file)[..], [Err(Error::Newer(2))]), "{json}");
        }
    }

    #[test]
    fn a_cut_file_is_an_error() {
        let file = encode(&Snapshot::default()).unwrap();
        assert!(matches!(read(&file[..file.len() - 3])[..], [Err(_)]));
    }

    #[test]
    fn a_small_file_cannot_ask_for_much_memory() {
        for (before, item, after, limit) in [
            (r#""processes":["#, "{}", "]", Limit::Processes),
            (r#""proc\u0065sses":["#, "{}", "]", Limit::Processes),
            (r#""processes":[{"name":"\"[","threads":["#, "{}", "]}]", Limit::Threads),
            (r#""processes":[{"threads":[{"samples":["#, "{}", "]}]}]", Limit::Samples),
            (r#""processes":[{"files":["#, "{}", "]}]", Limit::OpenFiles),
            (r#""stacks":{"frames":["#, "{}", "]}", Limit::Frames),
            (r#""gaps":["#, "{}", "]", Limit::Events),
        ] {
            let json = |count| {
                let items = format!("{item},").repeat(count - 1);
                format!(r#"{{"format":1,"snapshot":{{{before}{items}{item}{after}}}}}"#)
            };
            assert_eq!(limits::check_json(json(limit.most()).as_bytes()), Ok(()), "{before}");
            let file = zstd::bulk::compress(json(limit.most() + 1).as_bytes(), 1).unwrap();
            assert!(matches!(read(&file)[..], [Err(Error::TooLarge(found))] if found == limit), "{before}");
        }
    }

    fn stored(snapshot: &Snapshot) -> (Snapshot, Vec<String>) {
        let stored = read(&encode(snapshot).unwrap()).remove(0).unwrap();
        let gaps = stored.gaps.iter().map(|gap| gap.what.clone()).collect();
        (stored, gaps)
    }

    #[test]
    fn a_snapshot_over_a_limit_is_stored_without_its_least_useful_parts() {
        let files = vec![OpenFile { path: "x".repeat(Limit::StringBytes.most() + 1), ..OpenFile::default() }];
        let process = Process { files, command: vec!["solver".into()], ..Process::default() };
        let (kept, gaps) = stored(&Snapshot { processes: vec![process], ..Snapshot::default() });
        assert_eq!((&kept.processes[0].command[..], &gaps[..]), (&["solver".into()][..], &["open files".into()][..]));

        let processes = vec![Process::default(); Limit::Processes.most() + 2];
        let (kept, gaps) = stored(&Snapshot { processes, ..Snapshot::default() });
        assert_eq!(kept.processes.len(), Limit::Processes.most() / 2 + 1);
        assert_eq!(gaps, [Gap::OVERTAKEN, "some processes and threads"]);

        let (kept, gaps) = stored(&Snapshot { node: "n".repeat(2 << 20), ..Snapshot::default() });
        assert_eq!((kept.node.len(), &gaps[..]), (256, &[Gap::OVERTAKEN.into()][..]));
    }

    #[test]
    fn one_long_name_cannot_be_repeated_into_gigabytes() {
        let mut stacks = StacksBuilder::default();
        let frame = Frame { function: Some("f".repeat(1000)), ..Frame::default() };
        let samples = vec![Sample { stack: Some(stacks.add(vec![frame; 1000])), ..Sample::default() }];
        let threads = vec![Thread { samples, ..Thread::default() }];
        let process = |pid: u32| Process { pid, name: pid.to_string(), threads: threads.clone(), ..Process::default() };
        let snapshot =
            Snapshot { processes: (0..300).map(process).collect(), stacks: stacks.finish(), ..Snapshot::default() };
        let json = serde_json::to_vec(&Versioned { format: FORMAT, snapshot: &snapshot }).unwrap();
        assert!(matches!(parse(&json), Err(Error::TooLarge(Limit::StackBytes))));

        let (kept, gaps) = stored(&snapshot);
        let stack = kept.processes[299].threads[0].samples[0].stack.unwrap();
        assert_eq!((kept.stacks.frames(stack).count(), &gaps[..]), (500, &["outer frames".into()][..]));
    }
}
