//! The part of a profile that a report shows. Every format counts from here, so all agree.

use crate::names::printable;
use rustc_hash::{FxHashMap, FxHashSet};
use sample_profile::{
    CpuMode, Id, NAMING_THREAD, Process, ProcessId, Profile, Sample, Span, StackId, Thread,
    ThreadId, WORKER_THREAD, WaitId, WaitState,
};
use std::ops::Range;

/// Why a selection cannot be made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The filter names a probe that the run did not have.
    #[error("this capture has no probe {name:?}; {}", match known.as_slice() {
        [] => "it was recorded without --probe".to_owned(),
        known => format!("it has {}", known.join(", ")),
    })]
    UnknownProbe {
        /// The name that was asked for.
        name: String,
        /// The run's probes.
        known: Vec<String>,
    },
}

/// What to keep of a profile. An empty list keeps everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// Threads on a CPU, off it, or both.
    pub state: States,
    /// The name of the probe whose samples count; by default the first.
    pub probe: Option<String>,
    /// Process ids or names.
    pub processes: Vec<String>,
    /// Thread ids or names.
    pub threads: Vec<String>,
    /// Jail ids or names. The host is `0` or `host`.
    pub jails: Vec<String>,
    /// The first moment, in nanoseconds since the run began.
    pub from_ns: Option<u64>,
    /// The moment past the last.
    pub to_ns: Option<u64>,
}

/// Which states of a thread count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum States {
    /// Every state.
    #[default]
    All,
    /// On a CPU.
    Running,
    /// Off CPU, which includes waiting for one.
    Waiting,
}

/// What a thread was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Activity {
    Running(CpuMode),
    Waiting(WaitId),
}

impl Activity {
    /// Whether it is work on a CPU, which an idle loop is not.
    pub fn is_busy(self) -> bool {
        matches!(self, Self::Running(mode) if mode != CpuMode::Idle)
    }

    pub fn wait(self) -> Option<WaitId> {
        match self {
            Self::Running(_) => None,
            Self::Waiting(wait) => Some(wait),
        }
    }
}

/// All that one thread spent on one stack and one activity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub thread: ThreadId,
    pub stack: StackId,
    pub activity: Activity,
    /// Samples, each of [`Selection::sample_ns`]. Never zero.
    pub count: u64,
    /// The running samples, or the waits, that make it up. Each can be off by one interval.
    pub sightings: u64,
    /// The age of the longest of its waits; zero for running.
    pub age: Age,
}

/// How long a wait had lasted when it was last seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Age {
    pub ns: u64,
    /// If not, the wait may have begun earlier.
    pub is_exact: bool,
}

/// A thread's time in each state, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    pub running: u64,
    pub runnable: u64,
    pub waiting: u64,
}

/// A profile seen through a [`Filter`].
#[derive(Debug)]
pub struct Selection<'p> {
    pub profile: &'p Profile,
    pub filter: Filter,
    /// The index of the probe whose samples count.
    pub probe: u16,
    /// The time that a count of one stands for: that probe's interval.
    pub sample_ns: u64,
    pub time_ns: Range<u64>,
    pub rounds: Range<u64>,
    /// By pid, process, tid, stack and activity.
    pub entries: Vec<Entry>,
    /// Whether the profile is one look at a kernel that has stopped. Then no wait has an age, and
    /// every wait lasts.
    pub is_still: bool,
    kept_threads: Vec<bool>,
    /// The processes of `sample` that a run of the whole system saw, unless they are asked for.
    samplers: FxHashSet<ProcessId>,
}

impl<'p> Selection<'p> {
    /// Applies `filter`. It fails if the filter names a probe that the run did not have.
    pub fn new(profile: &'p Profile, filter: &Filter) -> Result<Self, Error> {
        let probe = find_probe(profile, filter.probe.as_deref())?;
        let start = filter.from_ns.unwrap_or(0).max(profile.time_ns.start);
        let end = filter.to_ns.unwrap_or(u64::MAX).min(profile.time_ns.end).max(start);
        let round = |ns: u64| ns.div_ceil(profile.run.interval_ns.max(1));
        let keeps = |thread: &Thread| filter.keeps(&profile.processes[thread.process], thread);
        let hides_samplers = profile.run.whole_system && filter.processes.is_empty();
        let naming =
            profile.threads.rows().iter().filter(|it| hides_samplers && it.name == NAMING_THREAD);
        let mut selection = Self {
            samplers: naming.map(|thread| thread.process).collect(),
            profile,
            filter: filter.clone(),
            probe,
            sample_ns: profile.run.probe_interval_ns(probe).max(1),
            time_ns: start..end,
            rounds: round(start).max(profile.rounds.start)..round(end).min(profile.rounds.end),
            entries: Vec::new(),
            is_still: false,
            kept_threads: profile.threads.rows().iter().map(keeps).collect(),
        };
        selection.entries = selection.add_up();
        Ok(selection)
    }

    /// All of a profile of one round, which shows a kernel that has stopped, as in a dump.
    pub fn still(profile: &'p Profile) -> Self {
        let all = Self::new(profile, &Filter::default()).expect("the filter names no probe");
        Self { is_still: true, ..all }
    }

    /// The number of samples, which is the same in every format.
    pub fn total(&self) -> u64 {
        total(&self.entries)
    }

    pub fn duration_ns(&self) -> u64 {
        self.time_ns.end - self.time_ns.start
    }

    pub fn keeps(&self, thread: ThreadId) -> bool {
        self.kept_threads[thread.index()]
    }

    /// Whether a thread can be a finding. Our own workers get stuck on the storage that others do,
    /// and would only stand in their way.
    pub fn examines(&self, thread: ThreadId) -> bool {
        self.keeps(thread) && !self.is_ours(thread)
    }

    /// Whether a thread is one of `sample`'s own.
    pub fn is_ours(&self, thread: ThreadId) -> bool {
        let thread = &self.profile.threads[thread];
        thread.name == WORKER_THREAD || self.samplers.contains(&thread.process)
    }

    /// Whether a sample is of the probe and in the time range, whatever its thread.
    pub fn counts(&self, sample: &Sample) -> bool {
        sample.probe == self.probe && self.time_ns.contains(&sample.time_ns)
    }

    /// The running samples that count, once each.
    pub fn samples(&self) -> impl Iterator<Item = &'p Sample> {
        let all =
            if self.filter.state == States::Waiting { &[][..] } else { &self.profile.samples };
        all.iter().filter(|sample| self.counts(sample) && self.keeps(sample.thread))
    }

    /// The waits that count, cut to the time range. Each counts [`Self::count_of`] times.
    pub fn spans(&self) -> impl Iterator<Item = Span> {
        let all = if self.filter.state == States::Running { &[][..] } else { &self.profile.spans };
        all.iter().filter(|span| self.keeps(span.thread)).filter_map(|&span| self.clip(span))
    }

    /// The part of a span that lies in the time range.
    pub fn clip(&self, mut span: Span) -> Option<Span> {
        span.first_round = span.first_round.max(self.rounds.start);
        span.end_round = span.end_round.min(self.rounds.end);
        (span.first_round < span.end_round).then_some(span)
    }

    /// A wait's weight in samples of the selected probe. Both ends are rounded to the probe's
    /// grid, so that the errors of many short waits do not add up. It can be zero.
    pub fn count_of(&self, span: &Span) -> u64 {
        let slot = |round| self.round_ns(round).saturating_add(self.sample_ns / 2) / self.sample_ns;
        slot(span.end_round) - slot(span.first_round)
    }

    /// When a round begins.
    pub fn round_ns(&self, round: u64) -> u64 {
        round.saturating_mul(self.profile.run.interval_ns)
    }

    /// How long a wait had lasted by the start of `round`.
    pub fn age_at(&self, span: &Span, round: u64) -> Age {
        if self.is_still {
            return Age::default();
        }
        let is_exact = span.since_is_known && !self.profile.waits[span.wait].age_is_lower_bound;
        let ns = i128::from(self.round_ns(round)) - i128::from(span.since_ns);
        Age { ns: u64::try_from(ns.max(0)).unwrap_or(u64::MAX), is_exact }
    }

    pub fn age_of(&self, span: &Span) -> Age {
        self.age_at(span, span.end_round)
    }

    /// Whether a thread's `later` span goes on with the wait of an `earlier` one: its age reaches
    /// back past the end of that.
    pub fn is_retry(&self, earlier: &Span, later: &Span) -> bool {
        // The kernel counts ages in ticks.
        const SLACK_NS: u64 = 20_000_000;
        let last_seen = i128::from(self.round_ns(earlier.end_round - 1));
        i128::from(later.since_ns) < last_seen - i128::from(SLACK_NS)
    }

    /// The time between the timer's firings, given the slots that it missed.
    pub fn achieved_ns(&self) -> u64 {
        let counts = self.profile.counts.timers.get(usize::from(self.probe));
        match counts.filter(|counts| counts.missed < counts.attempted) {
            None => self.sample_ns,
            Some(counts) => {
                let due = u128::from(self.sample_ns) * u128::from(counts.attempted);
                let fired = u128::from(counts.attempted - counts.missed);
                u64::try_from(due / fired).unwrap_or(u64::MAX)
            }
        }
    }

    /// The time that an entry stands for.
    pub fn time_of(&self, entry: &Entry) -> u64 {
        entry.count.saturating_mul(match entry.activity {
            Activity::Running(_) => self.achieved_ns(),
            Activity::Waiting(_) => self.sample_ns,
        })
    }

    /// The times of one thread's entries.
    pub fn times(&self, entries: &[Entry]) -> Times {
        let mut times = Times::default();
        for entry in entries {
            let time = match entry.activity {
                Activity::Running(_) => &mut times.running,
                Activity::Waiting(wait) => match self.profile.waits[wait].state {
                    WaitState::Runnable => &mut times.runnable,
                    _ => &mut times.waiting,
                },
            };
            *time = time.saturating_add(self.time_of(entry));
        }
        // Slots may have been missed on other CPUs than this thread's.
        times.running = times.running.min(self.duration_ns().max(self.sample_ns));
        times
    }

    /// The entries of each process.
    pub fn processes(&self) -> impl Iterator<Item = (&'p Process, &[Entry])> {
        let process = |entry: &Entry| self.profile.threads[entry.thread].process;
        self.entries
            .chunk_by(move |a, b| process(a) == process(b))
            .map(|entries| (self.profile.process_of(entries[0].thread), entries))
    }

    /// `running`, or the name of the wait's state.
    pub fn state_name(&self, activity: Activity) -> &'static str {
        match activity {
            Activity::Running(_) => "running",
            Activity::Waiting(wait) => self.profile.waits[wait].state.name(),
        }
    }

    fn add_up(&self) -> Vec<Entry> {
        let mut sums = FxHashMap::<_, (u64, u64, Age)>::default();
        for sample in self.samples() {
            let key = (sample.thread, sample.stack, Activity::Running(sample.mode));
            let (count, sightings, _) = sums.entry(key).or_default();
            (*count, *sightings) = (*count + 1, *sightings + 1);
        }
        for span in self.spans() {
            let key = (span.thread, span.stack, Activity::Waiting(span.wait));
            let (count, sightings, age) = sums.entry(key).or_default();
            *sightings += 1;
            *count = count.saturating_add(self.count_of(&span));
            *age = self.age_of(&span).max(*age);
        }
        let mut entries: Vec<Entry> = sums
            .into_iter()
            .map(|((thread, stack, activity), (count, sightings, age))| Entry {
                thread,
                stack,
                activity,
                count,
                sightings,
                age,
            })
            .filter(|entry| entry.count > 0)
            .collect();
        entries.sort_unstable_by_key(|entry| {
            let thread = &self.profile.threads[entry.thread];
            let pid = self.profile.processes[thread.process].pid;
            (pid, thread.process, thread.tid, entry.thread, entry.stack, entry.activity)
        });
        entries
    }
}

/// Splits entries into those of each thread.
pub fn by_thread(entries: &[Entry]) -> impl Iterator<Item = (ThreadId, &[Entry])> {
    entries.chunk_by(|a, b| a.thread == b.thread).map(|entries| (entries[0].thread, entries))
}

pub fn total<'e>(entries: impl IntoIterator<Item = &'e Entry>) -> u64 {
    entries.into_iter().fold(0, |sum, entry| sum.saturating_add(entry.count))
}

impl Filter {
    fn keeps(&self, process: &Process, thread: &Thread) -> bool {
        let any = |wanted: &[String], id: u32, name: &str| {
            wanted.is_empty() || wanted.iter().any(|word| word == name || word.parse() == Ok(id))
        };
        let (jail, jail_name) =
            process.jail.as_ref().map_or((0, "host"), |jail| (jail.id, &jail.name));
        // A process that a target waited for is there as a cause, unless it is asked for.
        (!process.is_followed || !self.processes.is_empty())
            && any(&self.processes, process.pid, &process.name)
            && any(&self.threads, thread.tid, &thread.name)
            && any(&self.jails, jail, jail_name)
    }
}

fn find_probe(profile: &Profile, wanted: Option<&str>) -> Result<u16, Error> {
    let Some(wanted) = wanted else { return Ok(0) };
    let probes = &profile.run.probes;
    let found = probes.iter().position(|probe| probe.name.eq_ignore_ascii_case(wanted));
    found.and_then(|index| u16::try_from(index).ok()).ok_or_else(|| Error::UnknownProbe {
        name: wanted.to_owned(),
        known: probes.iter().map(|probe| printable(&probe.name).into_owned()).collect(),
    })
}
