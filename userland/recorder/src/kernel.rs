//! Kernel addresses to frames.

use crate::{catalog::Catalog, names::Names};
use rustc_hash::FxHashMap;
use sample_arch::{CodeAddress, MISSING_CALLER};
use sample_capture::{KernelFunction, KernelImage, System};
use sample_profile::FrameId;
use sample_symbols::LoadedImage;
use sample_unwind::Mark;
use std::{collections::BTreeMap, ops::Range, path::PathBuf};

pub struct KernelFrames {
    release: String,
    kallsyms: Option<PathBuf>,
    /// The kernel itself.
    main: Option<LoadedImage>,
    /// The addresses and serial number of each image that is loaded.
    images: Vec<(Range<u64>, u64)>,
    /// BPF functions by their starts, each with a serial number once it has had a frame.
    functions: BTreeMap<u64, (KernelFunction, Option<u64>)>,
    known: FxHashMap<CodeAddress, FrameId>,
    frames: Vec<FrameId>,
}

impl KernelFrames {
    pub fn new(system: &System, catalog: &mut Catalog) -> Self {
        let mut this = Self {
            release: system.release.clone(),
            kallsyms: system.kallsyms.clone(),
            main: None,
            images: Vec::new(),
            functions: BTreeMap::new(),
            known: FxHashMap::default(),
            frames: Vec::new(),
        };
        system.kernel_images.iter().for_each(|image| this.load(image, catalog));
        this
    }

    pub fn load(&mut self, image: &KernelImage, catalog: &mut Catalog) {
        let KernelImage { name, path, is_module, start, end, build_id } = image.clone();
        // The kernel comes first and stays: its range can cover modules loaded with it.
        let overlaps = |old: &mut (Range<u64>, u64)| old.0.start < end && start < old.0.end;
        let modules = self.images.len().min(1)..;
        self.images.extract_if(modules, overlaps).for_each(|(_, serial)| catalog.retire(serial));
        self.drop_functions(start..end, catalog);
        let serial = catalog.add(&name, build_id.as_deref());
        let loaded = LoadedImage { name, path, is_module, range: start..end, build_id };
        let system = (&*self.release, self.kallsyms.as_deref());
        let code = catalog.files.kernel_code(system, self.main.clone(), loaded.clone());
        self.main = self.main.take().or(Some(loaded).filter(|_| !is_module));
        catalog.set_names(serial, Names::Kernel { code, start });
        self.images.push((start..end, serial));
        self.forget();
    }

    pub fn load_function(&mut self, function: &KernelFunction, catalog: &mut Catalog) {
        self.drop_functions(function.range.clone(), catalog);
        self.functions.insert(function.range.start, (function.clone(), None));
        self.forget();
    }

    fn drop_functions(&mut self, range: Range<u64>, catalog: &mut Catalog) {
        while let Some((&start, (old, serial))) = self.functions.range(..range.end).next_back()
            && old.range.end > range.start
        {
            serial.inspect(|&serial| catalog.retire(serial));
            self.functions.remove(&start);
        }
    }

    #[inline]
    pub fn frames(&mut self, addresses: &[CodeAddress], catalog: &mut Catalog) -> &[FrameId] {
        self.frames.clear();
        for &address in addresses {
            let frame = match self.known.get(&address) {
                Some(&frame) => frame,
                None => self.new_frame(address, catalog),
            };
            self.frames.push(frame);
        }
        &self.frames
    }

    #[cold]
    fn new_frame(&mut self, address: CodeAddress, catalog: &mut Catalog) -> FrameId {
        let at = address.lookup();
        let frame = match self.functions.range_mut(..=at).next_back() {
            _ if address == MISSING_CALLER => catalog.mark(Mark::MissingFrames, true),
            Some((&start, (function, serial))) if function.range.contains(&at) => {
                let serial = *serial.get_or_insert_with(|| catalog.add("[bpf]", None));
                let frame = catalog.frame(address, Some((serial, start)), true, false);
                if catalog.wants_names() {
                    catalog.name(frame, &function.name, 0);
                }
                frame
            }
            _ => {
                let image = self.images.iter().rfind(|(range, _)| range.contains(&at));
                let place = image.map(|(range, serial)| (*serial, range.start));
                catalog.frame(address, place, true, false)
            }
        };
        self.known.insert(address, frame);
        frame
    }

    /// Forgets every frame id.
    pub fn forget(&mut self) {
        self.known.clear();
    }
}
