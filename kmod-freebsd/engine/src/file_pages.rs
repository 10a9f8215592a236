//! Notes which files a user stack points into. The kernel has no hook for mmap, so while a map
//! differs from its last description, only this tells a library from one that took its place.

use sample_abi::FilePage;
use sample_arch::{PAGE_BYTES, Span};
use zerocopy::FromZeros;

/// The most pages that one sample tells of.
pub(crate) const MAX_FILE_PAGES: usize = 48;
/// The most addresses that one sample translates.
const MAX_LOOKS: u32 = 256;
const REMEMBERED_PAGES: usize = 32;

pub(crate) struct FilePages {
    found: [FilePage; MAX_FILE_PAGES],
    len: usize,
    looks: u32,
    /// The low halves of the numbers of pages that were looked at.
    remembered: [u32; REMEMBERED_PAGES],
    /// The addresses that a program can have, and those among them that are surely its stack.
    user: Span,
    stack: Span,
}

impl FilePages {
    pub fn new(user_end: u64, stack: Span) -> Self {
        Self {
            found: FromZeros::new_zeroed(),
            len: 0,
            looks: 0,
            remembered: [0; REMEMBERED_PAGES],
            user: Span { start: PAGE_BYTES, end: user_end },
            stack,
        }
    }

    /// Goes through a piece of a stack. `object_at` gives the file at an address, or 0.
    pub fn scan(&mut self, bytes: &[u8], object_at: impl Fn(u64) -> u32) {
        if self.user.end <= 1 << 32 {
            let words = bytes.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word).into());
            self.scan_words(words, object_at);
        } else {
            let words = bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
            self.scan_words(words, object_at);
        }
    }

    fn scan_words(&mut self, words: impl Iterator<Item = u64>, object_at: impl Fn(u64) -> u32) {
        let (user, stack) = (self.user, self.stack);
        for address in words.filter(|&word| user.contains(word) && !stack.contains(word)) {
            let page = (address / PAGE_BYTES) as u32;
            let place = self.remembered.get_mut(page as usize % REMEMBERED_PAGES);
            if place.is_none_or(|place| core::mem::replace(place, page) == page) {
                continue;
            }
            let Some(next) = self.found.get_mut(self.len).filter(|_| self.looks < MAX_LOOKS) else {
                return;
            };
            self.looks += 1;
            *next = FilePage { address, object: object_at(address), reserved: 0 };
            self.len += usize::from(next.object != 0);
        }
    }

    pub fn found(&self) -> &[FilePage] {
        self.found.get(..self.len).unwrap_or_default()
    }
}
