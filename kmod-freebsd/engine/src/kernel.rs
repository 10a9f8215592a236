//! What the engine asks of a kernel. The `repr(C)` types here are filled by the module's shim.

use crate::{Heap, Offsets, SweepBudget, Tracker};
use sample_abi::{self as abi, CpuMode};
use sample_arch::{Arch, KernelLayout, KernelMemory, PageTables, Span, Start};

/// What may be asked in any context, a timer's included.
pub trait Machine {
    /// The processor.
    type Arch: Arch;
    /// The allocator, which timers never use.
    type Heap: Heap;

    /// Nanoseconds since boot.
    fn now(&self) -> u64;
    /// The kernel's code.
    fn layout(&self) -> &KernelLayout;
    /// Reads an aligned word, if `physical` is in ordinary RAM.
    fn ram_word(&self, physical: u64) -> Option<u64>;
    /// A reader of the aligned words of a page, if that is ordinary RAM. It goes by the low bits of
    /// the address that it is given.
    fn ram_page(&self, physical: u64) -> Option<impl Fn(u64) -> u64>;
    /// Fills `out` from one page, if that is ordinary RAM.
    fn copy_ram(&self, physical: u64, out: &mut [u8]) -> bool;
    /// The [`abi::Mapping::object`] of the file that owns a page, or 0.
    fn file_object(&self, physical: u64) -> u32;
}

/// A thread that cannot change while it is looked at.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ThreadView {
    /// All but `time` and `code_object`.
    pub record: abi::Thread,
    /// Its kernel stack.
    pub kernel_stack: Span,
    /// Where the kernel last noted its user trap frame, or 0.
    pub user_frame: u64,
    /// The end of its process's addresses.
    pub user_end: u64,
    /// Where the stack of its process's first thread can be.
    pub main_stack: Span,
    /// Its process's page tables.
    pub tables: PageTables,
}

/// The thread that a timer interrupted.
pub trait Interrupted: KernelMemory {
    /// The thread.
    fn view(&self) -> &ThreadView;
    /// The interrupt's trap frame. There is none when an idle CPU catches up with its timers.
    fn trap_frame(&self) -> Option<u64>;
    /// What the CPU was doing.
    fn mode(&self) -> CpuMode;
    /// The lock that it is trying to take, if another has it.
    fn spin(&self) -> Option<abi::Wait>;
    /// Whether this is the run's own sweeping thread.
    fn is_sweeper(&self) -> bool;
    /// Reads one of its page table entries.
    fn page_entry(&self, physical: u64) -> Option<u64>;
}

/// What tells, cheaply, whether a thread has run or changed its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadMark {
    /// The thread's id.
    pub tid: u32,
    /// A number that rises with each context switch.
    pub switches: u32,
    /// 5 bits of reasons not to run. They are 0 in every state but one.
    pub inhibitors: u32,
    /// The scheduler's state, up to [`ThreadMark::RUNNING`].
    pub state: u32,
}

impl ThreadMark {
    /// The state of a thread that has not started, or has exited.
    pub const INACTIVE: u32 = 0;
    /// The state of a thread that is on a CPU.
    pub const RUNNING: u32 = 4;

    /// One word that changes when the thread switches or its state does. The factor keeps fewer
    /// than 50 million switches from making up for a change of state.
    #[inline(always)]
    pub(crate) const fn stamp(self) -> u64 {
        let state = self.state.wrapping_sub(self.inhibitors);
        self.switches.wrapping_mul(0x9e37_79b9).wrapping_add(state) as u64
    }
}

/// A thread that is not on a CPU.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ParkedView {
    /// The thread.
    pub thread: ThreadView,
    /// Where it resumes.
    pub pc: u64,
    /// Its frame pointer.
    pub fp: u64,
    /// What it waits for. Only the kernel's locks have their resource and owner yet.
    pub wait: abi::Wait,
    /// The first arguments of its last system call.
    pub arguments: [u64; 3],
    /// The kernel's address of the thread.
    pub address: u64,
    /// The kernel's address of its process.
    pub process: u64,
    /// The vnode whose lock it waits for, or 0.
    pub vnode: u64,
    /// The child of its vfork(2), or 0.
    pub vfork_child: u32,
}

impl ParkedView {
    pub(crate) const fn start(&self) -> Start {
        Start::Parked { pc: self.pc, fp: self.fp }
    }
}

/// What tells, cheaply, whether a process must be described again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct ProcessMark {
    /// See [`abi::Thread::born`].
    pub born: u64,
    /// Which address space it has, or 0 while it has none that may be read.
    pub space: u64,
    /// See [`abi::Process::map_version`].
    pub map_version: u32,
    /// Its jail's id.
    pub jail: u32,
}

/// A process.
#[repr(C)]
pub struct ProcessView<File> {
    /// All but `time`, `executable`, `program` and `event`.
    pub record: abi::Process,
    /// Its mark at that time.
    pub mark: ProcessMark,
    /// Its executable.
    pub executable: Option<File>,
    /// How many mappings it has at most.
    pub map_entries: u64,
    /// Its jail's name.
    pub jail_name: [u8; 256],
    /// Its jail's root.
    pub jail_root: [u8; abi::PATH_BYTES],
    /// The start of its command line.
    pub command: [u8; 504],
    /// How much of that there is.
    pub command_bytes: u64,
}

/// What a descriptor stands for.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct OpenFile<File> {
    /// Its vnode, with a hold that the caller ends.
    pub vnode: Option<File>,
    /// See [`abi::Descriptor::object`].
    pub object: u64,
    /// What kind of thing it is.
    pub kind: abi::FileType,
}

/// An entry of the kernel's list of processes.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Listing<Process> {
    /// The process.
    pub process: Option<Process>,
    /// The id that it had.
    pub pid: u32,
}

/// A process that is still the one that was listed.
pub enum Listed<'a, K: Kernel + ?Sized + 'a> {
    /// Its lock was busy.
    Busy {
        /// About how many threads it has.
        threads: u32,
    },
    /// It is locked.
    Locked {
        /// Its mark.
        mark: &'a ProcessMark,
        /// Its threads.
        threads: K::Threads<'a>,
    },
}

/// The threads of a locked process.
pub trait ThreadList<K: Kernel + ?Sized> {
    /// Passes over the threads that `known` says are unchanged. Gives the one after those.
    fn next_changed(&mut self, known: &mut crate::Known<'_, K>) -> Option<(K::Thread, ThreadMark)>;
}

/// What may be asked by a thread that can sleep. Nothing here waits for a lock that a hung
/// process may hold.
pub trait Kernel: Machine {
    /// A process that may since have exited, or become another.
    type Process: Copy + PartialEq;
    /// A thread that may since have exited, or become another.
    type Thread: Copy + PartialEq;
    /// A file, for as long as its mapping or a [`Kernel::hold`] lasts.
    type File: Copy + Eq + Into<u64>;
    /// The threads of a locked process.
    type Threads<'a>: ThreadList<Self>
    where
        Self: 'a;
    /// What lets a large map be described in a short time.
    type MapSurvey: Default;
    /// The stack of a thread that is kept from running.
    type Stack: KernelMemory;

    /// The unit in which the ages of waits are measured.
    fn tick_ns(&self) -> u64;
    /// Where members lie in the kernel's structures.
    fn offsets(&self) -> &Offsets;
    /// Where one of the kernel's addresses is now. Any number may be asked.
    fn physical_address(&self, address: u64) -> Option<u64>;
    /// Copies as much of the list of processes as fits. Gives its length, unless its lock is busy.
    fn list_processes(&self, out: &mut [Listing<Self::Process>]) -> Option<usize>;
    /// Visits a listed process, unless it has exited since. Its list begins at `from`, a thread and
    /// its id. If that one is no longer parked there, the process counts as busy.
    fn visit_process(
        &self,
        process: Self::Process,
        pid: u32,
        from: Option<(Self::Thread, u32)>,
        visit: impl FnOnce(Listed<'_, Self>),
    );
    /// The id of a process's first thread, and how many it has, without any lock.
    fn glance(&self, process: Self::Process) -> (u32, usize);
    /// A thread's mark, without any lock.
    fn peek(&self, thread: Self::Thread) -> ThreadMark;
    /// Calls `walk` while thread `tid` is kept from running, then finds its lock's owner.
    /// `None` if it is running or gone, or its process is busy.
    fn inspect(
        &self,
        process: Self::Process,
        thread: Self::Thread,
        tid: u32,
        walk: impl FnOnce(&ParkedView, &Self::Stack),
    ) -> Option<(ParkedView, ThreadMark)>;
    /// Looks over a process's map, if that is large, in short holds of its lock.
    fn survey(&self, process: Self::Process, pid: u32, survey: &mut Self::MapSurvey);
    /// Calls `describe` for process `pid`, with its executable mappings if they can be read.
    /// The caller has the run's tracker, which keeps the process from dropping its program.
    fn with_process<R>(
        &self,
        process: Self::Process,
        pid: u32,
        survey: &Self::MapSurvey,
        describe: impl FnOnce(&ProcessView<Self::File>, Option<&mut dyn Mappings<Self::File>>) -> R,
    ) -> Option<R>;
    /// One of a process's open files. `None` if a lock is busy.
    fn open_file(&self, process: Self::Process, number: u32) -> Option<OpenFile<Self::File>>;
    /// Whether process `pid` has the open file at this address, among its first `count`
    /// descriptors. Leaves in `count` how many it looked at.
    fn has_file(&self, process: Self::Process, pid: u32, file: u64, count: &mut u32) -> bool;
    /// Any thread of process `pid`, for its view of the process's memory.
    fn any_thread(&self, process: Self::Process, pid: u32) -> Option<ThreadView>;
    /// Holds the vnode whose lock a thread waits for. `stack` shows that the thread is kept from
    /// running, and so keeps the vnode alive.
    fn hold_awaited(&self, parked: &ParkedView, stack: &Self::Stack) -> Option<Self::File>;
    /// Keeps a file's identity from passing to another file.
    fn hold(&self, file: Self::File);
    /// Ends a [`Kernel::hold`].
    fn release(&self, file: Self::File);
}

/// The executable mappings of a process, by address.
pub trait Mappings<File> {
    /// The next mapping, with its file, which is valid until the next call.
    fn next(&mut self) -> Result<Option<(abi::Mapping, Option<File>)>, Busy>;
}

/// A lock was busy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Busy;

/// What a run's sweeping thread asks of its surroundings.
pub trait Host<K: Kernel> {
    /// The thread's own id.
    fn own_tid(&self) -> u32;
    /// The CPU time that the thread has used.
    fn cpu_time(&self) -> u64;
    /// The account that all runs share.
    fn budget(&self) -> &SweepBudget;
    /// Locks the run's tracker. `work` must not sleep.
    fn with_tracker<R>(&self, work: impl FnOnce(&mut Tracker<K>) -> R) -> R;
    /// Sleeps until a timer or the run's owner asks for the thread, or for `ns` at most.
    fn await_call(&self, ns: u64);
    /// Sleeps.
    fn pause(&self, ns: u64);
    /// Stops the run's timers, and waits for any that is firing.
    fn stop_timers(&self);
    /// Tells the reader that there are records.
    fn notify_reader(&self);
}
