//! Writes a thread's kernel frames, and its user frames or stack, into its record.

use crate::{
    Machine, Run, ThreadView,
    file_pages::{FilePages, MAX_FILE_PAGES},
    steps::{Foothold, Miss},
    user_memory::{Turning, UserMemory, next_page},
    writer::{Writer, put, put_at, section_room},
};
use sample_abi::{
    AT_PC, FilePage, IN_SYSCALL, RETURN_ADDRESS, SectionKind, StepKey, Thread, ThreadFlags,
    UserRegisters,
};
use sample_arch::{
    Arch, CodeAddress, KernelMemory, KernelStack, MAX_KERNEL_FRAMES, PAGE_BYTES, Registers, Saved,
    Start, UserContext, UserFrame, WalkEnd,
};
use zerocopy::{Immutable, IntoBytes};

/// The most room that a thread's stacks take.
pub(crate) const fn stacks_room(stack_bytes: u32) -> usize {
    let pieces = stack_bytes as usize / PAGE_BYTES as usize + 2;
    section_room(MAX_KERNEL_FRAMES * 8)
        + section_room(size_of::<UserRegisters>())
        + section_room(size_of::<StepKey>())
        + section_room(size_of::<sample_abi::Wait>())
        + section_room(MAX_FILE_PAGES * size_of::<FilePage>())
        + pieces * section_room(16)
        + stack_bytes as usize
}

/// Which user stack to copy.
#[derive(Clone, Copy)]
struct UserStack {
    start: u64,
    end: u64,
}

/// One thread's record while its stacks are added.
pub(crate) struct Stacks<'a, 'ring, M: Machine, T> {
    pub machine: &'a M,
    pub run: &'a Run<M::Heap>,
    pub record: &'a mut Writer<'ring, T, M::Heap>,
    pub thread: &'a mut Thread,
    pub registers: &'a mut Registers,
}

impl<M: Machine, T: IntoBytes + Immutable> Stacks<'_, '_, M, T> {
    /// Adds the kernel frames, and reads the user registers. The stack must not change meanwhile.
    #[inline]
    pub fn add_kernel(
        &mut self,
        view: &ThreadView,
        memory: &impl KernelMemory,
        start: Start,
    ) -> Option<UserContext> {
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
        M::Arch::user_registers(&stack, frame, self.registers)
    }

    /// As [`Self::add_kernel`] for a thread that was interrupted in user code.
    #[inline]
    pub fn read_registers(
        &mut self,
        memory: &impl KernelMemory,
        trap_frame: u64,
    ) -> Option<UserContext> {
        let frame = UserFrame { address: trap_frame, from_syscall_stub: false, saved: Saved::All };
        M::Arch::user_registers(memory, frame, self.registers)
    }

    /// Adds the user frames if their steps are known, or else the registers and the pages of the
    /// stack that are in memory.
    #[inline]
    pub fn add_user(
        &mut self,
        context: UserContext,
        memory: &UserMemory<'_, M, impl Fn(u64) -> Option<u64>>,
    ) {
        let (view, sp, stack_bytes) = (memory.view, context.sp, u64::from(self.run.stack_bytes));
        // A function that returns has popped registers that its unwind rules still place there.
        let start = sp.saturating_sub(M::Arch::RED_ZONE_BYTES.min(stack_bytes / 2)) & !7;
        let stack_limit = start.saturating_add(stack_bytes);
        let top = if view.main_stack.contains(sp) { view.main_stack.end } else { view.user_end };
        let stack = UserStack { start, end: stack_limit.min(top).min(view.user_end) };
        let layout = self.run.described.layout(&view.record);
        if layout.is_some_and(|layout| self.walk(layout, context, stack.end, memory).is_some()) {
            return;
        }
        let ((known, &values), pc) = (self.registers.parts(), self.registers.pc);
        let (isa, in_syscall) = (context.isa.into(), context.in_syscall.into());
        let user = UserRegisters { pc, stack_limit, known, isa, in_syscall, values };
        self.record.section(SectionKind::USER_REGISTERS, |out| put(out, &user));
        if layout.is_some() {
            self.copy_stack(stack, memory, |_| ());
        } else {
            self.thread.code_object = memory.file_object(pc);
            self.copy_stack_and_note_files(stack, memory);
        }
    }

    #[inline]
    fn walk(
        &mut self,
        layout: u32,
        UserContext { isa, sp, in_syscall }: UserContext,
        end: u64,
        memory: &UserMemory<'_, M, impl Fn(u64) -> Option<u64>>,
    ) -> Option<()> {
        let (Self { run, record, registers, .. }, (fp, link)) = (self, M::Arch::FRAME_REGISTERS);
        (isa == 0 && registers.pc < memory.view.user_end).then_some(())?;
        let address = registers.pc | AT_PC | if in_syscall { IN_SYSCALL } else { 0 };
        let link = link.map_or(Some(0), |link| registers.get(link))?;
        let innermost = Foothold { address, sp, fp: registers.get(fp)?, link, end };
        let (mut pages, mut walked) = (Turning::new(memory), Err(Miss::Astray));
        record.section(SectionKind::USER_FRAMES, |out| {
            walked = run.steps.walk::<M::Arch>(layout, innermost, &mut pages, out);
            walked = if pages.close() { walked } else { Err(Miss::Astray) };
            walked.unwrap_or(0)
        });
        if let Err(Miss::Step(address)) = walked {
            let key = StepKey { address, layout, reserved: 0 };
            record.section(SectionKind::MISSED_STEP, |out| put(out, &key));
        }
        walked.ok().map(drop)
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

    #[inline(never)]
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
