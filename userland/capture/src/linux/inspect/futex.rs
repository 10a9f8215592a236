//! The owner of a futex, if it is one of the C library's.
//!
//! The kernel knows no owner for most futexes, so this goes by the layouts of glibc and musl, and
//! by what the waiter expected to find. Any other lock's neighbours can fit a layout by chance, so
//! an owner holds only if the waiter's stack shows the C library, which the recorder checks.

use super::{
    call::{CONTENDED, Call},
    memory::Memory,
    owners::{outer_id, process},
};
use crate::{
    Blocker, Owner, Resource,
    linux::procfs::{self, Task},
};
use sample_arch::Width;

const FUTEX_LOCK_PI2: i32 = 13;
const FUTEX_WAITERS: u32 = 1 << 31;
const FUTEX_TID_MASK: u32 = (1 << 30) - 1;
const MOST_IDS: u32 = 1 << 22;
/// From 2.43, glibc joins on a word with one of a few states, in place of the thread's id.
const LAST_JOIN_STATE: u32 = 3;
/// glibc's record of a thread is smaller than this, and no two records are this close.
const THREAD_RECORD_BYTES: u64 = 2560;

/// How many bytes are read of the futex and what follows it.
const BYTES: u64 = 20;
/// The bits of a rwlock's first word that say that a writer has it, and where its futexes begin.
const WRITER_HAS_IT: u32 = 3;
const RWLOCK_FUTEXES: u64 = 8;
/// What a rwlock's futex holds while a thread waits for a writer.
const WRITE_PHASE_AWAITED: u32 = 3;

/// What a futex stands for, and the thread id or the state in it.
fn layout(call: &Call, bytes: &[u8]) -> Option<(Resource, u32)> {
    let word = |index: usize| Some(u32::from_ne_bytes(*bytes.get(4 * index..)?.first_chunk()?));
    let (value, expected) = (word(0)?, call.int(2) as u32);
    let is_private = call.int(1) & libc::FUTEX_PRIVATE_FLAG != 0;
    match call.int(1) & !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME) {
        libc::FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => {
            return Some((Resource::PthreadMutex, value & FUTEX_TID_MASK));
        }
        libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => {}
        _ => return None,
    }
    // A mutex is waited for by a set of bits only with a deadline. A condition always is.
    let is_plain = call.int(1) & 0x7f == libc::FUTEX_WAIT || call.arguments[3] != 0;
    if expected == CONTENDED && is_plain {
        let (count, owner) = (word(1)?, word(2)?);
        let (users, kind) =
            if call.width == Width::Bits64 { (word(3)?, word(4)?) } else { (word(4)?, word(3)?) };
        let is_recursive = kind & 3 == 1;
        // Besides its type, a plain mutex has only flags for sharing and for lock elision.
        let is_mutex = matches!(value, 1 | CONTENDED)
            && kind & !0x383 == 0
            && (count != 0) == is_recursive
            && (1..1 << 22).contains(&users);
        if is_mutex {
            return Some((Resource::PthreadMutex, owner));
        }
    }
    if expected & value & FUTEX_WAITERS != 0 {
        // A robust mutex, or one of musl's. Its plain one holds EBUSY in place of an id.
        let id = value & FUTEX_TID_MASK;
        (id != libc::EBUSY as u32 || word(2)? == id).then_some((Resource::PthreadMutex, id))
    } else {
        // The kernel clears and wakes a word of a thread's at its exit, as a shared futex.
        (value == expected && !is_private).then_some((Resource::Join, value))
    }
}

/// The address and the writer of the glibc rwlock that a futex may be part of.
fn rwlock(call: &Call, read: impl FnOnce(u64) -> Vec<u8>) -> Option<(u64, u32)> {
    (call.int(2) as u32 == WRITE_PHASE_AWAITED && call.width == Width::Bits64).then_some(())?;
    // It has two futexes side by side, which its alignment tells apart.
    let start = (call.channel() & !7).checked_sub(RWLOCK_FUTEXES)?;
    let bytes = read(start);
    let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|&it| u32::from_ne_bytes(it)));
    let [readers, _, _, _, 0, 0, writer] = words[..] else { return None };
    (readers & WRITER_HAS_IT == WRITER_HAS_IT).then_some((start, writer))
}

/// Whether `bytes` may be a glibc semaphore: no value, some waiters, and whether it is shared.
fn is_semaphore(call: &Call, bytes: &[u8]) -> bool {
    let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|&it| u32::from_ne_bytes(it)));
    let shared = !call.int(1) as u32 & libc::FUTEX_PRIVATE_FLAG as u32;
    call.int(2) == 0 && matches!(words[..], [0, 1..MOST_IDS, flag, ..] if flag == shared)
}

pub fn blocker(task: Task, call: &Call, memory: &Memory) -> Option<Blocker> {
    let (address, bytes) = (call.channel(), memory.read(call.channel(), BYTES));
    let is_id = |id: u32| (1..MOST_IDS).contains(&id);
    let (address, resource, value) = match rwlock(call, |start| memory.read(start, 28)) {
        Some((start, writer)) if is_id(writer) => (start, Resource::PthreadRwLock, writer),
        _ if is_semaphore(call, &bytes) => {
            return Some(Blocker { resource: Resource::Semaphore, address, owners: Vec::new() });
        }
        _ => layout(call, &bytes).map(|(resource, value)| (address, resource, value))?,
    };
    let owners = is_id(value).then(|| owners(task, call, resource, value))??;
    Some(Blocker { resource, address, owners })
}

/// `None` if `value` shows that the futex is no such thing after all.
fn owners(task: Task, call: &Call, resource: Resource, value: u32) -> Option<Vec<Owner>> {
    let pid = task.pid;
    let siblings = || procfs::threads(pid).into_iter().map(|tid| Task { pid, tid }).collect();
    let sibling =
        outer_id(task, value, siblings).filter(|&tid| Task { pid, tid }.path("").exists());
    let owner = match (resource, sibling) {
        (Resource::Join, _) => {
            let tid = joined(call.channel(), value, sibling, || procfs::threads(pid), robust_list);
            Task { pid, tid: tid.filter(|&tid| tid != task.tid)? }
        }
        (_, Some(tid)) => Task { pid, tid },
        (_, None) => {
            // Its owner has exited, or is in another process that shares the mutex.
            let is_shared = call.int(1) & libc::FUTEX_PRIVATE_FLAG == 0;
            let tid = outer_id(task, value, Vec::new).filter(|_| is_shared);
            let pid =
                tid.and_then(|tid| procfs::number(&Task::main(tid).read("status").ok()?, "Tgid"));
            let Some((pid, tid)) = pid.zip(tid) else { return Some(Vec::new()) };
            Task { pid, tid }
        }
    };
    let owner = process(owner.pid).map(|process| Owner { tid: Some(owner.tid), ..process });
    Some(owner.into_iter().collect())
}

/// The thread whose exit ends a wait for `value` at `address`. `named` is the one with that id.
///
/// The word lies in the C library's record of the thread, as does the head of its robust list.
fn joined(
    address: u64,
    value: u32,
    named: Option<u32>,
    threads: impl FnOnce() -> Vec<u32>,
    robust_list: impl Fn(u32) -> Option<u64>,
) -> Option<u32> {
    let has_word = |tid| robust_list(tid).map(|head| head.abs_diff(address) < THREAD_RECORD_BYTES);
    if value > LAST_JOIN_STATE {
        named.filter(|&tid| has_word(tid) != Some(false))
    } else {
        threads().into_iter().find(|&tid| has_word(tid) == Some(true))
    }
}

/// Where a thread has told the kernel that its list of robust mutexes begins.
fn robust_list(tid: u32) -> Option<u64> {
    let (mut head, mut size) = (0_usize, 0_usize);
    // SAFETY: the kernel writes one word through each pointer.
    unsafe { libc::syscall(libc::SYS_get_robust_list, tid, &raw mut head, &raw mut size) };
    (head != 0).then_some(head as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_futexes_that_fit_a_layout_have_an_owner() {
        let (wait, bitset) = (128, 128 | 9);
        let (mutex, join) = (Some((Resource::PthreadMutex, 77)), Some((Resource::Join, 77)));
        for (what, operation, expected, words, width, owner) in [
            ("plain", wait, 2, [2, 0, 77, 1, 0], Width::Bits64, mutex),
            ("recursive", wait, 2, [2, 3, 77, 1, 1], Width::Bits64, mutex),
            ("32-bit", wait, 2, [2, 0, 77, 0, 1], Width::Bits32, mutex),
            ("robust", 0, 77 | 1 << 31, [77 | 1 << 31, 1, 77, 1, 16], Width::Bits64, mutex),
            ("inheriting", 128 | 6, 0, [77 | 1 << 31, 1, 77, 1, 32], Width::Bits64, mutex),
            ("musl's plain", wait, 16 | 1 << 31, [16 | 1 << 31, 1, 0, 0, 0], Width::Bits64, None),
            ("a private word that holds 2", bitset, 2, [2, 0, 0, 0, 0], Width::Bits64, None),
            ("join", 256 | 9, 77, [77, 0, 0, 0, 0], Width::Bits64, join),
            (
                "a counter that equals a thread id",
                bitset,
                77,
                [77, 0, 0, 0, 0],
                Width::Bits64,
                None,
            ),
            ("another lock, then data", bitset, 2, [2, 0, 77, 0, 0], Width::Bits64, None),
            ("another lock, then text", bitset, 2, [2, 0, 77, 1, 0x6f6c], Width::Bits64, None),
        ] {
            let arguments = [0x1000, operation, expected, 0, 0, 0];
            let bytes = words.map(u32::to_ne_bytes).concat();
            assert_eq!(layout(&Call { name: "futex", arguments, width }, &bytes), owner, "{what}");
        }
    }

    #[test]
    fn a_join_is_on_the_thread_whose_record_holds_the_word() {
        let heads = |tid: u32| (tid != 9).then_some(u64::from(tid) << 20 | 0x2e0);
        for (what, address, value, expected) in [
            ("an id", 7 << 20 | 0x2d0, 7, Some(7)),
            ("a state that is also an id", 7 << 20 | 0x628, 2, Some(7)),
            ("a state of a thread with no list", 9 << 20 | 0x628, 2, None),
            ("the id of a thread with no list", 9 << 20 | 0x2d0, 9, Some(9)),
            ("a shared counter that equals an id", 0x5000, 7, None),
        ] {
            let found = joined(address, value, Some(value), || vec![1, 2, 7, 9], heads);
            assert_eq!(found, expected, "{what}");
        }
    }
}
