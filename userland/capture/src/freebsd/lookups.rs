//! What the decoder asks of the system, beyond the records.

use sample_abi::NameFile;
use std::ops::RangeInclusive;

/// A descriptor of any process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OpenFile {
    pub pid: u32,
    pub descriptor: u32,
    /// The kernel's address of the open file, which duplicates of the descriptor share.
    pub file: u64,
    /// For a pipe, the address of this end.
    pub pipe: u64,
    pub vnode: u64,
    pub can_read: bool,
    pub can_write: bool,
    /// Whether flock(2) has been called on it, whether or not the lock was granted.
    pub asked_flock: bool,
}

/// An fcntl lock that has been granted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileLock {
    pub pid: u32,
    pub exclusive: bool,
    pub bytes: RangeInclusive<u64>,
}

/// A process that exists now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relative {
    pub pid: u32,
    pub parent: u32,
    pub name: Vec<u8>,
}

/// Each of these gives up at a deadline, with what it has. `since` is a time in the run:
/// an answer should be no older.
pub trait Lookups {
    /// The paths and identities of mapped files, and the time in the run when they were found.
    fn name_files(&mut self, numbers: &[u64]) -> (Vec<NameFile>, u64);
    fn open_files(&mut self, since: u64) -> &[OpenFile];
    fn processes(&mut self, since: u64) -> &[Relative];
    /// The locks on the file that a process has open.
    fn locks(&mut self, pid: u32, descriptor: u32) -> Vec<FileLock>;
}
