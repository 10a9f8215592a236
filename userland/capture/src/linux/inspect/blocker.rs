//! Who can end a wait, worked out from its system call.

use super::{Inspector, Look, Reach, memory::Memory, pipes::End};
use crate::{
    Blocker, Owner, Resource,
    linux::procfs::{self, Task},
};
use sample_arch::Width;
use std::fs;

/// The most owners that are listed for one wait.
pub const MOST_OWNERS: usize = 64;

const FUTEX_LOCK_PI2: i32 = 13;
const FUTEX_WAITERS: u32 = 1 << 31;
const FUTEX_TID_MASK: u32 = (1 << 30) - 1;
/// The value of a plain glibc mutex that has waiters.
const CONTENDED: u32 = 2;
/// `F_SETLKW64`, which only 32-bit programs use.
const F_SETLKW64: i32 = 14;

/// A system call in progress.
#[derive(Clone)]
pub struct Call {
    pub name: &'static str,
    pub arguments: [u64; 6],
    pub width: Width,
}

impl Call {
    fn int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    fn is_futex(&self) -> bool {
        matches!(self.name, "futex" | "futex_time64")
    }

    /// The address waited on, or 0.
    pub fn channel(&self) -> u64 {
        if self.is_futex() { self.arguments[0] } else { 0 }
    }

    /// Whether this can be a wait for a mutex that was between owners when it was read.
    pub fn may_be_on_mutex(&self) -> bool {
        self.is_futex() && self.int(2) as u32 == CONTENDED
    }
}

impl Inspector {
    /// `is_old` is whether the wait has lasted long enough to be worth a costly search.
    pub(super) fn blocker(
        &mut self,
        look: &Look,
        call: &Call,
        memory: Option<&Memory>,
        reach: Reach,
        is_old: bool,
    ) -> Option<Blocker> {
        let task = look.task;
        let (resource, owners) = match call.name {
            "wait4" | "waitpid" => (Resource::Child, children(task, call.int(0))),
            "waitid" if call.int(0) == libc::P_PID as i32 => {
                (Resource::Child, children(task, call.int(1)))
            }
            "waitid" => (Resource::Child, children(task, -1)),
            _ if reach < Reach::Memory => return None,
            _ if call.is_futex() => futex(task, call, &memory?.read(call.channel(), 20))?,
            "read" | "readv" => {
                (Resource::Pipe, self.pipes.holders(task, call.int(0), End::Write, is_old)?)
            }
            "write" | "writev" => {
                (Resource::Pipe, self.pipes.holders(task, call.int(0), End::Read, is_old)?)
            }
            "fcntl" | "fcntl64"
                if !matches!(call.int(1), libc::F_SETLKW | libc::F_OFD_SETLKW | F_SETLKW64) =>
            {
                return None;
            }
            // Reading the list of locks holds up every lock call in the system.
            "fcntl" | "fcntl64" | "flock" if !is_old => (Resource::FileLock, Vec::new()),
            "fcntl" | "fcntl64" | "flock" => (Resource::FileLock, lock_holders(task, call.int(0))),
            _ => return None,
        };
        Some(Blocker { resource, address: call.channel(), owners })
    }
}

/// A live process as an owner.
pub fn process(pid: u32) -> Option<Owner> {
    Some(Owner {
        pid,
        tid: None,
        name: String::from_utf8_lossy(&Task::main(pid).name()?).into_owned(),
    })
}

/// What a futex stands for, and the id of the thread that it names.
///
/// The kernel knows no owner for most futexes, so this goes by the layouts of glibc and musl,
/// and by what the waiter expected to find.
fn futex_owner(call: &Call, bytes: &[u8]) -> Option<(Resource, u32)> {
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
    if expected == CONTENDED {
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
        // A robust mutex, or musl's recursive or error-checking one.
        Some((Resource::PthreadMutex, value & FUTEX_TID_MASK))
    } else {
        // The kernel clears and wakes the word with a thread's id, as a shared futex, at its exit.
        (value == expected && !is_private).then_some((Resource::Join, value))
    }
}

fn futex(task: Task, call: &Call, bytes: &[u8]) -> Option<(Resource, Vec<Owner>)> {
    const MOST_IDS: u32 = 1 << 22;
    let (resource, inner) =
        futex_owner(call, bytes).filter(|(_, id)| (1..MOST_IDS).contains(id))?;
    let pid = task.pid;
    let siblings = || procfs::threads(pid).into_iter().map(|tid| Task { pid, tid }).collect();
    let sibling =
        outer_id(task, inner, siblings).filter(|&tid| Task { pid, tid }.path("").exists());
    let owner = match (resource, sibling) {
        (Resource::Join, Some(tid)) if tid != task.tid => Task { pid, tid },
        (Resource::Join, _) => return None,
        (_, Some(tid)) => Task { pid, tid },
        (_, None) => {
            // Its owner has exited, or is in another process that shares the mutex.
            let is_shared = call.int(1) & libc::FUTEX_PRIVATE_FLAG == 0;
            let tid = outer_id(task, inner, Vec::new).filter(|_| is_shared);
            let pid =
                tid.and_then(|tid| procfs::number(&Task::main(tid).read("status").ok()?, "Tgid"));
            let Some((pid, tid)) = pid.zip(tid) else { return Some((resource, Vec::new())) };
            Task { pid, tid }
        }
    };
    let owner = process(owner.pid).map(|process| Owner { tid: Some(owner.tid), ..process });
    Some((resource, owner.into_iter().collect()))
}

/// Our id for the thread that `viewer` knows as `inner`. If `viewer` is in a pid namespace of
/// its own, the thread is sought among `candidates`.
fn outer_id(viewer: Task, inner: u32, candidates: impl FnOnce() -> Vec<Task>) -> Option<u32> {
    let status = viewer.read("status").ok()?;
    if procfs::field(&status, "NSpid").is_none_or(|ids| !ids.contains('\t')) {
        return Some(inner);
    }
    let inner_id = |task: &Task| procfs::inner_id(&task.read("status").ok()?);
    candidates().into_iter().find(|task| inner_id(task) == Some(inner)).map(|task| task.tid)
}

/// The child that `wanted` names, or all children if it names no single one.
fn children(task: Task, wanted: i32) -> Vec<Owner> {
    let all = || procfs::children(task.pid).into_iter().map(Task::main).collect::<Vec<_>>();
    match u32::try_from(wanted) {
        Ok(pid @ 1..) => outer_id(task, pid, all).and_then(process).into_iter().collect(),
        _ => all().into_iter().filter_map(|child| process(child.pid)).take(MOST_OWNERS).collect(),
    }
}

fn lock_holders(task: Task, fd: i32) -> Vec<Owner> {
    let info = task.read(&format!("fdinfo/{fd}")).unwrap_or_default();
    let locks = fs::read_to_string("/proc/locks").unwrap_or_default();
    let holder = lock_holder(&locks, task.pid, procfs::field(&info, "ino"));
    holder.and_then(process).into_iter().collect()
}

/// Reads `/proc/locks`, where the requests that wait for a lock follow it, marked by `->`.
/// A lock that belongs to an open file rather than a process has the pid -1.
fn lock_holder(locks: &str, pid: u32, inode: Option<&str>) -> Option<u32> {
    let mut holder = None;
    let mut holders = locks.lines().filter_map(|line| {
        let mut columns = line.split_whitespace().skip(1).peekable();
        let is_waiting = columns.next_if_eq(&"->").is_some();
        let (who, file) = (columns.nth(3)?.parse::<u32>().ok(), columns.next()?);
        if !is_waiting {
            holder = who;
        }
        let is_our_file = inode.is_none_or(|inode| file.rsplit(':').next() == Some(inode));
        let is_ours = who.map_or(inode.is_some(), |who| who == pid);
        (is_waiting && is_ours && is_our_file).then_some(holder)
    });
    let first = holders.next()?;
    holders.all(|other| other == first).then_some(first)?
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
            assert_eq!(
                futex_owner(&Call { name: "futex", arguments, width }, &bytes),
                owner,
                "{what}"
            );
        }
    }

    #[test]
    fn a_file_lock_is_held_by_the_line_above_its_waiters() {
        let locks = "1: POSIX  ADVISORY  WRITE 10 fe:00:500 0 EOF\n\
                     1: -> POSIX  ADVISORY  WRITE 11 fe:00:500 0 EOF\n\
                     1:  -> OFDLCK ADVISORY  WRITE -1 fe:00:500 0 EOF\n\
                     2: FLOCK  ADVISORY  WRITE 20 fe:00:600 0 EOF\n\
                     2: -> FLOCK  ADVISORY  WRITE 11 fe:00:600 0 EOF\n\
                     3: OFDLCK ADVISORY  WRITE -1 fe:00:700 0 EOF\n\
                     3: -> POSIX  ADVISORY  WRITE 12 fe:00:700 0 EOF\n";
        assert_eq!(lock_holder(locks, 11, Some("500")), Some(10));
        assert_eq!(lock_holder(locks, 11, Some("600")), Some(20));
        assert_eq!(lock_holder(locks, 13, Some("500")), Some(10));
        assert_eq!(lock_holder(locks, 12, Some("700")), None);
        assert_eq!(lock_holder(locks, 11, None), None, "it waits for two, and either may be meant");
    }
}
