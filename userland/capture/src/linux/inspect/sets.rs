//! The members of the set that `poll`, `select` or `epoll_wait` waits on.

use super::{call::Call, memory::Memory};
use crate::linux::procfs::{self, Task};
use sample_arch::Width;
use std::{fs::File, io::Read};

/// The most members that are looked at.
const MOST_MEMBERS: u64 = 4096;
/// The length of a member's line in `fdinfo`, or a little more.
const LINE_BYTES: u64 = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    pub fd: i32,
    pub for_writing: bool,
    pub inode: Option<u64>,
}

impl Member {
    /// Poll and epoll share these bits. An edge-triggered program asks for both all the time.
    fn awaiting(fd: i32, events: u32, inode: Option<u64>) -> Option<Self> {
        let reads = events & (libc::POLLIN | libc::POLLPRI | libc::POLLRDNORM) as u32 != 0;
        let writes = events & (libc::POLLOUT | libc::POLLWRNORM) as u32 != 0;
        (fd >= 0 && (reads || writes)).then_some(Self { fd, for_writing: !reads, inode })
    }
}

/// `None` if the call waits on no set.
pub fn members(task: Task, call: &Call, memory: &Memory) -> Option<Vec<Member>> {
    let [first, second, third, ..] = call.arguments;
    Some(match call.name {
        "poll" | "ppoll" | "ppoll_time64" => {
            polled(&memory.read(first, 8 * u64::from(second as u32).min(MOST_MEMBERS)))
        }
        // This one has its arguments in memory.
        "select" if call.width == Width::Bits32 => return None,
        "select" | "_newselect" | "pselect6" | "pselect6_time64" => {
            let count = u64::from(first as u32).min(MOST_MEMBERS);
            let [reads, writes] = [second, third].map(|set| memory.read(set, count.div_ceil(8)));
            let has = |set: &[u8], fd: i32| {
                set.get(fd as usize / 8).is_some_and(|byte| byte >> (fd % 8) & 1 != 0)
            };
            let wanted = (0..count as i32).filter(|&fd| has(&reads, fd) || has(&writes, fd));
            wanted.map(|fd| Member { fd, for_writing: !has(&reads, fd), inode: None }).collect()
        }
        "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => {
            let (file, mut info) = (task.path(&format!("fdinfo/{}", call.int(0))), String::new());
            File::open(file)
                .ok()?
                .take(MOST_MEMBERS * LINE_BYTES)
                .read_to_string(&mut info)
                .ok()?;
            let mut members = Vec::from_iter(info.lines().filter_map(registered));
            members.sort_unstable_by_key(|member| member.fd);
            members
        }
        _ => return None,
    })
}

/// Reads an array of `struct pollfd`.
fn polled(array: &[u8]) -> Vec<Member> {
    let member = |&[a, b, c, d, e, f, ..]: &[u8; 8]| {
        Member::awaiting(i32::from_ne_bytes([a, b, c, d]), u16::from_ne_bytes([e, f]).into(), None)
    };
    array.as_chunks().0.iter().filter_map(member).collect()
}

/// Reads a line such as `tfd: 5 events: 19 data: 5 pos:0 ino:61af sdev:7`.
fn registered(line: &str) -> Option<Member> {
    let mut words = line.strip_prefix("tfd:")?.split_whitespace();
    let (fd, events) = (words.next()?.parse().ok()?, procfs::hex(words.nth(1)?)?);
    let inode = words.find_map(|word| procfs::hex(word.strip_prefix("ino:")?));
    Member::awaiting(fd, events as u32, inode)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_of_an_epoll_set_counts_while_it_is_armed() {
        let line = |events| format!("tfd:  5 events: {events} data:  7f  pos:0 ino:61af sdev:7");
        let member = |for_writing| Some(Member { fd: 5, for_writing, inode: Some(0x61af) });
        assert_eq!(registered(&line("8000201d")), member(false));
        assert_eq!(registered(&line("1c")), member(true));
        assert_eq!(registered(&line("40000000")), None);
        assert_eq!(registered("flags:\t02"), None);
    }
}
