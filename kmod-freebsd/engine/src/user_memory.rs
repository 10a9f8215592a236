//! Reads a process's memory through its page tables, so that nothing can fault or block.

use crate::{Machine, ThreadView, steps::Pages};
use core::ops::Range;
use sample_arch::PAGE_BYTES;

pub(crate) fn next_page(address: u64) -> u64 {
    (address | (PAGE_BYTES - 1)).saturating_add(1)
}

pub(crate) struct UserMemory<'a, M, F> {
    pub machine: &'a M,
    pub view: &'a ThreadView,
    pub read_entry: F,
    /// Whether a page can be given to someone else while it is copied.
    pub pages_can_vanish: bool,
}

impl<'a, M: Machine> UserMemory<'a, M, ()> {
    /// The memory of a thread that can wake, or whose process can exit, at any time.
    pub fn of(
        machine: &'a M,
        view: &'a ThreadView,
    ) -> UserMemory<'a, M, impl Fn(u64) -> Option<u64>> {
        let read_entry = |physical| machine.ram_word(physical);
        UserMemory { machine, view, read_entry, pages_can_vanish: true }
    }
}

impl<M: Machine, F: Fn(u64) -> Option<u64>> UserMemory<'_, M, F> {
    pub fn fill(&self, address: u64, out: &mut [u8]) -> Option<()> {
        let end = address.checked_add(out.len() as u64)?;
        (self.copy_run(address, end, out) == out.len()).then_some(())
    }

    pub fn read<const BYTES: usize>(&self, address: u64) -> Option<[u8; BYTES]> {
        let mut bytes = [0; BYTES];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    #[inline]
    fn translate(&self, address: u64) -> Option<u64> {
        let tables = self.view.tables;
        (address < self.view.user_end)
            .then(|| tables.translate::<M::Arch>(address, &self.read_entry))?
    }

    #[inline]
    pub fn file_object(&self, address: u64) -> u32 {
        self.translate(address).map_or(0, |physical| self.machine.file_object(physical))
    }

    #[inline]
    pub fn first_readable(&self, range: Range<u64>) -> Option<u64> {
        self.view.tables.first_readable::<M::Arch>(range, &self.read_entry)
    }

    /// Copies from `start` up to `end` or the first page that is missing. Gives the size.
    #[inline]
    pub fn copy_run(&self, start: u64, end: u64, out: &mut [u8]) -> usize {
        let mut address = start;
        while address < end {
            let until = next_page(address).min(end);
            let piece = out.get_mut((address - start) as usize..(until - start) as usize);
            if piece.and_then(|piece| self.copy_page(address, piece)).is_none() {
                break;
            }
            address = until;
        }
        (address - start) as usize
    }

    #[inline]
    fn copy_page(&self, address: u64, out: &mut [u8]) -> Option<()> {
        let physical = self.translate(address)?;
        self.machine.copy_ram(physical, out).then_some(())?;
        if self.pages_can_vanish {
            // The copy must be done before the second look.
            core::sync::atomic::fence(core::sync::atomic::Ordering::Acquire);
            (self.translate(address)? == physical).then_some(())?;
        }
        Some(())
    }
}

/// Gives a walk one page after another.
pub(crate) struct Turning<'a, 'm, M, F> {
    memory: &'a UserMemory<'m, M, F>,
    /// The page that is open, and where it was.
    open: Option<(u64, u64)>,
}

impl<'a, 'm, M: Machine, F: Fn(u64) -> Option<u64>> Turning<'a, 'm, M, F> {
    pub fn new(memory: &'a UserMemory<'m, M, F>) -> Self {
        Self { memory, open: None }
    }

    /// Gives whether the last page was the process's throughout.
    #[inline]
    pub fn close(&mut self) -> bool {
        let open = self.open.take().filter(|_| self.memory.pages_can_vanish);
        // The reads must be done before the second look.
        core::sync::atomic::fence(core::sync::atomic::Ordering::Acquire);
        open.is_none_or(|(page, physical)| self.memory.translate(page) == Some(physical))
    }
}

impl<'a, 'm, M: Machine, F: Fn(u64) -> Option<u64>> Pages for Turning<'a, 'm, M, F> {
    #[inline(never)]
    fn open(&mut self, page: u64) -> Option<impl Fn(u64) -> u64 + use<'a, 'm, M, F>> {
        let physical = self.close().then(|| self.memory.translate(page))??;
        self.open = Some((page, physical));
        self.memory.machine.ram_page(physical)
    }
}
