//! The planted faults, and how many of them `sample klog` names.

use anyhow::{Context, Result, ensure};

use super::decoded::Trace;

pub const SOURCE: &str = include_str!("../../../userland/klog/tests/kernel/faults.h");
/// Three can have no name, and compilers hide a few more.
const MAX_UNNAMED: usize = 8;

fn faults() -> impl Iterator<Item = &'static str> {
    SOURCE.lines().filter_map(|line| line.strip_prefix("FAULT("))
}

/// For a shell's `for`.
pub fn numbers() -> String {
    format!("$(seq 0 {})", faults().count() - 1)
}

/// Fails on any wrong answer, and says in words how many are right.
pub fn check(traces: &[Trace]) -> Result<String> {
    let mut unnamed = Vec::new();
    for fault in faults() {
        let [name, truths, values] = fault.splitn(3, '"').collect::<Vec<_>>()[..] else {
            anyhow::bail!("cannot read the fault {fault}");
        };
        let name = name.trim_end_matches([',', ' ']);
        let function = Some(format!("fault_{name}"));
        let trace = traces.iter().find(|trace| trace.diagnosis.function == function);
        let trace = trace.with_context(|| format!("no diagnosis blames fault_{name}"))?;
        let instruction = trace.diagnosis.instruction.as_ref();
        let instruction =
            instruction.with_context(|| format!("fault_{name} has no instruction"))?;
        let Some(expression) = &instruction.expression else {
            unnamed.push(name);
            continue;
        };
        let mut values = values.split(')').next().unwrap_or_default().split(' ');
        ensure!(
            truths.split(" or ").any(|truth| truth == expression)
                && values.any(|value| Some(value) == instruction.pointer_value.as_deref()),
            "fault_{name} is through {truths}, and we say: {}",
            trace.diagnosis.summary
        );
    }
    let (total, list) = (faults().count(), unnamed.join(", "));
    ensure!(unnamed.len() <= MAX_UNNAMED, "too many planted faults are not named: {list}");
    Ok(format!(
        "{} of {total} planted faults named, none wrongly (not {list})",
        total - unnamed.len()
    ))
}
