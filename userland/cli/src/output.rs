//! `-o`: refusing a file that would destroy an input, and writing a report to it.

use crate::exit::usage;
use anyhow::Context;
use sample_session::Destination;
use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

/// The file that `-o` names, unless that is standard output.
pub fn file(path: Option<&Path>) -> Option<&Path> {
    path.filter(|path| path.as_os_str() != "-")
}

pub fn has_extension(path: Option<&Path>, extension: &str) -> bool {
    path.is_some_and(|path| path.to_string_lossy().to_ascii_lowercase().ends_with(extension))
}

/// Claims a file or standard output, unless it is standard input or one of `inputs`.
pub fn claim(path: Option<&Path>, inputs: &[PathBuf]) -> anyhow::Result<Destination> {
    let Some(path) = file(path) else { return Ok(Destination::stdout()?) };
    let identity = |file: rustix::fs::Stat| (file.st_dev, file.st_ino);
    if let Some(output) = rustix::fs::stat(path).ok().filter(|_| path.is_file()).map(identity) {
        let inputs = inputs.iter().map(rustix::fs::stat).chain([rustix::fs::fstat(io::stdin())]);
        if inputs.flatten().any(|input| identity(input) == output) {
            let path = path.display();
            return Err(usage(format!("-o {path} would replace an input; choose another name")));
        }
    }
    Destination::claim(path).with_context(|| format!("cannot write {}", path.display()))
}

/// As [`claim`], for a report. That never takes the place of a capture file.
pub fn claim_for_report(path: Option<&Path>, inputs: &[PathBuf]) -> anyhow::Result<Destination> {
    if let Some(path) = file(path).filter(|path| fs::metadata(path).is_ok_and(|it| it.is_file()))
        && File::open(path).is_ok_and(|file| sample_profile::read_run(file).is_ok())
    {
        let path = path.display();
        return Err(usage(format!(
            "-o {path} would replace the capture file; choose another name"
        )));
    }
    claim(path, inputs)
}

/// Writes a report. A file appears only once it is whole.
pub fn write(
    destination: &Destination,
    is_private: bool,
    report: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> anyhow::Result<()> {
    let written = destination.stage(is_private).and_then(|file| {
        let mut out = BufWriter::with_capacity(1 << 16, file);
        report(&mut out)?;
        out.flush()?;
        out.get_mut().commit()
    });
    written.with_context(|| format!("cannot write {}", destination.path().display()))
}
