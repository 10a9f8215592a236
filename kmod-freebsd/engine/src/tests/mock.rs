//! A kernel with one CPU and one process, whose threads follow a script.

use crate::*;
use sample_abi::{self as abi, CpuMode, ThreadFlags, WaitFlags};
use sample_arch::{KernelLayout, KernelMemory, PageTables, Span};
use sample_arch_amd64::Amd64;
use std::{
    alloc::Layout,
    cell::{Cell, RefCell},
    ptr::NonNull,
};
use zerocopy::FromZeros;

pub const PID: u32 = 7;
pub const FIRST_TID: u32 = 100;
const IDLE_TID: u32 = 99;
const SLEEPING: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Absent,
    Running,
    /// It has slept on this channel since this time.
    Asleep(u64, u64),
}

#[derive(Clone, Copy)]
pub struct Thread {
    pub state: State,
    pub switches: u32,
}

#[derive(Default)]
pub struct Mock {
    pub now: Cell<u64>,
    pub threads: RefCell<Vec<Thread>>,
    pub process_is_busy: Cell<bool>,
    /// How many more times the list of threads cannot be taken up where it was left.
    pub refusals: Cell<usize>,
    pub peeks: Cell<usize>,
    pub most_peeks_in_a_hold: Cell<usize>,
    pub inspections: Cell<usize>,
    /// How far each look at the clock moves it on.
    pub clock_cost: Cell<u64>,
    /// How far each inspection of a thread moves the clock on.
    pub inspection_cost: Cell<u64>,
    /// The kernel's memory, from address 0.
    pub memory: Vec<u8>,
    pub offsets: Offsets,
    pub layout: KernelLayout,
}

// SAFETY: it is the global allocator.
unsafe impl Heap for Mock {
    fn allocate(layout: Layout) -> Option<NonNull<u8>> {
        // SAFETY: the size is not zero.
        NonNull::new(unsafe { std::alloc::alloc(layout) })
    }

    unsafe fn free(memory: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller had it from `allocate`.
        unsafe { std::alloc::dealloc(memory.as_ptr(), layout) }
    }
}

impl Machine for Mock {
    type Arch = Amd64;
    type Heap = Self;

    fn now(&self) -> u64 {
        self.now.replace(self.now.get() + self.clock_cost.get())
    }
    fn layout(&self) -> &KernelLayout {
        &self.layout
    }
    fn ram_word(&self, _: u64) -> Option<u64> {
        None
    }
    fn ram_page(&self, _: u64) -> Option<impl Fn(u64) -> u64> {
        None::<fn(u64) -> u64>
    }
    fn copy_ram(&self, physical: u64, out: &mut [u8]) -> bool {
        let bytes = self.memory.get(physical as usize..).and_then(|rest| rest.get(..out.len()));
        bytes.map(|bytes| out.copy_from_slice(bytes)).is_some()
    }
    fn file_object(&self, _: u64) -> u32 {
        0
    }
}

/// A thread with no stacks.
pub struct Seen(ThreadView);

impl Seen {
    fn new(pid: u32, tid: u32) -> Self {
        Self(ThreadView {
            record: abi::Thread {
                pid,
                tid,
                flags: ThreadFlags::NO_USER,
                ..FromZeros::new_zeroed()
            },
            kernel_stack: Span::default(),
            user_frame: 0,
            user_end: 0,
            main_stack: Span::default(),
            tables: PageTables::default(),
        })
    }
}

impl KernelMemory for Seen {
    fn stack_word(&self, _: u64) -> Option<u64> {
        None
    }
    fn code(&self, _: u64) -> Option<u32> {
        None
    }
}

impl Interrupted for Seen {
    fn view(&self) -> &ThreadView {
        &self.0
    }
    fn trap_frame(&self) -> Option<u64> {
        None
    }
    fn mode(&self) -> CpuMode {
        CpuMode::SYSTEM
    }
    fn spin(&self) -> Option<abi::Wait> {
        None
    }
    fn is_sweeper(&self) -> bool {
        false
    }
    fn page_entry(&self, _: u64) -> Option<u64> {
        None
    }
}

impl Mock {
    pub fn current(&self) -> Seen {
        let running =
            self.threads.borrow().iter().position(|thread| thread.state == State::Running);
        running.map_or(Seen::new(0, IDLE_TID), |index| Seen::new(PID, FIRST_TID + index as u32))
    }
}

pub struct Threads<'a>(&'a Mock, std::ops::Range<usize>);

impl ThreadList<Mock> for Threads<'_> {
    fn next_changed(&mut self, known: &mut Known<'_, Mock>) -> Option<(usize, ThreadMark)> {
        let Self(kernel, rest) = self;
        let first_in = |mut range: std::ops::Range<usize>| {
            range.find(|&index| kernel.peek(index).state != ThreadMark::INACTIVE)
        };
        let look = |index| (kernel.peek(index), first_in(index + 1..rest.end));
        let changed = known.first_changed(first_in(rest.clone())?, look)?;
        rest.start = changed + 1;
        Some((changed, kernel.peek(changed)))
    }
}

impl Kernel for Mock {
    type Process = ();
    type Thread = usize;
    type File = u64;
    type Threads<'a> = Threads<'a>;
    type MapSurvey = ();
    type Stack = Seen;

    fn tick_ns(&self) -> u64 {
        0
    }

    fn offsets(&self) -> &Offsets {
        &self.offsets
    }

    fn physical_address(&self, address: u64) -> Option<u64> {
        Some(address)
    }

    fn list_processes(&self, out: &mut [Listing<()>]) -> Option<usize> {
        out.iter_mut().take(1).for_each(|it| *it = Listing { process: Some(()), pid: PID });
        Some(1)
    }

    fn visit_process(
        &self,
        (): (),
        _: u32,
        from: Option<(usize, u32)>,
        visit: impl FnOnce(Listed<'_, Self>),
    ) {
        let (first, count) = (from.map_or(0, |(index, _)| index), self.threads.borrow().len());
        let (mark, threads) = (&ProcessMark::default(), Threads(self, first..count));
        let is_refused =
            from.is_some() && self.refusals.replace(self.refusals.get().saturating_sub(1)) > 0;
        self.peeks.set(0);
        visit(match self.process_is_busy.get() || is_refused {
            true => Listed::Busy { threads: count as u32 },
            false => Listed::Locked { mark, threads },
        });
        self.most_peeks_in_a_hold.set(self.most_peeks_in_a_hold.get().max(self.peeks.get()));
    }

    fn glance(&self, (): ()) -> (u32, usize) {
        let threads = self.threads.borrow();
        let present = (FIRST_TID..).zip(&*threads).filter(|(_, it)| it.state != State::Absent);
        (present.clone().next().map_or(0, |it| it.0), present.count())
    }

    fn peek(&self, index: usize) -> ThreadMark {
        let thread = self.threads.borrow()[index];
        self.peeks.set(self.peeks.get() + 1);
        let state = match thread.state {
            State::Absent => ThreadMark::INACTIVE,
            State::Running => ThreadMark::RUNNING,
            State::Asleep(..) => SLEEPING,
        };
        ThreadMark {
            tid: FIRST_TID + index as u32,
            switches: thread.switches,
            inhibitors: 0,
            state,
        }
    }

    fn inspect(
        &self,
        (): (),
        index: usize,
        tid: u32,
        walk: impl FnOnce(&ParkedView, &Seen),
    ) -> Option<(ParkedView, ThreadMark)> {
        let State::Asleep(channel, since) = self.threads.borrow()[index].state else { return None };
        (!self.process_is_busy.get()).then_some(())?;
        self.inspections.set(self.inspections.get() + 1);
        self.now.set(self.now.get() + self.inspection_cost.get());
        let (seen, waited_ns) = (Seen::new(PID, tid), self.now.get() - since);
        let wait =
            abi::Wait { channel, waited_ns, flags: WaitFlags::HAS_AGE, ..FromZeros::new_zeroed() };
        let view = ParkedView {
            thread: seen.0,
            pc: 0,
            fp: 0,
            wait,
            arguments: [0; 3],
            address: 0,
            process: 0,
            vnode: 0,
            vfork_child: 0,
        };
        walk(&view, &seen);
        Some((view, self.peek(index)))
    }

    fn survey(&self, (): (), _: u32, (): &mut ()) {}

    fn with_process<R>(
        &self,
        (): (),
        pid: u32,
        (): &(),
        describe: impl FnOnce(&ProcessView<u64>, Option<&mut dyn Mappings<u64>>) -> R,
    ) -> Option<R> {
        let view = ProcessView {
            record: abi::Process { pid, ..FromZeros::new_zeroed() },
            mark: ProcessMark::default(),
            executable: None,
            map_entries: 0,
            jail_name: [0; 256],
            jail_root: [0; abi::PATH_BYTES],
            command: [0; _],
            command_bytes: 0,
        };
        Some(describe(&view, None))
    }

    fn open_file(&self, (): (), _: u32) -> Option<OpenFile<u64>> {
        None
    }
    /// Every third process has it, and each has all the descriptors that it may.
    fn has_file(&self, (): (), pid: u32, _: u64, _: &mut u32) -> bool {
        pid.is_multiple_of(3)
    }
    fn any_thread(&self, (): (), _: u32) -> Option<ThreadView> {
        None
    }
    fn hold_awaited(&self, _: &ParkedView, _: &Seen) -> Option<u64> {
        None
    }
    fn hold(&self, _: u64) {}
    fn release(&self, _: u64) {}
}
