//! What kind of wait a wait is.

use sample_profile::{Wait, WaitState};

/// Whether a thread waits for something other than a CPU, and no signal can end that.
pub fn is_uninterruptible(wait: &Wait) -> bool {
    !wait.interruptible && matches!(wait.state, WaitState::Sleeping | WaitState::Blocked)
}
