//! Samples of threads on a CPU, and the timers' accounts.

use super::{Program, Scope, Tracker, Whereabouts, balance::Balances};
use crate::{
    AddressSpace, CpuMode, ProcessKey, TimerCounts,
    linux::{
        outbox::{Output, Sight},
        perf::{Stacks, UserHalf},
    },
};
use std::sync::Arc;

/// The most rounds that can wait for a thread's next tick.
const MOST_OWED: u64 = 4;

/// What became of a timer's samples.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// Without probes: how often an instant found a CPU running something that is sampled.
    due: u64,
    kept: u64,
    dropped: u64,
}

#[derive(Default)]
pub struct Cpu {
    /// Its ring of ticks was full until then.
    pub full_until: u64,
    /// Whether it is known to run a thread other than its idle one.
    is_busy: bool,
    /// How long it has run what is sampled, and since when it does now, in the run's time.
    sampled_time: u64,
    sampled_since: Option<u64>,
    idle_stacks: Option<Arc<Stacks>>,
    idle_process: Option<ProcessKey>,
}

#[derive(Clone)]
struct Tick {
    stacks: Arc<Stacks>,
    space: Arc<AddressSpace>,
    mode: CpuMode,
}

/// A thread's ticks.
#[derive(Default)]
pub struct Ticks {
    latest: Option<Tick>,
    /// Its CPU time since then, up to its last switch, and its moves to another CPU.
    age: u64,
    migrations: u64,
    last_cpu: Option<u32>,
    /// Rounds in which it ran, and which its next tick must stand for, and the CPU of the last.
    owed: u64,
    owed_on: u32,
    pub balances: Balances,
    /// The one event that counts for each timer and CPU. A thread that was born while its
    /// process was being attached to can have two.
    events: Vec<((usize, u32), u64)>,
}

impl Ticks {
    pub fn moved(&mut self, from: Whereabouts, to: Whereabouts, now: u64) {
        if let Whereabouts::OnCpu { since, .. } = from {
            self.age += now - since;
            self.balances.ran(now - since);
        }
        if let Whereabouts::OnCpu { cpu, .. } = to {
            self.balances.visit(cpu);
            self.migrations += u64::from(self.last_cpu.replace(cpu).is_some_and(|old| old != cpu));
        }
    }

    fn accepts(&mut self, source: (usize, u32), event: u64) -> bool {
        let known = self.events.iter().find(|(known, _)| *known == source);
        known.map(|&(_, first)| first == event).unwrap_or_else(|| {
            self.events.push((source, event));
            true
        })
    }
}

impl Tracker {
    pub(super) fn cpu(&mut self, cpu: u32) -> &mut Cpu {
        self.cpus.entry(cpu).or_default()
    }

    fn samples_idle(&self) -> bool {
        self.settings.scope == Scope::System { idle: true }
    }

    /// Notes what a CPU runs from now on.
    pub(super) fn occupy(&mut self, cpu: u32, tid: Option<u32>) {
        let is_idle = tid == Some(0) && self.samples_idle();
        let is_sampled = is_idle || tid.is_some_and(|tid| self.threads.contains_key(&tid));
        let elapsed = self.elapsed();
        let cpu = self.cpu(cpu);
        cpu.sampled_time += cpu.sampled_since.map_or(0, |since| elapsed - since);
        cpu.sampled_since = is_sampled.then_some(elapsed);
        cpu.is_busy = !is_idle;
    }

    pub(super) fn tick(
        &mut self,
        tid: u32,
        cpu: u32,
        event: u64,
        in_kernel: bool,
        stacks: Arc<Stacks>,
    ) {
        let Some(&timer) = self.settings.timer_of_event.get(&event) else { return };
        let counts = self.settings.has_probes && (self.start..self.end).contains(&self.now);
        if !self.threads.contains_key(&tid) {
            self.occupy(cpu, Some(tid));
            if tid == 0 && self.samples_idle() {
                self.cpu(cpu).idle_stacks = Some(stacks);
                if counts {
                    self.deliver_idle(timer, cpu);
                }
            }
            return;
        }
        self.seen_on_cpu(tid, cpu);
        let mode = if in_kernel { CpuMode::System } else { CpuMode::User };
        let tick = self.space_of(tid).map(|space| Tick { stacks, space, mode });
        let now = self.now;
        let thread = self.threads.get_mut(&tid).expect("checked above");
        let (ticks, here) = (&mut thread.ticks, Whereabouts::OnCpu { cpu, since: now });
        ticks.moved(std::mem::replace(&mut thread.whereabouts, here), here, now);
        (ticks.age, ticks.migrations) = (0, 0);
        ticks.latest.clone_from(&tick);
        let samples = if counts {
            let accepts = ticks.accepts((timer, cpu), event);
            if accepts {
                ticks.balances.cover(timer, self.settings.timers[timer].period);
            }
            accepts.into()
        } else {
            std::mem::take(&mut ticks.owed)
        };
        for _ in 0..samples {
            self.deliver(tid, timer, cpu, tick.clone());
        }
    }

    /// Counts a thread that an instant found on a CPU.
    pub(super) fn count_running(&mut self, tid: u32, cpu: u32) {
        if self.settings.has_probes {
            return;
        }
        let thread = &self.threads[&tid];
        let Whereabouts::OnCpu { since, .. } = thread.whereabouts else { return };
        let age = thread.ticks.age + (self.now - since);
        let period = self.settings.timers[0].period;
        // Each CPU has its own timer, so a move to another can put off the next tick.
        let reach = if self.settings.sees_kernel {
            8 * period
        } else {
            period * 5 / 4 + period * thread.ticks.migrations.min(3)
        };
        let tick = match thread.ticks.latest.clone() {
            Some(latest) if age <= period => Some(latest),
            _ if self.now < self.cpu(cpu).full_until => None,
            Some(latest) if age <= reach => Some(latest),
            // A tick is overdue, and the kernel withholds those that find it running its own code.
            _ if age > reach && !self.settings.sees_kernel => self
                .space_of(tid)
                .map(|space| Tick { stacks: Arc::default(), space, mode: CpuMode::System }),
            _ => return self.owe_ticks(tid, cpu, 1),
        };
        self.tallies[0].due += 1;
        self.deliver(tid, 0, cpu, tick);
    }

    /// Counts rounds in which a thread ran, but for which it has had no tick yet.
    pub(super) fn owe_ticks(&mut self, tid: u32, cpu: u32, rounds: u64) {
        if !self.settings.has_probes {
            let ticks = &mut self.thread(tid).ticks;
            let excess = (ticks.owed + rounds).saturating_sub(MOST_OWED);
            (ticks.owed, ticks.owed_on) = (ticks.owed + rounds - excess, cpu);
            self.tallies[0].due += rounds;
            self.deliver_unsampled(tid, 0, cpu, excess);
        }
    }

    /// Gives up on a thread's next tick. The rounds that waited for it count without a stack.
    pub(super) fn write_off_ticks(&mut self, tid: u32) {
        let ticks = &mut self.thread(tid).ticks;
        ticks.latest = None;
        let (cpu, rounds) = (ticks.owed_on, std::mem::take(&mut ticks.owed));
        self.deliver_unsampled(tid, 0, cpu, rounds);
    }

    pub(super) fn deliver_unsampled(&mut self, tid: u32, timer: usize, cpu: u32, samples: u64) {
        for _ in 0..samples {
            let stacks = Stacks { user: UserHalf::Unsampled, ..Stacks::default() }.into();
            // The kernel too calls time that no tick has seen user time.
            let tick = Tick { stacks, space: AddressSpace::new(Vec::new()), mode: CpuMode::User };
            self.deliver(tid, timer, cpu, Some(tick));
        }
    }

    pub(super) fn count_idle_cpus(&mut self) {
        if self.settings.has_probes || !self.samples_idle() {
            return;
        }
        for index in 0..self.settings.cpus.len() {
            let cpu = self.settings.cpus[index];
            if !self.cpu(cpu).is_busy {
                self.tallies[0].due += 1;
                self.deliver_idle(0, cpu);
            }
        }
    }

    fn deliver(&mut self, tid: u32, timer: usize, cpu: u32, tick: Option<Tick>) {
        match tick.filter(|_| !self.outbox.is_full()) {
            Some(Tick { stacks, space, mode }) => {
                let sight = self.sight(tid, stacks, space);
                self.outbox.push(Output::Running { sight, probe: timer as u16, cpu, mode });
                self.tallies[timer].kept += 1;
            }
            None => self.tallies[timer].dropped += 1,
        }
    }

    /// All idle threads have the id 0, so each is given a process of its own.
    fn deliver_idle(&mut self, timer: usize, cpu: u32) {
        if self.outbox.is_full() {
            self.tallies[timer].dropped += 1;
            return;
        }
        let name = format!("swapper/{cpu}").into_bytes();
        let process = self.cpu(cpu).idle_process.unwrap_or_else(|| {
            let key = ProcessKey(self.next_serial());
            let mut process = Program::new(key, 0, 0).process;
            (process.name, process.is_kernel) = (name.clone(), true);
            self.outbox.push(Output::Process(process));
            *self.cpu(cpu).idle_process.insert(key)
        });
        let unseen = || Arc::new(Stacks { user: UserHalf::None, ..Stacks::default() });
        let stacks = self.cpu(cpu).idle_stacks.get_or_insert_with(unseen).clone();
        let (time, name, space) = (self.elapsed(), name.into(), AddressSpace::new(Vec::new()));
        let sight = Sight { time, process, tid: 0, name, stacks, space };
        self.outbox.push(Output::Running { sight, probe: timer as u16, cpu, mode: CpuMode::Idle });
        self.tallies[timer].kept += 1;
    }

    pub(super) fn timer_counts(&self, ring_drops: &[u64]) -> Vec<TimerCounts> {
        let counts = |kept, dropped, missed, other| TimerCounts {
            attempted: kept + dropped + missed + other,
            kept,
            other,
            dropped,
            missed,
        };
        if !self.settings.has_probes {
            let Tally { due, kept, dropped } = self.tallies[0];
            let slots = self.round * self.settings.cpus.len() as u64;
            return vec![counts(kept, dropped, 0, slots.saturating_sub(due))];
        }
        let elapsed = self.elapsed();
        let each = self.settings.timers.iter().zip(&self.tallies).zip(ring_drops);
        each.map(|((timer, tally), ring_drops)| {
            let (mut slots, mut due) = (0, 0);
            for (_, cpu) in self.cpus.iter().filter(|(id, _)| timer.fires_on(**id)) {
                let current = cpu.sampled_since.map_or(0, |since| elapsed - since);
                slots += elapsed / timer.period;
                due += (cpu.sampled_time + current) / timer.period;
            }
            let (kept, dropped) = (tally.kept, tally.dropped + ring_drops);
            let missed = due.saturating_sub(kept + dropped);
            counts(kept, dropped, missed, slots.saturating_sub(kept + dropped + missed))
        })
        .collect()
    }
}
