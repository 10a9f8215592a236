//! A wait's age: the time since its thread last made progress in that system call. The kernel only
//! knows the age of one sleep, and much of its code waits by sleeping a second and trying again.

use super::{
    lookups::{KernelPart, Lookups},
    peek::Peek,
};
use rustc_hash::FxHashMap;
use sample_abi::{self as abi, Resource, ThreadFlags, WaitFlags, WaitState, until_nul};

const SECOND: i64 = 1_000_000_000;
/// An age is counted in ticks, of which a second has 100 or more.
const TICK_NS: i64 = SECOND / 100;
/// A thread that used more than this part of the time between two sleeps did some work.
const WORKING_PART: i64 = 4;
/// The lock manager is built with an older structure of the same name.
const NFS_CLIENT: KernelPart =
    KernelPart { module: "nfscl.ko", structures: &["nfsmount.nm_minorvers"], variables: &[] };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Age {
    /// When the wait began, which can be before the run.
    pub since: i64,
    pub is_lower_bound: bool,
}

/// A sleep that its thread may try again.
struct Attempt {
    waiting: abi::Waiting,
    age: Age,
}

#[derive(Default)]
pub struct Ages {
    attempts: FxHashMap<u32, Attempt>,
}

fn sleep_began(waiting: &abi::Waiting) -> i64 {
    (waiting.thread.time as i64).saturating_sub_unsigned(waiting.wait.waited_ns)
}

/// Whether the client has no connection to its server, however the sleep ends.
fn is_reconnecting(wait: &abi::Wait) -> bool {
    wait.resource == Resource::NFS
        && matches!(until_nul(&wait.message), b"rpccon" | b"rpcrecon" | b"connec")
}

fn may_be_retried(abi::Waiting { thread, wait, .. }: &abi::Waiting) -> bool {
    // A kernel thread does its work between sleeps that time out, and has no system call.
    let is_own_call = wait.call != 0 && !thread.flags.contains(ThreadFlags::NO_USER);
    let is_zfs_io = until_nul(&wait.message).ends_with(b"->io_cv");
    wait.resource == Resource::NFS || (wait.timeout_ns != 0 && (is_own_call || is_zfs_io))
}

fn is_retry(last: &abi::Waiting, next: &abi::Waiting) -> bool {
    let (old, new) = (&last.wait, &next.wait);
    let is_same_thing = match old.resource {
        Resource::NFS => new.resource == Resource::NFS && old.detail[0] == new.detail[0],
        _ => (old.channel, old.message) == (new.channel, new.message),
    };
    let deadline = (last.thread.time as i64).saturating_add_unsigned(old.timeout_ns);
    let timed_out = old.timeout_ns != 0 && deadline <= sleep_began(next).saturating_add(TICK_NS);
    let between = sleep_began(next).saturating_sub(sleep_began(last)).max(TICK_NS);
    let worked = new.cpu_ns.wrapping_sub(old.cpu_ns) > (between / WORKING_PART) as u64;
    let same_call = last.thread.born == next.thread.born && old.call == new.call;
    let failed = (timed_out || is_reconnecting(old)) && !worked && old.blocks == new.blocks;
    same_call && is_same_thing && (failed || old.switches == new.switches)
}

/// When an NFS request had begun at the latest. It notes, in whole seconds, a time from which
/// its first "not responding" is due, and then the time of each.
fn request_began(lookups: &mut dyn Lookups, waiting: &abi::Waiting) -> Option<i64> {
    let [client, since_stamp, has_complained] =
        Some(waiting.wait.detail).filter(|it| it[0] != 0)?;
    let kernel = Peek::new(lookups, NFS_CLIENT);
    let delay = |member| kernel.value::<i32>(client, member).map(i64::from);
    let first_after = delay("nfsmount.nm_tprintf_initial_delay")?;
    let lead = if has_complained != 0 { 0 } else { delay("nfsmount.nm_tprintf_delay")? };
    let seconds = i64::try_from(since_stamp).ok()?.checked_add(first_after - lead - 1)?;
    (waiting.thread.time as i64).checked_sub(seconds.checked_mul(SECOND)?)
}

impl Ages {
    /// Takes each thread's waits in order.
    pub fn of(&mut self, lookups: &mut dyn Lookups, waiting: &abi::Waiting) -> Option<Age> {
        let (tid, wait) = (waiting.thread.tid, &waiting.wait);
        wait.flags.contains(WaitFlags::HAS_AGE).then_some(())?;
        let since = sleep_began(waiting);
        let is_older_than_run = since <= 0;
        let is_lower_bound = is_older_than_run && wait.flags.contains(WaitFlags::AGE_CAN_WRAP);
        let mut age = Age { since, is_lower_bound };
        // A moment on a mutex is part of any retry.
        if wait.state != WaitState::SLEEPING {
            return Some(age);
        }
        let last = self.attempts.remove(&tid).filter(|last| is_retry(&last.waiting, waiting));
        if !may_be_retried(waiting) {
            return Some(age);
        }
        if let Some(last) = last {
            age = last.age;
        } else {
            age.is_lower_bound |= is_older_than_run;
            let can_be_old = wait.resource == Resource::NFS && is_older_than_run;
            if (can_be_old || is_reconnecting(wait))
                && let Some(since) = request_began(lookups, waiting).filter(|&began| began < since)
            {
                age = Age { since, is_lower_bound: true };
            }
        }
        self.attempts.insert(tid, Attempt { waiting: *waiting, age });
        Some(age)
    }
}
