//! A run on `/dev/sample`.

mod definitions;
mod device;
mod dtrace;
mod lookups;
mod reader;
mod system;

pub use system::{limits, list_processes};

use super::{decoder::Decoder, lookups::Relatives};
use crate::{Config, Error, Event, Source, Status, Step, System, Target};
use device::Device;
use dtrace::DTrace;
use lookups::LiveLookups;
use reader::Reader;
use sample_abi::Malformed;
use sample_guard::{DEFAULT_DEADLINE, Guard};
use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, SystemTime},
};

struct Run {
    device: Arc<Device>,
    reader: Reader,
    decoder: Decoder<LiveLookups>,
    system: System,
    dtrace: Option<DTrace>,
    /// What the first poll tells.
    notice: Option<String>,
}

pub fn start(config: &Config) -> Result<Box<dyn Source>, Error> {
    let device = Arc::new(Device::open()?);
    let mut guard = Guard::new(DEFAULT_DEADLINE);
    // Before the start: a module that is loaded later has a record of its own.
    let mut system = system::describe(&mut guard);
    let dtrace = config.wakers.then(|| DTrace::start(&mut guard)).transpose();
    let notice = dtrace.as_ref().err().map(|reason| {
        format!("wakers are not recorded, as they need DTrace ({reason}); try `kldload dtraceall`")
    });
    let dtrace = dtrace.unwrap_or_default();
    let started = device.start(&with_descendants(config, &mut guard))?;
    system.started = SystemTime::UNIX_EPOCH + Duration::from_nanos(started.started_ns);
    let sees_children = config.children || !matches!(config.target, Target::Processes(_));
    let mut lookups = LiveLookups::new(Arc::clone(&device), started.run, system.started, guard);
    lookups.follows = config.follows && config.target != Target::System;
    lookups.wakeups = dtrace.as_ref().map(|dtrace| Arc::clone(&dtrace.wakeups));
    let ring_kb = system::sysctl_number(c"kern.sample.ring_kb").unwrap_or(0) as usize;
    let decoder = Decoder::new(lookups, started.started_ns, config.probes.len(), sees_children)
        .with_room_for_rings(system.cpus.len() * ring_kb * 1024)
        .with_arguments(config.arguments)
        .with_lag(if dtrace.is_some() { dtrace::LAG_NS } else { 0 });
    let reader = Reader::spawn(Arc::clone(&device))?;
    Ok(Box::new(Run { reader, decoder, device, system, dtrace, notice }))
}

/// The kernel adds the children that are yet to be born.
fn with_descendants(config: &Config, guard: &mut Guard) -> Config {
    let mut config = config.clone();
    if let (Target::Processes(pids), true) = (&mut config.target, config.children) {
        let all = Relatives::from_iter(system::processes(guard).into_iter().flatten());
        let mut known = BTreeSet::from_iter(pids.iter().copied().chain([std::process::id()]));
        let mut next = 0;
        while let Some(&parent) = pids.get(next) {
            pids.extend(all.children(parent).iter().filter(|&&child| known.insert(child)));
            next += 1;
        }
    }
    config
}

fn malformed(_: Malformed) -> Error {
    Error::Unavailable(
        "the kernel module wrote a record that makes no sense; install sample and \
         sample_driver.ko from one release, then run `kldunload sample_driver`"
            .into(),
    )
}

impl Source for Run {
    fn system(&self) -> &System {
        &self.system
    }

    fn poll(
        &mut self,
        timeout: Duration,
        sink: &mut dyn FnMut(Event<'_>),
    ) -> Result<Status, Error> {
        for chunk in self.reader.take(timeout)? {
            self.decoder.feed(chunk).map_err(malformed)?;
        }
        self.notice.take().inspect(|notice| sink(Event::Notice(notice)));
        self.dtrace.take_if(|_| self.decoder.has_end()).into_iter().for_each(DTrace::finish);
        self.decoder.deliver(sink).map_err(malformed)
    }

    fn teach(&mut self, steps: &[Step]) {
        self.device.teach(steps);
    }

    fn stop(&mut self) -> Result<(), Error> {
        self.device.stop()
    }
}
