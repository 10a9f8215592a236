//! The kinds of wait, as far as a wait's own record tells them.

use sample_profile::{Blocker, Resource, Wait, WaitState};

/// How long a wait must have lasted to be more than passing.
pub(crate) const LASTING_NS: u64 = 500_000_000;

/// Whether a thread waits for something other than a CPU, and no signal can end that.
pub fn is_uninterruptible(wait: &Wait) -> bool {
    !wait.interruptible && matches!(wait.state, WaitState::Sleeping | WaitState::Blocked)
}

/// What a wait is for, if that is known.
pub fn resource_of(wait: &Wait) -> Option<Resource> {
    wait.blocker.as_ref().map(|blocker| blocker.resource)
}

/// Whether it waits for storage or a file server, which no thread owns.
pub fn is_io(wait: &Wait) -> bool {
    matches!(resource_of(wait), Some(Resource::Io | Resource::IntentLog | Resource::SuspendedPool))
}

/// Whether it waits for another's work to end or to arrive, as every shell does.
pub fn is_hand_off(wait: &Wait) -> bool {
    use Resource::*;
    matches!(resource_of(wait), Some(Join | Child | Pipe | Socket | Semaphore))
}

/// The blocker, if it is of a kind that a thread or a process can end. Its owners may be unknown.
pub fn owned_blocker(wait: &Wait) -> Option<&Blocker> {
    wait.blocker.as_ref().filter(|_| !is_io(wait))
}

/// Whether it only lets time pass.
pub fn is_timer(wait: &Wait) -> bool {
    ["nanosleep", "clock_nanosleep", "clock_nanosleep_time64"].contains(&syscall(wait))
        || ["nanslp", "hrtimer_nanosleep"].contains(&wait.message.as_str())
}

/// The system call, by the name that it has in a native program. Empty if there is none.
pub(crate) fn syscall(wait: &Wait) -> &str {
    let name = wait.syscall.as_deref().unwrap_or_default();
    name.strip_prefix("linux_").or_else(|| name.strip_prefix("freebsd32_")).unwrap_or(name)
}
