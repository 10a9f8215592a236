//! Why a file cannot be used.

use std::path::PathBuf;

/// Why a file cannot be used. Each message is a whole line for the user.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file system did not answer.
    #[error("{}: its file system does not answer, so it gives no names while that lasts", .0.display())]
    Hung(PathBuf),
    /// No candidate is the file that is in memory.
    #[error(
        "{}: replaced, deleted or out of reach since it was loaded, so its addresses are not named",
        .0.display()
    )]
    Replaced(PathBuf),
    /// The file was written over in place while it was in use.
    #[error("{}: replaced in place during the run, so it gives no more names or lines", .0.display())]
    Rewritten(PathBuf),
    /// The file is no ELF file, or its headers are damaged.
    #[error("{}: {reason}", path.display())]
    Format {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: &'static str,
    },
    /// A system call failed.
    #[error("cannot read {}: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
}

impl Error {
    /// Whether there is simply no such file.
    pub fn is_missing(&self) -> bool {
        use std::io::ErrorKind::{NotADirectory, NotFound};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), NotFound | NotADirectory))
    }

    /// What a failure of the guard means for the file at `path`.
    pub fn from_guard(path: impl Into<PathBuf>, error: sample_guard::Error) -> Self {
        let path = path.into();
        match error {
            sample_guard::Error::TimedOut => Self::Hung(path),
            sample_guard::Error::Changed => Self::Rewritten(path),
            sample_guard::Error::Io(cause) => Self::Io { path, cause },
            other => Self::Io { path, cause: std::io::Error::other(other) },
        }
    }
}
