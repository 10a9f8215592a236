//! Lasting waits for I/O, and those that no signal can end. Most have no owner.

use super::{LongWait, Waiter};
use crate::{
    kinds::{LASTING_NS, is_io, is_uninterruptible},
    needs,
    select::Selection,
    sites::Sites,
    sleeps::{self, KernelSleep},
};
use rustc_hash::FxHashMap;
use sample_profile::{Span, ThreadId};
use std::{cmp::Reverse, collections::BTreeMap};

pub(super) fn find(selection: &Selection<'_>, sites: &Sites<'_>) -> Vec<LongWait> {
    let profile = selection.profile;
    let mut groups = BTreeMap::<_, BTreeMap<_, Waiter>>::new();
    for new in lasting(selection) {
        let (wait, stack) = (&profile.waits[new.wait], profile.stacks[new.stack]);
        let sleep = match profile.process_of(new.thread).is_kernel {
            true => needs::kernel_sleep(sites, new.stack, wait),
            false if sleeps::is_in_loop(profile, new.stack) => KernelSleep::Idle,
            false => KernelSleep::Working,
        };
        // Each request has a channel of its own, so waits for I/O go by where it is stuck.
        let storage = (&wait.mount, &wait.pool, &wait.device);
        let object = (if is_io(wait) { 0 } else { wait.channel }, &wait.message, storage);
        // Different programs hang in one place in the kernel, so its half of the stack decides.
        let group = groups.entry((sleep, object, stack.kernel.or(stack.user))).or_default();
        let oldest = group.entry(new.thread).or_insert(new);
        *oldest = if new.age >= oldest.age { new } else { *oldest };
    }
    let mut found = Vec::from_iter(groups.into_iter().map(|((sleep, ..), group)| {
        let mut waiters = Vec::from_iter(group.into_values());
        waiters.sort_by_key(|waiter| Reverse(waiter.age));
        LongWait { waiters, sleep }
    }));
    found.sort_by_key(|group| (group.is_routine(), Reverse(group.waiters[0].age)));
    found
}

/// Each lasting wait, once. The kernel's retries make several records of one wait, which may
/// differ: it is told by the one that says most, with the age of the last.
fn lasting(selection: &Selection<'_>) -> Vec<Waiter> {
    let profile = selection.profile;
    let merit = |span: &Span| {
        (profile.waits[span.wait].blocker.is_some(), span.end_round - span.first_round)
    };
    let mut found = Vec::<(Span, Span)>::new();
    let mut latest = FxHashMap::<ThreadId, usize>::default();
    for span in selection.spans().filter(|span| selection.examines(span.thread)) {
        let wait = &profile.waits[span.wait];
        if !(is_uninterruptible(wait) || is_io(wait)) || selection.age_of(&span).ns < LASTING_NS {
            continue;
        }
        match latest.get(&span.thread).map(|&number| &mut found[number]) {
            Some((best, last)) if selection.is_retry(last, &span) => {
                *best = if merit(&span) >= merit(best) { span } else { *best };
                *last = span;
            }
            _ => {
                latest.insert(span.thread, found.len());
                found.push((span, span));
            }
        }
    }
    let waiter = |(best, last): &(Span, Span)| Waiter {
        stack: best.stack,
        wait: best.wait,
        ..Waiter::new(selection, last)
    };
    found.iter().map(waiter).collect()
}
