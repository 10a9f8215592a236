//! Finds the file of a running kernel or module.

use super::{LoadedImage, Shared};
use crate::{
    Image,
    bytes::hex,
    debug_file::{beneath, by_build_id, debug_dirs, download},
};
use std::path::{Path, PathBuf};

/// Where an update of FreeBSD leaves the kernel that is still running.
const PREVIOUS_KERNEL: &str = "/boot/kernel.old";
const MAX_MODULE_LIST_BYTES: u64 = 16 << 20;

/// On FreeBSD the file is the only source of names, so a failure is worth a warning.
pub fn freebsd(kernel: &Shared, loaded: &LoadedImage) -> Option<Image> {
    let path = loaded.path.as_deref()?;
    let base = if loaded.is_module { loaded.range.start } else { 0 };
    let failure = match kernel.files.open_loaded_at(path, base) {
        Ok(image) => match mismatch(kernel, loaded, &image) {
            Some(reason) => format!("{}: {reason}", path.display()),
            None => return Some(image),
        },
        Err(error) => error.to_string(),
    };
    // Only a build id can prove that a file in another place is the right one.
    if let Some((build_id, name)) = loaded.build_id.as_deref().zip(path.file_name()) {
        let mut paths = vec![Path::new(PREVIOUS_KERNEL).join(name)];
        for folder in debug_dirs(&kernel.files, None) {
            let debug = beneath(&folder, path).with_added_extension("debug");
            paths.extend([
                folder.join(name),
                folder.join(name).with_added_extension("debug"),
                debug,
            ]);
            paths.extend(by_build_id(&folder, build_id));
        }
        let mut images =
            paths.iter().filter_map(|path| kernel.files.open_loaded_at(path, base).ok());
        if let Some(image) = images.find(|image| image.build_id() == Some(build_id)) {
            return Some(image);
        }
    }
    kernel.files.warnings.add(failure);
    None
}

/// Why `image` cannot be what is loaded.
fn mismatch(kernel: &Shared, loaded: &LoadedImage, image: &Image) -> Option<String> {
    const MODULE_CURE: &str = "so its addresses are not named; reload the module or reboot";
    if let Some(running) = &loaded.build_id {
        return (image.build_id() != Some(running)).then(|| {
            let (found, running) = (image.build_id().map_or("none".into(), hex), hex(running));
            format!(
                "its build id is {found}, but that of what is running is {running}, so its addresses are \
                 not named; reboot, or give the folder of the right file with --debug-dir"
            )
        });
    }
    if !loaded.is_module {
        return None;
    }
    let (start, size) = (loaded.range.start, loaded.range.end.saturating_sub(loaded.range.start));
    if !image.elf.fits_loaded_size(start, size) {
        return Some(format!("its size is not that of the loaded module, {MODULE_CURE}"));
    }
    // A linked module's size proves little, but modules are updated along with their kernel.
    let main = kernel.main.get().filter(|_| !image.is_relocatable())?;
    let (path, running) = main.path.as_deref().zip(main.build_id.as_deref())?;
    let is_beside = path.parent() == image.path().parent();
    (is_beside && kernel.files.open(path).ok()?.build_id() != Some(running))
        .then(|| format!("the kernel beside it has been replaced since the boot, {MODULE_CURE}"))
}

/// On Linux the file only adds lines, and most systems lack it.
pub fn linux(kernel: &Shared, loaded: &LoadedImage) -> Option<Image> {
    let folders = debug_dirs(&kernel.files, None);
    let build_id = loaded.build_id.as_deref();
    let mut paths: Vec<_> =
        folders.iter().filter_map(|folder| by_build_id(folder, build_id?)).collect();
    if loaded.is_module {
        paths.extend(module_paths(kernel, loaded, &folders).into_iter().flatten());
    } else {
        paths.extend(loaded.path.clone());
        paths.extend(vmlinux_paths(&kernel.release, &folders));
    }
    let mut stranger = None;
    let paths = paths.into_iter().chain(download(&kernel.files, build_id));
    for image in paths.filter_map(|path| kernel.files.open(&path).ok()) {
        if !is_running(kernel, loaded, &image) {
            stranger = Some(image);
        } else if image.dwarf_path().is_some() {
            return Some(image);
        }
    }
    stranger?.elf.warn("it is not from the build that is running, so it gives no source lines");
    None
}

fn is_running(kernel: &Shared, loaded: &LoadedImage, image: &Image) -> bool {
    if loaded.build_id.is_some() {
        return image.build_id() == loaded.build_id.as_deref();
    }
    let (text, expected) = if loaded.is_module {
        (image.section(".modinfo").map(|section| section.bytes), "vermagic=")
    } else {
        let banner = image.symbols_named("linux_banner").pop();
        (banner.and_then(|symbol| image.read(symbol.address, symbol.size)), "Linux version ")
    };
    text.is_some_and(|text| {
        String::from_utf8_lossy(&text).contains(&format!("{expected}{} ", kernel.release))
    })
}

fn vmlinux_paths(release: &str, folders: &[PathBuf]) -> Vec<PathBuf> {
    let places = [
        format!("boot/vmlinux-{release}"),
        format!("lib/modules/{release}/vmlinux"),
        format!("lib/modules/{release}/build/vmlinux"),
        format!("vmlinux-{release}"),
        "vmlinux".to_owned(),
    ];
    let roots = folders.iter().map(PathBuf::as_path).chain([Path::new("/")]);
    roots.flat_map(|root| places.iter().map(|place| root.join(place))).collect()
}

fn module_paths(
    kernel: &Shared,
    loaded: &LoadedImage,
    folders: &[PathBuf],
) -> Option<Vec<PathBuf>> {
    let mut path = loaded.path.clone().or_else(|| installed_module(kernel, &loaded.name))?;
    if path.extension().is_some_and(|extension| extension != "ko") {
        path.set_extension("");
    }
    let mut paths = Vec::new();
    for folder in folders {
        let debug = beneath(folder, &path);
        paths.extend([debug.with_added_extension("debug"), debug, folder.join(path.file_name()?)]);
    }
    paths.push(path);
    Some(paths)
}

/// Looks a module up in `modules.dep`, whose lines start with a path and a colon.
fn installed_module(kernel: &Shared, name: &str) -> Option<PathBuf> {
    let folder = Path::new("/lib/modules").join(&kernel.release);
    let list = kernel.files.read_text(&folder.join("modules.dep"), MAX_MODULE_LIST_BYTES).ok()?;
    // The kernel spells a dash in a file's name as an underscore.
    let bare =
        |name: &str| name.trim_matches(['[', ']']).split('.').next().map(|it| it.replace('-', "_"));
    let (list, wanted) = (String::from_utf8_lossy(&list), bare(name));
    let mut paths = list.lines().filter_map(|line| line.split(':').next());
    paths
        .find(|path| path.rsplit('/').next().and_then(bare) == wanted)
        .map(|path| folder.join(path))
}
