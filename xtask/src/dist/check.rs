//! Trying an archive as its user would: on a clean system, with no `kldload`.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use object::Object;

use crate::arch::Arch;
use crate::debian::{DebianArch, Initramfs, Packages};
use crate::guest::{self, Image, Machine};
use crate::process::Run;
use crate::sets::Sets;
use crate::{kmod, skip, tools, workspace};

const IS_LOADED: &str = "kldstat -q -n sample_driver.ko";
const SAMPLE: &str = "sleep 1000 & sleep 2; sample -n 100 -S";
const DONE: &str = "sample has succeeded";

pub fn in_guest(sets: &Sets, package: &Path, tarball: &Path) -> Result<()> {
    let image = Image::new(sets)?;
    tools::bsdtar()?
        .args(["--exclude=+*", "-xf"])
        .arg(package)
        .arg("-C")
        .arg(image.root())
        .run()?;
    let release = sets.release()?;
    // A module of another release comes first, if this host can build one.
    let mut wrong_module = String::new();
    if let Some(other) = kmod::releases()?.into_iter().find(|&other| other != release) {
        image.add_file(&kmod::Builder::new(sets.arch, Some(other), None)?.driver()?.file)?;
        wrong_module = format!(
            "cp sample_driver.ko /boot/modules
            if sample -n 1 2>refusal; then exit 1; fi
            cat refusal >&2
            grep -q 'install the one built for FreeBSD {release} ' refusal"
        );
    }
    let script = format!(
        "cp /boot/modules/sample_driver.ko /tmp/packaged.ko
        mount -t tmpfs tmpfs /boot/modules
        {wrong_module}
        cp /tmp/packaged.ko /boot/modules/sample_driver.ko
        if {IS_LOADED}; then exit 1; fi
        {SAMPLE}"
    );
    check_report(
        sets,
        "the package, with the module loaded on demand",
        &guest::run_script(&image, Machine::DEFAULT, &script)?,
    )?;

    let mut image = Image::new(sets)?;
    tools::bsdtar()?.arg("-xf").arg(tarball).arg("-C").arg(image.root()).run()?;
    image.add_loader_setting("sample_driver_load=\"YES\"");
    let report = guest::run_script(&image, Machine::DEFAULT, &format!("{IS_LOADED}; {SAMPLE}"))?;
    check_report(sets, "the tarball, with the module loaded at boot", &report)
}

/// The program needs no loader, and names the stack of a command. Gives whether it could be run.
pub fn on_linux(arch: Arch, tarball: &Path) -> Result<bool> {
    let root = workspace::scratch()?;
    tools::bsdtar()?.arg("-xf").arg(tarball).arg("-C").arg(root.path()).run()?;
    let sample = root.path().join("usr/local/bin/sample");
    let is_static =
        object::File::parse(&*workspace::read(&sample)?)?.section_by_name(".interp").is_none();
    ensure!(is_static, "{} is linked dynamically", tarball.display());
    let report = if arch.matches_host() {
        Command::new(sample).args(["-S", "--", "sleep", "1"]).text()?
    } else if let Some(reason) = DebianArch::from(arch).missing() {
        skip::announce(&format!("the check of the tarball for Linux {arch}"), &reason)?;
        return Ok(false);
    } else {
        in_linux_guest(arch, &sample)?
    };
    ensure!(
        report.contains("(sleep, pathname ") && report.contains("nanosleep + "),
        "no sleep in:\n{report}"
    );
    println!("{arch}: the tarball for Linux ... ok");
    Ok(true)
}

/// Gives the console, which has the report.
fn in_linux_guest(arch: Arch, sample: &Path) -> Result<String> {
    let packages = Packages::open(arch.into())?;
    let mut root =
        Initramfs::new(&packages.busybox()?, &format!("sample -S -- sleep 1 && echo {DONE}"))?;
    root.copy("bin/sample", sample)?;
    let log = workspace::folder("logs")?.join(format!("tarball-linux-{arch}.log"));
    let console = packages.kernel()?.boot(root, "", &log, |_| ())?;
    ensure!(console.contains(DONE), "the program failed:\n{console}");
    Ok(console)
}

fn check_report(sets: &Sets, what: &str, report: &str) -> Result<()> {
    for wanted in
        ["(sleep, pathname /bin/sleep)", "nanosleep + ", "(/boot/kernel/kernel:mi_switch + "]
    {
        ensure!(report.contains(wanted), "{what}: the report lacks `{wanted}`:\n{report}");
    }
    println!("{}: {what} ... ok", sets.arch);
    Ok(())
}
