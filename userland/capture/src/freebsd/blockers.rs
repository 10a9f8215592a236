//! Completes a wait with the owners that the kernel's record only points to.

use super::{
    lookups::{Lookups, OpenFile},
    processes::{Identity, Processes},
};
use crate::{Blocker, Owner, Resource, Wait, WaitState};
use rustc_hash::FxHashMap;
use sample_abi::{self as abi, Record, SectionKind, WaitFlags, until_nul};

/// The most owners that one wait lists. A pipe can be open in thousands of processes.
const MAX_OWNERS: usize = 64;

fn text(name: &[u8]) -> Option<String> {
    let name = until_nul(name);
    (!name.is_empty()).then(|| String::from_utf8_lossy(name).into_owned())
}

pub struct Owners<'a> {
    pub processes: &'a Processes,
    /// The process of each thread that has been seen.
    pub threads: &'a FxHashMap<u32, Identity>,
    pub lookups: &'a mut dyn Lookups,
    /// Whether the run sees the children of the processes that it samples.
    pub sees_children: bool,
}

impl Owners<'_> {
    pub fn wait(&mut self, waiting: &abi::Waiting, record: &Record<'_>) -> Wait {
        let wait = &waiting.wait;
        Wait {
            state: match wait.state {
                abi::WaitState::RUNNABLE => WaitState::Runnable,
                abi::WaitState::BLOCKED => WaitState::Blocked,
                abi::WaitState::STOPPED => WaitState::Stopped,
                abi::WaitState::IDLE => WaitState::Idle,
                _ => WaitState::Sleeping,
            },
            message: text(&wait.message).unwrap_or_default(),
            channel: wait.channel,
            interruptible: wait.flags.contains(WaitFlags::INTERRUPTIBLE),
            syscall: text(&wait.syscall),
            mount: record.section(SectionKind::MOUNT).and_then(text),
            blocker: self.blocker(&waiting.thread, wait),
            ..Wait::default()
        }
    }

    fn blocker(&mut self, thread: &abi::Thread, wait: &abi::Wait) -> Option<Blocker> {
        let in_kernel = || {
            let name = text(&wait.owner_name).unwrap_or_default();
            let owner = Owner { pid: wait.owner_pid, tid: Some(wait.owner_tid), name };
            Vec::from_iter((wait.owner_tid != 0).then_some(owner))
        };
        let (resource, owners) = match wait.resource {
            abi::Resource::MUTEX => (Resource::Mutex, in_kernel()),
            abi::Resource::RWLOCK => (Resource::RwLock, in_kernel()),
            abi::Resource::SX => (Resource::Sx, in_kernel()),
            abi::Resource::LOCKMGR => (Resource::Lockmgr, in_kernel()),
            abi::Resource::PTHREAD_MUTEX => {
                (Resource::PthreadMutex, Vec::from_iter(self.thread(wait.owner_tid)))
            }
            abi::Resource::USER_WORD => {
                let joined = self.thread(wait.owner_tid).filter(|owner| owner.pid == thread.pid);
                (Resource::Join, vec![joined.filter(|_| wait.owner_tid != thread.tid)?])
            }
            abi::Resource::CHILD => (Resource::Child, self.children(thread, wait.owner_pid)),
            abi::Resource::PIPE_DATA | abi::Resource::PIPE_ROOM => {
                let pids = other_ends(self.lookups.open_files(thread.time), thread.pid, wait);
                (Resource::Pipe, self.named(pids, thread.time))
            }
            abi::Resource::FILE_LOCK => {
                let pids = self.lock_holders(thread, wait);
                (Resource::FileLock, self.named(pids, thread.time))
            }
            _ => return None,
        };
        Some(Blocker { resource, address: wait.lock, owners })
    }

    /// A program's memory can hold any number, so only a thread that has been seen counts.
    fn thread(&self, tid: u32) -> Option<Owner> {
        let process = self.processes.current(*self.threads.get(&tid)?)?;
        Some(Owner {
            pid: process.pid,
            tid: Some(tid),
            name: text(&process.name).unwrap_or_default(),
        })
    }

    fn children(&mut self, parent: &abi::Thread, only: u32) -> Vec<Owner> {
        let wanted =
            |pid: u32, its_parent: u32| its_parent == parent.pid && (only == 0 || pid == only);
        let owner =
            |pid, name: &[u8]| Owner { pid, tid: None, name: text(name).unwrap_or_default() };
        let mut children = Vec::new();
        if self.sees_children {
            let seen = self.processes.living(parent.time).filter(|it| wanted(it.pid, it.parent));
            children.extend(seen.map(|child| owner(child.pid, &child.name)));
        } else {
            let listed =
                self.lookups.processes(parent.time).iter().filter(|it| wanted(it.pid, it.parent));
            children.extend(listed.map(|child| owner(child.pid, &child.name)));
        }
        children.sort_by_key(|child| child.pid);
        children.truncate(MAX_OWNERS);
        children
    }

    fn lock_holders(&mut self, thread: &abi::Thread, wait: &abi::Wait) -> Vec<u32> {
        let [descriptor, first, last] = wait.detail;
        let mut locks = self.lookups.locks(thread.pid, descriptor as u32);
        locks.retain(|lock| {
            lock.pid != thread.pid && *lock.bytes.start() <= last && first <= *lock.bytes.end()
        });
        if locks.iter().any(|lock| lock.exclusive) {
            // Whether shared locks are in the way too depends on what the thread asked for.
            locks.retain(|lock| lock.exclusive);
        }
        if locks.is_empty() {
            return flock_holders(
                self.lookups.open_files(thread.time),
                thread.pid,
                descriptor as u32,
            );
        }
        locks.iter().map(|lock| lock.pid).collect()
    }

    fn named(&mut self, mut pids: Vec<u32>, since: u64) -> Vec<Owner> {
        if pids.is_empty() {
            return Vec::new();
        }
        pids.sort_unstable();
        pids.dedup();
        let listed = self.lookups.processes(since);
        let name = |pid| listed.iter().find(|it| it.pid == pid).and_then(|it| text(&it.name));
        let owner = |pid| Owner { pid, tid: None, name: name(pid).unwrap_or_default() };
        pids.into_iter().take(MAX_OWNERS).map(owner).collect()
    }
}

/// The processes that can end a wait on a pipe. The channel is the end that is read from, and the
/// other end is its neighbour in memory. A FIFO has one end for both.
fn other_ends(files: &[OpenFile], waiter: u32, wait: &abi::Wait) -> Vec<u32> {
    let [size, ..] = wait.detail;
    let reads = |file: &OpenFile| file.pipe == wait.lock && file.can_read;
    let writes = |file: &OpenFile| match file.vnode {
        0 => file.pipe != 0 && file.pipe.abs_diff(wait.lock) == size,
        _ => file.pipe == wait.lock && file.can_write,
    };
    let is_reader = wait.resource == abi::Resource::PIPE_DATA;
    let is_own = |file: &OpenFile| if is_reader { reads(file) } else { writes(file) };
    let is_other = |file: &&OpenFile| if is_reader { writes(file) } else { reads(file) };
    // Otherwise the pipe has been closed since, and its address can be another's.
    let still_open = files.iter().any(|file| file.pid == waiter && is_own(file));
    files.iter().filter(|_| still_open).filter(is_other).map(|file| file.pid).collect()
}

/// The kernel keeps no pid for flock(2), and marks a file that waits just as one that holds.
/// So the holder is known only when there is one other such file.
fn flock_holders(files: &[OpenFile], waiter: u32, descriptor: u32) -> Vec<u32> {
    let own = files.iter().find(|file| (file.pid, file.descriptor) == (waiter, descriptor));
    let Some(own) = own else { return Vec::new() };
    let others =
        files.iter().filter(|it| it.asked_flock && it.vnode == own.vnode && it.file != own.file);
    let others: Vec<_> = others.collect();
    let is_one = others.windows(2).all(|pair| pair[0].file == pair[1].file);
    others.iter().filter(|_| is_one).map(|file| file.pid).collect()
}
