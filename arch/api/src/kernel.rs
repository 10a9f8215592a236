//! The `Arch` trait: what a kernel's sampler asks of an architecture.

use crate::{Isa, Registers, Width};

/// A range of addresses, laid out so that C can fill it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Span {
    /// The first address.
    pub start: u64,
    /// The address past the end.
    pub end: u64,
}

impl Span {
    /// Whether `address` is inside.
    #[inline]
    pub const fn contains(self, address: u64) -> bool {
        self.start <= address && address < self.end
    }

    /// Whether all of the `bytes` at `address` are inside.
    #[inline]
    pub const fn holds(self, address: u64, bytes: u64) -> bool {
        self.start <= address && address <= self.end && bytes <= self.end - address
    }
}

/// The parts of a kernel's code that a stack walk must recognise.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct KernelLayout {
    /// The kernel's own code, which is always mapped.
    pub text: Span,
    /// The stubs that save a trap frame and call a handler.
    pub entry: Span,
    /// Those of them that take system calls.
    pub syscall: [Span; 2],
    /// The parts of them that return to the program, where a trap frame is whole.
    pub leaving: [Span; 2],
    /// The stub in which every thread starts.
    pub thread_start: Span,
}

/// Reads kernel memory. `None` means that the address may not be read.
pub trait KernelMemory {
    /// The word at an aligned address in the kernel stack.
    fn stack_word(&self, address: u64) -> Option<u64>;
    /// As many words of the stack as are in a trap frame, say.
    #[inline]
    fn stack_words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let mut words = [0; N];
        for (index, word) in (0..).zip(&mut words) {
            *word = self.stack_word(address.wrapping_add(8 * index))?;
        }
        Some(words)
    }
    /// The four bytes at any `address` of the kernel or a module, little-endian.
    fn code(&self, address: u64) -> Option<u32>;
}

impl<M: KernelMemory> KernelMemory for &M {
    #[inline]
    fn stack_word(&self, address: u64) -> Option<u64> {
        M::stack_word(self, address)
    }

    #[inline]
    fn stack_words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        M::stack_words(self, address)
    }

    #[inline]
    fn code(&self, address: u64) -> Option<u32> {
        M::code(self, address)
    }
}

/// Which code an exception interrupted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The kernel's.
    Kernel,
    /// A program's.
    User,
}

/// The state that an exception saved in a trap frame, as far as a walk needs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SavedState {
    /// Where the trap frame is.
    pub address: u64,
    /// Whether the interrupted code was 64-bit or 32-bit.
    pub width: Width,
    /// Whose code it was.
    pub mode: Mode,
    /// The interrupted instruction.
    pub pc: u64,
    /// The stack pointer, for kernel code.
    pub sp: u64,
    /// The frame pointer, for kernel code.
    pub fp: u64,
}

/// Where the caller of an interrupted function is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// In the function's frame record.
    Recorded,
    /// In no record, as the function has none at this moment.
    Unrecorded {
        /// The return address.
        pc: u64,
        /// Where the caller's trap frame is, should it be an entry stub.
        trap_frame: u64,
    },
    /// The code does not settle which.
    InDoubt,
}

/// The trap frame that holds a thread's user registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UserFrame {
    /// Where it is.
    pub address: u64,
    /// Whether a system call stub saved it.
    pub from_syscall_stub: bool,
    /// How much of it can be trusted.
    pub saved: Saved,
}

/// How far the entry code had come in saving the user registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saved {
    /// It was done.
    All,
    /// It was interrupted, and this trap frame has the registers that calls preserve.
    PreservedIn(u64),
}

/// What goes with a thread's user registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UserContext {
    /// The index in [`Arch::ISAS`] of the instruction set in use.
    pub isa: u8,
    /// The stack pointer, without any tag.
    pub sp: u64,
    /// Whether the thread is in a system call.
    pub in_syscall: bool,
}

/// What a page table entry says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageEntry {
    /// The program may not read these addresses.
    Absent,
    /// The next level's table is at this physical address.
    Table(u64),
    /// The memory begins at this physical address.
    Memory(u64),
}

/// A processor architecture, as FreeBSD uses it.
pub trait Arch {
    /// The instruction sets of user code. Records name them by index, so only add to the end.
    /// The kernel must not use this: it would link code that is free to panic.
    const ISAS: &'static [&'static Isa];
    /// The size of a trap frame.
    const TRAP_FRAME_BYTES: u64;
    /// How far below the stack pointer a function may keep data.
    const RED_ZONE_BYTES: u64;
    /// Whether the running program's pages can be freed while this CPU has interrupts off.
    const PAGES_CAN_VANISH: bool;
    /// The DWARF numbers of the frame pointer and the link register, in the first of the `ISAS`.
    const FRAME_REGISTERS: (u16, Option<u16>);

    /// Reads the trap frame at `address`. `None` if it holds no usable state.
    fn saved_state(memory: &impl KernelMemory, address: u64) -> Option<SavedState>;

    /// Fills `registers` from a user trap frame. `None` if it holds no usable state.
    fn user_registers(
        memory: &impl KernelMemory,
        frame: UserFrame,
        registers: &mut Registers,
    ) -> Option<UserContext>;

    /// Where the trap frame is, given the frame record of the handler that an entry stub
    /// called, and the frame pointer saved in that record.
    fn trap_frame_address(record: u64, saved_fp: u64) -> u64;

    /// Looks for the caller of the function that was interrupted in `state`.
    fn caller(memory: &impl KernelMemory, state: &SavedState) -> Caller;

    /// Removes a signature and a tag from an address.
    fn clean_address(address: u64) -> u64;

    /// Decodes an entry of a page table. Level 0 maps 4 KiB pages.
    fn page_entry(entry: u64, level: u32) -> PageEntry;
}
