//! Output that never leaves a half-written file over a good one, and that no two runs share.

use rustix::fs::OFlags;
use sample_profile::Profile;
use std::{
    fs::{self, File, Metadata, OpenOptions, TryLockError},
    io::{self, ErrorKind, Seek, Write},
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

/// The most names tried beside a file, as earlier runs may have left theirs.
const MAX_PARTIAL_FILES: u32 = 1000;
/// The longest name of a file on the usual file systems, less room for a suffix.
const MAX_STEM: usize = 240;
const PRIVATE: u32 = 0o600;

/// Whether a report of this profile could show where something lies in the kernel.
pub fn holds_kernel_addresses(profile: &Profile) -> bool {
    let mut waits = profile.waits.rows().iter();
    profile.locations.rows().iter().any(|location| location.is_kernel)
        || waits.any(|it| it.channel != 0 || it.blocker.as_ref().is_some_and(|it| it.address != 0))
}

/// A place for output. While this exists, no other run of `sample` can claim the same file.
#[derive(Debug)]
pub struct Destination {
    path: PathBuf,
    way: Way,
}

#[derive(Debug)]
enum Way {
    /// A pipe or a device.
    Direct(File),
    /// A file. The lock is on another beside it, as the file itself comes and goes.
    Staged { lock: PathBuf, _held: File },
}

impl Destination {
    /// Standard output.
    pub fn stdout() -> io::Result<Self> {
        let file = io::stdout().as_fd().try_clone_to_owned()?.into();
        Ok(Self { path: "standard output".into(), way: Way::Direct(file) })
    }

    /// Claims `path`. It fails now, rather than after a run, if that cannot be written.
    pub fn claim(path: &Path) -> io::Result<Self> {
        let path = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !names_a_folder(path) => {
                path.to_owned()
            }
            existing => {
                let is_file = existing?.is_file();
                // This also proves that we may write to it, which a rename would not ask.
                let file = OpenOptions::new().append(true).open(path)?;
                let descriptors = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
                if !is_file || descriptors.iter().any(|name| path.starts_with(name)) {
                    return Ok(Self { path: path.to_owned(), way: Way::Direct(file) });
                }
                if path.is_symlink() { fs::canonicalize(path)? } else { path.to_owned() }
            }
        };
        let lock = sibling(&path, ".", ".lock");
        Ok(Self { way: Way::Staged { _held: take_lock(&lock)?, lock }, path })
    }

    /// The file, with a link followed.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Begins to write. Unless it `is_private`, the file has the permissions of the one that it
    /// replaces, or the usual ones.
    pub fn stage(&self, is_private: bool) -> io::Result<StagedFile> {
        let usual = || fs::metadata(&self.path).map_or(0o666, |old| old.mode() & 0o777);
        let mode = if is_private { PRIVATE } else { usual() };
        let (file, path, name) = match &self.way {
            Way::Direct(file) => (file.try_clone()?, self.path.clone(), None),
            Way::Staged { .. } => {
                let (file, path) = create_beside(&self.path, mode)?;
                (file, path, Some(self.path.clone()))
            }
        };
        Ok(StagedFile { file, path, remove_on_drop: name.is_some(), name, mode })
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        if let Way::Staged { lock, .. } = &self.way {
            // One that stays behind does no harm.
            let _ = fs::remove_file(lock);
        }
    }
}

fn take_lock(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(PRIVATE);
    options.custom_flags(OFlags::NOFOLLOW.bits().cast_signed());
    loop {
        let file = options.open(path).map_err(|error| match path.symlink_metadata() {
            Ok(_) => io::Error::other(format!("{} is in the way: {error}", path.display())),
            Err(_) => error,
        })?;
        // A file system without locks is no reason to refuse.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(io::Error::other(
                "another run of sample is writing it; choose another name",
            ));
        }
        // Its last holder may have removed it meanwhile.
        if is_at(&file, path)? {
            return Ok(file);
        }
    }
}

/// A file that is written as `FILE.partial` and takes its name only when it is committed.
/// Dropping it before that removes it. A pipe or a device is written directly.
#[derive(Debug)]
pub struct StagedFile {
    file: File,
    path: PathBuf,
    /// The name that it is to have, unless it is written directly.
    name: Option<PathBuf>,
    mode: u32,
    remove_on_drop: bool,
}

impl StagedFile {
    /// Where the bytes go for now.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// With no file or an empty one in the way, takes the name at once.
    pub(crate) fn take_name_if_free(&mut self) -> io::Result<()> {
        let is_free = |name: &&PathBuf| fs::metadata(name).map_or(true, |old| old.len() == 0);
        if let Some(name) = self.name.as_ref().filter(is_free) {
            fs::rename(&self.path, name)?;
            self.path.clone_from(name);
        }
        Ok(())
    }

    /// Leaves the file where it is if it is never committed.
    pub(crate) fn keep(&mut self) {
        self.remove_on_drop = false;
    }

    /// Whether it would outlast this.
    pub(crate) fn is_kept(&self) -> bool {
        !self.remove_on_drop
            && self.name.is_some()
            && is_at(&self.file, &self.path).unwrap_or(false)
    }

    /// If the file has been removed or moved away, makes it again from the open one.
    pub(crate) fn restore(&mut self) -> io::Result<()> {
        let Some(name) = &self.name else { return Ok(()) };
        if is_at(&self.file, &self.path)? {
            return Ok(());
        }
        // Its folder may have gone with it.
        let refuge = std::env::temp_dir().join(name.file_name().unwrap_or_default());
        let (mut file, path) =
            create_beside(name, self.mode).or_else(|_| create_beside(&refuge, PRIVATE))?;
        self.file.rewind()?;
        io::copy(&mut self.file, &mut file)?;
        self.file = file;
        let lost = std::mem::replace(&mut self.path, path);
        // If this fails, so does the commit, which is reported.
        let _ = self.take_name_if_free();
        log::warn!(
            "{} was taken away, so all of it goes to {}",
            lost.display(),
            self.path.display()
        );
        Ok(())
    }

    /// Gives the file its name.
    pub fn commit(&mut self) -> io::Result<()> {
        self.restore()?;
        self.name.clone().map_or(Ok(()), |name| self.commit_as(&name))
    }

    pub(crate) fn commit_as(&mut self, name: &Path) -> io::Result<()> {
        if self.path != name {
            // A crash must not trade a good file for one that never reached the disk.
            if name.exists() {
                self.file.sync_data()?;
            }
            fs::rename(&self.path, name)?;
        }
        self.keep();
        Ok(())
    }
}

impl Write for StagedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        if self.remove_on_drop {
            // There is nobody to tell if this fails, and the failure that led here matters more.
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// The newest unfinished recording that was to replace `path`, if it is newer than that.
pub fn unfinished_beside(path: &Path) -> Option<PathBuf> {
    let path = if path.is_symlink() { fs::canonicalize(path).ok()? } else { path.to_owned() };
    let modified = |path: &Path| fs::metadata(path).and_then(|it| it.modified()).ok();
    let partial = numbered(&sibling(&path, "", ".partial")).map(|(_, path)| path);
    partial.max_by_key(|it| modified(it)).filter(|it| modified(it) > modified(&path))
}

/// The files whose paths are `prefix` and then digits or nothing, each with its number or 0.
pub(crate) fn numbered(prefix: &Path) -> impl Iterator<Item = (u64, PathBuf)> + use<> {
    let folder = prefix.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let prefix = prefix.to_owned();
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(move |entry| {
        let name = entry.file_name();
        let digits =
            name.as_encoded_bytes().strip_prefix(prefix.file_name()?.as_encoded_bytes())?;
        let digit = |number: u64, &byte| {
            number.checked_mul(10)?.checked_add(char::from(byte).to_digit(10)?.into())
        };
        Some((digits.iter().try_fold(0, digit)?, prefix.with_file_name(&name)))
    })
}

fn sibling(path: &Path, before: &str, after: &str) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    path.with_file_name(format!("{before}{}{after}", &name[..name.floor_char_boundary(MAX_STEM)]))
}

fn create_beside(name: &Path, mode: u32) -> io::Result<(File, PathBuf)> {
    for attempt in 0..MAX_PARTIAL_FILES {
        let number = if attempt == 0 { String::new() } else { attempt.to_string() };
        let path = sibling(name, "", &format!(".partial{number}"));
        match OpenOptions::new().read(true).write(true).create_new(true).mode(mode).open(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            file => return Ok((file?, path)),
        }
    }
    Err(io::Error::other("too many .partial files lie beside it; remove them"))
}

fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    let identity = |it: Metadata| (it.dev(), it.ino());
    Ok(fs::metadata(path).ok().map(identity) == Some(identity(file.metadata()?)))
}

fn names_a_folder(path: &Path) -> bool {
    path.file_name().is_none() || path.as_os_str().as_encoded_bytes().ends_with(b"/")
}
