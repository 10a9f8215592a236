//! Running a command, held back until the sampler is ready for its first instruction.

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use std::{
    ffi::{CString, OsStr, OsString},
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::unix::{ffi::OsStrExt, process::ExitStatusExt},
    process::ExitStatus,
    time::{Duration, Instant},
};

/// How long a command that outlives the run has to obey SIGTERM.
const GRACE: Duration = Duration::from_secs(2);

/// A child process. If it is dropped while still held, it exits without running the command.
pub struct Command {
    name: OsString,
    child: Child,
    /// A child that only waits. A signal that ends it went to the whole process group, as Ctrl-C
    /// does, and so the command has had it too.
    witness: Child,
    /// The child writes `errno` here if it cannot run the command.
    failure: PipeReader,
    was_ended_by_us: bool,
}

impl Command {
    /// Forks. Call it before any thread is started or any signal is caught.
    pub fn hold(words: &[OsString]) -> Result<Self> {
        let name = words.first().context("the command is empty")?.clone();
        let words = words.iter().map(|word| CString::new(word.as_bytes()));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        let argv = Vec::from_iter(words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]));
        let witness = Child::hold(|| {})?;
        let (failure, mut report) = io::pipe().context("cannot make a pipe")?;
        let child = Child::hold(move || {
            // SAFETY: `argv` holds C strings that `words` keeps alive, and ends with a null pointer.
            unsafe {
                // Rust's runtime ignores SIGPIPE, and the command would inherit that.
                libc::signal(libc::SIGPIPE, libc::SIG_DFL);
                libc::execvp(argv[0], argv.as_ptr());
            }
            let errno = io::Error::last_os_error().raw_os_error().unwrap_or(0);
            let _ = report.write_all(&errno.to_ne_bytes());
        })?;
        // SAFETY: this touches no memory. If SIGCHLD were ignored, as a parent can leave it, the
        // status would be lost.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        rustix::io::ioctl_fionbio(&failure, true)?;
        Ok(Self { name, child, witness, failure, was_ended_by_us: false })
    }

    /// The program, as it was given.
    pub fn name(&self) -> &OsStr {
        &self.name
    }

    /// Waits for the command, and gives its status, unless it never ran or it was we who ended it.
    pub fn finish(mut self) -> Option<ExitStatus> {
        if self.child.gate.is_some() || self.was_ended_by_us {
            return None;
        }
        if !self.child.ends_within(GRACE) {
            log::warn!("waiting for {:?} (pid {}) to end", self.name, self.pid());
            self.child.ends_within(Duration::MAX);
        }
        self.child.status
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.pid.as_raw_pid().unsigned_abs()
    }

    pub(crate) fn release(&mut self) {
        self.child.release();
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.ends_within(Duration::ZERO)
    }

    /// Fails if the command could not be run at all.
    pub(crate) fn check(&self) -> Result<()> {
        let mut errno = [0; 4];
        if (&self.failure).read_exact(&mut errno).is_ok() {
            let cause = io::Error::from_raw_os_error(i32::from_ne_bytes(errno));
            bail!("cannot run {:?}: {cause}", self.name);
        }
        Ok(())
    }

    /// Ends a command that outlives its run, unless it has been told to end already.
    pub(crate) fn end_with_run(&mut self) {
        self.witness.release();
        self.witness.ends_within(GRACE);
        // SAFETY: neither call takes a pointer. Not rustix's, as in a container the group can be 0.
        let is_in_our_group =
            unsafe { libc::getpgid(self.child.pid.as_raw_pid()) == libc::getpgrp() };
        let was_told =
            is_in_our_group && self.witness.status.is_some_and(|it| it.signal().is_some());
        if was_told || self.has_ended() {
            return;
        }
        log::warn!("the run is over, so {:?} gets SIGTERM", self.name);
        // The child is not reaped, so its pid is still its own.
        self.was_ended_by_us = kill_process(self.child.pid, Signal::TERM).is_ok();
        if !self.child.ends_within(GRACE) {
            log::warn!("{:?} is still running, as pid {}", self.name, self.pid());
        }
    }
}

struct Child {
    pid: Pid,
    /// A byte written here lets the child go on. Closing it ends the child.
    gate: Option<PipeWriter>,
    status: Option<ExitStatus>,
}

impl Child {
    /// `then` runs in the child, and must allocate nothing and take no lock.
    fn hold(mut then: impl FnMut()) -> Result<Self> {
        let (mut held, gate) = io::pipe().context("cannot make a pipe")?;
        // SAFETY: the child allocates nothing and takes no lock before it runs a program or exits.
        let pid = unsafe { libc::fork() };
        if pid < 0 {
            return Err(io::Error::last_os_error()).context("cannot start a process");
        }
        if let Some(pid) = Pid::from_raw(pid) {
            return Ok(Self { pid, gate: Some(gate), status: None });
        }
        drop(gate);
        if held.read_exact(&mut [0]).is_ok() {
            then();
        }
        // SAFETY: this ends the child without running the parent's exit handlers.
        unsafe { libc::_exit(127) }
    }

    fn release(&mut self) {
        if let Some(mut gate) = self.gate.take() {
            // If the child has been killed meanwhile, its status tells.
            let _ = gate.write_all(&[0]);
        }
    }

    fn ends_within(&mut self, patience: Duration) -> bool {
        let began = Instant::now();
        while self.status.is_none() {
            match waitpid(Some(self.pid), WaitOptions::NOHANG) {
                Ok(Some((_, status))) => self.status = Some(ExitStatus::from_raw(status.as_raw())),
                Ok(None) if began.elapsed() < patience => {
                    std::thread::sleep((began.elapsed() / 4).min(Duration::from_millis(50)));
                }
                _ => return false,
            }
        }
        true
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.gate.take().is_some() {
            self.ends_within(GRACE);
        }
    }
}
