//! Plain calls on regular files. They hang if the file system does.

use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
};
use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::Path,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What tells a file, and its contents, from any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Metadata {
    /// `st_dev`.
    pub device: u64,
    /// `st_ino`.
    pub inode: u64,
    /// `st_size`.
    pub size: u64,
    /// `st_mtime`, in nanoseconds since the epoch.
    pub modified_ns: i64,
}

/// What a file in a folder that anyone may write to must be, to be taken for one user's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Claim {
    /// Its owner.
    pub uid: u64,
    /// The earliest time of its last change, in nanoseconds since the epoch.
    pub written_since_ns: i64,
    /// How many of the last names in its path may not be symbolic links.
    pub unlinked_names: u64,
}

/// Opens a regular file with no other name. `None` if it does not meet the claim.
pub(crate) fn open_claimed(path: &Path, claim: Claim) -> io::Result<Option<(File, Metadata)>> {
    let base = path.ancestors().nth(claim.unlinked_names as usize).ok_or_else(not_regular)?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let mut at = rustix::fs::open(base, flags | OFlags::DIRECTORY, Mode::empty())?;
    for name in path.iter().skip(base.iter().count()) {
        // To open a device can have effects.
        let stat = rustix::fs::statat(&at, name, rustix::fs::AtFlags::SYMLINK_NOFOLLOW)?;
        let kind = rustix::fs::FileType::from_raw_mode(stat.st_mode);
        if !kind.is_file() && !kind.is_dir() {
            return Ok(None);
        }
        at = match rustix::fs::openat(&at, name, flags | OFlags::NOFOLLOW, Mode::empty()) {
            Err(Errno::LOOP | Errno::MLINK) => return Ok(None),
            opened => opened?,
        };
    }
    let file = File::from(at);
    let (stat, metadata) = (file.metadata()?, metadata(&file)?);
    let is_met = u64::from(stat.uid()) == claim.uid
        && stat.nlink() <= 1
        && metadata.modified_ns >= claim.written_since_ns;
    Ok(is_met.then_some((file, metadata)))
}

/// Opens a file for reading, in this process. It refuses a FIFO, whose open would wait for a
/// writer, and a device, whose open can have effects.
pub fn open_regular(path: &Path) -> io::Result<(File, Metadata)> {
    if !fs::metadata(path)?.is_file() {
        return Err(not_regular());
    }
    // The flags and the second look cover a path that is replaced after the first.
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let metadata = metadata(&file)?;
    Ok((file, metadata))
}

pub(crate) fn metadata(file: &File) -> io::Result<Metadata> {
    let stat = file.metadata()?;
    if !stat.is_file() {
        return Err(not_regular());
    }
    let modified_ns = stat.mtime().saturating_mul(1_000_000_000).saturating_add(stat.mtime_nsec());
    Ok(Metadata { device: stat.dev(), inode: stat.ino(), size: stat.size(), modified_ns })
}

pub(crate) fn read_range(file: &File, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    // With room for the errno that follows the bytes in a reply.
    let (mut bytes, mut filled) = (vec![0; length as usize + size_of::<i32>()], 0);
    while filled < length as usize {
        match file.read_at(&mut bytes[filled..length as usize], offset + filled as u64)? {
            0 => break,
            count => filled += count,
        }
    }
    bytes.truncate(filled);
    Ok(bytes)
}

pub(crate) fn not_regular() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "not a regular file")
}
