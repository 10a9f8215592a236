//! The files and sockets that a thread waits on.

use crate::Owner;
use serde::{Deserialize, Serialize};
use std::fmt;

/// The most members of a poll set that one wait lists.
pub const MAX_DESCRIPTORS: usize = 16;

/// An open file, pipe or socket.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Descriptor {
    /// What kind of thing it is.
    pub kind: DescriptorKind,
    /// A path, a socket's own address, or the kernel's word for it, such as `eventfd`. It is
    /// empty if there is none, or if it is not known.
    pub name: String,
    /// The address of a socket's other end.
    pub remote: String,
    /// A socket's part in its connection, if that is known.
    pub role: Option<Role>,
    /// Whether the wait is for room to write, or for a connection to be made.
    pub for_writing: bool,
    /// The processes on this machine that hold its other end.
    pub peers: Vec<Owner>,
}

named_enum! {
    /// What a descriptor stands for.
    #[derive(Default)]
    DescriptorKind {
        /// Something with a path: a file, a folder, a terminal or a device.
        File = "file",
        /// A pipe, or a FIFO, which has a path.
        Pipe = "pipe",
        /// A TCP socket.
        Tcp = "tcp",
        /// A UDP socket.
        Udp = "udp",
        /// A local socket.
        Unix = "unix",
        /// A socket of another protocol, which is its name.
        Socket = "socket",
        /// Anything else, or a kind that a later release recorded. It stays the last case.
        #[default]
        #[serde(other)]
        Other = "other",
    }
}

named_enum! {
    /// A socket's part in its connection.
    Role {
        /// It waits for connections, or for datagrams from anyone.
        Listening = "listening",
        /// It was accepted: this end is the server.
        Accepted = "accepted",
        /// It was connected: this end is the client.
        Outgoing = "outgoing",
    }
}

impl Descriptor {
    /// What all connections to one server share: the server's address. Otherwise its name.
    pub fn service(&self) -> &str {
        if self.role == Some(Role::Outgoing) { &self.remote } else { &self.name }
    }

    /// What orders the members of a set: first those through which an answer is awaited, last
    /// those through which only new work can come.
    pub fn rank(&self) -> u8 {
        match (self.role, self.kind) {
            (Some(Role::Outgoing), _) => 0,
            _ if self.for_writing => 1,
            (Some(Role::Listening), _) => 4,
            (_, DescriptorKind::Other) => 5,
            (Some(Role::Accepted), _) => 3,
            (None, _) => 2,
        }
    }
}

/// `/var/log/messages`, `pipe`, `unix /run/db.sock` or `tcp 10.0.0.1:40112 -> 10.0.0.2:80`.
impl fmt::Display for Descriptor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name, remote) = (self.kind.name(), &self.name, &self.remote);
        let arrow = if self.role == Some(Role::Accepted) { "<-" } else { "->" };
        match (self.kind, name.is_empty(), remote.is_empty()) {
            (_, true, true) => out.write_str(kind),
            (DescriptorKind::File | DescriptorKind::Other, ..) => out.write_str(name),
            (_, false, false) => write!(out, "{kind} {name} {arrow} {remote}"),
            _ => write!(out, "{kind} {name}{remote}"),
        }
    }
}
