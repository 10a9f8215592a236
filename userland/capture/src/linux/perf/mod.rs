//! The perf events and rings of a run, as one stream of records.

mod event;
mod record;
mod refusal;
mod ring;

pub use event::{Abilities, Subject};
pub use record::{Kind, Record, Stacks, UserCopy, UserHalf};
pub use refusal::{forbidden, too_few_descriptors};

use super::{host, schedule::Timer};
use crate::Error;
use event::{Event, MAX_STACK_BYTES};
use record::Stream;
use ring::Ring;
use rustc_hash::FxHashMap;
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
    abilities: Abilities,
    timers: Vec<Timer>,
    stack_bytes: u32,
    rings: Vec<CpuRing>,
    switch_events: Vec<Event>,
    timer_events: Vec<(usize, Event)>,
    timer_of_event: FxHashMap<u64, usize>,
    /// Each timer's dropped samples, or `None` if a ring has been full since they were read.
    dropped: Option<Vec<u64>>,
}

impl Session {
    /// Maps the rings, as large as locked memory allows. Any notice says what had to shrink.
    pub fn new(
        abilities: Abilities,
        cpus: &[u32],
        timers: &[Timer],
        stack_bytes: u32,
        notices: &mut Vec<String>,
    ) -> Result<Self, Error> {
        let wanted_stack = stack_bytes.next_multiple_of(8).clamp(8, MAX_STACK_BYTES);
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
        if abilities.kernel {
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
        Ok(Self {
            abilities,
            timers: timers.to_vec(),
            stack_bytes,
            rings,
            switch_events: Vec::new(),
            timer_events: Vec::new(),
            timer_of_event: FxHashMap::default(),
            dropped: Some(vec![0; timers.len()]),
        })
    }

    /// How many descriptors [`Self::attach`] takes.
    pub fn descriptors_per_subject(&self) -> usize {
        let events = |each: &CpuRing| match each.stream {
            Stream::Ticks => self.timers.iter().filter(|timer| timer.fires_on(each.cpu)).count(),
            Stream::Changes | Stream::Copies => 1,
        };
        self.rings.iter().map(events).sum()
    }

    /// Starts to record a subject on every CPU.
    pub fn attach(&mut self, subject: Subject) -> io::Result<()> {
        for CpuRing { cpu, stream, ring, .. } in &self.rings {
            if *stream != Stream::Ticks {
                let event = match stream {
                    Stream::Copies => self.abilities.copies(subject, *cpu, self.stack_bytes)?,
                    _ => self.abilities.changes(subject, *cpu)?,
                };
                event.write_to(ring.fd())?;
                self.switch_events.push(event);
                continue;
            }
            for (index, timer) in self.timers.iter().enumerate() {
                if timer.fires_on(*cpu) {
                    let event =
                        self.abilities.timer(subject, *cpu, timer.period, self.stack_bytes)?;
                    event.write_to(ring.fd())?;
                    self.timer_of_event.insert(event.id()?, index);
                    self.timer_events.push((index, event));
                }
            }
        }
        Ok(())
    }

    /// The index of the timer that each event id stands for.
    pub fn timer_of_event(&self) -> FxHashMap<u64, usize> {
        self.timer_of_event.clone()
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
                Stream::Ticks if room < self.stack_bytes as usize + TICK_OVERHEAD => {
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
            let mut totals = vec![0; self.timers.len()];
            for (timer, event) in &self.timer_events {
                totals[*timer] += event.dropped().unwrap_or(0);
            }
            totals
        })
    }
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
