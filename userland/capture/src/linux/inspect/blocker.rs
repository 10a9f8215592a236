//! Who can end a wait, worked out from its system call.

use super::{
    Inspector, Reach,
    call::Call,
    futex,
    memory::Memory,
    owners::{MOST_OWNERS, outer_id, process},
    pipes::End,
};
use crate::{
    Blocker, Owner, Resource,
    linux::procfs::{self, Task},
};
use std::fs;

/// `F_SETLKW64`, which only 32-bit programs use.
const F_SETLKW64: i32 = 14;

impl Inspector {
    /// `is_old` is whether the wait has lasted long enough to be worth a costly search.
    pub(super) fn blocker(
        &mut self,
        task: Task,
        call: &Call,
        memory: Option<&Memory>,
        reach: Reach,
        is_old: bool,
    ) -> Option<Blocker> {
        let (resource, owners) = match call.name {
            "wait4" | "waitpid" => (Resource::Child, children(task, call.int(0))),
            "waitid" if call.int(0) == libc::P_PID as i32 => {
                (Resource::Child, children(task, call.int(1)))
            }
            "waitid" => (Resource::Child, children(task, -1)),
            _ if reach < Reach::Memory => return None,
            _ if call.is_futex() => {
                futex::owners(task, call, &memory?.read(call.channel(), futex::BYTES))?
            }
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
