//! What the other threads tell the screen's.

use crate::recent::Recent;
use ratatui::crossterm::event::KeyEvent;
use std::{path::PathBuf, sync::Weak};

pub enum Message {
    /// Only the newest is alive, so nothing piles up behind a terminal that has stopped reading.
    Recent(Weak<Recent>),
    Key(KeyEvent),
    Resized,
    Saved(anyhow::Result<PathBuf>),
    /// The run is over, and no more will come.
    Ended,
    Close,
}
