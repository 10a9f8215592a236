//! User addresses to the code behind them, for the unwinder, and to frames.

use crate::{
    catalog::Catalog,
    mapped::{Content, MappedImages},
};
use sample_arch::CodeAddress;
use sample_capture::{AddressSpace, Backing, Mapping, ProcessKey, UserState};
use sample_profile::FrameId;
use sample_unwind::{Code, Instructions, Mark, Region, Stack};
use std::{path::PathBuf, sync::Arc};

/// A process that has not gone.
#[derive(Default)]
pub struct LiveProcess {
    pub pid: u32,
    pub perf_map: Option<PathBuf>,
    /// The serial number of the image that stands for its generated code.
    pub generated: Option<u64>,
    /// The address space of its last sample, and the unwinder's number for it.
    space: Option<(Arc<AddressSpace>, u32)>,
    /// The serial number of the image behind each mapping of that space.
    pub images: Vec<Option<u64>>,
}

impl LiveProcess {
    /// The unwinder's number for `space`, if that is the process's last one.
    #[inline]
    pub fn code_id(&self, space: &AddressSpace) -> Option<u32> {
        self.space.as_ref().filter(|(last, _)| last.id() == space.id()).map(|&(_, id)| id)
    }

    /// Moves on to `space`, and lists its new mappings in the profile.
    pub fn enter(
        &mut self,
        key: ProcessKey,
        (space, code_id): (&Arc<AddressSpace>, u32),
        mapped: &mut MappedImages,
        catalog: &mut Catalog,
    ) {
        mapped.may_be_unused = true;
        let last = self.space.replace((Arc::clone(space), code_id));
        let old = last.as_ref().map_or(&[][..], |(last, _)| last.mappings());
        let images = space.mappings().iter().map(|mapping| {
            if let Some(index) = position(old, mapping.range.start)
                && old[index] == *mapping
            {
                return self.images[index];
            }
            let serial = mapped.serial(&mapping.backing, catalog)?;
            let Mapping { ref range, offset, .. } = *mapping;
            let image = catalog.image_id(serial)?;
            let listed =
                sample_profile::Mapping { start: range.start, end: range.end, offset, image };
            catalog.builder.mapping(key.0, listed);
            Some(serial)
        });
        self.images = images.collect();
    }
}

fn position(mappings: &[Mapping], address: u64) -> Option<usize> {
    let index =
        mappings.partition_point(|mapping| mapping.range.start <= address).checked_sub(1)?;
    (address < mappings[index].range.end).then_some(index)
}

/// One process's code during one walk.
pub struct UserCode<'a> {
    pub id: u32,
    pub space: &'a AddressSpace,
    pub process: &'a mut LiveProcess,
    pub mapped: &'a mut MappedImages,
    pub catalog: &'a mut Catalog,
}

impl UserCode<'_> {
    /// What lies at `address`, and its image's serial number and base.
    fn locate(&mut self, address: u64) -> (Region, Option<(u64, u64)>) {
        let Some(index) = position(self.space.mappings(), address) else {
            return (Region::Unmapped, None);
        };
        let mapping = &self.space.mappings()[index];
        let Some(serial) = self.process.images[index] else { return (Region::Generated, None) };
        let file_base = mapping.range.start.wrapping_sub(mapping.offset);
        if mapping.backing == Backing::SignalTrampoline {
            let start = mapping.range.start;
            return (Region::SignalTrampoline { start }, Some((serial, start)));
        }
        match self.mapped.open(serial, &mapping.backing, self.catalog) {
            Content::Open { image, module } => {
                match image.layout().address_of_offset(address.wrapping_sub(file_base)) {
                    Some(link_address) => {
                        let bias = address.wrapping_sub(link_address);
                        let base = bias.wrapping_add(image.layout().base());
                        (Region::Module { module: module.clone(), bias }, Some((serial, base)))
                    }
                    // The rest of a segment's last page.
                    None => (Region::Unmapped, None),
                }
            }
            _ => (Region::MissingFile, Some((serial, file_base))),
        }
    }

    fn generated(&mut self) -> u64 {
        *self.process.generated.get_or_insert_with(|| {
            let serial = self.catalog.add("[anon]", None);
            if let Some(path) = self.process.perf_map.clone() {
                self.catalog.set_perf_map(serial, path);
            }
            serial
        })
    }
}

impl Code for UserCode<'_> {
    type Frame = FrameId;

    fn id(&self) -> u32 {
        self.id
    }

    fn region(&mut self, address: u64) -> Region {
        self.locate(address).0
    }

    fn frame(&mut self, address: CodeAddress, is_signal_frame: bool) -> FrameId {
        let image = match self.locate(address.lookup()) {
            (Region::Generated, _) => Some((self.generated(), 0)),
            (_, image) => image,
        };
        self.catalog.frame(address, image, false, is_signal_frame)
    }

    fn mark(&mut self, mark: Mark) -> FrameId {
        self.catalog.mark(mark, false)
    }

    fn generated_code(&self, address: u64) -> Option<Instructions> {
        let (address, bytes) = self.space.generated_code(address)?;
        Some(Instructions { address, bytes: Box::new(bytes) })
    }
}

/// The pieces of a snapshot's stack.
pub struct StackCopy<'a>(pub &'a UserState<'a>);

impl Stack for StackCopy<'_> {
    fn piece(&self, address: u64) -> Option<(u64, &[u8])> {
        let below = self.0.stack.partition_point(|piece| piece.address <= address);
        self.0.stack[..below].last().map(|piece| (piece.address, piece.bytes))
    }

    fn limit(&self) -> u64 {
        self.0.stack_limit
    }
}
