//! Compiling C for the kernel.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::arch::{Arch, Release};
use crate::process::Run;
use crate::tools::Zig;
use crate::workspace;

/// Without `SMP`, all that holds a CPU set has another layout than in the kernel.
const DEFINES: &str = "-D_KERNEL -DKLD_MODULE -DSMP=1 -DMAC=1 -DVIMAGE=1";
const CODE: &str = "-std=gnu17 -O2 -g -nostdinc -ffreestanding -fwrapv -fno-strict-aliasing \
    -fno-common -fno-stack-protector -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer \
    -fno-asynchronous-unwind-tables -fno-unwind-tables -fno-addrsig";
const WARNINGS: &str = "-Wall -Werror -Wno-pointer-sign";

pub struct Toolchain {
    pub arch: Arch,
    pub release: Release,
    /// Supplies clang and lld, except on FreeBSD, which has its own.
    zig: Option<Zig>,
    header_flags: Vec<String>,
}

impl Toolchain {
    /// Takes the headers from the kernel's sources if there are any, and else from Zig.
    pub fn new(arch: Arch, wanted: Option<Release>) -> Result<Toolchain> {
        let (release, header_flags) = match kernel_sources() {
            Some(sys) => source_headers(arch, wanted, &std::path::absolute(sys)?)?,
            None => zig_headers(arch, wanted.unwrap_or(Release::V15))?,
        };
        let zig = if cfg!(target_os = "freebsd") { None } else { Some(Zig::for_release(release)?) };
        Ok(Toolchain { arch, release, zig, header_flags })
    }

    pub fn linker(&self) -> Command {
        self.zig.as_ref().map_or_else(|| Command::new("ld.lld"), |zig| zig.tool("ld.lld"))
    }

    /// Compiles one file into `dir`, unless that is done. With `collectable`, the linker can drop
    /// each unused function by itself.
    pub fn compile(&self, source: &Path, dir: &Path, collectable: bool) -> Result<PathBuf> {
        let mut cc = self.zig.as_ref().map_or_else(|| Command::new("cc"), |zig| zig.tool("clang"));
        cc.arg(format!("--target={}{}", self.arch.user_triple(), self.release));
        let machine = match self.arch {
            Arch::Amd64 => {
                "-fno-pic -mcmodel=kernel -mno-red-zone -mno-mmx -mno-sse -mno-avx -msoft-float"
            }
            Arch::Arm64 => {
                "-fPIC -mgeneral-regs-only -ffixed-x18 -mbranch-protection=standard -mno-outline-atomics"
            }
        };
        cc.args([DEFINES, CODE, WARNINGS, machine].into_iter().flat_map(str::split_whitespace));
        if collectable {
            cc.args(["-ffunction-sections", "-fdata-sections"]);
        }
        cc.args(&self.header_flags).arg("-I").arg(generated_headers()?).arg("-c").arg(source);

        let stem = source.file_stem().unwrap_or_default().display();
        let object = dir.join(format!("{stem}-{}.o", workspace::fingerprint(format!("{cc:?}"))));
        let inputs = object.with_extension("d");
        if !is_fresh(&object, &inputs) {
            cc.arg("-MD").arg("-MF").arg(&inputs).arg("-o").arg(&object).run()?;
        }
        Ok(object)
    }
}

/// The releases that this machine has headers for.
pub fn releases() -> Result<Vec<Release>> {
    kernel_sources().map_or(Ok(Release::ALL.into()), |sys| Ok(vec![release_of_sources(&sys)?]))
}

fn kernel_sources() -> Option<PathBuf> {
    let systems = cfg!(target_os = "freebsd").then(|| "/usr/src/sys".into());
    env::var_os("SYSDIR").map(PathBuf::from).or(systems)
}

fn release_of_sources(sys: &Path) -> Result<Release> {
    let param = workspace::read_text(&sys.join("sys/param.h"))
        .context("install the kernel sources (src.txz), or set SYSDIR to their sys folder")?;
    Release::of_param_header(&param)
}

fn zig_headers(arch: Arch, release: Release) -> Result<(Release, Vec<String>)> {
    let headers = Zig::for_release(release)?.libc_headers();
    let flags = vec![
        // Zig's headers leave the version to the compiler.
        format!("-D__FreeBSD_version={}", release.oldest_version()),
        format!("-isystem{}/{}-freebsd-none", headers.display(), arch.cpu()),
        format!("-isystem{}/generic-freebsd", headers.display()),
    ];
    Ok((release, flags))
}

fn source_headers(
    arch: Arch,
    wanted: Option<Release>,
    sys: &Path,
) -> Result<(Release, Vec<String>)> {
    let release = release_of_sources(sys)?;
    ensure!(
        wanted.is_none_or(|wanted| wanted == release),
        "{} holds FreeBSD {release}; set SYSDIR to the sources of the release that you want",
        sys.display()
    );
    let links = workspace::cached(
        "kmod",
        &format!("links-{}", workspace::fingerprint((sys, arch.cpu()))),
        |dir| {
            for (name, machine) in
                [("machine", &*arch.to_string()), ("x86", "x86"), ("i386", "i386")]
            {
                std::os::unix::fs::symlink(sys.join(machine).join("include"), dir.join(name))?;
            }
            Ok(())
        },
    )?;
    let dirs = [links, sys.to_owned(), sys.join("contrib/ck/include")];
    Ok((release, dirs.iter().map(|dir| format!("-isystem{}", dir.display())).collect()))
}

/// The headers that are made here. The empty `vnode_if.h` stands in for the one that a kernel
/// build generates: the shim declares the few vnode operations that it calls.
fn generated_headers() -> Result<PathBuf> {
    let mirrors = super::mirrors::header();
    workspace::cached("kmod", &format!("include-{}", workspace::fingerprint(&mirrors)), |dir| {
        workspace::write(&dir.join("vnode_if.h"), "")?;
        workspace::write(&dir.join("mirrors.h"), &mirrors)
    })
}

/// Whether `object` is newer than every file in the compiler's list of its inputs.
fn is_fresh(object: &Path, inputs: &Path) -> bool {
    let modified = |path: &Path| fs::metadata(path).and_then(|metadata| metadata.modified()).ok();
    let (Some(built), Ok(rule)) = (modified(object), fs::read_to_string(inputs)) else {
        return false;
    };
    let mut inputs = rule.split_whitespace().skip(1).filter(|word| *word != "\\");
    inputs.all(|input| modified(Path::new(input)).is_some_and(|changed| changed < built))
}
