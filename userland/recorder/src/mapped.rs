//! The files and kernel-made images that processes have mapped. Each is opened for its first frame.

use crate::{catalog::Catalog, elf::Elf, namer::Names};
use rustc_hash::{FxHashMap, FxHashSet};
use sample_capture::{Backing, FileIdentity, MappedFile};
use sample_symbols::{Identity, Image, Wanted};
use sample_unwind::Module;
use std::{path::PathBuf, rc::Rc, sync::Arc};

/// A file that one process's paths did not lead to is sought through this many processes' paths.
const MAX_ATTEMPTS: u8 = 4;
/// This many images stay open after their last process has gone, for programs that run again.
const SPARE_IMAGES: usize = 512;

#[derive(Default)]
pub struct MappedImages {
    serials: FxHashMap<Key, u64>,
    contents: FxHashMap<u64, Content>,
    /// How many images were in use when the others were last closed.
    in_use: usize,
}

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
    Unopened { attempts: u8 },
    Open { image: Arc<Image>, module: Rc<Module> },
    Missing { attempts: u8, tried: Backing },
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
        let attempts = match known.and_then(|serial| self.contents.get(&serial)) {
            None => 0,
            Some(Content::Open { image, .. })
                if key.ignores_contents() && image.was_rewritten() =>
            {
                0
            }
            Some(Content::Missing { attempts: attempts @ ..MAX_ATTEMPTS, tried })
                if tried != backing =>
            {
                *attempts
            }
            Some(_) => return known,
        };
        let serial = catalog.add(&path, build_id);
        self.serials.insert(key, serial);
        self.contents.insert(serial, Content::Unopened { attempts });
        Some(serial)
    }

    pub fn open(&mut self, serial: u64, backing: &Backing, catalog: &mut Catalog) -> &Content {
        let content = self.contents.entry(serial).or_insert(Content::Unopened { attempts: 0 });
        let Content::Unopened { attempts } = *content else { return content };
        let opened = match backing {
            Backing::File(file) => catalog.files.find(&wanted(file)),
            Backing::Memory { name, image } => catalog.files.from_memory(name, Arc::clone(image)),
            Backing::SignalTrampoline | Backing::Anonymous => return content,
        };
        *content = match opened {
            Ok(image) => {
                let image = Arc::new(image);
                catalog.set_names(serial, Names::File(Arc::clone(&image)));
                Content::Open { module: Module::new(Elf::new(Arc::clone(&image))), image }
            }
            Err(error) => {
                catalog.file_notice(error.to_string());
                Content::Missing { attempts: attempts + 1, tried: backing.clone() }
            }
        };
        content
    }

    pub fn has_too_many(&self) -> bool {
        self.contents.len() > 2 * self.in_use + SPARE_IMAGES
    }

    /// Retires every image but those in `in_use`.
    pub fn keep_only(&mut self, in_use: &FxHashSet<u64>, catalog: &mut Catalog) {
        self.serials.retain(|_, serial| in_use.contains(serial));
        let unused = self.contents.extract_if(|serial, _| !in_use.contains(serial));
        unused.for_each(|(serial, _)| catalog.retire(serial));
        self.in_use = self.contents.len();
    }
}

fn wanted(file: &MappedFile) -> Wanted {
    let identity = file.identity.clone().map(|from| {
        let mut identity = Identity::default();
        (identity.inode, identity.build_id) = (from.inode, from.build_id);
        (identity.size, identity.modified_ns) = (from.size, from.modified_ns);
        identity
    });
    Wanted::new(file.path.clone(), file.candidates.clone(), file.root.clone(), identity)
}
