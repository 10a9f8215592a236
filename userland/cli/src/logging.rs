//! Messages on standard error: errors and warnings always, more with `-v` and `-d`.

use log::{LevelFilter, Log, Metadata, Record};
use std::{
    io::{self, Write},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

const ERASE_LINE: &str = "\r\x1b[K";

static SHOWS_PROGRESS: AtomicBool = AtomicBool::new(false);

struct Logger;

/// Sends the `log` macros to standard error.
pub fn start(debug: bool, verbose: bool) {
    // A program that embeds the command may have a logger of its own.
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(match (debug, verbose) {
            (true, _) => LevelFilter::Debug,
            (false, true) => LevelFilter::Info,
            (false, false) => LevelFilter::Warn,
        });
    }
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record) {
        let line = format!("sample: {}\n", printable(&record.args().to_string()));
        end_progress();
        write(&line);
    }

    fn flush(&self) {}
}

/// Shows a line on the terminal until the next one, or the next message. Says whether it could.
pub fn progress(line: &str) -> bool {
    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    // SAFETY: neither call takes a pointer. Not rustix's, as in a container the group can be 0.
    let can_show = !is_dumb && unsafe { libc::tcgetpgrp(libc::STDERR_FILENO) == libc::getpgrp() };
    if can_show {
        SHOWS_PROGRESS.store(true, Relaxed);
        write(&format!("{ERASE_LINE}{}", printable(line).replace('\n', " ")));
    }
    can_show
}

pub fn end_progress() {
    if SHOWS_PROGRESS.swap(false, Relaxed) {
        write(ERASE_LINE);
    }
}

fn write(text: &str) {
    // There is nowhere left to report a failure of standard error.
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Messages quote names from processes and files, which must not steer the terminal.
fn printable(message: &str) -> String {
    message.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}
