//! Boots a Debian kernel in QEMU and has it log traces of many kinds.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::planted;
use crate::debian::{DebianArch, Initramfs, Packages};

pub const MODULE_SOURCE: &str = include_str!("klog_test.c");
/// The value that the guest hands to the module. It fits a 32-bit register.
pub const PLANTED: u64 = 0x5a17_c0de;

const ARGUMENTS: &str = "printk.devkmsg=on sysrq_always_enabled ignore_loglevel";
const LAST_MESSAGE: &str = "Kernel panic - not syncing: sysrq triggered crash";

/// A log, with the files that decode it.
pub struct Evidence {
    pub log: PathBuf,
    pub vmlinux: PathBuf,
    /// The folder that holds `klog_test.ko`.
    pub modules: PathBuf,
}

fn gnu_triple(arch: DebianArch) -> &'static str {
    match arch {
        DebianArch::Amd64 => "x86_64-linux-gnu",
        DebianArch::Arm64 => "aarch64-linux-gnu",
        DebianArch::Armhf => "arm-linux-gnueabihf",
        DebianArch::Ppc64el => "powerpc64le-linux-gnu",
    }
}

/// Whether `sample klog` reads this architecture's instructions.
pub fn names_faults(arch: DebianArch) -> bool {
    matches!(arch, DebianArch::Amd64 | DebianArch::Arm64)
}

fn script(arch: DebianArch) -> String {
    let numbers = if names_faults(arch) { planted::numbers() } else { String::new() };
    format!(
        "dmesg -n 8
insmod /klog_test.ko
echo 2 > /proc/sys/kernel/hung_task_timeout_secs
for action in dump warn interrupt hang fault kernel_fault; do
    sh -c \"echo $action {PLANTED:x} > /sys/module/klog_test/parameters/run\"
done
for number in {numbers}; do
    sh -c \"printf 'planted %x' $number > /sys/module/klog_test/parameters/run\"
done
for each in $(seq 10); do sleep 1000 & done
sleep 1000 | cat &
sleep 1
for key in l t; do echo $key > /proc/sysrq-trigger; done
sed 's/^/<4>/' /proc/$!/stack | while read -r line; do echo \"$line\" > /dev/kmsg; done
echo c > /proc/sysrq-trigger"
    )
}

/// Gets the kernel's log. With `reuse`, a log from an earlier boot will do.
pub fn collect(arch: DebianArch, reuse: bool) -> Result<Evidence> {
    let packages = Packages::open(arch)?;
    let kernel = packages.kernel()?;
    let release = &kernel.release;
    let vmlinux = packages.file(
        &format!("linux-image-{release}-dbg"),
        &format!("usr/lib/debug/boot/vmlinux-{release}"),
    )?;
    let work = packages.folder().join(format!("klog-{release}"));
    let evidence =
        Evidence { log: work.join("console.log"), vmlinux, modules: work.join("module") };
    if reuse && evidence.log.exists() {
        return Ok(evidence);
    }
    build_module(arch, &packages, release, &evidence.modules)?;
    let mut root = Initramfs::new(&packages.busybox()?, &script(arch))?;
    root.copy("klog_test.ko", &evidence.modules.join("klog_test.ko"))?;
    let partial_log = work.join("console.partial");
    eprintln!("booting {release}");
    let console = kernel.boot(root, ARGUMENTS, &partial_log, |_| ())?;
    ensure!(console.contains(LAST_MESSAGE), "the guest ended early; see {}", partial_log.display());
    fs::rename(partial_log, &evidence.log)?;
    Ok(evidence)
}

/// Debian's header packages expect to be installed, so this joins them in a root of their own.
fn assemble_headers(packages: &Packages, release: &str) -> Result<(PathBuf, PathBuf)> {
    let host = Packages::open(DebianArch::host()?)?;
    let headers = format!("linux-headers-{release}");
    let common = packages.dependency(&headers, "linux-headers-")?;
    let kbuild = packages.dependency(&headers, "linux-kbuild-")?;
    let root = packages.folder().join(format!("klog-{release}/headers"));
    fs::create_dir_all(&root)?;
    for tree in [packages.tree(&headers)?, host.tree(&common)?, host.tree(&kbuild)?] {
        let status = Command::new("cp").arg("-alf").arg(tree.join("usr")).arg(&root).status()?;
        ensure!(status.success(), "cannot link {} into {}", tree.display(), root.display());
    }
    Ok((root.join("usr/src").join(headers), root.join("usr/src").join(common)))
}

fn build_module(arch: DebianArch, packages: &Packages, release: &str, folder: &Path) -> Result<()> {
    let (headers, common) = assemble_headers(packages, release)?;
    fs::create_dir_all(folder)?;
    fs::write(folder.join("klog_test.c"), MODULE_SOURCE)?;
    fs::write(folder.join("faults.h"), planted::SOURCE)?;
    fs::write(folder.join("Kbuild"), "obj-m := klog_test.o\n")?;
    let triple = gnu_triple(arch);
    let output = Command::new("make")
        .arg("-C")
        .arg(headers)
        .arg("-f")
        .arg(common.join("Makefile"))
        .arg(format!("M={}", folder.display()))
        .args([&format!("CROSS_COMPILE={triple}-"), "modules"])
        .output()
        .context("cannot run make")?;
    ensure!(
        output.status.success(),
        "cannot build the test module (is {triple}-gcc installed?):\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}
