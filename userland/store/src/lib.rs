//! The store: a bounded folder with one capture file for each segment.
//!
//! A [`Store`] is the sink that fills it, and [`read`] makes one profile of a time in it. A reader
//! takes no lock, as a file only grows and is only ever removed whole.
#![forbid(unsafe_code)]

mod clock;
mod folder;
mod keeper;
mod read;
mod sink;

pub use clock::date;
pub use folder::{SegmentFile, list, private_file};
pub use keeper::Keep;
pub use read::{extent, read};
pub use sink::Store;
