//! Which of its descriptors a thread waits on: the one that its system call names, or the members
//! of a set. No payload is read.

use crate::{
    Host, Kernel, OpenFile, ParkedView,
    causes::call_name,
    peek::{member, pointer},
    sockets::read_socket,
    user_memory::UserMemory,
    writer::put_at,
};
use sample_abi::{
    Descriptor, DescriptorFlags, FileType, MAX_DESCRIPTORS, Resource, WaitState, until_nul,
};
use zerocopy::FromZeros;

/// How many entries of a set are looked at.
const MAX_ENTRIES: u64 = 1024;
/// A descriptor has an event for reading and one for writing, and seldom more.
const MAX_EVENTS: usize = 4;
/// The shim asserts these.
const POLLOUT: u64 = 4;
const EVFILT_READ: i16 = -1;
const EVFILT_WRITE: i16 = -2;
const KN_DISABLED: u32 = 4;

/// Writes the descriptors of one wait.
pub(crate) struct Descriptors<'a, K: Kernel, H> {
    pub kernel: &'a K,
    pub host: &'a H,
    pub process: K::Process,
    pub out: &'a mut [u8],
    /// How many there are, and how many bytes the first of them take.
    pub count: u32,
    pub bytes: usize,
    /// The vnode of the last one, or 0.
    pub vnode: u64,
}

impl<K: Kernel, H: Host<K>> Descriptors<'_, K, H> {
    /// `locked` is the held vnode whose lock the thread waits for.
    pub fn add_all(&mut self, parked: &ParkedView, locked: Option<K::File>) {
        let wait = &parked.wait;
        let [first, ..] = parked.arguments;
        if locked.is_some() {
            let file = OpenFile { vnode: locked, object: 0, kind: FileType::VNODE };
            return self.write(file, u32::MAX, false);
        }
        if !matches!(wait.state, WaitState::SLEEPING | WaitState::BLOCKED) {
            return;
        }
        let call = call_name(&wait.syscall);
        match (wait.resource, until_nul(&wait.message)) {
            (Resource::POLL_SET, b"kqread") => self.add_queue(first as u32),
            (Resource::POLL_SET, _) if call.ends_with(b"poll") => self.add_polled(parked),
            (Resource::POLL_SET, _) => self.add_selected(parked),
            _ => is_for_writing(call).map(|writes| self.add(first as u32, writes)),
        };
    }

    fn add(&mut self, number: u32, for_writing: bool) {
        if self.bytes >= MAX_DESCRIPTORS * size_of::<Descriptor>() {
            self.count += 1;
        } else if let Some(file) = self.kernel.open_file(self.process, number) {
            self.write(file, number, for_writing);
        }
    }

    /// This ends the file's hold.
    fn write(&mut self, file: OpenFile<K::File>, number: u32, for_writing: bool) {
        let OpenFile { vnode, object, kind } = file;
        let mut descriptor = Descriptor { object, number, kind, ..Descriptor::new_zeroed() };
        if let Some(vnode) = vnode {
            descriptor.file = self.host.with_tracker(|tracker| tracker.number(self.kernel, vnode));
            self.kernel.release(vnode);
        } else if kind == FileType::SOCKET {
            descriptor = read_socket(self.kernel, descriptor).unwrap_or(descriptor);
        } else if kind == FileType::PIPE {
            let peer = pointer(self.kernel, object, self.kernel.offsets().pipe_peer);
            descriptor.peer = peer.unwrap_or(0);
        }
        descriptor.flags.set(DescriptorFlags::FOR_WRITING, for_writing);
        self.vnode = vnode.filter(|_| kind == FileType::VNODE).map_or(0, Into::into);
        self.bytes += put_at(self.out, self.bytes, &descriptor);
        self.count += 1;
    }

    /// poll(2) takes an array of a descriptor, the events wanted and the events found.
    fn add_polled(&mut self, parked: &ParkedView) -> Option<()> {
        let [array, entries, _] = parked.arguments;
        for index in 0..u64::from(entries as u32).min(MAX_ENTRIES) {
            let entry =
                UserMemory::of(self.kernel, &parked.thread).read(array.wrapping_add(8 * index))?;
            let entry = u64::from_ne_bytes(entry);
            if entry as i32 >= 0 {
                self.add(entry as u32, entry >> 32 & POLLOUT != 0);
            }
        }
        Some(())
    }

    /// select(2) takes a bit for each descriptor to read, and one for each to write.
    fn add_selected(&mut self, parked: &ParkedView) -> Option<()> {
        let [limit, readers, writers] = parked.arguments;
        let limit = u64::from(limit as u32).min(MAX_ENTRIES);
        for (set, for_writing) in [(readers, false), (writers, true)] {
            for first in (0..limit).step_by(32).filter(|_| set != 0) {
                let bits = UserMemory::of(self.kernel, &parked.thread)
                    .read(set.wrapping_add(first / 8))?;
                let is_set = |&number: &u64| u32::from_ne_bytes(bits) >> (number - first) & 1 != 0;
                for number in (first..limit.min(first + 32)).filter(is_set) {
                    self.add(number as u32, for_writing);
                }
            }
        }
        Some(())
    }

    /// A kqueue has a list of events for each descriptor.
    fn add_queue(&mut self, queue: u32) -> Option<()> {
        let (kernel, at) = (self.kernel, self.kernel.offsets());
        let file = kernel.open_file(self.process, queue)?;
        file.vnode.into_iter().for_each(|vnode| kernel.release(vnode));
        let queue = (file.kind == FileType::KQUEUE).then_some(file.object)?;
        let lists = pointer(kernel, queue, at.kq_knlist)?;
        let count = u64::from(member::<u32>(kernel, queue, at.kq_knlistsize)?).min(MAX_ENTRIES);
        for first in (0..count).step_by(32) {
            let heads: [u64; 32] = member(kernel, lists, 8 * first)?;
            for (number, head) in (first..count).zip(heads).filter(|&(_, head)| head != 0) {
                let (reads, writes) = awaited_events(kernel, queue, head);
                if reads || writes {
                    self.add(number as u32, !reads);
                }
            }
        }
        Some(())
    }
}

/// Whether a list of a queue's events has one that is enabled for reading, and one for writing.
fn awaited_events(kernel: &impl Kernel, queue: u64, head: u64) -> (bool, bool) {
    let at = kernel.offsets();
    let events = core::iter::successors(Some(head), |&event| pointer(kernel, event, at.kn_link));
    let (mut reads, mut writes) = (false, false);
    for event in events.take(MAX_EVENTS) {
        let status = member::<u32>(kernel, event, at.kn_status);
        if pointer(kernel, event, at.kn_kq) == Some(queue)
            && status.is_some_and(|status| status & KN_DISABLED == 0)
        {
            let filter = member(kernel, event, at.event_filter);
            reads |= filter == Some(EVFILT_READ);
            writes |= filter == Some(EVFILT_WRITE);
        }
    }
    (reads, writes)
}

/// `None` unless the call's first argument is a descriptor that it can wait on.
fn is_for_writing(call: &[u8]) -> Option<bool> {
    match call {
        b"read" | b"readv" | b"pread" | b"preadv" | b"recvfrom" | b"recvmsg" | b"accept"
        | b"accept4" | b"getdirentries" | b"flock" | b"fcntl" => Some(false),
        b"write" | b"writev" | b"pwrite" | b"pwritev" | b"sendto" | b"sendmsg" | b"connect"
        | b"fsync" | b"fdatasync" | b"ftruncate" | b"posix_fallocate" => Some(true),
        _ => None,
    }
}
