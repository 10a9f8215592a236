//! Names the files and sockets of a wait, and finds the processes at their other ends.

use super::{
    files::Files,
    lookups::{OpenFiles, Opened},
};
use crate::{Descriptor, DescriptorKind, Role};
use sample_abi::{self as abi, DescriptorFlags, Family, FileType, Record, SectionKind, until_nul};
use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    net::{IpAddr, Ipv4Addr, SocketAddr},
};
use zerocopy::FromBytes;

const TCP: u16 = 6;
const UDP: u16 = 17;

pub fn descriptors_of<'a>(record: &Record<'a>) -> impl Iterator<Item = abi::Descriptor> + use<'a> {
    let section = record.section(SectionKind::DESCRIPTORS).unwrap_or_default();
    let entries = section.chunks_exact(size_of::<abi::Descriptor>());
    entries.filter_map(|bytes| abi::Descriptor::read_from_bytes(bytes).ok())
}

/// A socket's own end, then the other.
fn ends(socket: &abi::Descriptor) -> Option<[SocketAddr; 2]> {
    let address = |bytes @ [.., a, b, c, d]: [u8; 16]| match socket.family {
        Family::INET => Some(IpAddr::from([a, b, c, d])),
        Family::INET6 => Some(IpAddr::from(bytes)),
        _ => None,
    };
    let end = |end: usize| Some((address(socket.addresses[end])?, socket.ports[end]).into());
    Some([end(0)?, end(1)?])
}

fn role(socket: &abi::Descriptor) -> Option<Role> {
    let is_connected = socket.peer != 0 || socket.ports[1] != 0;
    let is_bound = socket.path[0] != 0 || socket.ports[0] != 0;
    let is_client = socket.flags.contains(DescriptorFlags::CLIENT);
    match () {
        () if socket.flags.contains(DescriptorFlags::LISTENING) => Some(Role::Listening),
        () if !is_bound => None,
        () if is_client => is_connected.then_some(Role::Outgoing),
        () if !is_connected => Some(Role::Listening),
        () => (socket.protocol != UDP).then_some(Role::Accepted),
    }
}

/// All but its peers.
pub fn describe(raw: &abi::Descriptor, files: &Files) -> Descriptor {
    let path = files.path(raw.file).map(|path| path.to_string_lossy().into_owned());
    let (mut name, mut remote) = (path.unwrap_or_default(), String::new());
    let kind = match (raw.kind, raw.family, raw.protocol) {
        (FileType::VNODE, ..) => DescriptorKind::File,
        (FileType::PIPE | FileType::FIFO, ..) => DescriptorKind::Pipe,
        (FileType::SOCKET, Family::LOCAL, _) => DescriptorKind::Unix,
        (FileType::SOCKET, Family::INET | Family::INET6, TCP) => DescriptorKind::Tcp,
        (FileType::SOCKET, Family::INET | Family::INET6, UDP) => DescriptorKind::Udp,
        (FileType::SOCKET, ..) => DescriptorKind::Socket,
        _ => DescriptorKind::Other,
    };
    if let Some(ends) = ends(raw) {
        let text = |end: SocketAddr| (end.port() != 0).then(|| end.to_string());
        [name, remote] = ends.map(|end| text(end).unwrap_or_default());
    } else if kind == DescriptorKind::Unix {
        let end = if raw.flags.contains(DescriptorFlags::CLIENT) { &mut remote } else { &mut name };
        *end = String::from_utf8_lossy(until_nul(&raw.path)).into_owned();
    } else if kind == DescriptorKind::Other {
        name = kernels_word(raw.kind).into();
    }
    let for_writing = raw.flags.contains(DescriptorFlags::FOR_WRITING);
    Descriptor { kind, name, remote, role: role(raw), for_writing, peers: Vec::new() }
}

fn kernels_word(kind: FileType) -> &'static str {
    match kind.0 {
        5 => "kqueue",
        7 => "message queue",
        10 => "pseudo-terminal",
        12 => "process descriptor",
        13 => "eventfd",
        14 => "timerfd",
        15 => "inotify",
        _ => "",
    }
}

fn key(parts: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(parts)
}

/// Each network stack has loopback addresses of its own. Others reach from one stack to another.
fn scoped(end: SocketAddr, socket: &abi::Descriptor) -> impl Hash {
    let is_own = end.ip().is_loopback() || end.ip().is_unspecified();
    (end, socket.protocol, is_own.then_some(socket.network))
}

fn on_any_address(port: u16, socket: &abi::Descriptor) -> u64 {
    key(scoped((Ipv4Addr::UNSPECIFIED, port).into(), socket))
}

/// The ways in which the holder of a socket can be looked up. The first is the socket itself.
pub fn socket_keys(socket: &abi::Descriptor) -> impl Iterator<Item = Opened> + use<> {
    let (itself, service) = match ends(socket) {
        Some([own, other]) => {
            let is_open_to_all = own.ip().is_unspecified();
            let service = if is_open_to_all {
                on_any_address(own.port(), socket)
            } else {
                key(scoped(own, socket))
            };
            (Opened::Connection(key((scoped(own, socket), other))), service)
        }
        None => (Opened::LocalSocket(socket.object), key(until_nul(&socket.path))),
    };
    let as_server = match role(socket) {
        Some(Role::Listening) => Some(Opened::Listener(service)),
        Some(Role::Accepted) => Some(Opened::Accepted(service)),
        _ => None,
    };
    [itself].into_iter().chain(as_server)
}

/// What shows that a table of open files has this pipe or socket. `None` if it has no other end.
pub fn own_end(raw: &abi::Descriptor) -> Option<Opened> {
    let for_writing = raw.flags.contains(DescriptorFlags::FOR_WRITING);
    match raw.kind {
        FileType::PIPE => Some(Opened::PipeEnd(raw.object)),
        FileType::FIFO if for_writing => Some(Opened::FifoWriter(raw.object)),
        FileType::FIFO => Some(Opened::FifoReader(raw.object)),
        FileType::SOCKET if raw.peer != 0 || raw.ports[1] != 0 => socket_keys(raw).next(),
        _ => None,
    }
}

/// The processes at the other end. `is_listed` says whether the table has the waiter's own end:
/// if not, that was closed first, and its addresses can be another's.
pub fn other_end<'a>(raw: &abi::Descriptor, files: &'a OpenFiles, is_listed: bool) -> &'a [u32] {
    let other = match own_end(raw).filter(|_| is_listed) {
        Some(Opened::PipeEnd(_)) => Some(Opened::PipeEnd(raw.peer)),
        Some(Opened::FifoWriter(fifo)) => Some(Opened::FifoReader(fifo)),
        Some(Opened::FifoReader(fifo)) => Some(Opened::FifoWriter(fifo)),
        Some(Opened::LocalSocket(_)) => Some(Opened::LocalSocket(raw.peer)),
        _ => ends(raw).map(|[own, other]| Opened::Connection(key((scoped(other, raw), own)))),
    };
    match other.map(|other| files.pids(other)) {
        Some(pids @ [_, ..]) => pids,
        _ if role(raw) == Some(Role::Outgoing) => server(raw, files),
        _ => &[],
    }
}

/// A connection that is not accepted yet, or was too short to be listed, is its listener's. But
/// that says nothing of a server that hands its connections to other processes.
fn server<'a>(raw: &abi::Descriptor, files: &'a OpenFiles) -> &'a [u32] {
    let (service, on_this_host) = match ends(raw) {
        Some([own, other]) => {
            let is_local = other.ip().is_loopback() || other.ip() == own.ip();
            (key(scoped(other, raw)), is_local.then(|| on_any_address(other.port(), raw)))
        }
        None => (key(until_nul(&raw.path)), None),
    };
    let listeners = [service].into_iter().chain(on_this_host);
    let mut listeners = listeners.map(|service| files.pids(Opened::Listener(service)));
    let listeners = listeners.find(|pids| !pids.is_empty()).unwrap_or_default();
    let listens = |pid| listeners.binary_search(pid).is_ok();
    if files.pids(Opened::Accepted(service)).iter().all(listens) { listeners } else { &[] }
}
