//! Opens files, and tells the one that is in memory from others at its path.

use crate::{Bytes, Error, Image, debug_file::Origin, elf::Elf, warnings::Warnings};
use sample_guard::{MappedBytes, Metadata, Volume};
use std::{
    fmt::Debug,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

/// A way to reach files.
pub trait Opener: Debug + Send + Sync {
    /// The contents of a regular file. They may be left empty if it is no ELF file.
    fn open(&self, path: &Path, volume: &Volume) -> Result<(Bytes, Metadata), sample_guard::Error>;

    /// A regular file of text.
    fn open_text(&self, path: &Path) -> Result<File, sample_guard::Error>;

    /// What [`sample_guard::listed_inode`] gives for a file that has been opened.
    fn listed_inode(&self, _path: &Path) -> Option<(u64, u64)> {
        None
    }

    /// Fetches the debug file for a build id from a server, and gives its path.
    fn download(&self, _build_id: &[u8]) -> Option<PathBuf> {
        None
    }

    /// The path from which the search for a debug file starts.
    fn resolve(&self, path: &Path) -> PathBuf {
        path.to_owned()
    }
}

#[derive(Debug)]
struct Direct;

impl Opener for Direct {
    fn open(&self, path: &Path, _: &Volume) -> Result<(Bytes, Metadata), sample_guard::Error> {
        let (file, metadata) = sample_guard::open_regular(path)?;
        Ok((MappedBytes::new(&file, metadata.size)?.into(), metadata))
    }

    fn open_text(&self, path: &Path) -> Result<File, sample_guard::Error> {
        Ok(sample_guard::open_regular(path)?.0)
    }

    fn resolve(&self, path: &Path) -> PathBuf {
        path.canonicalize().unwrap_or_else(|_| path.to_owned())
    }
}

/// How files are reached, and where debug files are looked for. Clones share their state.
#[derive(Clone, Debug)]
pub struct Files {
    pub(crate) opener: Arc<dyn Opener>,
    pub(crate) debug_dirs: Arc<[PathBuf]>,
    pub(crate) warnings: Warnings,
    pub(crate) names_only: bool,
}

/// A file that a process has mapped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Wanted {
    /// What messages show.
    pub path: PathBuf,
    /// Where to look, best first.
    pub candidates: Vec<PathBuf>,
    /// The root folder of the process's jail or container.
    pub root: Option<PathBuf>,
    /// Without one, the file system is taken to be hung and nothing is opened.
    pub identity: Option<Identity>,
}

/// What tells a file from any other. Every part that is given must match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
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

impl Files {
    /// Maps files into this process. That is the fastest way, for files that the user has named:
    /// the process hangs if their file system does, and is killed if one is cut short meanwhile.
    pub fn direct() -> Self {
        Self::through(Arc::new(Direct))
    }

    /// Reaches files only through `opener`.
    pub fn through(opener: Arc<dyn Opener>) -> Self {
        Self { opener, debug_dirs: Arc::new([]), warnings: Warnings::default(), names_only: false }
    }

    /// If few lines or none will be asked for, symbols are copied out of debug files and kernels,
    /// and those large files do not stay mapped.
    pub fn with_names_only(self, names_only: bool) -> Self {
        Self { names_only, ..self }
    }

    /// Looks for debug files in these folders first.
    pub fn with_debug_dirs(self, folders: Vec<PathBuf>) -> Self {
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

    /// Opens the first candidate that has the wanted identity, and tells which that is.
    ///
    /// The image stays readable after the file is deleted or replaced.
    pub fn find<'a>(&self, wanted: &'a Wanted) -> Result<(Image, &'a Path), Error> {
        let identity = wanted.identity.as_ref().ok_or_else(|| Error::Hung(wanted.path.clone()))?;
        let mut failure = Error::Replaced(wanted.path.clone());
        for candidate in &wanted.candidates {
            match self.open_if(candidate, identity, &wanted.path) {
                Ok(Some(elf)) => {
                    let origin = Origin { path: wanted.path.clone(), root: wanted.root.clone() };
                    return Ok((Image::new(self.clone(), elf, Some(origin)), candidate));
                }
                Ok(None) => {}
                Err(error) if error.is_missing() => {}
                // Only root may follow a link in /proc/PID/map_files, which says nothing of the file.
                Err(Error::Io { .. })
                    if candidate.parent().is_some_and(|it| it.ends_with("map_files")) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Takes an ELF image that has no file, such as a vdso.
    pub fn from_memory(&self, name: &str, image: Arc<[u8]>) -> Result<Image, Error> {
        let elf = Elf::parse(name.into(), image.into(), self.warnings.clone(), 0)?;
        Ok(Image::new(self.clone(), elf, None))
    }

    fn open_if(&self, path: &Path, wanted: &Identity, shown: &Path) -> Result<Option<Elf>, Error> {
        let volume = wanted.inode.map_or(Volume::Unknown, |(device, _)| Volume::Device(device));
        let (bytes, file) =
            self.opener.open(path, &volume).map_err(|error| Error::from_guard(shown, error))?;
        let has_inode = |inode| {
            inode == (file.device, file.inode) || self.opener.listed_inode(path) == Some(inode)
        };
        if wanted.size.is_some_and(|size| size != file.size)
            || wanted.modified_ns.is_some_and(|time| time != file.modified_ns)
            || !wanted.inode.is_none_or(has_inode)
        {
            return Ok(None);
        }
        let elf = Elf::parse(shown.to_owned(), bytes, self.warnings.clone(), 0)?;
        let elf = Elf { metadata: Some(file), ..elf };
        Ok((wanted.build_id.is_none() || wanted.build_id == elf.build_id).then_some(elf))
    }

    /// `base` is where a relocatable file was loaded, which bears on its sections' alignment.
    pub(crate) fn open_loaded_at(&self, path: &Path, base: u64) -> Result<Image, Error> {
        let elf = self.elf(path, &Volume::Unknown, base)?;
        let origin = Origin { path: self.opener.resolve(path), root: None };
        Ok(Image::new(self.clone(), elf, Some(origin)))
    }

    pub(crate) fn elf(&self, path: &Path, volume: &Volume, base: u64) -> Result<Elf, Error> {
        let (bytes, metadata) =
            self.opener.open(path, volume).map_err(|error| Error::from_guard(path, error))?;
        let elf = Elf::parse(path.to_owned(), bytes, self.warnings.clone(), base)?;
        Ok(Elf { metadata: Some(metadata), ..elf })
    }

    /// Reads at most `limit` bytes of a file that may have no size.
    pub(crate) fn read_text(&self, path: &Path, limit: u64) -> Result<Vec<u8>, Error> {
        let mut text = Vec::new();
        let read = |file: File| Ok(file.take(limit).read_to_end(&mut text)?);
        self.opener.open_text(path).and_then(read).map_err(|it| Error::from_guard(path, it))?;
        Ok(text)
    }
}
