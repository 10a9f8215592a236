//! The contents of one open file, whether they are in memory or behind the guard.

use crate::{Bytes, Error, warnings::Warnings};
use sample_guard::Metadata;
use std::{
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

/// ELF headers and notes lie here, and one read serves them all.
const HEAD_BYTES: u64 = 4096;

#[derive(Debug)]
pub struct Source {
    pub path: PathBuf,
    /// `None` for an image from memory.
    pub metadata: Option<Metadata>,
    pub warnings: Warnings,
    /// All of the contents, unless they are `guarded`.
    head: Bytes,
    guarded: Option<sample_guard::File>,
    has_failed: AtomicBool,
}

impl Source {
    pub fn in_memory(
        path: PathBuf,
        bytes: Bytes,
        metadata: Option<Metadata>,
        warnings: Warnings,
    ) -> Self {
        Self { path, metadata, warnings, head: bytes, guarded: None, has_failed: false.into() }
    }

    pub fn guarded(
        path: PathBuf,
        file: sample_guard::File,
        warnings: Warnings,
    ) -> Result<Self, Error> {
        let head =
            file.read(0..HEAD_BYTES).map_err(|error| Error::from_guard(&path, error))?.into();
        let metadata = Some(file.metadata());
        Ok(Self { path, metadata, warnings, head, guarded: Some(file), has_failed: false.into() })
    }

    pub fn size(&self) -> u64 {
        self.metadata.map_or(self.head.len() as u64, |metadata| metadata.size)
    }

    /// Whether a read copies bytes.
    pub fn is_guarded(&self) -> bool {
        self.guarded.is_some()
    }

    /// `None` if the range is outside the file, or, with a warning, if it cannot be read.
    pub fn read(&self, offset: u64, length: u64) -> Option<Bytes> {
        let end = offset.checked_add(length).filter(|&end| end <= self.size())?;
        self.head.slice(offset, length).or_else(|| {
            let bytes = self.warn_of_failure(self.guarded.as_ref()?.read(offset..end))?;
            (bytes.len() as u64 == length).then(|| bytes.into())
        })
    }

    /// Whether the file has this device and inode, by `stat` or as Linux lists its mappings.
    pub fn has_inode(&self, inode: (u64, u64)) -> bool {
        let listed = || match &self.guarded {
            Some(file) => file.listed_inode().ok()?,
            None => {
                let (file, metadata) = sample_guard::open_regular(&self.path).ok()?;
                sample_guard::listed_inode(&file).filter(|_| Some(metadata) == self.metadata)
            }
        };
        self.metadata.is_some_and(|file| (file.device, file.inode) == inode)
            || listed() == Some(inode)
    }

    pub fn was_rewritten(&self) -> bool {
        let read = self.guarded.as_ref().map(|file| file.read(0..1));
        matches!(read, Some(Err(sample_guard::Error::Changed)))
    }

    /// The checksum that `.gnu_debuglink` holds.
    pub fn crc32(&self) -> Option<u32> {
        let Some(file) = &self.guarded else { return Some(crc32fast::hash(&self.head)) };
        let sums = file.digest(|piece| {
            [crc32fast::hash(piece), piece.len() as u32].map(u32::to_ne_bytes).concat()
        });
        let mut whole = crc32fast::Hasher::new();
        for sum in self.warn_of_failure(sums)? {
            let (&[crc, length], _) = sum.as_chunks() else { return None };
            let (crc, length) = (u32::from_ne_bytes(crc), u32::from_ne_bytes(length));
            whole.combine(&crc32fast::Hasher::new_with_initial_len(crc, length.into()));
        }
        Some(whole.finalize())
    }

    pub fn warn(&self, what: impl std::fmt::Display) {
        self.warnings.add(format_args!("{}: {what}", self.path.display()));
    }

    /// Whether a read has failed, of which the user has been warned.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    fn warn_of_failure<T>(&self, result: Result<T, sample_guard::Error>) -> Option<T> {
        self.has_failed.fetch_or(result.is_err(), Relaxed);
        result.map_err(|error| self.warnings.add(Error::from_guard(&self.path, error))).ok()
    }
}
