//! Lasting waits that no signal can end. Most have no owner: NFS, a transaction group, a disk.

use super::{LASTING_NS, LongWait, Waiter};
use crate::{Selection, kinds};
use std::{cmp::Reverse, collections::BTreeMap};

pub(super) fn find(selection: &Selection<'_>) -> Vec<LongWait> {
    let profile = selection.profile;
    let mut groups = BTreeMap::<_, BTreeMap<_, Waiter>>::new();
    for span in selection.spans() {
        let (wait, age) = (&profile.waits[span.wait], selection.age_of(&span));
        if !kinds::is_uninterruptible(wait) || age.ns < LASTING_NS {
            continue;
        }
        // Different programs hang in one place in the kernel, so its half of the stack decides.
        let stack = profile.stacks[span.stack];
        let group = groups.entry((wait.channel, &wait.message, stack.kernel.or(stack.user)));
        let new = Waiter::new(&span, age);
        let oldest = group.or_default().entry(span.thread).or_insert(new);
        *oldest = if age >= oldest.age { new } else { *oldest };
    }
    let is_routine = |waiter: &Waiter| {
        let wait = &profile.waits[waiter.wait];
        profile.process_of(waiter.thread).is_kernel
            && wait.blocker.is_none()
            && wait.mount.is_none()
    };
    let mut found = Vec::from_iter(groups.into_values().map(|group| {
        let mut waiters = Vec::from_iter(group.into_values());
        waiters.sort_by_key(|waiter| Reverse(waiter.age));
        LongWait { is_routine: waiters.iter().all(is_routine), waiters }
    }));
    found.sort_by_key(|group| (group.is_routine, Reverse(group.waiters[0].age)));
    found
}
