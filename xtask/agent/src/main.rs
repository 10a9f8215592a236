//! The last thing that a guest's start-up script runs.
//!
//! ```text
//! guest-agent DISK SECONDS command PROGRAM [ARGUMENT...]
//! guest-agent DISK SECONDS tests FIRST PROGRAM [FILTER...]
//! ```
//!
//! The second form runs a libtest program once for each test, from the index `FIRST` on.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};
use std::{env, thread};

use guest_agent::{Channel, Event};

/// How long output is awaited from processes that were killed but cannot exit.
const GRACE: Duration = Duration::from_secs(20);
const NOT_FOUND: u8 = 127;
const CANNOT_RUN: u8 = 126;

fn main() -> io::Result<()> {
    let args: Vec<OsString> = env::args_os().skip(1).collect();
    let [disk, seconds, mode, rest @ ..] = &args[..] else { return Err(usage()) };
    let limit = Duration::from_secs(number(seconds)? as u64);
    let mut host = Channel::new(File::options().write(true).open(disk)?);
    descendants::adopt()?;
    host.send(&Event::Ready)?;
    match (mode.to_str(), rest) {
        (Some("command"), [program, args @ ..]) => {
            run(Command::new(program).args(args), limit, &mut host)?
        }
        (Some("tests"), [first, program, filter @ ..]) => {
            let names = list_tests(program, filter)?;
            host.send(&Event::Tests(names.clone()))?;
            for name in names.iter().skip(number(first)?) {
                let mut test = Command::new(program);
                run(
                    test.args(["--exact", name, "--nocapture", "--color=never"]),
                    limit,
                    &mut host,
                )?;
            }
        }
        _ => return Err(usage()),
    }
    // The host ends the guest once it has read everything.
    loop {
        thread::park();
    }
}

fn usage() -> io::Error {
    io::Error::other("wrong arguments")
}

fn number(word: &OsStr) -> io::Result<usize> {
    word.to_str().and_then(|word| word.parse().ok()).ok_or_else(usage)
}

fn list_tests(program: &OsStr, filter: &[OsString]) -> io::Result<Vec<String>> {
    let mut list = Command::new(program);
    let output =
        list.args(["--list", "--format=terse"]).args(filter).stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(io::Error::other(format!("cannot list the tests: {}", output.status)));
    }
    let lines = String::from_utf8_lossy(&output.stdout);
    Ok(lines.lines().filter_map(|line| line.strip_suffix(": test")).map(String::from).collect())
}

/// Runs one command, sends its output and then its end, and leaves none of its processes behind.
fn run(command: &mut Command, limit: Duration, host: &mut Channel) -> io::Result<()> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // SAFETY: the closure makes only async-signal-safe calls.
    unsafe { command.pre_exec(leave_the_console) };
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => {
            let message = format!("{}: {error}\n", command.get_program().display());
            host.send(&Event::Stderr(message.into_bytes()))?;
            let missing = error.kind() == io::ErrorKind::NotFound;
            return host.send(&Event::Exited(if missing { NOT_FOUND } else { CANNOT_RUN }));
        }
    };
    let (sender, events) = mpsc::sync_channel(16);
    forward(child.stdout.take().expect("it is piped"), Event::Stdout, sender.clone());
    forward(child.stderr.take().expect("it is piped"), Event::Stderr, sender.clone());
    reap(child.id(), sender);

    let mut deadline = Instant::now() + limit;
    let mut end = None;
    loop {
        let left = deadline.checked_duration_since(Instant::now());
        match left.and_then(|left| events.recv_timeout(left).ok()) {
            Some(exited @ Event::Exited(_)) => {
                descendants::kill();
                end = Some(exited);
                deadline = Instant::now() + GRACE;
            }
            Some(output) => host.send(&output)?,
            None => break,
        }
    }
    if end.is_none() {
        send_kernel_stacks(host)?;
    }
    host.send(&end.unwrap_or(Event::TimedOut))
}

/// Start-up scripts have the console as their terminal, and ignore some of its signals.
fn leave_the_console() -> io::Result<()> {
    // SAFETY: neither call takes a pointer, and the default action needs no handler.
    unsafe {
        libc::setsid();
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP] {
            libc::signal(signal, libc::SIG_DFL);
        }
    }
    Ok(())
}

fn forward(
    mut pipe: impl Read + Send + 'static,
    event: fn(Vec<u8>) -> Event,
    sender: SyncSender<Event>,
) {
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = pipe.read(&mut buffer) {
            if sender.send(event(buffer[..length].to_vec())).is_err() {
                break;
            }
        }
    });
}

/// Waits for the command and for the orphans that it leaves, until none is left.
fn reap(command: u32, sender: SyncSender<Event>) {
    thread::spawn(move || {
        let mut status = 0;
        // SAFETY: `status` is valid for the write.
        while let pid @ 1.. = unsafe { libc::wait(&mut status) } {
            if pid as u32 == command {
                let status = ExitStatus::from_raw(status);
                let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0));
                _ = sender.send(Event::Exited(code as u8));
            }
        }
    });
}

fn send_kernel_stacks(host: &mut Channel) -> io::Result<()> {
    let mut procstat = Command::new("procstat");
    // The reaper collects it, so only its output can be had here.
    let Some(mut pipe) = procstat
        .args(["-kk", "-a"])
        .stdout(Stdio::piped())
        .spawn()
        .ok()
        .and_then(|child| child.stdout)
    else {
        return Ok(());
    };
    let mut text = b"\nOut of time. The kernel stacks:\n".to_vec();
    pipe.read_to_end(&mut text)?;
    text.chunks(guest_agent::MAX_PAYLOAD)
        .try_for_each(|part| host.send(&Event::Stderr(part.to_vec())))
}

#[cfg(target_os = "freebsd")]
mod descendants {
    use std::ffi::{c_int, c_uint, c_void};
    use std::{io, ptr};

    const PROC_SPROTECT: c_int = 1;
    const PPROT_SET: c_int = 1;

    /// `struct procctl_reaper_kill`. With no flags it means every descendant.
    #[repr(C)]
    struct ReaperKill {
        signal: c_int,
        flags_and_results: [c_uint; 19],
    }

    /// Makes this process the parent of all orphans below it, and safe from the out-of-memory killer.
    pub fn adopt() -> io::Result<()> {
        let mut protect = PPROT_SET;
        // SAFETY: the first request takes no data, and the second an int.
        unsafe {
            control(libc::PROC_REAP_ACQUIRE, ptr::null_mut())?;
            control(PROC_SPROTECT, (&raw mut protect).cast())
        }
    }

    pub fn kill() {
        let mut request = ReaperKill { signal: libc::SIGKILL, flags_and_results: [0; _] };
        // SAFETY: this request takes that struct. It fails when there is nobody to kill.
        _ = unsafe { control(libc::PROC_REAP_KILL, (&raw mut request).cast()) };
    }

    /// # Safety
    ///
    /// `data` is what procctl(2) expects for `request`.
    unsafe fn control(request: c_int, data: *mut c_void) -> io::Result<()> {
        // SAFETY: the caller vouches for `data`.
        match unsafe { libc::procctl(libc::P_PID, std::process::id().into(), request, data) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

#[cfg(not(target_os = "freebsd"))]
mod descendants {
    pub fn adopt() -> std::io::Result<()> {
        Err(std::io::Error::other("the agent runs only in a FreeBSD guest"))
    }

    pub fn kill() {}
}
