//! User addresses to the code behind them, for the unwinder, and to frames.

use crate::{
    catalog::Catalog,
    jit::Listing,
    mapped::{Content, MappedImages},
};
use rustc_hash::FxHashMap;
use sample_arch::CodeAddress;
use sample_capture::{AddressSpace, Backing, JitWriter, Mapping, ProcessKey, UserState};
use sample_profile::{FrameId, Truncation};
use sample_symbols::Layout;
use sample_unwind::{Code, Instructions, Mark, Region, Stack};
use std::{ops::Range, sync::Arc};

const JVM_FLAG: &str = "some Java methods are missing from their stacks, as the JVM keeps no \
    frame pointer in them; start it with -XX:+PreserveFramePointer";

/// A process that has not gone.
#[derive(Default)]
pub struct LiveProcess {
    pub pid: u32,
    is_jvm: bool,
    /// How many of a JVM's samples were in generated code, and how many of those were cut short.
    java_stacks: [u64; 2],
    pub jit_writers: Vec<JitWriter>,
    /// The variable that was found to point at each lock, or how many waits have gone without.
    pub pointers: FxHashMap<u64, Result<u64, u8>>,
    /// The serial number of the image that stands for its generated code.
    pub generated: Option<u64>,
    /// The address space of its last sample, and the unwinder's number for it.
    space: Option<(Arc<AddressSpace>, u32)>,
    /// The serial number of the image behind each mapping of that space.
    pub images: Vec<Option<u64>>,
}

impl LiveProcess {
    /// Its code in `space`. `last_id` is the last number that the unwinder has had for a space.
    #[inline]
    pub fn code<'a>(
        &'a mut self,
        key: ProcessKey,
        (space, last_id): (&'a Arc<AddressSpace>, &mut u32),
        mapped: &'a mut MappedImages,
        catalog: &'a mut Catalog,
    ) -> UserCode<'a> {
        let known = self.space.as_ref().filter(|(last, _)| last.id() == space.id());
        let id = known.map(|&(_, id)| id).unwrap_or_else(|| {
            *last_id = last_id.wrapping_add(1);
            self.enter(key, (space, *last_id), mapped, catalog);
            *last_id
        });
        UserCode { id, space, process: self, mapped, catalog }
    }

    /// Moves on to `space`, and lists its new mappings in the profile.
    fn enter(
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
        self.is_jvm = space.mappings().iter().any(|mapping| {
            matches!(&mapping.backing, Backing::File(file) if file.path.ends_with("libjvm.so"))
        });
        self.list_jit_names(catalog);
    }

    pub fn list_jit_names(&self, catalog: &mut Catalog) {
        if let (Some(serial), Some((space, _))) = (self.generated, &self.space) {
            catalog.list_jit_names(serial, Listing::all(&self.jit_writers, space));
        }
    }

    /// The serial number and the bias of the image whose variables `address` can be among. They
    /// follow its code.
    pub fn image_before(
        &self,
        address: u64,
        mapped: &mut MappedImages,
        catalog: &mut Catalog,
    ) -> Option<(u64, u64)> {
        /// No image is opened for an address this far past its code, such as one in a heap.
        const FARTHEST: u64 = 256 << 20;
        let mappings = self.space.as_ref()?.0.mappings();
        let index = mappings.partition_point(|it| it.range.end <= address).checked_sub(1)?;
        let (mapping, serial) = (&mappings[index], self.images[index]?);
        if address - mapping.range.end < FARTHEST {
            mapped.open(serial, &mapping.backing, catalog);
        }
        Some((serial, bias(mapping, mapped.image(serial)?.layout())?))
    }

    /// Where the variables of its open images are, the program's first.
    pub fn variables(&self, mapped: &MappedImages) -> Vec<Range<u64>> {
        let mappings = self.space.iter().flat_map(|(space, _)| space.mappings());
        let range = |(mapping, serial): (&Mapping, &Option<u64>)| {
            let image = mapped.image((*serial)?)?;
            let (bias, Range { start, end }) = (bias(mapping, image.layout())?, image.variables());
            Some(start.wrapping_add(bias)..end.wrapping_add(bias))
        };
        let mut ranges = Vec::from_iter(mappings.zip(&self.images).filter_map(range));
        ranges.dedup();
        ranges
    }
}

/// What turns an image's link addresses into those of a mapping of its code.
fn bias(mapping: &Mapping, layout: &Layout) -> Option<u64> {
    // Its first and last pages can hold other segments' bytes, which lie elsewhere in memory.
    let (length, offset) = (mapping.range.end - mapping.range.start, mapping.offset);
    let (at, link_address) = layout.code_within(offset..offset.saturating_add(length))?;
    Some((mapping.range.start + (at - offset)).wrapping_sub(link_address))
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
    /// A JVM that uses the frame pointer for other things leaves no gap to mark: the walk just ends.
    /// A few end so in any JVM, as in its stubs.
    pub fn note_end(&mut self, pc: u64, truncation: Option<Truncation>) {
        if self.process.is_jvm && matches!(self.region(pc), Region::Generated) {
            let is_cut = truncation.is_some_and(|why| why != Truncation::StackLimit);
            let [all, cut] = &mut self.process.java_stacks;
            (*all, *cut) = (*all + 1, *cut + u64::from(is_cut));
            if is_cut && *cut >= 5 && *cut * 4 > *all {
                self.catalog.builder.notice(JVM_FLAG);
            }
        }
    }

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
            Content::Generated => (Region::Generated, None),
            _ => (Region::MissingFile, Some((serial, file_base))),
        }
    }

    fn generated(&mut self) -> u64 {
        self.process.generated.unwrap_or_else(|| {
            let serial = *self.process.generated.insert(self.catalog.add("[anon]", None));
            self.process.list_jit_names(self.catalog);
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
        if mark == Mark::MissingFrames && self.process.is_jvm {
            self.catalog.builder.notice(JVM_FLAG);
        }
        self.catalog.mark(mark, false)
    }

    fn has_bare_generated_frames(&self) -> bool {
        self.process.is_jvm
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
