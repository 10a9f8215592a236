//! What each thread was doing in a given round. It covers the threads that a filter leaves out,
//! because an owner may be one of them.

use crate::{
    kinds::{LASTING_NS, owned_blocker},
    needs::is_for_lock,
    select::Selection,
    sites::Sites,
};
use rustc_hash::FxHashMap;
use sample_profile::{Blocker, Id, Owner, Sample, Span, ThreadId, Waker};
use std::ops::Range;

pub(crate) struct History<'s, 'p> {
    pub selection: &'s Selection<'p>,
    threads: Vec<Past<'p>>,
    by_pid: FxHashMap<u32, Vec<ThreadId>>,
    by_tid: FxHashMap<(u32, u32), Vec<ThreadId>>,
}

/// One thread's spans and samples, each in order of time.
#[derive(Clone, Default)]
struct Past<'p> {
    spans: Vec<Span>,
    samples: Vec<&'p Sample>,
}

impl<'s, 'p> History<'s, 'p> {
    pub fn new(selection: &'s Selection<'p>) -> Self {
        let profile = selection.profile;
        let mut threads = vec![Past::default(); profile.threads.len()];
        let (mut by_pid, mut by_tid) = (FxHashMap::default(), FxHashMap::default());
        for span in profile.spans.iter().filter_map(|&span| selection.clip(span)) {
            threads[span.thread.index()].spans.push(span);
        }
        for sample in &profile.samples {
            threads[sample.thread.index()].samples.push(sample);
        }
        for past in &mut threads {
            // The CPUs' samples arrive in turn, so those of a thread that moves are out of order.
            past.samples.sort_by_key(|sample| sample.time_ns);
        }
        for (id, thread) in profile.threads.iter() {
            let pid = profile.processes[thread.process].pid;
            Vec::push(by_pid.entry(pid).or_default(), id);
            Vec::push(by_tid.entry((pid, thread.tid)).or_default(), id);
        }
        Self { selection, threads, by_pid, by_tid }
    }

    /// Gives each span the waker that ended the whole of its wait.
    pub fn with_final_wakers(mut self, sites: &Sites<'_>) -> Self {
        self.threads.iter_mut().for_each(|past| pass_wakers_back(&mut past.spans, sites));
        self
    }

    /// The spans of the selected threads that wait for an owner, thread by thread.
    pub fn blocked(&self) -> impl Iterator<Item = &Span> {
        self.spans()
            .filter(|span| self.selection.examines(span.thread) && self.blocker(span).is_some())
    }

    /// All spans, thread by thread.
    pub fn spans(&self) -> impl Iterator<Item = &Span> {
        self.threads.iter().flat_map(|past| &past.spans)
    }

    pub fn blocker(&self, span: &Span) -> Option<&'p Blocker> {
        owned_blocker(&self.selection.profile.waits[span.wait])
    }

    pub fn span_at(&self, thread: ThreadId, round: u64) -> Option<&Span> {
        self.last_span(thread, round).filter(|span| round < span.end_round)
    }

    /// The last span that began by `round`.
    pub fn last_span(&self, thread: ThreadId, round: u64) -> Option<&Span> {
        let spans = &self.threads[thread.index()].spans;
        spans[..spans.partition_point(|span| span.first_round <= round)].last()
    }

    /// The spans that have a round in `rounds`.
    pub fn spans_in(&self, thread: ThreadId, rounds: &Range<u64>) -> impl Iterator<Item = &Span> {
        let spans = &self.threads[thread.index()].spans;
        let later = &spans[spans.partition_point(|span| span.end_round <= rounds.start)..];
        later.iter().take_while(|span| span.first_round < rounds.end)
    }

    /// The samples that were taken in `rounds`.
    pub fn samples_in(&self, thread: ThreadId, rounds: &Range<u64>) -> &[&'p Sample] {
        let samples = &self.threads[thread.index()].samples;
        let [first, end] = [rounds.start, rounds.end].map(|round| {
            samples.partition_point(|sample| sample.time_ns < self.selection.round_ns(round))
        });
        &samples[first..end]
    }

    /// Whether a span's thread had waited for the same thing for `ns` by the start of `round`. A
    /// wait's age spans the kernel's retries, in which it may have waited for something else.
    pub fn has_been_blocked(&self, span: &Span, round: u64, ns: u64) -> bool {
        let selection = self.selection;
        let is_same = |earlier: &Span| {
            self.blocker(earlier).zip(self.blocker(span)).is_some_and(|(old, new)| {
                old == new || (old.resource == new.resource && old.owners.is_empty())
            })
        };
        let spans = &self.threads[span.thread.index()].spans;
        let before = &spans[..spans.partition_point(|other| other.first_round < span.first_round)];
        let mut later = span;
        for earlier in before.iter().rev() {
            let seen = selection.round_ns(round.saturating_sub(later.first_round));
            if seen >= ns || !selection.is_retry(earlier, later) {
                break;
            } else if !is_same(earlier) {
                return false;
            }
            later = earlier;
        }
        selection.is_still || selection.age_at(span, round).ns >= ns
    }

    /// The last sample up to the end of `round`.
    pub fn last_sample(&self, thread: ThreadId, round: u64) -> Option<&'p Sample> {
        let samples = &self.threads[thread.index()].samples;
        let end = self.selection.round_ns(round.saturating_add(1));
        samples[..samples.partition_point(|sample| sample.time_ns < end)].last().copied()
    }

    /// The sampled threads that `owner` stands for, whenever they lived.
    pub fn candidates(&self, owner: &Owner) -> &[ThreadId] {
        let threads = match owner.tid {
            Some(tid) => self.by_tid.get(&(owner.pid, tid)),
            None => self.by_pid.get(&owner.pid),
        };
        threads.map_or(&[], Vec::as_slice)
    }

    /// The sampled threads that `owner` stood for in `round`.
    pub fn threads_of(&self, owner: &Owner, round: u64) -> impl Iterator<Item = ThreadId> {
        self.candidates(owner).iter().copied().filter(move |&thread| self.is_alive(thread, round))
    }

    /// No event tells of a thread's exit, so one that was seen lately counts as alive.
    fn is_alive(&self, thread: ThreadId, round: u64) -> bool {
        if self.span_at(thread, round).is_some() {
            return true;
        }
        let selection = self.selection;
        let now = selection.round_ns(round);
        if selection.profile.process_of(thread).end_ns.is_some_and(|end| end < now) {
            return false;
        }
        let waited = self.last_span(thread, round).map(|span| selection.round_ns(span.end_round));
        let ran = self.last_sample(thread, round).map(|sample| sample.time_ns);
        let Some(seen) = waited.max(ran) else { return false };
        let past = &self.threads[thread.index()];
        let patience = LASTING_NS.max(selection.sample_ns.saturating_mul(2));
        now < seen.saturating_add(patience)
            || past.spans.last().is_some_and(|span| span.first_round > round)
            || past.samples.last().is_some_and(|sample| sample.time_ns > now)
    }
}

/// One wait can be several spans, of which only the last has the waker that counts: its record
/// changed, or a wait for a lock timed out and began again.
fn pass_wakers_back(spans: &mut [Span], sites: &Sites<'_>) {
    let mut next = None::<Span>;
    for span in spans.iter_mut().rev() {
        let goes_on =
            next.filter(|next| next.stack == span.stack && next.first_round <= span.end_round + 1);
        let wait = &sites.profile.waits[span.wait];
        match span.waker {
            None => {
                span.waker =
                    goes_on.filter(|it| it.since_ns == span.since_ns).and_then(|it| it.waker)
            }
            Some(Waker::Timer | Waker::Interrupt) if is_for_lock(sites, span.stack, wait) => {
                span.waker = goes_on.and_then(|next| next.waker);
            }
            Some(_) => {}
        }
        next = Some(*span);
    }
}
