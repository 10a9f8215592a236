//! The capture file. `docs/formats.md` describes its bytes.
//!
//! It is a header and compressed blocks. A block holds sections, and a section holds rows of one
//! kind. Samples count once a checkpoint follows them, so a file cut anywhere still opens.

mod block;
mod decode;
mod encode;
mod reader;
mod staged;
mod wire;
mod writer;

pub use reader::{open, read, read_sections};
pub use staged::StagedFile;
pub use writer::{CaptureFile, Writer, save, write};

use std::io;

/// The newest version of the file that this library reads, and the one that it writes.
pub const FORMAT_VERSION: u32 = 1;

/// Why a capture file cannot be read. The caller adds the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system could not read it.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It ends before its first checkpoint.
    #[error("the file is empty, or ends before its first second; record it again")]
    Empty,
    /// It is some other kind of file.
    #[error("not a capture file{0}; `sample record -o FILE` makes one")]
    Foreign(&'static str),
    /// A later release wrote it.
    #[error(
        "the file has format version {0}, and this release reads up to {FORMAT_VERSION}; \
         use a newer release of sample"
    )]
    Newer(u32),
    /// Its bytes have changed since it was written.
    #[error("the file is damaged at byte {offset}: {reason}; copy it again, in binary mode")]
    Damaged {
        /// Where the damaged block begins.
        offset: u64,
        /// What is wrong with it.
        reason: &'static str,
    },
}

/// The kinds of section. A reader skips those that it does not know.
mod tag {
    pub const RUN: u64 = 1;
    pub const NAMES: u64 = 2;
    pub const IMAGES: u64 = 3;
    pub const LOCATIONS: u64 = 4;
    pub const FRAMES: u64 = 5;
    pub const CALLS: u64 = 6;
    pub const STACKS: u64 = 7;
    pub const PROCESSES: u64 = 8;
    pub const THREADS: u64 = 9;
    pub const WAITS: u64 = 10;
    pub const NOTICES: u64 = 11;
    pub const CHANGED_IMAGES: u64 = 12;
    pub const NAMED_LOCATIONS: u64 = 13;
    pub const CHANGED_PROCESSES: u64 = 14;
    pub const CHANGED_THREADS: u64 = 15;
    pub const SAMPLES: u64 = 16;
    pub const ENDED_SPANS: u64 = 17;
    pub const OPEN_SPANS: u64 = 18;
    pub const CHECKPOINT: u64 = 19;
    pub const END: u64 = 20;
}
