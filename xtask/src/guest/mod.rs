//! FreeBSD guests: assembling one, booting it, and hearing from it.

pub mod console;
mod image;
mod machine;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Context, Result, bail};
use guest_agent::{Channel, Event};
use tempfile::TempDir;

use crate::{process, workspace};
pub use image::{Image, TESTS};
pub use machine::{CpuModel, Hypervisor, Machine, missing_for_emulation};

const BOOT_LIMIT: Duration = Duration::from_secs(1800);
/// How long after a job's own limit the guest may take to say that it has run out.
const SLACK: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(50);
/// The file is sparse, so this only bounds a job's output.
const EVENT_DISK_BYTES: u64 = 64 << 30;
const CONSOLE_LINES_SHOWN: usize = 60;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// How a command or a test ended.
#[derive(Debug, PartialEq, Eq)]
pub enum End {
    Exited(u8),
    /// It ran out of time, though the guest still answered.
    TimedOut,
    /// The whole guest fell silent.
    Froze,
    Panicked(String),
    /// The machine stopped, and the kernel gave no reason.
    Vanished,
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            End::Exited(status) => write!(f, "exit status {status}"),
            End::TimedOut => f.write_str("out of time"),
            End::Froze => f.write_str("the guest stopped answering"),
            End::Panicked(message) => write!(f, "kernel {message}"),
            End::Vanished => f.write_str("the machine stopped without a panic message"),
        }
    }
}

/// A running guest. Dropping it ends the machine.
pub struct Guest {
    machine: Machine,
    hypervisor: Child,
    events: Channel,
    event_disk: File,
    limit: Duration,
    console: PathBuf,
    dir: TempDir,
}

impl Guest {
    /// Boots a guest that runs one command. Its console goes to the file `console`.
    pub fn with_command(
        image: &Image,
        machine: Machine,
        limit: Duration,
        command: &[impl AsRef<OsStr>],
        console: &Path,
    ) -> Result<Guest> {
        let job = [OsStr::new("command")].into_iter().chain(command.iter().map(AsRef::as_ref));
        Guest::boot(image, machine, limit, job, console)
    }

    /// Boots a guest that runs the tests that libtest's arguments select, from the index `first`
    /// on and each within `limit`. Also returns the names of all that are selected.
    pub fn with_tests(
        image: &Image,
        machine: Machine,
        limit: Duration,
        (selection, first): (&[&str], usize),
        console: &Path,
    ) -> Result<(Guest, Vec<String>)> {
        let first = first.to_string();
        let job = ["tests", &first, TESTS].into_iter().chain(selection.iter().copied());
        let mut guest = Guest::boot(image, machine, limit, job.map(OsStr::new), console)?;
        match guest.next(Instant::now() + BOOT_LIMIT, true)? {
            Ok(Event::Tests(names)) => Ok((guest, names)),
            _ => bail!("the guest could not list its tests\n{}", guest.evidence()),
        }
    }

    fn boot<'word>(
        image: &Image,
        machine: Machine,
        limit: Duration,
        job: impl Iterator<Item = &'word OsStr>,
        console: &Path,
    ) -> Result<Guest> {
        let arch = image.sets.arch;
        process::progress(format_args!(
            "Booting FreeBSD {arch}; its console is in {}",
            console.display()
        ));
        let dir = workspace::scratch()?;
        let (root_disk, event_disk) =
            (dir.path().join(machine::ROOT_DISK), dir.path().join(machine::EVENT_DISK));
        let mut agent_args = vec![OsString::from(limit.as_secs().to_string())];
        agent_args.extend(job.map(OsStr::to_owned));
        image.write(machine.loader_settings(arch), &agent_args, &root_disk)?;
        File::create(&event_disk)?.set_len(EVENT_DISK_BYTES)?;

        let log = File::create(console)
            .with_context(|| format!("cannot create {}", console.display()))?;
        let mut command = machine.command(image.sets, dir.path())?;
        // An open pipe, since at the end of its input a console reads as hung up.
        command.stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log);
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(die_with_parent) };
        let disk = File::open(&event_disk)?;
        let events = Channel::new(disk.try_clone()?);
        let hypervisor = command.spawn().with_context(|| {
            format!("cannot run {}; is it installed?", command.get_program().display())
        })?;

        let mut guest = Guest {
            machine,
            hypervisor,
            events,
            event_disk: disk,
            limit,
            console: console.to_owned(),
            dir,
        };
        match guest.next(Instant::now() + BOOT_LIMIT, true)? {
            Ok(_) => {}
            Err(End::Vanished) => bail!("the guest did not start\n{}", guest.evidence()),
            Err(end) => bail!("the guest did not start: {end}\n{}", guest.evidence()),
        }
        // The hypervisor has them open. Without names they cannot outlast an interrupted run.
        fs::remove_file(root_disk)?;
        fs::remove_file(event_disk)?;
        Ok(guest)
    }

    /// Waits for the command or the next test, and passes on what it writes.
    pub fn wait(&mut self, mut output: impl FnMut(Stream, &[u8]) -> io::Result<()>) -> Result<End> {
        // Counted instructions make the guest's clock many times slower than ours.
        let pace = if self.machine.icount { 100 } else { 1 };
        let deadline = Instant::now() + self.limit * pace + SLACK;
        loop {
            match self.next(deadline, false)? {
                Ok(Event::Stdout(bytes)) => output(Stream::Stdout, &bytes)?,
                Ok(Event::Stderr(bytes)) => output(Stream::Stderr, &bytes)?,
                Ok(Event::Exited(status)) => return Ok(End::Exited(status)),
                Ok(Event::TimedOut) => return Ok(End::TimedOut),
                Ok(event) => bail!("the guest sent {event:?} out of turn"),
                Err(end) => return Ok(end),
            }
        }
    }

    /// The next event, or why there will be none.
    fn next(&mut self, deadline: Instant, starting: bool) -> Result<Result<Event, End>> {
        loop {
            // Asked first, so that all that a stopped machine wrote is read below.
            let stopped = self.hypervisor.try_wait()?.is_some();
            if let Some(event) = self.events.receive()? {
                return Ok(Ok(event));
            }
            let stopped = stopped || (starting && console::start_up_failed(&self.console()));
            if stopped || Instant::now() > deadline {
                let panic =
                    console::panic_in(&self.console()).map(|line| End::Panicked(line.to_owned()));
                return Ok(Err(panic.unwrap_or(if stopped { End::Vanished } else { End::Froze })));
            }
            thread::sleep(POLL);
        }
    }

    /// The last bytes of vtbd1, where a panic dumps after `dumpon /dev/vtbd1`.
    pub fn end_of_disk(&self, length: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.event_disk.read_exact_at(&mut bytes, EVENT_DISK_BYTES - length)?;
        Ok(bytes)
    }

    /// All that the console has shown so far.
    pub fn console(&self) -> String {
        workspace::read_text(&self.console).unwrap_or_default()
    }

    /// The end of the console, and where the rest is.
    pub fn evidence(&self) -> String {
        let tail = console::tail(&self.console(), CONSOLE_LINES_SHOWN);
        format!("---- the end of {} ----\n{tail}", self.console.display())
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        _ = self.hypervisor.kill();
        _ = self.hypervisor.wait();
        self.machine.destroy(self.dir.path());
    }
}

/// A new file for a console, which stays after the run.
pub fn new_console_log(label: &str) -> Result<PathBuf> {
    let prefix = format!("{label}-");
    let file = tempfile::Builder::new()
        .prefix(&prefix)
        .suffix(".log")
        .tempfile_in(workspace::folder("consoles")?)?;
    Ok(file.keep()?.1)
}

/// Runs a shell script in a guest and returns its standard output. Anything but success is an error.
pub fn run_script(image: &Image, machine: Machine, script: &str) -> Result<String> {
    let console = new_console_log(&image.sets.arch.to_string())?;
    let mut guest = Guest::with_command(
        image,
        machine,
        Duration::from_secs(3600),
        &["sh", "-ec", script],
        &console,
    )?;
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    match guest.wait(|stream, bytes| {
        if stream == Stream::Stdout { &mut stdout } else { &mut stderr }.write_all(bytes)
    })? {
        End::Exited(0) => fs::remove_file(console)?,
        end => bail!(
            "the guest's script failed: {end}\n{}\n{}",
            String::from_utf8_lossy(&stderr),
            guest.evidence()
        ),
    }
    Ok(String::from_utf8_lossy(&stdout).into_owned())
}

/// Keeps a hypervisor from running on when xtask is killed.
fn die_with_parent() -> io::Result<()> {
    // SAFETY: this request takes a signal number by value.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong)
    };
    // SAFETY: this request reads a signal number, which outlives the call.
    #[cfg(target_os = "freebsd")]
    unsafe {
        let mut signal = libc::SIGKILL;
        libc::procctl(libc::P_PID, 0, libc::PROC_PDEATHSIG_CTL, (&raw mut signal).cast())
    };
    Ok(())
}
