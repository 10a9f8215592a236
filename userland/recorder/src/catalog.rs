//! The images that a run has met, the places in them, and the naming of those places.
//!
//! A place enters the profile without a name, and gets one later from the [`Namer`].

use crate::{
    Naming, Settings,
    namer::Names,
    naming::{Answer, Job, Namer},
};
use rustc_hash::FxHashMap;
use sample_arch::CodeAddress;
use sample_namer::Namers;
use sample_profile::{
    Builder, FrameId, Function, Image, ImageId, Location, LocationId, SourceLine,
};
use sample_symbols::Detail;
use std::{mem, sync::Arc};

/// Past this many lines about files, the rest go to the debug log.
const MAX_FILE_NOTICES: usize = 20;

pub struct Catalog {
    pub builder: Builder,
    pub files: Namers,
    /// By [`Image::serial`], which outlasts the profile's ids.
    units: FxHashMap<u64, Unit>,
    next_serial: u64,
    namer: Namer,
    detail: Option<Detail>,
    name_early: bool,
    file_notices: Vec<String>,
}

/// One image. Its places go by their offset from its base.
struct Unit {
    image: Image,
    id: Option<ImageId>,
    names: Option<Arc<Names>>,
    locations: FxHashMap<CodeAddress, LocationId>,
    /// The places that lack their final names. The first `named_early` have had a first one.
    unfinished: Vec<CodeAddress>,
    named_early: usize,
    is_retired: bool,
}

/// The same kind of address, `distance` further on.
fn moved(address: CodeAddress, distance: u64) -> CodeAddress {
    match address {
        CodeAddress::Exact(value) => CodeAddress::Exact(value.wrapping_add(distance)),
        CodeAddress::Return(value) => CodeAddress::Return(value.wrapping_add(distance)),
    }
}

impl Catalog {
    pub fn new(builder: Builder, files: Namers, settings: &Settings) -> Self {
        Self {
            builder,
            namer: Namer::default(),
            files,
            units: FxHashMap::default(),
            next_serial: 1,
            detail: match settings.naming {
                Naming::None => None,
                Naming::Functions => Some(Detail::Names),
                Naming::Lines => Some(Detail::Lines),
            },
            name_early: settings.name_early,
            file_notices: Vec::new(),
        }
    }

    /// Adds an image, apart from all others whatever its path, and gives its serial number.
    pub fn add(&mut self, path: &str, build_id: Option<&[u8]>) -> u64 {
        let mut image = Image::new(path, build_id.unwrap_or_default());
        image.serial = self.next_serial;
        let unit = Unit {
            image,
            id: None,
            names: None,
            locations: FxHashMap::default(),
            unfinished: Vec::new(),
            named_early: 0,
            is_retired: false,
        };
        self.units.insert(self.next_serial, unit);
        self.next_serial += 1;
        self.next_serial - 1
    }

    /// Says where an image's names come from. This comes before its first frame.
    pub fn set_names(&mut self, serial: u64, names: Names) {
        let Some(unit) = self.units.get_mut(&serial) else { return };
        if let Some(build_id) = names.build_id() {
            unit.image.build_id = build_id.to_vec();
            if let Some(id) = unit.id {
                self.builder.set_build_id(id, build_id);
            }
        }
        unit.names = self.detail.map(|_| Arc::new(names));
    }

    /// Reads a perf map at once, as after an exec its path can be another program's.
    pub fn set_perf_map(&mut self, serial: u64, path: std::path::PathBuf) {
        if self.detail.is_some() {
            self.set_names(serial, Names::perf_map(&self.files, path));
        }
    }

    /// Notes that an image's perf map may by now be another program's.
    pub fn stop_rereading(&mut self, serial: u64) {
        if let Some(names) = self.units.get(&serial).and_then(|unit| unit.names.as_ref()) {
            names.stop_rereading();
        }
    }

    /// Notes that an image will get no more frames. It is named, and then freed.
    pub fn retire(&mut self, serial: u64) {
        if let Some(unit) = self.units.get_mut(&serial) {
            unit.is_retired = true;
        }
    }

    pub fn wants_names(&self) -> bool {
        self.detail.is_some()
    }

    pub fn has(&self, serial: u64) -> bool {
        self.units.contains_key(&serial)
    }

    pub fn image_id(&mut self, serial: u64) -> Option<ImageId> {
        let unit = self.units.get_mut(&serial)?;
        Some(*unit.id.get_or_insert_with(|| self.builder.image(unit.image.clone())))
    }

    /// The frame at `address`. `place` is its image's serial number and base, if it is in one.
    pub fn frame(
        &mut self,
        address: CodeAddress,
        place: Option<(u64, u64)>,
        is_kernel: bool,
        is_signal_frame: bool,
    ) -> FrameId {
        let describe = |image, at: CodeAddress| {
            let mut location = Location::new(image, at.value());
            location.is_return = matches!(at, CodeAddress::Return(_));
            (location.is_kernel, location.is_signal_frame) = (is_kernel, is_signal_frame);
            location
        };
        let location = match place
            .and_then(|(serial, base)| Some((self.units.get_mut(&serial)?, base)))
        {
            None => self.builder.location(describe(None, address)),
            Some((unit, base)) => {
                let offset = moved(address, base.wrapping_neg());
                *unit.locations.entry(offset).or_insert_with(|| {
                    let id = *unit.id.get_or_insert_with(|| self.builder.image(unit.image.clone()));
                    unit.unfinished.extend(unit.names.as_ref().map(|_| offset));
                    self.builder.location(describe(Some(id), offset))
                })
            }
        };
        self.builder.frame(address.value(), location)
    }

    /// Takes in the names that are ready, and asks for more.
    pub fn upkeep(&mut self) {
        self.collect(false);
        if self.namer.is_idle() {
            self.units.retain(|_, unit| !(unit.is_retired && unit.unfinished.is_empty()));
            self.start_jobs(false);
        }
    }

    /// Gives every place its final name.
    pub fn name_all(&mut self) {
        self.start_jobs(true);
        self.collect(true);
    }

    fn start_jobs(&mut self, all_final: bool) {
        let Some(detail) = self.detail else { return };
        let jobs = self.units.iter_mut().filter_map(|(&serial, unit)| {
            let names = Arc::clone(unit.names.as_ref()?);
            let is_final = all_final || unit.is_retired;
            let named_early = if is_final { unit.named_early } else { 0 };
            // A perf map can be gone, or be another program's, by the end.
            let offsets = if is_final {
                mem::take(&mut unit.unfinished)
            } else if self.name_early || names.can_change() {
                unit.unfinished[unit.named_early..].to_vec()
            } else {
                return None;
            };
            unit.named_early = unit.unfinished.len();
            let detail = if is_final { detail } else { Detail::Names };
            let job = Job { unit: serial, names, offsets, named_early, detail, is_final };
            (!job.offsets.is_empty()).then_some(job)
        });
        for job in jobs.collect::<Vec<_>>() {
            if let Some(named) = self.namer.start(job) {
                self.apply(named);
            }
        }
    }

    fn collect(&mut self, wait: bool) {
        while let Some(named) = self.namer.next(wait) {
            self.apply(named);
        }
        for warning in self.files.take_warnings() {
            self.file_notice(warning);
        }
    }

    fn apply(&mut self, named: Answer) {
        let (builder, unit) = (&mut self.builder, self.units.get(&named.unit));
        for (offset, found) in named.locations {
            let Some(&id) = unit.and_then(|unit| unit.locations.get(&offset)) else { continue };
            let function = found.function.map_or(Function::Unknown, |function| {
                let start = function.start.wrapping_sub(named.base);
                let offset = offset.value().saturating_sub(start);
                let named = |name: String| Function::Named { name: builder.name(&name), offset };
                function.name.map_or(Function::Unnamed { start }, named)
            });
            let source = found.source.into_iter().map(|frame| SourceLine {
                function: frame.function.map(|name| builder.name(&name)),
                file: frame.file.map(|name| builder.name(&name)),
                line: frame.line.unwrap_or(0),
            });
            let source = source.collect();
            builder.rename_location(id, function, source);
        }
        named.notices.into_iter().for_each(|notice| self.file_notice(notice));
    }

    /// Tells the reader of the report about a file that could not be used in full.
    pub fn file_notice(&mut self, line: String) {
        if self.file_notices.contains(&line) {
            return;
        }
        if self.file_notices.len() < MAX_FILE_NOTICES {
            self.builder.notice(&line);
            self.file_notices.push(line);
        } else {
            self.builder.notice("more files could not be used; -d lists them while sampling");
            log::debug!("{line}");
        }
    }

    /// Finds the images and places again, after the profile has renumbered its rows.
    pub fn find_rows_again(&mut self) {
        let profile = self.builder.profile();
        for unit in self.units.values_mut() {
            (unit.id, unit.locations) = (None, FxHashMap::default());
        }
        for (id, image) in profile.images.iter() {
            if let Some(unit) = self.units.get_mut(&image.serial) {
                unit.id = Some(id);
            }
        }
        for (id, location) in profile.locations.iter() {
            let serial = location.image.map(|image| profile.images[image].serial);
            if let Some(unit) = serial.and_then(|serial| self.units.get_mut(&serial)) {
                let kind =
                    if location.is_return { CodeAddress::Return } else { CodeAddress::Exact };
                unit.locations.insert(kind(location.offset), id);
            }
        }
        for unit in self.units.values_mut() {
            let is_kept = |offset: &CodeAddress| unit.locations.contains_key(offset);
            unit.named_early =
                unit.unfinished[..unit.named_early].iter().filter(|it| is_kept(it)).count();
            unit.unfinished.retain(is_kept);
        }
    }
}
