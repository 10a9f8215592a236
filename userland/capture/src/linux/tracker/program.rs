//! What is known of one process between its execs: its names and its mappings.

use super::generated::GeneratedCode;
use crate::{
    AddressSpace, Backing, MappedFile, Mapping, Process, ProcessKey,
    linux::{
        inspect::{FileView, Survey},
        procfs::{CodeMapping, Origin},
    },
};
use sample_arch::Width;
use std::{
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

/// The vdso of each width. The narrow one is copied from the first process that has it.
#[derive(Default)]
pub struct Vdsos {
    pub wide: Option<Arc<[u8]>>,
    pub narrow: Option<Arc<[u8]>>,
}

#[derive(Clone)]
pub struct Program {
    pub process: Process,
    /// How many live threads it has.
    pub threads: usize,
    /// Whether the caller has been told of it at all, and whether of its present state.
    pub announced: bool,
    pub up_to_date: bool,
    /// Whether `mappings` is complete. If not, a sample cannot be trusted to resolve rightly.
    pub maps_known: bool,
    pub generated: GeneratedCode,
    /// If it is followed: whether its children inherit its events, and whose those were at first.
    pub shares_events: bool,
    pub origin: u32,
    view: FileView,
    /// With the time at which each was mapped. They do not overlap.
    mappings: Vec<(CodeMapping, u64)>,
    space: Option<Arc<AddressSpace>>,
}

impl Program {
    /// A process of which only the id is known.
    pub fn new(key: ProcessKey, pid: u32, parent: u32) -> Self {
        Self {
            process: Process { key, pid, parent, ..Process::default() },
            threads: 0,
            announced: false,
            up_to_date: false,
            maps_known: false,
            generated: GeneratedCode::default(),
            shares_events: false,
            origin: pid,
            view: FileView::default(),
            mappings: Vec::new(),
            space: None,
        }
    }

    pub fn forked(&self, key: ProcessKey, pid: u32) -> Self {
        let mut child = Self::new(key, pid, self.process.pid);
        child.process.name.clone_from(&self.process.name);
        child.process.path.clone_from(&self.process.path);
        child.process.is_kernel = self.process.is_kernel;
        child.process.command.clone_from(&self.process.command);
        child.process.jit_writers.clone_from(&self.process.jit_writers);
        child.generated.clone_from(&self.generated);
        child.generated.is_told = false;
        child.inherit_following(self);
        child.maps_known = self.maps_known;
        child.view.clone_from(&self.view);
        child.mappings.clone_from(&self.mappings);
        child
    }

    /// The empty program with which an exec replaces this one.
    pub fn replaced(&self, key: ProcessKey, name: &[u8]) -> Self {
        let mut next = Self::new(key, self.process.pid, self.process.parent);
        next.process.name = name.to_vec();
        next.maps_known = true;
        next.view.clone_from(&self.view);
        next.inherit_following(self);
        next
    }

    fn inherit_following(&mut self, from: &Self) {
        self.process.is_followed = from.process.is_followed;
        (self.shares_events, self.origin) = (from.shares_events, from.origin);
    }

    pub fn is_contained(&self) -> bool {
        self.view != FileView::default()
    }

    pub fn map(&mut self, new: CodeMapping, time: u64) {
        if let (Origin::File { path, .. }, None) = (&new.origin, &self.process.path) {
            // An exec maps the executable first.
            self.process.path = Some(path.clone());
            self.up_to_date = false;
        }
        if self.generated.mapped(&new) {
            self.space = None;
        }
        let Range { start, end } = new.range;
        let first = self.mappings.partition_point(|(old, _)| old.range.end <= start);
        let last = self.mappings.partition_point(|(old, _)| old.range.start < end).max(first);
        let (mut before, mut after) = (None, None);
        if let Some((old, when)) = self.mappings[first..last].first() {
            let covers = old.range.start <= start && end <= old.range.end;
            if covers && old.origin == Origin::Anonymous && new.origin == Origin::Anonymous {
                // A JIT compiler that flips protections changes nothing.
                return;
            }
            let kept = CodeMapping { range: old.range.start..start, ..old.clone() };
            before = (old.range.start < start).then_some((kept, *when));
        }
        if let Some((old, when)) = self.mappings[first..last].last() {
            let offset = old.offset.wrapping_add(end - old.range.start);
            let kept = CodeMapping { range: end..old.range.end, offset, ..old.clone() };
            after = (end < old.range.end).then_some((kept, *when));
        }
        self.mappings.splice(first..last, before.into_iter().chain([(new, time)]).chain(after));
        self.space = None;
    }

    pub fn take_survey(&mut self, survey: Survey) {
        let before = self.process.clone();
        if let Some(code) = survey.code {
            let old = std::mem::take(&mut self.mappings);
            let newer = old.into_iter().filter(|&(_, time)| time >= survey.began);
            for (mapping, time) in code.into_iter().map(|mapping| (mapping, 0)).chain(newer) {
                self.map(mapping, time);
            }
            self.process.path = survey.executable;
            self.maps_known = true;
            self.space = None;
        }
        if survey.is_whole {
            self.process.name = survey.name;
            self.process.parent = survey.parent;
            self.process.is_kernel = survey.is_kernel;
        }
        if self.view != survey.view {
            self.view = survey.view;
            self.space = None;
        }
        self.process.command = survey.command.or(self.process.command.take());
        self.up_to_date &= self.process == before;
    }

    pub fn width(&self) -> Width {
        match self.mappings.last() {
            Some((highest, _)) if is_narrow(&highest.range) => Width::Bits32,
            _ => Width::Bits64,
        }
    }

    pub fn narrow_vdso(&self) -> Option<Range<u64>> {
        let vdso = self.mappings.iter().find(|(mapping, _)| mapping.origin == Origin::Vdso)?;
        Some(vdso.0.range.clone()).filter(is_narrow)
    }

    pub fn forget_space(&mut self) {
        self.space = None;
    }

    pub fn space(&mut self, vdsos: &Vdsos) -> Arc<AddressSpace> {
        let space = self.space.take().unwrap_or_else(|| {
            let mappings = self.mappings.iter().map(|(mapping, _)| Mapping {
                range: mapping.range.clone(),
                offset: mapping.offset,
                backing: self.backing(mapping, vdsos),
            });
            AddressSpace::with_generated_code(mappings.collect(), self.generated.copies.clone())
        });
        self.space.insert(space).clone()
    }

    fn root(&self) -> Option<PathBuf> {
        self.view.root(self.process.pid)
    }

    fn backing(&self, mapping: &CodeMapping, vdsos: &Vdsos) -> Backing {
        match &mapping.origin {
            Origin::Anonymous => Backing::Anonymous,
            Origin::Vdso => {
                let image = if is_narrow(&mapping.range) { &vdsos.narrow } else { &vdsos.wide };
                let named = |image| Backing::Memory { name: "[vdso]", image };
                image.clone().map_or(Backing::Anonymous, named)
            }
            Origin::File { path, identity } => Backing::File(Arc::new(MappedFile {
                path: path.clone(),
                candidates: self.candidates(path, &mapping.range),
                root: self.root(),
                identity: Some(identity.clone()),
            })),
        }
    }

    fn candidates(&self, path: &Path, range: &Range<u64>) -> Vec<PathBuf> {
        let Process { pid, parent, .. } = self.process;
        let inside = path.strip_prefix("/").unwrap_or(path);
        let under_root_of = |pid: u32| Path::new(&format!("/proc/{pid}/root")).join(inside);
        let mut candidates = vec![path.to_owned(), under_root_of(pid)];
        if self.is_contained() {
            candidates.reverse();
        }
        // These serve once a short-lived process has gone.
        candidates.extend(self.view.chroot.iter().map(|root| root.join(inside)));
        candidates.push(under_root_of(parent));
        // These serve once the file has been deleted. The last needs root.
        if self.process.path.as_deref() == Some(path) {
            candidates.push(format!("/proc/{pid}/exe").into());
        }
        candidates.push(format!("/proc/{pid}/map_files/{:x}-{:x}", range.start, range.end).into());
        candidates
    }
}

fn is_narrow(range: &Range<u64>) -> bool {
    range.end <= 1 << 32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::FileIdentity;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_address_belongs_to_its_latest_mapping(ranges in vec((0..24_u64, 1..9_u64), 0..12)) {
            let mut program = Program::new(ProcessKey(0), 1, 0);
            let mut expected = vec![None; 32];
            for (index, &(start, length)) in ranges.iter().enumerate() {
                let (name, range) = (format!("/{index}"), start..start + length);
                for address in range.clone() {
                    expected[address as usize] = Some((name.clone().into(), 100 + address - start));
                }
                program.map(CodeMapping::new(range, 100, name.as_bytes(), FileIdentity::default()), 0);
            }
            let space = program.space(&Vdsos::default());
            for (address, expected) in (0..).zip(expected) {
                let found = space.find(address).map(|mapping| {
                    let Backing::File(file) = &mapping.backing else { panic!() };
                    (file.path.clone(), mapping.offset + address - mapping.range.start)
                });
                prop_assert_eq!(found, expected);
            }
        }
    }
}
