//! A socket between two workers that carries a value, raw bytes and open files.

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::{Serialize, de::DeserializeOwned};
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

/// The kernel takes 253 in one message.
pub const FILES_PER_MESSAGE: usize = 250;

pub struct Parcel<T> {
    pub value: T,
    pub bytes: Vec<u8>,
    /// Fewer than were sent, if the receiver may open no more.
    pub files: Vec<OwnedFd>,
}

pub fn send<T: Serialize>(mut socket: &UnixStream, value: &T, bytes: &[u8], files: &[RawFd]) -> io::Result<()> {
    let json = serde_json::to_vec(value)?;
    let batches = files.chunks(FILES_PER_MESSAGE);
    socket.write_all([json.len(), bytes.len(), batches.len()].map(usize::to_ne_bytes).as_flattened())?;
    for batch in batches {
        let with = |files| send_with_files(socket.as_raw_fd(), &[0], files);
        with(batch).or_else(|_| with(&[]))?;
    }
    socket.write_all(&json)?;
    socket.write_all(bytes)
}

/// An error once the sender has finished.
pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<Parcel<T>> {
    let mut header = [[0; size_of::<usize>()]; 3];
    socket.read_exact(header.as_flattened_mut())?;
    let [json_length, length, batches] = header.map(usize::from_ne_bytes);
    let (mut files, mut in_order) = (Vec::new(), true);
    for batch in 0..batches {
        in_order &= files.len() == batch * FILES_PER_MESSAGE;
        let (_, batch) = receive_with_files(socket.as_raw_fd(), &mut [0])?;
        if in_order {
            files.extend(batch);
        }
    }
    let (mut json, mut bytes) = (vec![0; json_length], vec![0; length]);
    socket.read_exact(&mut json)?;
    socket.read_exact(&mut bytes)?;
    Ok(Parcel { value: serde_json::from_slice(&json)?, bytes, files })
}

/// One message, with up to [`FILES_PER_MESSAGE`] open files.
pub fn send_with_files(socket: RawFd, bytes: &[u8], files: &[RawFd]) -> io::Result<()> {
    let rights = (!files.is_empty()).then_some(ControlMessage::ScmRights(files));
    sendmsg::<()>(socket, &[IoSlice::new(bytes)], rights.as_slice(), MsgFlags::MSG_NOSIGNAL, None)?;
    Ok(())
}

/// Returns how much of `bytes` the message has filled, and its files.
pub fn receive_with_files(socket: RawFd, bytes: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    let (mut data, mut space) = ([IoSliceMut::new(bytes)], nix::cmsg_space!([RawFd; FILES_PER_MESSAGE]));
    let message = recvmsg::<()>(socket, &mut data, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let mut files = Vec::new();
    for control in message.cmsgs().into_iter().flatten() {
        if let ControlMessageOwned::ScmRights(fds) = control {
            // SAFETY: the kernel has just made these descriptors for this process.
            files.extend(fds.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
        }
    }
    Ok((message.bytes, files))
}
