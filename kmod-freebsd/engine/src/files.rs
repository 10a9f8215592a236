//! Numbers the files that processes have mapped, so that they can be named later and elsewhere.

use crate::{Buffer, Kernel, schedule::scatter};

const SLOTS: usize = 1 << 14;
/// A file can be in this many slots. When all are taken, the least recently used one goes.
const WAYS: usize = 8;

#[derive(Clone, Copy)]
struct Held<File> {
    file: File,
    number: u64,
    used: u64,
}

pub(crate) struct Files<K: Kernel> {
    slots: Buffer<Option<Held<K::File>>, K::Heap>,
    clock: u64,
}

impl<K: Kernel> Files<K> {
    pub fn new() -> Option<Self> {
        Some(Self { slots: Buffer::new(SLOTS, |_| Some(None))?, clock: 0 })
    }

    /// A number that no other file has had in this run, or 0 for no file.
    pub fn number(&mut self, kernel: &K, file: Option<K::File>) -> u64 {
        let Some(file) = file else { return 0 };
        self.clock += 1;
        let first = scatter(file.into()) as usize % (SLOTS / WAYS) * WAYS;
        let ways = self.slots.get_mut(first..first + WAYS).unwrap_or_default();
        if let Some(held) = ways.iter_mut().flatten().find(|held| held.file == file) {
            held.used = self.clock;
            return held.number;
        }
        let oldest = (first..).zip(ways).min_by_key(|(_, slot)| slot.map_or(0, |held| held.used));
        let Some((index, slot)) = oldest else { return 0 };
        let number = self.clock * SLOTS as u64 + index as u64;
        kernel.hold(file);
        if let Some(evicted) = slot.replace(Held { file, number, used: self.clock }) {
            kernel.release(evicted.file);
        }
        number
    }

    pub fn get(&self, number: u64) -> Option<K::File> {
        let held = (*self.slots.get(number as usize % SLOTS)?)?;
        (held.number == number).then_some(held.file)
    }

    pub fn release_all(&mut self, kernel: &K) {
        self.slots.iter_mut().filter_map(Option::take).for_each(|held| kernel.release(held.file));
    }
}
