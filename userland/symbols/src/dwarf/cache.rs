//! Keeps parsed units, but lets go of those that a pass by rising address has left behind.

use rustc_hash::{FxHashMap, FxHashSet};

/// How many units a pass must load before those so far are dropped.
const UNITS_IN_A_PASS: usize = 16;

/// No unit is dropped twice, so lookups in any order parse each at most twice.
#[derive(Debug)]
pub struct Cache<T> {
    units: FxHashMap<u64, T>,
    dropped: FxHashSet<u64>,
    /// The units that were loaded since an address was last lower than the one before.
    pass: Vec<u64>,
    last_address: u64,
}

impl<T> Cache<T> {
    pub fn new() -> Self {
        Self {
            units: FxHashMap::default(),
            dropped: FxHashSet::default(),
            pass: Vec::new(),
            last_address: 0,
        }
    }

    /// Takes note of the next lookup.
    pub fn move_to(&mut self, address: u64) {
        if address < std::mem::replace(&mut self.last_address, address) {
            self.pass.clear();
        }
        if self.pass.len() > UNITS_IN_A_PASS {
            for unit in self.pass.drain(..UNITS_IN_A_PASS) {
                self.units.remove(&unit);
                self.dropped.insert(unit);
            }
        }
    }

    pub fn get_or_load(&mut self, unit: u64, load: impl FnOnce() -> T) -> &mut T {
        self.units.entry(unit).or_insert_with(|| {
            if !self.dropped.contains(&unit) {
                self.pass.push(unit);
            }
            load()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many loads the lookups take, and the most units held at once. A unit has 10 addresses.
    fn cost(addresses: impl Iterator<Item = u64>) -> (usize, usize) {
        let (mut cache, mut loads, mut most) = (Cache::new(), 0, 0);
        for address in addresses {
            cache.move_to(address);
            cache.get_or_load(address / 10, || loads += 1);
            most = most.max(cache.units.len());
        }
        (loads, most)
    }

    #[test]
    fn one_pass_needs_little_memory_and_other_orders_little_time() {
        assert_eq!(cost(0..1000), (100, UNITS_IN_A_PASS + 1));
        assert_eq!(cost((0..1000).rev().cycle().take(5000)).0, 100);
        assert!(cost((0..1000).cycle().take(5000)).0 <= 200);
    }
}
