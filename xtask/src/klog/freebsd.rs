//! `klog-freebsd`: `sample klog` against a FreeBSD guest's trace, threads and panic.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::decoded::{self, Decoder, Trace, frame_of};
use super::{checks, host_cli};
use crate::arch::Arch;
use crate::cross::{Cross, Profile};
use crate::guest::{self, End, Guest, Image, Machine};
use crate::sets::Sets;
use crate::workspace;

const MODULE_SOURCE: &str = include_str!("../../../vm-tests/kmod/stacks.c");
const DEBUG_KERNEL: &str = "usr/lib/debug/boot/kernel/kernel.debug";
const PLANTED: u64 = 0x5a17_c0de_1234;
const PANIC_LIMIT: Duration = Duration::from_secs(600);

/// Prints the system's own decoded log, then `SEPARATOR`, then the stack of each thread
/// that sleeps. The kernel can give a false one for a thread that does not.
const SCRIPT: &str = "kldload sample_test
sysctl debug.sample_test.trace=1 >/dev/null
sample klog --format json </dev/null
echo SEPARATOR
sysctl debug.sample_test.park=3 >/dev/null 2>&1 &
until procstat -kk $! | grep -q park_deeper; do sleep 1; done
procstat -kk -a | grep -e KSTACK -e sleepq_
kill $!";

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_enum, default_value_t)]
    pub arch: Arch,
}

/// The kernel's debug file, which is in a set of its own.
pub fn debug_kernel(sets: &Sets) -> Result<PathBuf> {
    let mut paths = sets.trees()?.into_iter().map(|tree| tree.join(DEBUG_KERNEL));
    paths
        .find(|path| path.exists())
        .with_context(|| format!("kernel-dbg.txz is not among the {} sets", sets.arch))
}

pub fn run(Args { arch }: Args) -> Result<()> {
    let sets = Sets::find_or_download(arch)?;
    let kernel = debug_kernel(&sets)?;
    let mut image = Image::new(&sets)?;
    image.add_program(&Cross::new(arch, Some(&sets))?.cli(Profile::GUEST)?)?;
    image.add_test_module()?;
    // A panic then ends the machine at once.
    image.at_start_up("sysctl kern.panic_reboot_wait_time=0 >/dev/null");
    let decoder = Decoder { sample: &host_cli()?, kernel: &kernel, modules: image.root() };
    let bias = if arch == Arch::Arm64 { 4 } else { 0 };

    let output = guest::run_script(&image, Machine::DEFAULT, SCRIPT)?;
    let (own_log, threads) =
        output.split_once("SEPARATOR\n").context("the guest's output is cut")?;
    let mut traces = decoded::parse(own_log)?;
    check_logged_trace(&traces)?;

    let scratch = workspace::scratch()?;
    let threads_file = scratch.path().join("procstat");
    workspace::write(&threads_file, threads)?;
    traces.extend(decoder.decode(&threads_file)?);
    frame_of(&traces, "park_deeper")?.expect_lines(MODULE_SOURCE, &["park_innermost"])?;

    let console = panic(&image)?;
    let panicked = decoder.decode(&console)?;
    check_panic(&panicked, arch).with_context(|| format!("in {}", console.display()))?;
    let swapped = checks::swaps_are_flagged(&decoder, &console, &panicked)?;
    traces.extend(panicked);
    checks::nothing_is_flagged(&traces)?;
    let compared = checks::agree_with_llvm(&traces, &kernel, bias)?;
    fs::remove_file(console)?;
    println!(
        "{arch}: {} traces, none flagged; {compared} different frames agree with llvm-symbolizer; \
         lines and the variable as planted; {swapped} of {swapped} swaps flagged",
        traces.len()
    );
    Ok(())
}

/// Makes a guest fault, and returns its console's log.
fn panic(image: &Image) -> Result<PathBuf> {
    let console = guest::new_console_log("klog")?;
    // On arm64 the panic's own trace stops at the trap, so only the first one places the module.
    let script = format!(
        "kldload sample_test; sysctl debug.sample_test.trace=1 debug.sample_test.fault={PLANTED}"
    );
    let command = ["sh", "-ec", &script];
    let mut guest = Guest::with_command(image, Machine::DEFAULT, PANIC_LIMIT, &command, &console)?;
    let end = guest.wait(|_, _| Ok(()))?;
    ensure!(matches!(end, End::Panicked(_)), "the fault gave {end}\n{}", guest.evidence());
    Ok(console)
}

fn check_logged_trace(traces: &[Trace]) -> Result<()> {
    frame_of(traces, "trace_inner")?.expect_lines(MODULE_SOURCE, &["trace_inner"])?;
    let caller = frame_of(traces, "trace_outer")?;
    ensure!(caller.has_call("confirmed"), "trace_outer's call is {:?}", caller.call);
    caller.expect_lines(MODULE_SOURCE, &["trace_inlined", "trace_outer"])
}

fn check_panic(traces: &[Trace], arch: Arch) -> Result<()> {
    ensure!(traces.len() == 2 && traces[1].kind == "panic", "the console has no trace and panic");
    let fault = frame_of(traces, "fault_inner")?;
    ensure!(fault.interrupted, "fault_inner is not marked as interrupted");
    fault.expect_lines(MODULE_SOURCE, &["fault_inner"])?;
    fault.expect_value("planted", PLANTED)?;
    if arch == Arch::Arm64 {
        return Ok(());
    }
    frame_of(traces, "fault_outer")?.expect_lines(MODULE_SOURCE, &["fault_outer"])
}
