//! A table of threads or processes by id, with a queue of the entries that need work.

use crate::{Buffer, Heap};

const NONE: u32 = u32::MAX;
const FIRST_CAPACITY: usize = 256;

#[derive(Clone, Copy, Default)]
pub(crate) struct Entry<V> {
    pub id: u32,
    /// The last pass that found it.
    pub seen: u32,
    /// How many entries after it that pass found too, without marking them.
    pub seen_after: u32,
    next_in_bucket: u32,
    next_queued: Option<u32>,
    pub value: V,
}

/// Entries are dense, so a scan costs only as much as there are threads.
pub(crate) struct Table<V, H: Heap> {
    /// A power of two of them. Ids are nearly consecutive, so their low bits are a good hash.
    buckets: Buffer<u32, H>,
    entries: Buffer<Entry<V>, H>,
    len: usize,
    limit: usize,
    queue: u32,
}

impl<V: Copy + Default, H: Heap> Table<V, H> {
    pub fn new(limit: usize) -> Option<Self> {
        Self::with_capacity(FIRST_CAPACITY, limit)
    }

    fn with_capacity(capacity: usize, limit: usize) -> Option<Self> {
        Some(Self {
            buckets: Buffer::new(capacity.checked_mul(4)?, |_| Some(NONE))?,
            entries: Buffer::new(capacity, |_| Some(Entry::default()))?,
            len: 0,
            limit,
            queue: NONE,
        })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn at(&mut self, index: usize) -> Option<&mut Entry<V>> {
        self.entries.get_mut(..self.len)?.get_mut(index)
    }

    /// The entries from `index` on, in the order in which they were added.
    pub fn starting_at(&mut self, index: usize) -> &mut [Entry<V>] {
        self.entries.get_mut(index..self.len).unwrap_or_default()
    }

    fn bucket(&mut self, id: u32) -> Option<&mut u32> {
        let mask = self.buckets.len().wrapping_sub(1);
        self.buckets.get_mut(id as usize & mask)
    }

    #[inline]
    pub fn find(&mut self, id: u32) -> Option<usize> {
        let mut index = *self.bucket(id)? as usize;
        for _ in 0..self.len {
            let entry = self.at(index)?;
            if entry.id == id {
                return Some(index);
            }
            index = entry.next_in_bucket as usize;
        }
        None
    }

    /// The index of the entry for `id`, which is added if need be. `None` if the table is full.
    pub fn find_or_add(&mut self, id: u32) -> Option<usize> {
        self.find(id).or_else(|| {
            if self.len >= self.limit {
                return None;
            }
            if self.len == self.entries.len() {
                self.grow()?;
            }
            self.push(Entry { id, ..Entry::default() })
        })
    }

    fn push(&mut self, mut entry: Entry<V>) -> Option<usize> {
        let index = self.len;
        self.entries.get(index)?;
        entry.next_in_bucket = core::mem::replace(self.bucket(entry.id)?, index as u32);
        *self.entries.get_mut(index)? = entry;
        self.len += 1;
        Some(index)
    }

    /// Makes room for `more` entries, at most as many as a new table has, ahead of need.
    pub fn reserve(&mut self, more: usize) {
        if self.len.saturating_add(more).min(self.limit) > self.entries.len() {
            self.grow();
        }
    }

    /// Entries keep their indices.
    #[cold]
    fn grow(&mut self) -> Option<()> {
        let mut larger = Self::with_capacity(self.entries.len().checked_mul(2)?, self.limit)?;
        for entry in self.entries.iter().take(self.len) {
            larger.push(*entry)?;
        }
        larger.queue = self.queue;
        *self = larger;
        Some(())
    }

    /// Queues an entry, unless it is queued.
    pub fn enqueue(&mut self, index: usize) {
        let queue = self.queue;
        if let Some(entry) = self.at(index).filter(|entry| entry.next_queued.is_none()) {
            entry.next_queued = Some(queue);
            self.queue = index as u32;
        }
    }

    pub fn dequeue(&mut self) -> Option<usize> {
        let index = self.queue as usize;
        self.queue = self.at(index)?.next_queued.take()?;
        Some(index)
    }

    /// Removes the entries that `keep` refuses, and empties the queue. It is quick if all of those
    /// are among the latest, as the short-lived are.
    pub fn retain(&mut self, mut keep: impl FnMut(&Entry<V>) -> bool) {
        let count = self.len;
        (0..count).take_while(|_| self.dequeue().is_some()).for_each(drop);
        let Some(first) = self.entries.iter().take(count).position(|it| !keep(it)) else { return };
        // A bucket lists its latest entry first.
        for index in (first..count).rev() {
            let Some(&Entry { id, next_in_bucket, .. }) = self.entries.get(index) else { continue };
            self.bucket(id).into_iter().for_each(|latest| *latest = next_in_bucket);
        }
        self.len = first;
        for index in first + 1..count {
            if let Some(&entry) = self.entries.get(index).filter(|entry| keep(entry)) {
                self.push(entry);
            }
        }
    }
}
