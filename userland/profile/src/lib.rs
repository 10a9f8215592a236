//! The model of a sampling run, and its capture file.
//!
//! A [`Builder`] collects a run into a [`Profile`]. Threads on a CPU are timed [`Sample`]s;
//! threads off CPU are [`Span`]s of rounds, so a long sleep costs one entry.
//!
//! A long run is a row of *segments*, each a profile that stands alone. The builder hands a
//! segment out in immutable [`Piece`]s as it grows. A [`Writer`] puts those in a file, an
//! [`Assembler`] makes segments of them again, and a [`Joiner`] makes one profile of segments.
//!
//! ```
//! use sample_profile::{Builder, Function, Image, Location, Process, Run, Wait, WaitState};
//!
//! let mut builder = Builder::new(Run::new(10_000_000));
//! builder.process(1, Process::new(812, "sleep"));
//! let mut location = Location::new(Some(builder.image(Image::new("/bin/sleep", []))), 6736);
//! location.function = Function::Named { name: builder.name("_start"), offset: 32 };
//! let location = builder.location(location);
//! let frame = builder.frame(0x20_1a50, location);
//! let stack = builder.stack(&[frame], None, &[], false);
//! let thread = builder.thread(1, 100_131, b"sleep");
//! builder.begin_wait(thread, stack, &Wait::new(WaitState::Sleeping, "nanslp"), 0, 0, None);
//! builder.rounds(100);
//!
//! let profile = builder.finish();
//! assert_eq!(profile.spans[0].end_round, 100);
//!
//! let mut file = Vec::new();
//! sample_profile::write(&profile, &mut file)?;
//! assert_eq!(sample_profile::read(&file[..])?, profile);
//! # Ok::<(), sample_profile::Error>(())
//! ```
#![forbid(unsafe_code)]

mod activity;
mod builder;
mod chains;
mod code;
mod file;
mod import;
mod index;
mod join;
mod piece;
mod profile;
mod run;
mod stitch;
mod table;
mod tables;

pub use activity::*;
pub use builder::Builder;
pub use code::*;
pub use file::*;
pub use join::Joiner;
pub use piece::{Assembler, Namings, Piece};
pub use profile::{Gap, Profile};
pub use run::*;
pub use sample_vocabulary::*;
pub use stitch::stitch;
pub use table::*;
