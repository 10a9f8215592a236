//! The pass over all threads in each round, which finds those that changed.

use crate::{
    Buffer, Host, Kernel, Limits, Listed, Listing, Run, ThreadList, ThreadMark,
    file_locks::Sharers,
    pace::Pace,
    table::{Entry, Table},
    waits::{Ledger, NO_STAMP, Ran, Round, Wait, Watched},
};

/// In each round, the owners of waits are looked up again in this many entries of the table,
const REFRESH_ENTRIES: usize = 64;
/// but for no more than this many waits.
const REFRESH_WAITS: usize = 8;
/// How many processes are listed for each hold of the tracker, which exits wait for.
const PROCESSES_IN_A_HOLD: usize = 32;

/// The threads that the sweep knows.
pub struct Known<'a, K: Kernel + ?Sized> {
    table: &'a mut Table<Watched<K>, K::Heap>,
    pass: u32,
    unchanged: usize,
}

impl<K: Kernel + ?Sized> Known<'_, K> {
    /// The first thread, from `thread` on, that may not be as it was. `look` gives a thread's mark
    /// and the next in its list.
    ///
    /// Threads enter the table in the order of their list, so the next thread is usually the next
    /// entry. The inner loop is then all that a thread costs while it stays parked.
    #[inline(always)]
    pub fn first_changed(
        &mut self,
        mut thread: K::Thread,
        look: impl Fn(K::Thread) -> (ThreadMark, Option<K::Thread>),
    ) -> Option<K::Thread> {
        for _ in 0..self.table.len() {
            let Some(index) = self.table.find(look(thread).0.tid) else { break };
            let (passed, next) = pass_over(self.table.starting_at(index), self.pass, thread, &look);
            self.unchanged += passed;
            thread = next?;
            if passed == 0 {
                break;
            }
        }
        Some(thread)
    }
}

/// Gives how many of `entries` are the threads from `thread` on, unchanged, and the thread after
/// those. It is a function of its own so that all that it uses fits in registers.
#[inline(never)]
fn pass_over<K: Kernel + ?Sized>(
    entries: &mut [Entry<Watched<K>>],
    pass: u32,
    mut thread: K::Thread,
    look: &impl Fn(K::Thread) -> (ThreadMark, Option<K::Thread>),
) -> (usize, Option<K::Thread>) {
    let mut passed = 0;
    for entry in entries {
        let (mark, next) = look(thread);
        if mark != (ThreadMark { tid: entry.id, stamp: entry.value.stamp }) {
            break;
        }
        entry.seen = pass;
        passed += 1;
        let Some(next) = next else { return (passed, None) };
        thread = next;
    }
    (passed, Some(thread))
}

/// What a pass over the list of processes found.
pub(crate) struct Pass {
    pub whole_list: bool,
    pub processes: usize,
    pub has_target: bool,
}

pub(crate) struct Sweep<K: Kernel> {
    threads: Table<Watched<K>, K::Heap>,
    /// A copy of the kernel's list, so that its lock is held only for the copying.
    listings: Buffer<Listing<K::Process>, K::Heap>,
    /// How many of those the last pass filled.
    listed: usize,
    pub ledger: Ledger,
    pub pace: Pace,
    pass: u32,
    seen: usize,
    refresh_cursor: usize,
}

impl<K: Kernel> Sweep<K> {
    pub fn new(limits: &Limits) -> Option<Self> {
        Some(Self {
            threads: Table::new(limits.max_threads as usize)?,
            listings: Buffer::new(0, |_| None)?,
            listed: 0,
            ledger: Ledger::default(),
            pace: Pace::default(),
            pass: 0,
            seen: 0,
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
        self.seen = 0;
        host.with_tracker(|tracker| tracker.begin_pass());
        let count = self.copy_list(kernel);
        let (mut pass, own_tid) =
            (Pass { whole_list: count.is_some(), processes: 0, has_target: false }, host.own_tid());
        self.listed = count.unwrap_or(0);
        let mut rest = 0..self.listed;
        // Each turn takes at least one of the rest.
        while !rest.is_empty() {
            host.with_tracker(|tracker| {
                let enough = pass.processes + PROCESSES_IN_A_HOLD;
                while let Some(index) = (pass.processes < enough).then(|| rest.next()).flatten() {
                    let Some(&Listing { process: Some(process), pid }) = self.listings.get(index)
                    else {
                        continue;
                    };
                    if !run.filter.matches(pid) {
                        continue;
                    }
                    kernel.visit_process(process, pid, |listed| {
                        pass.processes += 1;
                        pass.has_target |= !run.filter.is_followed(pid);
                        match listed {
                            Listed::Locked { mark, threads } => {
                                tracker.saw(pid, process, mark);
                                if with_threads {
                                    self.list_threads(process, threads, own_tid);
                                }
                            }
                            // Known threads can be looked at without their process's lock.
                            Listed::Busy { threads } => {
                                if !tracker.saw_busy(pid) && with_threads {
                                    self.ledger.dropped += u64::from(threads);
                                }
                            }
                        }
                    });
                }
            });
            if !self.pace.step(kernel, host, run) {
                return Pass { whole_list: false, ..pass };
            }
        }
        // Only this thread queues processes, so the queue runs out.
        while host.with_tracker(|tracker| tracker.describe_next(kernel, run))
            && self.pace.step(kernel, host, run)
        {}
        if pass.whole_list {
            host.with_tracker(|tracker| tracker.end_pass(kernel, run));
        }
        pass
    }

    fn list_threads(&mut self, process: K::Process, threads: &mut dyn ThreadList<K>, own_tid: u32) {
        // The list ends after a bounded number of threads.
        loop {
            let mut known = Known { table: &mut self.threads, pass: self.pass, unchanged: 0 };
            let changed = threads.next_changed(&mut known);
            self.seen += known.unchanged;
            let Some((thread, mark)) = changed else { return };
            let is_sampled = mark.state() != ThreadMark::INACTIVE && mark.tid != own_tid;
            if is_sampled && self.note(process, thread, mark).is_none() {
                self.ledger.dropped += u64::from(mark.state() != ThreadMark::RUNNING);
            }
        }
    }

    fn note(&mut self, process: K::Process, thread: K::Thread, mark: ThreadMark) -> Option<()> {
        let index = self.threads.find_or_add(mark.tid)?;
        let entry = self.threads.at(index)?;
        entry.seen = self.pass;
        self.seen += 1;
        if entry.value.stamp != mark.stamp {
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
        if self.seen < self.threads.len() {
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
        for index in 0..self.threads.len() {
            let Some(entry) = self.threads.at(index).filter(|entry| entry.seen != self.pass) else {
                continue;
            };
            let mark = entry.value.handles.map(|(_, thread)| kernel.peek(thread));
            if mark != Some(ThreadMark { tid: entry.id, stamp: entry.value.stamp }) {
                self.threads.enqueue(index);
            }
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
