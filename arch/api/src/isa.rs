//! What an unwinder must know of the instruction sets that user code runs in.

use core::ops::Range;

/// The size of a register and of a stack slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Width {
    /// Four bytes.
    Bits32,
    /// Eight bytes.
    Bits64,
}

impl Width {
    /// The size in bytes.
    pub const fn bytes(self) -> u64 {
        match self {
            Self::Bits32 => 4,
            Self::Bits64 => 8,
        }
    }
}

/// An instruction set that user code runs in. Registers go by their DWARF numbers.
#[derive(Debug)]
pub struct Isa {
    /// The name that reports show.
    pub name: &'static str,
    /// The `e_machine` of its ELF files.
    pub elf_machine: u16,
    /// The size of a register.
    pub width: Width,
    /// The stack pointer.
    pub sp: u16,
    /// The frame pointer.
    pub fp: u16,
    /// Where a call leaves its return address, if not on the stack.
    pub link_register: Option<u16>,
    /// Removes signatures, tags and mode bits from a code address.
    pub clean_code_address: fn(u64) -> u64,
    /// The number by which unwind rules read the program counter, if they do.
    pub pc: Option<u16>,
    /// The mask of registers that keep their value across a call.
    pub callee_saved: u32,
    /// Where code can switch instruction sets, how to tell which one a frame is in.
    pub modes: Option<Modes>,
    /// FreeBSD's signal trampoline, which is known by its address.
    pub signal_trampoline: SignalFrame,
    /// Library code that may lack unwind rules, or have wrong ones.
    pub stubs: &'static [Stub],
    /// The instructions that make a system call.
    pub system_calls: &'static [&'static [u8]],
    /// The instructions with which a thread's first function ends the chain of frame records.
    pub chain_ends: &'static [&'static [u8]],
    /// The call, if any, that comes back to this offset in a piece of code.
    pub call_before: fn(&[u8], usize) -> Option<Call>,
    /// How the frame stands at this offset in a piece of code, given the function around it.
    pub framing: fn(&[u8], usize, Option<Range<usize>>) -> Framing,
    /// How far a function's body keeps the stack pointer below the frame pointer, if that is fixed.
    pub frame_size: fn(&[u8]) -> Option<u32>,
    /// The frame at this offset in generated code, if its function makes no frame record. The
    /// code begins at a page, and does not tell where its functions do.
    pub bare_frame: fn(&[u8], usize) -> Option<FrameLayout>,
    /// How many bytes Go's runtime pushes to save the link register when it injects a call.
    pub go_injected_bytes: u8,
    /// The unwind tables that this instruction set has in place of DWARF's.
    pub own_tables: Option<OwnTables>,
}

/// How to tell between instruction sets that call each other.
#[derive(Debug)]
pub struct Modes {
    /// The set that a return address, before it is cleaned, goes back to.
    pub of_return_address: fn(u64) -> &'static Isa,
    /// The set that a saved status register stands for.
    pub of_status: fn(u64) -> &'static Isa,
}

/// Where the kernel saved the registers of the code that a signal interrupted.
#[derive(Debug)]
pub struct SignalFrame {
    /// The first slot's distance above the stack pointer, as a handler returns to the trampoline.
    pub offset: u32,
    /// What each slot holds: a register's number, or one of this type's constants.
    pub slots: &'static [u16],
    /// From each of these offsets in the trampoline on, how many more bytes it has pushed.
    pub pushes: &'static [(u8, i8)],
}

impl SignalFrame {
    /// The slot of the program counter.
    pub const PC: u16 = 0x100;
    /// The slot of the status register.
    pub const STATUS: u16 = 0x101;
    /// A slot of no use to an unwinder.
    pub const OTHER: u16 = 0x102;
}

/// A piece of library code that is known by its bytes.
#[derive(Debug)]
pub struct Stub {
    /// Its instructions.
    pub code: &'static [u8],
    /// The first offset in `code` at which `kind` holds. It holds to the end.
    pub from: usize,
    /// What is special about it.
    pub kind: StubKind,
}

/// What is special about a [`Stub`].
#[derive(Debug)]
pub enum StubKind {
    /// It is a signal trampoline.
    Signal(SignalFrame),
    /// It has no frame, and has popped its return address into this register.
    ReturnIn(u16),
    /// It has no frame, and keeps one of its caller's registers in another.
    Borrows {
        /// The caller's register.
        register: u16,
        /// Where its value is.
        kept_in: u16,
    },
}

/// A call instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// It goes to this distance from the address that it returns to.
    Direct(i32),
    /// It goes through a register or memory.
    Indirect,
}

/// What a function's instructions tell of its frame at one place.
///
/// A frame record is the caller's frame pointer with the return address above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// The function sets up a frame record on the way here.
    Record,
    /// The frame pointer is still the caller's, and the function has pushed this many bytes.
    Bare(u8),
    /// The frame pointer leads to no record of this function's, and its frame's size is unknown.
    Irregular,
    /// The instructions do not tell.
    Unknown,
}

/// A section of an image.
#[derive(Clone, Copy, Debug, Default)]
pub struct Section<'a> {
    /// The link address of its first byte.
    pub address: u64,
    /// Its contents.
    pub bytes: &'a [u8],
}

/// An unwind table format that belongs to one instruction set.
#[derive(Debug)]
pub struct OwnTables {
    /// The names of its two sections. The second may be missing.
    pub sections: [&'static str; 2],
    /// The frame of the function around a link address, once its prologue has run.
    pub layout: fn([Section<'_>; 2], u64) -> Option<FrameLayout>,
}

/// Where a function keeps its caller's registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameLayout {
    /// The register that the other fields count from.
    pub base: u16,
    /// The caller's stack pointer.
    pub top: i32,
    /// The slot of each register that is saved, by its number.
    pub saved: [Option<i32>; 16],
}
