//! Opens and ends the waits of threads that have changed, and keeps their count exact.

use crate::{
    Host, Kernel, ParkedView, Run, ThreadMark,
    causes::{WaitDetail, classify, of_open_file},
    descriptors::Descriptors,
    file_locks::{MAX_HOLDERS, Sharers},
    peek::copy_text,
    stacks::{Stacks, stacks_room},
    user_memory::UserMemory,
    writer::{Writer, put_at, section_room, write_plain},
};
use core::sync::atomic::Ordering::Relaxed;
use sample_abi::{
    Descriptor, LockHolder, MAX_DESCRIPTORS, PATH_BYTES, RecordKind, Resource, SectionKind, Thread,
    WaitEnded, WaitFlags, Waiting,
};
use sample_arch::Registers;
use zerocopy::FromZeros;

/// No mark has this stamp, so a thread that has it is looked at in every round.
pub(crate) const NO_STAMP: u64 = u64::MAX;
/// How often to try for a thread that keeps waking, or whose process is busy.
const ATTEMPTS: usize = 3;
/// The sweep waits for a reader that is making room, for this many pauses in a round.
const PATIENCE: u32 = 2000;
const PAUSE_NS: u64 = 1_000_000;
/// The bits of a pthread mutex's word that are its owner's id.
const OWNER_BITS: u32 = 0x3fff_ffff;
/// The shim asserts these.
const URWLOCK_WRITE_OWNER: u32 = 1 << 31;
const URWLOCK_BYTES: u64 = 32;
/// The [`Watched::owner`] of a file lock whose list changed while it was read.
const TORN: u32 = u32::MAX;
const HOLDERS_BYTES: usize = MAX_HOLDERS * size_of::<LockHolder>();
/// The room for a wait's mount, device, holders and descriptors.
const SUBJECT_ROOM: usize = 2 * section_room(PATH_BYTES)
    + section_room(HOLDERS_BYTES)
    + section_room(MAX_DESCRIPTORS * size_of::<Descriptor>());

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    None,
    /// The reader counts it from this round on.
    Open(u64),
    /// It ended before this round, but the ring had no room to say so.
    Ended(u64),
}

/// Where a thread was at the deadlines of the timers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ran {
    No,
    /// It was on a CPU at this round's deadline, so the timer has counted it.
    ThisRound,
    /// It has been on a CPU in a later round, so its wait is too new for this one.
    Later,
}

/// What the sweep remembers of a thread.
pub(crate) struct Watched<K: Kernel + ?Sized> {
    pub stamp: u64,
    /// Its count of switches when its wait was opened.
    pub switches: u32,
    /// For a wait whose owner can change, what tells this owner from the next.
    pub owner: Option<u32>,
    pub handles: Option<(K::Process, K::Thread)>,
    pub wait: Wait,
    pub ran: Ran,
    /// Whether its process has been looked at since its wait was opened.
    pub is_quiet: bool,
}

impl<K: Kernel + ?Sized> Clone for Watched<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K: Kernel + ?Sized> Copy for Watched<K> {}

impl<K: Kernel + ?Sized> Default for Watched<K> {
    fn default() -> Self {
        Self {
            stamp: NO_STAMP,
            switches: 0,
            owner: None,
            handles: None,
            wait: Wait::None,
            ran: Ran::No,
            is_quiet: false,
        }
    }
}

/// Thread samples: one for each waiting thread in each round.
#[derive(Default)]
pub(crate) struct Ledger {
    ended: u64,
    open: u64,
    sum_of_first_rounds: u64,
    pub dropped: u64,
    /// Waits whose end the reader has not been told.
    pub untold: u64,
    /// Open waits whose owner can change.
    pub owned: u64,
    /// Where the reader was when the sweep last gave up on it.
    reader_stalled_at: Option<u64>,
}

impl Ledger {
    pub fn kept(&self, rounds: u64) -> u64 {
        let open = self.open.wrapping_mul(rounds).wrapping_sub(self.sum_of_first_rounds);
        self.ended.wrapping_add(open)
    }
}

/// The work of one round on the threads that changed.
pub(crate) struct Round<'a, K: Kernel, H> {
    pub kernel: &'a K,
    pub host: &'a H,
    pub run: &'a Run<K::Heap>,
    pub ledger: &'a mut Ledger,
    pub number: u64,
    /// The first round that has not been swept: this one, unless some were missed.
    pub unswept: u64,
    pub pauses: u32,
    pub sharers: Sharers<'a, K>,
}

impl<K: Kernel, H: Host<K>> Round<'_, K, H> {
    /// Brings a thread's wait up to date. A thread that is gone is left without handles.
    pub fn settle(&mut self, tid: u32, thread: &mut Watched<K>) {
        let ran = core::mem::replace(&mut thread.ran, Ran::No);
        let mark = thread.handles.map(|(_, handle)| self.kernel.peek(handle));
        let mark = mark.filter(|mark| mark.tid == tid && mark.state != ThreadMark::INACTIVE);
        let same_wait = mark.is_some_and(|mark| mark.switches == thread.switches)
            && matches!(thread.wait, Wait::Open(_));
        let running = mark.is_some_and(|mark| mark.state == ThreadMark::RUNNING);
        // It got its CPU after the deadline, so it was still waiting then.
        let just_woke =
            same_wait && running && ran != Ran::ThisRound && self.unswept == self.number;
        let end = match () {
            () if just_woke => self.number + 1,
            () if same_wait && !running => self.number,
            () => self.unswept,
        };
        self.end_wait(tid, thread, end);
        if mark.is_none() {
            thread.handles = None;
        } else if ran != Ran::ThisRound && !just_woke {
            let can_open = ran == Ran::No && !running && thread.wait == Wait::None;
            if !(can_open && (0..ATTEMPTS).any(|_| self.open_wait(tid, thread, end).is_some())) {
                self.ledger.dropped += 1;
            }
        }
    }

    /// Ends an open wait before round `end`, and tells the reader if there is room.
    fn end_wait(&mut self, tid: u32, thread: &mut Watched<K>, end: u64) {
        (thread.stamp, thread.is_quiet) = (NO_STAMP, false);
        if let Wait::Open(first) = thread.wait {
            self.ledger.open -= 1;
            self.ledger.sum_of_first_rounds = self.ledger.sum_of_first_rounds.wrapping_sub(first);
            self.ledger.ended += end.saturating_sub(first);
            self.ledger.owned -= u64::from(thread.owner.take().is_some());
            self.ledger.untold += 1;
            thread.wait = Wait::Ended(end);
        }
        self.tell_end(tid, thread);
    }

    pub fn tell_end(&mut self, tid: u32, thread: &mut Watched<K>) {
        let Wait::Ended(end_round) = thread.wait else { return };
        let Self { kernel, run, .. } = *self;
        let record = WaitEnded { time: run.time(kernel.now()), end_round, tid, reserved: 0 };
        let write = || write_plain(&run.waits, RecordKind::WAIT_ENDED, &record).then_some(());
        if self.with_room(write).is_some() {
            self.ledger.untold -= 1;
            thread.wait = Wait::None;
        }
    }

    /// Tries `write` until it finds room. It holds no lock meanwhile.
    fn with_room<T>(&mut self, write: impl Fn() -> Option<T>) -> Option<T> {
        for _ in 0..=PATIENCE {
            if let Some(written) = write() {
                return Some(written);
            }
            let stalled = self.ledger.reader_stalled_at == Some(self.run.waits.tail());
            if stalled || self.pauses >= PATIENCE || self.run.abandoned.load(Relaxed) {
                break;
            }
            self.pauses += 1;
            self.host.notify_reader();
            self.host.pause(PAUSE_NS);
        }
        self.ledger.reader_stalled_at = Some(self.run.waits.tail());
        None
    }

    fn open_wait(&mut self, tid: u32, thread: &mut Watched<K>, earliest: u64) -> Option<()> {
        let Self { kernel, host, run, .. } = *self;
        let (process, handle) = thread.handles?;
        let room = stacks_room(run.stack_bytes) + SUBJECT_ROOM;
        let mut record = self.with_room(|| Writer::new(&run.waits, room))?;
        let mut seen = Thread::new_zeroed();
        let registers = &mut Registers::new(0);
        let mut stacks =
            Stacks { machine: kernel, run, record: &mut record, thread: &mut seen, registers };
        let (mut user, mut locked) = (None, None);
        let time = run.time(kernel.now());
        let (mut parked, mark) = kernel.inspect(process, handle, tid, |parked, stack| {
            *stacks.thread = Thread { time, ..parked.thread.record };
            user = stacks.add_kernel(&parked.thread, stack, parked.start());
            locked = kernel.hold_awaited(parked, stack);
        })?;
        if !user.is_some_and(|user| user.in_syscall) {
            // It is of the last call that the thread made.
            parked.wait.syscall.fill(0);
        }
        if let Some(user) = user {
            stacks.add_user(user, &UserMemory::of(kernel, &parked.thread));
        }
        let mut subject = classify(kernel, &mut parked);
        record.section(SectionKind::DESCRIPTORS, |out| {
            let mut found =
                Descriptors { kernel, host, process, out, count: 0, bytes: 0, vnode: 0 };
            found.add_all(&parked, locked.take());
            parked.wait.descriptors = found.count;
            if parked.wait.resource != Resource::POLL_SET {
                subject.mount = subject.mount.or_else(|| of_open_file(kernel, found.vnode));
            }
            found.bytes
        });
        locked.into_iter().for_each(|file| kernel.release(file));
        for (kind, name) in
            [(SectionKind::MOUNT, subject.mount), (SectionKind::DEVICE, subject.device)]
        {
            let Some(name) = name else { continue };
            record.section(kind, |out| {
                copy_text(kernel, name, out.get_mut(..PATH_BYTES).unwrap_or_default())
            });
        }
        let mut owner = None;
        record.section(SectionKind::LOCK_HOLDERS, |out| {
            let (out, mut len) = (out.get_mut(..HOLDERS_BYTES).unwrap_or_default(), 0);
            owner = find_owner(kernel, &mut parked, &subject, |holder| {
                self.sharers.of(kernel, holder, |it| len += put_at(out, len, &it));
            });
            // The list has no lock, so only what two walks agree on counts.
            if len != 0
                && (owner == Some(TORN) || owner != find_owner(kernel, &mut parked, &subject, drop))
            {
                (len, owner) = (0, Some(TORN));
            }
            len
        });
        if user.is_some() || subject.mount.or(subject.device).is_some() {
            // Had it run, the copies could be of another stack, program or file.
            core::sync::atomic::fence(core::sync::atomic::Ordering::Acquire);
            let after = kernel.peek(handle);
            (after.switches == mark.switches && after.state != ThreadMark::RUNNING).then_some(())?;
        }
        let first_round = self.first_round(&parked, time, earliest)?;
        record
            .commit(RecordKind::WAITING, &Waiting { thread: seen, first_round, wait: parked.wait });

        (thread.stamp, thread.switches) = (mark.stamp(), mark.switches);
        thread.wait = Wait::Open(first_round);
        thread.owner = owner;
        self.ledger.open += 1;
        self.ledger.owned += u64::from(thread.owner.is_some());
        self.ledger.sum_of_first_rounds = self.ledger.sum_of_first_rounds.wrapping_add(first_round);
        Some(())
    }

    /// A wait also counts in the missed rounds that its age covers. One that began after the
    /// next round's deadline belongs to a later round.
    fn first_round(&self, parked: &ParkedView, time: u64, earliest: u64) -> Option<u64> {
        if !parked.wait.flags.contains(WaitFlags::HAS_AGE) {
            return Some(self.number);
        }
        let (age, tick, rounds) = (parked.wait.waited_ns, self.kernel.tick_ns(), &self.run.rounds);
        if rounds.due(time.saturating_sub(age.saturating_add(tick))) > self.number + 1 {
            return None;
        }
        let began_by = time.checked_sub(age.saturating_sub(tick));
        Some(began_by.map_or(0, |began| rounds.due(began)).max(earliest).min(self.number))
    }

    /// Whether a thread's lock has passed to another owner.
    pub fn owner_changed(&self, tid: u32, thread: &Watched<K>) -> bool {
        let Some(((process, handle), owner)) = thread.handles.zip(thread.owner) else {
            return false;
        };
        self.kernel.inspect(process, handle, tid, |_, _| ()).is_some_and(|(mut parked, _)| {
            let subject = classify(self.kernel, &mut parked);
            find_owner(self.kernel, &mut parked, &subject, drop) != Some(owner)
        })
    }
}

/// For a wait whose owner can change, gives [`Watched::owner`]. `found` gets a file lock's holders.
fn find_owner<K: Kernel>(
    kernel: &K,
    parked: &mut ParkedView,
    subject: &WaitDetail,
    found: impl FnMut(LockHolder),
) -> Option<u32> {
    match parked.wait.resource {
        Resource::MUTEX | Resource::RWLOCK | Resource::SX | Resource::LOCKMGR => {}
        Resource::PTHREAD_MUTEX | Resource::PTHREAD_RWLOCK => {
            parked.wait.owner_tid = owner_in_program(kernel, parked).unwrap_or(0);
        }
        Resource::FILE_LOCK => {
            return Some(subject.file_lock?.holders(kernel, found).map_or(TORN, |it| it as u32));
        }
        _ => return None,
    }
    Some(parked.wait.owner_tid)
}

/// A mutex's word is its owner's id. The C library keeps a rwlock's writer after the kernel's part.
fn owner_in_program(kernel: &impl Kernel, parked: &ParkedView) -> Option<u32> {
    let memory = UserMemory::of(kernel, &parked.thread);
    let word = |offset| memory.read(parked.wait.lock.wrapping_add(offset)).map(u32::from_ne_bytes);
    if parked.wait.resource == Resource::PTHREAD_MUTEX {
        return Some(word(0)? & OWNER_BITS);
    }
    (word(0)? & URWLOCK_WRITE_OWNER != 0).then(|| word(URWLOCK_BYTES))?
}
