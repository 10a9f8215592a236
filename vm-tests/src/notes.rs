//! Skips, figures and waits.

use std::{
    env,
    io::{self, Write},
    process::Command,
    thread,
    time::{Duration, Instant},
};

/// How long anything may take before it counts as hung. An emulated guest on a busy host is slow.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);

/// Says that this test, or a part of it, cannot run here.
#[track_caller]
pub fn skip(needs: &str) {
    assert!(
        env::var_os("SAMPLE_NO_SKIP").is_none(),
        "SAMPLE_NO_SKIP is set, and this needs {needs}"
    );
    announce("SKIPPED", &format!("needs {needs}"));
}

/// Shows a figure that this test measured, even if it passes.
pub fn measured(figure: &str) {
    announce("MEASURED", figure);
}

/// libtest captures `eprintln!`, but not a direct write.
fn announce(kind: &str, text: &str) {
    let line = format!("\n{kind} {}: {text}\n", thread::current().name().unwrap_or("a test"));
    io::stderr().write_all(line.as_bytes()).expect("standard error is open");
}

/// Polls until `condition` holds, and panics with `what` if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}{}", kernel_stacks());
        thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(2), PATIENCE / 3600));
    }
}

/// Where each thread of a FreeBSD guest is, as a rare hang may not come again.
fn kernel_stacks() -> String {
    let listing = cfg!(target_os = "freebsd").then(|| Command::new("procstat").arg("-ak").output());
    let text = listing.and_then(Result::ok).map(|it| it.stdout).unwrap_or_default();
    format!("\n{}", String::from_utf8_lossy(&text))
}

/// Whether the tests run as root.
pub fn is_root() -> bool {
    // SAFETY: geteuid has no preconditions.
    unsafe { libc::geteuid() == 0 }
}
