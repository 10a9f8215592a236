//! Calling Cargo, and learning what it built.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::process::{self, Run};
use crate::workspace;

pub fn cargo(subcommand: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(workspace::root()).arg(subcommand);
    command
}

/// Cargo for another target. The flags replace the caller's `RUSTFLAGS`, which are for the host.
pub fn cross(subcommand: &str, triple: &str, rustflags: &[impl AsRef<str>]) -> Command {
    let flags: Vec<&str> = rustflags.iter().map(AsRef::as_ref).collect();
    let mut command = cargo(subcommand);
    command.args(["--target", triple]).env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    command
}

#[derive(Deserialize)]
pub struct Artifact {
    pub target: Target,
    pub filenames: Vec<PathBuf>,
    pub executable: Option<PathBuf>,
}

#[derive(Deserialize)]
pub struct Target {
    pub name: String,
}

/// Runs a build and returns all that it made or found fresh.
pub fn artifacts(command: &mut Command) -> Result<Vec<Artifact>> {
    command.env("CARGO_TERM_QUIET", (!process::shows_progress()).to_string());
    let messages = command.arg("--message-format=json-render-diagnostics").text()?;
    Ok(messages.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
}

/// The program that the target of this name became.
pub fn executable(artifacts: &[Artifact], name: &str) -> Result<PathBuf> {
    artifacts
        .iter()
        .filter(|artifact| artifact.target.name == name)
        .find_map(|artifact| artifact.executable.clone())
        .with_context(|| format!("Cargo built no program named {name}"))
}
