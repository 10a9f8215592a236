//! Finds the ranges that hold an address, where ranges may nest or overlap.

use std::ops::Range;

#[derive(Debug)]
struct Entry<T> {
    range: Range<u64>,
    /// The highest end of this entry and of all before it.
    reach: u64,
    value: T,
}

#[derive(Debug)]
pub struct RangeMap<T>(Vec<Entry<T>>);

impl<T> RangeMap<T> {
    pub fn new(entries: impl IntoIterator<Item = (Range<u64>, T)>) -> Self {
        let filled = entries.into_iter().filter(|(range, _)| !range.is_empty());
        let mut entries: Vec<_> =
            filled.map(|(range, value)| Entry { range, reach: 0, value }).collect();
        // Searches run backwards, and of two with one start the first given must come up first.
        entries.reverse();
        entries.sort_by_key(|entry| entry.range.start);
        let mut reach = 0;
        for entry in &mut entries {
            reach = reach.max(entry.range.end);
            entry.reach = reach;
        }
        Self(entries)
    }

    /// The ranges that hold `address`, the nearest start first.
    pub fn covering(&self, address: u64) -> impl Iterator<Item = (&Range<u64>, &T)> {
        let before = &self.0[..self.0.partition_point(|entry| entry.range.start <= address)];
        let reaching = before.iter().rev().take_while(move |entry| address < entry.reach);
        reaching
            .filter(move |entry| address < entry.range.end)
            .map(|entry| (&entry.range, &entry.value))
    }

    pub fn find(&self, address: u64) -> Option<(&Range<u64>, &T)> {
        self.covering(address).next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_range_wins_and_then_the_first_given() {
        let map = RangeMap::new([(10..20, 'a'), (0..100, 'b'), (10..20, 'c'), (30..30, 'd')]);
        let found = [9, 10, 19, 20, 30, 100].map(|address| map.find(address).map(|(_, &it)| it));
        assert_eq!(found, [Some('b'), Some('a'), Some('a'), Some('b'), Some('b'), None]);
    }
}
