//! What a waiter's stack and its program's symbols tell of the lock that it waits for.

use crate::{
    catalog::Catalog,
    clues::{Clue, vet},
    mapped::MappedImages,
    user::LiveProcess,
};
use sample_capture::{ProcessMemory, Wait};
use sample_profile::FrameId;

/// How many of the innermost frames can be the C library's, up to the function that was called.
pub const LIBRARY_DEPTH: usize = 5;
/// A variable this small is one lock or condition, and where in it a thread waits means nothing.
const LARGEST_LOCK: u64 = 56;
/// The most of a process's variables that is searched for a pointer to one lock.
const MOST_SEARCHED: u64 = 1 << 20;
const PAGE: u64 = 4096;
/// Past this many locks of one process, no more are searched for.
const MOST_POINTED: usize = 256;
/// The numbers of unnamed waits after which a lock is searched for. One search can miss it: a page
/// is not read while its process is busy, and an image may not be open yet.
const SEARCH_AFTER: [u8; 4] = [0, 3, 15, 63];

/// One process's images, for the naming of one wait.
pub struct Locks<'a> {
    pub process: &'a mut LiveProcess,
    pub mapped: &'a mut MappedImages,
    pub catalog: &'a mut Catalog,
}

impl Locks<'_> {
    /// Checks a wait's blocker against its innermost user `frames`, and names its lock.
    pub fn complete(
        &mut self,
        wait: &mut Wait,
        frames: &[FrameId],
        memory: Option<&dyn ProcessMemory>,
    ) {
        if wait.syscall.as_deref().is_some_and(|name| name.starts_with("futex")) {
            vet(wait, frames.iter().map(|&frame| self.clue(frame)));
        }
        let exact = wait.blocker.as_ref().map(|it| it.address).filter(|&address| address != 0);
        let address = exact.unwrap_or(wait.channel);
        // The upper half is the kernel's.
        if wait.lock_name.is_none() && self.catalog.wants_names() && address as i64 > 0 {
            let pointed = |this: &mut Self| this.pointer_to(exact?, memory?);
            wait.lock_name = self.variable(address, exact.is_some()).or_else(|| pointed(self));
        }
    }

    fn clue(&mut self, frame: FrameId) -> Clue {
        let profile = self.catalog.builder.profile();
        let location = &profile.locations[profile.frames[frame].location];
        let Some(image) = location.image.map(|id| &profile.images[id]) else {
            return Clue::Foreign;
        };
        let file = image.path.rsplit('/').next().unwrap_or_default();
        let offset = location.offset.wrapping_sub(location.is_return.into());
        self.mapped.clue(image.serial, offset, |function| Clue::of(file, function))
    }

    /// `ledger_lock` or `cache+0x40`.
    fn variable(&mut self, address: u64, is_exact: bool) -> Option<String> {
        let (serial, bias) = self.process.image_before(address, self.mapped, self.catalog)?;
        let link_address = address.wrapping_sub(bias);
        let (name, range) = self.mapped.variable(serial, link_address)?;
        Some(match link_address - range.start {
            offset if offset != 0 && (is_exact || range.end - range.start > LARGEST_LOCK) => {
                format!("{name}+{offset:#x}")
            }
            _ => name,
        })
    }

    /// The one variable that points at a lock. Nothing else that is read is kept.
    fn pointer_to(&mut self, lock: u64, memory: &dyn ProcessMemory) -> Option<String> {
        let points = |at: u64| {
            let mut word = [0; 8];
            memory.read(at, &mut word).is_none() || u64::from_ne_bytes(word) == lock
        };
        let misses = match self.process.pointers.get(&lock) {
            // A lock can be freed, and another made in its place.
            Some(&Ok(known)) if points(known) => return self.variable(known, true),
            Some(&Err(misses)) => misses,
            None if self.process.pointers.len() >= MOST_POINTED => return None,
            _ => 0,
        };
        let found = SEARCH_AFTER.contains(&misses).then(|| self.search(lock, memory)).flatten();
        self.process.pointers.insert(lock, found.ok_or(misses.saturating_add(1)));
        self.variable(found?, true)
    }

    fn search(&mut self, lock: u64, memory: &dyn ProcessMemory) -> Option<u64> {
        let ranges = self.process.variables(self.mapped).into_iter();
        let pages =
            ranges.flat_map(|range| (range.start & !(PAGE - 1)..range.end).step_by(PAGE as usize));
        let (mut bytes, mut found) = ([0; PAGE as usize], Vec::new());
        for page in pages.take((MOST_SEARCHED / PAGE) as usize) {
            if memory.read(page, &mut bytes).is_some() {
                let words = bytes.as_chunks::<8>().0.iter().zip((page..).step_by(8));
                found.extend(
                    words.filter(|(word, _)| u64::from_ne_bytes(**word) == lock).map(|it| it.1),
                );
            }
        }
        found.dedup();
        (found.len() == 1).then(|| found[0])
    }
}
