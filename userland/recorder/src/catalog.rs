//! The images that a run has met, and the places in them.
//!
//! A place enters its segment without a name. The catalog lists the new ones in an [`Order`].

use crate::{
    jit::{JitNames, Listing},
    names::Names,
    naming::{FileNotices, Known, Order, Unnamed},
};
use rustc_hash::FxHashMap;
use sample_arch::CodeAddress;
use sample_namer::Namers;
use sample_profile::{Builder, FrameId, Id, Image, ImageId, Location, LocationId};
use sample_unwind::Mark;
use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, Weak},
};

pub struct Catalog {
    pub builder: Builder,
    pub files: Namers,
    /// By [`Image::serial`], which outlasts a segment's ids.
    units: FxHashMap<u64, Unit>,
    next_serial: u64,
    wants_names: bool,
    /// The images that were retired since the last order, and those whose naming is not over.
    retiring: Vec<u64>,
    retired: FxHashMap<u64, Weak<Names>>,
    /// How many of the segment's locations have been in an order.
    ordered: usize,
    known: BTreeMap<LocationId, Known>,
    file_notices: FileNotices,
}

struct Unit {
    image: Image,
    /// The last segment that used it, and its id there.
    id: Option<(u32, ImageId)>,
    names: Option<Arc<Names>>,
}

impl Catalog {
    pub fn new(builder: Builder, files: Namers, wants_names: bool) -> Self {
        Self {
            builder,
            files,
            units: FxHashMap::default(),
            next_serial: 1,
            wants_names,
            retiring: Vec::new(),
            retired: FxHashMap::default(),
            ordered: 0,
            known: BTreeMap::new(),
            file_notices: FileNotices::default(),
        }
    }

    /// Adds an image, apart from all others whatever its path, and gives its serial number.
    pub fn add(&mut self, path: &str, build_id: Option<&[u8]>) -> u64 {
        let serial = self.next_serial;
        let image = Image { serial, ..Image::new(path, build_id.unwrap_or_default()) };
        self.units.insert(serial, Unit { image, id: None, names: None });
        self.next_serial += 1;
        serial
    }

    /// Says where an image's names come from. This comes before its first frame.
    pub fn set_names(&mut self, serial: u64, names: Names) {
        let Some(unit) = self.units.get_mut(&serial) else { return };
        if let Some(build_id) = names.build_id() {
            (unit.image.build_id, unit.id) = (build_id.to_vec(), None);
        }
        unit.names = self.wants_names.then(|| Arc::new(names));
    }

    /// Says which files can name an image of generated code.
    pub fn list_jit_names(&mut self, serial: u64, listings: Vec<Listing>) {
        if let Some(unit) = self.units.get_mut(&serial).filter(|_| self.wants_names) {
            let new = || Names::Jit(JitNames::new(self.files.file_system().clone())).into();
            if let Names::Jit(names) = &**unit.names.get_or_insert_with(new) {
                names.list(listings);
            }
        }
    }

    /// Notes that an image's perf map may by now be another program's.
    pub fn stop_rereading(&mut self, serial: u64) {
        let names = self.units.get(&serial).and_then(|unit| unit.names.clone());
        let names = names.or_else(|| self.retired.get(&serial)?.upgrade());
        if let Some(Names::Jit(names)) = names.as_deref() {
            names.stop_rereading();
        }
    }

    /// Gives a frame a name that needs no look-up. Its function begins at the offset `start`.
    pub fn name(&mut self, frame: FrameId, name: &str, start: u64) {
        let profile = self.builder.profile();
        let location = profile.frames[frame].location;
        let offset = profile.locations[location].offset;
        if location.index() >= self.ordered {
            self.known.entry(location).or_insert_with(|| Known {
                name: name.into(),
                offset,
                start,
            });
        }
    }

    /// Notes that an image will get no more frames. It is named, and then freed.
    pub fn retire(&mut self, serial: u64) {
        self.retiring.push(serial);
    }

    pub fn wants_names(&self) -> bool {
        self.wants_names
    }

    pub fn has(&self, serial: u64) -> bool {
        self.units.contains_key(&serial) || self.retired.contains_key(&serial)
    }

    pub fn image_id(&mut self, serial: u64) -> Option<ImageId> {
        let (unit, segment) = (self.units.get_mut(&serial)?, self.builder.segment());
        let id = unit.id.filter(|&(last, _)| last == segment);
        unit.id = id.or_else(|| Some((segment, self.builder.image(unit.image.clone()))));
        unit.id.map(|(_, id)| id)
    }

    /// The frame at `address`. `place` is its image's serial number and base, if it is in one.
    pub fn frame(
        &mut self,
        address: CodeAddress,
        place: Option<(u64, u64)>,
        is_kernel: bool,
        is_signal_frame: bool,
    ) -> FrameId {
        let (image, base) =
            place.and_then(|(serial, base)| Some((self.image_id(serial)?, base))).unzip();
        let location = self.builder.location(Location {
            is_return: matches!(address, CodeAddress::Return(_)),
            is_kernel,
            is_signal_frame,
            ..Location::new(image, address.value().wrapping_sub(base.unwrap_or(0)))
        });
        self.builder.frame(address.value(), location)
    }

    /// The frame that stands for others which cannot be had.
    pub fn mark(&mut self, mark: Mark, is_kernel: bool) -> FrameId {
        // No call returns to an address this low, so the place is the mark's alone.
        let offset = mark as u64;
        let place = Location { is_return: true, is_kernel, ..Location::new(None, offset) };
        let location = self.builder.location(place);
        let frame = self.builder.frame(0, location);
        self.name(frame, mark.name(), offset);
        frame
    }

    /// What there is to name since the last order.
    pub fn order(&mut self, ends_segment: bool) -> Order {
        let profile = self.builder.profile();
        let mut images = BTreeMap::<u64, Unnamed>::new();
        for (id, location) in profile.locations.iter().skip(self.ordered) {
            let Some(image) = location.image.map(|image| &profile.images[image]) else { continue };
            if let Some(names) = self.units.get(&image.serial).and_then(|it| it.names.as_ref()) {
                let kind =
                    if location.is_return { CodeAddress::Return } else { CodeAddress::Exact };
                let new = || Unnamed::new(&image.path, Arc::clone(names));
                images.entry(image.serial).or_insert_with(new).add(id, kind(location.offset));
            }
        }
        self.ordered = if ends_segment { 0 } else { profile.locations.len() };

        let retired = mem::take(&mut self.retiring);
        self.retired.retain(|_, names| names.strong_count() > 0);
        for serial in &retired {
            let names = self.units.remove(serial).and_then(|unit| unit.names);
            self.retired.extend(names.map(|names| (*serial, Arc::downgrade(&names))));
        }
        let known = mem::take(&mut self.known);
        Order { segment: self.builder.segment(), images, known, retired, ends_segment }
    }

    /// Tells the reader of the report about a file that could not be used in full.
    pub fn file_notice(&mut self, line: String) {
        self.builder.notice(self.file_notices.admit(line));
    }
}
