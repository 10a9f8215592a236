//! A socket's two ends, and which socket the other end is.
//!
//! Taking a copy of the descriptor would be simpler. But it could outlast the program's own close,
//! and then epoll would go on telling the program of a connection that it has freed.

use super::{
    budget::Budget,
    diag::{ACCEPTING, CONNECTING, Diag, ESTABLISHED, InetSocket, LISTENING, UnixSocket},
};
use crate::{Descriptor, DescriptorKind, Role, linux::procfs::Task};
use rustc_hash::FxHashMap;
use std::{fs, io, net::SocketAddr, path::Path};

const MOST_SOCKETS: usize = 1 << 17;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Socket {
    /// Without its peers.
    pub descriptor: Descriptor,
    /// The inode of the other end, if that is on this machine.
    pub peer: Option<u32>,
    /// Whether this will change. Until a connection is accepted, its peer is the listener.
    pub is_pending: bool,
}

/// Sockets by their inodes, which are not reused.
#[derive(Default)]
pub struct Sockets(FxHashMap<u32, Socket>);

impl Sockets {
    /// The socket behind a thread's `link`.
    pub fn find(&mut self, task: Task, link: &Path, inode: u32, budget: &mut Budget) -> Socket {
        if let Some(known) = self.0.get(&inode).filter(|known| !known.is_pending) {
            return known.clone();
        }
        let mut protocol = [0; 32];
        let length = rustix::fs::getxattr(link, "system.sockprotoname", &mut protocol[..]);
        let protocol = String::from_utf8_lossy(&protocol[..length.unwrap_or(0)]).to_lowercase();
        let (kind, name) = match protocol.trim_end_matches('\0').trim_end_matches("v6") {
            "tcp" => (DescriptorKind::Tcp, ""),
            "udp" => (DescriptorKind::Udp, ""),
            "unix" | "unix-stream" => (DescriptorKind::Unix, ""),
            other => (DescriptorKind::Socket, other),
        };
        let descriptor = Descriptor { kind, name: name.into(), ..Descriptor::default() };
        let bare = Socket { descriptor, peer: None, is_pending: false };
        if self.0.len() > MOST_SOCKETS {
            self.0.clear();
        }
        if kind != DescriptorKind::Socket && budget.spend(|| self.list(task, kind, inode)).is_none()
        {
            return self.0.get(&inode).cloned().unwrap_or(Socket { is_pending: true, ..bare });
        }
        self.0.entry(inode).or_insert(bare).clone()
    }

    /// Reads the sockets of a thread's network namespace. One from outside can be passed in.
    fn list(&mut self, task: Task, kind: DescriptorKind, wanted: u32) {
        let theirs = task.path("ns/net");
        let is_ours = fs::read_link(&theirs).ok() == fs::read_link("/proc/self/ns/net").ok();
        self.0.remove(&wanted);
        for namespace in (!is_ours).then_some(Some(&*theirs)).into_iter().chain([None]) {
            match Diag::open(namespace).and_then(|diag| listed(&diag, kind)) {
                Ok(sockets) => self.0.extend(sockets),
                Err(error) => log::debug!("cannot list the sockets of {}: {error}", task.pid),
            }
            if self.0.contains_key(&wanted) {
                break;
            }
        }
    }
}

fn listed(diag: &Diag, kind: DescriptorKind) -> io::Result<Vec<(u32, Socket)>> {
    Ok(match kind {
        DescriptorKind::Tcp => pair_inet(kind, &diag.inet(libc::IPPROTO_TCP)?),
        DescriptorKind::Udp => pair_inet(kind, &diag.inet(libc::IPPROTO_UDP)?),
        _ => pair_unix(&diag.unix()?),
    })
}

fn pair_inet(kind: DescriptorKind, all: &[InetSocket]) -> Vec<(u32, Socket)> {
    let by_ends = FxHashMap::from_iter(all.iter().map(|it| ((it.local, it.remote), it)));
    let mut listeners = FxHashMap::<u16, Vec<&InetSocket>>::default();
    for socket in all.iter().filter(|it| it.remote.port() == 0) {
        listeners.entry(socket.local.port()).or_default().push(socket);
    }
    let listener = |address: SocketAddr| {
        let on_port = || listeners.get(&address.port()).into_iter().flatten();
        let exact = on_port().find(|it| it.local == address);
        exact.or_else(|| on_port().find(|it| it.local.ip().is_unspecified())).map(|it| it.inode)
    };
    let describe = |&InetSocket { inode, state, local, remote }: &InetSocket| {
        let mut descriptor = Descriptor { kind, name: local.to_string(), ..Descriptor::default() };
        if remote.port() == 0 {
            descriptor.role = Some(Role::Listening);
            return (inode, Socket { descriptor, ..Socket::default() });
        }
        let other = by_ends.get(&(remote, local));
        let is_local = other.is_some() || remote.ip().is_loopback() || remote.ip() == local.ip();
        let server = listener(remote).filter(|_| is_local);
        descriptor.remote = remote.to_string();
        descriptor.role = match (listener(local), server) {
            (Some(_), _) => Some(Role::Accepted),
            // Its listener has been closed, and either end may have been the server.
            (None, None) if other.is_some() => None,
            (None, _) => Some(Role::Outgoing),
        };
        let is_pending = state == CONNECTING
            || other.is_some_and(|it| it.inode == 0 && matches!(it.state, ESTABLISHED | ACCEPTING));
        let peer = other.map(|it| it.inode).filter(|&inode| inode != 0);
        let peer = peer.or(server.filter(|_| is_pending || kind == DescriptorKind::Udp));
        (inode, Socket { descriptor, peer, is_pending })
    };
    all.iter().filter(|it| it.inode != 0).map(describe).collect()
}

fn pair_unix(all: &[UnixSocket]) -> Vec<(u32, Socket)> {
    let by_inode = FxHashMap::from_iter(all.iter().map(|it| (it.inode, it)));
    let backlogs = all.iter().flat_map(|it| it.backlog.iter().map(move |&client| (client, it)));
    let listener_of = FxHashMap::from_iter(backlogs);
    let describe = |socket: &UnixSocket| {
        let listener = listener_of.get(&socket.inode);
        let other = listener.or_else(|| by_inode.get(&socket.peer));
        let (name, remote) = (socket.name.clone(), other.map(|it| it.name.clone()));
        let remote = remote.unwrap_or_default();
        let role = match (name.is_empty(), remote.is_empty()) {
            _ if socket.state == LISTENING => Some(Role::Listening),
            (false, _) if socket.is_datagram && socket.peer == 0 => Some(Role::Listening),
            (false, true) => Some(Role::Accepted),
            (true, false) => Some(Role::Outgoing),
            _ => None,
        };
        let kind = DescriptorKind::Unix;
        let descriptor = Descriptor { kind, name, remote, role, ..Descriptor::default() };
        let peer = Some(listener.map_or(socket.peer, |it| it.inode)).filter(|&inode| inode != 0);
        (socket.inode, Socket { descriptor, peer, is_pending: listener.is_some() })
    };
    all.iter().map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_end_on_this_machine_is_a_peer() {
        let (accepted, outgoing) = (Some(Role::Accepted), Some(Role::Outgoing));
        let cases = [
            (1, LISTENING, "[::]:80", "[::]:0", Some(Role::Listening), None),
            (2, ESTABLISHED, "127.0.0.1:40000", "127.0.0.1:80", outgoing, Some(3)),
            (3, ESTABLISHED, "127.0.0.1:80", "127.0.0.1:40000", accepted, Some(2)),
            // In the listener's backlog, and then closed by the server.
            (4, ESTABLISHED, "127.0.0.1:40001", "127.0.0.1:80", outgoing, Some(1)),
            (0, ESTABLISHED, "127.0.0.1:80", "127.0.0.1:40001", None, None),
            (5, 8, "127.0.0.1:40002", "127.0.0.1:80", outgoing, None),
            (0, 5, "127.0.0.1:80", "127.0.0.1:40002", None, None),
            // The same port on another machine.
            (6, CONNECTING, "192.0.2.1:40003", "192.0.2.2:80", outgoing, None),
            (7, ESTABLISHED, "127.0.0.1:40004", "127.0.0.1:81", None, Some(8)),
            (8, ESTABLISHED, "127.0.0.1:81", "127.0.0.1:40004", None, Some(7)),
        ];
        let all = cases.map(|(inode, state, local, remote, ..)| {
            let [local, remote] = [local, remote].map(|it| it.parse().unwrap());
            InetSocket { inode, state, local, remote }
        });
        let found = FxHashMap::from_iter(pair_inet(DescriptorKind::Tcp, &all));
        for (inode, .., role, peer) in cases.into_iter().filter(|case| case.0 != 0) {
            assert_eq!(
                (found[&inode].descriptor.role, found[&inode].peer),
                (role, peer),
                "{inode}"
            );
        }
    }
}
