//! Which of a wait's descriptors it is really for, and what is to come through them.

use crate::kinds::syscall;
use sample_profile::{Descriptor, DescriptorKind, Role, Wait};
use std::net::SocketAddr;

/// How the names of the calls begin that wait on a set.
const POLLING: &[&str] = &["poll", "ppoll", "select", "pselect", "_newselect", "epoll_", "kevent"];

/// What a thread expects of a pipe or a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expected {
    /// A server's answer, or room to write: the thread has work.
    Reply,
    /// A client's next request, or a new client.
    Request,
    /// Data, which may be either.
    Data,
}

/// Whether it waits for any member of a set.
pub fn is_poll(wait: &Wait) -> bool {
    wait.descriptors.len() > 1 || POLLING.iter().any(|start| syscall(wait).starts_with(start))
}

/// Nothing for a file, and for a set that also serves timers, signals or the like and no socket.
pub fn expected(wait: &Wait) -> Option<Expected> {
    let all = || wait.descriptors.iter().map(expected_of);
    [Expected::Reply, Expected::Request]
        .into_iter()
        .find(|&kind| all().any(|member| member == Some(kind)))
        .or_else(|| all().reduce(Option::and)?)
}

/// The descriptors that matter most. A set's other members only happen to be watched too.
pub fn awaited(wait: &Wait) -> impl Iterator<Item = &Descriptor> {
    let (kind, is_poll) = (expected(wait), is_poll(wait));
    let matters =
        move |member: &&Descriptor| !is_poll || (kind.is_some() && expected_of(member) == kind);
    wait.descriptors.iter().filter(matters)
}

/// The file that it reads, writes, syncs or locks.
pub fn file_of(wait: &Wait) -> Option<&str> {
    let file = awaited(wait).find(|one| one.kind == DescriptorKind::File && !one.name.is_empty());
    file.map(|file| file.name.as_str())
}

/// The other end of a connection that may lead to another machine.
pub(crate) fn far_end(descriptor: &Descriptor) -> Option<&str> {
    let address = descriptor.remote.parse::<SocketAddr>().ok()?;
    (!address.ip().to_canonical().is_loopback()).then_some(&descriptor.remote)
}

fn expected_of(descriptor: &Descriptor) -> Option<Expected> {
    match (descriptor.kind, descriptor.role) {
        (DescriptorKind::File | DescriptorKind::Other, _) => None,
        (_, Some(Role::Listening)) => Some(Expected::Request),
        _ if descriptor.for_writing => Some(Expected::Reply),
        (_, Some(Role::Outgoing)) => Some(Expected::Reply),
        (_, Some(Role::Accepted)) => Some(Expected::Request),
        (_, None) => Some(Expected::Data),
    }
}
