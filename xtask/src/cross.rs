//! Building userland for FreeBSD, and statically for Linux.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::arch::{Arch, Release};
use crate::process::{self, quote};
use crate::sets::Sets;
use crate::tools::{self, Zig};
use crate::{cargo, workspace};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_enum, default_value_t)]
    arch: Arch,
    #[command(flatten)]
    profile: Profile,
}

pub fn run(args: Args) -> Result<()> {
    let cross = Cross::new(args.arch, Sets::find(args.arch).as_ref())?;
    println!("{}", cross.cli(args.profile)?.display());
    Ok(())
}

#[derive(Clone, Copy, clap::Args)]
pub struct Profile {
    /// Build `sample` as it is shipped, which takes longer than the lightly optimised default
    #[arg(long)]
    pub release: bool,
}

impl Profile {
    pub const GUEST: Profile = Profile { release: false };
    pub const RELEASE: Profile = Profile { release: true };

    pub fn flag(self) -> &'static str {
        if self.release { "--profile=release" } else { "--profile=guest" }
    }
}

/// How to compile and link for one target.
pub struct Cross {
    pub triple: String,
    pub is_native: bool,
    rustflags: Vec<String>,
    /// `CC` and `AR`, for the C in the crate `ring`.
    c_tools: Vec<(&'static str, PathBuf)>,
    /// Holds the standard library for it.
    pub rust_sysroot: PathBuf,
}

impl Cross {
    /// Links statically against the base set or this FreeBSD system, and with neither, dynamically
    /// against Zig's stubs.
    pub fn new(arch: Arch, sets: Option<&Sets>) -> Result<Cross> {
        let mut cross = Cross::without_linker(arch)?;
        let base = sets.map(Sets::base).transpose()?;
        if base.is_some() || cfg!(target_os = "freebsd") {
            cross.rustflags.push("-Ctarget-feature=+crt-static".to_owned());
        }
        let linker = match base {
            Some(base) => static_linker(arch, &base)?,
            None if arch.is_native() => return Ok(cross),
            // Against FreeBSD 14's libc, so that the program runs on 14 and 15.
            None => zig_linker(Release::V14, &format!("{}-freebsd.14.0", arch.cpu()))?,
        };
        cross
            .rustflags
            .extend([format!("-Clinker={}", linker.display()), "-Clinker-flavor=gcc".to_owned()]);
        Ok(cross)
    }

    /// Links statically against Zig's musl.
    pub fn for_linux(arch: Arch) -> Result<Cross> {
        let mut cross = Cross::for_triple(format!("{}-unknown-linux-musl", arch.cpu()), false)?;
        let linker = zig_linker(Release::V15, &format!("{}-linux-musl", arch.cpu()))?;
        cross.rustflags.extend([
            format!("-Clinker={}", linker.display()),
            "-Clinker-flavor=gcc".to_owned(),
            "-Clink-self-contained=no".to_owned(),
            "-Cstrip=debuginfo".to_owned(),
        ]);
        Ok(cross)
    }

    /// Enough to check code. It does not depend on the sets, so new ones cause no new check.
    pub fn without_linker(arch: Arch) -> Result<Cross> {
        Cross::for_triple(arch.user_triple(), arch.is_native())
    }

    fn for_triple(triple: String, is_native: bool) -> Result<Cross> {
        let rust_sysroot = rust_sysroot(&triple)?;
        Ok(Cross {
            rustflags: vec![format!("--sysroot={}", rust_sysroot.display())],
            c_tools: if is_native { Vec::new() } else { c_tools(&triple)? },
            rust_sysroot,
            triple,
            is_native,
        })
    }

    pub fn cargo(&self, subcommand: &str) -> Command {
        let mut cargo = cargo::cross(subcommand, &self.triple, &self.rustflags);
        cargo.envs(self.c_tools.iter().map(|(name, path)| (format!("TARGET_{name}"), path)));
        cargo
    }

    /// Builds `sample`.
    pub fn cli(&self, profile: Profile) -> Result<PathBuf> {
        let mut build = self.cargo("build");
        build.args([profile.flag(), "--package=sample-cli"]);
        cargo::executable(&cargo::artifacts(&mut build)?, "sample")
    }
}

/// A Rust sysroot with an optimised standard library for a target: the toolchain's, or ours.
/// Built once, it serves every profile, clippy and plain `rustc`, which `-Zbuild-std` would not.
pub fn rust_sysroot(triple: &str) -> Result<PathBuf> {
    let toolchain = tools::rustc_print("sysroot")?;
    let libraries = Path::new("lib/rustlib").join(triple).join("lib");
    if toolchain.join(&libraries).exists() {
        return Ok(toolchain);
    }
    let name = format!("std-{}-{triple}", tools::rust_version()?);
    workspace::cached("tools", &name, |sysroot| {
        process::progress(format_args!("Building Rust's standard library for {triple}"));
        let package = workspace::scratch()?;
        let manifest = package.path().join("Cargo.toml");
        workspace::write(&manifest, "[workspace]\n[package]\nname = 'empty'\nedition = '2024'\n")?;
        workspace::write(&package.path().join("src/lib.rs"), "")?;

        let mut build =
            cargo::cross("build", triple, &["-Cforce-frame-pointers=yes", "-Cembed-bitcode=yes"]);
        build.args(["--release", "--manifest-path"]).arg(manifest);
        build.arg("--target-dir").arg(package.path().join("target"));
        build
            .arg("-Zbuild-std=std,panic_abort,test")
            .env("RUSTC_BOOTSTRAP", "1")
            .env("CARGO_FUTURE_INCOMPAT_REPORT_FREQUENCY", "never")
            // Cargo has no other setting for a source that lies outside the toolchain.
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", tools::rust_source()?);

        let built =
            cargo::artifacts(&mut build)?.into_iter().filter(|it| it.target.name != "empty");
        let place = sysroot.join(libraries);
        let is_library = |file: &PathBuf| file.extension().is_some_and(|it| it == "rlib");
        for library in built.flat_map(|it| it.filenames).filter(is_library) {
            workspace::copy(&library, &place.join(library.file_name().unwrap_or_default()))?;
        }
        Ok(())
    })
}

/// That C needs no header but the compiler's own.
fn c_tools(triple: &str) -> Result<Vec<(&'static str, PathBuf)>> {
    let (cc, ar) = if cfg!(target_os = "freebsd") {
        ("cc".to_owned(), "ar".to_owned())
    } else {
        let zig = Zig::for_release(Release::V15)?.program();
        let headers = quote(zig.with_file_name("lib/include"));
        (format!("{} clang -isystem {headers}", quote(&zig)), format!("{} ar", quote(&zig)))
    };
    let bare =
        "-nostdlibinc -ffreestanding -DRING_CORE_NOSTDLIBINC -Wno-unused-command-line-argument";
    let cc = format!("exec {cc} --target={triple} {bare} \"$@\"");
    Ok(vec![("CC", script("cc", &cc)?), ("AR", script("ar", &format!("exec {ar} \"$@\""))?)])
}

fn static_linker(arch: Arch, base: &Path) -> Result<PathBuf> {
    let (cc, ld) = if cfg!(target_os = "freebsd") {
        ("cc".to_owned(), "-fuse-ld=lld".to_owned())
    } else {
        let zig = quote(Zig::for_release(Release::V15)?.program());
        let lld = script("ld.lld", &format!("exec {zig} ld.lld \"$@\""))?;
        (format!("{zig} clang"), format!("--ld-path={}", quote(lld)))
    };
    let target = arch.user_triple();
    let quiet = "-Wno-unused-command-line-argument";
    script(
        "cc",
        &format!("exec {cc} --target={target}14 --sysroot={} {ld} {quiet} \"$@\"", quote(base)),
    )
}

/// Links against the C library that this release's Zig has for `target`.
fn zig_linker(release: Release, target: &str) -> Result<PathBuf> {
    let zig = quote(Zig::for_release(release)?.program());
    let cache = quote(workspace::folder("zig-cache")?);
    // Zig has no stubs for the libraries that the libc crate names but std does not call, and
    // brings an unwinder of its own.
    let body = format!(
        r#"for word do
    shift
    case $word in
    -lgcc_s) set -- "$@" -lunwind ;;
    -lkvm | -lmemstat | -lprocstat | -ldevstat | -Wl,--fix-cortex-a53-843419) ;;
    *) set -- "$@" "$word" ;;
    esac
done
export ZIG_GLOBAL_CACHE_DIR={cache} ZIG_LOCAL_CACHE_DIR={cache}
exec {zig} cc -target {target} "$@""#
    );
    script("cc", &body)
}

/// A shell script whose path changes with its text, so that Cargo links again when it does.
fn script(name: &str, body: &str) -> Result<PathBuf> {
    let dir = workspace::cached("linkers", &workspace::fingerprint((name, body)), |dir| {
        let path = dir.join(name);
        workspace::write(&path, format!("#!/bin/sh\n{body}\n"))?;
        Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
    })?;
    Ok(dir.join(name))
}
