//! Writes the C assertions that tie the shim's `records.h` to the Rust types that it mirrors.
//! The types are laid out here for the host, which like both kernels must be 64-bit.

#[path = "../../../kmod-freebsd/module/src/shared.rs"]
#[allow(dead_code, reason = "only the layouts are used")]
mod shared;

use std::mem::offset_of;

use sample_abi::{
    CpuMode, Family, FileFlags, FileType, Mapping, MappingKind, NameFile, Process, ProcessFlags,
    Resource, Thread, ThreadFlags, Wait, WaitFlags, WaitState,
};
use sample_arch::{KernelLayout, PageTables, Span};
use sample_engine::{
    Limits, Listing, Offsets, OpenFile, ParkedView, ProcessMark, ProcessView, ThreadView,
};
use shared::{
    Fired, Interrupted, Lock, LockedProcess, MapCursor, MapSurvey, ReadLock, ThreadFields,
};

type ListedProc = Listing<shared::Proc>;
type OpenVnode = OpenFile<shared::Vnode>;
type ViewedProcess = ProcessView<shared::Vnode>;

/// A member's name, offset and size.
type Member = (&'static str, usize, usize);

fn size_of_member<T, M>(_: fn(&T) -> &M) -> usize {
    size_of::<M>()
}

/// The pattern names every field, so one that is not listed is an error.
macro_rules! mirrors {
    ($($tag:ident = $type:ident { $($field:ident)* })*) => {
        vec![$({
            let _ = |$type { $($field: _),* }: $type| ();
            let members = vec![$(
                (stringify!($field), offset_of!($type, $field), size_of_member(|it: &$type| &it.$field))
            ),*];
            (stringify!($tag), size_of::<$type>(), members)
        }),*]
    };
}

fn structures() -> Vec<(&'static str, usize, Vec<Member>)> {
    let mut all = mirrors! {
        sk_span = Span { start end }
        sk_layout = KernelLayout { text entry syscall leaving thread_start }
        sk_tables = PageTables { root levels }
        sk_limits = Limits { max_hz max_probes max_threads ring_kb }
        sk_thread_record = Thread { time born pid tid map_version code_object flags name }
        sk_thread = ThreadView { record kernel_stack user_frame user_end main_stack tables }
        sk_interrupted = Interrupted { thread trap_frame direct_map cpu mode is_sweeper is_contending }
        sk_fired = Fired { next took_ns call_sweeper }
        sk_wait = Wait {
            channel waited_ns lock detail owner_pid owner_tid state resource flags owner_name
            message syscall timeout_ns cpu_ns channel_at switches_at switches blocks call descriptors
        }
        sk_parked = ParkedView { thread pc fp wait arguments address process vnode vfork_child }
        sk_process_mark = ProcessMark { born space map_version jail }
        sk_process_record = Process {
            time born executable pid parent jail program map_version event flags name uid
        }
        sk_process = ViewedProcess { record mark executable map_entries jail_name jail_root command command_bytes }
        sk_open_file = OpenVnode { vnode object kind }
        sk_listing = ListedProc { process pid }
        sk_locked_process = LockedProcess { first_thread mark locked_at }
        sk_map_cursor = MapCursor { map entry file trampoline vdso locked_at stretches }
        sk_survey = MapSurvey { mark unlocked_at count stretches }
        sk_mapping = Mapping { start end offset file object kind }
        sk_file_name = NameFile { file run flags device inode size modified_ns path }
        sk_thread_fields = ThreadFields { next tid generation inhibitors state }
    };
    let words = Offsets::NAMES.iter().enumerate().map(|(index, &name)| (name, 8 * index, 8));
    all.push(("sk_offsets", size_of::<Offsets>(), words.collect()));
    all
}

fn constants() -> Vec<(&'static str, u32)> {
    vec![
        ("THREAD_NO_USER", ThreadFlags::NO_USER.bits()),
        ("USER", CpuMode::USER.0.into()),
        ("SYSTEM", CpuMode::SYSTEM.0.into()),
        ("INTERRUPT", CpuMode::INTERRUPT.0.into()),
        ("IDLE", CpuMode::IDLE.0.into()),
        ("RUNNABLE", WaitState::RUNNABLE.0.into()),
        ("SLEEPING", WaitState::SLEEPING.0.into()),
        ("BLOCKED", WaitState::BLOCKED.0.into()),
        ("STOPPED", WaitState::STOPPED.0.into()),
        ("UNNEEDED", WaitState::IDLE.0.into()),
        ("INTERRUPTIBLE", WaitFlags::INTERRUPTIBLE.bits().into()),
        ("HAS_AGE", WaitFlags::HAS_AGE.bits().into()),
        ("AGE_CAN_WRAP", WaitFlags::AGE_CAN_WRAP.bits().into()),
        ("MUTEX", Resource::MUTEX.0.into()),
        ("RWLOCK", Resource::RWLOCK.0.into()),
        ("SX", Resource::SX.0.into()),
        ("LOCKMGR", Resource::LOCKMGR.0.into()),
        ("PROCESS_KERNEL", ProcessFlags::KERNEL.bits().into()),
        ("PROCESS_FORKED", ProcessFlags::FORKED.bits().into()),
        ("ANONYMOUS", MappingKind::ANONYMOUS.0),
        ("FILE", MappingKind::FILE.0),
        ("SIGNAL_TRAMPOLINE", MappingKind::SIGNAL_TRAMPOLINE.0),
        ("VDSO", MappingKind::VDSO.0),
        ("PATH", FileFlags::PATH.bits()),
        ("IDENTITY", FileFlags::IDENTITY.bits()),
        ("VNODE", FileType::VNODE.0.into()),
        ("SOCKET", FileType::SOCKET.0.into()),
        ("PIPE", FileType::PIPE.0.into()),
        ("FIFO", FileType::FIFO.0.into()),
        ("KQUEUE", FileType::KQUEUE.0.into()),
        ("LOCAL", Family::LOCAL.0.into()),
        ("INET", Family::INET.0.into()),
        ("INET6", Family::INET6.0.into()),
        ("SEEN_WAITS", sample_abi::SEEN_WAITS),
        ("DESCRIPTOR_LOCK", Lock::Descriptor as u32),
        ("TRACKER_LOCK", Lock::Tracker as u32),
    ]
}

/// The text of `mirrors.h`.
pub fn header() -> String {
    let mut claims = Vec::new();
    for (tag, size, members) in structures() {
        claims.push(format!("sizeof(struct {tag}) == {size}"));
        for (name, offset, size) in members {
            claims.push(format!("__builtin_offsetof(struct {tag}, {name}) == {offset}"));
            claims.push(format!("sizeof(((struct {tag} *)0)->{name}) == {size}"));
        }
    }
    claims.extend(constants().iter().map(|(name, value)| format!("SK_{name} == {value}")));
    let assert = |claim| format!("_Static_assert({claim}, \"records.h differs from Rust\");\n");
    let read_lock = format!("#define SK_READ_LOCK_BYTES {}\n", size_of::<ReadLock>());
    claims.iter().map(assert).chain([read_lock]).collect()
}
