//! The perf events and rings of a run, as one stream of records.

mod event;
mod opener;
mod record;
mod refusal;
mod ring;
mod wakes;

pub use event::{Abilities, Observed};
pub use opener::{Events, Opener};
pub use record::{Context, Kind, Record, Stacks, UserCopy, UserHalf, Wake};
pub use refusal::{forbidden, too_few_descriptors};

use super::{host, schedule::Timer};
use crate::{Config, Error};
use event::{Event, MAX_STACK_BYTES};
use record::Stream;
use ring::Ring;
use std::{io, os::fd::OwnedFd, sync::Arc};

const KIB: usize = 1024;
/// Room for the largest record but a tick: a mapping with a long path.
const LARGEST_CHANGE: usize = 5 * KIB;
/// Room for a tick, less its stack bytes.
const TICK_OVERHEAD: usize = 2 * KIB;

struct CpuRing {
    cpu: u32,
    stream: Stream,
    ring: Ring,
    last_record: u64,
}

pub struct Session {
    pub opener: Opener,
    rings: Vec<CpuRing>,
    events: Events,
    wakes: Vec<Event>,
    tells_wakers: bool,
    /// The events of each process that is followed, and the samples that earlier ones dropped.
    followed: Vec<(u32, Events)>,
    dropped_before: Vec<u64>,
    /// Each timer's dropped samples, or `None` if a ring has been full since they were read.
    dropped: Option<Vec<u64>>,
}

impl Session {
    /// Maps the rings, as large as locked memory allows. Any notice says what had to shrink.
    pub fn new(
        abilities: Abilities,
        cpus: &[u32],
        timers: &[Timer],
        config: &Config,
        notices: &mut Vec<String>,
    ) -> Result<Self, Error> {
        let wanted_stack = config.stack_bytes.next_multiple_of(8).clamp(8, MAX_STACK_BYTES);
        let (mut ticks, mut changes) = ring_sizes(cpus.len(), timers, wanted_stack);
        let smallest = (16 * KIB).max(rustix::param::page_size());
        let mut rings = loop {
            let sizes =
                [(Stream::Changes, changes.max(smallest)), (Stream::Ticks, ticks.max(smallest))];
            match map_rings(cpus, &sizes) {
                Ok(rings) => break rings,
                Err(cause) if is_out_of_descriptors(&cause) => {
                    return Err(Error::Unavailable(too_few_descriptors(4 * cpus.len() + 64)));
                }
                Err(cause) if !matches!(cause.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {
                    return Err(Error::Io { action: "map perf_event's buffers".into(), cause });
                }
                Err(_) if ticks.max(changes) <= smallest => {
                    let cure = refusal::MORE_LOCKED_MEMORY;
                    return Err(Error::Unavailable(format!(
                        "too little locked memory for perf_event's buffers; {cure}"
                    )));
                }
                Err(_) if changes * 2 > ticks => changes /= 2,
                Err(_) => ticks /= 2,
            }
        };
        let ticks = ticks.max(smallest);
        log::debug!("each CPU has {ticks} bytes for ticks and {changes} for other records");
        // The kernel gives each tick room for a whole stack, used or not.
        let stack_bytes = wanted_stack.min((ticks / 3 - TICK_OVERHEAD) as u32 & !7);
        if stack_bytes < wanted_stack {
            notices.push(format!(
                "locked memory is short, so only {stack_bytes} bytes of a running thread's stack \
                 are copied; {}",
                refusal::MORE_LOCKED_MEMORY
            ));
        }
        let samples_switches = abilities.kernel && !config.running_only;
        if samples_switches {
            let mut sizes =
                std::iter::successors(Some(largest_ring(cpus.len())), |size| Some(size / 2))
                    .take_while(|&size| size > 3 * stack_bytes as usize && size >= smallest);
            match sizes.find_map(|size| map_rings(cpus, &[(Stream::Copies, size)]).ok()) {
                Some(copies) => rings.extend(copies),
                None => notices.push(format!(
                    "locked memory is short, so brief waits may lack their user stacks; {}",
                    refusal::MORE_LOCKED_MEMORY
                )),
            }
        }
        if !config.running_only {
            match wake_rings(abilities, cpus, changes.max(smallest)) {
                Ok(wakes) => rings.extend(wakes),
                Err(why) if config.wakers => {
                    notices.push(format!("wakers are not recorded: {why}"))
                }
                Err(_) => {}
            }
        }
        let opener = Opener {
            abilities,
            timers: timers.to_vec(),
            stack_bytes,
            samples_switches,
            rings: rings.iter().map(|it| (it.cpu, it.stream, it.ring.fd().clone())).collect(),
        };
        let (events, followed, zeros) = (Events::default(), Vec::new(), vec![0; timers.len()]);
        Ok(Self {
            opener,
            rings,
            events,
            wakes: Vec::new(),
            tells_wakers: config.wakers,
            followed,
            dropped: Some(zeros.clone()),
            dropped_before: zeros,
        })
    }

    /// Starts to record a subject on every CPU.
    pub fn attach(&mut self, subject: Observed) -> io::Result<()> {
        self.opener.open(subject, &mut self.events)
    }

    /// The events of the target.
    pub fn events(&self) -> &Events {
        &self.events
    }

    /// Keeps the events of a process that is followed.
    pub fn keep(&mut self, pid: u32, events: Events) {
        self.followed.push((pid, events));
    }

    /// How many events the processes that are followed have.
    pub fn followed_events(&self) -> usize {
        self.followed.iter().map(|(_, events)| events.count()).sum()
    }

    /// Takes out the events of the processes that are no longer followed.
    pub fn let_go(&mut self, mut is_followed: impl FnMut(u32) -> bool) -> Vec<Events> {
        let gone = self.followed.extract_if(.., |(pid, _)| !is_followed(*pid));
        let gone = Vec::from_iter(gone.map(|(_, events)| events));
        add_dropped(&mut self.dropped_before, gone.iter());
        gone
    }

    /// Records the wake-ups of these threads from now on, or with `None` of all.
    pub fn watch_wakes(&mut self, tids: Option<Vec<u32>>) {
        let filter = wakes::filter(tids);
        let open = |each: &CpuRing| {
            let Stream::Wakes(point) = each.stream else { return None };
            let event = self.opener.abilities.wakes(each.cpu, point, &filter, self.tells_wakers);
            Some(event.and_then(|event| {
                event.write_to(each.ring.fd())?;
                event.enable(true).map(|()| event)
            }))
        };
        // An event's filter cannot be changed. The old ones go last, so that nothing is missed.
        match self.rings.iter().filter_map(open).collect() {
            Ok(events) => self.wakes = events,
            Err(error) => log::debug!("cannot watch wake-ups: {error}"),
        }
    }

    /// Stops the recording of wake-ups. To close the events would wait for the whole kernel.
    pub fn rest_wakes(&self) {
        if let Err(error) = self.wakes.iter().try_for_each(|event| event.enable(false)) {
            log::debug!("cannot stop an event: {error}");
        }
    }

    /// What becomes readable when a ring wants draining.
    pub fn fds(&self) -> impl Iterator<Item = &Arc<OwnedFd>> {
        self.rings.iter().map(|each| each.ring.fd())
    }

    /// Turns the copying of stacks at switches on or off.
    pub fn copy_stacks(&self, is_on: bool) {
        for each in self.rings.iter().filter(|each| each.stream == Stream::Copies) {
            if let Err(error) = event::pause(each.ring.fd(), !is_on) {
                log::debug!("cannot pause a ring: {error}");
            }
        }
    }

    /// Moves all records to `records`, and sorts it by time.
    pub fn drain(&mut self, records: &mut Vec<Record>) {
        for CpuRing { cpu, stream, ring, last_record } in &mut self.rings {
            let room = ring.drain(|bytes| {
                if let Some(record) = record::decode(bytes, *cpu, *stream) {
                    *last_record = record.time;
                    records.push(record);
                }
            });
            // The kernel reports a loss only with its next record, which may never come.
            let kind = match stream {
                Stream::Ticks if room < self.opener.stack_bytes as usize + TICK_OVERHEAD => {
                    self.dropped = None;
                    Kind::TicksFull { until: host::now() }
                }
                Stream::Changes if room < LARGEST_CHANGE => {
                    Kind::ChangesFull { until: host::now() }
                }
                _ => continue,
            };
            records.push(Record { time: *last_record, cpu: *cpu, pid: 0, tid: 0, kind });
        }
        records.sort_by_key(|record| record.time);
    }

    /// How many of each timer's samples have found a ring full.
    pub fn dropped(&mut self) -> &[u64] {
        self.dropped.get_or_insert_with(|| {
            let mut totals = self.dropped_before.clone();
            add_dropped(&mut totals, self.followed.iter().map(|it| &it.1).chain([&self.events]));
            totals
        })
    }
}

fn add_dropped<'a>(totals: &mut [u64], all: impl Iterator<Item = &'a Events>) {
    for (_, timer, event) in all.flat_map(|events| &events.timers) {
        totals[*timer] += event.dropped().unwrap_or(0);
    }
}

/// The rings for wake-ups, or why there can be none.
fn wake_rings(abilities: Abilities, cpus: &[u32], size: usize) -> Result<Vec<CpuRing>, String> {
    if !host::sees_all_processes() {
        return Err("the kernel gives them by the host's ids; run sample on the host".into());
    }
    if !abilities.kernel || !Abilities::may_watch(cpus[0]) {
        return Err("that takes root".into());
    }
    let point = wakes::Tracepoint::find().map_err(|cause| match cause.kind() {
        io::ErrorKind::PermissionDenied => "that takes root".to_owned(),
        _ => format!("the tracepoint sched_waking cannot be found ({cause}); mount tracefs"),
    })?;
    map_rings(cpus, &[(Stream::Wakes(point), size)])
        .map_err(|_| format!("locked memory is short; {}", refusal::MORE_LOCKED_MEMORY))
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// The most for a ring that holds stacks, within a total for all CPUs.
fn largest_ring(cpus: usize) -> usize {
    (32 * KIB * KIB / cpus.max(1)).clamp(512 * KIB, 8 * KIB * KIB).next_power_of_two()
}

/// The sizes of a CPU's rings for ticks, an eighth of a second of them, and for changes.
fn ring_sizes(cpus: usize, timers: &[Timer], stack_bytes: u32) -> (usize, usize) {
    let ticks_a_second: u64 = timers.iter().map(|timer| 1_000_000_000 / timer.period).sum();
    let wanted = ticks_a_second as usize * stack_bytes as usize / 8;
    let most = largest_ring(cpus);
    let ticks = wanted.clamp(512 * KIB, most).next_power_of_two();
    (ticks, (most / 4).clamp(256 * KIB, KIB * KIB))
}

fn map_rings(cpus: &[u32], sizes: &[(Stream, usize)]) -> io::Result<Vec<CpuRing>> {
    let mut rings = Vec::new();
    for &(stream, size) in sizes {
        for &cpu in cpus {
            let ring = Ring::map(event::ring_owner(cpu, size / 4)?, size)?;
            rings.push(CpuRing { cpu, stream, ring, last_record: 0 });
        }
    }
    Ok(rings)
}
