//! Output that never leaves a half-written file over a good one.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

/// The most names tried beside a file, as earlier runs may have left theirs.
const MAX_PARTIAL_FILES: u32 = 1000;
/// The longest name of a file on the usual file systems, less room for a suffix.
const MAX_STEM: usize = 240;

/// A file that is written as `FILE.partial` and takes its name only when it is committed.
/// Dropping it before that removes it. A pipe or a device is written directly.
#[derive(Debug)]
pub struct StagedFile {
    file: File,
    path: PathBuf,
    /// The name that it takes at last, if that is not `path`.
    destination: Option<PathBuf>,
    remove_on_drop: bool,
}

impl StagedFile {
    /// Begins a file. It takes the permissions of the one that it replaces, or else `mode`.
    pub fn create(path: &Path, mode: u32) -> io::Result<Self> {
        let existing = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !names_a_folder(path) => {
                return Self::beside(path.to_owned(), mode);
            }
            other => other?,
        };
        // This also proves that we may write to it, which a rename would not ask.
        let file = OpenOptions::new().append(true).open(path)?;
        let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"]
            .iter()
            .any(|name| path.starts_with(name));
        if is_descriptor || !existing.is_file() {
            return Ok(Self {
                file,
                path: path.to_owned(),
                destination: None,
                remove_on_drop: false,
            });
        }
        let target = if path.is_symlink() { fs::canonicalize(path)? } else { path.to_owned() };
        Self::beside(target, existing.permissions().mode() & 0o777)
    }

    /// As [`Self::create`], but with no file or an empty one at `path`, the name is taken at once.
    pub(super) fn in_place_if_new(path: &Path, mode: u32) -> io::Result<Self> {
        let mut staged = Self::create(path, mode)?;
        let holds_nothing =
            |path: &mut PathBuf| fs::metadata(path).map_or(true, |old| old.len() == 0);
        if let Some(destination) = staged.destination.take_if(holds_nothing) {
            fs::rename(&staged.path, &destination)?;
            staged.path = destination;
        }
        Ok(staged)
    }

    fn beside(destination: PathBuf, mode: u32) -> io::Result<Self> {
        let name = destination.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let stem = &name[..name.floor_char_boundary(MAX_STEM)];
        for attempt in 0..MAX_PARTIAL_FILES {
            let path = destination.with_file_name(match attempt {
                0 => format!("{stem}.partial"),
                _ => format!("{stem}.partial{attempt}"),
            });
            match OpenOptions::new().write(true).create_new(true).mode(mode).open(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                file => {
                    let destination = Some(destination);
                    return Ok(Self { file: file?, path, destination, remove_on_drop: true });
                }
            }
        }
        Err(io::Error::other("too many .partial files lie beside it; remove them"))
    }

    /// Where the bytes go for now.
    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Leaves the file where it is if it is never committed.
    pub(super) fn keep(&mut self) {
        self.remove_on_drop = false;
    }

    /// Gives the file its name.
    pub fn commit(mut self) -> io::Result<()> {
        if let Some(destination) = &self.destination {
            // A crash must not trade a good file for one that never reached the disk.
            if destination.exists() {
                self.file.sync_data()?;
            }
            fs::rename(&self.path, destination)?;
        }
        self.keep();
        Ok(())
    }
}

fn names_a_folder(path: &Path) -> bool {
    path.file_name().is_none() || path.as_os_str().as_encoded_bytes().ends_with(b"/")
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
