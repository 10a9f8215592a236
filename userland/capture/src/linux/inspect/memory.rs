//! Another process's memory.

use crate::{
    ProcessKey,
    linux::procfs::{Maps, Task},
};
use rustc_hash::FxHashMap;
use std::{
    fs::{self, File},
    io,
    ops::Range,
    os::unix::fs::FileExt,
};

/// An open `mem` file. Unlike `process_vm_readv`, it waits for the address space's lock in a way
/// that a fatal signal ends, so an abandoned read does not keep the sampler from exiting.
pub struct Memory(File);

impl Memory {
    pub fn open(task: Task) -> io::Result<Self> {
        File::open(task.path("mem")).map(Self)
    }

    /// As many of the bytes as can be read, from the first on.
    pub fn read(&self, address: u64, length: u64) -> Vec<u8> {
        let mut bytes = vec![0; length as usize];
        let count = self.0.read_at(&mut bytes, address).unwrap_or(0);
        bytes.truncate(count);
        bytes
    }
}

/// Where each process's writable mappings are. A read of `mem` goes through guard pages and
/// into devices, so it must be kept within the mapping that holds the stack.
#[derive(Default)]
pub struct Layouts(FxHashMap<ProcessKey, Vec<Range<u64>>>);

impl Layouts {
    pub fn remember(&mut self, key: ProcessKey, writable: Vec<Range<u64>>) {
        const MOST_PROCESSES: usize = 4096;
        if self.0.len() >= MOST_PROCESSES {
            self.0.clear();
        }
        self.0.insert(key, writable);
    }

    /// The end of the writable mapping that holds `address`.
    pub fn end_of(&mut self, key: ProcessKey, task: Task, address: u64) -> Option<u64> {
        self.find(key, address).or_else(|| {
            self.remember(key, Maps::parse(&fs::read(task.path("maps")).ok()?).writable);
            self.find(key, address)
        })
    }

    fn find(&self, key: ProcessKey, address: u64) -> Option<u64> {
        let ranges = self.0.get(&key)?;
        let range = ranges.get(ranges.partition_point(|range| range.end <= address))?;
        range.contains(&address).then_some(range.end)
    }
}
