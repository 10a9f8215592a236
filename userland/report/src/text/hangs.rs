//! The paragraphs on deadlocks, blocked chains and long waits.

use super::function_and_file;
use crate::words;
use sample_analysis::{
    Activity, Chain, Deadlock, FunctionId, Functions, Hangs, LongWait, Root, Selection, Waiter,
};
use sample_profile::StackId;
use std::io::{self, Write};

/// The most chains, and the most groups of long waits.
const PARAGRAPHS: usize = 20;
/// The most threads named in one place.
const THREADS: usize = 5;
/// The most frames of a stack in the summary. The thread's tree has them all.
const FRAMES: usize = 60;
/// The innermost frames shown for the root of a chain.
const ROOT_FRAMES: usize = 24;

struct Writer<'a> {
    selection: &'a Selection<'a>,
    functions: &'a Functions<'a>,
    out: &'a mut dyn Write,
}

pub(super) fn write(
    selection: &Selection<'_>,
    functions: &Functions<'_>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let hangs = Hangs::new(selection);
    let mut writer = Writer { selection, functions, out };
    hangs.deadlocks.iter().try_for_each(|deadlock| writer.deadlock(deadlock))?;
    if hangs.is_partial {
        writeln!(
            writer.out,
            "\nToo many waits to search for every cycle; narrow --from and --to."
        )?;
    }
    writer.section("Blocked chains:", &hangs.chains, Writer::chain)?;
    let (routine, long): (Vec<_>, Vec<_>) = hangs.long_waits.iter().partition(|w| w.is_routine);
    writer.section("Long waits that no signal can end:", &long, |writer, wait| {
        writer.long_wait(wait)
    })?;
    writer.routine_waits(&routine)
}

/// Writes functions one to a line, root first, as the trees do.
pub(super) fn write_stack(
    selection: &Selection<'_>,
    functions: &Functions<'_>,
    path: &[FunctionId],
    indent: &str,
    out: &mut dyn Write,
) -> io::Result<()> {
    let left_out = path.len().saturating_sub(FRAMES);
    if left_out > 0 {
        writeln!(out, "{indent}| ({left_out} outer frames)")?;
    }
    path[left_out..].iter().try_for_each(|&function| {
        writeln!(out, "{indent}| {}", function_and_file(selection, &functions[function]))
    })
}

impl Writer<'_> {
    fn section<T>(
        &mut self,
        title: &str,
        items: &[T],
        write: impl Fn(&mut Self, &T) -> io::Result<()>,
    ) -> io::Result<()> {
        if !items.is_empty() {
            writeln!(self.out, "\n{title}")?;
        }
        items.iter().take(PARAGRAPHS).try_for_each(|item| write(self, item))?;
        match items.len().saturating_sub(PARAGRAPHS) {
            0 => Ok(()),
            more => writeln!(self.out, "  and {more} more, which --format json lists"),
        }
    }

    fn deadlock(&mut self, deadlock: &Deadlock) -> io::Result<()> {
        let who = match deadlock.members.len() {
            1 => "1 thread has waited for itself".to_owned(),
            count => format!("{count} threads have waited for each other"),
        };
        let ended =
            deadlock.ended_ns.map(|ns| format!(", until {} into the run", words::duration(ns)));
        writeln!(
            self.out,
            "\nDeadlock: {who} for {}{}",
            words::age(deadlock.age),
            ended.unwrap_or_default()
        )?;
        for member in &deadlock.members {
            writeln!(self.out, "  {}", words::thread(self.selection.profile, member.thread))?;
            self.blocked(member)?;
            self.stack(member.stack, FRAMES)?;
        }
        Ok(())
    }

    fn chain(&mut self, chain: &Chain) -> io::Result<()> {
        let profile = self.selection.profile;
        writeln!(self.out, "  {}", self.threads(&chain.waiters))?;
        self.blocked(&chain.waiters[0])?;
        for link in &chain.through {
            writeln!(self.out, "    -> {}", words::thread(profile, link.thread))?;
            self.blocked(link)?;
        }
        let (thread, doing) = match chain.root {
            Root::Owners | Root::Unknown => return Ok(()),
            Root::Deadlock(thread) => (thread, "is in a deadlock".to_owned()),
            Root::Cycle(thread) => {
                (thread, "closes a cycle, too brief to be called stuck".to_owned())
            }
            Root::Thread { thread, activity: Activity::Running(_), .. } => {
                (thread, "is running".to_owned())
            }
            Root::Thread { thread, activity: Activity::Waiting(wait), age, .. } => (
                thread,
                format!("is {}, for {}", words::wait(&profile.waits[wait]), words::age(age)),
            ),
        };
        writeln!(self.out, "    -> root: {} {doing}", words::thread(profile, thread))?;
        match chain.root {
            Root::Thread { stack, .. } if !chain.is_routine => self.stack(stack, ROOT_FRAMES),
            _ => Ok(()),
        }
    }

    fn long_wait(&mut self, group: &LongWait) -> io::Result<()> {
        let oldest = &group.waiters[0];
        let wait = &self.selection.profile.waits[oldest.wait];
        let channel = if wait.channel == 0 {
            String::new()
        } else {
            format!(", channel {:#x}", wait.channel)
        };
        writeln!(self.out, "  for {}: {}{channel}", words::age(oldest.age), words::wait(wait))?;
        writeln!(self.out, "      {}", self.threads(&group.waiters))?;
        if let Some(blocker) = &wait.blocker {
            writeln!(self.out, "      waits for {}", words::blocker(blocker))?;
        }
        self.stack(oldest.stack, FRAMES)
    }

    /// Idle kernel threads sleep in this way for ever, so they get one line, which still shows
    /// an odd message among them.
    fn routine_waits(&mut self, groups: &[&LongWait]) -> io::Result<()> {
        let mut messages = Vec::<(&str, usize, _)>::new();
        let mut places = rustc_hash::FxHashMap::default();
        for group in groups {
            let oldest = group.waiters[0];
            let message = self.selection.profile.waits[oldest.wait].message.as_str();
            let place = *places.entry(message).or_insert_with(|| {
                messages.push((message, 0, oldest.age));
                messages.len() - 1
            });
            messages[place].1 += group.waiters.len();
        }
        let list = Vec::from_iter(messages.into_iter().map(|(message, threads, age)| {
            format!("\"{}\" x{threads} {}", words::printable(message), words::age(age))
        }));
        if !list.is_empty() {
            writeln!(self.out, "\nKernel threads long asleep, as idle ones are:")?;
        }
        list.chunks(4).try_for_each(|line| writeln!(self.out, "  {}", line.join(", ")))
    }

    fn threads(&self, waiters: &[Waiter]) -> String {
        let named =
            waiters.iter().take(THREADS).map(|w| words::thread(self.selection.profile, w.thread));
        let named = Vec::from_iter(named).join(", ");
        match waiters.len() {
            1 => named,
            count @ ..=THREADS => format!("{count} threads: {named}"),
            count => format!("{count} threads: {named} and {} more", count - THREADS),
        }
    }

    fn blocked(&mut self, waiter: &Waiter) -> io::Result<()> {
        let wait = &self.selection.profile.waits[waiter.wait];
        if let Some(blocker) = &wait.blocker {
            writeln!(self.out, "      waits for {}", words::blocker(blocker))?;
        }
        writeln!(self.out, "      {}, for {}", words::wait(wait), words::age(waiter.age))
    }

    fn stack(&mut self, stack: StackId, frames: usize) -> io::Result<()> {
        let mut path = Vec::new();
        self.functions.of_stack(stack, &mut path);
        let left_out = path.len().saturating_sub(frames);
        if left_out > 0 {
            writeln!(self.out, "      | ({left_out} outer frames)")?;
        }
        write_stack(self.selection, self.functions, &path[left_out..], "      ", self.out)
    }
}
