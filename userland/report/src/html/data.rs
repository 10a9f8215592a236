//! The recording as the page reads it. `assets/recording.js` describes the same fields.

use super::findings::{self, Finding};
use crate::{
    svg::{self, PathTree},
    words,
};
use rustc_hash::FxHashMap;
use sample_analysis::{Activity, FunctionId, Functions, Hangs, Selection};
use sample_profile::{CpuMode, ProcessId, Profile, StackId, ThreadId, WaitState};
use serde::Serialize;
use std::{collections::hash_map::Entry, io};

/// Browsers refuse a string of over 512 MiB, which about twice this many events would fill.
const MAX_EVENTS: usize = 12_000_000;
/// The name of the tree's root.
const ALL: u32 = 0;

#[derive(Serialize)]
pub(super) struct Recording {
    pub title: String,
    facts: Vec<String>,
    notices: Vec<String>,
    ns: Times,
    cpus: Vec<u32>,
    images: Vec<String>,
    nodes: Nodes,
    events: Events,
    findings: Vec<Finding>,
    names: Names,
    processes: Vec<Process>,
    threads: Vec<Thread>,
    activities: Vec<Doing>,
}

#[derive(Serialize)]
struct Times {
    start: u64,
    end: u64,
    round: u64,
    sample: u64,
    achieved: u64,
}

#[derive(Default, Serialize)]
struct Names {
    text: Vec<String>,
    space: Vec<&'static str>,
    /// 0 is no image.
    image: Vec<usize>,
}

#[derive(Serialize)]
struct Nodes {
    depth: Vec<usize>,
    name: Vec<u32>,
}

#[derive(Default, Serialize)]
struct Events {
    gap: Vec<u64>,
    rounds: Vec<u64>,
    node: Vec<usize>,
    activity: Vec<usize>,
}

#[derive(Serialize)]
struct Process {
    pid: u32,
    name: String,
    jail: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Thread {
    tid: u32,
    name: String,
    process: usize,
    first_event: usize,
    end_event: usize,
}

#[derive(Serialize)]
struct Doing {
    state: &'static str,
    text: String,
    cpu: Option<u32>,
}

/// A running sample, or a wait.
struct Event {
    thread: ThreadId,
    start_ns: u64,
    rounds: u64,
    stack: StackId,
    activity: Activity,
    cpu: Option<u32>,
}

/// Numbers names, threads and activities as they are first used, so that the page holds nothing
/// of the processes that a filter left out.
pub(super) struct Tables<'p> {
    pub profile: &'p Profile,
    functions: Functions<'p>,
    names: Names,
    function_names: Vec<Option<u32>>,
    process_names: FxHashMap<String, u32>,
    images: Vec<String>,
    image_numbers: FxHashMap<sample_profile::ImageId, usize>,
    processes: Vec<Process>,
    process_numbers: FxHashMap<ProcessId, usize>,
    threads: Vec<Thread>,
    pub thread_numbers: FxHashMap<ThreadId, usize>,
    activities: Vec<Doing>,
    pub activity_numbers: FxHashMap<(Activity, Option<u32>), usize>,
}

impl Recording {
    pub fn new(selection: &Selection<'_>) -> io::Result<Self> {
        let profile = selection.profile;
        let mut tables = Tables::new(profile);
        let mut tree = PathTree::new(ALL);
        let mut leaves = FxHashMap::default();
        let mut events = Events::default();
        for of_thread in sorted_events(selection)?.chunk_by(|a, b| a.thread == b.thread) {
            let first = events.gap.len();
            let root = tables.add_thread(of_thread[0].thread, first..first + of_thread.len());
            let mut last_ns = 0;
            for event in of_thread {
                events.gap.push(event.start_ns - std::mem::replace(&mut last_ns, event.start_ns));
                events.rounds.push(event.rounds);
                events.activity.push(tables.activity(event.activity, event.cpu));
                events.node.push(match leaves.entry((root, event.stack)) {
                    Entry::Occupied(leaf) => *leaf.get(),
                    Entry::Vacant(leaf) => {
                        let path = [root].into_iter().chain(tables.stack(event.stack));
                        *leaf.insert(tree.insert(path)?)
                    }
                });
            }
        }
        let nodes = in_preorder(&tree, &tables.names, &mut events.node);

        let hangs = Hangs::new(selection);
        let mut notices = svg::caveats(selection);
        notices.extend(hangs.is_partial.then(|| {
            "too many threads are blocked for a full search: there may be more deadlocks".into()
        }));
        let probe = profile.run.probes.get(usize::from(selection.probe));
        let every_cpu = probe.is_none_or(|probe| probe.every_cpu);
        Ok(Self {
            title: svg::title(selection),
            facts: svg::facts(selection),
            notices,
            ns: Times {
                start: selection.time_ns.start,
                end: selection.time_ns.end,
                round: profile.run.interval_ns,
                sample: selection.sample_ns,
                achieved: selection.achieved_ns(),
            },
            cpus: if every_cpu { profile.run.cpus.clone() } else { Vec::new() },
            nodes,
            events,
            findings: findings::describe(&hangs, &mut tables),
            images: tables.images,
            names: tables.names,
            processes: tables.processes,
            threads: tables.threads,
            activities: tables.activities,
        })
    }
}

fn sorted_events(selection: &Selection<'_>) -> io::Result<Vec<Event>> {
    if selection.samples().count() + selection.spans().count() > MAX_EVENTS {
        return Err(svg::too_large(MAX_EVENTS, "running samples and waits"));
    }
    let running = selection.samples().map(|sample| Event {
        thread: sample.thread,
        start_ns: sample.time_ns,
        rounds: 0,
        stack: sample.stack,
        activity: Activity::Running(sample.mode),
        cpu: Some(sample.cpu),
    });
    let waiting = selection.spans().map(|span| Event {
        thread: span.thread,
        start_ns: selection.round_ns(span.first_round),
        rounds: span.end_round - span.first_round,
        stack: span.stack,
        activity: Activity::Waiting(span.wait),
        cpu: None,
    });
    let mut events = Vec::from_iter(running.chain(waiting));
    events.sort_by_key(|event| (event.thread, event.start_ns));
    Ok(events)
}

/// Lists the tree with siblings by name, and renumbers `leaves` to match.
fn in_preorder(tree: &PathTree<u32>, names: &Names, leaves: &mut [usize]) -> Nodes {
    let visits = tree.preorder(|name| &names.text[name as usize]);
    let mut places = vec![0; visits.len()];
    for (place, visit) in visits.iter().enumerate() {
        places[visit.node] = place;
    }
    leaves.iter_mut().for_each(|leaf| *leaf = places[*leaf]);
    let (depth, name) = visits.iter().map(|visit| (visit.depth, visit.label)).unzip();
    Nodes { depth, name }
}

impl Names {
    fn add(&mut self, text: &str, space: &'static str, image: usize) -> u32 {
        self.text.push(text.to_owned());
        self.space.push(space);
        self.image.push(image);
        self.text.len() as u32 - 1
    }
}

impl<'p> Tables<'p> {
    fn new(profile: &'p Profile) -> Self {
        let functions = Functions::new(profile);
        let mut names = Names::default();
        names.add("all", "other", 0);
        Self {
            profile,
            function_names: vec![None; functions.rows().len()],
            functions,
            names,
            process_names: FxHashMap::default(),
            images: vec![String::new()],
            image_numbers: FxHashMap::default(),
            processes: Vec::new(),
            process_numbers: FxHashMap::default(),
            threads: Vec::new(),
            thread_numbers: FxHashMap::default(),
            activities: Vec::new(),
            activity_numbers: FxHashMap::default(),
        }
    }

    /// The names of a stack's functions, root first.
    pub fn stack(&mut self, stack: StackId) -> Vec<u32> {
        let mut path = Vec::new();
        self.functions.of_stack(stack, &mut path);
        path.into_iter().map(|function| self.function(function)).collect()
    }

    fn function(&mut self, id: FunctionId) -> u32 {
        *self.function_names[id.index()].get_or_insert_with(|| {
            let function = &self.functions[id];
            let image = function.image.map_or(0, |image| {
                *self.image_numbers.entry(image).or_insert_with(|| {
                    self.images.push(words::printable(&self.profile.images[image].path).into());
                    self.images.len() - 1
                })
            });
            let space = match function.is_kernel {
                _ if id <= FunctionId::NO_STACK => "other",
                true => "kernel",
                false => "user",
            };
            self.names.add(&function.name, space, image)
        })
    }

    /// Adds a thread, and returns the name of its process.
    fn add_thread(&mut self, id: ThreadId, events: std::ops::Range<usize>) -> u32 {
        let (thread, process) = (&self.profile.threads[id], self.profile.process_of(id));
        let name = words::process_name(process).into_owned();
        let process = *self.process_numbers.entry(thread.process).or_insert_with(|| {
            let jail = process.jail.as_ref();
            let jail = jail.map(|jail| format!("{} ({})", words::printable(&jail.name), jail.id));
            self.processes.push(Process { pid: process.pid, name: name.clone(), jail });
            self.processes.len() - 1
        });
        self.thread_numbers.insert(id, self.threads.len());
        self.threads.push(Thread {
            tid: thread.tid,
            name: words::printable(&thread.name).into_owned(),
            process,
            first_event: events.start,
            end_event: events.end,
        });
        *self.process_names.entry(name).or_insert_with_key(|name| self.names.add(name, "other", 0))
    }

    fn activity(&mut self, activity: Activity, cpu: Option<u32>) -> usize {
        *self.activity_numbers.entry((activity, cpu)).or_insert_with(|| {
            let mut text = activity_lines(self.profile, activity).join("; ");
            text.extend(cpu.map(|cpu| format!(" on CPU {cpu}")));
            self.activities.push(Doing { state: state(self.profile, activity), text, cpu });
            self.activities.len() - 1
        })
    }
}

/// What a thread was doing and, if it has one, its blocker.
pub(super) fn activity_lines(profile: &Profile, activity: Activity) -> Vec<String> {
    match activity {
        Activity::Running(mode) => vec![format!("running ({})", mode.name())],
        Activity::Waiting(wait) => {
            let wait = &profile.waits[wait];
            let blocker = wait.blocker.as_ref().map(|b| format!("waits for {}", words::blocker(b)));
            [words::wait(wait)].into_iter().chain(blocker).collect()
        }
    }
}

/// The colour of an activity in the timeline.
pub(super) fn state(profile: &Profile, activity: Activity) -> &'static str {
    let wait = match activity {
        Activity::Running(CpuMode::User) => return "user",
        Activity::Running(CpuMode::Interrupt) => return "interrupt",
        Activity::Running(CpuMode::Idle) => return "idle",
        Activity::Running(_) => return "system",
        Activity::Waiting(wait) => &profile.waits[wait],
    };
    match wait.state {
        WaitState::Runnable => "runnable",
        WaitState::Stopped => "stopped",
        WaitState::Idle => "idle",
        WaitState::Blocked => "blocked",
        _ if findings::is_for_lock(wait) => "blocked",
        _ if sample_analysis::is_uninterruptible(wait) => "uninterruptible",
        _ => "sleeping",
    }
}
