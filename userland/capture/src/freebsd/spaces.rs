//! What one program had mapped at the time of a sample.
//!
//! The kernel has no hook for mmap, so it looks at a map whenever its version has changed.
//! A sample with the version of such a look gets that look's mappings. Any other lies between
//! two looks, and gets only what is safe to assume.

use crate::{AddressSpace, Backing, Mapping};
use sample_abi::FilePage;
use std::{collections::VecDeque, ops::Range, sync::Arc};

/// Past this many, the vacated ranges are joined into one.
const MAX_VACATED: usize = 256;

/// Mappings, with the kernel's number for the pages of each.
#[derive(Clone)]
pub struct Layout {
    space: Arc<AddressSpace>,
    objects: Arc<[u32]>,
}

impl Layout {
    /// Takes mappings by address. One that is empty or overlaps the last is left out.
    pub fn new(mappings: impl Iterator<Item = (Mapping, u32)>) -> Self {
        let mut end = 0;
        let (mappings, objects): (Vec<_>, Vec<_>) = mappings
            .filter(|(Mapping { range, .. }, _)| {
                let fits = end <= range.start && range.start < range.end;
                end = if fits { range.end } else { end };
                fits
            })
            .unzip();
        Self { space: AddressSpace::new(mappings), objects: objects.into() }
    }

    fn index_of(&self, address: u64) -> Option<usize> {
        let mappings = self.space.mappings();
        let index = mappings.partition_point(|mapping| mapping.range.end <= address);
        mappings.get(index).filter(|mapping| mapping.range.contains(&address)).map(|_| index)
    }

    /// The mapping at `address`, if its pages are those of `object`.
    fn confirmed(&self, address: u64, object: u32) -> Option<&Mapping> {
        let index = self.index_of(address).filter(|&index| self.objects[index] == object)?;
        self.space.mappings().get(index)
    }
}

struct Look {
    time: u64,
    version: u32,
    layout: Layout,
}

/// What a sample says of its own mappings.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub time: u64,
    pub version: u32,
    /// The files that its pc and the words of its stack pointed into.
    pub pages: &'a [FilePage],
}

/// The spaces that were joined, and the start and object of each mapping that was confirmed.
type JoinKey = (Option<u64>, Option<u64>, Vec<(u64, u32)>);

#[derive(Default)]
pub struct Spaces {
    looks: VecDeque<Look>,
    /// Where files have been unmapped. Between looks, anything can have been there.
    vacated: Vec<Range<u64>>,
    joined: Option<(JoinKey, Arc<AddressSpace>)>,
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

impl Spaces {
    /// Whether the map had changed by `time`, and has not been looked at since.
    pub fn is_behind(&self, time: u64, version: u32) -> bool {
        self.looks.back().is_none_or(|last| last.time < time && last.version != version)
    }

    /// Adds a look. Without a layout, it found the same as the last.
    pub fn add(&mut self, time: u64, version: u32, layout: Option<Layout>) {
        let last = self.looks.back().map(|look| look.layout.clone());
        if let Some((old, new)) = last.as_ref().zip(layout.as_ref()) {
            for (mapping, &object) in old.space.mappings().iter().zip(old.objects.iter()) {
                let stayed = new.confirmed(mapping.range.start, object).is_some_and(|now| {
                    now.range.start.wrapping_sub(now.offset)
                        == mapping.range.start.wrapping_sub(mapping.offset)
                });
                if !stayed && matches!(mapping.backing, Backing::File(_)) {
                    self.vacate(mapping.range.clone());
                }
            }
        }
        if let Some(layout) = layout.or(last) {
            self.looks.push_back(Look { time, version, layout });
        }
    }

    fn vacate(&mut self, mut range: Range<u64>) {
        if self.vacated.contains(&range) {
            return;
        }
        if self.vacated.len() >= MAX_VACATED {
            range =
                self.vacated.drain(..).fold(range, |a, b| a.start.min(b.start)..a.end.max(b.end));
        }
        self.vacated.push(range);
        self.joined = None;
    }

    /// Drops the looks that no sample from `time` on needs.
    pub fn forget_before(&mut self, time: u64) {
        while self.looks.get(1).is_some_and(|look| look.time < time) {
            self.looks.pop_front();
        }
    }

    /// The indices of the looks on each side of `time`.
    fn around(&self, time: u64) -> [usize; 2] {
        let next = match self.looks.back() {
            Some(last) if last.time <= time => self.looks.len(),
            _ => self.looks.partition_point(|look| look.time <= time),
        };
        [next.wrapping_sub(1), next]
    }

    /// The index of the look that saw this very version.
    pub fn exact(&self, time: u64, version: u32) -> Option<usize> {
        let is_exact = |&at: &usize| self.looks.get(at).is_some_and(|look| look.version == version);
        self.around(time).into_iter().find(is_exact)
    }

    #[inline]
    pub fn at(&mut self, sample: Evidence<'_>) -> &Arc<AddressSpace> {
        match self.exact(sample.time, sample.version) {
            Some(index) => &self.looks[index].layout.space,
            None => self.between_looks(sample),
        }
    }

    #[inline(never)]
    fn between_looks(&mut self, sample: Evidence<'_>) -> &Arc<AddressSpace> {
        let around = self.around(sample.time);
        let mut confirmed = Vec::new();
        for &FilePage { address, object, .. } in sample.pages {
            let layouts = || around.into_iter().filter_map(|at| Some(&self.looks.get(at)?.layout));
            if let Some(mapping) = layouts().find_map(|it| it.confirmed(address, object)) {
                confirmed.push((mapping.clone(), object));
                continue;
            }
            // A file came and went there unseen, so what was seen there is in doubt.
            let seen = layouts().filter_map(|it| Some(it.space.find(address)?.range.clone()));
            Vec::from_iter(seen).into_iter().for_each(|range| self.vacate(range));
        }
        let [before, after] =
            around.map(|index| self.looks.get(index).map(|look| &look.layout.space));
        let ids = (before.map(|space| space.id()), after.map(|space| space.id()));
        if let Some(space) = before.filter(|_| ids.0 == ids.1 && self.vacated.is_empty()) {
            return space;
        }
        confirmed.retain(|(mapping, _)| self.is_vacated(mapping));
        confirmed.sort_by_key(|(mapping, _)| mapping.range.start);
        confirmed.dedup_by(|(next, _), (last, _)| overlap(&next.range, &last.range));
        let key =
            (ids.0, ids.1, Vec::from_iter(confirmed.iter().map(|it| (it.0.range.start, it.1))));
        let confirmed = confirmed.into_iter().map(|(mapping, _)| mapping).collect();
        let cached = self.joined.take().filter(|joined| joined.0 == key);
        let joined = cached.unwrap_or_else(|| (key, self.join(before, after, confirmed)));
        &self.joined.insert(joined).1
    }

    fn is_vacated(&self, mapping: &Mapping) -> bool {
        self.vacated.iter().any(|range| overlap(range, &mapping.range))
    }

    fn join(
        &self,
        before: Option<&Arc<AddressSpace>>,
        after: Option<&Arc<AddressSpace>>,
        confirmed: Vec<Mapping>,
    ) -> Arc<AddressSpace> {
        // Every file that left between the two is in a vacated range, so the later look has the rest.
        let latest = after.or(before).map_or(&[][..], |space| space.mappings());
        let displaced = |mapping: &Mapping| {
            confirmed.iter().any(|confirmed| overlap(&confirmed.range, &mapping.range))
        };
        let mut mappings: Vec<_> = latest
            .iter()
            .filter(|mapping| !self.is_vacated(mapping) && !displaced(mapping))
            .cloned()
            .collect();
        mappings.extend(confirmed);
        AddressSpace::new(mappings)
    }
}
