//! The shim's functions, and the structures that only this crate shares with it.
//! Sizes are asserted here and in `shim/records.h`.

use crate::session::Session;
use core::{ffi::c_void, ptr::NonNull};
use sample_abi::{CpuMode, FileFlags, Mapping, NameFile};
use sample_arch::{KernelLayout, Span};
use sample_engine::{Limits, ParkedView, ProcessMark, ProcessView, ThreadView};

/// A `struct proc`. These are never freed to the system, so one can always be read.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Proc(NonNull<c_void>);

/// A `struct thread`. These are never freed to the system either.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Thread(pub NonNull<u8>);

/// A `struct vnode`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Vnode(NonNull<c_void>);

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

/// A host's sleepable locks, in the order in which they are taken.
/// The lock on the list of runs comes between them.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Lock {
    /// For starting and reading.
    Descriptor = 0,
    Tracker = 1,
}

#[repr(C)]
pub struct Interrupted {
    pub thread: ThreadView,
    pub trap_frame: u64,
    /// Where all physical memory is mapped, if its page tables may be read there unchecked.
    pub direct_map: Span,
    pub cpu: u32,
    pub mode: CpuMode,
    pub is_sweeper: bool,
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
pub struct Listed {
    pub first_thread: Option<Thread>,
    pub mark: ProcessMark,
}

#[derive(Default)]
#[repr(C)]
pub struct MapCursor {
    /// The map is locked if this is set.
    pub map: Option<NonNull<c_void>>,
    entry: Option<NonNull<c_void>>,
    pub file: Option<Vnode>,
    trampoline: Span,
    locked_at: u64,
}

/// Offsets in `struct thread`, so that a parked thread costs no call into the shim.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ThreadFields {
    pub next: usize,
    pub tid: usize,
    pub generation: usize,
    pub switch_tick: usize,
    pub inhibitors: usize,
    pub state: usize,
}

const _: () = {
    assert!(size_of::<KernelLayout>() == 112 && size_of::<Limits>() == 16);
    assert!(size_of::<ThreadView>() == 120 && size_of::<Interrupted>() == 152);
    assert!(size_of::<ParkedView>() == 408 && size_of::<ProcessMark>() == 24);
    assert!(size_of::<ProcessView<Vnode>>() == 1392 && size_of::<Listed>() == 32);
    assert!(size_of::<MapCursor>() == 48 && size_of::<ThreadFields>() == 48);
};

pub mod errno {
    pub const ENOENT: i32 = 2;
    pub const ENOMEM: i32 = 12;
    pub const EBUSY: i32 = 16;
    pub const EINVAL: i32 = 22;
    pub const ENOTTY: i32 = 25;
    pub const EPROTONOSUPPORT: i32 = 43;
    pub const ENOSPC: i32 = 28;
}

// A function marked `safe` here is sound for any arguments of its types. One that sleeps is
// called only where the engine's traits allow sleep.
#[allow(improper_ctypes, reason = "C never looks inside a session")]
unsafe extern "C" {
    pub safe static sk_freebsd_version: u32;
    pub safe static sk_thread_fields: ThreadFields;

    pub safe fn sk_limits(limits: &mut Limits);
    pub safe fn sk_layout(layout: &mut KernelLayout);
    pub safe fn sk_allocate(bytes: usize, may_sleep: bool) -> Option<NonNull<u8>>;
    pub fn sk_free(memory: NonNull<u8>, bytes: usize);

    pub safe fn sk_now() -> u64;
    pub safe fn sk_wall_clock() -> u64;
    pub safe fn sk_tick_ns() -> u64;
    pub safe fn sk_own_tid() -> u32;
    pub safe fn sk_random() -> u64;
    pub safe fn sk_pause(ns: u64);
    pub safe fn sk_cpu_exists(cpu: u32) -> bool;
    pub safe fn sk_ram(physical: u64) -> Option<NonNull<u8>>;
    pub safe fn sk_file_object(physical: u64) -> u32;
    pub fn sk_copy_in(address: u64, to: *mut u8, bytes: usize) -> i32;
    pub fn sk_copy_to_reader(uio: Uio, bytes: *const u8, len: usize, error: &mut i32) -> usize;

    pub fn sk_lock_runs(exclusive: bool);
    pub fn sk_unlock_runs();
    pub fn sk_lock(host: Host, lock: Lock, interruptible: bool) -> i32;
    pub fn sk_unlock(host: Host, lock: Lock);
    pub safe fn sk_session(host: Host) -> Option<NonNull<Session>>;
    pub fn sk_set_session(host: Host, session: NonNull<Session>);
    pub fn sk_prepare(host: Host, timer_count: usize) -> i32;
    pub fn sk_start_timer(host: Host, index: usize, cpu: u32, deadline: u64);
    pub fn sk_start_sweeper(host: Host);
    pub fn sk_stop_timers(host: Host);
    pub fn sk_retire(host: Host);
    pub safe fn sk_call_sweeper(host: Host);
    pub safe fn sk_await_call(host: Host, ns: u64);
    pub safe fn sk_notify_reader(host: Host);

    pub fn sk_lock_list() -> u64;
    pub fn sk_unlock_list(locked_at: u64);
    pub fn sk_next_process(process: Option<Proc>, pid: &mut u32) -> Option<Proc>;
    pub fn sk_lock_listed(process: Proc, listed: &mut Listed) -> i32;
    pub fn sk_unlock_process(process: Proc);
    pub fn sk_inspect(
        process: Proc,
        thread: Thread,
        tid: u32,
        view: *mut ParkedView,
        walk: unsafe extern "C" fn(*mut c_void),
        context: *mut c_void,
    ) -> bool;
    pub fn sk_view_process(
        process: Proc,
        pid: u32,
        view: *mut ProcessView<Vnode>,
        cursor: &mut MapCursor,
    ) -> bool;
    pub fn sk_next_mapping(cursor: &mut MapCursor, mapping: &mut Mapping) -> i32;
    pub fn sk_close_map(cursor: &mut MapCursor);

    pub fn sk_hold_file(file: Vnode);
    pub fn sk_release_file(file: Vnode);
    pub fn sk_name_file(file: Vnode, wanted: FileFlags, name: &mut NameFile);
}
