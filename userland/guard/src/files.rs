//! Files that are opened and read in workers.

use crate::{
    Channel, Claim, Error, Guard, Job, Metadata, Volume,
    hangs::{Hangs, blame},
    jobs, lock, mounts,
};
use std::{
    ops::Range,
    os::fd::RawFd,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

/// The most that is read under one deadline, so that a slow disk is not taken for a hung one.
const PIECE: u64 = 128 << 10;

/// Opens files without ever joining a hang. Clones share their workers and what they know.
#[derive(Clone, Debug)]
pub struct FileSystem(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    /// Touches each path first, so that a dead mount does not cost the keeper.
    scout: Guard,
    /// Holds the open files, some of which can no longer be reached by any path.
    keeper: Guard,
    hangs: Hangs,
    /// Dropped files. They wait to be closed, because a close can hang too.
    unclosed: Vec<Handle>,
}

/// A descriptor in one keeper.
#[derive(Clone, Debug)]
struct Handle {
    generation: u64,
    descriptor: RawFd,
    path: PathBuf,
    device: Volume,
    claim: Option<Claim>,
}

/// A regular file that is open in a worker. It stays readable after it is deleted or replaced.
#[derive(Debug)]
pub struct File {
    system: FileSystem,
    metadata: Metadata,
    handle: Mutex<Handle>,
}

impl FileSystem {
    /// No worker starts before the first open.
    pub fn new(deadline: Duration) -> Self {
        let (scout, keeper) = (Guard::new(deadline), Guard::new(deadline));
        let state = State { scout, keeper, hangs: Hangs::default(), unclosed: Vec::new() };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Opens a regular file. It fails at once if the path's mount or `volume` has hung lately.
    pub fn open(&self, path: &Path, volume: &Volume) -> Result<File, Error> {
        self.open_with(path, volume, None)
    }

    /// Opens a regular file only if it meets `claim`.
    pub fn open_claimed(&self, path: &Path, claim: Claim) -> Result<File, Error> {
        self.open_with(path, &Volume::Unknown, Some(claim))
    }

    fn open_with(&self, path: &Path, volume: &Volume, claim: Option<Claim>) -> Result<File, Error> {
        let (handle, metadata) = lock(&self.0).open(path, volume, claim)?;
        Ok(File { system: self.clone(), metadata, handle: Mutex::new(handle) })
    }

    /// Closes the files that have been dropped, so that they block no unmount. It does nothing while
    /// another thread has the workers, which may be waiting out a deadline.
    pub fn close_dropped(&self) {
        if let Ok(mut state) = self.0.try_lock() {
            state.close_dropped();
        }
    }
}

impl State {
    fn open(
        &mut self,
        path: &Path,
        volume: &Volume,
        claim: Option<Claim>,
    ) -> Result<(Handle, Metadata), Error> {
        self.attempt(path, volume, |state| jobs::probe(&mut state.scout, path, claim))?;
        self.close_dropped();
        let (descriptor, metadata) =
            self.attempt(path, volume, |state| match jobs::open(&mut state.keeper, path, claim) {
                Err(Error::Io(error))
                    if error.raw_os_error() == Some(rustix::io::Errno::MFILE.raw_os_error()) =>
                {
                    state.keeper.abandon();
                    jobs::open(&mut state.keeper, path, claim)
                }
                opened => opened,
            })?;
        let (generation, device) = (self.keeper.generation, Volume::Device(metadata.device));
        Ok((Handle { generation, descriptor, path: path.to_owned(), device, claim }, metadata))
    }

    fn close_dropped(&mut self) {
        for file in std::mem::take(&mut self.unclosed) {
            if file.generation == self.keeper.generation {
                let close = |state: &mut Self| jobs::close(&mut state.keeper, file.descriptor);
                if self.attempt(&file.path, &file.device, close).is_err() {
                    self.unclosed.push(file);
                }
            }
        }
    }

    /// Does `work` unless it is known to hang, and takes note if it does.
    fn attempt<T>(
        &mut self,
        path: &Path,
        volume: &Volume,
        work: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if self.hangs.cover(path, volume, Instant::now()) {
            return Err(Error::TimedOut);
        }
        let result = work(self);
        if let Err(Error::TimedOut) = result {
            self.note_hang(path, volume);
        }
        result
    }

    fn note_hang(&mut self, path: &Path, volume: &Volume) {
        let blamed = blame(path, volume, &mounts::list(&mut self.scout));
        self.hangs.record(blamed, self.scout.deadline, Instant::now());
    }
}

impl File {
    /// The file as it was when it was opened.
    pub fn metadata(&self) -> Metadata {
        self.metadata
    }

    /// Reads the bytes in `range`, or fewer if the file ends first. It fails if the file has
    /// been written since it was opened.
    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>, Error> {
        self.read_range(range, Some(self.metadata))
    }

    /// Reads at most `limit` bytes from the start of a file that may be growing.
    pub fn read_growing(&self, limit: u64) -> Result<Vec<u8>, Error> {
        self.read_range(0..limit, None)
    }

    fn read_range(&self, range: Range<u64>, unchanged: Option<Metadata>) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        for (offset, length) in pieces(range) {
            let piece = self.read_piece((offset, length), unchanged, None)?;
            let is_last = (piece.len() as u64) < length;
            if bytes.is_empty() {
                bytes = piece;
            } else {
                bytes.extend(piece);
            }
            if is_last {
                break;
            }
        }
        Ok(bytes)
    }

    /// Runs `digest` in the worker on each piece of the file, and gives its results in order.
    /// The file's bytes are not copied to this process.
    pub fn digest(&self, digest: Job) -> Result<Vec<Vec<u8>>, Error> {
        pieces(0..self.metadata.size)
            .map(|piece| self.read_piece(piece, Some(self.metadata), Some(digest)))
            .collect()
    }

    /// Sends its descriptor to the worker at the other end of `channel`, as an empty message.
    /// This process never holds it, since a close can hang.
    pub fn lend(&self, channel: &Channel) -> Result<(), Error> {
        self.in_keeper(|keeper, descriptor| jobs::lend(keeper, descriptor, channel))
    }

    /// Fails if it has been written since it was opened, or its file system does not answer.
    pub fn check(&self) -> Result<(), Error> {
        self.read_piece((0, 0), Some(self.metadata), None).map(drop)
    }

    /// Whether its file system has hung lately. This asks nothing of it.
    pub fn is_hung(&self) -> bool {
        let handle = lock(&self.handle);
        lock(&self.system.0).hangs.cover(&handle.path, &handle.device, Instant::now())
    }

    /// Takes note that a worker to which it was lent has hung on it.
    pub fn note_hang(&self) {
        let handle = lock(&self.handle);
        lock(&self.system.0).note_hang(&handle.path, &handle.device);
    }

    /// What [`crate::listed_inode`] gives for this file.
    pub fn listed_inode(&self) -> Result<Option<(u64, u64)>, Error> {
        self.in_keeper(jobs::listed_inode)
    }

    fn read_piece(
        &self,
        piece: (u64, u64),
        unchanged: Option<Metadata>,
        digest: Option<Job>,
    ) -> Result<Vec<u8>, Error> {
        self.in_keeper(|keeper, descriptor| {
            jobs::read(keeper, descriptor, piece, unchanged, digest)
        })
    }

    /// Opens the file again first, if the keeper that had it was lost.
    fn in_keeper<T>(
        &self,
        work: impl FnOnce(&mut Guard, RawFd) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut handle = lock(&self.handle);
        let mut state = lock(&self.system.0);
        if handle.generation != state.keeper.generation {
            let (reopened, metadata) = state.open(&handle.path, &handle.device, handle.claim)?;
            if metadata != self.metadata {
                state.unclosed.push(reopened);
                return Err(Error::Changed);
            }
            *handle = reopened;
        }
        state.attempt(&handle.path, &handle.device, |state| {
            work(&mut state.keeper, handle.descriptor)
        })
    }
}

impl Drop for File {
    fn drop(&mut self) {
        let handle = lock(&self.handle).clone();
        lock(&self.system.0).unclosed.push(handle);
    }
}

/// Offsets and lengths.
fn pieces(range: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
    let end = range.end;
    range.step_by(PIECE as usize).map(move |offset| (offset, PIECE.min(end - offset)))
}
