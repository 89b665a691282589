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
    let fd = socket.as_raw_fd();
    let json = serde_json::to_vec(value)?;
    let mut batches = files.chunks(FILES_PER_MESSAGE);
    let first_batch = batches.next().unwrap_or_default();
    let header = [json.len(), bytes.len(), batches.len()].map(usize::to_ne_bytes);
    // Each write wakes the receiver, so all that can go in one does.
    let whole = [header.as_flattened(), &json, bytes].concat();
    let with = |bytes, files| send_with_files(fd, bytes, files).or_else(|_| send_with_files(fd, bytes, &[]));
    let sent = with(&whole, first_batch)?;
    socket.write_all(&whole[sent..])?;
    batches.try_for_each(|batch| with(&[0], batch).map(drop))
}

/// An error once the sender has finished.
pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<Parcel<T>> {
    let mut header = [[0; size_of::<usize>()]; 3];
    let (filled, mut files) = receive_with_files(socket.as_raw_fd(), header.as_flattened_mut())?;
    socket.read_exact(&mut header.as_flattened_mut()[filled..])?;
    let [json_length, length, more_batches] = header.map(usize::from_ne_bytes);
    let mut json = vec![0; json_length + length];
    socket.read_exact(&mut json)?;
    let bytes = json.split_off(json_length);
    for before in 1..=more_batches {
        let (_, batch) = receive_with_files(socket.as_raw_fd(), &mut [0])?;
        // Files are known by their place, so none may follow one that was lost.
        if files.len() == before * FILES_PER_MESSAGE {
            files.extend(batch);
        }
    }
    Ok(Parcel { value: serde_json::from_slice(&json)?, bytes, files })
}

/// One message, with up to [`FILES_PER_MESSAGE`] open files. Returns how many of the bytes were sent.
pub fn send_with_files(socket: RawFd, bytes: &[u8], files: &[RawFd]) -> io::Result<usize> {
    let rights = (!files.is_empty()).then_some(ControlMessage::ScmRights(files));
    Ok(sendmsg::<()>(socket, &[IoSlice::new(bytes)], rights.as_slice(), MsgFlags::MSG_NOSIGNAL, None)?)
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
