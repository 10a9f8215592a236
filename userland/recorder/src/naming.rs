//! Naming places on a thread of its own, as reading a debug file can take a minute.
//!
//! A place can get an early name, its function, which is quick. It gets its final one when its
//! segment ends or its image is retired. Names leave as pieces of their segment.

use crate::{names::Names, outlet::Outlet};
use sample_arch::CodeAddress;
use sample_namer::Namers;
use sample_profile::{Function, LocationId, Namings, SourceLine};
use sample_symbols::Detail;
use std::{
    collections::{BTreeMap, VecDeque},
    io, panic,
    sync::{Arc, Mutex, PoisonError, mpsc},
    thread,
};

/// Past this many lines about files, the rest go to the debug log.
const MAX_FILE_NOTICES: usize = 20;
/// With more segments than this waiting, lines are given up so that naming catches up.
const MAX_WAITING_SEGMENTS: usize = 256;

/// The places that a segment has gained, by the serial numbers of their images.
pub struct Order {
    pub segment: u32,
    pub images: BTreeMap<u64, Unnamed>,
    pub known: BTreeMap<LocationId, Known>,
    /// Images that will get no more.
    pub retired: Vec<u64>,
    pub ends_segment: bool,
}

/// A name that the recorder knows. A segment's names are numbered here alone, so it comes here.
pub struct Known {
    pub name: String,
    /// The offsets of the place and of its function.
    pub offset: u64,
    pub start: u64,
}

/// The places in one image that lack their final names, by their offsets from its base.
pub struct Unnamed {
    path: String,
    names: Arc<Names>,
    places: Vec<(LocationId, CodeAddress)>,
    /// How many of the first have had an early name.
    named_early: usize,
    is_retired: bool,
}

impl Unnamed {
    pub fn new(path: &str, names: Arc<Names>) -> Self {
        Self { path: path.into(), names, places: Vec::new(), named_early: 0, is_retired: false }
    }

    pub fn add(&mut self, id: LocationId, offset: CodeAddress) {
        self.places.push((id, offset));
    }
}

#[derive(Default)]
pub struct FileNotices(Vec<String>);

impl FileNotices {
    /// The line, or once there are too many, one that says so.
    pub fn admit(&mut self, line: String) -> &str {
        if let Some(known) = self.0.iter().position(|known| *known == line) {
            &self.0[known]
        } else if self.0.len() < MAX_FILE_NOTICES {
            self.0.push_mut(line)
        } else {
            log::debug!("{line}");
            "more files could not be used; -d lists them while sampling"
        }
    }
}

/// What the naming thread is at.
#[derive(Clone, Default)]
pub struct NamingProgress(Arc<Mutex<Option<(String, usize)>>>);

impl NamingProgress {
    /// The image that is being named, if one is, and how many more wait for their turn.
    pub fn get(&self) -> Option<(String, usize)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn set(&self, now: Option<(String, usize)>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = now;
    }
}

pub struct NamingThread {
    pub files: Namers,
    pub detail: Detail,
    pub name_early: bool,
    pub outlet: Outlet,
    pub progress: NamingProgress,
    pub notices: FileNotices,
}

struct Segment {
    number: u32,
    namings: Namings,
    images: BTreeMap<u64, Unnamed>,
    has_ended: bool,
}

impl NamingThread {
    /// The thread ends when the sender has gone and all that was ordered is done.
    pub fn spawn(mut self) -> io::Result<mpsc::Sender<Order>> {
        let (orders, inbox) = mpsc::channel();
        let work = move || {
            let mut segments = VecDeque::new();
            while let Ok(order) = inbox.recv() {
                enter(&mut segments, order);
                loop {
                    inbox.try_iter().for_each(|order| enter(&mut segments, order));
                    if !self.step(&mut segments) {
                        break;
                    }
                }
                self.progress.set(None);
            }
        };
        thread::Builder::new()
            .name(sample_profile::NAMING_THREAD.into())
            .spawn(work)
            .map(|_| orders)
    }

    /// Gives all early names and then one image's final ones, so that the quick work never waits
    /// behind much of the slow. Says whether there may be more to do.
    fn step(&mut self, segments: &mut VecDeque<Segment>) -> bool {
        let waiting = segments.iter().map(|it| it.images.len()).sum::<usize>().saturating_sub(1);
        for Segment { namings, images, .. } in segments.iter_mut() {
            for image in images.values_mut() {
                if self.name_early || image.names.can_change() {
                    self.name(namings, image, image.named_early, None, waiting);
                    image.named_early = image.places.len();
                }
            }
            if namings.piece().is_some_and(|piece| !self.outlet.send(piece)) {
                return false;
            }
        }
        if let Some(done) = segments.pop_front_if(|it| it.has_ended && it.images.is_empty()) {
            return self.outlet.send(done.namings.finish());
        }
        let is_behind = segments.len() > MAX_WAITING_SEGMENTS && self.detail != Detail::Names;
        for Segment { namings, images, has_ended, .. } in segments {
            let due = images.extract_if(.., |_, image| *has_ended || image.is_retired).next();
            let Some((_, mut image)) = due else { continue };
            if is_behind {
                namings.notice("naming fell far behind the run, so some frames have no lines");
            }
            let detail = if is_behind { Detail::Names } else { self.detail };
            let is_settled = image.named_early > 0 && image.names.has_only_names();
            let first = if is_settled { image.named_early } else { 0 };
            self.name(namings, &mut image, first, Some(detail), waiting);
            return true;
        }
        false
    }

    /// Names an image's places from the `first` on: early, or at last in some detail.
    fn name(
        &mut self,
        namings: &mut Namings,
        image: &mut Unnamed,
        first: usize,
        at_last: Option<Detail>,
        waiting: usize,
    ) {
        let (places, names) = (&mut image.places[first..], &*image.names);
        if places.is_empty() {
            return;
        }
        self.progress.set(Some((image.path.clone(), waiting)));
        // Neighbours share their names, which then cost a file next to nothing.
        places.sort_unstable_by_key(|(_, offset)| offset.lookup());
        let offsets = Vec::from_iter(places.iter().map(|&(_, offset)| offset));
        let look_up =
            || names.look_up(&offsets, at_last.unwrap_or(Detail::Names), at_last.is_some());
        let Ok(named) = panic::catch_unwind(panic::AssertUnwindSafe(look_up)) else {
            return namings.notice(self.notices.admit(format!("cannot name {}", image.path)));
        };
        for (&(id, offset), found) in places.iter().zip(named.locations) {
            let function = found.function.map_or(Function::Unknown, |function| {
                let start = function.start.wrapping_sub(names.base());
                let offset = offset.value().saturating_sub(start);
                let named = |name: String| Function::Named { name: namings.name(&name), offset };
                function.name.map_or(Function::Unnamed { start }, named)
            });
            let source = found.source.into_iter().map(|frame| SourceLine {
                function: frame.function.map(|name| namings.name(&name)),
                file: frame.file.map(|name| namings.name(&name)),
                line: frame.line.unwrap_or(0),
            });
            let source = source.collect();
            namings.set(id, offset.value(), function, source);
        }
        for line in named.notices.into_iter().chain(self.files.take_warnings()) {
            namings.notice(self.notices.admit(line));
        }
    }
}

fn enter(segments: &mut VecDeque<Segment>, order: Order) {
    let number = order.segment;
    let segment = match segments.back_mut().filter(|last| last.number == number) {
        Some(last) => last,
        None => {
            let (namings, images) = (Namings::new(number), BTreeMap::new());
            segments.push_back_mut(Segment { number, namings, images, has_ended: false })
        }
    };
    segment.has_ended = order.ends_segment;
    for (id, Known { name, offset, start }) in order.known {
        let function =
            Function::Named { name: segment.namings.name(&name), offset: offset - start };
        segment.namings.set(id, offset, function, Vec::new());
    }
    for (serial, mut new) in order.images {
        let known = segment.images.entry(serial).and_modify(|it| it.places.append(&mut new.places));
        known.or_insert(new);
    }
    for serial in order.retired {
        segment.images.entry(serial).and_modify(|image| image.is_retired = true);
    }
}
