//! What the decoder asks of the system, beyond the records.

use crate::Waker;
use rustc_hash::FxHashMap;
use sample_abi::{FileFlags, NameFile};
use std::rc::Rc;

/// A pid, and when its process was born.
pub type Identity = (u32, u64);

/// What a descriptor gives a process a share in. Each is told by an address in the kernel, or by a
/// digest of its addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Opened {
    /// One end of a pipe.
    PipeEnd(u64),
    /// A FIFO has one end, which is opened for reading or for writing.
    FifoReader(u64),
    FifoWriter(u64),
    /// An open file on which flock(2) has been called.
    Flocked(u64),
    LocalSocket(u64),
    /// One end of a connection over IP.
    Connection(u64),
    /// A server's socket, and one of the connections that it has accepted.
    Listener(u64),
    Accepted(u64),
}

/// Who has what open.
#[derive(Default)]
pub struct OpenFiles {
    pids: FxHashMap<Opened, Vec<u32>>,
}

impl OpenFiles {
    /// The processes that have it, by pid.
    pub fn pids(&self, opened: Opened) -> &[u32] {
        self.pids.get(&opened).map_or(&[], Vec::as_slice)
    }
}

impl FromIterator<(Opened, u32)> for OpenFiles {
    fn from_iter<T: IntoIterator<Item = (Opened, u32)>>(descriptors: T) -> Self {
        let mut pids = FxHashMap::<_, Vec<_>>::default();
        descriptors.into_iter().for_each(|(opened, pid)| pids.entry(opened).or_default().push(pid));
        for sharers in pids.values_mut() {
            sharers.sort_unstable();
            sharers.dedup();
        }
        Self { pids }
    }
}

/// A process that exists now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relative {
    pub pid: u32,
    pub parent: u32,
    pub name: Vec<u8>,
}

/// The processes that exist now.
#[derive(Default)]
pub struct Relatives {
    by_pid: FxHashMap<u32, Relative>,
    children: FxHashMap<u32, Vec<u32>>,
}

impl Relatives {
    pub fn get(&self, pid: u32) -> Option<&Relative> {
        self.by_pid.get(&pid)
    }

    pub fn children(&self, parent: u32) -> &[u32] {
        self.children.get(&parent).map_or(&[], Vec::as_slice)
    }
}

impl FromIterator<Relative> for Relatives {
    fn from_iter<T: IntoIterator<Item = Relative>>(processes: T) -> Self {
        let mut all = Self::default();
        for process in processes {
            all.children.entry(process.parent).or_default().push(process.pid);
            all.by_pid.insert(process.pid, process);
        }
        all.children.values_mut().for_each(|children| children.sort_unstable());
        all
    }
}

/// What is wanted of a part of the kernel, which may be a module or built in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct KernelPart {
    pub module: &'static str,
    pub structures: &'static [&'static str],
    pub variables: &'static [&'static str],
}

/// The offset of each `structure.member` of a [`KernelPart`], and the address of each variable.
pub type Definitions = FxHashMap<String, u64>;

/// Each of these gives up at a deadline, with what it has. `since` is a time in the run:
/// an answer should be no older.
pub trait Lookups {
    /// What is `wanted` of some files, and the time in the run when they were found.
    fn name_files(&mut self, numbers: &[u64], wanted: FileFlags) -> (Vec<NameFile>, u64);
    /// Also gives whether the answer is as new as was asked.
    fn open_files(&mut self, since: u64) -> (&OpenFiles, bool);
    fn processes(&mut self, since: u64) -> &Relatives;
    fn definitions(&mut self, part: KernelPart) -> Rc<Definitions>;
    /// Fills `out` from the kernel's memory as it is now.
    fn read_kernel(&self, address: u64, out: &mut [u8]) -> Option<()>;
    /// The kernel's uptime when the run began.
    fn origin_ns(&self) -> u64;

    /// Fills `out`, which lies within one page, from a process's memory as it is now.
    fn read_process(&self, _process: Identity, _address: u64, _out: &mut [u8]) -> Option<()> {
        None
    }

    /// Samples a process too, if the run does that. Gives whether it was not sampled before.
    fn follow(&mut self, _pid: u32) -> bool {
        false
    }

    /// What ended the wait that a thread began with this count of switches.
    fn waker(&mut self, _tid: u32, _switches: u32) -> Option<Waker> {
        None
    }
}
