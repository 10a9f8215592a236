//! Kernel addresses to lines and inline chains, beside llvm-symbolizer.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection};

use super::{Row, Unit, cpu_seconds};
use crate::arch::Arch;
use crate::sets::{self, Sets};
use crate::{cargo, process, workspace};

const ADDRESSES: usize = 100_000;
const RUNS: usize = 5;
const DEBUG_KERNEL: &str = "usr/lib/debug/boot/kernel/kernel.debug";

pub fn measure() -> Result<Vec<Row>> {
    let llvm = process::find(&["llvm-symbolizer-19", "llvm-symbolizer"])
        .context("llvm-symbolizer is missing; install LLVM")?;
    let trees = Sets::find(Arch::Amd64).with_context(|| sets::advice(Arch::Amd64))?.trees()?;
    let kernel = trees.iter().map(|tree| tree.join(DEBUG_KERNEL)).find(|path| path.exists());
    let kernel = kernel.context("kernel-dbg.txz is not among the amd64 sets")?;
    let mut build = cargo::cargo("build");
    build.args(["--release", "--package=sample-symbols", "--example=symbolize"]);
    let ours = cargo::executable(&cargo::artifacts(&mut build)?, "symbolize")?;

    let scratch = workspace::scratch()?;
    let [input, output] = ["addresses", "answers"].map(|name| scratch.path().join(name));
    workspace::write(&input, addresses(&kernel)?)?;
    let mut commands = [Command::new(ours), Command::new(llvm)];
    commands[1].arg("--obj");
    let (mut least, mut lines) = ([f64::INFINITY; 2], [0; 2]);
    commands.iter_mut().for_each(|command| _ = command.arg(&kernel));
    for _ in 0..RUNS {
        for (index, command) in commands.iter_mut().enumerate() {
            command.stdin(File::open(&input)?).stdout(File::create(&output)?);
            least[index] = least[index].min(cpu_seconds(command)?);
            lines[index] = workspace::read_text(&output)?.lines().count();
        }
    }
    ensure!(lines[0] == lines[1], "the two found different numbers of frames: {lines:?} lines");
    let row =
        Row::new("100,000 kernel addresses to lines and inline chains", Unit::Seconds, least[0]);
    Ok(vec![row.beside("llvm-symbolizer", least[1]).target(1.0 / 2.0).goal(1.0 / 5.0)])
}

/// Addresses from all over the kernel's code, in no order, and the same in every run.
fn addresses(kernel: &Path) -> Result<String> {
    /// Multiples of the golden ratio spread evenly, and each lands far from the one before.
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let bytes = workspace::read(kernel)?;
    let file = object::File::parse(&*bytes)?;
    let text = file.section_by_name(".text").context("the kernel has no .text")?;
    let fractions = (1..).take(ADDRESSES).map(|index| GOLDEN_RATIO.wrapping_mul(index) >> 32);
    Ok(fractions
        .map(|it| format!("{:#x}\n", text.address() + ((it * text.size()) >> 32)))
        .collect())
}
