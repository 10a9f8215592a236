//! Trying an archive as its user would: on a clean system, with no `kldload`.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::guest::{self, Image, Machine};
use crate::process::Run;
use crate::sets::Sets;
use crate::{kmod, tools};

const IS_LOADED: &str = "kldstat -q -n sample_driver.ko";
const SAMPLE: &str = "sleep 1000 & sleep 2; sample -n 100 -S";

pub fn in_guest(sets: &Sets, package: &Path, tarball: &Path) -> Result<()> {
    let image = Image::new(sets)?;
    image.add_file(package)?;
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
        "mount -t tmpfs tmpfs /usr/local
        mount -t tmpfs tmpfs /boot/modules
        tar -xPf *.pkg /usr/local/bin/sample
        {wrong_module}
        tar -xPf *.pkg --exclude '+*'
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

fn check_report(sets: &Sets, what: &str, report: &str) -> Result<()> {
    for wanted in
        ["(sleep, pathname /bin/sleep)", "nanosleep + ", "(/boot/kernel/kernel:mi_switch + "]
    {
        ensure!(report.contains(wanted), "{what}: the report lacks `{wanted}`:\n{report}");
    }
    println!("{}: {what} ... ok", sets.arch);
    Ok(())
}
