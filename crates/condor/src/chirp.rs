//! Chirp, the starter's line protocol for a job's attributes and its files on the access point.
//!
//! Every call can block, so call it in a worker.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;

const LONGEST_LINE: u64 = 4096;
/// The starter and the shadow each hold a whole piece in memory.
const PIECE: usize = 1 << 20;

pub struct Chirp(BufReader<TcpStream>);

/// One argument of a request.
pub fn word(text: &str) -> String {
    text.chars().flat_map(|c| (c == '\\' || c.is_ascii_whitespace()).then_some('\\').into_iter().chain([c])).collect()
}

impl Chirp {
    pub fn connect() -> io::Result<Self> {
        let path = std::env::var_os("_CONDOR_CHIRP_CONFIG").ok_or_else(|| io::Error::other("Chirp is off"))?;
        let config = std::fs::read_to_string(path)?;
        let [host, port, cookie] = config.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(io::Error::other("the Chirp configuration is not `host port cookie`"));
        };
        let stream = TcpStream::connect((host, port.parse().map_err(io::Error::other)?))?;
        stream.set_nodelay(true)?;
        let mut chirp = Self(BufReader::new(stream));
        chirp.request(&["cookie", cookie])?;
        Ok(chirp)
    }

    pub fn request(&mut self, words: &[&str]) -> io::Result<u64> {
        self.request_with(words, &[])
    }

    fn request_with(&mut self, words: &[&str], data: &[u8]) -> io::Result<u64> {
        let line = words.iter().map(|text| word(text)).collect::<Vec<_>>().join(" ");
        if line.contains('\n') {
            return Err(io::Error::other("Chirp cannot carry a line break"));
        }
        self.0.get_mut().write_all(&[line.as_bytes(), b"\n", data].concat())?;
        let answer: i64 = self.line()?.trim().parse().map_err(|_| io::Error::other("Chirp gave no answer"))?;
        u64::try_from(answer).map_err(|_| match answer {
            -1 | -2 => ErrorKind::PermissionDenied.into(),
            -3 => ErrorKind::NotFound.into(),
            -4 => ErrorKind::AlreadyExists.into(),
            -6 => ErrorKind::StorageFull.into(),
            _ => io::Error::other(format!("Chirp refused `{}` with code {answer}", words[0])),
        })
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.0.by_ref().take(LONGEST_LINE).read_line(&mut line)?;
        Ok(line)
    }

    /// For a request that is answered by a length and that many bytes.
    pub fn text(&mut self, words: &[&str]) -> io::Result<String> {
        let (length, mut bytes) = (self.request(words)?, Vec::new());
        self.0.by_ref().take(length).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The type and permissions of `path` itself, not of what it links to.
    pub fn mode(&mut self, path: &str) -> io::Result<u32> {
        self.status_field(path, 2)
    }

    /// When `path` was last written, in seconds since 1970.
    pub fn modified(&mut self, path: &str) -> io::Result<u32> {
        self.status_field(path, 11)
    }

    fn status_field(&mut self, path: &str, index: usize) -> io::Result<u32> {
        self.request(&["lstat", path])?;
        self.line()?.split_whitespace().nth(index).unwrap_or_default().parse().map_err(io::Error::other)
    }

    /// Writes `data` to a file that only its owner can read. `flags` are Chirp's letters.
    pub fn write(&mut self, path: &str, flags: &str, data: &[u8]) -> io::Result<()> {
        self.with_file(path, flags, |chirp, file| {
            data.chunks(PIECE).try_for_each(|piece| {
                let written = chirp.request_with(&["write", file, &piece.len().to_string()], piece)?;
                if written == piece.len() as u64 { Ok(()) } else { Err(ErrorKind::StorageFull.into()) }
            })
        })
    }

    pub fn head(&mut self, path: &str, most: u64) -> io::Result<String> {
        self.with_file(path, "r", |chirp, file| chirp.text(&["read", file, &most.to_string()]))
    }

    fn with_file<T>(
        &mut self,
        path: &str,
        flags: &str,
        work: impl FnOnce(&mut Self, &str) -> io::Result<T>,
    ) -> io::Result<T> {
        let file = self.request(&["open", path, flags, &0o600.to_string()])?.to_string();
        // The file's status follows.
        self.line()?;
        let outcome = work(self, &file);
        self.request(&["close", &file]).and(outcome)
    }
}
