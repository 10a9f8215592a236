//! The shim's functions.

pub use crate::shared::*;
use core::{ffi::c_void, mem::MaybeUninit, ptr::NonNull};
use sample_abi::{FileFlags, Mapping, NameFile, Wait};
use sample_arch::KernelLayout;
use sample_engine::{
    Limits, Listing, Offsets, OpenFile, ParkedView, ProcessMark, ProcessView, ThreadView,
};

pub mod errno {
    pub const ENOENT: i32 = 2;
    pub const ENOMEM: i32 = 12;
    pub const EFAULT: i32 = 14;
    pub const EBUSY: i32 = 16;
    pub const EEXIST: i32 = 17;
    pub const EINVAL: i32 = 22;
    pub const ENOTTY: i32 = 25;
    pub const EPROTONOSUPPORT: i32 = 43;
    pub const ENOSPC: i32 = 28;
}

// A function marked `safe` here is sound for any arguments of its types. One that sleeps is
// called only where the engine's traits allow sleep.
unsafe extern "C" {
    pub safe static sk_freebsd_version: u32;
    pub safe static sk_thread_fields: ThreadFields;
    pub safe static sk_offsets: Offsets;

    pub safe fn sk_limits(limits: &mut Limits);
    pub safe fn sk_layout(layout: &mut KernelLayout);
    pub safe fn sk_allocate(bytes: usize) -> Option<NonNull<u8>>;
    pub fn sk_free(memory: NonNull<u8>, bytes: usize);

    pub safe fn sk_now() -> u64;
    pub safe fn sk_wall_clock() -> u64;
    pub safe fn sk_tick_ns() -> u64;
    pub safe fn sk_view_spin(wait: &mut Wait) -> bool;
    pub safe fn sk_own_tid() -> u32;
    pub safe fn sk_own_cpu_ns() -> u64;
    pub safe fn sk_may_read_kernel() -> i32;
    pub safe fn sk_physical_address(address: u64) -> u64;
    pub safe fn sk_random() -> u64;
    pub safe fn sk_pause(ns: u64);
    pub safe fn sk_cpu_exists(cpu: u32) -> bool;
    pub safe fn sk_ram(physical: u64) -> Option<NonNull<u8>>;
    pub safe fn sk_file_object(physical: u64) -> u32;
    pub fn sk_copy_in(address: u64, to: *mut u8, bytes: usize) -> i32;
    pub fn sk_copy_to_reader(uio: Uio, bytes: *const u8, len: usize, error: &mut i32) -> usize;

    pub fn sk_lock_runs(reader: *mut ReadLock);
    pub fn sk_unlock_runs(reader: *mut ReadLock);
    pub fn sk_lock(host: Host, lock: Lock) -> i32;
    pub fn sk_unlock(host: Host, lock: Lock);
    pub safe fn sk_session(host: Host) -> Option<NonNull<c_void>>;
    pub fn sk_set_session(host: Host, session: NonNull<c_void>);
    pub fn sk_prepare(host: Host, timer_count: usize) -> i32;
    pub fn sk_start_timer(host: Host, index: usize, cpu: u32, deadline: u64);
    pub fn sk_start_sweeper(host: Host);
    pub fn sk_stop_timers(host: Host);
    pub fn sk_retire(host: Host);
    pub safe fn sk_call_sweeper(host: Host);
    pub safe fn sk_await_call(host: Host, ns: u64);
    pub safe fn sk_notify_reader(host: Host);

    pub fn sk_list_processes(out: *mut Listing<Proc>, room: usize) -> i64;
    pub safe fn sk_glance(process: Proc, first_tid: &mut u32) -> u32;
    pub fn sk_lock_listed(process: Proc, pid: u32, tid: u32, locked: &mut LockedProcess) -> i32;
    pub fn sk_unlock_process(process: Proc, locked: &LockedProcess);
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
    pub safe fn sk_survey_map(process: Proc, pid: u32, survey: &mut MapSurvey);
    pub fn sk_use_survey(cursor: &mut MapCursor, mark: &ProcessMark, survey: *const MapSurvey);
    pub fn sk_next_mapping(cursor: &mut MapCursor, mapping: &mut Mapping) -> i32;
    pub fn sk_close_map(cursor: &mut MapCursor);

    pub safe fn sk_view_any_thread(
        process: Proc,
        pid: u32,
        view: &mut MaybeUninit<ThreadView>,
    ) -> bool;
    pub safe fn sk_open_file(process: Proc, number: u32, file: &mut OpenFile<Vnode>) -> bool;
    pub safe fn sk_has_file(process: Proc, pid: u32, file: u64, count: &mut u32) -> bool;
    pub fn sk_hold_file(file: Vnode);
    pub fn sk_release_file(file: Vnode);
    pub fn sk_name_file(file: Vnode, wanted: FileFlags, name: &mut NameFile);
}
