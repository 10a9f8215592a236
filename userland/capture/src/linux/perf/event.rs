//! The perf events that a run opens.

use super::wakes::Tracepoint;
use perf_event_open_sys::{bindings as sys, ioctls};
use std::{
    ffi::CStr,
    fs::File,
    io::{self, Read},
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

/// The most user stack that fits a record, whose size is a 16-bit number.
pub const MAX_STACK_BYTES: u32 = 65_528;

/// Whose events to open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Observed {
    /// Whatever runs on the CPU.
    Cpu,
    /// A thread, and what it starts.
    Thread { tid: u32, from_exec: bool, with_children: bool },
}

/// What this kernel offers to this user.
#[derive(Clone, Copy, Debug, Default)]
pub struct Abilities {
    /// Samples in kernel mode, and so at context switches.
    pub kernel: bool,
    /// Build ids in mapping records: Linux 5.12.
    build_ids: bool,
    /// Following new threads but not new processes: Linux 5.13.
    threads_only: bool,
    /// A count of each event's dropped records: Linux 6.0.
    lost_counts: bool,
}

impl Abilities {
    /// Finds out by trying. Fails if perf_event cannot be used at all.
    pub fn probe() -> io::Result<Self> {
        let works_with = |change: fn(&mut sys::perf_event_attr)| {
            let mut attr = inert();
            change(&mut attr);
            open(&mut attr, 0, -1).is_ok()
        };
        open(&mut inert(), 0, -1)?;
        Ok(Self {
            kernel: works_with(|attr| attr.set_exclude_kernel(0)),
            build_ids: works_with(|attr| attr.set_build_id(1)),
            threads_only: works_with(|attr| {
                attr.set_inherit(1);
                attr.set_inherit_thread(1);
            }),
            lost_counts: works_with(|attr| attr.read_format = sys::PERF_FORMAT_LOST.into()),
        })
    }

    /// Whether whole CPUs may be sampled.
    pub fn may_watch(cpu: u32) -> bool {
        open(&mut inert(), -1, cpu as i32).is_ok()
    }

    /// Opens a timer that samples registers and both stacks.
    pub fn timer(self, subject: Observed, cpu: u32, period: u64, stack: u32) -> io::Result<Event> {
        let mut attr = self.sampling(sys::PERF_COUNT_SW_CPU_CLOCK, period);
        attr.sample_type |= u64::from(sys::PERF_SAMPLE_STACK_USER);
        attr.sample_stack_user = stack;
        attr.set_exclude_callchain_user(0);
        if self.lost_counts {
            attr.read_format = sys::PERF_FORMAT_LOST.into();
        }
        self.open_for(attr, subject, cpu)
    }

    /// Opens the event that reports switches, forks, execs, exits and mappings. If it
    /// `samples`, each thread that leaves its CPU comes with its registers and kernel frames.
    pub fn changes(self, subject: Observed, cpu: u32, samples: bool) -> io::Result<Event> {
        let counter =
            if samples { sys::PERF_COUNT_SW_CONTEXT_SWITCHES } else { sys::PERF_COUNT_SW_DUMMY };
        let mut attr = self.sampling(counter, 1);
        attr.set_context_switch(1);
        attr.set_task(1);
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_mmap(1);
        attr.set_mmap2(1);
        attr.set_build_id(self.build_ids.into());
        self.open_for(attr, subject, cpu)
    }

    /// Opens the event that copies a thread's user stack as it leaves its CPU.
    pub fn copies(self, subject: Observed, cpu: u32, stack: u32) -> io::Result<Event> {
        let mut attr = self.sampling(sys::PERF_COUNT_SW_CONTEXT_SWITCHES, 1);
        attr.sample_type |= u64::from(sys::PERF_SAMPLE_STACK_USER);
        attr.sample_stack_user = stack;
        attr.set_exclude_callchain_kernel(1);
        self.open_for(attr, subject, cpu)
    }

    /// Opens the event that reports the wake-ups on a CPU that pass `filter`, if wanted
    /// `with_frames` of the waker's kernel stack. It is not yet enabled.
    pub fn wakes(
        self,
        cpu: u32,
        point: Tracepoint,
        filter: &CStr,
        with_frames: bool,
    ) -> io::Result<Event> {
        let mut attr = self.sampling(0, 1);
        (attr.type_, attr.config) = (sys::PERF_TYPE_TRACEPOINT, point.id);
        attr.sample_type ^= u64::from(sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_RAW);
        attr.sample_regs_user = 0;
        attr.set_exclude_callchain_kernel((!with_frames).into());
        let event = open(&mut attr, -1, cpu as i32)?;
        // SAFETY: this request only reads the string.
        check(unsafe { ioctls::SET_FILTER(event.as_raw_fd(), filter.as_ptr().cast_mut()) })?;
        Ok(Event(event.into()))
    }

    fn sampling(self, counter: u32, period: u64) -> sys::perf_event_attr {
        let mut attr = inert();
        attr.config = counter.into();
        attr.__bindgen_anon_1.sample_period = period;
        attr.sample_type = u64::from(
            sys::PERF_SAMPLE_IDENTIFIER
                | sys::PERF_SAMPLE_TID
                | sys::PERF_SAMPLE_TIME
                | sys::PERF_SAMPLE_CALLCHAIN
                | sys::PERF_SAMPLE_REGS_USER,
        );
        attr.sample_regs_user = sample_arch_native::perf::REGISTER_MASK;
        attr.set_sample_id_all(1);
        attr.set_exclude_callchain_user(1);
        attr.set_exclude_kernel((!self.kernel).into());
        attr.set_exclude_callchain_kernel((!self.kernel).into());
        attr
    }

    fn open_for(
        self,
        mut attr: sys::perf_event_attr,
        subject: Observed,
        cpu: u32,
    ) -> io::Result<Event> {
        let mut pid = -1;
        attr.set_disabled(0);
        if let Observed::Thread { tid, from_exec, with_children } = subject {
            pid = i32::try_from(tid).map_err(|_| io::Error::from_raw_os_error(libc::ESRCH))?;
            attr.set_inherit(1);
            attr.set_inherit_thread((self.threads_only && !with_children).into());
            attr.set_disabled(from_exec.into());
            attr.set_enable_on_exec(from_exec.into());
        }
        open(&mut attr, pid, cpu as i32).map(|fd| Event(fd.into()))
    }
}

/// Opens an event that only owns a ring, which therefore outlives every sampled thread.
/// It becomes readable each time that `watermark` more bytes have been written.
pub fn ring_owner(cpu: u32, watermark: usize) -> io::Result<OwnedFd> {
    let mut attr = inert();
    attr.set_watermark(1);
    attr.__bindgen_anon_2.wakeup_watermark = watermark as u32;
    open(&mut attr, 0, cpu as i32)
}

/// Makes the kernel drop a ring's records before it has copied anything for them, or keep them.
pub fn pause(ring: &OwnedFd, is_paused: bool) -> io::Result<()> {
    // SAFETY: this request takes a number by value.
    check(unsafe { ioctls::PAUSE_OUTPUT(ring.as_raw_fd(), is_paused.into()) }).map(drop)
}

/// An open event. Dropping it stops it.
pub struct Event(File);

impl Event {
    /// Sends its records to a ring of the same CPU.
    pub fn write_to(&self, ring: &OwnedFd) -> io::Result<()> {
        // SAFETY: this request takes a descriptor by value.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), ring.as_raw_fd()) }).map(drop)
    }

    /// Starts or stops it.
    pub fn enable(&self, is_on: bool) -> io::Result<()> {
        let request = if is_on { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: these requests take a number by value.
        check(unsafe { request(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// The number in its samples, and in those of the events that inherit from it.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: this request writes one `u64`.
        check(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) })?;
        Ok(id)
    }

    /// How many of a timer's samples found the ring full, where the kernel tells.
    pub fn dropped(&self) -> Option<u64> {
        let mut count_and_lost = [[0; 8]; 2];
        let length = (&self.0).read(count_and_lost.as_flattened_mut()).ok()?;
        (length == 16).then(|| u64::from_ne_bytes(count_and_lost[1]))
    }
}

/// An event that records nothing and needs the least privilege.
fn inert() -> sys::perf_event_attr {
    let mut attr = sys::perf_event_attr {
        type_: sys::PERF_TYPE_SOFTWARE,
        size: size_of::<sys::perf_event_attr>() as u32,
        config: sys::PERF_COUNT_SW_DUMMY.into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attr.set_use_clockid(1);
    attr.set_disabled(1);
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    attr
}

fn open(attr: &mut sys::perf_event_attr, pid: i32, cpu: i32) -> io::Result<OwnedFd> {
    let flags = sys::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: `attr` is whole, and its `size` is its own.
    let fd = check(unsafe { perf_event_open_sys::perf_event_open(attr, pid, cpu, -1, flags) })?;
    // SAFETY: the descriptor is new, and has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
