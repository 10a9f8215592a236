//! The scheduler's tracepoint for wake-ups. It fires in the waker, and the kernel also gives it to
//! the events of the thread that is woken.

use rustix::{
    fs::{Mode, OFlags, openat},
    mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen},
};
use std::{
    fs::{self, File},
    io,
};

const FORMAT: &str = "events/sched/sched_waking/format";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tracepoint {
    pub id: u64,
    /// Where its records have the id of the thread that is woken.
    pub tid_offset: usize,
}

impl Tracepoint {
    pub fn find() -> io::Result<Self> {
        let mounted = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"].iter();
        let mut formats = mounted.map(|folder| fs::read_to_string(format!("{folder}/{FORMAT}")));
        let format = formats.find(Result::is_ok).unwrap_or_else(read_unmounted)?;
        Self::parse(&format).ok_or(io::ErrorKind::InvalidData.into())
    }

    fn parse(format: &str) -> Option<Self> {
        let id = format.lines().find_map(|line| line.strip_prefix("ID: "))?.parse().ok()?;
        let (_, rest) = format.split_once(" pid;\toffset:")?;
        Some(Self { id, tid_offset: rest.split(';').next()?.parse().ok()? })
    }
}

/// Reads through a mount that is in no folder, and that ends with its descriptor.
fn read_unmounted() -> io::Result<String> {
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    let root = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)?;
    io::read_to_string(File::from(openat(root, FORMAT, OFlags::CLOEXEC, Mode::empty())?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_woken_thread_is_not_the_common_one() {
        let format = "name: sched_waking\nID: 312\nformat:\n\
                      \tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n\
                      \tfield:pid_t pid;\toffset:24;\tsize:4;\tsigned:1;\n";
        assert_eq!(Tracepoint::parse(format), Some(Tracepoint { id: 312, tid_offset: 24 }));
    }
}
