//! Wake-ups. One ends a sleep, so that the wait for a CPU after it counts as that.

use super::{SECOND, Tracker, Whereabouts};
use crate::{
    Waker,
    linux::{
        inspect::{Landmark, Landmarks},
        perf::{Context, Wake},
    },
};

/// With more wake-ups in a second than this, only those of one spell in a rest are recorded.
const MOST_WAKES: u64 = 50_000;
const SPELL: u64 = SECOND / 20;
const REST: u64 = SECOND;
const TOO_MANY: &str = "threads wake each other over 50,000 times a second, so wakers are \
    recorded only for a twentieth of such a time";

#[derive(Default)]
pub struct Wakes {
    pub landmarks: Landmarks,
    /// How many there have been since `since`.
    count: u64,
    since: u64,
    is_resting: bool,
}

impl Tracker {
    /// Decides whether wake-ups are to be recorded from now on. Gives the answer if it is new.
    pub fn decide_wakes(&mut self) -> Option<bool> {
        let (elapsed, wakes) = (self.now - self.wakes.since, &mut self.wakes);
        if elapsed < if wakes.is_resting { REST } else { SPELL } {
            return None;
        }
        let rests = !wakes.is_resting && wakes.count * (SECOND / MOST_WAKES) > elapsed;
        (wakes.count, wakes.since) = (0, self.now);
        let has_changed = std::mem::replace(&mut wakes.is_resting, rests) != rests;
        if rests && self.settings.tells_wakers {
            self.notice(TOO_MANY.into());
        }
        has_changed.then_some(!rests)
    }

    /// `pid` and `tid` are of the thread that was on the CPU.
    pub(super) fn woken(&mut self, pid: u32, tid: u32, wake: &Wake) {
        self.wakes.count += 1;
        // It comes twice if both threads are watched, and can come before a thread has left.
        match self.threads.get(&wake.tid).map(|thread| thread.whereabouts) {
            Some(Whereabouts::Off { preempted: false, .. } | Whereabouts::Unsure { .. }) => {}
            _ => return,
        }
        let waker = self.settings.tells_wakers.then(|| self.waker(pid, tid, wake)).flatten();
        if self.end_sleep(wake.tid, waker)
            && let Some(Waker::Thread { pid, .. }) = waker
        {
            self.follow(pid, false);
        }
        self.move_thread(wake.tid, Whereabouts::Off { since: self.now, preempted: true });
    }

    fn waker(&self, pid: u32, tid: u32, wake: &Wake) -> Option<Waker> {
        let thread = Some(Waker::Thread { pid, tid }).filter(|_| tid != 0);
        let landmarks = Some(&self.wakes.landmarks).filter(|it| !it.is_empty());
        if wake.context == Context::Thread {
            return thread.or(Some(Waker::Interrupt));
        }
        let landmarks = landmarks?;
        let mut passed = wake.frames.iter().filter_map(|&address| landmarks.at(address));
        match (wake.context, passed.next(), passed.next()) {
            (_, Some(Landmark::Timer), _) => Some(Waker::Timer),
            // A packet to this machine is received in a soft interrupt, as its sender sends it.
            (Context::SoftInterrupt, Some(Landmark::Backlog), Some(Landmark::Send)) => thread,
            // It was put off, or handed over by another CPU, and can be from anywhere.
            (Context::SoftInterrupt, Some(Landmark::Backlog), _) => None,
            _ => Some(Waker::Interrupt),
        }
    }
}
