//! Finds an image's separate debug file, and proves that it belongs to it.

use crate::{
    Error, Files,
    bytes::{c_string, hex},
    dwarf::SplitFiles,
    elf::Elf,
};
use object::{Endian, elf};
use sample_guard::Volume;
use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

const SYSTEM_DEBUG_DIR: &str = "usr/lib/debug";
/// Where FreeBSD's ports put their debug files.
const PORTS_DEBUG_DIR: &str = "usr/local/lib/debug";

/// Above this size a matching build id is proof enough, and the file is not read for its CRC.
const MAX_CRC_BYTES: usize = 32 << 20;

/// Where an image's file is, for finding its debug file.
#[derive(Debug)]
pub struct Origin {
    pub path: PathBuf,
    /// The root folder of the process's jail or container.
    pub root: Option<PathBuf>,
}

impl Origin {
    pub fn path_inside_root(&self) -> PathBuf {
        let inside = self.root.as_ref().and_then(|root| self.path.strip_prefix(root).ok());
        Path::new("/").join(inside.unwrap_or(&self.path))
    }

    /// Where a path that the process would use leads, seen from here.
    fn outside(&self, path: &Path) -> PathBuf {
        self.root.as_ref().map_or(path.to_owned(), |root| beneath(root, path))
    }
}

/// Why an image has no debug file.
#[derive(Debug, PartialEq, Eq)]
pub enum Lack {
    NotFound,
    /// There may be one, and the user has been told why it cannot be read.
    Unreadable,
}

struct Link {
    name: OsString,
    crc: u32,
}

struct Candidate {
    path: PathBuf,
    volume: Volume,
    /// Whether the debuglink led to it.
    is_linked: bool,
}

/// The first candidate that matches. If there is none, the user hears of one that was refused.
pub fn find(files: &Files, image: &Elf, origin: Option<&Origin>) -> Result<Elf, Lack> {
    let link = link(image);
    let (mut refusal, mut lack) = (None, Lack::NotFound);
    let downloaded = download(files, image.build_id.as_deref()).map(|path| Candidate {
        path,
        volume: Volume::Unknown,
        is_linked: false,
    });
    for candidate in candidates(files, image, origin, link.as_ref()).into_iter().chain(downloaded) {
        let crc = link.as_ref().filter(|_| candidate.is_linked).map(|link| link.crc);
        match files.elf(&candidate.path, &candidate.volume, 0) {
            Ok(debug) if debug.metadata == image.metadata => {}
            Ok(mut debug) if belongs(&debug, image, crc) => {
                if debug.is_relocatable() {
                    debug.adopt_layout(image);
                }
                let has_symbols = debug.sections.iter().any(|it| it.kind == elf::SHT_SYMTAB);
                if has_symbols || debug.has_dwarf {
                    return Ok(debug);
                }
            }
            Ok(_) => {
                let (debug, image) = (candidate.path.display(), image.path.display());
                refusal = Some(format!(
                    "{debug} is passed over: it is not from the same build as {image}"
                ));
            }
            Err(error) if error.is_missing() => {}
            Err(Error::Hung(path)) => {
                let place =
                    if let Volume::Folder(folder) = candidate.volume { folder } else { path };
                refusal = Some(format!(
                    "{} does not answer, so debug files there are not read",
                    place.display()
                ));
                lack = Lack::Unreadable;
            }
            Err(error) => (refusal, lack) = (Some(error.to_string()), Lack::Unreadable),
        }
    }
    refusal.into_iter().for_each(|line| files.warnings.add(line));
    Err(lack)
}

/// The path of the file that a server has for `build_id`. No server is asked before it is needed.
pub fn download(files: &Files, build_id: Option<&[u8]>) -> impl Iterator<Item = PathBuf> {
    build_id.into_iter().filter_map(|build_id| files.opener.download(build_id))
}

/// The file of DWARF that `dwz` has moved out of `debug`.
pub fn find_supplement(files: &Files, debug: &Elf, origin: Option<&Origin>) -> Option<Elf> {
    let link = debug.contents(".gnu_debugaltlink")?;
    let name = c_string(&link, 0)?;
    let (name, build_id) = (Path::new(OsStr::from_bytes(name)), &link[name.len() + 1..]);
    let folders = debug_dirs(files, origin);
    let moved = name.strip_prefix(Path::new("/").join(SYSTEM_DEBUG_DIR)).ok();
    let mut paths = vec![debug.path.parent()?.join(name)];
    paths.extend(folders.iter().filter_map(|folder| by_build_id(folder, build_id)));
    paths.extend(folders.iter().filter_map(|folder| Some(folder.join(moved?))));
    let paths = paths.into_iter().chain(download(files, Some(build_id)));
    open_each(files, paths).find(|file| file.build_id.as_deref() == Some(build_id))
}

fn open_each(files: &Files, paths: impl IntoIterator<Item = PathBuf>) -> impl Iterator<Item = Elf> {
    paths.into_iter().filter_map(|path| files.elf(&path, &Volume::Unknown, 0).ok())
}

/// The places for the split DWARF of one image.
pub struct SplitSearch<'a> {
    pub files: &'a Files,
    /// The file with the rest of its DWARF.
    pub debug: &'a Elf,
    pub origin: Option<&'a Origin>,
}

impl SplitSearch<'_> {
    /// A file of this name beside the image, beside its debug file, and in each `--debug-dir`.
    fn nearby(&self, name: Option<&OsStr>) -> Vec<PathBuf> {
        let Some((origin, name)) = self.origin.zip(name) else { return Vec::new() };
        let beside = [&origin.outside(&origin.path_inside_root()), &self.debug.path]
            .map(|path| path.with_file_name(name));
        let mut paths = Vec::from(beside);
        paths.dedup();
        paths.extend(self.files.debug_dirs.iter().map(|folder| folder.join(name)));
        paths
    }
}

impl SplitFiles for SplitSearch<'_> {
    fn packages(&self) -> Vec<Elf> {
        let path = self.origin.map(|origin| origin.path.with_added_extension("dwp"));
        open_each(self.files, self.nearby(path.as_deref().and_then(Path::file_name))).collect()
    }

    fn objects(&self, path: &Path) -> Box<dyn Iterator<Item = Elf> + '_> {
        let mut paths = self.nearby(path.file_name());
        paths.splice(..0, self.origin.map(|origin| origin.outside(path)));
        Box::new(open_each(self.files, paths))
    }

    fn warn_of_missing(&self) {
        self.debug.warn(
            "some of its .dwo files are missing or from another build, so inlined functions are \
             not shown; give their folder, or that of its .dwp file, with --debug-dir",
        );
    }
}

fn belongs(debug: &Elf, image: &Elf, crc: Option<u32>) -> bool {
    let same_build = image.build_id.as_ref().zip(debug.build_id.as_ref()).map(|(a, b)| a == b);
    match (same_build, crc) {
        (Some(false), _) | (None, None) => false,
        (Some(true), None) => true,
        (Some(true), Some(_)) if debug.bytes.len() > MAX_CRC_BYTES => true,
        (_, Some(crc)) => crc32fast::hash(&debug.bytes) == crc,
    }
}

fn link(image: &Elf) -> Option<Link> {
    let section = image.contents(".gnu_debuglink")?;
    let name = c_string(&section, 0)?;
    let crc = section.get((name.len() + 1).next_multiple_of(4)..)?.first_chunk()?;
    // The link is a bare name, and must not steer the search to another folder.
    let name = Path::new(OsStr::from_bytes(name)).file_name()?.to_owned();
    Some(Link { name, crc: image.endian.read_u32_bytes(*crc) })
}

/// The user's folders, then the system's: that of the jail or container before the host's.
pub fn debug_dirs(files: &Files, origin: Option<&Origin>) -> Vec<PathBuf> {
    let roots =
        origin.and_then(|origin| origin.root.as_deref()).into_iter().chain([Path::new("/")]);
    let system = roots.flat_map(|root| [SYSTEM_DEBUG_DIR, PORTS_DEBUG_DIR].map(|it| root.join(it)));
    files.debug_dirs.iter().cloned().chain(system).collect()
}

pub fn by_build_id(folder: &Path, build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_at_checked(1)?;
    Some(folder.join(format!(".build-id/{}/{}.debug", hex(first), hex(rest))))
}

/// `path` as it would be if `folder` were the root.
pub fn beneath(folder: &Path, path: &Path) -> PathBuf {
    folder.join(path.strip_prefix("/").unwrap_or(path))
}

fn candidates(
    files: &Files,
    image: &Elf,
    origin: Option<&Origin>,
    link: Option<&Link>,
) -> Vec<Candidate> {
    let mut found: Vec<Candidate> = Vec::new();
    let mut add = |path: PathBuf, volume, is_linked| {
        if found.iter().all(|earlier| earlier.path != path) {
            found.push(Candidate { path, volume, is_linked });
        }
    };
    let folders = debug_dirs(files, origin);
    for folder in &folders {
        if let Some(path) = image.build_id.as_ref().and_then(|id| by_build_id(folder, id)) {
            add(path, Volume::Folder(folder.clone()), false);
        }
    }
    let Some(origin) = origin else { return found };
    let name = match link {
        Some(link) => link.name.clone(),
        None if image.build_id.is_some() => {
            origin.path.with_added_extension("debug").file_name().unwrap_or_default().to_owned()
        }
        None => return found,
    };
    let inside = origin.path_inside_root().with_file_name(&name);
    for folder in files.debug_dirs.iter() {
        add(beneath(folder, &inside), Volume::Folder(folder.clone()), true);
        add(folder.join(&name), Volume::Folder(folder.clone()), true);
    }
    let device = image.metadata.map_or(Volume::Unknown, |it| Volume::Device(it.device));
    let outside = origin.outside(&inside);
    add(outside.clone(), device.clone(), true);
    add(outside.with_file_name(".debug").join(&name), device, true);
    for folder in &folders {
        add(beneath(folder, &inside), Volume::Folder(folder.clone()), true);
    }
    // Any folder above may be the root of an unpacked system, with debug files of its own.
    for root in inside.ancestors().skip(2).filter(|_| origin.root.is_none()) {
        let folder = root.join(SYSTEM_DEBUG_DIR);
        if let Ok(rest) = inside.strip_prefix(root) {
            add(folder.join(rest), Volume::Folder(folder), true);
        }
    }
    found
}
