//! The sink that keeps the last minute, and hands it to the screen.

use crate::{
    message::Message,
    recent::{KEPT, Recent},
};
use anyhow::{Error, Result};
use sample_profile::{Assembler, Piece};
use sample_session::Sink;
use std::{
    sync::{Arc, mpsc::Sender},
    time::{Duration, Instant},
};

/// Names follow their samples in a piece of their own, and get this long to arrive.
const FOR_NAMES: Duration = Duration::from_millis(200);

pub struct Feed {
    assembler: Assembler,
    complete: Recent,
    published: Arc<Recent>,
    /// When the first piece came that the screen has not had.
    changed: Option<Instant>,
    outbox: Sender<Message>,
}

impl Feed {
    pub fn new(outbox: Sender<Message>) -> Self {
        let (assembler, complete, published) = Default::default();
        Self { assembler, complete, published, changed: None, outbox }
    }

    pub fn publish(&mut self) {
        let mut recent = self.complete.clone();
        recent.0.extend(self.assembler.clone().unfinished().map(|(_, draft)| Arc::new(draft)));
        self.published = Arc::new(recent);
        // A screen that has closed has asked for the end of the run.
        let _ = self.outbox.send(Message::Recent(Arc::downgrade(&self.published)));
        self.changed = None;
    }
}

impl Sink for Feed {
    fn take(&mut self, piece: &Piece) -> Result<()> {
        if let Some(segment) = self.assembler.add(piece).map_err(Error::msg)? {
            self.complete.0.push(Arc::new(segment));
            self.complete = self.complete.last(KEPT);
        }
        self.changed.get_or_insert_with(Instant::now);
        Ok(())
    }

    fn tick(&mut self) {
        if self.changed.is_some_and(|changed| changed.elapsed() >= FOR_NAMES) {
            self.publish();
        }
    }
}
