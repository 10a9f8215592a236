//! Completes a wait with the owners that the kernel's record only points to.

use super::{
    descriptors::{describe, descriptors_of, other_end, own_end},
    files::Files,
    lookups::{Identity, Lookups, OpenFiles, Opened},
    peek::is_still_waiting,
    processes::Processes,
    zfs,
};
use crate::{
    Blocker, Descriptor, DescriptorKind, MAX_DESCRIPTORS, Owner, Resource, Wait, WaitState,
};
use rustc_hash::FxHashMap;
use sample_abi::{self as abi, Record, SectionKind, WaitFlags, until_nul};
use zerocopy::FromBytes;

/// The most owners that one wait lists. A pipe can be open in thousands of processes.
const MAX_OWNERS: usize = 64;
/// How old a table of open files may be, if it has the waiter's own end.
const MAX_TABLE_AGE_NS: u64 = 2_000_000_000;

fn text(name: &[u8]) -> Option<String> {
    let name = until_nul(name);
    (!name.is_empty()).then(|| String::from_utf8_lossy(name).into_owned())
}

pub struct Owners<'a> {
    pub processes: &'a Processes,
    pub files: &'a Files,
    /// The process of each thread that has been seen.
    pub threads: &'a FxHashMap<u32, Identity>,
    pub lookups: &'a mut dyn Lookups,
    /// Whether the run sees the children of the processes that it samples.
    pub sees_children: bool,
}

impl Owners<'_> {
    /// Also gives whether another look can find another cause while the wait lasts.
    pub fn wait(&mut self, waiting: &abi::Waiting, record: &Record<'_>) -> (Wait, bool) {
        let wait = &waiting.wait;
        let mut known = Wait {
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
            device: record.section(SectionKind::DEVICE).and_then(text),
            blocker: self.blocker(waiting, record),
            ..Wait::default()
        };
        self.add_descriptors(waiting, record, &mut known);
        if wait.resource == abi::Resource::SYSV_SEMAPHORE {
            known.lock_name = Some(format!("semid {}", wait.detail[0]));
        }
        let is_in_zfs = known.blocker.is_none() && zfs::explain(self.lookups, waiting, &mut known);
        (known, is_in_zfs || lock_holders(record).any(|holder| holder.file != 0))
    }

    fn add_descriptors(&mut self, waiting: &abi::Waiting, record: &Record<'_>, wait: &mut Wait) {
        if waiting.wait.descriptors == 0 {
            return;
        }
        let mut all =
            Vec::from_iter(descriptors_of(record).map(|it| (describe(&it, self.files), it)));
        all.sort_by_key(|(descriptor, _)| descriptor.rank());
        all.truncate(MAX_DESCRIPTORS);
        wait.more_descriptors = waiting.wait.descriptors.saturating_sub(all.len() as u32);
        for (descriptor, raw) in all {
            let peers = match &wait.blocker {
                Some(blocker) if blocker.resource == Resource::Pipe => blocker.owners.clone(),
                _ => self.peers(&raw, &waiting.thread),
            };
            let is_connection = own_end(&raw).is_some() && descriptor.kind != DescriptorKind::Pipe;
            if is_connection && waiting.wait.resource == abi::Resource::NONE {
                let owners = peers.clone();
                wait.blocker = Some(Blocker { resource: Resource::Socket, address: 0, owners });
            }
            wait.descriptors.push(Descriptor { peers, ..descriptor });
        }
    }

    fn peers(&mut self, raw: &abi::Descriptor, thread: &abi::Thread) -> Vec<Owner> {
        let Some(own) = own_end(raw) else { return Vec::new() };
        let is_listed = |files: &OpenFiles| files.pids(own).binary_search(&thread.pid).is_ok();
        let recent = thread.time.saturating_sub(MAX_TABLE_AGE_NS);
        let since = if is_listed(self.lookups.open_files(recent).0) { recent } else { thread.time };
        let (files, _) = self.lookups.open_files(since);
        let pids = other_end(raw, files, is_listed(files)).iter().take(MAX_OWNERS).copied();
        let pids = pids.collect();
        self.named(pids, since)
    }

    fn blocker(&mut self, waiting: &abi::Waiting, record: &Record<'_>) -> Option<Blocker> {
        let abi::Waiting { thread, wait, .. } = waiting;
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
            abi::Resource::PTHREAD_RWLOCK => {
                let writer = self.thread(wait.owner_tid);
                (Resource::PthreadRwLock, Vec::from_iter(writer))
            }
            abi::Resource::SEMAPHORE | abi::Resource::SYSV_SEMAPHORE => {
                (Resource::Semaphore, Vec::new())
            }
            abi::Resource::USER_WORD => {
                let joined = self.thread(wait.owner_tid).filter(|owner| owner.pid == thread.pid);
                (Resource::Join, vec![joined.filter(|_| wait.owner_tid != thread.tid)?])
            }
            abi::Resource::CHILD => (Resource::Child, self.children(thread, wait.owner_pid)),
            abi::Resource::PIPE_DATA | abi::Resource::PIPE_ROOM => {
                let pids = other_ends(self.lookups.open_files(thread.time).0, thread.pid, wait);
                (Resource::Pipe, self.named(pids, thread.time))
            }
            abi::Resource::FILE_LOCK => {
                let pids = self.holding_processes(waiting, record);
                (Resource::FileLock, self.named(pids, thread.time))
            }
            abi::Resource::IO | abi::Resource::NFS => (Resource::Io, Vec::new()),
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
        let owner =
            |pid, name: &[u8]| Owner { pid, tid: None, name: text(name).unwrap_or_default() };
        if self.sees_children {
            let pids = if only == 0 { 0..=u32::MAX } else { only..=only };
            let origin_ns = self.lookups.origin_ns();
            let seen = self.processes.children(parent.pid, pids, parent.time, origin_ns);
            return seen.take(MAX_OWNERS).map(|child| owner(child.pid, &child.name)).collect();
        }
        let listed = self.lookups.processes(parent.time);
        let pids = if only == 0 { listed.children(parent.pid) } else { &[only] };
        let children = pids.iter().filter_map(|&pid| listed.get(pid));
        let children = children.filter(|child| child.parent == parent.pid).take(MAX_OWNERS);
        children.map(|child| owner(child.pid, &child.name)).collect()
    }

    /// All of the holders of a file lock, or none.
    fn holding_processes(&mut self, waiting: &abi::Waiting, record: &Record<'_>) -> Vec<u32> {
        let is_first_look =
            record.fixed::<abi::Waiting>().is_ok_and(|it| it.thread.time == waiting.thread.time);
        let mut pids = Vec::new();
        for holder in lock_holders(record) {
            // An open file can pass to other processes while the wait lasts.
            if holder.pid != 0 && (holder.file == 0 || is_first_look) {
                pids.push(holder.pid);
                continue;
            }
            // An open file's address soon passes to another, so the table must be of this wait.
            let (files, is_new) = self.lookups.open_files(waiting.thread.time);
            let sharers = files.pids(Opened::Flocked(holder.file));
            pids.extend(sharers.iter().take(MAX_OWNERS));
            if !is_new || sharers.is_empty() || !is_still_waiting(self.lookups, &waiting.wait) {
                return Vec::new();
            }
        }
        pids
    }

    fn named(&mut self, mut pids: Vec<u32>, since: u64) -> Vec<Owner> {
        pids.sort_unstable();
        pids.dedup();
        // The kernel's list takes a look at every thread, so it is asked only for strangers.
        let owner = |pid| {
            let known = self.processes.living(pid).map(|it| &it.name);
            let name = known.or_else(|| Some(&self.lookups.processes(since).get(pid)?.name));
            Owner { pid, tid: None, name: name.and_then(|name| text(name)).unwrap_or_default() }
        };
        pids.into_iter().take(MAX_OWNERS).map(owner).collect()
    }
}

fn lock_holders(record: &Record<'_>) -> impl Iterator<Item = abi::LockHolder> {
    let section = record.section(SectionKind::LOCK_HOLDERS).unwrap_or_default();
    let entries = section.chunks_exact(size_of::<abi::LockHolder>());
    entries.filter_map(|bytes| abi::LockHolder::read_from_bytes(bytes).ok())
}

/// The processes that can end a wait on a pipe. The channel is the end that is read from, and the
/// other end is its neighbour in memory.
fn other_ends(files: &OpenFiles, waiter: u32, wait: &abi::Wait) -> Vec<u32> {
    let ([size, ..], end) = (wait.detail, wait.lock);
    let readers = &[Opened::PipeEnd(end), Opened::FifoReader(end)][..];
    let [below, above] = [end.wrapping_sub(size), end.wrapping_add(size)].map(Opened::PipeEnd);
    let writers = &[below, above, Opened::FifoWriter(end)][..];
    let is_reader = wait.resource == abi::Resource::PIPE_DATA;
    let (own, other) = if is_reader { (readers, writers) } else { (writers, readers) };
    // Otherwise the pipe has been closed since, and its address can be another's.
    if !own.iter().any(|&end| files.pids(end).binary_search(&waiter).is_ok()) {
        return Vec::new();
    }
    other.iter().flat_map(|&end| files.pids(end).iter().take(MAX_OWNERS)).copied().collect()
}
