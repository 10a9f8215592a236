//! The files, pipes and sockets that a thread waits on.

use crate::{flags, open_enum, plain};

/// The most descriptors that one wait describes.
pub const MAX_DESCRIPTORS: usize = 64;
/// The module's array of [`SEEN_WAITS`] 32-bit numbers. By thread id, modulo its length, it has the
/// [`crate::Wait::switches`] of the last wait that a sweep saw, for a tracer to filter by.
pub const SEEN_WAITS_SYMBOL: &str = "sample_seen_waits";
/// See [`SEEN_WAITS_SYMBOL`].
pub const SEEN_WAITS: u32 = 16_384;

open_enum! {
    /// The kernel's `DTYPE_` number for what a descriptor stands for.
    pub struct FileType(u16) {
        /// A file, a folder or a device.
        VNODE = 1,
        /// A socket.
        SOCKET = 2,
        /// One end of a pipe.
        PIPE = 3,
        /// A named pipe.
        FIFO = 4,
        /// An event queue.
        KQUEUE = 5,
    }

    /// The kernel's `AF_` number for a socket's addresses.
    pub struct Family(u16) {
        /// Paths.
        LOCAL = 1,
        /// IPv4.
        INET = 2,
        /// IPv6.
        INET6 = 28,
    }
}

flags! {
    /// More about a [`Descriptor`].
    pub struct DescriptorFlags(u16) {
        /// The wait is for room to write, or for a connection to be made.
        const FOR_WRITING = 1;
        /// The socket listens.
        const LISTENING = 2;
        /// The kernel chose the socket's port, or `path` is that of its peer.
        const CLIENT = 4;
    }
}

plain! {
    /// An open file. The fields after `peer` are a socket's.
    pub struct Descriptor [184] {
        /// Its vnode's number for [`crate::NameFile`], or 0.
        pub file: u64,
        /// The kernel's address of the socket, the pipe's end, or the like.
        pub object: u64,
        /// Its number in its process.
        pub number: u32,
        /// What it stands for.
        pub kind: FileType,
        /// More about it.
        pub flags: DescriptorFlags,
        /// The `object` at the other end of a pipe or a local socket, or 0.
        pub peer: u64,
        /// The kernel's address of its network stack.
        pub network: u64,
        /// The kind of its addresses, or 0 if it could not be read.
        pub family: Family,
        /// Its `IPPROTO_` number.
        pub protocol: u16,
        /// Its own port, then the other end's.
        pub ports: [u16; 2],
        /// Its own address, then the other end's. An IPv4 address is the last four bytes.
        pub addresses: [[u8; 16]; 2],
        /// A local socket's path.
        pub path: [u8; 104],
    }
}
