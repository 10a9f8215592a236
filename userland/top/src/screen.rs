//! Taking the terminal, and giving it back however the view ends.

use crate::message::Message;
use log::LevelFilter;
use ratatui::{
    DefaultTerminal, Frame,
    crossterm::{
        event::{self, Event},
        execute,
        terminal::{EnterAlternateScreen, enable_raw_mode},
    },
};
use signal_hook::{consts::*, flag, low_level};
use std::{
    io::{self, IsTerminal},
    mem::ManuallyDrop,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::Sender,
    },
    thread,
    time::Duration,
};

/// The signals that a user or a supervisor sends, and that would end the process.
const FATAL: [i32; 7] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM];
/// The longest that keys are still read after the screen has closed.
const POLL: Duration = Duration::from_millis(100);

pub struct Screen {
    /// Its own drop panics if the terminal has hung up.
    terminal: ManuallyDrop<DefaultTerminal>,
    is_signalled: Arc<AtomicBool>,
    is_closed: Arc<AtomicBool>,
    log_level: LevelFilter,
}

impl Screen {
    /// Takes the terminal, whose keys then go to `outbox`.
    pub fn open(outbox: Sender<Message>) -> io::Result<Self> {
        let (is_signalled, is_closed) = (Arc::default(), Arc::default());
        for signal in FATAL {
            flag::register_conditional_default(signal, Arc::clone(&is_closed))?;
            flag::register(signal, Arc::clone(&is_signalled))?;
        }
        // A limit on file size then fails the save, which is told.
        flag::register(SIGXFSZ, Arc::default())?;
        let terminal = ratatui::try_init().inspect_err(|_| drop(ratatui::try_restore()))?;
        let (terminal, log_level) = (ManuallyDrop::new(terminal), log::max_level());
        let screen = Self { terminal, is_signalled, is_closed, log_level };
        if io::stderr().is_terminal() {
            log::set_max_level(LevelFilter::Off);
        }
        // This thread is never waited for: reading a terminal that has hung up may not return.
        let is_closed = Arc::clone(&screen.is_closed);
        thread::Builder::new().name("keys".into()).spawn(move || {
            let _ = read_keys(&is_closed, &outbox);
            outbox.send(Message::Close)
        })?;
        Ok(screen)
    }

    pub fn is_signalled(&self) -> bool {
        self.is_signalled.load(Relaxed)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        self.terminal.draw(draw).map(drop)
    }

    /// Has the next drawing write every cell.
    pub fn clear(&mut self) -> io::Result<()> {
        let area = self.terminal.size()?.into();
        self.terminal.resize(area)
    }

    /// Ctrl-Z, which a raw terminal passes on as a key.
    pub fn suspend(&mut self) -> io::Result<()> {
        self.give_back();
        low_level::raise(SIGTSTP)?;
        enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen)?;
        self.clear()
    }

    /// It can only fail on a terminal that is gone.
    fn give_back(&mut self) {
        let _ = self.terminal.show_cursor();
        let _ = ratatui::try_restore();
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.give_back();
        self.is_closed.store(true, Relaxed);
        log::set_max_level(self.log_level);
    }
}

fn read_keys(is_closed: &AtomicBool, outbox: &Sender<Message>) -> io::Result<()> {
    while !is_closed.load(Relaxed) {
        let message = match event::poll(POLL)?.then(event::read).transpose()? {
            Some(Event::Key(key)) => Message::Key(key),
            Some(Event::Resize(..)) => Message::Resized,
            _ => continue,
        };
        let _ = outbox.send(message);
    }
    Ok(())
}
