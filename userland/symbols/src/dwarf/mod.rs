//! Lines and inlined functions, from `addr2line`.
//!
//! Each unit gets a context of its own when an address first falls in it. So a kernel's hundreds
//! of megabytes cost only what is used, and a damaged unit costs only itself. Units that refer to
//! others, as after link-time optimization, share one context for the whole file.

mod cache;
mod reader;
mod root;
mod split;
mod units;

pub use split::SplitFiles;

use crate::{SourceFrame, demangle, demangle::is_mangled, elf::Elf, ranges::RangeMap};
use addr2line::{LookupContinuation, LookupResult};
use cache::Cache;
use gimli::{DebugInfoOffset, Reader as _};
use reader::{Reader, Store};
use split::Split;
use std::ops::Range;
use units::{Context, Scope, Units};

const MAX_INLINE_DEPTH: usize = 1024;

/// What DWARF says of an address.
#[derive(Debug, Default)]
pub struct Attribution {
    pub function: Option<Described>,
    /// Innermost first.
    pub source: Vec<SourceFrame>,
}

/// The real function at an address.
#[derive(Debug)]
pub struct Described {
    /// The start of the part of it that holds the address.
    pub start: u64,
    pub is_first_part: bool,
    pub is_mangled: bool,
}

pub struct DebugInfo {
    /// The unit for each piece of code.
    index: RangeMap<DebugInfoOffset>,
    scopes: Cache<Option<Scope>>,
    whole: Option<Option<Context>>,
    units: Units,
    split: Split,
    /// The last part of a function that was found, and whether it is the first of its function.
    last_part: (Range<u64>, bool),
    /// It is dropped last, since the other fields borrow from it.
    store: Store,
}

impl DebugInfo {
    /// `supplement` holds what `dwz` has moved to a file that several share.
    pub fn load(file: &Elf, supplement: Option<&Elf>) -> Self {
        let code = file.code();
        // SAFETY: its readers go only into the other fields, and lookups give out copies.
        let mut store = unsafe { Store::new(file) };
        let units = Units::new(file, supplement, &mut store);
        let live = units.ranges(&store).into_iter();
        Self {
            index: RangeMap::new(live.filter(|(range, _)| code.find(range.start).is_some())),
            scopes: Cache::new(),
            whole: None,
            units,
            split: Split::default(),
            last_part: (0..0, true),
            store,
        }
    }

    pub fn unit_at(&self, address: u64) -> Option<DebugInfoOffset> {
        self.index.find(address).map(|(_, &offset)| offset)
    }

    /// Several units may claim an address. One that has a function there is preferred.
    pub fn find(&mut self, address: u64, files: &dyn SplitFiles) -> Option<Attribution> {
        let Self { index, scopes, whole, units, split, last_part, store } = self;
        scopes.move_to(address);
        let mut only_a_line = None;
        for (_, &offset) in index.covering(address) {
            let scope = || units.or_warn(units.scope(offset, store));
            let context = match scopes.get_or_load(offset.0 as u64, scope) {
                Some(Scope::Alone(context)) => Some(&**context),
                Some(Scope::File) => {
                    whole.get_or_insert_with(|| units.or_warn(units.whole(store))).as_ref()
                }
                None => None,
            };
            let Some(context) = context else { continue };
            let mut lookup = context.find_frames(address);
            let frames = loop {
                match lookup {
                    LookupResult::Output(frames) => break frames,
                    LookupResult::Load { load, continuation } => {
                        lookup = continuation.resume(split.load(&load, files, store));
                    }
                }
            };
            let found = frames.and_then(|frames| describe(context, frames, address, last_part));
            match units.or_warn(found).filter(|found| !found.source.is_empty()) {
                Some(found) if found.function.is_some() => return Some(found),
                found => only_a_line = only_a_line.or(found),
            }
        }
        only_a_line
    }
}

impl std::fmt::Debug for DebugInfo {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("DebugInfo").finish_non_exhaustive()
    }
}

fn describe(
    context: &Context,
    mut frames: addr2line::FrameIter<'_, Reader>,
    address: u64,
    last_part: &mut (Range<u64>, bool),
) -> gimli::Result<Attribution> {
    let (mut source, mut outermost) = (Vec::new(), None);
    while let Some(frame) = frames.next()? {
        if source.len() > MAX_INLINE_DEPTH {
            return Err(gimli::Error::TooManyIterations);
        }
        let name = frame.function.as_ref().map(|it| it.name.to_string_lossy()).transpose()?;
        outermost = frame.dw_die_offset.map(|it| (it, name.as_deref().is_some_and(is_mangled)));
        let place = frame.location.as_ref();
        source.push(SourceFrame {
            function: name.map(|name| demangle(&name).into_owned()),
            file: place.and_then(|place| place.file).map(str::to_owned),
            line: place.and_then(|place| place.line),
            column: place.and_then(|place| place.column).filter(|&column| column != 0),
        });
    }
    let Some((entry, is_mangled)) = outermost else {
        return Ok(Attribution { function: None, source });
    };
    if !last_part.0.contains(&address) {
        *last_part = part_at(context, entry, address)?;
    }
    let function = Described { start: last_part.0.start, is_first_part: last_part.1, is_mangled };
    Ok(Attribution { function: Some(function), source })
}

/// The part of a function that holds `address`, and whether it is the first.
fn part_at(
    context: &Context,
    function: gimli::UnitOffset,
    address: u64,
) -> gimli::Result<(Range<u64>, bool)> {
    let unit = context.find_dwarf_and_unit(address).skip_all_loads();
    let unit = unit.ok_or(gimli::Error::MissingUnitDie)?;
    let (mut parts, mut is_first) = (unit.die_ranges(&unit.entry(function)?)?, true);
    while let Some(part) = parts.next()? {
        if (part.begin..part.end).contains(&address) {
            return Ok((part.begin..part.end, is_first));
        }
        is_first = false;
    }
    Err(gimli::Error::InvalidAddressRange)
}
