//! Turns a run's events into segments: it unwinds each stack as it comes, and names the frames.
//!
//! Feed a [`Recorder`] every event that [`sample_capture::Source::poll`] delivers, and call
//! [`Recorder::upkeep`] and [`Recorder::deliver`] between polls. Neither waits for a name or a
//! sink. Here the events are made up:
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
//! let (mut recorder, pieces) = Recorder::new(&system, &Config::default(), Settings::default())?;
//! let snapshot = Snapshot {
//!     time: 0,
//!     process: ProcessKey(1),
//!     tid: 100_002,
//!     thread_name: b"idle",
//!     kernel: &[CodeAddress::Exact(0xffff_ffff_8020_1000)],
//!     kernel_truncated: false,
//!     user: User::None,
//! };
//! let running = Running { snapshot, probe: 0, cpu: 0, mode: CpuMode::Idle, lateness_ns: None, spin: None };
//! recorder.event(Event::Running(&running));
//! recorder.finish();
//!
//! let mut assembler = sample_profile::Assembler::default();
//! let segments = Vec::from_iter(pieces.filter_map(|piece| assembler.add(&piece).unwrap()));
//! assert_eq!(segments[0].samples.len(), 1);
//! # Ok::<(), std::io::Error>(())
//! ```
#![forbid(unsafe_code)]

mod catalog;
mod clues;
mod elf;
mod jit;
mod kernel;
mod lessons;
mod locks;
mod mapped;
mod names;
mod naming;
mod outlet;
mod rates;
mod recorder;
mod repeats;
mod settings;
mod user;

pub use naming::NamingProgress;
pub use outlet::Pieces;
pub use rates::Rate;
pub use recorder::{RUN_ENDED, Recorder};
pub use settings::{Cutting, Naming, Settings};
