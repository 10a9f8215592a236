//! The page's lists of names, processes, threads and activities.

use crate::{phrases, words};
use rustc_hash::FxHashMap;
use sample_analysis::{Activity, FunctionId, Load, Site, Sites, is_for_lock, is_uninterruptible};
use sample_profile::{CpuMode, ProcessId, StackId, ThreadId, WaitId, WaitState};
use serde::Serialize;
use std::collections::BTreeMap;

/// The name of the tree's root.
pub(super) const ALL: u32 = 0;

#[derive(Default, Serialize)]
pub(super) struct Names {
    pub text: Vec<String>,
    space: Vec<&'static str>,
    /// 0 is no image.
    image: Vec<usize>,
    /// The hottest file and line, of the functions that have one.
    line: BTreeMap<u32, String>,
}

#[derive(Serialize)]
pub(super) struct Process {
    pid: u32,
    name: String,
    jail: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Thread {
    tid: u32,
    name: String,
    process: usize,
    first_event: usize,
    end_event: usize,
}

#[derive(Serialize)]
pub(super) struct Doing {
    state: &'static str,
    text: String,
    cpu: Option<u32>,
}

/// Numbers names, threads and activities as they are first used, so that the page holds nothing
/// of the processes that a filter left out.
pub(super) struct Tables<'p> {
    pub sites: Sites<'p>,
    pub names: Names,
    function_names: Vec<Option<u32>>,
    process_names: FxHashMap<String, u32>,
    pub images: Vec<String>,
    image_numbers: FxHashMap<sample_profile::ImageId, usize>,
    pub processes: Vec<Process>,
    process_numbers: FxHashMap<ProcessId, usize>,
    pub threads: Vec<Thread>,
    thread_numbers: FxHashMap<ThreadId, usize>,
    pub activities: Vec<Doing>,
    activity_numbers: FxHashMap<(Activity, &'static str, Option<u32>), usize>,
    wait_states: FxHashMap<(WaitId, StackId), &'static str>,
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
    pub fn new(sites: Sites<'p>) -> Self {
        let mut names = Names::default();
        names.add("all", "other", 0);
        Self {
            sites,
            function_names: vec![None; sites.functions.rows().len()],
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
            wait_states: FxHashMap::default(),
        }
    }

    /// The names of a stack's functions, root first.
    pub fn stack(&mut self, stack: StackId) -> Vec<u32> {
        let mut path = Vec::new();
        self.sites.functions.of_stack(stack, &mut path);
        path.into_iter().map(|function| self.function(function)).collect()
    }

    fn function(&mut self, id: FunctionId) -> u32 {
        *self.function_names[id.index()].get_or_insert_with(|| {
            let function = &self.sites.functions[id];
            let image = function.image.map_or(0, |image| {
                *self.image_numbers.entry(image).or_insert_with(|| {
                    self.images
                        .push(words::printable(&self.sites.profile.images[image].path).into());
                    self.images.len() - 1
                })
            });
            let space = match function.is_kernel {
                _ if id.is_marker() => "other",
                true => "kernel",
                false => "user",
            };
            self.names.add(&function.name, space, image)
        })
    }

    /// Adds a thread, and returns the name of its process.
    pub fn add_thread(&mut self, id: ThreadId, events: std::ops::Range<usize>) -> u32 {
        let (thread, process) =
            (&self.sites.profile.threads[id], self.sites.profile.process_of(id));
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

    pub fn thread_number(&self, thread: ThreadId) -> Option<usize> {
        self.thread_numbers.get(&thread).copied()
    }

    pub fn activity(&mut self, activity: Activity, stack: StackId, cpu: Option<u32>) -> usize {
        let (state, next) = (self.state(activity, stack), self.activities.len());
        let number = *self.activity_numbers.entry((activity, state, cpu)).or_insert(next);
        if number == next {
            let mut text = phrases::activity(self.sites.profile, activity).join("; ");
            text.extend(cpu.map(|cpu| format!(" on CPU {cpu}")));
            self.activities.push(Doing { state, text, cpu });
        }
        number
    }

    /// The activity of a wait that some thread of the page has.
    pub fn wait_number(&self, wait: WaitId) -> Option<usize> {
        let states = ["blocked", "uninterruptible", "sleeping", "runnable", "stopped", "idle"];
        let number = |state| self.activity_numbers.get(&(Activity::Waiting(wait), state, None));
        states.into_iter().find_map(number).copied()
    }

    /// The colour of an activity in the timeline.
    pub fn state(&mut self, activity: Activity, stack: StackId) -> &'static str {
        let id = match activity {
            Activity::Running(CpuMode::User) => return "user",
            Activity::Running(CpuMode::Interrupt) => return "interrupt",
            Activity::Running(CpuMode::Idle) => return "idle",
            Activity::Running(_) => return "system",
            Activity::Waiting(id) => id,
        };
        let (sites, wait) = (&self.sites, &self.sites.profile.waits[id]);
        self.wait_states.entry((id, stack)).or_insert_with(|| match wait.state {
            WaitState::Runnable => "runnable",
            WaitState::Stopped => "stopped",
            WaitState::Idle => "idle",
            _ if is_for_lock(sites, stack, wait) => "blocked",
            _ if is_uninterruptible(wait) => "uninterruptible",
            _ => "sleeping",
        })
    }

    /// Gives each function that was seen on a CPU the line that was in the most stacks.
    pub fn add_lines(&mut self, running: &[Load]) {
        let sites = self.sites;
        if sites.profile.locations.rows().iter().all(|location| location.source.is_empty()) {
            return;
        }
        let mut times = FxHashMap::<Site, u64>::default();
        for part in running.iter().flat_map(|load| &load.parts) {
            for site in sites.all(part.stack).filter(|site| site.line.is_some()) {
                let ns = times.entry(site).or_default();
                *ns = ns.saturating_add(part.ns);
            }
        }
        let mut times = Vec::from_iter(times);
        times.sort_unstable_by_key(|&(site, ns)| (ns, site));
        for (site, _) in times {
            let name = self.function(site.function);
            self.names.line.extend(phrases::line(&sites, site).map(|line| (name, line)));
        }
    }
}
