//! `sample` on a real pseudo-terminal, and the screen that a user would see there.

use sample_vm_tests::{Case, sample_command, wait_until};
use std::{
    fs::File,
    io::{Read, Write},
    os::{
        fd::{AsRawFd, FromRawFd},
        unix::process::CommandExt,
    },
    process::{Child, ExitStatus},
    ptr,
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
};

pub struct Terminal {
    child: Child,
    /// Shared with the reader, which lets go of it when this does.
    master: Option<Arc<File>>,
    slave: File,
    parser: Arc<Mutex<vt100::Parser>>,
    reader: Option<JoinHandle<()>>,
    first_modes: [libc::tcflag_t; 3],
}

impl Terminal {
    /// Runs `sample` in the case's folder, as the leader of a session on 80 by 24.
    pub fn open(case: &Case, arguments: &[&str], environment: &[(&str, &str)]) -> Self {
        let (mut master, mut slave, mut size) = (0, 0, size(80, 24));
        // SAFETY: openpty writes two descriptors, which nothing else owns.
        let [master, slave] = unsafe {
            let (name, modes) = (ptr::null_mut(), ptr::null_mut());
            assert_eq!(libc::openpty(&mut master, &mut slave, name, modes, &raw mut size), 0);
            // The copies are closed on exec.
            [master, slave].map(|fd| File::from_raw_fd(fd).try_clone().unwrap())
        };
        let first_modes = modes(&slave);
        let mut command = sample_command();
        command.args(arguments).current_dir(case.path("."));
        command.env_remove("NO_COLOR").env("TERM", "xterm").envs(environment.iter().copied());
        let end = || slave.try_clone().unwrap();
        command.stdin(end()).stdout(end()).stderr(end());
        // SAFETY: the closure makes two system calls, and neither allocates nor locks.
        unsafe {
            command.pre_exec(|| {
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY as _, 0);
                Ok(())
            })
        };
        let child = command.spawn().unwrap();
        let (master, parser) =
            (Arc::new(master), Arc::new(Mutex::new(vt100::Parser::new(24, 80, 0))));
        let (source, screen) = (Arc::downgrade(&master), Arc::clone(&parser));
        let reader = thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Some(master) = source.upgrade() {
                let mut wanted =
                    libc::pollfd { fd: master.as_raw_fd(), events: libc::POLLIN, revents: 0 };
                // SAFETY: poll writes only to the one entry.
                if unsafe { libc::poll(&mut wanted, 1, 50) } > 0 {
                    let Ok(count @ 1..) = (&*master).read(&mut bytes) else { return };
                    screen.lock().unwrap().process(&bytes[..count]);
                }
            }
        });
        Self { child, master: Some(master), slave, parser, reader: Some(reader), first_modes }
    }

    pub fn screen(&self) -> vt100::Screen {
        self.parser.lock().unwrap().screen().clone()
    }

    pub fn lines(&self) -> Vec<String> {
        let screen = self.screen();
        screen.rows(0, screen.size().1).collect()
    }

    /// The screen as one line, so that it does not matter where a sentence wraps.
    pub fn words(&self) -> String {
        Vec::from_iter(self.lines().join(" ").split_whitespace()).join(" ")
    }

    pub fn press(&self, keys: &str) {
        self.master.as_deref().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    /// Waits until the screen has `text`.
    #[track_caller]
    pub fn expect(&self, text: &str) {
        wait_until(&format!("the screen has {text:?}"), || self.words().contains(text));
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.parser.lock().unwrap().screen_mut().set_size(rows, columns);
        let (master, size) = (self.master.as_ref().unwrap().as_raw_fd(), size(columns, rows));
        // SAFETY: the request reads one winsize.
        assert_eq!(unsafe { libc::ioctl(master, libc::TIOCSWINSZ, &size) }, 0);
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: kill touches no memory. The child is not reaped, so its id is still its own.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
    }

    /// Closes the terminal, as when a connection breaks.
    pub fn hang_up(&mut self) {
        self.master = None;
        self.reader.take().unwrap().join().unwrap();
    }

    #[track_caller]
    pub fn finish(&mut self) -> ExitStatus {
        wait_until("sample ends", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    /// Waits for the end, and checks that a shell would find the terminal as it left it.
    #[track_caller]
    pub fn finish_restored(&mut self) -> ExitStatus {
        let status = self.finish();
        wait_until("the first screen and the cursor are back", || {
            !self.screen().alternate_screen() && !self.screen().hide_cursor()
        });
        // FreeBSD revokes the slave when the leader of its session exits.
        assert_eq!(modes(self.master.as_deref().unwrap()), self.first_modes);
        status
    }

    pub fn is_raw(&self) -> bool {
        modes(&self.slave) != self.first_modes
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("The screen:\n{}", self.lines().join("\n"));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn size(columns: u16, rows: u16) -> libc::winsize {
    libc::winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}

fn modes(terminal: &File) -> [libc::tcflag_t; 3] {
    // SAFETY: all zeroes is a valid termios, and tcgetattr writes only to it.
    let modes = unsafe {
        let mut modes: libc::termios = std::mem::zeroed();
        assert_eq!(libc::tcgetattr(terminal.as_raw_fd(), &mut modes), 0);
        modes
    };
    [modes.c_iflag, modes.c_oflag, modes.c_lflag]
}
