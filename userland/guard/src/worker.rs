//! A forked process that holds nothing of its parent's but one socket.

use crate::{Channel, lock};
use nix::{
    sys::signal::{SigSet, SigmaskHow},
    unistd::{ForkResult, fork},
};
use rustix::process::{self, Pid, Resource, Signal, WaitOptions};
use std::{
    ffi::CString,
    fs::File,
    io,
    mem::ManuallyDrop,
    os::fd::{AsRawFd, OwnedFd, RawFd},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Mutex,
    time::Duration,
};

/// The worker's end of the socket: the only descriptor that it keeps.
const WORKER_SOCKET: RawFd = 3;

/// Workers that were killed but have not been seen to exit.
static UNREAPED: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

/// A child process. Dropping this kills it, and never waits for it.
#[derive(Debug)]
pub struct Worker {
    pid: Pid,
    /// The way to it.
    pub channel: Channel,
}

impl Worker {
    /// Forks a process that runs `serve`, under the rules of a [`Job`](crate::Job).
    ///
    /// It keeps every signal blocked, so that it runs none of the parent's handlers and outlives
    /// the Ctrl-C after which the parent still needs it.
    pub fn start(deadline: Duration, serve: impl FnOnce(Channel)) -> io::Result<Self> {
        reap();
        let (channel, theirs) = Channel::pair(deadline)?;
        let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        // SAFETY: the child has only this thread, and takes no lock but the allocator's, which
        // the C library leaves usable after a fork.
        let child = unsafe { fork() }.map(|forked| match forked {
            ForkResult::Parent { child } => Pid::from_raw(child.as_raw()),
            ForkResult::Child => become_worker(theirs, serve),
        });
        before.thread_set_mask()?;
        Ok(Self { pid: child?.ok_or(io::ErrorKind::InvalidData)?, channel })
    }

    /// The CPU time that it has used. A slow worker's grows, and a hung one's does not.
    pub fn cpu_time(&self) -> Option<Duration> {
        let pid = nix::unistd::Pid::from_raw(self.pid.as_raw_pid());
        Some(nix::time::clock_getcpuclockid(pid).ok()?.now().ok()?.into())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // A child keeps its pid until it is reaped, so the signal cannot reach a stranger.
        if is_running(self.pid) {
            let _ = process::kill_process(self.pid, Signal::KILL);
            lock(&UNREAPED).push(self.pid);
        }
        reap();
    }
}

/// Reaps the child if it has exited.
fn is_running(pid: Pid) -> bool {
    matches!(process::waitpid(Some(pid), WaitOptions::NOHANG), Ok(None))
}

fn reap() {
    lock(&UNREAPED).retain(|&pid| is_running(pid));
}

fn become_worker(socket: OwnedFd, serve: impl FnOnce(Channel)) -> ! {
    // A panic must not unwind into the copy of the parent's frames and run their destructors.
    let _ = catch_unwind(AssertUnwindSafe(|| {
        set_thread_name(sample_vocabulary::WORKER_THREAD);
        keep_only(socket).map(|socket| serve(Channel::patient(socket)))
    }));
    // SAFETY: _exit takes no pointers, and runs none of the parent's exit handlers.
    unsafe { libc::_exit(0) }
}

fn set_thread_name(name: &str) {
    let name = CString::new(name).unwrap_or_default();
    // SAFETY: the thread is this one, and the name ends in NUL.
    unsafe { libc::pthread_setname_np(libc::pthread_self(), name.as_ptr()) };
}

/// Closes every inherited descriptor, so that a hung worker holds no pipe or device open.
fn keep_only(socket: OwnedFd) -> io::Result<OwnedFd> {
    // SAFETY: the owners of the other descriptors are the parent's values, which this process
    // never uses or drops.
    let socket = unsafe {
        let socket = nix::unistd::dup2_raw(&*ManuallyDrop::new(socket), WORKER_SOCKET)?;
        close_from(socket.as_raw_fd() + 1);
        socket
    };
    for standard in 0..WORKER_SOCKET {
        // The new descriptor is the lowest that is free, and stays open.
        let _ = nix::unistd::close(standard);
        let _ = File::options().read(true).write(true).open("/dev/null").map(ManuallyDrop::new);
    }
    let mut limit = process::getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // The limit that it has inherited serves all but the largest runs.
    let _ = process::setrlimit(Resource::Nofile, limit);
    Ok(socket)
}

/// # Safety
///
/// Nothing may use a descriptor from `first` up afterwards.
unsafe fn close_from(first: RawFd) {
    // SAFETY: the caller has given up these descriptors.
    unsafe {
        #[cfg(target_os = "freebsd")]
        libc::closefrom(first);
        #[cfg(not(target_os = "freebsd"))]
        if libc::syscall(libc::SYS_close_range, first, libc::c_uint::MAX, 0) != 0 {
            // Linux before 5.9.
            let count = process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
            (first..count.min(1 << 20) as RawFd).for_each(|descriptor| _ = libc::close(descriptor));
        }
    }
}
