//! The device and inode by which Linux lists a mapped file.

use std::fs::File;

/// The device and inode that `/proc/PID/maps` shows for a mapping of `file`. On btrfs and
/// overlayfs they are not what `stat` gives. `None` on FreeBSD, where the two always agree.
pub fn listed_inode(file: &File) -> Option<(u64, u64)> {
    if !cfg!(target_os = "linux") {
        return None;
    }
    // SAFETY: the page is never read.
    let page = unsafe { memmap2::MmapOptions::new().len(1).map_copy_read_only(file) }.ok()?;
    let maps = std::fs::read("/proc/self/maps");
    let start = format!("{:08x}-", page.as_ptr().addr());
    let maps = String::from_utf8_lossy(&maps.ok()?).into_owned();
    let mut columns = maps.lines().find(|line| line.starts_with(&start))?.split(' ').skip(3);
    let (major, minor) = columns.next()?.split_once(':')?;
    let [major, minor] = [major, minor].map(|number| u32::from_str_radix(number, 16).ok());
    Some((rustix::fs::makedev(major?, minor?), columns.next()?.parse().ok()?))
}
