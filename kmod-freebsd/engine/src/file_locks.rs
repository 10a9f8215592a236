//! Finds who is in the way of a thread that waits for a file lock, in the kernel's own lists.
//! These are those of the lowest vnode, so all mounts of a file give the same answer.

use crate::{
    Kernel, Listing,
    peek::{member, pointer},
    schedule::scatter,
};
use sample_abi::LockHolder;

/// The most granted locks of one file that are looked at, and the most holders that are named.
const MAX_LOCKS: usize = 1024;
pub(crate) const MAX_HOLDERS: usize = 64;

/// The descriptors that one round may look at for the holders of flock(2) locks: in all, and in one
/// process, whose lock is held meanwhile. Locking a process costs as much as the third number.
const DESCRIPTORS_IN_A_ROUND: u32 = 1 << 17;
const DESCRIPTORS_OF_A_PROCESS: u32 = 4096;
const LOCKING: u32 = 32;

/// The shim asserts these.
const F_WRLCK: i16 = 3;
const F_FLOCK: i32 = 0x20;
const F_REMOTE: i32 = 0x80;

/// A `struct lockf_entry`.
#[derive(Clone, Copy)]
pub(crate) struct FileLock {
    pub vnode: u64,
    pub first: u64,
    pub last: u64,
    owner: u64,
    exclusive: bool,
}

impl FileLock {
    pub fn read(kernel: &impl Kernel, entry: u64) -> Option<Self> {
        let at = kernel.offsets();
        Some(Self {
            vnode: pointer(kernel, entry, at.lf_vnode)?,
            first: member(kernel, entry, at.lf_start)?,
            last: member(kernel, entry, at.lf_end)?,
            owner: pointer(kernel, entry, at.lf_owner)?,
            exclusive: member::<i16>(kernel, entry, at.lf_type)? == F_WRLCK,
        })
    }

    fn is_in_the_way_of(&self, wanted: &Self) -> bool {
        self.owner != wanted.owner
            && (self.exclusive || wanted.exclusive)
            && self.first <= wanted.last
            && wanted.first <= self.last
    }

    /// Gives `found` each holder of a lock in this one's way, and returns a digest of them.
    /// `None` if the list changed under the walk, as far as that shows.
    pub fn holders(&self, kernel: &impl Kernel, mut found: impl FnMut(LockHolder)) -> Option<u64> {
        let at = kernel.offsets();
        let mut next = member(kernel, pointer(kernel, self.vnode, at.v_lockf)?, at.ls_active)?;
        let (mut digest, mut count) = (0, 0);
        for _ in 0..MAX_LOCKS {
            if next == 0 || count == MAX_HOLDERS {
                break;
            }
            let granted = Self::read(kernel, next).filter(|lock| lock.vnode == self.vnode)?;
            // The list is sorted by first byte.
            if granted.first > self.last {
                break;
            }
            if granted.is_in_the_way_of(self) {
                let holder = granted.holder(kernel)?;
                digest = scatter(digest ^ holder.file ^ u64::from(holder.pid));
                count += 1;
                found(holder);
            }
            next = member(kernel, next, at.lf_link)?;
        }
        Some(digest)
    }

    /// The owner's structure is in no header, so each kind is checked against a second field.
    fn holder(&self, kernel: &impl Kernel) -> Option<LockHolder> {
        let at = kernel.offsets();
        let flags: i32 = member(kernel, self.owner, at.lo_flags)?;
        let id = member(kernel, self.owner, at.lo_id)?;
        let pid = member(kernel, self.owner, at.lo_pid)?;
        let nobody = LockHolder { file: 0, pid: 0, reserved: 0 };
        if flags & F_REMOTE != 0 {
            // Its pid is one on another machine.
            Some(nobody)
        } else if flags & F_FLOCK != 0 {
            (pid == u32::MAX).then_some(LockHolder { file: id, ..nobody })
        } else {
            (member(kernel, id, at.p_pid) == Some(pid)).then_some(LockHolder { pid, ..nobody })
        }
    }
}

/// A flock(2) lock belongs to an open file, whose address soon passes to another. So the processes
/// that share it are sought while the lock is still held.
pub(crate) struct Sharers<'a, K: Kernel> {
    processes: &'a [Listing<K::Process>],
    descriptors_left: u32,
}

impl<'a, K: Kernel> Sharers<'a, K> {
    pub fn new(processes: &'a [Listing<K::Process>]) -> Self {
        Self { processes, descriptors_left: DESCRIPTORS_IN_A_ROUND }
    }

    /// Gives `found` the holder once for each process that has its open file, or else as it is.
    pub fn of(&mut self, kernel: &K, holder: LockHolder, mut found: impl FnMut(LockHolder)) {
        let mut is_named = false;
        for &Listing { process, pid } in self.processes {
            let mut count = self.descriptors_left.min(DESCRIPTORS_OF_A_PROCESS);
            let Some(process) = process.filter(|_| holder.file != 0 && count != 0) else { break };
            if kernel.has_file(process, pid, holder.file, &mut count) {
                is_named = true;
                found(LockHolder { pid, ..holder });
            }
            self.descriptors_left =
                self.descriptors_left.saturating_sub(count.saturating_add(LOCKING));
        }
        if !is_named {
            found(holder);
        }
    }
}
