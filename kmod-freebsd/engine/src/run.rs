//! What the timers, the sweep and the reader of one run share.

use crate::{
    Buffer, Heap, Limits, Refusal,
    arrivals::Arrivals,
    described::Described,
    filter::Filter,
    ring::Ring,
    schedule::Schedule,
    stacks::stacks_room,
    steps::KnownSteps,
    timer::{Cpu, Timer},
    writer::{Writer, section_room},
};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use sample_abi::{
    Module, Probe, ProbeKind, RecordKind, SectionKind, Start, StartFlags, Step, TimerCounts,
};

/// The ring of events grows by its own size for each so many CPUs, which all fork and exit.
const CPUS_FOR_EACH_EVENT_RING: usize = 8;

/// A request for a run, copied into the kernel.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The settings.
    pub start: &'a Start,
    /// The processes to sample; all if there are none.
    pub pids: &'a [u32],
    /// The probes.
    pub probes: &'a [Probe],
    /// The ids of the system's CPUs.
    pub cpus: &'a [u32],
    /// The system's limits.
    pub limits: Limits,
    /// A random number.
    pub seed: u64,
}

/// One run. Its memory is fixed once it is made.
pub struct Run<H: Heap> {
    pub(crate) stack_bytes: u32,
    pub(crate) probes: usize,
    pub(crate) running_only: bool,
    pub(crate) rounds: Schedule,
    pub(crate) filter: Filter<H>,
    pub(crate) cpus: Buffer<Cpu<H>, H>,
    pub(crate) timers: Buffer<Timer, H>,
    /// Written by the sweep.
    pub(crate) waits: Ring<H>,
    /// Written by whoever has the tracker.
    pub(crate) events: Ring<H>,
    pub(crate) events_dropped: AtomicU64,
    pub(crate) described: Described<H>,
    pub(crate) steps: KnownSteps<H>,
    /// The kernel's time when the run begins. Until that is set, the run's time stays 0.
    origin: AtomicU64,
    pub(crate) arrivals: Arrivals<H>,
    /// Timers that have slots left.
    pub(crate) live_timers: AtomicUsize,
    pub(crate) stopping: AtomicBool,
    pub(crate) abandoned: AtomicBool,
    pub(crate) finished: AtomicBool,
}

impl<H: Heap> Run<H> {
    /// Checks a request and allocates its run, with smaller rings if memory is short.
    pub fn new(request: &Request<'_>) -> Result<Self, Refusal> {
        let least = 2 * stacks_room(request.start.stack_bytes);
        let mut ring_bytes = (request.limits.ring_kb as usize * 1024).max(least);
        // Each turn halves the size.
        loop {
            match Self::with_rings_of(request, ring_bytes) {
                Err(Refusal::Memory) if ring_bytes / 2 >= least => ring_bytes /= 2,
                made => return made,
            }
        }
    }

    fn with_rings_of(request: &Request<'_>, ring_bytes: usize) -> Result<Self, Refusal> {
        let Request { start, limits, .. } = *request;
        limits.check(start)?;
        let duration = (start.rounds != 0).then(|| start.rounds.saturating_mul(start.interval_ns));
        let rounds =
            Schedule::new(limits.interval(start.interval_ns)?, duration, Some(request.seed));
        let timers = Self::timers_for(request, rounds, duration)?;
        let filter = Filter::new(request.pids, start.flags)?;

        let event_bytes = 2 * ring_bytes * request.cpus.len().div_ceil(CPUS_FOR_EACH_EVENT_RING);
        let cpu = |index| Cpu::new(*request.cpus.get(index)?, ring_bytes);
        let counts_bytes = request.probes.len() * size_of::<TimerCounts>();
        Ok(Self {
            stack_bytes: start.stack_bytes,
            probes: request.probes.len(),
            running_only: start.flags.contains(StartFlags::RUNNING_ONLY),
            rounds,
            filter,
            cpus: Buffer::new(request.cpus.len(), cpu).ok_or(Refusal::Memory)?,
            live_timers: AtomicUsize::new(timers.len()),
            timers,
            waits: Ring::new(4 * ring_bytes.max(counts_bytes)).ok_or(Refusal::Memory)?,
            events: Ring::new(event_bytes).ok_or(Refusal::Memory)?,
            events_dropped: AtomicU64::new(0),
            described: Described::new().ok_or(Refusal::Memory)?,
            steps: KnownSteps::new().ok_or(Refusal::Memory)?,
            origin: AtomicU64::new(u64::MAX),
            arrivals: Arrivals::new(request.cpus.len()).ok_or(Refusal::Memory)?,
            stopping: AtomicBool::new(false),
            abandoned: AtomicBool::new(false),
            finished: AtomicBool::new(false),
        })
    }

    /// A timer for the rounds on each CPU, then each probe's.
    fn timers_for(
        request: &Request<'_>,
        rounds: Schedule,
        duration: Option<u64>,
    ) -> Result<Buffer<Timer, H>, Refusal> {
        let cpus = request.cpus.len();
        let cpus_of = |probe: &Probe| if probe.kind == ProbeKind::TICK { 1 } else { cpus };
        let mut count = cpus;
        for probe in request.probes {
            request.limits.probe_interval(probe)?;
            count += cpus_of(probe);
        }
        let sampler = request.probes.is_empty().then_some(0);
        let round_timers = (0..cpus).map(|cpu| Some(Timer::new(cpu, rounds, sampler, true)));
        let probe_timers = (0..).zip(request.probes).flat_map(|(index, probe)| {
            let interval = request.limits.probe_interval(probe).ok();
            let schedule = interval.map(|interval| Schedule::new(interval, duration, None));
            (0..cpus_of(probe)).map(move |cpu| Some(Timer::new(cpu, schedule?, Some(index), false)))
        });
        let mut timers = round_timers.chain(probe_timers);
        Buffer::new(count, |_| timers.next()?).ok_or(Refusal::Memory)
    }

    /// Sets when the run begins, by the kernel's clock. Gives each timer's CPU and first deadline.
    pub fn begin(&self, origin: u64) -> impl Iterator<Item = (u32, u64)> {
        self.origin.store(origin, Ordering::Relaxed);
        self.timers.iter().map(move |timer| {
            let cpu = self.cpus.get(timer.cpu).map_or(0, |cpu| cpu.id);
            (cpu, origin.saturating_add(timer.schedule.deadline(0)))
        })
    }

    /// How many timers it has.
    pub fn timer_count(&self) -> usize {
        self.timers.len()
    }

    #[inline]
    pub(crate) fn origin(&self) -> u64 {
        self.origin.load(Ordering::Relaxed)
    }

    /// Turns the kernel's time into the run's.
    #[inline]
    pub(crate) fn time(&self, now: u64) -> u64 {
        now.saturating_sub(self.origin())
    }

    /// Asks the sweeping thread to end the run.
    pub fn stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }

    /// As [`Run::stop`], when nobody will read the rest.
    pub fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
        self.stop();
    }

    /// Whether the last record has been written.
    pub fn is_finished(&self) -> bool {
        // Acquire, paired with the Release in the sweeping thread: the rings hold every record.
        self.finished.load(Ordering::Acquire)
    }

    /// Whether a process is among those sampled.
    pub fn samples(&self, pid: u32) -> bool {
        !self.is_finished() && self.filter.matches(pid)
    }

    /// Samples one more process. Gives whether it was not sampled before.
    pub fn follow(&self, pid: u32) -> bool {
        self.filter.follow(pid)
    }

    /// Notes a fork, before the child runs.
    pub fn forked(&self, parent: u32, child: u32) {
        self.filter.forked(parent, child);
    }

    /// Notes an exec, once the old program has been described.
    pub fn began_exec(&self, pid: u32) {
        self.filter.began_exec(pid);
    }

    /// Notes a new kernel module. The caller has the run's tracker.
    pub fn loaded_module(&self, now: u64, path: &[u8], start: u64, size: u64) {
        if self.is_finished() {
            return;
        }
        let Some(mut record) = Writer::new(&self.events, section_room(path.len())) else {
            self.events_dropped.fetch_add(1, Ordering::Relaxed);
            return;
        };
        record.text(SectionKind::PATH, path);
        record.commit(RecordKind::MODULE, &Module { time: self.time(now), start, size });
    }

    /// Remembers an unwind step.
    pub fn learn(&self, step: Step) {
        self.steps.learn(step);
    }

    /// Every ring, in the order in which they are read: an exec comes before the samples after it.
    pub(crate) fn rings(&self) -> impl DoubleEndedIterator<Item = &Ring<H>> {
        let samples = self.cpus.iter().map(|cpu| &cpu.ring);
        [&self.events].into_iter().chain(samples).chain([&self.waits])
    }

    pub(crate) fn is_filling(&self) -> bool {
        self.rings().any(Ring::is_filling)
    }

    /// Whether the reader should come soon for the records of processes.
    pub fn events_are_filling(&self) -> bool {
        self.events.is_filling()
    }

    /// About how many bytes wait to be read.
    pub fn unread_bytes(&self) -> u64 {
        self.rings().map(Ring::unread).sum()
    }
}
