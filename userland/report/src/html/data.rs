//! The recording as the page reads it. `assets/recording.js` describes the same fields.

use super::{
    findings::{self, Panel},
    tables::{ALL, Doing, Names, Process, Tables, Thread},
};
use crate::{
    findings::Teller,
    svg::{self, PathTree},
    words,
};
use rustc_hash::FxHashMap;
use sample_analysis::{Activity, Functions, Selection};
use sample_profile::{StackId, ThreadId};
use serde::Serialize;
use std::{collections::hash_map::Entry, io};

/// Browsers refuse a string of over 512 MiB, which about twice this many events would fill.
const MAX_EVENTS: usize = 12_000_000;

#[derive(Serialize)]
pub(super) struct Recording {
    pub title: String,
    facts: Vec<String>,
    opening: Vec<String>,
    idle: Vec<String>,
    notices: Vec<String>,
    ns: Times,
    gaps: Vec<Gap>,
    cpus: Vec<u32>,
    images: Vec<String>,
    nodes: Nodes,
    events: Events,
    findings: Vec<Panel>,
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

#[derive(Serialize)]
struct Gap {
    at: u64,
    text: String,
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

/// A running sample, or a wait.
struct Event {
    thread: ThreadId,
    start_ns: u64,
    rounds: u64,
    stack: StackId,
    activity: Activity,
    cpu: Option<u32>,
}

impl Recording {
    pub fn new(selection: &Selection<'_>) -> io::Result<Self> {
        let profile = selection.profile;
        let functions = Functions::new(profile);
        let teller = Teller::new(selection, &functions);
        let mut tables = Tables::new(teller.sites);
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
                events.activity.push(tables.activity(event.activity, event.stack, event.cpu));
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

        tables.add_lines(&teller.findings.programs);
        let idle = teller.idle().into_iter().flat_map(|(count, places)| [vec![count], places]);
        let mut notices = svg::caveats(selection);
        notices.extend(teller.findings.hangs.is_partial.then(|| {
            "too many threads are blocked for a full search: there may be more deadlocks".into()
        }));
        let probe = profile.run.probes.get(usize::from(selection.probe));
        let every_cpu = probe.is_none_or(|probe| probe.every_cpu);
        Ok(Self {
            title: svg::title(selection),
            facts: svg::facts(selection),
            opening: teller.opening(),
            idle: idle.flatten().collect(),
            notices,
            ns: Times {
                start: selection.time_ns.start,
                end: selection.time_ns.end,
                round: profile.run.interval_ns,
                sample: selection.sample_ns,
                achieved: selection.achieved_ns(),
            },
            gaps: Vec::from_iter(profile.gaps.iter().map(|gap| {
                let text = match gap.to_unix_ns.checked_sub(gap.from_unix_ns) {
                    Some(ns) if !gap.is_clock_change => format!("gap of {}", words::duration(ns)),
                    _ => "the clock changed".into(),
                };
                Gap { at: gap.at_ns, text }
            })),
            cpus: if every_cpu { profile.run.cpus.clone() } else { Vec::new() },
            nodes,
            events,
            findings: findings::describe(&teller, &mut tables),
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
