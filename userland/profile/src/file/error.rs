//! Why a capture file cannot be read.

use std::io;

/// The newest version of the file that this library reads, and the one that it writes.
pub const FORMAT_VERSION: u32 = 2;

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
