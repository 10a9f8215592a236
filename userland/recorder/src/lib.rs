//! Turns a run's events into a profile: it unwinds each stack as it comes, and names the frames.
//!
//! Feed a [`Recorder`] every event that [`sample_capture::Source::poll`] delivers, and call
//! [`Recorder::upkeep`] between polls. Here the events are made up:
//!
//! ```
//! use sample_arch::CodeAddress;
//! use sample_capture::{Config, CpuMode, Event, ProcessKey, Running, Snapshot, System, User};
//! use sample_recorder::{Recorder, Settings};
//!
//! # let system = System {
//! #     os: "FreeBSD".into(), host: "a".into(), release: "15.1".into(), machine: "amd64".into(),
//! #     cpus: vec![0], started: std::time::UNIX_EPOCH, kernel_images: vec![], kallsyms: None,
//! # };
//! let mut recorder = Recorder::new(&system, &Config::default(), Settings::default());
//! let snapshot = Snapshot {
//!     time: 0,
//!     process: ProcessKey(1),
//!     tid: 100_002,
//!     thread_name: b"idle",
//!     kernel: &[CodeAddress::Exact(0xffff_ffff_8020_1000)],
//!     kernel_truncated: false,
//!     user: User::None,
//! };
//! let running = Running { snapshot, probe: 0, cpu: 0, mode: CpuMode::Idle, lateness_ns: None };
//! recorder.event(Event::Running(&running));
//! assert_eq!(recorder.finish().samples.len(), 1);
//! ```
#![forbid(unsafe_code)]

mod catalog;
mod elf;
mod kernel;
mod mapped;
mod namer;
mod naming;
mod rates;
mod recorder;
mod stalls;
mod user;

pub use rates::Rate;
pub use recorder::Recorder;
pub use stalls::Stalls;

use std::{path::PathBuf, time::Duration};

/// What a [`Recorder`] keeps.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// How much to find out about each frame.
    pub naming: Naming,
    /// Whether to name functions while the run goes on, so that a recording cut short has names.
    pub name_early: bool,
    /// More folders to look for debug files in.
    pub debug_dirs: Vec<PathBuf>,
    /// Keep only this much of the past.
    pub window: Option<Duration>,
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
