//! The files and kernel-made images that processes have mapped. Each is opened for its first frame.

use crate::{catalog::Catalog, clues::Clue, elf::Elf, names::Names};
use rustc_hash::{FxHashMap, FxHashSet};
use sample_capture::{Backing, FileIdentity, MappedFile};
use sample_namer::ImageHandle;
use sample_symbols::{Identity, Wanted};
use sample_unwind::Module;
use std::{
    ops::Range,
    path::PathBuf,
    rc::Rc,
    sync::{Arc, OnceLock},
};

/// A file that one process's paths did not lead to is sought through this many processes' paths.
const MAX_ATTEMPTS: u8 = 4;
/// An image stays open this long after its last process has gone, for programs that run again.
/// Then it is let go, since an open file blocks an unmount.
const SPARE_NS: u64 = 2_000_000_000;
/// How often it is worked out which images are in use.
const CHECK_NS: u64 = 500_000_000;

/// Past this many answers about waits, all are forgotten.
const MAX_ANSWERS: usize = 1 << 14;

/// Where an image is put, once it is open, for those who have failed to open it.
type LateImage = Arc<OnceLock<Arc<ImageHandle>>>;

#[derive(Default)]
pub struct MappedImages {
    serials: FxHashMap<Key, u64>,
    contents: FxHashMap<u64, Content>,
    /// The images that no process maps, and since when.
    spare: FxHashMap<u64, u64>,
    /// Whether a process has gone, or changed its mappings, since the last check.
    pub may_be_unused: bool,
    next_check_ns: u64,
    /// What has been asked of the namer about waits, by serial number and address.
    clues: FxHashMap<(u64, u64), Clue>,
    variables: FxHashMap<(u64, u64), Option<Variable>>,
}

/// A variable's name and link addresses.
pub type Variable = (String, Range<u64>);

#[derive(PartialEq, Eq, Hash)]
enum Key {
    File(PathBuf, FileIdentity),
    Unidentified(Arc<MappedFile>),
    Memory(&'static str, Arc<[u8]>),
    SignalTrampoline,
}

impl Key {
    /// Whether a file that is overwritten in place keeps this key.
    fn ignores_contents(&self) -> bool {
        matches!(self, Self::File(_, FileIdentity { build_id: None, modified_ns: None, .. }))
    }
}

pub enum Content {
    Unopened { attempts: u8, found: LateImage },
    Open { image: Arc<ImageHandle>, module: Rc<Module> },
    Missing { attempts: u8, tried: Backing, found: LateImage },
    Generated,
}

impl MappedImages {
    /// The serial number of the image behind a mapping. Anonymous memory has none.
    pub fn serial(&mut self, backing: &Backing, catalog: &mut Catalog) -> Option<u64> {
        let (key, path, build_id) = match backing {
            Backing::File(file) => match &file.identity {
                Some(identity) => (
                    Key::File(file.path.clone(), identity.clone()),
                    file.path.to_string_lossy(),
                    identity.build_id.as_deref(),
                ),
                None => (Key::Unidentified(Arc::clone(file)), file.path.to_string_lossy(), None),
            },
            Backing::Memory { name, image } => {
                (Key::Memory(name, Arc::clone(image)), (*name).into(), None)
            }
            Backing::SignalTrampoline => (Key::SignalTrampoline, "[sigtramp]".into(), None),
            Backing::Anonymous => return None,
        };
        let known = self.serials.get(&key).copied();
        if let Some(serial) = known {
            self.spare.remove(&serial);
        }
        let (attempts, found) = match known.and_then(|serial| self.contents.get(&serial)) {
            None => Default::default(),
            Some(Content::Open { image, .. })
                if key.ignores_contents() && image.was_rewritten() =>
            {
                Default::default()
            }
            Some(Content::Missing { attempts: attempts @ ..MAX_ATTEMPTS, tried, found })
                if tried != backing =>
            {
                (*attempts, found.clone())
            }
            Some(_) => return known,
        };
        let serial = catalog.add(&path, build_id);
        self.serials.insert(key, serial);
        self.contents.insert(serial, Content::Unopened { attempts, found });
        Some(serial)
    }

    pub fn open(&mut self, serial: u64, backing: &Backing, catalog: &mut Catalog) -> &Content {
        let unopened = || Content::Unopened { attempts: 0, found: LateImage::default() };
        let content = self.contents.entry(serial).or_insert_with(unopened);
        let Content::Unopened { attempts, found } = content else { return content };
        let (attempts, found) = (*attempts + 1, found.clone());
        let opened = match backing {
            Backing::File(file) => catalog.files.find(wanted(file)),
            Backing::Memory { name, image } => catalog.files.from_memory(name, image),
            Backing::SignalTrampoline | Backing::Anonymous => return content,
        };
        *content = match opened {
            Ok(image) => {
                let image = Arc::clone(found.get_or_init(|| image.into()));
                catalog.set_names(serial, Names::File(Arc::clone(&image)));
                Content::Open { module: Module::new(Elf::new(Arc::clone(&image))), image }
            }
            Err(_) if is_shared_memory(backing) => Content::Generated,
            Err(loss) => {
                // With names, the loss is told only if it lasts until they are needed.
                if !catalog.wants_names() {
                    catalog.file_notice(loss.clone());
                }
                catalog.set_names(serial, Names::Missing { found: found.clone(), loss });
                Content::Missing { attempts, tried: backing.clone(), found }
            }
        };
        content
    }

    /// An image, if it is open.
    pub fn image(&self, serial: u64) -> Option<&ImageHandle> {
        match self.contents.get(&serial)? {
            Content::Open { image, .. } => Some(image),
            _ => None,
        }
    }

    /// What `judge` makes of the name of the function at an offset from an image's base.
    pub fn clue(
        &mut self,
        serial: u64,
        offset: u64,
        judge: impl FnOnce(Option<&str>) -> Clue,
    ) -> Clue {
        if let Some(&known) = self.clues.get(&(serial, offset)) {
            return known;
        }
        let Some(image) = self.image(serial) else { return Clue::Foreign };
        let name = image.function_name(offset.wrapping_add(image.layout().base()));
        if self.clues.len() >= MAX_ANSWERS {
            self.clues.clear();
        }
        *self.clues.entry((serial, offset)).or_insert(judge(name.as_deref()))
    }

    pub fn variable(&mut self, serial: u64, link_address: u64) -> Option<Variable> {
        if let Some(known) = self.variables.get(&(serial, link_address)) {
            return known.clone();
        }
        let image = self.image(serial).filter(|it| it.variables().contains(&link_address))?;
        let found = image.variable(link_address);
        if self.variables.len() >= MAX_ANSWERS {
            self.variables.clear();
        }
        self.variables.entry((serial, link_address)).or_insert(found).clone()
    }

    /// Retires the images that have long been out of `in_use`. Tells whether an open one was
    /// among them, which the unwinder must then forget too.
    pub fn retire_unused(
        &mut self,
        now_ns: u64,
        in_use: impl Iterator<Item = u64>,
        catalog: &mut Catalog,
    ) -> bool {
        if now_ns < self.next_check_ns || (!self.may_be_unused && self.spare.is_empty()) {
            return false;
        }
        (self.next_check_ns, self.may_be_unused) = (now_ns + CHECK_NS, false);
        let in_use: FxHashSet<u64> = in_use.collect();
        let is_due = |&serial: &u64, _: &mut Content| {
            !in_use.contains(&serial)
                && now_ns - *self.spare.entry(serial).or_insert(now_ns) >= SPARE_NS
        };
        let mut was_open = false;
        for (serial, content) in self.contents.extract_if(is_due) {
            was_open |= matches!(content, Content::Open { .. });
            catalog.retire(serial);
        }
        self.serials.retain(|_, serial| self.contents.contains_key(serial));
        self.spare.retain(|serial, _| self.contents.contains_key(serial));
        was_open
    }
}

/// A JIT compiler may write to such a file through one mapping, and run it through another.
fn is_shared_memory(backing: &Backing) -> bool {
    matches!(backing, Backing::File(file) if file.path.to_string_lossy().starts_with("/memfd:"))
}

fn wanted(file: &MappedFile) -> Wanted {
    let MappedFile { path, candidates, root, identity } = file.clone();
    let identity = identity.map(|FileIdentity { inode, build_id, size, modified_ns }| Identity {
        inode,
        build_id,
        size,
        modified_ns,
    });
    Wanted { path, candidates, root, identity }
}
