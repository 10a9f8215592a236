//! Writes a thread's kernel frames, user registers and user stack into its record.

use crate::{
    Machine, ThreadView,
    file_pages::{FilePages, MAX_FILE_PAGES},
    writer::{Writer, put, put_at, section_room},
};
use core::ops::Range;
use sample_abi::{FilePage, RETURN_ADDRESS, SectionKind, Thread, ThreadFlags, UserRegisters};
use sample_arch::{
    Arch, CodeAddress, KernelMemory, KernelStack, MAX_KERNEL_FRAMES, PAGE_BYTES, Registers, Saved,
    Start, UserFrame, WalkEnd,
};
use zerocopy::{Immutable, IntoBytes};

/// The most room that a thread's stacks take.
pub(crate) const fn stacks_room(stack_bytes: u32) -> usize {
    let pieces = stack_bytes as usize / PAGE_BYTES as usize + 2;
    section_room(MAX_KERNEL_FRAMES * 8)
        + section_room(size_of::<UserRegisters>())
        + section_room(size_of::<sample_abi::Wait>())
        + section_room(MAX_FILE_PAGES * size_of::<FilePage>())
        + pieces * section_room(16)
        + stack_bytes as usize
}

/// Which user stack to copy.
#[derive(Clone, Copy)]
pub(crate) struct UserStack {
    pub in_syscall: bool,
    pc: u64,
    start: u64,
    end: u64,
}

/// One thread's record while its stacks are added.
pub(crate) struct Stacks<'a, 'ring, M: Machine, T> {
    pub machine: &'a M,
    pub record: &'a mut Writer<'ring, T, M::Heap>,
    pub thread: &'a mut Thread,
}

impl<M: Machine, T: IntoBytes + Immutable> Stacks<'_, '_, M, T> {
    /// Adds all that lies in the kernel stack, which must not change meanwhile.
    #[inline]
    pub fn add_kernel(
        &mut self,
        view: &ThreadView,
        memory: &impl KernelMemory,
        start: Start,
        stack_bytes: u32,
    ) -> Option<UserStack> {
        let stack =
            KernelStack { bounds: view.kernel_stack, layout: self.machine.layout(), memory };
        let mut end = WalkEnd::Truncated;
        self.record.section(SectionKind::KERNEL_FRAMES, |out| {
            let mut len = 0;
            end = stack.walk::<M::Arch>(start, |frame| len += put_at(out, len, &encode(frame)));
            len
        });
        self.thread.flags.set(ThreadFlags::KERNEL_TRUNCATED, end == WalkEnd::Truncated);
        if view.record.flags.contains(ThreadFlags::NO_USER) {
            return None;
        }
        let frame = match end {
            WalkEnd::User(frame) => frame,
            _ => {
                UserFrame { address: view.user_frame, from_syscall_stub: false, saved: Saved::All }
            }
        };
        let mut registers = Registers::new(0);
        let context = M::Arch::user_registers(&stack, frame, &mut registers)?;
        let sp = context.sp;
        // A function that returns has popped registers that its unwind rules still place there.
        let start = sp.saturating_sub(M::Arch::RED_ZONE_BYTES.min(u64::from(stack_bytes) / 2)) & !7;
        let limit = start.saturating_add(u64::from(stack_bytes));
        let (known, &values) = registers.parts();
        let user = UserRegisters {
            pc: registers.pc,
            stack_limit: limit,
            known,
            isa: context.isa.into(),
            in_syscall: context.in_syscall.into(),
            values,
        };
        self.record.section(SectionKind::USER_REGISTERS, |out| put(out, &user));
        let top = if view.main_stack.contains(sp) { view.main_stack.end } else { view.user_end };
        Some(UserStack {
            in_syscall: context.in_syscall,
            pc: registers.pc,
            start,
            end: limit.min(top).min(view.user_end),
        })
    }

    /// Adds the pages of the user stack that are in memory.
    #[inline]
    pub fn add_user(
        &mut self,
        stack: UserStack,
        memory: &UserMemory<'_, M, impl Fn(u64) -> Option<u64>>,
        map_is_described: bool,
    ) {
        self.thread.code_object = memory.file_object(stack.pc);
        if map_is_described {
            self.copy_stack(stack, memory, |_| ());
        } else {
            self.copy_stack_and_note_files(stack, memory);
        }
    }

    #[inline(never)]
    fn copy_stack_and_note_files(
        &mut self,
        stack: UserStack,
        memory: &UserMemory<'_, M, impl Fn(u64) -> Option<u64>>,
    ) {
        let ThreadView { user_end, main_stack, .. } = *memory.view;
        let mut pages = FilePages::new(user_end, main_stack);
        self.copy_stack(stack, memory, |bytes| pages.scan(bytes, |at| memory.file_object(at)));
        self.record.section(SectionKind::FILE_PAGES, |out| put(out, pages.found()));
    }

    #[inline]
    fn copy_stack(
        &mut self,
        stack: UserStack,
        memory: &UserMemory<'_, M, impl Fn(u64) -> Option<u64>>,
        mut on_piece: impl FnMut(&[u8]),
    ) {
        let mut address = stack.start;
        // Each turn passes at least one page, and `end` is at most the limit on stack bytes away.
        while let Some(first) = memory.first_readable(address..stack.end) {
            address = next_page(first);
            self.record.section(SectionKind::USER_STACK, |out| {
                let copied =
                    memory.copy_run(first, stack.end, out.get_mut(8..).unwrap_or_default());
                on_piece(out.get(8..8 + copied).unwrap_or_default());
                address = next_page(first + copied as u64);
                if copied == 0 { 0 } else { put(out, &first) + copied }
            });
        }
    }
}

fn encode(frame: CodeAddress) -> u64 {
    match frame {
        CodeAddress::Exact(pc) => pc & !RETURN_ADDRESS,
        CodeAddress::Return(pc) => pc,
    }
}

fn next_page(address: u64) -> u64 {
    (address | (PAGE_BYTES - 1)).saturating_add(1)
}

/// A process's memory, read through its page tables so that nothing can fault or block.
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
    fn file_object(&self, address: u64) -> u32 {
        self.translate(address).map_or(0, |physical| self.machine.file_object(physical))
    }

    #[inline]
    fn first_readable(&self, range: Range<u64>) -> Option<u64> {
        self.view.tables.first_readable::<M::Arch>(range, &self.read_entry)
    }

    /// Copies from `start` up to `end` or the first page that is missing. Gives the size.
    #[inline]
    fn copy_run(&self, start: u64, end: u64, out: &mut [u8]) -> usize {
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
