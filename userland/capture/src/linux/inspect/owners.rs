//! Processes and threads as the owners of what others wait for.

use crate::{
    Owner,
    linux::procfs::{self, Task},
};

/// The most owners that are listed for one wait.
pub const MOST_OWNERS: usize = 64;

/// A live process as an owner.
pub fn process(pid: u32) -> Option<Owner> {
    Some(Owner {
        pid,
        tid: None,
        name: String::from_utf8_lossy(&Task::main(pid).name()?).into_owned(),
    })
}

/// Our id for the thread that `viewer` knows as `inner`. If `viewer` is in a pid namespace of
/// its own, the thread is sought among `candidates`.
pub fn outer_id(viewer: Task, inner: u32, candidates: impl FnOnce() -> Vec<Task>) -> Option<u32> {
    let status = viewer.read("status").ok()?;
    if procfs::field(&status, "NSpid").is_none_or(|ids| !ids.contains('\t')) {
        return Some(inner);
    }
    let inner_id = |task: &Task| procfs::inner_id(&task.read("status").ok()?);
    candidates().into_iter().find(|task| inner_id(task) == Some(inner)).map(|task| task.tid)
}
