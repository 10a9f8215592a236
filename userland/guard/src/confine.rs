//! Takes from a worker all that it does not need for parsing the files that it is lent.

use nix::unistd::{Gid, Uid, setgid, setgroups, setuid};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::{
    fs::File,
    io,
    ops::Deref,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// The user and the group `nobody`, on both systems.
pub const NOBODY: u32 = 65534;

/// How large this process may grow, or 0 if it is not confined.
static ADDRESS_SPACE: AtomicU64 = AtomicU64::new(0);

/// Gives up privilege for good, and lets this process allocate only `memory` more bytes.
/// It is for a [`Worker`](crate::Worker), which has one thread.
pub fn confine(memory: u64) -> io::Result<()> {
    set_limit(virtual_size()?.saturating_add(memory));
    #[cfg(target_os = "linux")]
    // When memory runs out, this process is the one to go.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");

    become_nobody()?;
    for resource in [Resource::Core, Resource::Fsize, Resource::Nproc] {
        setrlimit(resource, Rlimit { current: Some(0), maximum: Some(0) })?;
    }
    shut_in()
}

/// As [`confine`], for a worker that needs the network. It can still open what anyone can.
pub fn give_up_privilege() -> io::Result<()> {
    std::env::set_current_dir("/")?;
    become_nobody()?;
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    if cfg!(target_os = "linux") { shut_in() } else { Ok(()) }
}

fn become_nobody() -> io::Result<()> {
    if Uid::effective().is_root() {
        let change = setgroups(&[])
            .and_then(|()| setgid(Gid::from_raw(NOBODY)))
            .and_then(|()| setuid(Uid::from_raw(NOBODY)));
        // A Linux container can lack the user, or the right to change. Its root loses its
        // capabilities below.
        if cfg!(not(target_os = "linux")) {
            change?;
        }
    }
    Ok(())
}

#[cfg(target_os = "freebsd")]
fn shut_in() -> io::Result<()> {
    // SAFETY: cap_enter takes no arguments.
    match nix::errno::Errno::result(unsafe { libc::cap_enter() }) {
        // A kernel can be built without Capsicum.
        Ok(_) | Err(nix::errno::Errno::ENOSYS) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

#[cfg(target_os = "linux")]
fn shut_in() -> io::Result<()> {
    use rustix::{process, thread};
    let none = thread::CapabilitySet::empty();
    let sets = thread::CapabilitySets { effective: none, permitted: none, inheritable: none };
    thread::set_capabilities(None, sets)?;
    thread::set_no_new_privs(true)?;
    // It has a copy of its parent's memory, which other processes of its user must not read.
    Ok(process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable)?)
}

#[cfg(target_os = "freebsd")]
fn virtual_size() -> io::Result<u64> {
    let name = [libc::CTL_KERN, libc::KERN_PROC, libc::KERN_PROC_PID, std::process::id() as i32];
    let mut size = size_of::<libc::kinfo_proc>();
    // SAFETY: all-zero bytes are a valid `kinfo_proc`, and sysctl writes at most `size` of them.
    unsafe {
        let mut process: libc::kinfo_proc = std::mem::zeroed();
        let out = (&raw mut process).cast();
        let done = libc::sysctl(name.as_ptr(), 4, out, &mut size, std::ptr::null(), 0);
        Ok(nix::errno::Errno::result(done).map(|_| process.ki_size as u64)?)
    }
}

#[cfg(target_os = "linux")]
fn virtual_size() -> io::Result<u64> {
    let sizes = std::fs::read_to_string("/proc/self/statm")?;
    let pages: u64 = sizes.split(' ').next().unwrap_or("").parse().map_err(io::Error::other)?;
    Ok(pages * rustix::param::page_size() as u64)
}

/// A whole file in memory. It does not count towards the limit that [`confine`] sets.
#[derive(Debug)]
pub struct MappedBytes(memmap2::Mmap);

impl MappedBytes {
    /// Maps the first `size` bytes of `file`.
    ///
    /// The bytes change if the file is written, and reading them kills the process if it is cut
    /// short. So this is for files that the user has named, and for workers, whose results count
    /// only after [`File::check`](crate::File::check).
    pub fn new(file: &File, size: u64) -> io::Result<Self> {
        let length = usize::try_from(size).map_err(io::Error::other)?;
        move_limit(|limit| limit.saturating_add(size));
        // SAFETY: the mapping is sound while nobody writes the file, as is stated above.
        let map = unsafe { memmap2::MmapOptions::new().len(length).map_copy_read_only(file) };
        map.map(Self).inspect_err(|_| move_limit(|limit| limit.saturating_sub(size)))
    }
}

impl Deref for MappedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for MappedBytes {
    fn drop(&mut self) {
        move_limit(|limit| limit.saturating_sub(self.len() as u64));
    }
}

/// FreeBSD has no limit on allocations alone, only one on the whole address space.
fn move_limit(change: impl FnOnce(u64) -> u64) {
    if ADDRESS_SPACE.load(Relaxed) != 0 {
        set_limit(change(ADDRESS_SPACE.load(Relaxed)));
    }
}

fn set_limit(bytes: u64) {
    ADDRESS_SPACE.store(bytes, Relaxed);
    let maximum = getrlimit(Resource::As).maximum;
    // This cannot fail, as it stays within the hard limit.
    let current = Some(bytes.min(maximum.unwrap_or(i64::MAX as u64)));
    let _ = setrlimit(Resource::As, Rlimit { current, maximum });
}
