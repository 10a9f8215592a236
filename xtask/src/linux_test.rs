//! `linux-test`: the end-to-end tests that sample or change a whole system, on Debian's kernel.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, bail};

use crate::arch::Arch;
use crate::debian::{DebianArch, Initramfs, Packages};
use crate::process::{self, Run, quote};
use crate::{cargo, cross, workspace};

const VERDICT: &str = "linux-test: exit status ";
const MODULES: [&str; 2] = ["fs/fuse/fuse.ko", "fs/overlayfs/overlay.ko"];
const LIBRARIES: [&str; 3] = ["libc.so.6", "libm.so.6", "libgcc_s.so.1"];

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_enum, default_value_t)]
    arch: Arch,
    /// Run the tests whose names contain one of these [default: those that `cargo test` ignores]
    filters: Vec<String>,
}

impl Args {
    pub fn whole_system(arch: Arch) -> Self {
        Self { arch, filters: Vec::new() }
    }
}

struct Machine {
    fixtures: sample_fixtures::Arch,
    /// Where programs expect the dynamic loader.
    loader: &'static str,
}

fn machine(arch: Arch) -> Machine {
    match arch {
        Arch::Amd64 => {
            Machine { fixtures: sample_fixtures::Arch::Amd64, loader: "lib64/ld-linux-x86-64.so.2" }
        }
        Arch::Arm64 => {
            Machine { fixtures: sample_fixtures::Arch::Arm64, loader: "lib/ld-linux-aarch64.so.1" }
        }
    }
}

fn gcc(arch: Arch) -> String {
    format!("{}-linux-gnu-gcc", arch.cpu())
}

/// Why the tests cannot run here, if they cannot.
pub fn missing(arch: Arch) -> Option<String> {
    DebianArch::from(arch).missing().or_else(|| {
        process::find(&[&gcc(arch)]).is_none().then(|| format!("this needs {}", gcc(arch)))
    })
}

pub fn run(Args { arch, filters }: Args) -> Result<()> {
    if let Some(reason) = missing(arch) {
        bail!(reason);
    }
    let packages = Packages::open(arch.into())?;
    let kernel = packages.kernel()?;
    let mut root = Initramfs::new(&packages.busybox()?, &script(&filters))?;
    for module in MODULES {
        let path = format!("lib/modules/{}/kernel/{module}", kernel.release);
        root.copy(&path, &packages.file(&format!("linux-image-{}", kernel.release), &path)?)?;
    }
    add_programs(arch, &mut root)?;

    let log = workspace::folder("logs")?.join(format!("linux-{arch}.log"));
    let console = kernel.boot(root, "", &log, |text| print!("{}", text.replace('\r', "")))?;
    match console.lines().find_map(|line| line.trim().strip_prefix(VERDICT)) {
        Some("0") if console.contains(" 0 passed;") => bail!("no test matches {filters:?}"),
        Some("0") => Ok(()),
        Some(_) => bail!("tests failed on Linux {}; see {}", kernel.release, log.display()),
        None => bail!("the guest ended before its tests did; see {}", log.display()),
    }
}

fn script(filters: &[String]) -> String {
    let choice = if filters.is_empty() { "--ignored" } else { "--include-ignored" };
    let filters: Vec<String> = filters.iter().map(quote).collect();
    // Debian's own level is 3, and one test goes back to it.
    format!(
        "chmod 1777 /tmp
for module in $(find /lib/modules -name '*.ko'); do insmod $module; done
sysctl -qw kernel.perf_event_paranoid=2
export SAMPLE_LINUX_GUEST=1 SAMPLE_NO_SKIP=1 SAMPLE_BIN=/bin/sample SAMPLE_FIXTURES=/fixtures
uname -rm
/bin/e2e {choice} --test-threads=1 --color=never {}
echo {VERDICT}$?",
        filters.join(" ")
    )
}

/// Adds the tests, `sample`, the fixtures and the libraries that they need.
fn add_programs(arch: Arch, root: &mut Initramfs) -> Result<()> {
    let mut build = if arch.matches_host() {
        cargo::cargo("test")
    } else {
        let triple = format!("{}-unknown-linux-gnu", arch.cpu());
        let sysroot = cross::rust_sysroot(&triple)?;
        let flags = [format!("--sysroot={}", sysroot.display()), format!("-Clinker={}", gcc(arch))];
        cargo::cross("test", &triple, &flags)
    };
    build.args([
        cross::Profile::GUEST.flag(),
        "--package=sample-vm-tests",
        "--test=e2e",
        "--no-run",
    ]);
    let artifacts = cargo::artifacts(&mut build)?;
    root.copy("bin/e2e", &cargo::executable(&artifacts, "e2e")?)?;
    root.copy("bin/sample", &cargo::executable(&artifacts, "sample-under-test")?)?;

    let Machine { fixtures, loader, .. } = machine(arch);
    let folder = workspace::folder(format!("fixtures-linux-{arch}"))?;
    sample_fixtures::build_c_for_linux(fixtures, &folder)?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        root.copy(&format!("fixtures/{}", entry.file_name().display()), &entry.path())?;
    }
    let libraries = LIBRARIES.map(|name| format!("lib/{name}"));
    for path in libraries.iter().map(String::as_str).chain([loader]) {
        let name = path.rsplit('/').next().unwrap_or(path);
        let found = Command::new(gcc(arch)).arg(format!("-print-file-name={name}")).text()?;
        root.copy(path, &PathBuf::from(found.trim()))?;
    }
    Ok(())
}
