//! How long a thread has waited, if it began before the run.
//!
//! A thread's `sched` file has the time at which it last ran, by its CPU's own clock. That
//! clock leaves out interrupts and stolen time, so after months two CPUs can be hours apart.

use crate::linux::{
    host,
    procfs::{self, Task},
};
use rustc_hash::FxHashMap;
use rustix::thread::{CpuSet, sched_setaffinity};
use std::{sync::mpsc, thread, time::Duration};

/// How far each CPU's scheduler clock is behind the monotonic clock.
#[derive(Default)]
pub struct Clocks(FxHashMap<u32, i64>);

impl Clocks {
    /// Visits each CPU that we may run on. One that real-time work keeps us off ends the tour.
    pub fn compare() -> Self {
        const PATIENCE: Duration = Duration::from_millis(200);
        let (sender, lags) = mpsc::channel();
        let cpus = host::allowed_cpus(Task::main(std::process::id())).unwrap_or_default();
        let tour = move || {
            let lags = cpus.into_iter().filter_map(|cpu| Some((cpu, lag_of(cpu)?)));
            lags.take_while(|&lag| sender.send(lag).is_ok()).count()
        };
        drop(thread::Builder::new().name("sample-clocks".into()).spawn(tour));
        Self(std::iter::from_fn(|| lags.recv_timeout(PATIENCE).ok()).collect())
    }

    pub fn waited(&self, task: Task) -> Option<u64> {
        let last_ran = last_ran(&task.read("sched").ok()?)? + self.0.get(&last_cpu(task)?)?;
        Some(host::now().saturating_sub(u64::try_from(last_ran).ok()?))
    }
}

/// The CPU on which a thread last ran.
pub fn last_cpu(task: Task) -> Option<u32> {
    procfs::stat_field(&task.read_text("stat").ok()?, 39)?.try_into().ok()
}

fn lag_of(cpu: u32) -> Option<i64> {
    let mut only = CpuSet::new();
    only.set(Some(cpu as usize).filter(|&cpu| cpu < CpuSet::MAX_CPU)?);
    sched_setaffinity(None, &only).ok()?;
    // Being preempted between the two readings adds to a lag, so the least is the truest.
    let lag = |_| {
        // A sleep brings the time in the file up to date.
        thread::sleep(Duration::from_micros(1));
        let own = last_ran(&std::fs::read("/proc/thread-self/sched").ok()?)?;
        Some(host::now() as i64 - own)
    };
    (0..2).filter_map(lag).min()
}

fn last_ran(sched: &[u8]) -> Option<i64> {
    let (milliseconds, nanoseconds) = procfs::field(sched, "se.exec_start")?.split_once('.')?;
    let time = milliseconds.parse::<i64>().ok()? * 1_000_000 + nanoseconds.parse::<i64>().ok()?;
    // A move to another CPU resets it.
    (time > 0).then_some(time)
}
