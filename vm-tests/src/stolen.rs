//! Time for which the host of a virtual machine takes its CPUs away. A thread on such a CPU counts
//! as running, but gets no tick, and its CPU clock stands still.

use std::{fs, time::Duration};

/// Gives the result of `work`, and the time that was stolen from all CPUs meanwhile.
pub fn with_stolen_time<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let before = since_boot();
    (work(), since_boot() - before)
}

/// FreeBSD does not count it.
fn since_boot() -> Duration {
    if !cfg!(target_os = "linux") {
        return Duration::ZERO;
    }
    let totals = fs::read_to_string("/proc/stat").expect("/proc is mounted");
    let hundredths = totals.split_whitespace().nth(8).and_then(|word| word.parse::<u64>().ok());
    Duration::from_millis(10 * hundredths.expect("a column for stolen time"))
}
