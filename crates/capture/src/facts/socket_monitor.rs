//! Questions to the kernel's `sock_diag` about one socket. It answers only for our own network namespace.

use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

const SOCK_DIAG_BY_FAMILY: u32 = 20;
const HEADER_BYTES: usize = 16;
/// Stands for every state, and for no cookie.
const ANY: u32 = u32::MAX;

/// The inode of a Unix socket's far end.
pub fn unix_peer(inode: u64) -> Option<u64> {
    const SHOW_PEER: u32 = 4;
    const PEER: u16 = 2;
    const DESCRIPTION_BYTES: usize = 16;
    let request = [libc::AF_UNIX as u32, ANY, u32::try_from(inode).ok()?, SHOW_PEER, ANY, ANY];
    let answer = ask(request.map(u32::to_ne_bytes).as_flattened())?;
    word(attribute(answer.get(DESCRIPTION_BYTES..)?, PEER)?, 0).map(u64::from)
}

/// The time since a TCP connection last sent or received data.
pub fn tcp_quiet_ms(local: SocketAddr, remote: SocketAddr, inode: u64) -> Option<u64> {
    const INFO: u16 = 2;
    const DESCRIPTION_BYTES: usize = 72;
    const INODE_AT: usize = 68;
    // Within `struct tcp_info`.
    const LAST_SENT_AT: usize = 44;
    const LAST_RECEIVED_AT: usize = 52;
    let family = if local.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let mut request = vec![family as u8, libc::IPPROTO_TCP as u8, 1 << (INFO - 1), 0];
    request.extend(ANY.to_ne_bytes());
    request.extend([local.port(), remote.port()].map(u16::to_be_bytes).as_flattened());
    for address in [local.ip(), remote.ip()] {
        match address {
            IpAddr::V4(address) => request.extend(address.octets().into_iter().chain([0; 12])),
            IpAddr::V6(address) => request.extend(address.octets()),
        }
    }
    request.extend([0, ANY, ANY].map(u32::to_ne_bytes).as_flattened());
    // In another namespace, the same addresses may be another connection's.
    let answer = ask(&request).filter(|answer| word(answer, INODE_AT).map(u64::from) == Some(inode))?;
    let info = attribute(answer.get(DESCRIPTION_BYTES..)?, INFO)?;
    Some(word(info, LAST_SENT_AT)?.min(word(info, LAST_RECEIVED_AT)?).into())
}

/// Both the request and the answer are without their headers.
fn ask(request: &[u8]) -> Option<Vec<u8>> {
    let header =
        [(HEADER_BYTES + request.len()) as u32, (libc::NLM_F_REQUEST as u32) << 16 | SOCK_DIAG_BY_FAMILY, 0, 0];
    let monitor =
        socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_NONBLOCK, SockProtocol::NetlinkSockDiag).ok()?;
    let message = [header.map(u32::to_ne_bytes).as_flattened(), request].concat();
    send(monitor.as_raw_fd(), &message, MsgFlags::empty()).ok()?;
    let mut answer = [0; 2048];
    let length = recv(monitor.as_raw_fd(), &mut answer, MsgFlags::empty()).ok()?;
    let is_description = word(&answer, 4)? & 0xffff == SOCK_DIAG_BY_FAMILY;
    answer.get(HEADER_BYTES..length).filter(|_| is_description).map(Vec::from)
}

/// Each attribute has its length, its kind and its value, padded to four bytes.
fn attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let header = word(attributes, 0)?;
        let (length, kind) = (usize::from(header as u16).max(4), (header >> 16) as u16);
        if kind == wanted {
            return attributes.get(4..length);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};
    use std::time::{Duration, Instant};

    #[test]
    fn data_on_a_connection_ends_its_quiet() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (mut server, _) = listener.accept().unwrap();
        let (local, remote) = (client.local_addr().unwrap(), client.peer_addr().unwrap());
        let inode = nix::sys::stat::fstat(&client).unwrap().st_ino;
        let quiet_ms = || tcp_quiet_ms(local, remote, inode).unwrap();
        while quiet_ms() < 200 {
            std::thread::sleep(Duration::from_millis(10));
        }
        let sent = Instant::now();
        server.write_all(b"x").unwrap();
        client.read_exact(&mut [0]).unwrap();
        assert!(quiet_ms() <= sent.elapsed().as_millis() as u64 + 20);
        assert_eq!(tcp_quiet_ms(local, remote, inode + 1), None);
    }
}
