//! The files of a store, and claiming its folder.

use crate::clock::timestamp;
use anyhow::{Context, Result, bail, ensure};
use jiff::{civil::DateTime, tz::TimeZone};
use rustix::fs::OFlags;
use std::{
    fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::Path,
    thread,
    time::{Duration, Instant},
};

/// The file that marks a folder as a store, and that its recorder holds a lock on.
const LOCK: &str = "store.lock";
const DATE: &str = "%Y%m%dT%H%M%SZ";
/// The writer of a recorder that was killed holds the lock until its last write is done.
const HAND_OVER: Duration = Duration::from_secs(2);

/// The file of one segment, such as `0000000042-20260321T081500Z.sample`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentFile {
    /// Its place in the order of writing, which no change of the clock upsets.
    pub number: u64,
    /// When the segment began. The name has the whole seconds.
    pub unix_ns: u64,
}

impl SegmentFile {
    /// Its name in the folder.
    pub fn name(&self) -> String {
        format!("{:010}-{}.sample", self.number, timestamp(self.unix_ns).strftime(DATE))
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        let (number, date) = name.strip_suffix(".sample")?.split_once('-')?;
        let date = TimeZone::UTC.to_timestamp(DateTime::strptime(DATE, date).ok()?).ok()?;
        let is_number = number.len() == 10 && number.bytes().all(|it| it.is_ascii_digit());
        let number = number.parse().ok().filter(|_| is_number)?;
        Some(Self { number, unix_ns: date.as_nanosecond().try_into().ok()? })
    }
}

/// The segments in a folder, in the order of their writing.
pub fn list(folder: &Path) -> io::Result<Vec<SegmentFile>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let file = entry.file_name().to_str().and_then(SegmentFile::from_name);
        files.extend(file.filter(|_| entry.file_type().is_ok_and(|it| it.is_file())));
    }
    files.sort_unstable();
    Ok(files)
}

/// How every file of a store is opened for writing.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600).custom_flags(OFlags::NOFOLLOW.bits().cast_signed());
    options
}

/// The right to write to a store.
pub(crate) struct Claim(File);

impl Claim {
    /// Makes the folder if need be, and makes it private.
    pub fn take(folder: &Path) -> Result<Self> {
        ensure!(!folder.is_file(), "it is a file; name a folder, or write a file with -o");
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let (metadata, lock) = (folder.metadata()?, folder.join(LOCK));
        let is_own = metadata.uid() == rustix::process::geteuid().as_raw();
        ensure!(is_own, "it belongs to another user; name a new folder, or chown it");
        if metadata.mode() & 0o077 != 0 {
            let is_empty = fs::read_dir(folder)?.flatten().all(|it| it.file_name() == "lost+found");
            ensure!(
                is_empty || lock.exists(),
                "it holds other files, and other users have access to it; name a new folder, or \
                 run `chmod 700` on it"
            );
            fs::set_permissions(folder, Permissions::from_mode(0o700))?;
        }
        let (file, began) = (private_file().create(true).open(lock)?, Instant::now());
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Self(file)),
                Err(TryLockError::Error(error)) => {
                    return Err(error).context("it cannot be locked");
                }
                Err(_) if began.elapsed() < HAND_OVER => thread::sleep(HAND_OVER / 40),
                Err(_) => bail!("another run of sample is recording there; choose another folder"),
            }
        }
    }

    /// Whether the folder is still the one that was claimed.
    pub fn holds(&self, folder: &Path) -> bool {
        let identity = |it: io::Result<fs::Metadata>| it.ok().map(|it| (it.dev(), it.ino()));
        identity(folder.join(LOCK).metadata()) == identity(self.0.metadata())
    }
}
