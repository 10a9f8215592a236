//! Who holds the `fcntl` or `flock` lock that a thread waits for.

use super::{
    call::Call,
    descriptors::Descriptors,
    holders::{Asker, Open},
    memory::Memory,
};
use crate::linux::procfs::{self, Task};
use sample_arch::Width;
use std::{ffi::OsStr, fs, ops::RangeInclusive};

/// A lock that is held or wanted.
#[derive(Debug)]
struct Lock {
    is_flock: bool,
    is_shared: bool,
    bytes: RangeInclusive<u64>,
}

impl Lock {
    /// `None` if its place goes by the file's offset or size.
    fn wanted(call: &Call, memory: &Memory) -> Option<Self> {
        if call.name == "flock" {
            let is_shared = call.int(1) & libc::LOCK_SH != 0;
            return Some(Self { is_flock: true, is_shared, bytes: 0..=u64::MAX });
        }
        let request = memory.read(call.arguments[2], 24);
        let ([head, start, length], _) = request.as_chunks::<8>() else { return None };
        let [kind, whence] =
            [0, 2].map(|at| i32::from(i16::from_ne_bytes([head[at], head[at + 1]])));
        let [start, length] = [start, length].map(|it| u64::try_from(i64::from_ne_bytes(*it)).ok());
        let (start, length) = (start?, length?);
        let bytes = start..=if length == 0 { u64::MAX } else { start + length - 1 };
        (call.width == Width::Bits64 && whence == libc::SEEK_SET).then_some(Self {
            is_flock: false,
            is_shared: kind == libc::F_RDLCK,
            bytes,
        })
    }

    /// Reads a line of `fdinfo` such as `lock: 1: POSIX ADVISORY WRITE 10 fe:00:500 0 EOF`.
    fn held(line: &str) -> Option<Self> {
        let words = Vec::from_iter(line.strip_prefix("lock:")?.split_whitespace());
        let [_, kind @ ("POSIX" | "OFDLCK" | "FLOCK"), _, mode, _, _, first, last] = words[..]
        else {
            return None;
        };
        let bytes = first.parse().ok()?..=last.parse().unwrap_or(u64::MAX);
        Some(Self { is_flock: kind == "FLOCK", is_shared: mode == "READ", bytes })
    }

    fn excludes(&self, other: &Self) -> bool {
        self.is_flock == other.is_flock
            && !(self.is_shared && other.is_shared)
            && self.bytes.start() <= other.bytes.end()
            && other.bytes.start() <= self.bytes.end()
    }
}

impl Descriptors {
    /// The processes whose locks on the file at `link` keep a thread from its own.
    pub fn lock_holders(
        &mut self,
        (task, call, memory): (Task, &Call, &Memory),
        link: &OsStr,
        asker: Asker,
    ) -> Vec<u32> {
        let info = task.read(&format!("fdinfo/{}", call.int(0))).unwrap_or_default();
        let inode = procfs::field(&info, "ino");
        let mut pids = Lock::wanted(call, memory).map_or_else(Vec::new, |wanted| {
            let is_in_the_way = |Open { pid, fd }| {
                let info = Task::main(pid).read_text(&format!("fdinfo/{fd}")).unwrap_or_default();
                // Another container can have another file at this path.
                pid != task.pid
                    && procfs::field(info.as_bytes(), "ino") == inode
                    && info.lines().filter_map(Lock::held).any(|held| held.excludes(&wanted))
            };
            self.holders.find(link, asker, &mut self.budget, is_in_the_way)
        });
        // This list has other users' locks too, but reading it holds up every lock call there is.
        if pids.is_empty() && asker.is_old {
            let locks = fs::read_to_string("/proc/locks").unwrap_or_default();
            pids.extend(lock_holder(&locks, task.pid, inode));
        }
        pids
    }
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

    #[test]
    fn only_a_lock_of_the_same_kind_on_the_same_bytes_is_in_the_way() {
        let wanted = Lock { is_flock: false, is_shared: true, bytes: 10..=19 };
        for (held, expected) in [
            ("POSIX  ADVISORY  WRITE 7 fe:00:5 0 EOF", true),
            ("OFDLCK ADVISORY  WRITE -1 fe:00:5 19 19", true),
            ("POSIX  ADVISORY  WRITE 7 fe:00:5 0 9", false),
            ("POSIX  ADVISORY  READ 7 fe:00:5 0 EOF", false),
            ("FLOCK  ADVISORY  WRITE 7 fe:00:5 0 EOF", false),
        ] {
            let lock = Lock::held(&format!("lock:\t1: {held}")).unwrap();
            assert_eq!(lock.excludes(&wanted), expected, "{held}");
        }
    }
}
