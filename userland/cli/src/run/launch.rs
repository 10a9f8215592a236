//! Running a command, held back until the sampler is ready for its first instruction.

use anyhow::{Context, anyhow};
use std::{
    ffi::{CString, OsString, c_char},
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStrExt, process::ExitStatusExt},
    },
    process::ExitStatus,
    time::{Duration, Instant},
};

/// How long a command that outlives the run has to obey SIGTERM.
const GRACE: Duration = Duration::from_secs(2);

/// A child process. If it is dropped while still held, it exits without running the command.
pub struct Command {
    name: OsString,
    pid: libc::pid_t,
    /// A byte written here lets the child go on.
    gate: Option<PipeWriter>,
    /// The child writes `errno` here if it cannot run the command.
    failure: PipeReader,
    status: Option<ExitStatus>,
}

impl Command {
    /// Forks. Call it before any thread is started or any signal is caught.
    pub fn hold(words: &[OsString]) -> anyhow::Result<Self> {
        let name = words.first().context("the command is empty")?.clone();
        let words = words.iter().map(|word| CString::new(word.as_bytes()));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        let pointers = words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]);
        let argv: Vec<*const c_char> = pointers.collect();
        let (held, gate) = io::pipe().context("cannot make a pipe")?;
        let (failure, report) = io::pipe().context("cannot make a pipe")?;
        // SAFETY: the child allocates nothing and takes no lock before it runs the command or exits.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()).context("cannot start a process"),
            0 => {
                drop(gate);
                run_when_released(held, report, &argv)
            }
            pid => {
                // SAFETY: these calls touch no memory, and `failure` is open.
                unsafe {
                    // If SIGCHLD were ignored, as a parent can leave it, the status would be lost.
                    libc::signal(libc::SIGCHLD, libc::SIG_DFL);
                    libc::fcntl(failure.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK);
                }
                Ok(Self { name, pid, gate: Some(gate), failure, status: None })
            }
        }
    }

    pub fn pid(&self) -> u32 {
        self.pid.unsigned_abs()
    }

    pub fn release(&mut self) {
        if let Some(mut gate) = self.gate.take() {
            // If the child has been killed meanwhile, its status tells.
            let _ = gate.write_all(&[0]);
        }
    }

    /// Whether the command has ended. It is an error if it could not be run at all.
    pub fn has_ended(&mut self) -> anyhow::Result<bool> {
        if self.status.is_some() || !self.reap() {
            return Ok(self.status.is_some());
        }
        let mut errno = [0; 4];
        if self.failure.read_exact(&mut errno).is_ok() {
            let cause = io::Error::from_raw_os_error(i32::from_ne_bytes(errno));
            return Err(anyhow!("cannot run {:?}: {cause}", self.name));
        }
        if let Some(status) = self.status.filter(|status| !status.success()) {
            log::warn!("{:?} ended with {status}", self.name);
        }
        Ok(true)
    }

    fn reap(&mut self) -> bool {
        if self.status.is_none() {
            let mut status = 0;
            // SAFETY: `status` is valid for writing.
            let reaped = unsafe { libc::waitpid(self.pid, &mut status, libc::WNOHANG) };
            self.status = (reaped > 0).then(|| ExitStatus::from_raw(status));
        }
        self.status.is_some()
    }
}

impl Drop for Command {
    fn drop(&mut self) {
        let was_held = self.gate.take().is_some();
        if self.reap() {
            return;
        }
        if !was_held {
            log::warn!("the run is over, so {:?} gets SIGTERM", self.name);
            // SAFETY: this touches no memory. The child is not reaped, so its pid is still its own.
            unsafe { libc::kill(self.pid, libc::SIGTERM) };
        }
        let deadline = Instant::now() + GRACE;
        while !self.reap() {
            if Instant::now() > deadline {
                return log::warn!("{:?} is still running, as pid {}", self.name, self.pid);
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

fn run_when_released(mut held: PipeReader, mut report: PipeWriter, argv: &[*const c_char]) -> ! {
    if held.read_exact(&mut [0]).is_ok() {
        // SAFETY: `argv` holds C strings that the caller keeps alive, and ends with a null pointer.
        unsafe {
            // Rust's runtime ignores SIGPIPE, and the command would inherit that.
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            libc::execvp(argv[0], argv.as_ptr());
        }
        let errno = io::Error::last_os_error().raw_os_error().unwrap_or(0);
        let _ = report.write_all(&errno.to_ne_bytes());
    }
    // SAFETY: this ends the child without running the parent's exit handlers.
    unsafe { libc::_exit(127) }
}
