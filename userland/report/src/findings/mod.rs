//! Findings put into words, once, for the summary, the text report, the page and the JSON.

mod costs;
mod troubles;

use crate::{
    phrases,
    words::{self, share, wrap},
};
use sample_analysis::{
    Activity, Age, Finding, Findings, Functions, Need, Part, Selection, Sites, Spent, States,
};
use sample_profile::{CpuMode, StackId, ThreadId};
use std::cmp::Reverse;

/// The most places named for idle threads.
const IDLE_PLACES: usize = 3;
/// Each has at least one part in this many of the time range.
const IDLE_SHARE: u64 = 10;
/// Our own time on a CPU is told if it is one part in this many of the time range.
const OWN_COST: u64 = 20;

/// A finding in words.
#[derive(Debug)]
pub struct Account {
    /// `deadlock`, `chain`, `long-wait`, `waiting`, `spinning`, `serial`, `cpu-queue` or `running`.
    pub kind: &'static str,
    /// One sentence.
    pub headline: String,
    pub details: Vec<Detail>,
    /// The threads that it is about, then those behind them.
    pub links: Vec<Link>,
}

/// A line below a headline. It explains the last line before it of a lesser depth.
#[derive(Debug, serde::Serialize)]
pub struct Detail {
    pub depth: usize,
    pub text: String,
}

/// Threads that did one thing.
#[derive(Debug, Default)]
pub struct Link {
    pub threads: Vec<(ThreadId, Option<Activity>, Age)>,
    pub lines: Vec<String>,
    /// What the first was doing, and where.
    pub seen: Option<(Activity, StackId)>,
}

/// A selection's findings, and their words.
pub struct Teller<'a> {
    pub selection: &'a Selection<'a>,
    pub sites: Sites<'a>,
    pub findings: Findings,
}

impl<'a> Teller<'a> {
    pub fn new(selection: &'a Selection<'a>, functions: &'a Functions<'a>) -> Self {
        let sites = Sites { profile: selection.profile, functions };
        Self { selection, sites, findings: Findings::new(selection, sites) }
    }

    pub fn tell(&self, finding: Finding) -> Account {
        let Findings { hangs, waits, queue, programs, serial, .. } = &self.findings;
        match finding {
            Finding::Deadlock(number) => self.deadlock(&hangs.deadlocks[number]),
            Finding::Chain(number) => self.chain(&hangs.chains[number]),
            Finding::LongWait(number) => self.long_wait(&hangs.long_waits[number]),
            Finding::Waiting(number) => self.waiting(&waits[number]),
            Finding::Serial => self.serial(serial),
            Finding::Queue => self.queue(queue),
            Finding::Running(number) => self.running(&programs[number]),
        }
    }

    /// What was sampled, and how its time divides.
    pub fn opening(&self) -> Vec<String> {
        let (selection, profile) = (self.selection, self.selection.profile);
        let Findings { programs, waits, spent, .. } = &self.findings;
        let count = selection.processes().count();
        // The eldest process is the command or the server, and the rest are its children.
        let eldest = selection.processes().map(|(process, entries)| {
            (Reverse((process.is_kernel, process.pid)), entries.len(), process)
        });
        let eldest = eldest.max_by_key(|&(rank, entries, _)| (rank, entries));
        let what = match eldest {
            None => "nothing".into(),
            Some((.., only)) if count == 1 => phrases::process(only),
            Some(_) if profile.run.whole_system => format!("{count} processes"),
            Some((.., first)) => {
                format!("{} and {}", phrases::process(first), phrases::more_processes(count - 1))
            }
        };
        let mut lines =
            vec![format!("Sampled {what} for {}.", words::duration(selection.duration_ns()))];
        let descent = eldest.filter(|_| !profile.run.whole_system || count == 1);
        let descent = descent.and_then(|(.., process)| {
            process.command.as_ref().and(phrases::Descents::new(profile).of(process))
        });
        lines.extend(descent.map(|descent| format!("Command: {descent}.")));
        let Spent { running, runnable, waiting, ours } = *spent;
        let all = running.saturating_add(runnable).saturating_add(waiting);
        if all > 0 && selection.filter.state == States::All && !profile.run.running_only {
            let [running, waiting, runnable] =
                [running, waiting, runnable].map(|ns| share(ns, all));
            lines.push(format!(
                "Idle time apart: {running} on a CPU, {waiting} waiting, {runnable} waiting for a CPU."
            ));
        }
        if ours > 0 && ours >= selection.duration_ns() / OWN_COST {
            let share = share(ours, selection.duration_ns());
            lines.push(format!("sample itself used {share} of a CPU, and is left out."));
        }
        if self.findings.ranked.is_empty() && !(programs.is_empty() && waits.is_empty()) {
            lines.push("No thread was seen busy, or held up by a lock, a peer or I/O.".into());
        }
        lines
    }

    /// The idle waits, and where the programs' threads are in them: a thread that never woke may
    /// be the hung one.
    pub fn idle(&self) -> Option<(String, Vec<String>)> {
        let profile = self.selection.profile;
        let idle = || self.findings.waits.iter().filter(|group| group.need == Need::Idle);
        let mut threads = Vec::from_iter(idle().flat_map(|group| &group.threads));
        threads.sort_unstable();
        threads.dedup();
        let places = idle().filter(|group| !profile.process_of(group.threads[0]).is_kernel);
        let places = places.filter(|group| group.ns >= self.selection.duration_ns() / IDLE_SHARE);
        let places = places.take(if profile.run.whole_system { 0 } else { IDLE_PLACES });
        let places = places.map(|group| {
            let who = phrases::threads(profile, group.threads.iter().copied());
            let site = phrases::site(&self.sites, group.site);
            format!(
                "{who} in {site}, {}; longest {}",
                self.doing(group.parts[0].stack, group.wait),
                words::age(group.longest)
            )
        });
        let count = words::plural(threads.len(), "thread");
        (!threads.is_empty()).then(|| {
            (format!("Idle, and left out: {count} with no sign of work."), places.collect())
        })
    }

    /// Where a thread is, by the program's own code.
    fn site(&self, thread: ThreadId, stack: StackId) -> String {
        let activity = Activity::Running(CpuMode::User);
        self.place(self.sites.of(stack), &[Part { thread, stack, activity, ns: 1 }])
    }
}

impl Account {
    /// Whether something is stuck, and not merely costly.
    pub fn is_trouble(&self) -> bool {
        matches!(self.kind, "deadlock" | "chain" | "long-wait")
    }

    /// The lines of its headline, after its number, and those of its details.
    pub fn lines(&self, number: usize, columns: usize) -> [Vec<String>; 2] {
        let details = self.details.iter().flat_map(|detail| {
            let indent = 3 + 2 * detail.depth;
            wrap(&format!("{:indent$}- ", ""), &detail.text, indent + 2, columns)
        });
        [wrap(&format!("{number}. "), &self.headline, 3, columns), details.collect()]
    }
}

impl Detail {
    fn new(depth: usize, text: String) -> Self {
        Self { depth, text }
    }
}
