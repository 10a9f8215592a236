//! What a recorder is asked to do.

use std::{path::PathBuf, time::Duration};

/// What a [`Recorder`](crate::Recorder) keeps.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// How much to find out about each frame.
    pub naming: Naming,
    /// Whether to name functions while the run goes on, so that a recording cut short has names.
    pub name_early: bool,
    /// More folders to look for debug files in.
    pub debug_dirs: Vec<PathBuf>,
    /// When a segment ends.
    pub cutting: Cutting,
    /// The program that the run launches.
    pub command: Option<String>,
}

/// When a segment ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cutting {
    /// With the run: for a sink that keeps all of it in memory anyway.
    Never,
    /// When it has grown large.
    #[default]
    BySize,
    /// Also every few seconds: for a sink that keeps only sums, and so holds little at a time.
    Often,
    /// Also by time: for a sink that keeps only this much of the past.
    ForWindow(Duration),
}

impl Cutting {
    /// How much of the past is kept, if not all.
    pub fn window(self) -> Option<Duration> {
        match self {
            Self::ForWindow(window) => Some(window),
            _ => None,
        }
    }
}

/// How much to find out about a frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Naming {
    /// Its image and offset.
    #[default]
    None,
    /// Also its function.
    Functions,
    /// Also its file, line and inlined functions.
    Lines,
}
