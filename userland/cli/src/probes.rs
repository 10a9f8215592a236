//! `sample probes`: the usual probes and the limits.

use sample_capture::{Probe, USUAL_PROBES};
use std::io::{self, Write};

pub fn run() -> anyhow::Result<()> {
    let limits = sample_capture::limits();
    let mut out = io::stdout().lock();
    writeln!(out, "{:<14}{:>15}  FIRES ON", "PROBE", "INTERVAL")?;
    for name in USUAL_PROBES {
        let probe: Probe = name.parse()?;
        let place = if probe.every_cpu { "every CPU" } else { "one CPU" };
        let refusal = if probe.check(limits).is_ok() { "" } else { " (above this system's limit)" };
        writeln!(out, "{name:<14}{:>12} ns  {place}{refusal}", probe.interval_ns)?;
    }
    writeln!(out, "\nAny profile-N or tick-N works. N is a rate in Hz, or takes a suffix:")?;
    writeln!(out, "hz, ns, nsec, us, usec, ms, msec, s, sec, m, min, h, hour, d, day.")?;
    writeln!(out, "Limits: {} Hz, and {} probes at once.", limits.max_hz, limits.max_probes)?;
    Ok(())
}
