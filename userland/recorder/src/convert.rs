//! From the capture crate's words to the profile's.

use sample_capture as capture;
use sample_profile as profile;
use sample_unwind::End;
use std::time::{Duration, UNIX_EPOCH};

pub fn nanoseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

pub fn run(system: &capture::System, config: &capture::Config) -> profile::Run {
    let mut run = profile::Run::new(nanoseconds(config.interval));
    run.os.clone_from(&system.os);
    run.host.clone_from(&system.host);
    run.release.clone_from(&system.release);
    run.machine.clone_from(&system.machine);
    run.cpus.clone_from(&system.cpus);
    run.started_unix_ns = system.started.duration_since(UNIX_EPOCH).map_or(0, nanoseconds);
    run.probes.extend(config.probes.iter().map(|probe| profile::Probe {
        name: probe.name().to_owned(),
        interval_ns: probe.interval_ns(),
        every_cpu: probe.every_cpu(),
    }));
    run.stack_bytes = config.stack_bytes;
    run.whole_system = config.target == capture::Target::System;
    run
}

pub fn process(from: &capture::Process) -> profile::Process {
    let mut process = profile::Process::new(from.pid, String::from_utf8_lossy(&from.name));
    process.parent = from.parent;
    process.path = from.path.as_ref().map(|path| path.to_string_lossy().into_owned());
    process.jail = from.jail.clone().map(|(id, name)| profile::Jail { id, name });
    process.is_kernel = from.is_kernel;
    process
}

pub fn mode(mode: capture::CpuMode) -> profile::CpuMode {
    match mode {
        capture::CpuMode::User => profile::CpuMode::User,
        capture::CpuMode::System => profile::CpuMode::System,
        capture::CpuMode::Interrupt => profile::CpuMode::Interrupt,
        capture::CpuMode::Idle => profile::CpuMode::Idle,
    }
}

/// Overwrites `wait`, so that its strings are reused.
pub fn wait(from: &capture::Wait, wait: &mut profile::Wait) {
    wait.state = match from.state {
        capture::WaitState::Runnable => profile::WaitState::Runnable,
        capture::WaitState::Sleeping => profile::WaitState::Sleeping,
        capture::WaitState::Blocked => profile::WaitState::Blocked,
        capture::WaitState::Stopped => profile::WaitState::Stopped,
        capture::WaitState::Idle => profile::WaitState::Idle,
    };
    wait.message.clone_from(&from.message);
    wait.channel = from.channel;
    wait.interruptible = from.interruptible;
    wait.syscall.clone_from(&from.syscall);
    wait.mount.clone_from(&from.mount);
    wait.blocker = from.blocker.as_ref().map(blocker);
}

fn blocker(from: &capture::Blocker) -> profile::Blocker {
    let resource = match from.resource {
        capture::Resource::Mutex => profile::Resource::Mutex,
        capture::Resource::RwLock => profile::Resource::RwLock,
        capture::Resource::Sx => profile::Resource::Sx,
        capture::Resource::Lockmgr => profile::Resource::Lockmgr,
        capture::Resource::PthreadMutex => profile::Resource::PthreadMutex,
        capture::Resource::Join => profile::Resource::Join,
        capture::Resource::Child => profile::Resource::Child,
        capture::Resource::Pipe => profile::Resource::Pipe,
        capture::Resource::FileLock => profile::Resource::FileLock,
    };
    let owners = from.owners.iter().map(|owner| profile::Owner {
        pid: owner.pid,
        tid: owner.tid,
        name: String::from_utf8_lossy(&owner.name).into_owned(),
    });
    profile::Blocker { resource, address: from.address, owners: owners.collect() }
}

pub fn counts(from: &capture::Counts) -> profile::Counts {
    let timers = from.timers.iter().map(|timer| {
        let capture::TimerCounts { attempted, kept, other, dropped, missed } = *timer;
        profile::TimerCounts { attempted, kept, other, dropped, missed }
    });
    let capture::SweepCounts { rounds, missed_rounds, attempted, kept, dropped } = from.sweep;
    let sweep = profile::SweepCounts { rounds, missed_rounds, attempted, kept, dropped };
    profile::Counts::new(timers.collect(), sweep, from.dropped_events)
}

pub fn truncation(end: End) -> Option<profile::Truncation> {
    Some(match end {
        End::Root => return None,
        End::StackLimit => profile::Truncation::StackLimit,
        End::Unreadable => profile::Truncation::Unreadable,
        End::NoRule => profile::Truncation::NoUnwindInfo,
        End::MissingRegister => profile::Truncation::MissingRegister,
        End::DepthLimit => profile::Truncation::DepthLimit,
        _ => profile::Truncation::BadFrame,
    })
}
