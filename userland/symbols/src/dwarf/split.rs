//! Split DWARF: a unit's functions are in a `.dwo` file, or in a `.dwp` package of those.

use super::reader::{Reader, Store};
use crate::{Bytes, elf::Elf};
use addr2line::SplitDwarfLoad;
use gimli::{Dwarf, DwarfPackage, Reader as _, SectionId};
use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

/// The files that may hold an image's split DWARF. A unit's id proves which one does.
pub trait SplitFiles {
    fn packages(&self) -> Vec<Elf>;
    /// `path` is where the compiler wrote it.
    fn objects(&self, path: &Path) -> Box<dyn Iterator<Item = Elf> + '_>;
    fn warn_of_missing(&self);
}

#[derive(Default)]
pub struct Split {
    packages: Option<Vec<DwarfPackage<Reader>>>,
}

impl Split {
    pub fn load(
        &mut self,
        wanted: &SplitDwarfLoad<Reader>,
        files: &dyn SplitFiles,
        store: &mut Store,
    ) -> Option<Arc<Dwarf<Reader>>> {
        let packages = self.packages.get_or_insert_with(|| {
            files.packages().iter().filter_map(|file| package(file, store).ok()).collect()
        });
        let packed =
            packages.iter().find_map(|it| it.find_cu(wanted.dwo_id, &wanted.parent).ok()?);
        let found = packed.or_else(|| {
            let mut path = PathBuf::new();
            for part in [&wanted.comp_dir, &wanted.path].into_iter().flatten() {
                path.push(OsStr::from_bytes(&part.to_slice().ok()?));
            }
            files.objects(&path).find_map(|file| object(&file, wanted, store))
        });
        if found.is_none() {
            files.warn_of_missing();
        }
        found.map(Arc::new)
    }
}

fn package(file: &Elf, store: &mut Store) -> gimli::Result<DwarfPackage<Reader>> {
    let empty = store.reader(SectionId::DebugStr, Bytes::default());
    DwarfPackage::load(|id| Ok(store.section(file, id, id.dwo_name())), empty)
}

fn object(file: &Elf, wanted: &SplitDwarfLoad<Reader>, store: &mut Store) -> Option<Dwarf<Reader>> {
    let section = |id| gimli::Result::Ok(store.section(file, id, id.dwo_name()));
    let mut dwarf = Dwarf::load(section).ok()?;
    dwarf.make_dwo(&wanted.parent);
    let id = dwarf.unit(dwarf.units().next().ok()??).ok()?.dwo_id;
    (id == Some(wanted.dwo_id)).then_some(dwarf)
}
