//! The paragraphs on deadlocks, blocked chains and long waits.

use super::function_and_file;
use crate::{findings::Teller, phrases, words};
use sample_analysis::{
    Activity, Chain, Deadlock, FunctionId, Functions, KernelSleep, LongWait, Root, Selection,
    Waiter, is_uninterruptible,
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
    teller: &'a Teller<'a>,
    selection: &'a Selection<'a>,
    functions: &'a Functions<'a>,
    out: &'a mut dyn Write,
}

pub(crate) fn write(teller: &Teller<'_>, out: &mut dyn Write) -> io::Result<()> {
    let (selection, hangs) = (teller.selection, &teller.findings.hangs);
    let mut writer = Writer { teller, selection, functions: teller.sites.functions, out };
    hangs.deadlocks.iter().try_for_each(|deadlock| writer.deadlock(deadlock))?;
    if hangs.is_partial {
        writeln!(
            writer.out,
            "\nToo many waits to search for every cycle; narrow --from and --to."
        )?;
    }
    let (routine, chains): (Vec<_>, Vec<_>) = hangs.chains.iter().partition(|c| c.is_routine);
    let long_waits = |sleep, can_end| {
        let waits = hangs.long_waits.iter().filter(move |long| long.sleep == sleep);
        waits.filter(move |long| {
            is_uninterruptible(&selection.profile.waits[long.waiters[0].wait]) != can_end
        })
    };
    writer.section("Blocked chains:", &chains, |writer, chain| writer.chain(chain))?;
    for (title, can_end) in
        [("Long waits that no signal can end:", false), ("Long waits for I/O:", true)]
    {
        let waits = Vec::from_iter(long_waits(KernelSleep::Working, can_end));
        writer.section(title, &waits, |writer, wait| writer.long_wait(wait))?;
    }
    writer.section(
        "Routine waits for children, threads and pipes:",
        &routine,
        |writer, chain| writeln!(writer.out, "  {}", teller.chain_headline(chain)),
    )?;
    for (title, sleep) in [
        (
            "Kernel threads long asleep, which without names may be idle or not:",
            KernelSleep::Untold,
        ),
        ("Idle kernel threads:", KernelSleep::Idle),
    ] {
        writer.routine_waits(title, long_waits(sleep, false))?;
    }
    Ok(())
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
        writeln!(self.out, "\n{}", self.teller.deadlock_headline(deadlock))?;
        for member in &deadlock.members {
            writeln!(self.out, "  {}", phrases::thread(self.selection.profile, member.thread))?;
            self.blocked(member)?;
            self.stack(member.stack, FRAMES)?;
        }
        Ok(())
    }

    fn chain(&mut self, chain: &Chain) -> io::Result<()> {
        let profile = self.selection.profile;
        writeln!(self.out, "  {}", self.teller.chain_headline(chain))?;
        writeln!(self.out, "    {}", self.threads(&chain.waiters))?;
        self.blocked(&chain.waiters[0])?;
        for link in &chain.through {
            writeln!(self.out, "    -> {}", phrases::thread(profile, link.thread))?;
            self.blocked(link)?;
        }
        let (Root::Thread { thread, .. } | Root::Deadlock(thread) | Root::Cycle(thread)) =
            chain.root
        else {
            return Ok(());
        };
        let doing = match chain.root {
            Root::Thread { activity: Activity::Waiting(wait), age, .. } => {
                format!("is {}", self.teller.lasted(wait, age))
            }
            root => self.teller.end(root).unwrap_or_default(),
        };
        writeln!(self.out, "    -> root: {} {doing}", phrases::thread(profile, thread))?;
        match chain.root {
            Root::Thread { stack, .. } => self.stack(stack, ROOT_FRAMES),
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
        writeln!(self.out, "  {}", self.teller.long_wait_headline(group))?;
        writeln!(self.out, "    {}", self.threads(&group.waiters))?;
        writeln!(self.out, "      {}{channel}", phrases::wait(wait))?;
        self.stack(oldest.stack, FRAMES)
    }

    /// Idle kernel threads sleep in this way for ever, so they get one line, which still shows
    /// an odd message among them.
    fn routine_waits<'w>(
        &mut self,
        title: &str,
        groups: impl Iterator<Item = &'w LongWait>,
    ) -> io::Result<()> {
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
            writeln!(self.out, "\n{title}")?;
        }
        list.chunks(4).try_for_each(|line| writeln!(self.out, "  {}", line.join(", ")))
    }

    fn threads(&self, waiters: &[Waiter]) -> String {
        let named =
            waiters.iter().take(THREADS).map(|w| phrases::thread(self.selection.profile, w.thread));
        let named = Vec::from_iter(named).join(", ");
        match waiters.len() {
            1 => named,
            count @ ..=THREADS => format!("{count} threads: {named}"),
            count => format!("{count} threads: {named} and {} more", count - THREADS),
        }
    }

    fn blocked(&mut self, waiter: &Waiter) -> io::Result<()> {
        let wait = &self.selection.profile.waits[waiter.wait];
        if let Some(blocker) = phrases::blocker(wait) {
            writeln!(self.out, "      waits for {blocker}")?;
        }
        writeln!(self.out, "      {}", self.teller.lasted(waiter.wait, waiter.age))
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
