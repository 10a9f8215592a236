//! A running child: a fixture, or `sample` itself.

use crate::{Output, output, process, wait_until};
use std::{
    io::{Read, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
    time::Duration,
};

/// A child in a process group of its own. Dropping it kills the group.
pub struct Program {
    child: Child,
    command: String,
    stdout: Collector,
    stderr: Collector,
}

impl Program {
    /// Starts a command, with pipes for its input and output.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // SAFETY: the closure makes only system calls, and neither allocates nor locks.
        unsafe {
            command.process_group(0).pre_exec(|| {
                process::die_with_parent();
                // A shell's background job ignores it, and a child would inherit that.
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut started = command.spawn();
        // A program that was just copied is busy while another test's child holds the descriptor.
        wait_until("the program is not open for writing", || match &started {
            Err(error) if error.raw_os_error() == Some(libc::ETXTBSY) => {
                started = command.spawn();
                false
            }
            _ => true,
        });
        let mut child = started.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let stdout = Collector::new(child.stdout.take().expect("a pipe"));
        let stderr = Collector::new(child.stderr.take().expect("a pipe"));
        Self { child, command: format!("{command:?}"), stdout, stderr }
    }

    /// Waits until a fixture says that it is ready.
    #[track_caller]
    pub fn ready(self) -> Self {
        self.wait_for_stdout("ready");
        self
    }

    /// Waits until the program has used more CPU time than the way to its loop can take.
    #[track_caller]
    pub fn spinning(self) -> Self {
        self.spin_for_ms(20);
        self
    }

    /// Waits until the program has used this much more CPU time.
    #[track_caller]
    pub fn spin_for_ms(&self, ms: u64) {
        let enough = self.cpu_time() + Duration::from_millis(ms);
        wait_until("the fixture spins", || self.cpu_time() > enough);
    }

    /// Waits until all threads are asleep, and have stayed so from one look to the next.
    #[track_caller]
    pub fn asleep(self) -> Self {
        let mut before = None;
        wait_until("the fixture sleeps", || {
            let all_sleep = process::sleeping_threads(self.id()).iter().all(|&asleep| asleep);
            let now = all_sleep.then(|| self.cpu_time());
            std::mem::replace(&mut before, now) == now && all_sleep
        });
        self
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its process id, as an argument for `sample`.
    pub fn pid(&self) -> String {
        self.id().to_string()
    }

    /// The CPU time that it has used, by the kernel's own clock.
    pub fn cpu_time(&self) -> Duration {
        process::cpu_time(self.id())
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Waits for a `KEY=NUMBER` on standard output, and gives the number.
    #[track_caller]
    pub fn fact(&self, key: &str) -> u64 {
        self.wait_for_stdout(&format!("{key}="));
        output::fact(&self.stdout(), key)
    }

    /// The numbers in every `KEY=NUMBER` on standard output so far.
    pub fn facts(&self, key: &str) -> Vec<u64> {
        output::facts(&self.stdout(), key)
    }

    /// Waits until `text` is on standard output.
    #[track_caller]
    pub fn wait_for_stdout(&self, text: &str) {
        self.wait_for(&self.stdout, text);
    }

    /// Waits until `text` is on standard error.
    #[track_caller]
    pub fn wait_for_stderr(&self, text: &str) {
        self.wait_for(&self.stderr, text);
    }

    #[track_caller]
    fn wait_for(&self, stream: &Collector, text: &str) {
        let command = &self.command;
        wait_until(&format!("{command} says {text:?}"), || {
            stream.is_closed() || stream.text().contains(text)
        });
        let said = stream.text().contains(text);
        assert!(said, "{command} ended without {text:?}:\n{}{}", self.stdout(), self.stderr());
    }

    /// Sends a line to its standard input.
    pub fn cue(&self) {
        self.child.stdin.as_ref().expect("a pipe").write_all(b"\n").expect("the program reads");
    }

    /// Sends a signal to the process alone.
    pub fn signal(&self, signal: i32) {
        // SAFETY: kill touches no memory. The child is not reaped, so its id is still its own.
        assert_eq!(unsafe { libc::kill(self.id() as i32, signal) }, 0);
    }

    /// Sends a signal to its whole group, as a terminal does.
    pub fn signal_group(&self, signal: i32) {
        // SAFETY: as in `signal`.
        unsafe { libc::kill(-(self.id() as i32), signal) };
    }

    /// Sends SIGSTOP, and waits until it has stopped.
    #[track_caller]
    pub fn stop(&self) {
        self.signal(libc::SIGSTOP);
        wait_until("the program stops", || self.has_reached(libc::WSTOPPED));
    }

    /// Whether it has exited. It is not reaped.
    pub fn has_exited(&self) -> bool {
        self.has_reached(libc::WEXITED)
    }

    fn has_reached(&self, state: i32) -> bool {
        let options = state | libc::WNOHANG | libc::WNOWAIT;
        // SAFETY: all zeroes is a valid siginfo_t, and waitid writes only to it.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            libc::waitid(libc::P_PID, self.id() as libc::id_t, &mut info, options);
            info.si_signo != 0
        }
    }

    /// Waits until it has exited and its output is closed, as a shell pipeline would.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        wait_until(&format!("{} ends", self.command), || {
            self.stdout.is_closed() && self.stderr.is_closed() && self.has_exited()
        });
        self.signal_group(libc::SIGKILL);
        let status = self.child.wait().expect("a child");
        Output { status, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // Once `finish` has reaped it, `stdin` is gone and the id may be another's.
        if self.child.stdin.is_some() {
            self.signal_group(libc::SIGKILL);
            self.child.wait().expect("a child");
            if thread::panicking() {
                eprintln!("{} said:\n{}{}", self.command, self.stdout(), self.stderr());
            }
        }
    }
}

/// Reads a pipe as it fills.
struct Collector {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Collector {
    fn new(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut buffer = [0; 16384];
            while let Ok(count @ 1..) = pipe.read(&mut buffer) {
                shared.lock().unwrap().extend_from_slice(&buffer[..count]);
            }
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }

    fn is_closed(&self) -> bool {
        self.reader.is_finished()
    }
}
