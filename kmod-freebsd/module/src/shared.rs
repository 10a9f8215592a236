//! The handles and structures that only this crate shares with the shim. xtask compiles this file
//! too, to make the C compiler check every offset in `shim/records.h`.

use core::{ffi::c_void, ptr::NonNull};
use sample_abi::CpuMode;
use sample_arch::Span;
use sample_engine::{ProcessMark, ThreadView};

/// A `struct proc`. These are never freed to the system, so one can always be read.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Proc(NonNull<c_void>);

/// A `struct thread`. These are never freed to the system either.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Thread(pub NonNull<u8>);

/// A `struct vnode`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Vnode(pub NonNull<c_void>);

impl From<Vnode> for u64 {
    fn from(vnode: Vnode) -> Self {
        vnode.0.addr().get() as u64
    }
}

/// A `struct sk_host`. It outlives every call on its descriptor, and its session.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Host(NonNull<c_void>);

/// A `struct uio`, for the length of a read.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Uio(NonNull<c_void>);

/// A host's locks, in the order in which they are taken. The lock on the list of runs comes
/// between them.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Lock {
    /// For starting and reading. Its holder may sleep.
    Descriptor = 0,
    /// A mutex, so that an exit that waits for it lends its priority to the holder.
    Tracker = 1,
}

/// Room for a `struct rm_priotracker`, which must not move while its lock is held.
pub type ReadLock = [u64; 8];

#[repr(C)]
pub struct Interrupted {
    pub thread: ThreadView,
    pub trap_frame: u64,
    /// Where all physical memory is mapped, if its page tables may be read there unchecked.
    pub direct_map: Span,
    pub cpu: u32,
    pub mode: CpuMode,
    pub is_sweeper: bool,
    pub is_contending: bool,
}

#[repr(C)]
pub struct Fired {
    /// 0 if it has no slot left.
    pub next: u64,
    pub took_ns: u64,
    pub call_sweeper: bool,
}

#[derive(Default)]
#[repr(C)]
pub struct LockedProcess {
    pub first_thread: Option<Thread>,
    pub mark: ProcessMark,
    pub locked_at: i64,
}

#[derive(Default)]
#[repr(C)]
pub struct MapCursor {
    /// The map is locked if this is set.
    pub map: Option<NonNull<c_void>>,
    pub entry: Option<NonNull<c_void>>,
    pub file: Option<Vnode>,
    pub trampoline: Span,
    pub vdso: Span,
    pub locked_at: u64,
    /// The stretches of a [`MapSurvey`] that are still ahead.
    pub stretches: Span,
}

/// The long stretches of a map that have no code. Only the shim makes sense of it.
#[derive(Default)]
#[repr(C)]
pub struct MapSurvey {
    pub mark: ProcessMark,
    pub unlocked_at: i64,
    pub count: u64,
    /// The address of the first entry of each, and of the entry after it.
    pub stretches: [Span; 16],
}

/// Offsets in `struct thread`, so that a parked thread costs no call into the shim.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ThreadFields {
    pub next: usize,
    pub tid: usize,
    pub generation: usize,
    pub inhibitors: usize,
    pub state: usize,
}
