//! Messages between a process and its worker. Each is a length and that many bytes, and can
//! bring a descriptor along.

use crate::Error;
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, recvmsg, sendmsg, sockopt,
    },
};
use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    time::{Duration, Instant},
};

/// FreeBSD's default would cost a context switch for every few pages of a message.
const SOCKET_BUFFER: usize = 256 << 10;
/// A worker may have been subverted, so it cannot make its parent take more than this at once.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;
/// A deadline passes in this many waits. A machine that is stopped for a while loses only one.
pub const DEADLINE_STEPS: u32 = 8;

/// One end of a socket. After an error it is out of step, and must be dropped.
#[derive(Debug)]
pub struct Channel {
    socket: OwnedFd,
    /// How long a transfer may make no progress.
    deadline: Option<Duration>,
}

impl Channel {
    /// The end that keeps to `deadline`, and the socket for the other.
    pub(crate) fn pair(deadline: Duration) -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        // A refusal only costs speed.
        let _ = sockopt::set_socket_recv_buffer_size(&ours, SOCKET_BUFFER);
        let _ = sockopt::set_socket_send_buffer_size(&theirs, SOCKET_BUFFER);
        ours.set_nonblocking(true)?;
        Ok((Self { socket: ours.into(), deadline: Some(deadline) }, theirs.into()))
    }

    /// An end that waits for as long as it takes.
    pub(crate) fn patient(socket: OwnedFd) -> Self {
        Self { socket, deadline: None }
    }

    /// Sends a message.
    pub fn send(&self, bytes: &[u8]) -> Result<(), Error> {
        self.send_with(bytes, None)
    }

    pub(crate) fn send_with(&self, bytes: &[u8], lent: Option<BorrowedFd>) -> Result<(), Error> {
        let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut room);
        if lent.is_some() {
            control.push(SendAncillaryMessage::ScmRights(lent.as_slice()));
        }
        let length = bytes.len().to_ne_bytes();
        let mut parts = &mut [IoSlice::new(&length), IoSlice::new(bytes)][..];
        while !parts.is_empty() {
            let send = || sendmsg(&self.socket, parts, &mut control, SendFlags::NOSIGNAL);
            let sent = self.transfer(PollFlags::OUT, send)?;
            IoSlice::advance_slices(&mut parts, sent);
            control.clear();
        }
        Ok(())
    }

    /// The next message, and the descriptor that came with it.
    pub fn receive(&self) -> Result<(Vec<u8>, Option<OwnedFd>), Error> {
        let (mut length, mut lent) = ([0; size_of::<usize>()], None);
        self.fill(&mut length, &mut lent)?;
        let length = Some(usize::from_ne_bytes(length)).filter(|&it| it <= MAX_MESSAGE_BYTES);
        let mut bytes = vec![0; length.ok_or(Error::WorkerDied)?];
        self.fill(&mut bytes, &mut lent)?;
        Ok((bytes, lent))
    }

    /// Waits at most `limit` until a message begins, or the other end has gone. It may be tried
    /// again.
    pub fn wait(&self, limit: Duration) -> Result<(), Error> {
        self.wait_for(PollFlags::IN, Some(limit))
    }

    fn fill(&self, mut bytes: &mut [u8], lent: &mut Option<OwnedFd>) -> Result<(), Error> {
        while !bytes.is_empty() {
            let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut room);
            let parts = &mut [IoSliceMut::new(bytes)];
            let receive = || recvmsg(&self.socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC);
            match self.transfer(PollFlags::IN, receive)?.bytes {
                0 => return Err(Error::WorkerDied),
                count => bytes = &mut bytes[count..],
            }
            if let Some(RecvAncillaryMessage::ScmRights(mut all)) = control.drain().next() {
                *lent = all.next();
            }
        }
        Ok(())
    }

    fn transfer<T>(
        &self,
        ready: PollFlags,
        mut call: impl FnMut() -> Result<T, Errno>,
    ) -> Result<T, Error> {
        loop {
            match call() {
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => self.await_progress(ready)?,
                Err(Errno::PIPE | Errno::CONNRESET) => return Err(Error::WorkerDied),
                result => return Ok(result.map_err(io::Error::from)?),
            }
        }
    }

    fn await_progress(&self, ready: PollFlags) -> Result<(), Error> {
        let step = self.deadline.map(|deadline| deadline / DEADLINE_STEPS);
        let mut waits = (0..DEADLINE_STEPS).map(|_| self.wait_for(ready, step));
        waits.find(|it| !matches!(it, Err(Error::TimedOut))).unwrap_or(Err(Error::TimedOut))
    }

    fn wait_for(&self, ready: PollFlags, limit: Option<Duration>) -> Result<(), Error> {
        let began = Instant::now();
        let wait = || {
            let left = limit.map(|limit| limit.saturating_sub(began.elapsed()));
            let left = left.and_then(|left| left.try_into().ok());
            poll(&mut [PollFd::new(&self.socket, ready)], left.as_ref())
        };
        match rustix::io::retry_on_intr(wait).map_err(io::Error::from)? {
            0 => Err(Error::TimedOut),
            _ => Ok(()),
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
