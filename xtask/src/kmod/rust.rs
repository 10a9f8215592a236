//! Compiling Rust for the kernel.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::arch::Arch;
use crate::process::Run;
use crate::{cargo, tools, workspace};

/// The compiler insists on this crate. The kernel has the few routines that the module calls.
const NO_BUILTINS: &str = "#![allow(internal_features)]\n#![feature(compiler_builtins)]\n#![compiler_builtins]\n#![no_std]\n";

/// Cargo, set up to compile the module's Rust code as the kernel needs it.
pub fn kernel_cargo(subcommand: &str, arch: Arch) -> Result<Command> {
    let mut flags = vec!["-Cforce-frame-pointers=yes", "-Cforce-unwind-tables=no"];
    flags.extend(match arch {
        // The loader has no GOT, and without RELRO calls do not go through one.
        Arch::Amd64 => ["-Crelocation-model=static", "-Crelro-level=off", "-Ccode-model=kernel"],
        // x18 points at the per-CPU data.
        Arch::Arm64 => ["-Crelocation-model=pic", "-Zfixed-x18", "-Zbranch-protection=bti,pac-ret"],
    });
    let sysroot = format!("--sysroot={}", sysroot(arch.kernel_triple(), &flags)?.display());
    flags.push(&sysroot);
    let mut command = cargo::cross(subcommand, arch.kernel_triple(), &flags);
    command.args(["--package", "sample-driver", "--profile", "kmod"]).env("RUSTC_BOOTSTRAP", "1");
    Ok(command)
}

/// `core`, compiled with these flags. `-Zbuild-std` would want crates that an offline build lacks.
fn sysroot(triple: &str, flags: &[&str]) -> Result<PathBuf> {
    let name =
        format!("core-{}-{}", tools::rust_version()?, workspace::fingerprint((triple, flags)));
    workspace::cached("tools", &name, |sysroot| {
        let builtins = sysroot.join("compiler_builtins.rs");
        workspace::write(&builtins, NO_BUILTINS)?;
        let core = tools::rust_source()?.join("core/src/lib.rs");
        for (name, source) in [("core", core), ("compiler_builtins", builtins)] {
            tools::rustc()
                .env("RUSTC_BOOTSTRAP", "1")
                .args(["--edition=2024", "--crate-type=rlib", "--cap-lints=allow", "-O", "-g"])
                .args(["--crate-name", name, "--target", triple])
                .args(flags)
                .arg("--sysroot")
                .arg(sysroot)
                .arg("--out-dir")
                .arg(sysroot.join("lib/rustlib").join(triple).join("lib"))
                .arg(source)
                .run()?;
        }
        Ok(())
    })
}
