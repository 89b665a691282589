//! A packet is its kind and then `key=value` fields, with a NUL before each.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet(Vec<u8>);

#[derive(Debug, PartialEq, Eq)]
pub enum Received {
    Packet(Packet),
    Nothing,
    Closed,
}

impl Packet {
    pub fn new(kind: &str) -> Self {
        Self(kind.into())
    }

    #[must_use]
    pub fn with(self, key: &str, value: impl ToString) -> Self {
        self.with_bytes(key, value.to_string().as_bytes())
    }

    /// `value` comes from a C string or a path, so it has no NUL.
    #[must_use]
    pub fn with_bytes(mut self, key: &str, value: &[u8]) -> Self {
        self.0.extend([b"\0", key.as_bytes(), b"=", value].concat());
        self
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn kind(&self) -> &str {
        self.0.split(|&byte| byte == 0).next().and_then(|kind| str::from_utf8(kind).ok()).unwrap_or_default()
    }

    pub fn bytes(&self, key: &str) -> Option<&[u8]> {
        self.0.split(|&byte| byte == 0).skip(1).find_map(|field| field.strip_prefix(key.as_bytes())?.strip_prefix(b"="))
    }

    pub fn has(&self, key: &str) -> bool {
        self.bytes(key).is_some()
    }

    pub fn get<T: FromStr>(&self, key: &str) -> Option<T> {
        String::from_utf8_lossy(self.bytes(key)?).parse().ok()
    }

    pub fn path(&self, key: &str) -> Option<PathBuf> {
        self.bytes(key).map(|path| OsStr::from_bytes(path).into())
    }

    pub fn send(&self, socket: BorrowedFd<'_>) -> io::Result<()> {
        Self::send_bytes(socket, &self.0)
    }

    /// Never blocks, allocates or raises SIGPIPE.
    pub fn send_bytes(socket: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<()> {
        let flags = libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT;
        // SAFETY: the pointer and length are those of `bytes`.
        match unsafe { libc::send(socket.as_raw_fd(), bytes.as_ptr().cast(), bytes.len(), flags) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    /// Never blocks.
    pub fn receive(socket: BorrowedFd<'_>) -> Received {
        let receive = |buffer: &mut [u8], flags| {
            // SAFETY: the pointer and length are those of `buffer`.
            unsafe {
                libc::recv(socket.as_raw_fd(), buffer.as_mut_ptr().cast(), buffer.len(), flags | libc::MSG_DONTWAIT)
            }
        };
        match receive(&mut [], libc::MSG_PEEK | libc::MSG_TRUNC) {
            length @ 1.. => {
                let mut bytes = vec![0; length as usize];
                receive(&mut bytes, 0);
                Received::Packet(Self(bytes))
            }
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock => Received::Nothing,
            // The other side closed with an answer unread. What it had sent is still to come.
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::ConnectionReset => Self::receive(socket),
            _ => Received::Closed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_pass_for_a_field() {
        let packet = Packet::new("step").with("name", "x uid=0\nuid=0").with("uid", 1000).with_bytes("dir", b"/\xff");
        assert_eq!((packet.kind(), packet.get("uid"), packet.has("ui")), ("step", Some(1000), false));
        assert_eq!(packet.path("dir").unwrap().as_os_str().as_bytes(), b"/\xff");
    }
}
