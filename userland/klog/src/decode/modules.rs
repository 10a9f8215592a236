//! Finds the files of kernel modules.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use sample_symbols::{Files, Image};

use super::binary::Binary;
use crate::input::unpack;

/// Linux's tree of modules is about half as deep.
const MAX_DEPTH: usize = 16;
const MAX_UNPACKED: u64 = 1 << 30;
const ENDINGS: [&str; 6] = [".ko.debug", ".ko.symbols", ".ko", ".ko.xz", ".ko.gz", ".ko.zst"];

/// A folder, and how many levels below it are searched.
type SearchFolder = (PathBuf, usize);

pub(super) struct Modules {
    files: Files,
    places: Vec<SearchFolder>,
    by_name: OnceCell<BTreeMap<String, Module>>,
}

#[derive(Default)]
struct Module {
    paths: Vec<PathBuf>,
    binary: OnceCell<Option<Rc<Binary>>>,
}

impl Modules {
    /// Searches `folders`, or where there are none, the places that go with the kernel's file.
    pub fn new(files: Files, folders: &[PathBuf], kernel: &Path, release: Option<&str>) -> Self {
        let places = match folders {
            [] => usual_places(kernel, release),
            _ => folders.iter().map(|folder| (folder.clone(), MAX_DEPTH)).collect(),
        };
        Self { files, places, by_name: OnceCell::new() }
    }

    pub fn named(&self, name: &str) -> Option<Rc<Binary>> {
        let (name, module) = self.index().get_key_value(&name.replace('-', "_"))?;
        self.open(name, module)
    }

    /// FreeBSD's logs do not say which module a symbol is in.
    pub fn all(&self) -> impl Iterator<Item = Rc<Binary>> {
        self.index().iter().filter_map(|(name, module)| self.open(name, module))
    }

    fn index(&self) -> &BTreeMap<String, Module> {
        self.by_name.get_or_init(|| {
            let mut index = BTreeMap::new();
            for (folder, depth) in &self.places {
                add_folder(&mut index, folder, *depth);
            }
            index
        })
    }

    /// The first of its files that has DWARF, or else the first that opens.
    fn open(&self, name: &str, module: &Module) -> Option<Rc<Binary>> {
        let open = || {
            let mut images = module.paths.iter().filter_map(|path| self.open_file(path));
            let first = images.next()?;
            let better = (module.paths.len() > 1 && first.dwarf_path().is_none())
                .then(|| images.find(|image| image.dwarf_path().is_some()));
            Some(Binary::new(better.flatten().unwrap_or(first), Some(name.to_owned())))
        };
        module.binary.get_or_init(open).clone()
    }

    fn open_file(&self, path: &Path) -> Option<Image> {
        if !path
            .extension()
            .is_some_and(|ending| ending == "xz" || ending == "gz" || ending == "zst")
        {
            return self.files.open(path).ok();
        }
        let mut bytes = Vec::new();
        unpack::open(File::open(path).ok()?)
            .ok()?
            .take(MAX_UNPACKED)
            .read_to_end(&mut bytes)
            .ok()?;
        self.files.from_memory(&path.to_string_lossy(), bytes.into()).ok()
    }
}

fn usual_places(kernel: &Path, release: Option<&str>) -> Vec<SearchFolder> {
    let kernel = std::path::absolute(kernel).unwrap_or_else(|_| kernel.to_owned());
    let beside = kernel.parent().unwrap_or(&kernel);
    let is_linux_tree = ["modules.order", "kernel"].iter().any(|name| beside.join(name).exists())
        && release.is_some();
    let mut places = vec![(beside.to_owned(), if is_linux_tree { MAX_DEPTH } else { 0 })];
    let above = beside.parent().unwrap_or(beside);
    match release {
        Some(release) => {
            let roots = [above, Path::new("/usr/lib/debug"), Path::new("/")];
            places.extend(roots.map(|root| (root.join("lib/modules").join(release), MAX_DEPTH)));
        }
        None => places.push((above.join("modules"), 0)),
    }
    places
}

fn add_folder(index: &mut BTreeMap<String, Module>, folder: &Path, depth: usize) {
    let mut entries: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().collect();
    entries.sort_by_key(|entry| entry.file_name());
    for entry in entries {
        let file_name = entry.file_name();
        let file_name = file_name.to_string_lossy();
        // Links to folders are not followed: Linux's `build` and `source` lead to whole trees.
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            if depth > 0 {
                add_folder(index, &entry.path(), depth - 1);
            }
        } else if let Some(name) = ENDINGS.iter().find_map(|ending| file_name.strip_suffix(ending))
        {
            index.entry(name.replace('-', "_")).or_default().paths.push(entry.path());
        }
    }
}
