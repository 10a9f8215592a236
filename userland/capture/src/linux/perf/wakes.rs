//! The scheduler's tracepoint for wake-ups. It fires in the waker, which can be anyone, so it is
//! watched on whole CPUs, and the kernel keeps only the wake-ups of the run's threads.

use rustix::{
    fs::{Mode, OFlags, openat},
    mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen},
};
use std::{
    ffi::CString,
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

/// The kernel's filter for the wake-ups of these threads, or of all. It must fit a page, so with
/// very many threads the smallest gaps between their ids are closed.
pub fn filter(tids: Option<Vec<u32>>) -> CString {
    const MOST_RANGES: usize = 100;
    let Some(mut tids) = tids else { return c"pid>0".into() };
    tids.sort_unstable();
    let mut gaps = Vec::from_iter(tids.windows(2).map(|pair| pair[1] - pair[0]));
    gaps.sort_unstable();
    let closed = gaps.iter().rev().nth(MOST_RANGES - 1).copied().unwrap_or(1);
    let ranges = tids.chunk_by(|low, high| high - low <= closed);
    let terms = ranges.map(|run| format!("||(pid>={}&&pid<={})", run[0], run[run.len() - 1]));
    CString::new(format!("pid<0{}", String::from_iter(terms))).unwrap_or_default()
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
    fn a_filter_has_only_the_given_threads_while_it_fits_a_page() {
        let expected = c"pid<0||(pid>=5&&pid<=6)||(pid>=9&&pid<=9)";
        assert_eq!(*filter(Some(vec![9, 5, 6])), *expected);
        let many = (0..2000).map(|index| 100_000 + index * index).collect();
        assert!(filter(Some(many)).count_bytes() < 4096);
    }

    #[test]
    fn the_woken_thread_is_not_the_common_one() {
        let format = "name: sched_waking\nID: 312\nformat:\n\
                      \tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n\
                      \tfield:pid_t pid;\toffset:24;\tsize:4;\tsigned:1;\n";
        assert_eq!(Tracepoint::parse(format), Some(Tracepoint { id: 312, tid_offset: 24 }));
    }
}
