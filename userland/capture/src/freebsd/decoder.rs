//! Turns the device's records into events, in order of time.
//!
//! A sample is held back until a sync record says that its process has been looked at since,
//! so that the mappings on both sides of it are known.

use super::{
    ages::{Age, Ages},
    blockers::Owners,
    descriptors::descriptors_of,
    files::{Files, path_of},
    lookups::{Identity, Lookups},
    open_waits::{OpenWait, OpenWaits, Watched},
    peek::{Memory, is_still_waiting},
    processes::{Processes, mappings_of},
    snapshot::with_snapshot,
};
use crate::{
    Counts, CpuMode, Event, KernelImage, ProcessMemory, Role, Running, Status, SweepCounts,
    TimerCounts, Wait, Waiting, Waker,
};
use rustc_hash::FxHashMap;
use sample_abi::{self as abi, Malformed, Record, RecordKind, SectionKind};
use sample_arch::CodeAddress;
use std::{mem::replace, rc::Rc};
use zerocopy::FromBytes;

/// Past this and a ring's worth for each CPU, samples are delivered without waiting for a sync
/// record. Each then has only the mappings that its own evidence leaves in no doubt.
const MAX_HELD_BYTES: usize = 24 << 20;
/// How long a sample waits for a look at its mappings, which a busy lock or a large map delays.
const MAPPINGS_WAIT_NS: u64 = 1_000_000_000;
/// The most processes that are sampled at one time because a target waits for them.
const MAX_FOLLOWED: usize = 64;

/// Moves the whole records at the start of `stream` into a chunk of their own.
pub fn take_whole_records(stream: &[u8]) -> Result<(Vec<u8>, &[u8]), Malformed> {
    let mut rest = stream;
    while let Some((_, after)) = Record::split(rest)? {
        rest = after;
    }
    Ok((stream[..stream.len() - rest.len()].to_vec(), rest))
}

/// A record that has not been delivered.
struct Held {
    time: u64,
    chunk: Rc<Vec<u8>>,
    bytes: std::ops::Range<usize>,
}

impl Held {
    fn bytes(&self) -> &[u8] {
        &self.chunk[self.bytes.clone()]
    }

    fn record(&self) -> Result<Record<'_>, Malformed> {
        whole_record(self.bytes())
    }
}

fn whole_record(bytes: &[u8]) -> Result<Record<'_>, Malformed> {
    Ok(Record::split(bytes)?.ok_or(Malformed)?.0)
}

pub struct Decoder<L> {
    lookups: L,
    sees_children: bool,
    files: Files,
    processes: Processes,
    threads: FxHashMap<u32, Identity>,
    descriptions: Vec<Held>,
    /// The files that held waits are for.
    awaited_files: Vec<u64>,
    held: Vec<Held>,
    held_bytes: usize,
    max_held_bytes: usize,
    /// The sweep's records keep their order: none is held for an earlier time than the last.
    sweep_time: u64,
    /// Records before this time can be delivered, and those up to `released` have been.
    synced: u64,
    released: u64,
    /// How long records are held beyond that, for what comes by another way.
    lag_ns: u64,
    open_waits: OpenWaits,
    ages: Ages,
    counts: Counts,
    /// What has really been delivered, by probe and for waits.
    delivered: Vec<u64>,
    delivered_waits: u64,
    kernel_frames: Vec<CodeAddress>,
    status: Status,
}

impl<L: Lookups> Decoder<L> {
    pub fn new(lookups: L, started_ns: u64, probes: usize, sees_children: bool) -> Self {
        let timers = probes.max(1);
        Self {
            lookups,
            sees_children,
            files: Files::new(started_ns),
            processes: Processes::default(),
            threads: FxHashMap::default(),
            descriptions: Vec::new(),
            awaited_files: Vec::new(),
            held: Vec::new(),
            held_bytes: 0,
            max_held_bytes: MAX_HELD_BYTES,
            sweep_time: 0,
            synced: 0,
            released: 0,
            lag_ns: 0,
            open_waits: OpenWaits::default(),
            ages: Ages::default(),
            counts: Counts { timers: vec![TimerCounts::default(); timers], ..Counts::default() },
            delivered: vec![0; timers],
            delivered_waits: 0,
            kernel_frames: Vec::new(),
            status: Status::Running,
        }
    }

    /// Makes room for a batch in which the rings of the CPUs, `bytes` in all, come before the sync.
    pub fn with_room_for_rings(mut self, bytes: usize) -> Self {
        self.max_held_bytes += bytes;
        self
    }

    pub fn with_arguments(mut self, wanted: bool) -> Self {
        self.processes.with_arguments = wanted;
        self
    }

    pub fn with_lag(self, lag_ns: u64) -> Self {
        Self { lag_ns, ..self }
    }

    /// Whether the run's last record has been fed.
    pub fn has_end(&self) -> bool {
        self.synced == u64::MAX
    }

    /// Takes whole records.
    pub fn feed(&mut self, chunk: Vec<u8>) -> Result<(), Malformed> {
        let chunk = Rc::new(chunk);
        let (mut start, mut last_tid) = (0, 0);
        while let Some((record, rest)) = Record::split(&chunk[start..])? {
            let bytes = start..chunk.len() - rest.len();
            start = bytes.end;
            // Every record of this version begins with its time.
            let Ok(mut time) = record.fixed::<u64>() else { continue };
            match record.kind {
                RecordKind::PROCESS => {
                    self.descriptions.push(Held { time, chunk: Rc::clone(&chunk), bytes });
                    continue;
                }
                RecordKind::RUNNING | RecordKind::MODULE => {}
                RecordKind::WAITING | RecordKind::WAIT_ENDED | RecordKind::COUNTS => {
                    time = self.in_sweep_order(time);
                }
                RecordKind::SYNC => {
                    self.synced = self.synced.max(time);
                    time = self.in_sweep_order(time);
                }
                RecordKind::END => (self.synced, time) = (u64::MAX, u64::MAX),
                _ => continue,
            }
            if matches!(record.kind, RecordKind::RUNNING | RecordKind::WAITING) {
                let thread = record.fixed::<abi::Thread>()?;
                if replace(&mut last_tid, thread.tid) != thread.tid {
                    self.threads.insert(thread.tid, (thread.pid, thread.born));
                }
            }
            if record.kind == RecordKind::WAITING {
                self.awaited_files.extend(descriptors_of(&record).map(|it| it.file));
            }
            self.held_bytes += bytes.len();
            self.held.push(Held { time, chunk: Rc::clone(&chunk), bytes });
        }
        Ok(())
    }

    fn in_sweep_order(&mut self, time: u64) -> u64 {
        self.sweep_time = self.sweep_time.max(time);
        self.sweep_time
    }

    /// Delivers the events that are ready.
    pub fn deliver(&mut self, sink: &mut dyn FnMut(Event<'_>)) -> Result<Status, Malformed> {
        self.take_descriptions(sink)?;
        self.files.find_paths(std::mem::take(&mut self.awaited_files), &mut self.lookups);
        let mut held = std::mem::take(&mut self.held);
        held.sort_by_key(|record| record.time);
        let takes_all = self.has_end() || self.held_bytes > self.max_held_bytes;
        let until = if takes_all { u64::MAX } else { self.synced.saturating_sub(self.lag_ns) };
        let ready = held.partition_point(|record| record.time < until || until == u64::MAX);
        let can_wait = self.held_bytes <= self.max_held_bytes / 2;
        let mut done = 0;
        for next in &held[..ready] {
            let record = next.record()?;
            let is_recent = until.saturating_sub(next.time) < MAPPINGS_WAIT_NS;
            if can_wait && until != u64::MAX && is_recent && self.awaits_mappings(&record) {
                break;
            }
            done += 1;
            self.held_bytes -= next.bytes.len();
            self.released = self.released.max(next.time);
            if self.status == Status::Running {
                self.deliver_record(&record, next.bytes(), sink)?;
            }
        }
        held.drain(..done);
        self.held = held;
        if self.status == Status::Running {
            self.processes.retire(self.released, sink);
        }
        Ok(self.status)
    }

    fn awaits_mappings(&self, record: &Record<'_>) -> bool {
        matches!(record.kind, RecordKind::RUNNING | RecordKind::WAITING)
            && record.sections().next().is_none_or(|(kind, _)| kind != SectionKind::USER_FRAMES)
            && record.fixed().is_ok_and(|thread| self.processes.awaits_mappings(&thread))
    }

    fn take_descriptions(&mut self, sink: &mut dyn FnMut(Event<'_>)) -> Result<(), Malformed> {
        let mut numbers = Vec::new();
        for held in &self.descriptions {
            let record = held.record()?;
            if let Some(mappings) = mappings_of(&record) {
                numbers.push(record.fixed::<abi::Process>()?.executable);
                for mapping in mappings {
                    numbers.push(mapping.file);
                    if mapping.kind == abi::MappingKind::VDSO {
                        self.files.read_vdso(&mapping, &self.lookups);
                    }
                }
            }
        }
        self.files.refresh(numbers, &mut self.lookups);
        for held in self.descriptions.drain(..) {
            let record = held.record()?;
            self.processes.describe(&record.fixed()?, &record, &self.files, self.released, sink);
        }
        Ok(())
    }

    fn deliver_record(
        &mut self,
        record: &Record<'_>,
        bytes: &[u8],
        sink: &mut dyn FnMut(Event<'_>),
    ) -> Result<(), Malformed> {
        match record.kind {
            RecordKind::RUNNING => self.running(record, sink)?,
            RecordKind::WAITING => self.waiting(record, bytes, sink)?,
            RecordKind::WAIT_ENDED => {
                let ended = record.fixed::<abi::WaitEnded>()?;
                self.end_wait(ended.tid, ended.end_round, sink);
            }
            RecordKind::MODULE => sink(Event::KernelImage(&module_of(record)?)),
            RecordKind::SYNC => {
                let sync = record.fixed::<abi::Sync>()?;
                sink(Event::Rounds(sync.rounds));
                self.look_again(sync, sink)?;
            }
            RecordKind::COUNTS => {
                self.read_counts(record)?;
                sink(Event::Counts(&self.counts));
            }
            _ => self.finish(record.fixed::<abi::Sync>()?.rounds, sink),
        }
        Ok(())
    }

    fn running(
        &mut self,
        record: &Record<'_>,
        sink: &mut dyn FnMut(Event<'_>),
    ) -> Result<(), Malformed> {
        let abi::Running { thread, lateness_ns, cpu, probe, mode } = record.fixed()?;
        *self.delivered.get_mut(usize::from(probe)).ok_or(Malformed)? += 1;
        let mode = match mode {
            abi::CpuMode::USER => CpuMode::User,
            abi::CpuMode::INTERRUPT => CpuMode::Interrupt,
            abi::CpuMode::IDLE => CpuMode::Idle,
            _ => CpuMode::System,
        };
        let lateness_ns = Some(lateness_ns.try_into().unwrap_or(u32::MAX));
        let spin = (mode != CpuMode::User).then(|| self.spin(thread, record)).flatten();
        let spin = spin.as_deref();
        let program = self.processes.program_of(&thread);
        program.announce(sink);
        with_snapshot(&thread, record, program, &mut self.kernel_frames, |snapshot| {
            sink(Event::Running(&Running { snapshot, probe, cpu, mode, lateness_ns, spin }));
        });
        Ok(())
    }

    #[inline(never)]
    fn spin(&mut self, thread: abi::Thread, record: &Record<'_>) -> Option<Box<Wait>> {
        let (wait, _) = abi::Wait::read_from_prefix(record.section(SectionKind::SPIN)?).ok()?;
        Some(self.owners().wait(&abi::Waiting { thread, first_round: 0, wait }, record).0.into())
    }

    fn owners(&mut self) -> Owners<'_> {
        let Self { processes, files, threads, lookups, sees_children, .. } = self;
        Owners { processes, files, threads, lookups, sees_children: *sees_children }
    }

    fn waiting(
        &mut self,
        record: &Record<'_>,
        bytes: &[u8],
        sink: &mut dyn FnMut(Event<'_>),
    ) -> Result<(), Malformed> {
        let waiting = record.fixed::<abi::Waiting>()?;
        let abi::Thread { tid, time: seen, .. } = waiting.thread;
        if self.open_waits.contains(tid) {
            return Err(Malformed);
        }
        let age = self.ages.of(&mut self.lookups, &waiting);
        let (mut wait, can_change) = self.owners().wait(&waiting, record);
        wait.age_is_lower_bound = age.is_some_and(|age| age.is_lower_bound);
        self.begin_wait(&waiting, record, &wait, age, sink);
        let servers = wait.descriptors.iter().filter(|it| it.role == Some(Role::Outgoing));
        let owners = wait.blocker.iter().flat_map(|blocker| &blocker.owners);
        owners.chain(servers.flat_map(|it| &it.peers)).for_each(|owner| self.follow(owner.pid));
        if can_change && is_still_waiting(&self.lookups, &waiting.wait) {
            self.open_waits.watch(tid, seen, Watched { record: bytes.into(), wait, age, seen });
        }
        Ok(())
    }

    fn follow(&mut self, pid: u32) {
        let followed = &mut self.processes.followed;
        if followed.len() < MAX_FOLLOWED && !followed.contains(&pid) && self.lookups.follow(pid) {
            followed.insert(pid);
        }
    }

    /// A wait whose cause has changed ends, and goes on as another.
    fn look_again(
        &mut self,
        sync: abi::Sync,
        sink: &mut dyn FnMut(Event<'_>),
    ) -> Result<(), Malformed> {
        while let Some(watched) = self.open_waits.next_due(sync.time) {
            let record = whole_record(&watched.record)?;
            let mut waiting = record.fixed::<abi::Waiting>()?;
            (waiting.thread.time, waiting.first_round) = (sync.time, sync.rounds);
            let (mut wait, _) = self.owners().wait(&waiting, &record);
            wait.age_is_lower_bound = watched.wait.age_is_lower_bound;
            if !is_still_waiting(&self.lookups, &waiting.wait) {
                continue;
            }
            let knows_less = |old: &Wait| {
                let has_owner = |it: &Wait| it.blocker.iter().any(|it| !it.owners.is_empty());
                // The table of open files is not always to be had.
                waiting.wait.resource == abi::Resource::FILE_LOCK
                    && has_owner(old)
                    && !has_owner(&wait)
            };
            if knows_less(&watched.wait) {
                wait = watched.wait.clone();
            }
            if wait != watched.wait {
                self.end_wait(waiting.thread.tid, sync.rounds, sink);
                self.begin_wait(&waiting, &record, &wait, watched.age, sink);
            }
            self.open_waits.watch(waiting.thread.tid, sync.time, Watched { wait, ..watched });
        }
        Ok(())
    }

    fn begin_wait(
        &mut self,
        &abi::Waiting { thread, first_round, wait: abi::Wait { switches, .. } }: &abi::Waiting,
        record: &Record<'_>,
        wait: &Wait,
        age: Option<Age>,
        sink: &mut dyn FnMut(Event<'_>),
    ) {
        let waited_ns = age.map(|age| thread.time.saturating_sub_signed(age.since));
        let program = self.processes.program_of(&thread);
        program.announce(sink);
        program.open_waits += 1;
        let (identity, key) = ((thread.pid, thread.born), program.process.key);
        self.open_waits.begin(thread.tid, OpenWait { identity, key, first_round, switches });
        let memory = Some(&Memory(&self.lookups, identity) as &dyn ProcessMemory);
        with_snapshot(&thread, record, program, &mut self.kernel_frames, |snapshot| {
            sink(Event::Waiting(&Waiting { snapshot, first_round, wait, waited_ns, memory }));
        });
    }

    fn end_wait(&mut self, tid: u32, end_round: u64, sink: &mut dyn FnMut(Event<'_>)) {
        let Some(wait) = self.open_waits.end(tid) else { return };
        let rounds = end_round.saturating_sub(wait.first_round);
        self.delivered_waits = self.delivered_waits.saturating_add(rounds);
        self.processes.wait_ended(wait.identity, wait.key);
        let waker = self.lookups.waker(tid, wait.switches);
        if let Some(Waker::Thread { pid, .. }) = waker {
            self.follow(pid);
        }
        sink(Event::WaitEnded { process: wait.key, tid, end_round, waker });
    }

    fn read_counts(&mut self, record: &Record<'_>) -> Result<(), Malformed> {
        let counts = record.fixed::<abi::Counts>()?;
        self.counts.dropped_events = counts.events_dropped;
        self.counts.sweep = SweepCounts {
            rounds: counts.rounds,
            missed_rounds: counts.missed_rounds,
            attempted: counts.waits_kept.saturating_add(counts.waits_dropped),
            kept: counts.waits_kept,
            dropped: counts.waits_dropped,
        };
        let timers = record.section(SectionKind::TIMERS).unwrap_or_default();
        for (total, bytes) in
            self.counts.timers.iter_mut().zip(timers.chunks(size_of::<abi::TimerCounts>()))
        {
            let abi::TimerCounts { kept, other, dropped, missed, attempted } =
                FromBytes::read_from_bytes(bytes).map_err(|_| Malformed)?;
            *total = TimerCounts { attempted, kept, other, dropped, missed };
        }
        Ok(())
    }

    /// The last counts say what was delivered, so that a record lost on the way would show.
    fn finish(&mut self, rounds: u64, sink: &mut dyn FnMut(Event<'_>)) {
        sink(Event::Rounds(rounds));
        self.open_waits.tids().into_iter().for_each(|tid| self.end_wait(tid, rounds, sink));
        self.processes.finish(sink);
        self.counts.sweep.kept = self.delivered_waits;
        for (timer, &delivered) in self.counts.timers.iter_mut().zip(&self.delivered) {
            timer.kept = delivered;
        }
        sink(Event::Counts(&self.counts));
        self.status = Status::Finished;
    }
}

/// A kernel module. A relative path is most likely from the folder that the operator is still in.
pub fn kernel_image(path: &[u8], start: u64, size: u64) -> KernelImage {
    let path = path_of(path);
    KernelImage {
        name: path.to_string_lossy().into_owned(),
        path: std::path::absolute(path).ok(),
        is_module: true,
        start,
        end: start.saturating_add(size),
        build_id: None,
    }
}

fn module_of(record: &Record<'_>) -> Result<KernelImage, Malformed> {
    let module = record.fixed::<abi::Module>()?;
    Ok(kernel_image(
        record.section(SectionKind::PATH).unwrap_or_default(),
        module.start,
        module.size,
    ))
}
