//! Opens all of a run's events for one subject. That can wait for an exec, so it needs no session.

use super::{
    event::{Abilities, Event, Observed},
    record::Stream,
};
use crate::linux::schedule::Timer;
use std::{io, os::fd::OwnedFd, sync::Arc};

#[derive(Clone)]
pub struct Opener {
    pub(super) abilities: Abilities,
    pub(super) timers: Vec<Timer>,
    pub(super) stack_bytes: u32,
    /// Whether a thread that leaves its CPU is sampled.
    pub(super) samples_switches: bool,
    pub(super) rings: Vec<(u32, Stream, Arc<OwnedFd>)>,
}

/// Open events. Dropping them stops them.
#[derive(Default)]
pub struct Events {
    pub(super) others: Vec<Event>,
    /// Each with its id and its timer's index.
    pub(super) timers: Vec<(u64, usize, Event)>,
}

impl Events {
    pub fn count(&self) -> usize {
        self.others.len() + self.timers.len()
    }

    /// The index of the timer that each event id stands for.
    pub fn timer_of_event(&self) -> impl Iterator<Item = (u64, usize)> {
        self.timers.iter().map(|&(id, index, _)| (id, index))
    }
}

impl Opener {
    /// How many descriptors [`Self::open`] takes.
    pub fn descriptors_per_subject(&self) -> usize {
        let events = |&(cpu, stream, _): &(u32, Stream, _)| match stream {
            Stream::Ticks => self.timers.iter().filter(|timer| timer.fires_on(cpu)).count(),
            Stream::Wakes(_) => 0,
            Stream::Changes | Stream::Copies => 1,
        };
        self.rings.iter().map(events).sum()
    }

    /// Starts to record a subject on every CPU.
    pub fn open(&self, subject: Observed, into: &mut Events) -> io::Result<()> {
        let Self { abilities, stack_bytes, .. } = *self;
        for &(cpu, stream, ref ring) in &self.rings {
            let event = match stream {
                Stream::Changes => abilities.changes(subject, cpu, self.samples_switches)?,
                Stream::Copies => abilities.copies(subject, cpu, stack_bytes)?,
                Stream::Wakes(_) => continue,
                Stream::Ticks => {
                    let timers = self.timers.iter().enumerate();
                    for (index, timer) in timers.filter(|(_, timer)| timer.fires_on(cpu)) {
                        let event = abilities.timer(subject, cpu, timer.period, stack_bytes)?;
                        event.write_to(ring)?;
                        into.timers.push((event.id()?, index, event));
                    }
                    continue;
                }
            };
            event.write_to(ring)?;
            into.others.push(event);
        }
        Ok(())
    }
}
