//! The mount points, from a table that the kernel gives without asking any file system.

use crate::Guard;
use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::PathBuf};

/// Empty if the table cannot be had.
pub fn list(guard: &mut Guard) -> Vec<PathBuf> {
    let table = guard.call(mount_points, &[]).unwrap_or_default();
    let paths = table.split(|&byte| byte == 0).filter(|path| !path.is_empty());
    paths.map(|path| OsStr::from_bytes(path).into()).collect()
}

/// A job that replies with each mount point and a NUL.
#[cfg(target_os = "freebsd")]
fn mount_points(_: &[u8]) -> Vec<u8> {
    let mut mounts = std::ptr::null_mut();
    // SAFETY: `mounts` is a valid place to write, and the worker has no other thread that could
    // share the C library's buffer.
    let count = unsafe { libc::getmntinfo(&mut mounts, libc::MNT_NOWAIT) };
    let mut table = Vec::new();
    for index in 0..usize::try_from(count).unwrap_or(0) {
        // SAFETY: getmntinfo has filled `count` entries.
        let name = unsafe { &(*mounts.add(index)).f_mntonname };
        table.extend(name.iter().map(|byte| byte.to_ne_bytes()[0]).take_while(|&byte| byte != 0));
        table.push(0);
    }
    table
}

/// A job that replies with each mount point and a NUL.
#[cfg(not(target_os = "freebsd"))]
fn mount_points(_: &[u8]) -> Vec<u8> {
    let text = std::fs::read("/proc/self/mounts").unwrap_or_default();
    let mut table = Vec::new();
    for line in text.split(|&byte| byte == b'\n') {
        let mut path = line.split(|&byte| byte == b' ').nth(1).unwrap_or_default();
        while let Some((&first, rest)) = path.split_first() {
            // Blanks and backslashes come as a backslash and three octal digits.
            let digits = rest.get(..3).filter(|_| first == b'\\');
            let escaped =
                digits.and_then(|it| u8::from_str_radix(str::from_utf8(it).ok()?, 8).ok());
            table.push(escaped.unwrap_or(first));
            path = &rest[if escaped.is_some() { 3 } else { 0 }..];
        }
        table.push(0);
    }
    table
}
