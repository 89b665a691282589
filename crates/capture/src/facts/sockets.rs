//! The far end of a socket.

use super::socket_monitor;
use crate::kernel_file::Directory;
use crate::message::FoundWait;
use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use whyhung_snapshot::Wait;

/// By network namespace and table. Printing a table walks all of the node's connections, so each is read once.
#[derive(Default)]
pub struct Tables(HashMap<(u64, &'static str), Table>);

#[derive(Default)]
struct Table {
    by_inode: HashMap<u64, Socket>,
    by_ends: HashMap<(SocketAddr, SocketAddr), u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Socket {
    Internet { local: SocketAddr, remote: SocketAddr, listening: bool },
    Unix { path: Option<String>, listening: bool },
}

impl Tables {
    fn table(&mut self, process: &Directory, name: &'static str) -> &Table {
        // The files under `net` are shared by the processes of one namespace.
        let namespace = process.entry("net/unix").map_or(0, |entry| entry.st_ino);
        self.0.entry((namespace, name)).or_insert_with(|| {
            let parse = if name == "unix" { unix_socket } else { internet_socket };
            let by_inode: HashMap<_, _> =
                process.text(&format!("net/{name}")).unwrap_or_default().lines().filter_map(parse).collect();
            let by_ends = by_inode.iter().filter_map(|(&inode, socket)| match socket {
                Socket::Internet { local, remote, .. } => Some(((*local, *remote), inode)),
                Socket::Unix { .. } => None,
            });
            Table { by_ends: by_ends.collect(), by_inode }
        })
    }

    pub fn wait(&mut self, process: &Directory, fd: u32, inode: u64) -> FoundWait {
        let mut tables = ["unix", "tcp", "tcp6", "udp", "udp6"].into_iter();
        let mut quiet_ms = None;
        let (peer, peer_inode, listening) =
            match tables.find_map(|name| self.table(process, name).by_inode.get(&inode).cloned()) {
                Some(Socket::Internet { remote, listening, .. }) if remote.port() == 0 => (None, None, listening),
                Some(Socket::Internet { local, remote, .. }) => {
                    let far_end = ["tcp", "tcp6"]
                        .into_iter()
                        .find_map(|name| self.table(process, name).by_ends.get(&(remote, local)).copied());
                    quiet_ms = socket_monitor::tcp_quiet_ms(local, remote, inode);
                    (Some(remote.to_string()), far_end, false)
                }
                Some(Socket::Unix { listening: true, .. }) => (None, None, true),
                Some(Socket::Unix { path, .. }) => {
                    let far_end = socket_monitor::unix_peer(inode);
                    match far_end.and_then(|inode| self.table(process, "unix").by_inode.get(&inode)) {
                        Some(Socket::Unix { path: Some(far_path), .. }) => (Some(far_path.clone()), far_end, false),
                        _ => (path, far_end, false),
                    }
                }
                None => (None, None, false),
            };
        let wait = Wait::Socket { fd, peer, peer_pid: None, listening, quiet_ms };
        FoundWait { other_end: peer_inode.map(|inode| format!("socket:[{inode}]")), ..wait.into() }
    }
}

fn internet_socket(line: &str) -> Option<(u64, Socket)> {
    const LISTEN: &str = "0A";
    let words: Vec<_> = line.split_ascii_whitespace().collect();
    let socket = Socket::Internet {
        local: address(words.get(1)?)?,
        remote: address(words.get(2)?)?,
        listening: *words.get(3)? == LISTEN,
    };
    Some((words.get(9)?.parse().ok()?, socket))
}

/// The kernel prints each four bytes of an address as one of the machine's own numbers.
fn address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let word = |at: usize| Some(u32::from_str_radix(host.get(at * 8..at * 8 + 8)?, 16).ok()?.to_ne_bytes());
    let ip = match host.len() {
        8 => IpAddr::from(word(0)?),
        _ => IpAddr::from(<[u8; 16]>::try_from([word(0)?, word(1)?, word(2)?, word(3)?].as_flattened()).ok()?),
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

fn unix_socket(line: &str) -> Option<(u64, Socket)> {
    const ACCEPTING: &str = "00010000";
    let mut words = line.split_ascii_whitespace();
    let (flags, inode) = (words.nth(3)?, words.nth(2)?.parse().ok()?);
    let path = Some(words.collect::<Vec<_>>().join(" ")).filter(|path| !path.is_empty());
    Some((inode, Socket::Unix { path, listening: flags == ACCEPTING }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_as_people_write_them() {
        let shown = |text| address(text).unwrap().to_string();
        assert_eq!(shown("0100007F:1F90"), "127.0.0.1:8080");
        assert_eq!(shown("0000000000000000FFFF00000100007F:0016"), "127.0.0.1:22");
        assert_eq!(shown("00000000000000000000000001000000:0016"), "[::1]:22");
    }
}
