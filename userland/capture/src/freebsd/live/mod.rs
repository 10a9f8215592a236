//! A run on `/dev/sample`.

mod definitions;
mod device;
mod lookups;
mod reader;
mod system;

pub use system::{limits, list_processes};

use super::decoder::Decoder;
use crate::{Config, Error, Event, Source, Status, System};
use device::Device;
use lookups::LiveLookups;
use reader::Reader;
use sample_abi::Malformed;
use sample_guard::{DEFAULT_DEADLINE, Guard};
use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

struct Run {
    device: Arc<Device>,
    reader: Reader,
    decoder: Decoder<LiveLookups>,
    system: System,
}

pub fn start(config: &Config) -> Result<Box<dyn Source>, Error> {
    let device = Arc::new(Device::open()?);
    let mut guard = Guard::new(DEFAULT_DEADLINE);
    // Before the start: a module that is loaded later has a record of its own.
    let mut system = system::describe(&mut guard);
    let started = device.start(config)?;
    system.started = SystemTime::UNIX_EPOCH + Duration::from_nanos(started.started_ns);
    let sees_children = !matches!(config.target, crate::Target::Processes(_));
    let lookups = LiveLookups::new(Arc::clone(&device), started.run, system.started, guard);
    let ring_kb = system::sysctl_number(c"kern.sample.ring_kb").unwrap_or(0) as usize;
    let decoder = Decoder::new(lookups, started.started_ns, config.probes.len(), sees_children)
        .with_room_for_rings(system.cpus.len() * ring_kb * 1024);
    Ok(Box::new(Run { reader: Reader::spawn(Arc::clone(&device))?, decoder, device, system }))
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
        self.decoder.deliver(sink).map_err(malformed)
    }

    fn stop(&mut self) -> Result<(), Error> {
        self.device.stop()
    }
}
