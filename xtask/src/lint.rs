//! `check-freebsd`: clippy on the code that a build for the host never sees.

use anyhow::Result;

use crate::arch::Arch;
use crate::cross::{Cross, Profile};
use crate::kmod;
use crate::process::Run;

const DENY_WARNINGS: [&str; 3] = ["--", "-D", "warnings"];

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_enum, default_value_t)]
    arch: Arch,
    /// Check these packages only; `sample-driver` is checked for the kernel's target
    #[arg(short, long = "package", value_name = "NAME")]
    packages: Vec<String>,
}

pub fn run(Args { arch, mut packages }: Args) -> Result<()> {
    let everything = packages.is_empty();
    if packages.extract_if(.., |name| name == "sample-driver").count() > 0 || everything {
        kmod::kernel_cargo("clippy", arch)?.args(DENY_WARNINGS).run()?;
    }
    if !packages.is_empty() || everything {
        let mut clippy = Cross::without_linker(arch)?.cargo("clippy");
        clippy.args([Profile::GUEST.flag(), "--all-targets"]);
        clippy.args(everything.then_some("--workspace"));
        clippy.args(packages.iter().map(|name| format!("--package={name}")));
        clippy.args(DENY_WARNINGS).run()?;
    }
    Ok(())
}
