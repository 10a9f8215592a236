//! What a timer does when it fires: with interrupts off, and with no lock or allocation.

use crate::{
    Heap, Interrupted, Machine, Run, TimerBudget,
    ring::Ring,
    schedule::Schedule,
    stacks::{Stacks, stacks_room},
    user_memory::UserMemory,
    writer::{Writer, put},
};
use core::sync::atomic::{
    AtomicU64,
    Ordering::{AcqRel, Relaxed},
};
use sample_abi::{CpuMode, RecordKind, Running, SectionKind, ThreadFlags, TimerCounts};
use sample_arch::{Arch, Registers, Start};

/// For how many rounds a CPU remembers whom it ran.
const REMEMBERED_ROUNDS: usize = 4;

/// Keeps what two CPUs write out of one cache line.
type CacheGap = [u64; 8];

pub(crate) struct Cpu<H: Heap> {
    pub id: u32,
    pub ring: Ring<H>,
    /// The low half of a round's number, above the thread that ran at its deadline.
    ran: [AtomicU64; REMEMBERED_ROUNDS],
    _gap: CacheGap,
}

impl<H: Heap> Cpu<H> {
    pub fn new(id: u32, ring_bytes: usize) -> Option<Self> {
        let ran = [const { AtomicU64::new(0) }; REMEMBERED_ROUNDS];
        Some(Self { id, ring: Ring::new(ring_bytes)?, ran, _gap: [0; _] })
    }

    /// Notes whom it ran at a round's deadline.
    fn note(&self, round: u64, tid: u32) {
        if let Some(cell) = self.ran.get(round as usize % REMEMBERED_ROUNDS) {
            cell.store(round << 32 | u64::from(tid), Relaxed);
        }
    }

    /// The threads that ran here in `round` or later, and whether it was later.
    pub fn ran_since(&self, round: u64) -> impl Iterator<Item = (u32, bool)> {
        self.ran.iter().map(|cell| cell.load(Relaxed)).filter_map(move |cell| {
            let rounds_later = ((cell >> 32) as u32).wrapping_sub(round as u32) as i32;
            (cell as u32 != 0 && rounds_later >= 0).then_some((cell as u32, rounds_later > 0))
        })
    }
}

/// A count that has one writer at a time.
#[derive(Default)]
struct Tally(AtomicU64);

impl Tally {
    #[inline]
    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    fn add(&self, count: u64) {
        self.0.store(self.get().wrapping_add(count), Relaxed);
    }
}

/// One schedule on one CPU.
pub(crate) struct Timer {
    pub cpu: usize,
    pub schedule: Schedule,
    /// The probe that its samples are tagged with. It takes none without one.
    pub probe: Option<u16>,
    begins_rounds: bool,
    /// Slots that are accounted for.
    attempted: Tally,
    kept: Tally,
    other: Tally,
    dropped: Tally,
    missed: Tally,
    _gap: CacheGap,
}

impl Timer {
    pub fn new(cpu: usize, schedule: Schedule, probe: Option<u16>, begins_rounds: bool) -> Self {
        let [attempted, kept, other, dropped, missed] = <[Tally; 5]>::default();
        Self {
            cpu,
            schedule,
            probe,
            begins_rounds,
            attempted,
            kept,
            other,
            dropped,
            missed,
            _gap: [0; _],
        }
    }

    /// Counts the slots before `slot` that did not fire as missed.
    #[inline]
    pub fn skip_to(&self, slot: u64) {
        let missed = slot.saturating_sub(self.attempted.get());
        self.attempted.add(missed);
        self.missed.add(missed);
    }

    pub fn add_counts_to(&self, total: &mut TimerCounts) {
        total.attempted += self.attempted.get();
        total.kept += self.kept.get();
        total.other += self.other.get();
        total.dropped += self.dropped.get();
        total.missed += self.missed.get();
    }
}

/// What to do after a timer has fired.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fired {
    /// When it fires next, by the kernel's clock.
    pub next: Option<u64>,
    /// Whether to call the sweeping thread.
    pub call_sweeper: bool,
    /// How long it took.
    pub took_ns: u64,
}

impl<H: Heap> Run<H> {
    /// Fires the timer with this index, on its own CPU.
    #[inline]
    pub fn fire<M: Machine<Heap = H>>(
        &self,
        machine: &M,
        index: usize,
        thread: &impl Interrupted,
        budget: &TimerBudget,
    ) -> Fired {
        let timer = self.timers.get(index).filter(|_| !self.stopping.load(Relaxed));
        let Some((timer, cpu)) = timer.and_then(|timer| Some((timer, self.cpus.get(timer.cpu)?)))
        else {
            return Fired::default();
        };
        let began = machine.now();
        let time = self.time(began);
        let armed_for = timer.attempted.get();
        let slot = timer.schedule.due(time).saturating_sub(1).max(armed_for);
        let mut call_sweeper = false;
        if budget.busy_until() <= began {
            timer.skip_to(slot);
            timer.attempted.add(1);
            if let Some(probe) = timer.probe {
                let lateness_ns = time.saturating_sub(timer.schedule.deadline(armed_for));
                let record = sample_abi::Thread { time, ..thread.view().record };
                let sample = Running {
                    thread: record,
                    lateness_ns,
                    cpu: cpu.id,
                    probe,
                    mode: thread.mode(),
                };
                let was_filling = cpu.ring.is_filling();
                self.take_sample(machine, timer, &cpu.ring, thread, sample);
                call_sweeper = !was_filling && cpu.ring.is_filling();
            }
            if timer.begins_rounds {
                cpu.note(slot, thread.view().record.tid);
                call_sweeper |= self.arrivals.arrive(timer.cpu, slot) && !self.running_only;
            }
        }
        let ended = machine.now();
        budget.charge(began, ended);
        let resume = self.time(budget.busy_until());
        let mut next = timer.attempted.get();
        if budget.busy_until() > began {
            // The skipped slots are counted when they have passed: at the next firing, or the end.
            next = next.max(timer.schedule.due(resume));
        }
        let next = (next < timer.schedule.slots).then(|| timer.schedule.deadline(next));
        if next.is_none() {
            timer.skip_to(timer.schedule.slots);
            call_sweeper |= self.live_timers.fetch_sub(1, AcqRel) == 1;
        }
        let next = next.map(|deadline| self.origin().saturating_add(deadline));
        Fired { next, call_sweeper, took_ns: ended.saturating_sub(began) }
    }

    #[inline]
    fn take_sample<M: Machine<Heap = H>>(
        &self,
        machine: &M,
        timer: &Timer,
        ring: &Ring<H>,
        thread: &impl Interrupted,
        mut sample: Running,
    ) {
        let view = thread.view();
        if thread.is_sweeper() || !self.filter.matches(view.record.pid) {
            return timer.other.add(1);
        }
        let Some(mut record) = Writer::new(ring, stacks_room(self.stack_bytes)) else {
            return timer.dropped.add(1);
        };
        let mut stacks = Stacks {
            machine,
            run: self,
            record: &mut record,
            thread: &mut sample.thread,
            registers: &mut Registers::new(0),
        };
        let is_in_user_code =
            thread.mode() == CpuMode::USER && !view.record.flags.contains(ThreadFlags::NO_USER);
        let user = thread.trap_frame().and_then(|at| match is_in_user_code {
            true => stacks.read_registers(thread, at),
            false => stacks.add_kernel(view, thread, Start::Interrupted(at)),
        });
        if let Some(user) = user {
            let read_entry = |physical| thread.page_entry(physical);
            let pages_can_vanish = M::Arch::PAGES_CAN_VANISH;
            let memory = UserMemory { machine, view, read_entry, pages_can_vanish };
            stacks.add_user(user, &memory);
        }
        if let Some(spin) = thread.spin() {
            record.section(SectionKind::SPIN, |out| put(out, &spin));
        }
        record.commit(RecordKind::RUNNING, &sample);
        timer.kept.add(1);
    }
}
