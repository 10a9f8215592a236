//! Wake-ups. One ends a sleep, so that the wait for a CPU after it counts as that.

use super::{SECOND, Scope, Tracker, Whereabouts};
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
/// To tell the kernel of new threads takes a new event on each CPU.
const PAUSE_FOR_EACH_CPU: u64 = SECOND / 200;
const TOO_MANY: &str = "threads wake each other over 50,000 times a second, so wakers are \
    recorded only for a twentieth of such a time";

#[derive(Default)]
pub struct Wakes {
    pub landmarks: Landmarks,
    /// How many there have been since `since`.
    count: u64,
    since: u64,
    is_resting: bool,
    /// Whether threads have come since the kernel was told which to watch, and when it may be
    /// told again.
    pub has_new_threads: bool,
    next_telling: u64,
}

/// What is to be done about the recording of wake-ups.
pub enum WakeOrder {
    /// Those of these threads are wanted, or with `None` of all.
    Watch(Option<Vec<u32>>),
    Rest,
}

impl Tracker {
    /// Decides which wake-ups are to be recorded from now on. Gives the answer if it is new.
    pub fn decide_wakes(&mut self) -> Option<WakeOrder> {
        let (elapsed, wakes) = (self.now - self.wakes.since, &mut self.wakes);
        let watches_all = matches!(self.settings.scope, Scope::System { .. });
        let mut is_due = wakes.has_new_threads && self.now >= wakes.next_telling;
        if elapsed >= if wakes.is_resting { REST } else { SPELL } {
            is_due |= wakes.is_resting;
            wakes.is_resting = !wakes.is_resting && wakes.count * (SECOND / MOST_WAKES) > elapsed;
            (wakes.count, wakes.since) = (0, self.now);
            if wakes.is_resting {
                if self.settings.tells_wakers {
                    self.notice(TOO_MANY.into());
                }
                return Some(WakeOrder::Rest);
            }
        }
        if !is_due || wakes.is_resting {
            return None;
        }
        let pause = PAUSE_FOR_EACH_CPU * self.settings.cpus.len() as u64;
        wakes.next_telling = if watches_all { u64::MAX } else { self.now + pause };
        wakes.has_new_threads = false;
        Some(WakeOrder::Watch((!watches_all).then(|| self.threads.keys().copied().collect())))
    }

    /// `pid` and `tid` are of the thread that was on the CPU.
    pub(super) fn woken(&mut self, pid: u32, tid: u32, wake: &Wake) {
        self.wakes.count += 1;
        // It can come twice as events are replaced, and before a thread has left its CPU.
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
