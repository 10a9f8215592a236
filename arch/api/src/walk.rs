//! The walk of a kernel stack, the same for every architecture.

use crate::{
    Arch, Caller, CodeAddress, KernelLayout, KernelMemory, Mode, Saved, SavedState, Span, UserFrame,
};

/// The most frames in a kernel stack.
pub const MAX_KERNEL_FRAMES: usize = 1024;
/// Stands where the caller of a function without a frame record may be missing.
pub const MISSING_CALLER: CodeAddress = CodeAddress::Return(u64::MAX);
const RECORD_BYTES: u64 = 16;

/// Where a walk begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// At the registers that a context switch saved.
    Parked {
        /// Where the thread resumes.
        pc: u64,
        /// Its frame pointer.
        fp: u64,
    },
    /// At the trap frame with this address.
    Interrupted(u64),
}

/// How a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WalkEnd {
    /// At the exception that left user code.
    User(UserFrame),
    /// At the stub in which the thread started.
    ThreadStart,
    /// Before either: the frames are only the innermost ones.
    Truncated,
}

/// A kernel stack. It passes on only those reads that lie in the stack or, for code, in the kernel.
pub struct KernelStack<'a, M> {
    /// The stack's addresses.
    pub bounds: Span,
    /// The kernel's code.
    pub layout: &'a KernelLayout,
    /// What does the reading.
    pub memory: M,
}

impl<M: KernelMemory> KernelMemory for KernelStack<'_, M> {
    #[inline]
    fn stack_word(&self, address: u64) -> Option<u64> {
        let inside = address.is_multiple_of(8) && self.bounds.holds(address, 8);
        inside.then(|| self.memory.stack_word(address))?
    }

    #[inline]
    fn stack_words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let inside = address.is_multiple_of(8) && self.bounds.holds(address, 8 * N as u64);
        inside.then(|| self.memory.stack_words(address))?
    }

    #[inline]
    fn code(&self, address: u64) -> Option<u32> {
        is_kernel(address).then(|| self.memory.code(address))?
    }
}

/// What a walk looks at next.
enum Step {
    Record(u64),
    TrapFrame { address: u64, stub: u64 },
    End(WalkEnd),
}

impl<M: KernelMemory> KernelStack<'_, M> {
    /// Gives `emit` at most [`MAX_KERNEL_FRAMES`] frames, innermost first.
    #[inline]
    pub fn walk<A: Arch>(&self, start: Start, mut emit: impl FnMut(CodeAddress)) -> WalkEnd {
        let mut step = match start {
            Start::Interrupted(address) => Step::TrapFrame { address, stub: 0 },
            Start::Parked { pc, fp } => self.resume_point(A::clean_address(pc), fp, &mut emit),
        };
        // Every step must lie above the last, so no chain can loop.
        let mut floor = self.bounds.start;
        // A step emits at most two frames.
        for _ in 1..MAX_KERNEL_FRAMES / 2 {
            step = match step {
                Step::Record(fp) if fp >= floor => {
                    floor = fp.saturating_add(RECORD_BYTES);
                    self.record::<A>(fp, &mut emit)
                }
                Step::TrapFrame { address, stub } if address >= floor => {
                    floor = address.saturating_add(A::TRAP_FRAME_BYTES);
                    self.trap_frame::<A>(address, stub, &mut emit)
                }
                Step::End(end) => return end,
                _ => break,
            };
        }
        WalkEnd::Truncated
    }

    fn resume_point(&self, pc: u64, fp: u64, emit: &mut impl FnMut(CodeAddress)) -> Step {
        if pc == self.layout.thread_start.start {
            emit(CodeAddress::Exact(pc));
            return Step::End(WalkEnd::ThreadStart);
        }
        if !is_kernel(pc) {
            return Step::End(WalkEnd::Truncated);
        }
        emit(CodeAddress::Return(pc));
        Step::Record(fp)
    }

    #[inline]
    fn record<A: Arch>(&self, fp: u64, emit: &mut impl FnMut(CodeAddress)) -> Step {
        let Some([saved_fp, caller]) = self.stack_words(fp) else {
            return Step::End(WalkEnd::Truncated);
        };
        let caller = A::clean_address(caller);
        if !is_kernel(caller) {
            return Step::End(WalkEnd::Truncated);
        }
        emit(CodeAddress::Return(caller));
        self.after_return(caller, A::trap_frame_address(fp, saved_fp), saved_fp)
    }

    #[inline]
    fn after_return(&self, caller: u64, trap_frame: u64, fp: u64) -> Step {
        let call = CodeAddress::Return(caller).lookup();
        if self.layout.thread_start.contains(call) {
            Step::End(WalkEnd::ThreadStart)
        } else if self.layout.entry.contains(call) {
            Step::TrapFrame { address: trap_frame, stub: call }
        } else if fp == 0 && self.layout.text.contains(call) {
            // The first thread starts in the kernel's boot code.
            Step::End(WalkEnd::ThreadStart)
        } else {
            Step::Record(fp)
        }
    }

    fn trap_frame<A: Arch>(
        &self,
        address: u64,
        stub: u64,
        emit: &mut impl FnMut(CodeAddress),
    ) -> Step {
        let Some(state) = self.state::<A>(address) else { return Step::End(WalkEnd::Truncated) };
        if state.mode == Mode::User {
            return self.user_frame(address, stub, Saved::All);
        }
        if !is_kernel(state.pc) {
            return Step::End(WalkEnd::Truncated);
        }
        emit(CodeAddress::Exact(state.pc));
        if self.layout.thread_start.contains(state.pc) {
            return Step::End(WalkEnd::ThreadStart);
        }
        if self.layout.entry.contains(state.pc) {
            return self.inside_stub::<A>(&state);
        }
        match A::caller(self, &state) {
            Caller::Recorded => {}
            Caller::Unrecorded { pc, trap_frame } if is_kernel(pc) => {
                emit(CodeAddress::Return(pc));
                return self.after_return(pc, trap_frame, state.fp);
            }
            _ => emit(MISSING_CALLER),
        }
        Step::Record(state.fp)
    }

    /// A stub keeps no frame record, and its own trap frame may be half written.
    fn inside_stub<A: Arch>(&self, state: &SavedState) -> Step {
        match self.state::<A>(state.sp) {
            Some(outer) if outer.mode == Mode::User => {
                let whole = self.layout.leaving.iter().any(|span| span.contains(state.pc));
                let saved = if whole { Saved::All } else { Saved::PreservedIn(state.address) };
                self.user_frame(outer.address, state.pc, saved)
            }
            _ => Step::End(WalkEnd::Truncated),
        }
    }

    fn user_frame(&self, address: u64, stub: u64, saved: Saved) -> Step {
        let from_syscall_stub = self.layout.syscall.iter().any(|span| span.contains(stub));
        Step::End(WalkEnd::User(UserFrame { address, from_syscall_stub, saved }))
    }

    fn state<A: Arch>(&self, address: u64) -> Option<SavedState> {
        self.bounds.holds(address, A::TRAP_FRAME_BYTES).then(|| A::saved_state(self, address))?
    }
}

/// The kernel lives in the upper half of the address space.
#[inline]
const fn is_kernel(address: u64) -> bool {
    address >> 63 != 0
}
