//! `test`: every test that this machine can run.

use std::env;

use anyhow::{Result, anyhow, ensure};

use crate::arch::Arch;
use crate::cross::{Cross, Profile};
use crate::sets::{self, Sets};
use crate::{cargo, guest, klog, kmod, linux_test, vm_test};

pub fn run() -> Result<()> {
    let mut steps = Steps::default();
    steps.run("the tests of the workspace", || {
        let status = cargo::cargo("test").args(["--workspace", "--no-fail-fast"]).status()?;
        ensure!(status.success(), "cargo test failed");
        Ok(())
    });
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
                steps.run(&guest_tests, || vm_test::run(vm_test::Args::for_ci(arch)));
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
    for arch in Arch::ALL.into_iter().filter(|arch| arch.cpu() == env::consts::ARCH) {
        let guest_tests = format!("the Linux {arch} guest tests");
        match linux_test::missing(arch) {
            None => {
                steps.run(&guest_tests, || linux_test::run(linux_test::Args::whole_system(arch)))
            }
            Some(reason) => steps.skip(&guest_tests, &reason),
        }
    }
    steps.summarize()
}

/// Runs every step, whatever became of those before it.
#[derive(Default)]
struct Steps {
    summary: Vec<String>,
    failures: usize,
}

impl Steps {
    fn run(&mut self, name: &str, step: impl FnOnce() -> Result<()>) {
        println!("\n==== {name} ====");
        let started = std::time::Instant::now();
        let result = step();
        self.failures += usize::from(result.is_err());
        self.summary.push(match result {
            Ok(()) => format!("ok       {name} [{} s]", started.elapsed().as_secs()),
            Err(error) => format!("FAILED   {name}: {error:#}"),
        });
    }

    fn skip(&mut self, name: &str, reason: &str) {
        if env::var_os("SAMPLE_NO_SKIP").is_some() {
            return self.run(name, || Err(anyhow!("SAMPLE_NO_SKIP is set, but {reason}")));
        }
        self.summary.push(format!("SKIPPED  {name}: {reason}"));
    }

    fn summarize(self) -> Result<()> {
        println!("\n==== summary ====\n{}", self.summary.join("\n"));
        ensure!(self.failures == 0, "{} of {} steps failed", self.failures, self.summary.len());
        Ok(())
    }
}
