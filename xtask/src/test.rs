//! `test`: every test that this machine can run.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::cross::{Cross, Profile};
use crate::sets::{self, Sets};
use crate::tools::Missing;
use crate::{cargo, guest, klog, kmod, linux_test, skip, vm_test};

pub fn run() -> Result<()> {
    let mut steps = Steps { forbids_skips: skip::is_forbidden(), ..Steps::default() };
    let mut tests = cargo::cargo("test");
    tests.args(["--workspace", "--no-fail-fast"]);
    if let Some(reason) = perf_event_refusal() {
        steps.skip("the end-to-end tests on this host", &reason);
        tests.arg("--exclude=sample-vm-tests");
    }
    let mut skipped = Vec::new();
    steps.run("the tests of the workspace", || run_noting_skips(&mut tests, &mut skipped));
    for arch in Arch::ALL {
        let sets = Sets::find(arch);
        for release in kmod::releases()? {
            steps.run(&format!("the module for FreeBSD {release} {arch}"), || {
                kmod::Builder::new(arch, Some(release), sets.as_ref())?.driver().map(drop)
            });
        }
        let guest_tests = format!("the FreeBSD {arch} guest tests");
        match sets
            .as_ref()
            .map_or_else(|| Some(sets::advice(arch)), |_| guest::missing_for_emulation(arch))
        {
            None => {
                steps.run(&guest_tests, || vm_test::run(vm_test::Args::for_ci(arch), &mut skipped));
                let logs = format!("sample klog on the logs of FreeBSD {arch}");
                match sets.as_ref().map(klog::freebsd::debug_kernel) {
                    Some(Err(reason)) => steps.skip(&logs, &reason.to_string()),
                    _ => steps.run(&logs, || klog::freebsd::run(klog::freebsd::Args { arch })),
                }
            }
            Some(reason) => {
                steps.skip(&guest_tests, &reason);
                steps.run(&format!("sample for FreeBSD {arch}"), || {
                    Cross::new(arch, sets.as_ref())?.cli(Profile::GUEST).map(drop)
                });
            }
        }
    }
    for arch in Arch::ALL.into_iter().filter(|arch| arch.matches_host()) {
        let guest_tests = format!("the Linux {arch} guest tests");
        match linux_test::missing(arch) {
            None => {
                steps.run(&guest_tests, || linux_test::run(linux_test::Args::whole_system(arch)))
            }
            Some(reason) => steps.skip(&guest_tests, &reason),
        }
    }
    steps.summary.extend(skipped);
    steps.summarize()
}

/// Why this user may not sample at all, as on Debian and Ubuntu by default.
fn perf_event_refusal() -> Option<String> {
    let level = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").ok()?;
    // SAFETY: geteuid has no preconditions.
    let is_root = unsafe { libc::geteuid() } == 0;
    (!is_root && level.trim().parse::<i32>().ok()? > 2)
        .then(|| "this needs root, or `sudo sysctl kernel.perf_event_paranoid=2`".to_owned())
}

/// Passes on all that the tests say, and keeps the lines that tell of a skip.
fn run_noting_skips(tests: &mut Command, skipped: &mut Vec<String>) -> Result<()> {
    let mut child = tests.stderr(Stdio::piped()).spawn()?;
    for line in BufReader::new(child.stderr.take().context("no pipe")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        eprintln!("{line}");
        skipped.extend(line.starts_with("SKIPPED").then_some(line));
    }
    ensure!(child.wait()?.success(), "cargo test failed");
    Ok(())
}

/// Runs every step, whatever became of those before it.
#[derive(Default)]
struct Steps {
    forbids_skips: bool,
    summary: Vec<String>,
    failures: usize,
}

impl Steps {
    fn run(&mut self, name: &str, step: impl FnOnce() -> Result<()>) {
        println!("\n==== {name} ====");
        let started = std::time::Instant::now();
        match step() {
            Ok(()) => {
                self.summary.push(format!("ok       {name} [{} s]", started.elapsed().as_secs()));
            }
            Err(error) => match error.downcast_ref::<Missing>() {
                Some(missing) => self.skip(name, &missing.to_string()),
                None => self.fail(name, &format!("{error:#}")),
            },
        }
    }

    fn fail(&mut self, name: &str, reason: &str) {
        self.failures += 1;
        self.summary.push(format!("FAILED   {name}: {reason}"));
    }

    fn skip(&mut self, name: &str, reason: &str) {
        if self.forbids_skips {
            return self.fail(name, &skip::refusal(reason));
        }
        self.summary.push(format!("SKIPPED  {name}: {reason}"));
    }

    fn summarize(self) -> Result<()> {
        let (skipped, ran): (Vec<_>, Vec<_>) =
            self.summary.iter().map(String::as_str).partition(|line| line.starts_with("SKIPPED"));
        println!("\n==== summary ====\n{}\n\n{} skipped", ran.join("\n"), skipped.len());
        skipped.iter().for_each(|line| println!("{line}"));
        if skipped.iter().any(|line| line.contains("needs")) {
            println!("On Debian and Ubuntu, `bash .ci/install` installs the tools.");
        }
        ensure!(self.failures == 0, "{} of {} steps failed", self.failures, ran.len());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lacks_a_tool() -> Result<()> {
        None.context(Missing("pip")).context("cannot build the module")
    }

    #[test]
    fn a_step_that_lacks_a_tool_is_skipped_with_the_cure() {
        let mut steps = Steps::default();
        steps.run("the module", lacks_a_tool);
        steps.run("the program", || None.context("no such symbol"));
        let summary =
            ["SKIPPED  the module: this needs pip", "FAILED   the program: no such symbol"];
        assert_eq!(steps.summary, summary);
        assert_eq!(steps.failures, 1);
    }

    #[test]
    fn it_fails_when_skips_are_forbidden() {
        let mut steps = Steps { forbids_skips: true, ..Steps::default() };
        steps.run("the module", lacks_a_tool);
        assert_eq!(steps.failures, 1);
    }
}
