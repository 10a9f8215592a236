//! The project's chores: `cargo xtask --help` lists them.

mod arch;
mod bench;
mod cargo;
mod cross;
mod debian;
mod dist;
mod guest;
mod klog;
mod kmod;
mod lint;
mod linux_test;
mod process;
mod sets;
mod skip;
mod test;
mod tools;
mod vm_run;
mod vm_test;
mod workspace;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Builds, guests, benchmarks and packages
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the kernel module and print its path
    BuildKmod(kmod::Args),
    /// Build `sample` for FreeBSD and print its path
    BuildCli(cross::Args),
    /// Run clippy for FreeBSD's userland and kernel
    CheckFreebsd(lint::Args),
    /// Run a command in a FreeBSD guest that has `sample` and its module
    VmRun(vm_run::Args),
    /// Run the tests of vm-tests/ in a FreeBSD guest
    VmTest(vm_test::Args),
    /// Run the tests of whole Linux systems in a guest with Debian's kernel
    LinuxTest(linux_test::Args),
    /// Check `sample klog` against a FreeBSD guest that logs a trace and panics
    KlogFreebsd(klog::freebsd::Args),
    /// Check `sample klog` against a FreeBSD guest's planted faults and its textdump
    KlogCrash(klog::freebsd::Args),
    /// Check `sample klog` against Debian's kernels, booted in QEMU
    KlogLinux(klog::linux::Args),
    /// Run every test that this machine can, and build the module
    Test,
    /// Measure each cost beside its peer's
    Bench(bench::Args),
    /// Make the packages, their repository and the tarballs
    Dist(dist::Args),
    /// Lay out what `make install` installs, and print where
    Stage,
}

fn main() -> ExitCode {
    run(Task::parse()).unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(task: Task) -> Result<ExitCode> {
    match task {
        Task::BuildKmod(args) => kmod::run(args)?,
        Task::BuildCli(args) => cross::run(args)?,
        Task::CheckFreebsd(args) => lint::run(args)?,
        Task::VmRun(args) => return Ok(vm_run::run(args)),
        Task::VmTest(args) => vm_test::run(args, &mut Vec::new())?,
        Task::KlogFreebsd(args) => klog::freebsd::run(args)?,
        Task::KlogCrash(args) => klog::crash::run(args)?,
        Task::KlogLinux(args) => klog::linux::run(args)?,
        Task::LinuxTest(args) => linux_test::run(args)?,
        Task::Test => test::run()?,
        Task::Bench(args) => bench::run(args)?,
        Task::Dist(args) => dist::run(args)?,
        Task::Stage => dist::stage_for_make()?,
    }
    Ok(ExitCode::SUCCESS)
}
