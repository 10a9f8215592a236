//! The rows of each view, in words.

use rustc_hash::{FxHashMap, FxHashSet};
use sample_analysis::{
    Activity, CpuUse, FunctionId, Need, Part, Selection, by_thread, printable, process_name,
};
use sample_profile::{StackId, ThreadId, WaitState};
use sample_report::{Account, Teller, phrases};
use std::{cmp::Reverse, time::Duration};

/// How much of the past a view sums up. It is what `sample why` takes.
pub const SHOWN: Duration = Duration::from_secs(5);
/// The most findings that are put into words each second.
const FINDINGS: usize = 50;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum View {
    #[default]
    Findings,
    Threads,
    Functions,
}

/// What a row is about. A thread or a function stays selected as its row moves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RowKey {
    Finding(usize),
    Thread { pid: u32, tid: u32 },
    Function(String),
}

pub struct Column {
    pub title: &'static str,
    /// 0 takes the rest of the line.
    pub width: u16,
    pub is_figure: bool,
}

pub struct Row {
    pub subject: RowKey,
    pub cells: Vec<String>,
    /// All of what the cells may cut short.
    pub note: String,
    /// Its place in each of the view's orders, lowest first.
    ranks: [Reverse<u64>; 4],
}

/// One view of one moment.
#[derive(Default)]
pub struct Sheet {
    pub opening: Vec<String>,
    pub findings: Vec<Account>,
    pub rows: Vec<Row>,
}

impl View {
    pub const ALL: [Self; 3] = [Self::Findings, Self::Threads, Self::Functions];

    pub fn title(self) -> &'static str {
        ["Findings", "Threads", "Functions"][self as usize]
    }

    /// What it can be sorted by.
    pub fn orders(self) -> &'static [&'static str] {
        match self {
            Self::Findings => &[],
            Self::Threads => &["CPU+WAIT", "CPU", "WAIT", "PID"],
            Self::Functions => &["CPU+WAIT", "CPU", "WAIT", "TOTAL"],
        }
    }

    pub fn columns(self) -> Vec<Column> {
        let figure = |title, width| Column { title, width, is_figure: true };
        let text = |title, width| Column { title, width, is_figure: false };
        match self {
            Self::Findings => Vec::new(),
            Self::Threads => vec![
                figure("PID", 7),
                figure("TID", 7),
                text("NAME", 15),
                figure("CPU%", 4),
                figure("WAIT%", 5),
                text("STATE", 8),
                text("IN, FOR", 0),
            ],
            Self::Functions => {
                vec![
                    figure("CPU%", 6),
                    figure("TOTAL%", 6),
                    figure("WAIT%", 7),
                    text("FUNCTION", 0),
                ]
            }
        }
    }
}

impl Sheet {
    pub fn new(teller: &Teller<'_>, view: View, order: usize) -> Self {
        let mut sheet = Self { opening: teller.opening(), ..Self::default() };
        match view {
            View::Findings => {
                let ranked = teller.findings.ranked.iter().take(FINDINGS);
                sheet.findings.extend(ranked.map(|&finding| teller.tell(finding)));
                sheet.opening.extend(teller.idle().map(|(count, _)| count));
            }
            View::Threads => sheet.rows = threads(teller),
            View::Functions => sheet.rows = functions(teller),
        }
        sheet.rows.sort_by_key(|row| row.ranks[order]);
        sheet
    }

    pub fn subjects(&self) -> impl Iterator<Item = RowKey> {
        let findings = (0..self.findings.len()).map(RowKey::Finding);
        findings.chain(self.rows.iter().map(|row| row.subject.clone()))
    }
}

/// The waits that hold up work, and those for a CPU.
pub fn held_up<'t>(teller: &'t Teller<'_>) -> impl Iterator<Item = &'t Part> {
    let groups =
        teller.findings.waits.iter().filter(|group| group.need != Need::Idle && !group.is_spin);
    groups.flat_map(|group| &group.parts).chain(&teller.findings.queue.parts)
}

/// A time as a percentage of the time shown. 100 is one thread, all the time.
fn percent(selection: &Selection<'_>, ns: u64) -> f64 {
    100.0 * ns as f64 / selection.duration_ns().max(1) as f64
}

/// What each thread was last seen doing.
fn latest(selection: &Selection<'_>) -> FxHashMap<ThreadId, (u64, Activity, StackId)> {
    let samples = selection.samples();
    let samples =
        samples.map(|one| (one.thread, (one.time_ns, Activity::Running(one.mode), one.stack)));
    let spans = selection.spans().map(|span| {
        let seen_ns = selection.round_ns(span.end_round - 1);
        (span.thread, (seen_ns, Activity::Waiting(span.wait), span.stack))
    });
    let mut latest = FxHashMap::default();
    for (thread, seen) in samples.chain(spans) {
        let known = latest.entry(thread).or_insert(seen);
        *known = seen.max(*known);
    }
    latest
}

fn threads(teller: &Teller<'_>) -> Vec<Row> {
    /// A thread that has not been seen for this long has exited.
    const GONE_NS: u64 = 1_000_000_000;
    let (selection, profile) = (teller.selection, teller.selection.profile);
    let (latest, mut waiting) = (latest(selection), FxHashMap::<ThreadId, u64>::default());
    held_up(teller).for_each(|part| *waiting.entry(part.thread).or_default() += part.ns);
    let mut rows = Vec::new();
    for (id, entries) in by_thread(&selection.entries) {
        let (seen_ns, activity, stack) = latest[&id];
        let wait = activity.wait().map(|wait| &profile.waits[wait]);
        // An idle CPU is no thread that a user looks for.
        if wait.is_none() && !activity.is_busy() {
            continue;
        }
        let (thread, process) = (&profile.threads[id], profile.process_of(id));
        let unseen_ns = selection.time_ns.end.saturating_sub(seen_ns);
        let is_gone = process.end_ns.is_some() || unseen_ns > GONE_NS + 2 * selection.sample_ns;
        let state = if is_gone { "exited" } else { selection.state_name(activity) };
        let site = phrases::site(&teller.sites, teller.sites.of(stack));
        let (brief, whole) = match wait.filter(|wait| wait.state != WaitState::Runnable) {
            None => (site.clone(), site),
            Some(wait) => {
                let what = phrases::blocker(wait).unwrap_or_else(|| phrases::call(wait).into());
                let all = phrases::activity(profile, activity).join("; ");
                (format!("{site}, {what}"), format!("{site}: {all}"))
            }
        };
        let name = match thread.name.is_empty() || thread.name == process.name {
            true => process_name(process).into_owned(),
            false => format!("{}/{}", process_name(process), printable(&thread.name)),
        };
        let (running, waiting) =
            (selection.times(entries).running, waiting.get(&id).copied().unwrap_or(0));
        let [cpu, wait] = [running, waiting].map(|ns| format!("{:.0}", percent(selection, ns)));
        let (pid, tid) = (process.pid, thread.tid);
        rows.push(Row {
            subject: RowKey::Thread { pid, tid },
            cells: vec![pid.to_string(), tid.to_string(), name, cpu, wait, state.into(), brief],
            note: format!("{}, in {whole}", phrases::thread(profile, id)),
            // The entries are in the order of their pids.
            ranks: [running + waiting, running, waiting, 0].map(Reverse),
        });
    }
    rows
}

/// Functions of one name are one row, whatever their files.
fn functions(teller: &Teller<'_>) -> Vec<Row> {
    let (selection, functions) = (teller.selection, teller.sites.functions);
    let mut times = FxHashMap::<&str, ([u64; 3], FxHashSet<FunctionId>)>::default();
    let mut add = |function: FunctionId, column: usize, ns: u64| {
        let (times, ids) = times.entry(&functions[function].name).or_default();
        times[column] += ns;
        ids.insert(function);
    };
    for count in CpuUse::new(selection, functions).functions {
        add(count.function, 0, count.own * selection.achieved_ns());
        add(count.function, 1, count.total * selection.achieved_ns());
    }
    held_up(teller).for_each(|part| add(teller.sites.of(part.stack).function, 2, part.ns));
    let mut times = Vec::from_iter(times);
    times.sort_unstable_by_key(|&(name, ([_, total, _], _))| (Reverse(total), name));
    let row = |(name, (times, ids)): (&str, ([u64; 3], FxHashSet<FunctionId>))| {
        let images = ids.iter().filter_map(|&id| functions[id].image);
        let mut files =
            Vec::from_iter(images.map(|id| printable(&selection.profile.images[id].path)));
        files.sort_unstable();
        let figures = times.map(|ns| format!("{:.1}", percent(selection, ns)));
        let [own, total, waiting] = times;
        Row {
            subject: RowKey::Function(name.into()),
            cells: figures.into_iter().chain([name.into()]).collect(),
            note: format!("{name}  {}", files.join(", ")),
            ranks: [own + waiting, own, waiting, total].map(Reverse),
        }
    };
    times.into_iter().map(row).collect()
}
