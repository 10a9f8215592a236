//! Whose perf maps can name a process's generated code.

use super::survey;
use crate::{
    JitWriter, boot_time,
    linux::procfs::{self, Task},
};
use std::time::Duration;

const MOST_FORKS: usize = 4;

/// The process, and then each that it was forked from and that still runs the same program.
pub fn writers(mut pid: u32) -> Vec<JitWriter> {
    let (mut writers, mut stack) = (Vec::new(), None);
    while let Some((writer, parent, its_stack)) =
        writer(pid).filter(|_| writers.len() <= MOST_FORKS)
    {
        // An exec puts the stack at a random place, and a fork leaves it there.
        if stack.replace(its_stack).is_some_and(|childs| childs != its_stack || childs == 0) {
            break;
        }
        writers.push(writer);
        pid = parent;
    }
    writers
}

/// With its parent, and where its first stack begins.
fn writer(pid: u32) -> Option<(JitWriter, u32, u64)> {
    let task = Task::main(pid);
    let (status, stat) = (task.read("status").ok()?, task.read_text("stat").ok()?);
    let ticks = procfs::stat_field(&stat, 22)?;
    let age = Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second());
    let writer = JitWriter {
        root: survey::view(task)?.root(pid),
        pid: procfs::inner_id(&status).unwrap_or(pid),
        uid: procfs::field(&status, "Uid")?.split_whitespace().last()?.parse().ok()?,
        born: boot_time() + age,
    };
    Some((writer, procfs::number(&status, "PPid")?, procfs::stat_field(&stat, 28)?))
}
