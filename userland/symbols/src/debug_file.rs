//! Finds an image's separate debug file, and proves that it belongs to it.

use crate::{
    Error, Files,
    bytes::{c_string, hex},
    elf::Elf,
    image::Origin,
};
use object::{Endian, elf};
use sample_guard::Volume;
use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

const SYSTEM_DEBUG_DIR: &str = "usr/lib/debug";

/// Above this size a matching build id is proof enough, and the file is not read for its CRC.
const MAX_CRC_BYTES: u64 = 32 << 20;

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
pub fn find(files: &Files, image: &Elf, origin: Option<&Origin>) -> Option<Elf> {
    let link = link(image);
    let mut refusal = None;
    for candidate in candidates(files, image, origin, link.as_ref()) {
        let crc = link.as_ref().filter(|_| candidate.is_linked).map(|link| link.crc);
        match files.source(&candidate.path, &candidate.volume).and_then(|it| Elf::parse(it, 0)) {
            Ok(debug) if debug.source.metadata == image.source.metadata => {}
            Ok(mut debug) if belongs(&debug, image, crc) => {
                if debug.is_relocatable() {
                    debug.adopt_layout(image);
                }
                let has_symbols = debug.sections.iter().any(|it| it.kind == elf::SHT_SYMTAB);
                if has_symbols || debug.has_contents(".debug_info") {
                    return Some(debug);
                }
            }
            Ok(_) => {
                let (debug, image) = (candidate.path.display(), image.source.path.display());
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
            }
            Err(error) => refusal = Some(error.to_string()),
        }
    }
    files.warnings.add(refusal?);
    None
}

/// The file of DWARF that `dwz` has moved out of `debug`.
pub fn find_supplement(files: &Files, debug: &Elf, origin: Option<&Origin>) -> Option<Elf> {
    let link = debug.contents(".gnu_debugaltlink")?;
    let name = c_string(&link, 0)?;
    let (name, build_id) = (Path::new(OsStr::from_bytes(name)), &link[name.len() + 1..]);
    let folders = debug_dirs(files, origin);
    let moved = name.strip_prefix(Path::new("/").join(SYSTEM_DEBUG_DIR)).ok();
    let mut paths = vec![debug.source.path.parent()?.join(name)];
    paths.extend(folders.iter().filter_map(|folder| by_build_id(folder, build_id)));
    paths.extend(folders.iter().filter_map(|folder| Some(folder.join(moved?))));
    let open = |path: &PathBuf| Elf::parse(files.source(path, &Volume::Unknown).ok()?, 0).ok();
    paths.iter().filter_map(open).find(|file| file.build_id.as_deref() == Some(build_id))
}

fn belongs(debug: &Elf, image: &Elf, crc: Option<u32>) -> bool {
    let same_build = image.build_id.as_ref().zip(debug.build_id.as_ref()).map(|(a, b)| a == b);
    match (same_build, crc) {
        (Some(false), _) | (None, None) => false,
        (Some(true), None) => true,
        (Some(true), Some(_)) if debug.source.size() > MAX_CRC_BYTES => true,
        (_, Some(crc)) => debug.source.crc32() == Some(crc),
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
    files.debug_dirs.iter().cloned().chain(roots.map(|root| root.join(SYSTEM_DEBUG_DIR))).collect()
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
    let device = image.source.metadata.map_or(Volume::Unknown, |it| Volume::Device(it.device));
    let outside = origin.root.as_ref().map_or(inside.clone(), |root| beneath(root, &inside));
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
