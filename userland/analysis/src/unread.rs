//! Waits that ended before their details were read, as most under a millisecond do on Linux. They
//! have a stack and no more. A longer wait at the same place tells what they were for.

use crate::descriptors::awaited;
use rustc_hash::FxHashMap;
use sample_profile::{CallId, Profile, StackId, Wait, WaitId, WaitState};

/// For each user stack, a wait that was read there, unless those that were differ in their object.
pub(crate) struct StandIns(FxHashMap<CallId, Option<WaitId>>);

impl StandIns {
    pub fn new(profile: &Profile) -> Self {
        let mut known = FxHashMap::default();
        if profile.waits.rows().iter().any(is_unread) {
            let object = |id: WaitId| {
                let wait = &profile.waits[id];
                (&wait.syscall, &wait.lock_name, awaited(wait).next().map(|it| it.service()))
            };
            for span in &profile.spans {
                let wait = &profile.waits[span.wait];
                let is_read = wait.state == WaitState::Sleeping && wait.syscall.is_some();
                let Some(user) = profile.stacks[span.stack].user.filter(|_| is_read) else {
                    continue;
                };
                let first = known.entry(user).or_insert(Some(span.wait));
                *first =
                    first.filter(|&first| first == span.wait || object(first) == object(span.wait));
            }
        }
        Self(known)
    }

    /// The wait itself, unless it is unread and has a stand-in. That one's owners are not its.
    pub fn of(&self, profile: &Profile, stack: StackId, wait: WaitId) -> WaitId {
        let user = profile.stacks[stack].user.filter(|_| is_unread(&profile.waits[wait]));
        user.and_then(|user| *self.0.get(&user)?).unwrap_or(wait)
    }
}

/// Whether no more is known of a wait than that the thread slept.
pub fn is_unread(wait: &Wait) -> bool {
    wait.state == WaitState::Sleeping
        && wait.syscall.is_none()
        && wait.message.is_empty()
        && wait.blocker.is_none()
}
