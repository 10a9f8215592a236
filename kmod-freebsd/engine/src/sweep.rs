//! The pass over all threads in each round, which finds those that changed.

use crate::{
    Buffer, Host, Kernel, Known, Limits, Listed, Listing, ProcessMark, Run, ThreadList, ThreadMark,
    Tracker,
    file_locks::Sharers,
    known::all_parked,
    pace::Pace,
    table::Table,
    waits::{Ledger, NO_STAMP, Ran, Round, Wait, Watched},
};
use core::sync::atomic::Ordering::Relaxed;
use sample_abi::ProcessEvent;

/// In each round, the owners of waits are looked up again in this many entries of the table,
const REFRESH_ENTRIES: usize = 64;
/// but for no more than this many waits.
const REFRESH_WAITS: usize = 8;
/// How many processes are told to the tracker in one hold of it, which exits wait for.
const PROCESSES_IN_A_HOLD: usize = 32;
/// The work in one hold of a process's lock, which fork and exit need. An unchanged thread counts 1.
const WORK_IN_A_HOLD: usize = 4096;
const WORK_OF_A_CHANGE: usize = 16;
/// Enough holds for more threads than a kernel can have.
const MAX_HOLDS: usize = 1 << 16;
/// How often to begin a list of threads, if it cannot be taken up where it was left.
const LIST_ATTEMPTS: usize = 3;

/// What a pass over the list of processes found.
pub(crate) struct Pass {
    pub whole_list: bool,
    pub processes: usize,
    pub has_target: bool,
}

/// What a pass found of a process.
#[derive(Clone, Copy)]
enum News {
    Mark(ProcessMark),
    /// None of its threads has run since its mark was read.
    Quiet,
    /// Its lock was busy. It has about this many threads.
    Busy(u32),
}

/// A process, its pid, and what was found of it.
type Tidings<P> = (P, u32, News);

pub(crate) struct Sweep<K: Kernel> {
    threads: Table<Watched<K>, K::Heap>,
    /// A copy of the kernel's list, so that its lock is held only for the copying.
    listings: Buffer<Listing<K::Process>, K::Heap>,
    /// How many of those the last pass filled.
    listed: usize,
    /// The processes that the tracker is to be told of next.
    batch: Buffer<Option<Tidings<K::Process>>, K::Heap>,
    survey: K::MapSurvey,
    pub ledger: Ledger,
    pub pace: Pace,
    pass: u32,
    /// How many of the known threads the last pass found.
    seen: Option<usize>,
    refresh_cursor: usize,
}

impl<K: Kernel> Sweep<K> {
    pub fn new(limits: &Limits) -> Option<Self> {
        Some(Self {
            threads: Table::new(limits.max_threads as usize)?,
            listings: Buffer::new(0, |_| None)?,
            listed: 0,
            batch: Buffer::new(PROCESSES_IN_A_HOLD, |_| Some(None))?,
            survey: K::MapSurvey::default(),
            ledger: Ledger::default(),
            pace: Pace::default(),
            pass: 0,
            seen: None,
            refresh_cursor: 0,
        })
    }

    /// Copies the list of processes. Gives their number, or `None` if it could not.
    fn copy_list(&mut self, kernel: &K) -> Option<usize> {
        let mut count = kernel.list_processes(&mut self.listings)?;
        if count > self.listings.len() {
            self.listings = Buffer::new(2 * count, |_| Some(Listing { process: None, pid: 0 }))?;
            count = kernel.list_processes(&mut self.listings)?;
        }
        (count <= self.listings.len()).then_some(count)
    }

    /// Describes the processes that changed and, `with_threads`, queues the threads that did.
    pub fn list(
        &mut self,
        kernel: &K,
        host: &impl Host<K>,
        run: &Run<K::Heap>,
        with_threads: bool,
    ) -> Pass {
        self.pass = self.pass.wrapping_add(1);
        self.seen = Some(0);
        host.with_tracker(|tracker| tracker.begin_pass());
        let count = self.copy_list(kernel);
        let (mut pass, own_tid) =
            (Pass { whole_list: count.is_some(), processes: 0, has_target: false }, host.own_tid());
        self.listed = count.unwrap_or(0);
        // At the end of a run no map is left alone.
        let now = if run.stopping.load(Relaxed) { u64::MAX } else { kernel.now() };
        let (mut rest, own_tid) = (0..self.listed, with_threads.then_some(own_tid));
        // Each turn takes at least one of the rest.
        while !rest.is_empty() {
            let (mut len, mut index) = (0, rest.start);
            while let Some(&Listing { process, pid }) = self.listings.get(index)
                && index < rest.end
                && len < PROCESSES_IN_A_HOLD
            {
                if let Some(process) = process.filter(|_| run.filter.matches(pid)) {
                    len += usize::from(self.look_at(kernel, (process, pid), own_tid, len));
                }
                index += 1;
            }
            rest.start = index.max(rest.start + 1);
            pass.processes += len;
            host.with_tracker(|tracker| {
                for (process, pid, found) in self.batch.iter().take(len).flatten() {
                    pass.has_target |= !run.filter.is_followed(*pid);
                    match found {
                        News::Mark(mark) => tracker.saw(*pid, *process, mark, now),
                        News::Quiet => tracker.saw_quiet(*pid, now),
                        // Known threads can be looked at without their process's lock.
                        News::Busy(threads) if !tracker.saw_busy(*pid) && with_threads => {
                            self.ledger.dropped += u64::from(*threads);
                        }
                        News::Busy(_) => {}
                    }
                }
            });
            if !self.pace.step(kernel, host, run) {
                return Pass { whole_list: false, ..pass };
            }
        }
        // Only this thread queues processes, so the queue runs out.
        while let Some((index, process, pid)) = host.with_tracker(Tracker::next_changed) {
            kernel.survey(process, pid, &mut self.survey);
            host.with_tracker(|it| {
                it.describe(kernel, run, index, &self.survey, ProcessEvent::SEEN)
            });
            if !self.pace.step(kernel, host, run) {
                break;
            }
        }
        if pass.whole_list {
            host.with_tracker(|tracker| tracker.end_pass(kernel, run));
        }
        pass
    }

    /// Puts a process in the batch at `place`. Gives whether it is there, and has not exited.
    /// With `own_tid`, it queues the other threads that changed.
    #[inline]
    fn look_at(
        &mut self,
        kernel: &K,
        (process, pid): (K::Process, u32),
        own_tid: Option<u32>,
        place: usize,
    ) -> bool {
        let parked = own_tid.and_then(|_| all_parked(kernel, &mut self.threads, process));
        let Some(parked) = parked else {
            return self.list_process(kernel, (process, pid), own_tid, place);
        };
        let (count, is_quiet) = (parked.len(), parked.iter().all(|entry| entry.value.is_quiet));
        if !is_quiet {
            // Its map can have changed between the last look at it and the start of a wait.
            let is_there = self.list_process(kernel, (process, pid), own_tid, place);
            if is_there && matches!(self.batch.get(place), Some(Some((_, _, News::Mark(_))))) {
                let parked = all_parked(kernel, &mut self.threads, process).into_iter().flatten();
                parked.for_each(|entry| entry.value.is_quiet = true);
            }
            return is_there;
        }
        if let Some((first, place)) = parked.first_mut().zip(self.batch.get_mut(place)) {
            (first.seen, first.seen_after) = (self.pass, count as u32 - 1);
            self.seen = self.seen.map(|seen| seen + count);
            *place = Some((process, pid, News::Quiet));
        }
        true
    }

    /// As [`Self::look_at`], with the process's lock.
    #[inline(never)]
    fn list_process(
        &mut self,
        kernel: &K,
        (process, pid): (K::Process, u32),
        own_tid: Option<u32>,
        place: usize,
    ) -> bool {
        let (mut from, mut attempts, mut is_there) = (None, 1, false);
        for _ in 0..MAX_HOLDS {
            if own_tid.is_some() {
                self.threads.reserve(WORK_IN_A_HOLD / WORK_OF_A_CHANGE);
            }
            let (resumes, mut is_busy) = (from.is_some(), false);
            is_there = false;
            kernel.visit_process(process, pid, from.take(), |listed| {
                let found = match listed {
                    Listed::Locked { mark, threads } => {
                        from = own_tid.and_then(|own| self.list_threads(process, threads, own));
                        News::Mark(*mark)
                    }
                    Listed::Busy { threads } => News::Busy(threads),
                };
                if let Some(place) = self.batch.get_mut(place) {
                    (is_there, is_busy, *place) =
                        (true, matches!(found, News::Busy(_)), Some((process, pid, found)));
                }
            });
            if resumes && is_busy && attempts < LIST_ATTEMPTS {
                // Threads will be counted twice, so the count tells nothing.
                (attempts, self.seen) = (attempts + 1, None);
            } else if from.is_none() {
                break;
            }
        }
        is_there
    }

    /// Gives the parked thread at which to go on, if there is too much to do in one hold.
    #[inline]
    fn list_threads(
        &mut self,
        process: K::Process,
        mut threads: K::Threads<'_>,
        own_tid: u32,
    ) -> Option<(K::Thread, u32)> {
        let mut left = WORK_IN_A_HOLD;
        // The list ends after a bounded number of threads.
        loop {
            let mut known = Known { table: &mut self.threads, pass: self.pass, left };
            let changed = threads.next_changed(&mut known);
            self.seen = self.seen.map(|seen| seen + left - known.left);
            let (thread, mark) = changed?;
            let is_parked = !matches!(mark.state, ThreadMark::INACTIVE | ThreadMark::RUNNING);
            if known.left == 0 && is_parked {
                return Some((thread, mark.tid));
            }
            left = known.left.saturating_sub(WORK_OF_A_CHANGE);
            let is_sampled = mark.state != ThreadMark::INACTIVE && mark.tid != own_tid;
            if is_sampled && self.note(process, thread, mark).is_none() {
                self.ledger.dropped += u64::from(is_parked);
            }
        }
    }

    #[inline(never)]
    fn note(&mut self, process: K::Process, thread: K::Thread, mark: ThreadMark) -> Option<()> {
        let index = self.threads.find_or_add(mark.tid)?;
        let entry = self.threads.at(index)?;
        (entry.seen, entry.seen_after) = (self.pass, 0);
        self.seen = self.seen.map(|seen| seen + 1);
        if entry.value.stamp != mark.stamp() {
            entry.value.handles = Some((process, thread));
            self.threads.enqueue(index);
        }
        Some(())
    }

    /// Settles the waits of round `number`, after [`Sweep::list`].
    pub fn settle(
        &mut self,
        kernel: &K,
        host: &impl Host<K>,
        run: &Run<K::Heap>,
        number: u64,
        unswept: u64,
    ) {
        if self.seen != Some(self.threads.len()) {
            self.queue_unseen(kernel);
        }
        self.queue_those_that_ran(run, number);
        let Self { threads, listings, listed, ledger, pace, refresh_cursor, .. } = self;
        let sharers = Sharers::new(listings.get(..*listed).unwrap_or_default());
        let mut round = Round { kernel, host, run, ledger, number, unswept, pauses: 0, sharers };
        if round.ledger.owned != 0 {
            queue_new_owners(threads, refresh_cursor, &round);
        }
        let mut any_gone = false;
        for _ in 0..threads.len() {
            let Some(entry) = threads.dequeue().and_then(|index| threads.at(index)) else { break };
            round.settle(entry.id, &mut entry.value);
            any_gone |= entry.value.handles.is_none();
            if !pace.step(kernel, host, run) {
                return;
            }
        }
        if any_gone {
            threads.retain(|entry| entry.value.handles.is_some() || entry.value.wait != Wait::None);
        }
    }

    /// Those that exited, or whose process was busy.
    fn queue_unseen(&mut self, kernel: &K) {
        let mut index = 0;
        // Each turn passes at least one entry.
        while let Some(entry) = self.threads.at(index) {
            if entry.seen == self.pass {
                index += entry.seen_after as usize;
            } else {
                let mark = entry.value.handles.map(|(_, thread)| kernel.peek(thread));
                if mark.map(|it| (it.tid, it.stamp())) != Some((entry.id, entry.value.stamp)) {
                    self.threads.enqueue(index);
                }
            }
            index += 1;
        }
    }

    fn queue_those_that_ran(&mut self, run: &Run<K::Heap>, round: u64) {
        for (tid, later) in run.cpus.iter().flat_map(|cpu| cpu.ran_since(round)) {
            let Some(index) = self.threads.find(tid) else { continue };
            let entry = self.threads.at(index).filter(|entry| entry.value.ran != Ran::ThisRound);
            if let Some(entry) = entry {
                entry.value.ran = if later { Ran::Later } else { Ran::ThisRound };
                self.threads.enqueue(index);
            }
        }
    }

    /// Tells the reader of the ends that found the ring full. Gives whether none is left.
    pub fn tell_ends(&mut self, kernel: &K, host: &impl Host<K>, run: &Run<K::Heap>) -> bool {
        let (ledger, sharers) = (&mut self.ledger, Sharers::new(&[]));
        let mut round =
            Round { kernel, host, run, ledger, number: 0, unswept: 0, pauses: 0, sharers };
        for index in 0..self.threads.len() {
            let Some(entry) = self.threads.at(index).filter(|_| round.ledger.untold != 0) else {
                break;
            };
            round.tell_end(entry.id, &mut entry.value);
        }
        round.ledger.untold == 0
    }
}

fn queue_new_owners<K: Kernel>(
    threads: &mut Table<Watched<K>, K::Heap>,
    cursor: &mut usize,
    round: &Round<'_, K, impl Host<K>>,
) {
    let mut looked_up = 0;
    for _ in 0..REFRESH_ENTRIES.min(threads.len()) {
        *cursor = if *cursor + 1 < threads.len() { *cursor + 1 } else { 0 };
        let entry = threads.at(*cursor).filter(|entry| entry.value.owner.is_some());
        let Some(entry) = entry.filter(|entry| entry.value.stamp != NO_STAMP) else { continue };
        if round.owner_changed(entry.id, &entry.value) {
            threads.enqueue(*cursor);
        }
        looked_up += 1;
        if looked_up == REFRESH_WAITS {
            break;
        }
    }
}
