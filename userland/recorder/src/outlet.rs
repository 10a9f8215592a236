//! The way of pieces from the recorder's threads to a sink's. Sending never waits.

use sample_profile::Piece;
use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    time::Duration,
};

#[derive(Clone)]
pub(crate) struct Outlet {
    sender: mpsc::Sender<Piece>,
    backlog: Arc<AtomicUsize>,
}

/// The pieces of a run, in order. They end when the recorder has gone and its naming is over.
pub struct Pieces {
    receiver: mpsc::Receiver<Piece>,
    backlog: Arc<AtomicUsize>,
}

pub(crate) fn channel() -> (Outlet, Pieces) {
    let ((sender, receiver), backlog) = (mpsc::channel(), Arc::default());
    (Outlet { sender, backlog: Arc::clone(&backlog) }, Pieces { receiver, backlog })
}

impl Outlet {
    /// Whether anyone still takes pieces.
    pub fn send(&self, piece: Piece) -> bool {
        self.backlog.fetch_add(piece.size(), Relaxed);
        self.sender.send(piece).is_ok()
    }

    pub fn backlog(&self) -> usize {
        self.backlog.load(Relaxed)
    }
}

impl Pieces {
    /// The next piece, if it comes within `timeout`.
    pub fn next_within(&mut self, timeout: Duration) -> Result<Piece, RecvTimeoutError> {
        let piece = self.receiver.recv_timeout(timeout)?;
        self.backlog.fetch_sub(piece.size(), Relaxed);
        Ok(piece)
    }
}

impl Iterator for Pieces {
    type Item = Piece;

    fn next(&mut self) -> Option<Piece> {
        self.next_within(Duration::MAX).ok()
    }
}
