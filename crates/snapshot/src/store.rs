//! Snapshots as files: one line of JSON each, compressed with zstd. Files joined end to end are a valid file.

use crate::{FORMAT, Snapshot};
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, BufReader, Read};

/// How a snapshot file's name ends.
pub const SUFFIX: &str = ".json.zst";
/// How a snapshot file starts.
pub const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// The most JSON that one node's snapshot may unpack to. A thread takes about 500 bytes.
pub const MAX_BYTES: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the snapshot has format {0}, and this whyhung reads up to format {FORMAT}: use a newer whyhung")]
    Newer(u32),
    #[error("a snapshot unpacks to more than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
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

pub fn encode(snapshot: &Snapshot) -> io::Result<Vec<u8>> {
    let mut json = serde_json::to_vec(&Versioned { format: FORMAT, snapshot })?;
    json.push(b'\n');
    zstd::bulk::compress(&json, 1)
}

/// Reads a file's snapshots one at a time, so that memory does not grow with their number. It ends at an error.
pub fn decode(file: impl Read) -> Result<impl Iterator<Item = Result<Snapshot, Error>>, Error> {
    let mut lines = Some(BufReader::new(zstd::Decoder::new(file)?));
    let mut line = Vec::new();
    Ok(std::iter::from_fn(move || {
        line.clear();
        let snapshot = match lines.as_mut()?.take(MAX_BYTES + 1).read_until(b'\n', &mut line) {
            Ok(0) => return None,
            Ok(length) if length as u64 > MAX_BYTES => Err(Error::TooLarge),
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
    match serde_json::from_slice::<Versioned<Snapshot>>(json) {
        Ok(Versioned { format: ..=FORMAT, snapshot }) => Ok(snapshot),
        Ok(Versioned { format, .. }) => Err(Error::Newer(format)),
        Err(error) => match serde_json::from_slice::<Versioned<Option<serde::de::IgnoredAny>>>(json) {
            Ok(Versioned { format, .. }) if format > FORMAT => Err(Error::Newer(format)),
            _ => Err(error.into()),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
}
