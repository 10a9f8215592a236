//! Running other programs.

use std::env;
use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub trait Run {
    /// Runs to a successful end. What it prints goes to standard error, as standard output is
    /// kept for results.
    fn run(&mut self) -> Result<()>;

    /// Runs to a successful end and returns its standard output.
    fn bytes(&mut self) -> Result<Vec<u8>>;

    fn text(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).into_owned())
    }
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        finish(self.stdout(io::stderr())).map(drop)
    }

    fn bytes(&mut self) -> Result<Vec<u8>> {
        finish(self.stdout(Stdio::piped()))
    }
}

fn finish(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = command
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {program}; is it installed?"))?;
    let first_words: Vec<_> = command.get_args().take(4).map(OsStr::to_string_lossy).collect();
    ensure!(
        output.status.success(),
        "`{program} {} ...` failed ({})",
        first_words.join(" "),
        output.status
    );
    Ok(output.stdout)
}

/// Progress is for a terminal only, so that a script gets from `vm-run` just what the guest wrote.
pub fn shows_progress() -> bool {
    io::stderr().is_terminal()
}

pub fn progress(message: impl Display) {
    if shows_progress() {
        eprintln!("{message}");
    }
}

/// The first of these programs that is on the `PATH`.
pub fn find(names: &[&str]) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    names.iter().find_map(|name| {
        env::split_paths(&path).map(|dir| dir.join(name)).find(|file| file.is_file())
    })
}

/// Like [`find`], but says that the test is skipped if there is none.
#[cfg(test)]
pub fn find_for_test(names: &[&str]) -> Option<PathBuf> {
    find(names).or_else(|| {
        crate::skip::announce("a test of xtask", &format!("needs {}", names[0])).unwrap();
        None
    })
}

/// A word that a POSIX shell reads back unchanged.
pub fn quote_bytes(word: impl AsRef<OsStr>) -> Vec<u8> {
    let parts: Vec<_> = word.as_ref().as_encoded_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &*parts.join(&br"'\''"[..]), b"'"].concat()
}

pub fn quote(word: impl AsRef<OsStr>) -> String {
    String::from_utf8_lossy(&quote_bytes(word)).into_owned()
}
