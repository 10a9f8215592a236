//! The quick look at a list of threads, which passes over those that are still parked.

use crate::{
    Kernel, ThreadMark,
    table::{Entry, Table},
    waits::Watched,
};

/// The threads that the sweep knows.
pub struct Known<'a, K: Kernel + ?Sized> {
    pub(crate) table: &'a mut Table<Watched<K>, K::Heap>,
    pub(crate) pass: u32,
    /// How many more it may pass over.
    pub(crate) left: usize,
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
        // Each turn but the last passes over a thread.
        while let Some(index) = self.table.find(look(thread).0.tid) {
            let entries = self.table.starting_at(index);
            let allowed = entries.get(..self.left).unwrap_or(entries);
            let (passed, next) = pass_over(allowed, thread, &look);
            let Some(first) = entries.first_mut().filter(|_| passed != 0) else { break };
            (first.seen, first.seen_after) = (self.pass, passed as u32 - 1);
            self.left -= passed;
            thread = next?;
        }
        Some(thread)
    }
}

/// All the threads of a small process, if each is still parked and they lie side by side in the
/// table. It takes no lock: only a thread that runs can make another, or change its map.
#[inline]
pub(crate) fn all_parked<'t, K: Kernel>(
    kernel: &K,
    table: &'t mut Table<Watched<K>, K::Heap>,
    process: K::Process,
) -> Option<&'t mut [Entry<Watched<K>>]> {
    /// With more, the process's lock costs little beside its threads.
    const MOST_THREADS: usize = 64;
    let (first_tid, count) = Some(kernel.glance(process)).filter(|it| it.1 <= MOST_THREADS)?;
    let first = table.find(first_tid)?;
    let is_as_it_was = |entry: &Entry<Watched<K>>| {
        let mark = entry.value.handles.filter(|it| it.0 == process).map(|it| kernel.peek(it.1));
        mark.is_some_and(|mark| mark.tid == entry.id && mark.stamp() == entry.value.stamp)
    };
    table
        .starting_at(first)
        .get_mut(..count)
        .filter(|all| count != 0 && all.iter().all(is_as_it_was))
}

/// Gives how many of `entries` are the threads from `thread` on, unchanged, and the thread after
/// those. It is a function of its own so that all that it uses fits in registers.
#[inline(never)]
fn pass_over<K: Kernel + ?Sized>(
    entries: &[Entry<Watched<K>>],
    mut thread: K::Thread,
    look: &impl Fn(K::Thread) -> (ThreadMark, Option<K::Thread>),
) -> (usize, Option<K::Thread>) {
    // Whole groups need no test for the end of the table between their threads.
    let (groups, rest) = entries.as_chunks::<8>();
    let mut pass_all = |entries: &[Entry<Watched<K>>]| {
        for entry in entries {
            let (mark, next) = look(thread);
            if mark.stamp() != entry.value.stamp || mark.tid != entry.id {
                return Err((core::ptr::from_ref(entry), Some(thread)));
            }
            thread = next.ok_or((core::ptr::from_ref(entry).wrapping_add(1), None))?;
        }
        Ok(())
    };
    match groups.iter().try_for_each(|group| pass_all(group)).and_then(|()| pass_all(rest)) {
        Ok(()) => (entries.len(), Some(thread)),
        Err((end, next)) => {
            ((end.addr() - entries.as_ptr().addr()) / size_of::<Entry<Watched<K>>>(), next)
        }
    }
}
