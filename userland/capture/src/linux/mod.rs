//! The Linux source: perf_event for running threads and switches, `/proc` for waiting threads.
//!
//! ```text
//! perf ── records ──▶ tracker ── outbox ──▶ Source::poll
//!                      │   ▲
//!                   jobs   answers
//!                      ▼   │
//!                     inspect
//! ```
//!
//! All but `poll` runs on the collector's thread, so a slow caller does not make it late.

mod attach;
mod bpf;
mod collector;
mod follower;
mod haste;
mod host;
mod inspect;
mod outbox;
mod perf;
mod procfs;
mod schedule;
mod tracker;

use crate::{
    Config, Error, Event, Limits, ListedProcess, MAX_INTERVAL, Source, Status, System, Target,
};
use collector::Collector;
use follower::Follower;
use inspect::{Common, Job};
use perf::{Abilities, Session};
use procfs::Task;
use std::time::Duration;
use tracker::{Settings, Tracker};

/// The most that can be asked for of a waiting thread's stack.
const MOST_STACK_BYTES: u32 = 8 << 20;

struct PerfSource {
    system: System,
    collector: Collector,
    kernel_depth: usize,
}

impl Source for PerfSource {
    fn system(&self) -> &System {
        &self.system
    }

    fn poll(
        &mut self,
        timeout: Duration,
        sink: &mut dyn FnMut(Event<'_>),
    ) -> Result<Status, Error> {
        let (outputs, are_last) = self.collector.take(timeout)?;
        outputs.into_iter().for_each(|output| output.deliver(self.kernel_depth, sink));
        Ok(if are_last { Status::Finished } else { Status::Running })
    }

    fn stop(&mut self) -> Result<(), Error> {
        self.collector.stop();
        Ok(())
    }
}

pub fn start(config: &Config) -> Result<Box<dyn Source>, Error> {
    check(config)?;
    host::check_proc()?;
    let abilities = Abilities::probe().map_err(|cause| perf::forbidden(&cause))?;
    let cpus = host::online_cpus();
    let &first_cpu = cpus.first().ok_or_else(|| {
        Error::Unavailable("cannot list the CPUs; run `mount -t sysfs sysfs /sys`".into())
    })?;
    let timers = schedule::timers(config, tick_cpu(&config.target).unwrap_or(first_cpu));
    let mut system = host::system(&cpus, abilities.kernel);
    let names_kernel = system.kallsyms.is_some();

    let mut notices = Vec::new();
    let descriptors = host::raise_descriptor_limit();
    let mut session = Session::new(abilities, &cpus, &timers, config, &mut notices)?;
    let attached = attach::attach(&mut session, config, first_cpu)?;
    notices.extend(blind_spots(abilities.kernel, names_kernel, attached.own_only, config));
    if config.stack_bytes > Config::default().stack_bytes {
        notices.push(
            "Linux copies at most 64 KiB of a running thread's stack; more is copied only of \
             threads that are off CPU"
                .into(),
        );
    }

    let mut tracker = Tracker::new(Settings {
        scope: attached.scope,
        own_pid: std::process::id(),
        cpus,
        interval: config.interval.as_nanos() as u64,
        rounds: config.rounds,
        timers,
        timer_of_event: session.events().timer_of_event().collect(),
        has_probes: !config.probes.is_empty(),
        sees_kernel: abilities.kernel,
        watches_cpus: attached.watches_cpus,
        ends_with_targets: matches!(config.target, Target::Processes(_)),
        follows: config.follows && config.target != Target::System,
        tells_wakers: config.wakers,
        running_only: config.running_only,
        vdso: host::own_vdso(),
    });
    notices.into_iter().for_each(|notice| tracker.notice(notice));
    if !attached.tasks.is_empty() {
        tracker.adopt(&attached.tasks);
    }
    if !attached.tasks.is_empty() && !config.running_only {
        tracker.queue(Job::Prepare);
    }
    if names_kernel {
        tracker.queue(Job::Modules);
    }
    if config.wakers && names_kernel {
        tracker.queue(Job::Landmarks);
    }
    let opener = (!attached.watches_cpus).then(|| session.opener.clone());
    let taken = session.events().count() + session.fds().count();
    let follower = Follower::new(opener, descriptors.saturating_sub(taken));
    let common = Common::new(config, names_kernel, &system.kernel_images);
    let (collector, started) = Collector::start(session, tracker, follower, common, names_kernel)?;
    system.started = started;
    let kernel_depth = procfs::sysctl("kernel/perf_event_max_stack").unwrap_or(127).max(1) as usize;
    Ok(Box::new(PerfSource { system, collector, kernel_depth }))
}

pub fn list_processes() -> Result<Vec<ListedProcess>, Error> {
    /// The kernel keeps this much of a name.
    const NAME_BYTES: usize = 15;
    host::check_proc()?;
    let pids = procfs::numbered("/proc")
        .map_err(|cause| Error::Io { action: "list the processes in /proc".into(), cause })?;
    let listed = |pid| {
        let name = Task::main(pid).name()?;
        Some(ListedProcess { pid, name_may_be_cut: name.len() == NAME_BYTES, name })
    };
    Ok(pids.into_iter().filter_map(listed).collect())
}

pub fn limits() -> Limits {
    let mut limits = Limits::default();
    if let Some(rate @ 1..) = procfs::sysctl("kernel/perf_event_max_sample_rate") {
        limits.max_hz = rate.min(limits.max_hz.into()) as u32;
    }
    limits
}

fn check(config: &Config) -> Result<(), Error> {
    let limits = limits();
    let shortest = Duration::from_secs(1) / Limits::default().max_hz;
    for probe in &config.probes {
        probe.check(limits).map_err(|refusal| Error::Settings(refusal.to_string()))?;
    }
    Err(Error::Settings(if config.probes.len() > limits.max_probes as usize {
        format!("at most {} probes can run at once; give fewer", limits.max_probes)
    } else if !(shortest..=MAX_INTERVAL).contains(&config.interval) {
        format!("the interval must be from {shortest:?} to 366 days")
    } else if config.stack_bytes > MOST_STACK_BYTES {
        format!("at most {MOST_STACK_BYTES} bytes of a stack can be copied; ask for fewer")
    } else if matches!(&config.target, Target::Processes(pids) if pids.contains(&std::process::id()))
    {
        "on Linux a process cannot sample itself; sample it from another".into()
    } else {
        return Ok(());
    }))
}

/// The CPU for `tick-N` probes: the first on which the target may run.
fn tick_cpu(target: &Target) -> Option<u32> {
    let pid = match target {
        Target::System => return None,
        Target::Processes(pids) => *pids.first()?,
        Target::Command(pid) => *pid,
    };
    let online = host::online_cpus();
    host::allowed_cpus(Task::main(pid))?.into_iter().find(|cpu| online.contains(cpu))
}

/// The one line that says what this user cannot see.
fn blind_spots(
    sees_kernel: bool,
    names_kernel: bool,
    own_only: bool,
    config: &Config,
) -> Option<String> {
    let others = if own_only { "other users' processes, " } else { "" };
    if !sees_kernel {
        let missed = if config.probes.is_empty() { "" } else { "; probes miss time in the kernel" };
        Some(format!(
            "not shown without root: {others}kernel frames, and the user stacks of threads that \
             run in the kernel or wait for a CPU{missed}"
        ))
    } else if own_only {
        Some("not shown without root: other users' processes".into())
    } else if !names_kernel {
        let cure = "run `sudo sysctl kernel.kptr_restrict=1` and run sample as root";
        Some(format!("kernel frames have no names, as /proc/kallsyms hides its addresses; {cure}"))
    } else {
        None
    }
}
