//! The device and inode by which Linux lists a mapped file.

use std::{fs::File, os::fd::AsRawFd, ptr};

/// The device and inode that `/proc/PID/maps` shows for a mapping of `file`. On btrfs and
/// overlayfs they are not what `stat` gives. `None` on FreeBSD, where the two always agree.
pub fn listed_inode(file: &File) -> Option<(u64, u64)> {
    if !cfg!(target_os = "linux") {
        return None;
    }
    // SAFETY: this makes a new mapping, whose page cannot be touched.
    let page = unsafe {
        libc::mmap(ptr::null_mut(), 1, libc::PROT_NONE, libc::MAP_PRIVATE, file.as_raw_fd(), 0)
    };
    if page == libc::MAP_FAILED {
        return None;
    }
    let maps = std::fs::read("/proc/self/maps");
    // SAFETY: the mapping is the one made above, and nothing refers to it.
    unsafe { libc::munmap(page, 1) };
    let start = format!("{:08x}-", page.addr());
    let maps = String::from_utf8_lossy(&maps.ok()?).into_owned();
    let mut columns = maps.lines().find(|line| line.starts_with(&start))?.split(' ').skip(3);
    let (major, minor) = columns.next()?.split_once(':')?;
    let [major, minor] = [major, minor].map(|number| u32::from_str_radix(number, 16).ok());
    Some((libc::makedev(major? as _, minor? as _), columns.next()?.parse().ok()?))
}
