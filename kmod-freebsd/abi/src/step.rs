//! Unwind steps that the reader teaches the kernel, so that a stack made only of them is not copied.

use crate::{open_enum, plain};

/// The most steps in one [`Steps`].
pub const MAX_STEPS: u32 = 4096;
/// Marks an address as a thread's pc. Without a mark it is a return address.
pub const AT_PC: u64 = 1 << 63;
/// With [`AT_PC`]: the thread is in a system call.
pub const IN_SYSCALL: u64 = 1 << 62;

open_enum! {
    /// What the top of a frame, its caller's stack pointer, is measured from.
    pub struct StepBase(u16) {
        /// The stack pointer.
        SP = 0,
        /// The frame pointer.
        FP = 1,
        /// Nothing: the frame has no caller.
        ROOT = 2,
    }
}

plain! {
    /// The way from a frame to its caller.
    pub struct StepRule [8] {
        /// How far the frame's top is above its base.
        pub top: u16,
        /// How far below the top the return address is, or 0 if it is in the link register.
        pub return_slot: u16,
        /// How far below the top the caller's frame pointer is, or 0 if it is unchanged.
        pub fp_slot: u16,
        /// The base.
        pub base: StepBase,
    }

    /// An address of 64-bit code in one set of mappings.
    pub struct StepKey [16] {
        /// The address, with its marks.
        pub address: u64,
        /// The kernel's number for the mappings that the process had.
        pub layout: u32,
        /// Zero.
        pub reserved: u32,
    }

    /// The rule at an address.
    pub struct Step [24] {
        /// Where it holds.
        pub key: StepKey,
        /// The rule.
        pub rule: StepRule,
    }

    /// Steps for a run to remember. A new one can displace an old one.
    pub struct Steps [16] {
        /// The address of `count` [`Step`]s.
        pub steps: u64,
        /// How many there are.
        pub count: u32,
        /// Must be zero.
        pub reserved: u32,
    }
}
