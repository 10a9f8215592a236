//! A forked process that runs jobs, and the socket that leads to it.
//!
//! A request is the job's address, a length and that many bytes. A reply is a length and bytes.

use crate::{Error, Job};
use std::{
    io::{self, BufReader, BufWriter, ErrorKind, Read, Write},
    mem::{self, MaybeUninit},
    os::{
        fd::{AsRawFd, FromRawFd, RawFd},
        unix::net::UnixStream,
    },
    ptr,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

/// The worker's end of the socket: the only descriptor that it keeps.
const WORKER_SOCKET: RawFd = 3;
/// FreeBSD's default would cost a context switch for every few pages of a reply.
const SOCKET_BUFFER: libc::c_int = 256 * 1024;
/// A reply of up to this size crosses with its length, in one write and one read.
const SMALL_REPLY: usize = 8 * 1024;

/// Workers that were killed but have not been seen to exit.
static UNREAPED: Mutex<Vec<libc::pid_t>> = Mutex::new(Vec::new());

/// A child process. Dropping this kills it, and never waits for it.
#[derive(Debug)]
pub struct Worker {
    pid: libc::pid_t,
    socket: UnixStream,
}

impl Worker {
    pub fn start() -> io::Result<Self> {
        reap();
        let (ours, theirs) = UnixStream::pair()?;
        enlarge_buffer(&ours, libc::SO_RCVBUF);
        enlarge_buffer(&theirs, libc::SO_SNDBUF);
        ours.set_nonblocking(true)?;
        match fork_with_signals_blocked()? {
            0 => become_worker(theirs.as_raw_fd()),
            pid => Ok(Self { pid, socket: ours }),
        }
    }

    /// After an error the socket is out of step, and the worker must be dropped.
    pub fn call(&self, job: Job, request: &[u8], deadline: Duration) -> Result<Vec<u8>, Error> {
        let header = [job as usize, request.len()].map(usize::to_ne_bytes);
        self.send(&[header.as_flattened(), request].concat(), deadline)?;
        self.wait_for(libc::POLLIN, deadline)?;
        let mut start = Vec::with_capacity(SMALL_REPLY);
        self.receive(&mut start, size_of::<usize>(), deadline)?;
        let (length, start) = start.split_first_chunk().ok_or(Error::WorkerDied)?;
        let length = usize::from_ne_bytes(*length);
        let mut reply = Vec::with_capacity(length);
        reply.extend_from_slice(start);
        self.receive(&mut reply, length, deadline)?;
        Ok(reply)
    }

    fn send(&self, mut bytes: &[u8], deadline: Duration) -> Result<(), Error> {
        while !bytes.is_empty() {
            let socket = self.socket.as_raw_fd();
            // SAFETY: the pointer and the length are those of a live slice.
            let sent = unsafe {
                libc::send(socket, bytes.as_ptr().cast(), bytes.len(), libc::MSG_NOSIGNAL)
            };
            match usize::try_from(sent) {
                Ok(sent) => bytes = &bytes[sent..],
                Err(_) => self.recover(io::Error::last_os_error(), libc::POLLOUT, deadline)?,
            }
        }
        Ok(())
    }

    /// Fills the spare room of `bytes` until it holds at least `least`.
    fn receive(&self, bytes: &mut Vec<u8>, least: usize, deadline: Duration) -> Result<(), Error> {
        while bytes.len() < least {
            let (socket, room) = (self.socket.as_raw_fd(), bytes.spare_capacity_mut());
            // SAFETY: the pointer and the length are those of a live slice, which is only written.
            let received = unsafe { libc::recv(socket, room.as_mut_ptr().cast(), room.len(), 0) };
            match usize::try_from(received) {
                Ok(0) => return Err(Error::WorkerDied),
                // SAFETY: the kernel has filled that much of the room.
                Ok(received) => unsafe { bytes.set_len(bytes.len() + received) },
                Err(_) => self.recover(io::Error::last_os_error(), libc::POLLIN, deadline)?,
            }
        }
        Ok(())
    }

    /// Returns once the transfer that failed with `error` is worth another try.
    fn recover(&self, error: io::Error, events: i16, deadline: Duration) -> Result<(), Error> {
        match error.kind() {
            ErrorKind::Interrupted => Ok(()),
            ErrorKind::WouldBlock => self.wait_for(events, deadline),
            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => Err(Error::WorkerDied),
            _ => Err(error.into()),
        }
    }

    fn wait_for(&self, events: i16, deadline: Duration) -> Result<(), Error> {
        let began = Instant::now();
        loop {
            let left = deadline.saturating_sub(began.elapsed());
            let timeout = i32::try_from(left.as_micros().div_ceil(1000)).unwrap_or(i32::MAX);
            let mut wanted = libc::pollfd { fd: self.socket.as_raw_fd(), events, revents: 0 };
            // SAFETY: `wanted` is one valid entry.
            match unsafe { libc::poll(&mut wanted, 1, timeout) } {
                0 => return Err(Error::TimedOut),
                1 => return Ok(()),
                _ => {
                    let error = io::Error::last_os_error();
                    if error.kind() != ErrorKind::Interrupted {
                        return Err(error.into());
                    }
                }
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // A child keeps its pid until it is reaped, so the signal cannot reach a stranger.
        if is_running(self.pid) {
            // SAFETY: kill takes no pointers.
            unsafe { libc::kill(self.pid, libc::SIGKILL) };
            UNREAPED.lock().unwrap_or_else(PoisonError::into_inner).push(self.pid);
        }
        reap();
    }
}

/// Reaps the child if it has exited.
fn is_running(pid: libc::pid_t) -> bool {
    // SAFETY: the status pointer may be null.
    unsafe { libc::waitpid(pid, ptr::null_mut(), libc::WNOHANG) == 0 }
}

fn reap() {
    UNREAPED.lock().unwrap_or_else(PoisonError::into_inner).retain(|&pid| is_running(pid));
}

/// A refusal only costs speed.
fn enlarge_buffer(socket: &UnixStream, option: libc::c_int) {
    let size = SOCKET_BUFFER;
    let length = size_of_val(&size) as libc::socklen_t;
    // SAFETY: both options take an int, and `length` is its size.
    unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            option,
            (&raw const size).cast(),
            length,
        )
    };
}

/// The child keeps every signal blocked, so that it runs none of the parent's handlers and
/// outlives the Ctrl-C after which the parent still needs it.
fn fork_with_signals_blocked() -> io::Result<libc::pid_t> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read. The child has only this thread, and takes no
    // lock but the allocator's, which the C library leaves usable after a fork.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let pid = libc::fork();
        let error = io::Error::last_os_error();
        if pid != 0 {
            libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        }
        if pid < 0 { Err(error) } else { Ok(pid) }
    }
}

fn become_worker(socket: RawFd) -> ! {
    // A panic must not unwind into the copy of the parent's frames and run their destructors.
    let _ = std::panic::catch_unwind(|| serve(keep_only(socket)?));
    // SAFETY: _exit takes no pointers, and runs none of the parent's exit handlers.
    unsafe { libc::_exit(0) }
}

/// Closes every inherited descriptor, so that a hung worker holds no pipe or device open.
fn keep_only(socket: RawFd) -> io::Result<UnixStream> {
    // SAFETY: the owners of the other descriptors are the parent's values, which this process
    // never uses or drops. The path ends in NUL, and `limit` is a valid place to write.
    unsafe {
        if libc::dup2(socket, WORKER_SOCKET) < 0 {
            return Err(io::Error::last_os_error());
        }
        close_from(WORKER_SOCKET + 1);
        for standard in 0..WORKER_SOCKET {
            libc::close(standard);
            libc::open(c"/dev/null".as_ptr(), libc::O_RDWR);
        }
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
        Ok(UnixStream::from_raw_fd(WORKER_SOCKET))
    }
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
            for descriptor in first..libc::sysconf(libc::_SC_OPEN_MAX).clamp(1024, 1 << 20) as RawFd
            {
                libc::close(descriptor);
            }
        }
    }
}

fn serve(socket: UnixStream) -> io::Result<()> {
    let mut requests = BufReader::new(&socket);
    let mut replies = BufWriter::with_capacity(SMALL_REPLY, &socket);
    loop {
        let mut header = [[0; size_of::<usize>()]; 2];
        requests.read_exact(header.as_flattened_mut())?;
        let [job, length] = header.map(usize::from_ne_bytes);
        let mut request = vec![0; length];
        requests.read_exact(&mut request)?;
        // SAFETY: only `Worker::call` writes to this socket. It sends the address of a `Job`,
        // and this process is a fork of the sender, with the same code at the same addresses.
        let job = unsafe { mem::transmute::<*const (), Job>(ptr::with_exposed_provenance(job)) };
        let reply = job(&request);
        replies.write_all(&reply.len().to_ne_bytes())?;
        replies.write_all(&reply)?;
        replies.flush()?;
    }
}
