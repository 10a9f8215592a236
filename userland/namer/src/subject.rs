//! An image, as the parent knows it: how to load it, and the files that have been opened for it.

use crate::{
    lock,
    protocol::{Recipe, Refusal},
};
use rustc_hash::FxHashMap;
use sample_guard::{Error, File, FileSystem, Volume};
use std::{
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

#[derive(Debug)]
pub struct Subject {
    pub number: u64,
    /// What messages call it.
    pub name: String,
    pub recipe: Mutex<Recipe>,
    /// Whether it has cost a namer its life, and whether only a look at its lines has.
    pub is_lost: AtomicBool,
    pub has_lost_lines: AtomicBool,
    /// What each path led to. Every namer gets the same, even once the path leads elsewhere.
    opened: Mutex<FxHashMap<PathBuf, Result<Arc<Opened>, Refusal>>>,
}

#[derive(Debug)]
pub struct Opened {
    pub file: File,
    pub is_elf: bool,
    has_changed: AtomicBool,
}

impl Subject {
    pub fn new(name: String, recipe: Recipe) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            number: NEXT.fetch_add(1, Relaxed),
            name,
            recipe: recipe.into(),
            is_lost: false.into(),
            has_lost_lines: false.into(),
            opened: Mutex::default(),
        })
    }

    pub fn open(
        &self,
        system: &FileSystem,
        path: &Path,
        volume: &Volume,
    ) -> Result<Arc<Opened>, Refusal> {
        let known = lock(&self.opened).get(path).cloned();
        let opened = known.unwrap_or_else(|| {
            let file = system.open(path, volume)?;
            let is_elf = file.read(0..4)? == b"\x7fELF";
            Ok(Arc::new(Opened { file, is_elf, has_changed: false.into() }))
        });
        // A file system that has hung may answer again.
        if matches!(opened, Err(Refusal::Hung)) {
            return opened;
        }
        let opened = lock(&self.opened).entry(path.into()).or_insert(opened).clone()?;
        if opened.has_changed.load(Relaxed) { Err(Refusal::Changed) } else { Ok(opened) }
    }

    pub fn opened(&self, path: &Path) -> Option<Arc<Opened>> {
        lock(&self.opened).get(path)?.clone().ok()
    }

    /// Whether a namer may read the text at `path` for it. Only the kernel's names need any.
    pub fn may_read(&self, path: &Path) -> bool {
        let Recipe::Kernel { release, kallsyms, .. } = &*lock(&self.recipe) else { return false };
        kallsyms.as_deref() == Some(path.as_os_str())
            || path == Path::new("/lib/modules").join(release).join("modules.dep")
    }
}

impl Opened {
    /// Whether what has been read from it so far is what it held when it was opened.
    pub fn is_sound(&self) -> bool {
        let checked = self.file.check();
        self.has_changed.fetch_or(matches!(checked, Err(Error::Changed)), Relaxed);
        checked.is_ok()
    }

    pub fn has_changed(&self) -> bool {
        self.has_changed.load(Relaxed)
    }
}
