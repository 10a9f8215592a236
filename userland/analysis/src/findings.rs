//! All that a selection shows, and which of it matters most. Every report takes it from here.

use crate::{
    causes::{Cause, Tracer},
    hangs::{Hangs, Waiter},
    history::History,
    kinds::LASTING_NS,
    needs::{Need, Needs, Purpose},
    parts::Part,
    select::{Activity, Selection},
    serial::Serial,
    sites::Sites,
    waits::{self, WaitGroup},
};
use rustc_hash::FxHashSet;
use sample_profile::{StackId, ThreadId, WaitId, WaitState};
use std::{cmp::Reverse, collections::BTreeMap};

/// A cost is a finding if it is one part in this many of the time range.
const NOTABLE: u64 = 20;
/// A wait that is over is trouble if it took one part in this many of the time range.
const STALL: u64 = 10;
/// A serial step is a finding if it is one part in this many of the time range.
const SERIAL: u64 = 5;

/// One thing that a reader should know. The numbers are places in the lists of [`Findings`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Deadlock(usize),
    /// A chain that ends in something stuck.
    Chain(usize),
    LongWait(usize),
    Waiting(usize),
    /// A parallel job has one process at work.
    Serial,
    /// Threads wait for a CPU.
    Queue,
    /// A program is on a CPU.
    Running(usize),
}

/// The time of all threads, by what became of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spent {
    pub running: u64,
    pub runnable: u64,
    /// In waits that are not idle.
    pub waiting: u64,
    /// On a CPU in `sample` itself, which is in none of the others.
    pub ours: u64,
}

/// Threads of one kind, on a CPU or waiting for one.
#[derive(Debug, Default)]
pub struct Load {
    pub ns: u64,
    /// Heaviest first.
    pub parts: Vec<Part>,
    /// Heaviest first.
    pub threads: Vec<ThreadId>,
    /// All the time of those threads, in any state.
    pub threads_ns: u64,
}

/// What a selection shows.
#[derive(Debug)]
pub struct Findings {
    /// The most important first: deadlocks, then what is stuck, then the rest by its cost.
    pub ranked: Vec<Finding>,
    pub spent: Spent,
    pub hangs: Hangs,
    /// The idle ones last, and heaviest first.
    pub waits: Vec<WaitGroup>,
    /// The threads that waited for a CPU.
    pub queue: Load,
    /// The time on CPU of each program, by its name. Busiest first.
    pub programs: Vec<Load>,
    pub serial: Serial,
}

impl Findings {
    pub fn new(selection: &Selection<'_>, sites: Sites<'_>) -> Self {
        let history = History::new(selection).with_final_wakers(&sites);
        let needs = Needs::new(selection, sites);
        let (queue, programs) = loads(selection, &needs);
        let mut tracer = Tracer::new(&history, &needs);
        let waits = waits::find(&history, &needs, &mut tracer);
        let serial = Serial::new(&history, &waits, &mut tracer);
        let held_up = waits.iter().filter(|group| group.need != Need::Idle && !group.is_spin);
        let ours = selection
            .entries
            .iter()
            .filter(|it| it.activity.is_busy() && selection.is_ours(it.thread));
        let spent = Spent {
            running: programs.iter().map(|load| load.ns).fold(0, u64::saturating_add),
            runnable: queue.ns,
            ours: ours.map(|entry| selection.time_of(entry)).fold(0, u64::saturating_add),
            waiting: held_up.map(|group| group.ns).fold(0, u64::saturating_add),
        };
        let hangs = Hangs::new(&history, &sites);
        let mut found = Self { ranked: Vec::new(), spent, hangs, waits, queue, programs, serial };
        let mut told = FxHashSet::default();
        found.ranked = found.troubles(selection, &mut told);
        found.ranked.extend(found.costs(selection, &told));
        found
    }

    /// Deadlocks, then what is stuck. `told` gets their waits, so that none is a finding twice.
    fn troubles(
        &self,
        selection: &Selection<'_>,
        told: &mut FxHashSet<(ThreadId, WaitId)>,
    ) -> Vec<Finding> {
        let Hangs { deadlocks, chains, long_waits, .. } = &self.hangs;
        let key = |waiter: &Waiter| (waiter.thread, waiter.wait);
        told.extend(deadlocks.iter().flat_map(|deadlock| &deadlock.members).map(key));
        let mut troubles = Vec::from_iter((0..deadlocks.len()).map(Finding::Deadlock));

        let mut stuck = Vec::new();
        for (number, chain) in chains.iter().enumerate().filter(|(_, chain)| chain.is_stuck) {
            let behind = chain.through.iter().map(key).chain(chain.root.waiting());
            stuck.push((Finding::Chain(number), &chain.waiters, Vec::from_iter(behind)));
        }
        for (number, long) in long_waits.iter().enumerate().filter(|(_, long)| !long.is_routine()) {
            stuck.push((Finding::LongWait(number), &long.waiters, Vec::new()));
        }
        stuck.retain(|(_, waiters, _)| {
            let stall_ns = selection.duration_ns() / STALL;
            waiters.iter().any(|waiter| waiter.is_current || waiter.age.ns >= stall_ns)
        });
        // What a program feels comes before the kernel's own, and an explained wait before others.
        stuck.sort_by_key(|(_, waiters, behind)| {
            let is_kernel = selection.profile.process_of(waiters[0].thread).is_kernel;
            (is_kernel, behind.is_empty(), Reverse(waiters[0].age))
        });
        for (finding, waiters, behind) in stuck {
            if waiters.iter().any(|waiter| !told.contains(&key(waiter))) {
                told.extend(waiters.iter().map(key).chain(behind));
                troubles.push(finding);
            }
        }
        troubles
    }

    /// The waits and the time on CPU that are worth telling, the costliest first.
    fn costs(
        &self,
        selection: &Selection<'_>,
        told: &FxHashSet<(ThreadId, WaitId)>,
    ) -> Vec<Finding> {
        let stuck = FxHashSet::from_iter(told.iter().map(|&(thread, _)| thread));
        let least = (selection.duration_ns() / NOTABLE).max(1);
        let mut costs = Vec::new();
        for (number, group) in self.waits.iter().enumerate() {
            let wait = &selection.profile.waits[group.wait];
            let has_object = wait.blocker.is_some() || !wait.interruptible;
            let is_lasting = has_object && group.longest.ns >= LASTING_NS;
            let is_explained = has_object
                || matches!(group.purpose, Purpose::Progress | Purpose::Reply)
                || Cause::total(&group.causes) > group.ns / 2;
            let each_ns = group.ns / group.threads.len() as u64;
            // The retries of a stuck wait have records of their own.
            let is_told = |part: &&Part| {
                (is_lasting && stuck.contains(&part.thread))
                    || part.activity.wait().is_some_and(|wait| told.contains(&(part.thread, wait)))
            };
            let cost = match group.need {
                Need::Idle => continue,
                _ if Part::total(group.parts.iter().filter(is_told)) > group.ns / 2 => continue,
                _ if group.ns < least && !is_lasting => continue,
                // However many threads may be idle there, they must not hide one that works.
                Need::Doubtful => each_ns / 2,
                // A pool that takes turns at its work waits in all its threads, however many.
                Need::Needed if group.purpose == Purpose::Event => {
                    group.ns.min(each_ns.saturating_mul(2)).saturating_mul(2)
                }
                // A wait with a known cause says more than a bystander on a CPU does.
                Need::Needed if is_explained => group.ns.saturating_mul(2),
                Need::Needed => group.ns,
            };
            costs.push((cost, Finding::Waiting(number)));
        }
        for (number, load) in self.programs.iter().enumerate() {
            if load.ns >= least || (number == 0 && costs.is_empty() && told.is_empty()) {
                costs.push((load.ns, Finding::Running(number)));
            }
        }
        let Serial { ns, width, .. } = self.serial;
        costs.extend(
            (ns >= selection.duration_ns() / SERIAL && ns > 0)
                .then_some((ns.saturating_mul(width), Finding::Serial)),
        );
        costs.extend((self.queue.ns >= least).then_some((self.queue.ns, Finding::Queue)));
        costs.sort_by_key(|&(cost, _)| Reverse(cost));
        // A wait that is a link in the causes of an earlier one has been told there.
        let mut links = FxHashSet::default();
        costs.retain(|&(_, finding)| {
            let Finding::Waiting(number) = finding else { return true };
            let group = &self.waits[number];
            let told = group.parts.iter().filter(|part| links.contains(&(part.thread, part.stack)));
            let is_new = Part::total(told) <= group.ns / 2;
            add_links(&group.causes, group.ns / 2, &mut links);
            is_new
        });
        costs.into_iter().map(|(_, finding)| finding).collect()
    }
}

/// Adds the causes of over `least_ns` that have causes of their own.
fn add_links(causes: &[Cause], least_ns: u64, links: &mut FxHashSet<(ThreadId, StackId)>) {
    for cause in causes.iter().filter(|cause| cause.ns > least_ns && !cause.causes.is_empty()) {
        links.extend(cause.parts().iter().map(|part| (part.thread, part.stack)));
        add_links(&cause.causes, least_ns, links);
    }
}

/// The threads that waited for a CPU, and each program's that had one.
fn loads(selection: &Selection<'_>, needs: &Needs<'_>) -> (Load, Vec<Load>) {
    let profile = selection.profile;
    let (mut queue, mut programs) = (Vec::new(), BTreeMap::<&str, Vec<Part>>::new());
    for entry in selection.entries.iter().filter(|entry| selection.examines(entry.thread)) {
        let parts = match entry.activity {
            Activity::Waiting(wait) if profile.waits[wait].state == WaitState::Runnable => {
                &mut queue
            }
            activity if activity.is_busy() => {
                programs.entry(&profile.process_of(entry.thread).name).or_default()
            }
            _ => continue,
        };
        parts.push(Part::of(selection, entry));
    }
    let load = |mut parts: Vec<Part>| {
        parts.sort_by_key(|part| Reverse(part.ns));
        let threads = Part::threads(&parts);
        let seen = threads.iter().map(|&thread| needs.seen_ns(thread));
        let threads_ns = seen.fold(0, u64::saturating_add);
        Load { ns: Part::total(&parts), parts, threads, threads_ns }
    };
    let mut programs = Vec::from_iter(programs.into_values().map(load));
    programs.sort_by_key(|load| Reverse(load.ns));
    (load(queue), programs)
}
