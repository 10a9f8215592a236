//! The compilers and sources that a cross build needs, fetched into the build folder on first use.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};

use crate::arch::Release;
use crate::process::{self, Run};
use crate::workspace;

/// A tool that this machine lacks, with the cure. A test that meets this error is skipped.
#[derive(Debug)]
pub struct Missing(pub &'static str);

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "this needs {}", self.0)
    }
}

/// A Zig installation. It brings clang, lld, and one FreeBSD release's headers and libc stubs.
pub struct Zig(PathBuf);

impl Zig {
    pub fn for_release(release: Release) -> Result<Zig> {
        let version = match release {
            Release::V14 => "0.15.2",
            Release::V15 => "0.17.1",
        };
        let dir = workspace::cached("tools", &format!("zig-{version}"), |dir| {
            let pip = Command::new("python3").args(["-m", "pip", "--version"]).output();
            ensure!(
                pip.is_ok_and(|it| it.status.success()),
                Missing("pip, to fetch Zig; install python3-pip")
            );
            process::progress(format_args!(
                "Fetching Zig {version}, for FreeBSD {release}'s headers"
            ));
            Command::new("python3")
                .args(["-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target"])
                .arg(dir)
                .arg(format!("ziglang=={version}"))
                .env("PIP_ROOT_USER_ACTION", "ignore")
                .run()
                .context("cannot fetch Zig from PyPI")
        })?;
        Ok(Zig(dir.join("ziglang")))
    }

    pub fn program(&self) -> PathBuf {
        self.0.join("zig")
    }

    /// One of the programs inside Zig, such as `clang` or `ld.lld`.
    pub fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(self.program());
        command.arg(name);
        command
    }

    pub fn libc_headers(&self) -> PathBuf {
        self.0.join("lib/libc/include")
    }
}

pub fn rustc() -> Command {
    let mut command = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    command.current_dir(workspace::root());
    command
}

pub fn rustc_print(what: &str) -> Result<PathBuf> {
    Ok(rustc().args(["--print", what]).text()?.trim_end().into())
}

/// The compiler's version, such as `1.95.0`.
pub fn rust_version() -> Result<String> {
    let line = rustc().arg("--version").text()?;
    Ok(line.split_whitespace().nth(1).context("rustc printed no version")?.to_owned())
}

/// The source of the standard library: the toolchain's, else rustup's, else conda-forge's.
pub fn rust_source() -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let installed = rustc_print("sysroot")?.join(LIBRARY);
    let version = rust_version()?;
    let name = format!("rust-src-{version}");
    let was_fetched = workspace::folder("tools")?.join(&name).exists();
    if installed.exists() || (!was_fetched && add_with_rustup(&installed)) {
        return Ok(installed);
    }
    let fetched = workspace::cached("tools", &name, |dir| {
        let conda = process::find(&["micromamba", "mamba", "conda"]).context(Missing(
            "the source of Rust's standard library; run `rustup component add rust-src`",
        ))?;
        process::progress(format_args!("Fetching the source of Rust {version}'s standard library"));
        let prefix = dir.join("prefix");
        Command::new(conda)
            .args([
                "create",
                "--quiet",
                "--yes",
                "--no-deps",
                "--channel",
                "conda-forge",
                "--prefix",
            ])
            .arg(&prefix)
            .arg(format!("rust-src={version}"))
            .run()?;
        Ok(std::fs::rename(prefix.join("lib"), dir.join("lib"))?)
    })?;
    Ok(fetched.join(LIBRARY))
}

fn add_with_rustup(library: &Path) -> bool {
    let mut rustup = Command::new("rustup");
    rustup.args(["component", "add", "rust-src"]).current_dir(workspace::root());
    rustup.output().is_ok() && library.exists()
}

/// An `objcopy` for any architecture. Rust's own comes first, as nothing need be installed for it.
pub fn objcopy() -> Result<Command> {
    let bundled = rustc_print("target-libdir")?.with_file_name("bin").join("rust-objcopy");
    let program = Some(bundled)
        .filter(|path| path.exists())
        .or_else(|| process::find(&["llvm-objcopy", "llvm-objcopy-19"]))
        .context(Missing("llvm-objcopy; install LLVM"))?;
    let mut command = Command::new(program);
    // Rust's own does not find the toolchain's LLVM library by itself.
    command.env("LD_LIBRARY_PATH", rustc_print("sysroot")?.join("lib"));
    Ok(command)
}

/// libarchive's tar, which reads release sets and writes ISO images and packages.
pub fn bsdtar() -> Result<Command> {
    let program = process::find(&["bsdtar"]);
    Ok(Command::new(program.context(Missing("bsdtar; install libarchive-tools"))?))
}
