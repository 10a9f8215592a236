//! Turns the kernel's numbers for files into paths and identities.

use super::lookups::Lookups;
use crate::{Backing, FileIdentity, MappedFile};
use rustc_hash::FxHashMap;
use sample_abi::{FileFlags, Mapping, NameFile, until_nul};
use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

/// The kernel holds fewer files than this, so most of so many names are of no more use.
const MAX_NAMES: usize = 1 << 16;
/// Many times the size of a Linux program's vDSO, and how many kinds there can be.
const MAX_VDSO_BYTES: u64 = 1 << 16;
const MAX_VDSOS: usize = 64;

pub fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(until_nul(bytes)).into()
}

struct Named {
    path: Option<PathBuf>,
    identity: Option<FileIdentity>,
    /// If it was written during the run, when, and what it was before that.
    rewritten: Option<(u64, Option<FileIdentity>)>,
}

pub struct Files {
    names: FxHashMap<u64, Named>,
    /// By their addresses in the kernel.
    vdsos: FxHashMap<u64, Arc<[u8]>>,
    /// When the run began, in nanoseconds since the epoch.
    started_ns: i64,
}

impl Files {
    pub fn new(started_ns: u64) -> Self {
        Self {
            names: FxHashMap::default(),
            vdsos: FxHashMap::default(),
            started_ns: started_ns as i64,
        }
    }

    /// Asks again even about known files, as one can be written over between two programs.
    pub fn refresh(&mut self, numbers: Vec<u64>, lookups: &mut dyn Lookups) {
        self.ask(numbers, FileFlags::all(), lookups);
    }

    /// Finds the paths of files that are only waited on. One that has none now may have it later.
    pub fn find_paths(&mut self, mut numbers: Vec<u64>, lookups: &mut dyn Lookups) {
        numbers.retain(|&number| self.path(number).is_none());
        self.ask(numbers, FileFlags::PATH, lookups);
    }

    fn ask(&mut self, mut numbers: Vec<u64>, wanted: FileFlags, lookups: &mut dyn Lookups) {
        numbers.sort_unstable();
        numbers.dedup();
        numbers.retain(|&number| number != 0);
        if numbers.is_empty() {
            return;
        }
        if self.names.len() > MAX_NAMES {
            self.names.clear();
        }
        let (answers, now) = lookups.name_files(&numbers, wanted);
        for answer in &answers {
            self.learn(answer, now);
        }
    }

    fn learn(&mut self, answer: &NameFile, now: u64) {
        let unknown = Named { path: None, identity: None, rewritten: None };
        let named = self.names.entry(answer.file).or_insert(unknown);
        if answer.flags.contains(FileFlags::PATH) {
            named.path = Some(path_of(&answer.path));
        }
        let identity = answer.flags.contains(FileFlags::IDENTITY).then_some(FileIdentity {
            inode: Some((answer.device, answer.inode)),
            build_id: None,
            size: Some(answer.size),
            modified_ns: Some(answer.modified_ns),
        });
        if identity.is_some() && identity != named.identity {
            let before = std::mem::replace(&mut named.identity, identity);
            // A time in the future comes from another machine's clock, and says nothing.
            let written = u64::try_from(answer.modified_ns.saturating_sub(self.started_ns));
            named.rewritten = written.ok().filter(|&time| time <= now).map(|time| (time, before));
        }
    }

    pub fn read_vdso(&mut self, mapping: &Mapping, lookups: &dyn Lookups) {
        if !self.vdsos.contains_key(&mapping.offset) && self.vdsos.len() < MAX_VDSOS {
            let bytes = mapping.end.saturating_sub(mapping.start).min(MAX_VDSO_BYTES);
            let mut image = vec![0; bytes as usize];
            if lookups.read_kernel(mapping.offset, &mut image).is_some() {
                self.vdsos.insert(mapping.offset, image.into());
            }
        }
    }

    pub fn vdso(&self, address: u64) -> Backing {
        let named = |image| Backing::Memory { name: "[vdso]", image: Arc::clone(image) };
        self.vdsos.get(&address).map_or(Backing::Anonymous, named)
    }

    pub fn path(&self, number: u64) -> Option<&Path> {
        self.names.get(&number)?.path.as_deref()
    }

    /// The file as it was at `time`. One that has no path is shown by `fallback`.
    pub fn file(
        &self,
        number: u64,
        time: u64,
        root: Option<&Path>,
        fallback: &Path,
    ) -> Arc<MappedFile> {
        let named = self.names.get(&number);
        let mut candidates = Vec::from_iter(self.path(number).map(Path::to_owned));
        let path = candidates.first().cloned().unwrap_or_else(|| fallback.to_owned());
        let mut identity = named.and_then(|named| named.identity.clone());
        match named.and_then(|named| named.rewritten.as_ref()) {
            Some((written, Some(before))) if *written > time => identity = Some(before.clone()),
            Some((written, None)) if *written > time => candidates.clear(),
            _ => {}
        }
        if candidates.is_empty() {
            // It is gone rather than hung. Its number keeps it apart from other such files.
            identity = Some(FileIdentity { inode: Some((u64::MAX, number)), ..Default::default() });
        }
        Arc::new(MappedFile { path, candidates, root: root.map(Path::to_owned), identity })
    }
}
