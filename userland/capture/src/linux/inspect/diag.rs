//! The kernel's lists of sockets, through sock_diag(7). They hold no payload.

use rustix::{
    net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};
use std::{
    fs::File,
    io,
    net::{IpAddr, SocketAddr},
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

pub const ESTABLISHED: u8 = 1;
pub const CONNECTING: u8 = 2;
pub const ACCEPTING: u8 = 3;
pub const LISTENING: u8 = 10;
/// A busy server has very many of these, and nobody waits on them.
const TIME_WAIT: u8 = 6;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const HEADER_BYTES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InetSocket {
    /// It is 0 until the socket has been accepted, and once it has been closed.
    pub inode: u32,
    pub state: u8,
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnixSocket {
    pub inode: u32,
    pub state: u8,
    pub is_datagram: bool,
    pub name: String,
    /// The inode of its other end, or 0.
    pub peer: u32,
    /// The clients that a listener has not yet accepted.
    pub backlog: Vec<u32>,
}

pub struct Diag(OwnedFd);

impl Diag {
    /// For our own network namespace, or for the one that a file stands for, which takes root.
    pub fn open(namespace: Option<&Path>) -> io::Result<Self> {
        let open = || {
            let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
            Ok(Self(net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)?))
        };
        let Some(namespace) = namespace.map(File::open).transpose()? else { return open() };
        // A socket stays in the namespace of the thread that made it.
        let visitor = std::thread::Builder::new().spawn(move || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            open()
        });
        visitor?.join().map_err(|_| io::ErrorKind::Other)?
    }

    pub fn inet(&self, protocol: i32) -> io::Result<Vec<InetSocket>> {
        let mut sockets = Vec::new();
        for family in [libc::AF_INET, libc::AF_INET6] {
            let mut request = vec![family as u8, protocol as u8, 0, 0];
            request.extend((!(1_u32 << TIME_WAIT)).to_ne_bytes());
            request.extend([0; 48]);
            self.dump(&request, |message| sockets.extend(inet_socket(message)))?;
        }
        Ok(sockets)
    }

    pub fn unix(&self) -> io::Result<Vec<UnixSocket>> {
        const NAME_PEER_AND_BACKLOG: u32 = 1 | 4 | 8;
        let mut request = vec![libc::AF_UNIX as u8, 0, 0, 0];
        request.extend([u32::MAX, 0, NAME_PEER_AND_BACKLOG, 0, 0].map(u32::to_ne_bytes).concat());
        let mut sockets = Vec::new();
        self.dump(&request, |message| sockets.extend(unix_socket(message)))?;
        Ok(sockets)
    }

    fn dump(&self, request: &[u8], mut each: impl FnMut(&[u8])) -> io::Result<()> {
        let length = (HEADER_BYTES + request.len()) as u32;
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
        let kind = [SOCK_DIAG_BY_FAMILY, flags].map(u16::to_ne_bytes).concat();
        let message = [&length.to_ne_bytes(), &kind[..], &[0; 8], request].concat();
        net::send(&self.0, &message, SendFlags::empty())?;
        let mut buffer = vec![0; 32 << 10];
        loop {
            // The kernel writes each part of a dump as the one before is taken.
            let (length, _) = net::recv(&self.0, &mut buffer[..], RecvFlags::DONTWAIT)?;
            let mut rest = &buffer[..length];
            while let Some(length) = word(rest, 0).map(|length| length as usize) {
                let body = rest.get(HEADER_BYTES..length).ok_or(io::ErrorKind::InvalidData)?;
                if half(rest, 4) != Some(SOCK_DIAG_BY_FAMILY) {
                    return Ok(());
                }
                each(body);
                rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}

fn half(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Reads a `struct inet_diag_msg`.
fn inet_socket(message: &[u8]) -> Option<InetSocket> {
    let inode = word(message, 68)?;
    let address = |port: usize, host: usize| {
        let host = match i32::from(message[0]) {
            libc::AF_INET => IpAddr::from(*message[host..].first_chunk::<4>()?),
            _ => IpAddr::from(*message[host..].first_chunk::<16>()?).to_canonical(),
        };
        Some(SocketAddr::new(host, u16::from_be(half(message, port)?)))
    };
    Some(InetSocket { inode, state: message[1], local: address(4, 8)?, remote: address(6, 24)? })
}

/// Reads a `struct unix_diag_msg` and its attributes.
fn unix_socket(message: &[u8]) -> Option<UnixSocket> {
    let (inode, mut rest) = (word(message, 4)?, message.get(16..)?);
    let is_datagram = i32::from(message[1]) == libc::SOCK_DGRAM;
    let mut socket = UnixSocket { inode, state: message[2], is_datagram, ..UnixSocket::default() };
    while let Some(length) = half(rest, 0).map(usize::from) {
        let value = rest.get(4..length)?;
        match half(rest, 2)? {
            0 => {
                // An abstract name begins with a NUL, for which tools show an at sign.
                let name = String::from_utf8_lossy(value);
                socket.name = name.trim_end_matches('\0').replace('\0', "@");
            }
            2 => socket.peer = word(value, 0)?,
            3 => socket.backlog = value.chunks(4).filter_map(|it| word(it, 0)).collect(),
            _ => {}
        }
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Some(socket)
}
