//! `klog-linux`: `sample klog` against the logs of Debian's kernels.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::debian_guest::{self, MODULE_SOURCE, PLANTED};
use super::decoded::{Decoder, Trace, frame_of};
use super::{checks, host_cli, planted};
use crate::debian::DebianArch;

/// The kernel's own threads alone are more than this.
const MIN_TRACES: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// Only this architecture; each downloads up to 1 GB, once
    #[arg(long, value_enum)]
    arch: Vec<DebianArch>,
    /// Check the logs of the last run, and boot only where there is none
    #[arg(long)]
    reuse: bool,
}

pub fn run(args: Args) -> Result<()> {
    let sample = host_cli()?;
    let all = DebianArch::value_variants();
    for &arch in if args.arch.is_empty() { all } else { &args.arch } {
        check(arch, &sample, args.reuse).with_context(|| format!("on {}", arch.name()))?;
    }
    Ok(())
}

fn check(arch: DebianArch, sample: &Path, reuse: bool) -> Result<()> {
    let evidence = debian_guest::collect(arch, reuse)?;
    let decoder = Decoder { sample, kernel: &evidence.vmlinux, modules: &evidence.modules };
    let traces = decoder.decode(&evidence.log)?;
    ensure!(traces.len() >= MIN_TRACES, "only {} traces are found", traces.len());
    for kind in ["warning", "oops", "hung_task", "sysrq"] {
        ensure!(traces.iter().any(|trace| trace.kind == kind), "no trace is of the kind {kind}");
    }
    checks::nothing_is_flagged(&traces)?;
    check_lines(&traces)?;
    check_variables(arch, &traces)?;
    if debian_guest::names_faults(arch) {
        println!("{}: {}", arch.name(), planted::check(&traces)?);
        let in_kernel = &trace_of(&traces, "match_string")?.diagnosis.summary;
        ensure!(
            in_kernel.ends_with("where `array` is NULL"),
            "of match_string we say: {in_kernel}"
        );
    }
    let compared = checks::agree_with_llvm(&traces, &evidence.vmlinux, 0)?;
    let swapped = checks::swaps_are_flagged(&decoder, &evidence.log, &traces)?;
    println!(
        "{}: {} traces, none flagged; {compared} different frames agree with llvm-symbolizer; \
         lines and variables as planted; {swapped} of {swapped} swaps flagged",
        arch.name(),
        traces.len()
    );
    Ok(())
}

fn trace_of<'a>(traces: &'a [Trace], function: &str) -> Result<&'a Trace> {
    let found = traces.iter().find(|trace| trace.diagnosis.function.as_deref() == Some(function));
    found.with_context(|| format!("no diagnosis blames {function}"))
}

fn check_lines(traces: &[Trace]) -> Result<()> {
    let known: [(&str, &[&str]); 8] = [
        ("klog_dump_leaf", &["dump", "dump_inlined"]),
        ("klog_dump", &["dump_caller"]),
        ("klog_run", &["dispatch"]),
        ("klog_warn", &["warn"]),
        ("klog_timer", &["timer"]),
        ("klog_spin", &["spin"]),
        ("klog_hang", &["hang"]),
        ("klog_fault_leaf", &["fault", "fault_inlined"]),
    ];
    for (function, marks) in known {
        frame_of(traces, function)?.expect_lines(MODULE_SOURCE, marks)?;
    }
    for function in ["klog_spin", "klog_fault_leaf", "match_string"] {
        ensure!(frame_of(traces, function)?.interrupted, "{function} is not marked as interrupted");
    }
    Ok(())
}

fn check_variables(arch: DebianArch, traces: &[Trace]) -> Result<()> {
    let fault = frame_of(traces, "klog_fault_leaf")?;
    fault.expect_value("planted", PLANTED)?;
    fault.expect_value("negative", -42)?;
    frame_of(traces, "match_string")?.expect_value("n", PLANTED)?;
    // In the inlined function. For PowerPC, GCC says where that is only after the store.
    if arch != DebianArch::Ppc64el {
        fault.expect_value("stored", PLANTED)?;
    }
    // arm64 logs no registers for an interrupt that a trace crosses.
    if arch != DebianArch::Arm64 {
        frame_of(traces, "klog_spin")?.expect_value("planted", PLANTED)?;
    }
    Ok(())
}
