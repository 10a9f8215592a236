//! Opens files, and tells the one that is in memory from others at its path.

use crate::{Bytes, Error, Image, elf::Elf, image::Origin, source::Source, warnings::Warnings};
use sample_guard::{FileSystem, Volume};
use std::{
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

/// How files are reached, and where debug files are looked for. Clones share their state.
#[derive(Clone, Debug)]
pub struct Files {
    guard: Option<FileSystem>,
    pub(crate) debug_dirs: Arc<[PathBuf]>,
    pub(crate) warnings: Warnings,
}

/// A file that a process has mapped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Wanted {
    path: PathBuf,
    candidates: Vec<PathBuf>,
    root: Option<PathBuf>,
    identity: Option<Identity>,
}

impl Wanted {
    /// `path` is what messages show, and `candidates` are where to look, best first. `root` is
    /// the root folder of the process's jail or container. Without an `identity`, the file
    /// system is taken to be hung and nothing is opened.
    pub fn new(
        path: PathBuf,
        candidates: Vec<PathBuf>,
        root: Option<PathBuf>,
        identity: Option<Identity>,
    ) -> Self {
        Self { path, candidates, root, identity }
    }
}

/// What tells a file from any other. Every part that is given must match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Identity {
    /// `st_dev` and `st_ino`, or on Linux the device and inode in `/proc/PID/maps`.
    pub inode: Option<(u64, u64)>,
    /// The GNU build id.
    pub build_id: Option<Vec<u8>>,
    /// `st_size`.
    pub size: Option<u64>,
    /// `st_mtime`, in nanoseconds since the epoch.
    pub modified_ns: Option<i64>,
}

impl Identity {
    fn allows(&self, source: &Source) -> bool {
        let Some(file) = source.metadata else { return false };
        self.inode.is_none_or(|inode| source.has_inode(inode))
            && self.size.is_none_or(|size| size == file.size)
            && self.modified_ns.is_none_or(|time| time == file.modified_ns)
    }
}

impl Files {
    /// Maps files into this process. That is the fastest way, for files that the user has named:
    /// the process hangs if their file system does, and is killed if one is cut short meanwhile.
    pub fn direct() -> Self {
        Self { guard: None, debug_dirs: Arc::new([]), warnings: Warnings::default() }
    }

    /// Reads files in a worker process, and gives up on a file system after `deadline`.
    pub fn guarded(deadline: Duration) -> Self {
        Self { guard: Some(FileSystem::new(deadline)), ..Self::direct() }
    }

    /// Looks for debug files in these folders first, and warns of each that does not exist.
    pub fn with_debug_dirs(self, folders: Vec<PathBuf>) -> Self {
        for folder in &folders {
            // A folder is refused too, but not as missing.
            let opened = self.source(&folder.join("."), &Volume::Folder(folder.clone()));
            if opened.is_err_and(|error| error.is_missing()) {
                self.warnings.add(format_args!(
                    "{} is not a folder, so it gives no debug files",
                    folder.display()
                ));
            }
        }
        Self { debug_dirs: folders.into(), ..self }
    }

    /// Lines for the user about what has gone wrong since the last call. None comes twice.
    pub fn take_warnings(&self) -> Vec<String> {
        self.warnings.take()
    }

    /// Opens the ELF file at `path`, whatever its identity.
    pub fn open(&self, path: &Path) -> Result<Image, Error> {
        self.open_loaded_at(path, 0)
    }

    /// Opens the first candidate that has the wanted identity.
    ///
    /// The image stays readable after the file is deleted or replaced.
    pub fn find(&self, wanted: &Wanted) -> Result<Image, Error> {
        let identity = wanted.identity.as_ref().ok_or_else(|| Error::Hung(wanted.path.clone()))?;
        let volume = identity.inode.map_or(Volume::Unknown, |(device, _)| Volume::Device(device));
        let mut failure = Error::Replaced(wanted.path.clone());
        for candidate in &wanted.candidates {
            match self.open_if(candidate, &volume, identity, &wanted.path) {
                Ok(Some(elf)) => {
                    let origin = Origin { path: wanted.path.clone(), root: wanted.root.clone() };
                    return Ok(Image::new(self.clone(), elf, Some(origin)));
                }
                Ok(None) => {}
                Err(error) if error.is_missing() => {}
                // Only root may follow a link in /proc/PID/map_files, which says nothing of the file.
                Err(Error::Io { .. })
                    if candidate.parent().is_some_and(|it| it.ends_with("map_files")) => {}
                Err(Error::Hung(_)) => failure = Error::Hung(wanted.path.clone()),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Takes an ELF image that has no file, such as a vdso.
    pub fn from_memory(&self, name: &str, image: Arc<[u8]>) -> Result<Image, Error> {
        let source = Source::in_memory(name.into(), image.into(), None, self.warnings.clone());
        Ok(Image::new(self.clone(), Elf::parse(source, 0)?, None))
    }

    fn open_if(
        &self,
        path: &Path,
        volume: &Volume,
        identity: &Identity,
        shown: &Path,
    ) -> Result<Option<Elf>, Error> {
        let mut source = self.source(path, volume)?;
        if !identity.allows(&source) {
            return Ok(None);
        }
        shown.clone_into(&mut source.path);
        let elf = Elf::parse(source, 0)?;
        Ok((identity.build_id.is_none() || identity.build_id == elf.build_id).then_some(elf))
    }

    /// `base` is where a relocatable file was loaded, which bears on its sections' alignment.
    pub(crate) fn open_loaded_at(&self, path: &Path, base: u64) -> Result<Image, Error> {
        let elf = Elf::parse(self.source(path, &Volume::Unknown)?, base)?;
        let real =
            if self.guard.is_some() { std::path::absolute(path) } else { path.canonicalize() };
        let origin = Origin { path: real.unwrap_or_else(|_| path.to_owned()), root: None };
        Ok(Image::new(self.clone(), elf, Some(origin)))
    }

    pub(crate) fn source(&self, path: &Path, volume: &Volume) -> Result<Source, Error> {
        if let Some(guard) = &self.guard {
            let file = guard.open(path, volume).map_err(|error| Error::from_guard(path, error))?;
            return Source::guarded(path.to_owned(), file, self.warnings.clone());
        }
        let failed = |cause| Error::Io { path: path.to_owned(), cause };
        let (file, metadata) = sample_guard::open_regular(path).map_err(failed)?;
        // SAFETY: the mapping is sound while nobody writes the file, which is the condition
        // that `Files::direct` states. Files of running programs go through the guard instead.
        let bytes = Bytes::mapped(unsafe { memmap2::Mmap::map(&file) }.map_err(failed)?);
        Ok(Source::in_memory(path.to_owned(), bytes, Some(metadata), self.warnings.clone()))
    }

    /// Reads at most `limit` bytes of a file that may be growing, or have no size.
    pub(crate) fn read_text(&self, path: &Path, limit: u64) -> Result<Vec<u8>, Error> {
        let text = match &self.guard {
            Some(guard) => {
                guard.open(path, &Volume::Unknown).and_then(|file| file.read_growing(limit))
            }
            None => read_here(path, limit).map_err(Into::into),
        };
        text.map_err(|error| Error::from_guard(path, error))
    }
}

fn read_here(path: &Path, limit: u64) -> std::io::Result<Vec<u8>> {
    let mut text = Vec::new();
    sample_guard::open_regular(path)?.0.take(limit).read_to_end(&mut text)?;
    Ok(text)
}
