//! Frames, processes, threads and their stacks in the JSON report.

use super::{Lazy, hex, jail};
use crate::words::printable;
use sample_analysis::{Activity, Age, Entry, Functions, Selection, by_thread, total};
use sample_profile::{FrameId, Function, Id, Owner, Process, ThreadId, Wait};
use serde::Serialize;
use serde_json::{Value, json};

/// The frames that the selection uses, numbered from 0.
pub(super) struct Frames<'a> {
    selection: &'a Selection<'a>,
    functions: &'a Functions<'a>,
    used: Vec<FrameId>,
    /// Each used frame's place in `used`, by its id.
    places: Vec<Option<u32>>,
}

/// An object with the fields of `head`, then those of `rest`.
#[derive(Serialize)]
struct Joined<T> {
    #[serde(flatten)]
    head: Value,
    #[serde(flatten)]
    rest: T,
}

#[derive(Serialize)]
struct Threads<T> {
    threads: T,
}

#[derive(Serialize)]
struct Stacks<T> {
    stacks: T,
}

#[derive(Serialize)]
struct Stack {
    count: u64,
    state: &'static str,
    mode: Option<&'static str>,
    truncated: Option<&'static str>,
    kernel_truncated: bool,
    wait: Option<Value>,
    frames: Vec<u32>,
}

impl<'a> Frames<'a> {
    pub fn new(selection: &'a Selection<'a>, functions: &'a Functions<'a>) -> Self {
        let profile = selection.profile;
        let (mut used, mut places) = (Vec::new(), vec![None; profile.frames.len()]);
        for frame in selection.entries.iter().flat_map(|entry| profile.frames_of(entry.stack)) {
            places[frame.index()].get_or_insert_with(|| {
                used.push(frame);
                used.len() as u32 - 1
            });
        }
        Self { selection, functions, used, places }
    }

    pub fn describe(&self) -> impl Iterator<Item = Value> {
        let profile = self.selection.profile;
        let name = |name| printable(&profile.names[name]);
        self.used.iter().map(move |&frame| {
            let (frame, location) = (profile.frames[frame], profile.location_of(frame));
            let (symbol, symbol_offset) = match location.function {
                Function::Named { name: symbol, offset } => (Some(name(symbol)), Some(offset)),
                Function::Unnamed { start } => (None, Some(location.offset.saturating_sub(start))),
                Function::Unknown => (None, None),
            };
            let source = location.source.iter().map(|source| {
                json!({
                    "function": source.function.map(name),
                    "file": source.file.map(name),
                    "line": (source.line > 0).then_some(source.line),
                })
            });
            json!({
                "address": hex(frame.address),
                "image": location.image.map(|image| printable(&profile.images[image].path)),
                "offset": location.image.map(|_| location.offset),
                "kernel": location.is_kernel,
                "return_address": location.is_return,
                "signal_frame": location.is_signal_frame,
                "function": self.functions[self.functions.at(frame.location)[0]].name,
                "symbol": symbol,
                "symbol_offset": symbol_offset,
                "source": Vec::from_iter(source),
            })
        })
    }

    pub fn process(&'a self, process: &Process, entries: &'a [Entry]) -> impl Serialize + use<'a> {
        let mappings = process.mappings.iter().map(|mapping| {
            let image = &self.selection.profile.images[mapping.image];
            json!({
                "start": hex(mapping.start),
                "end": hex(mapping.end),
                "offset": mapping.offset,
                "path": printable(&image.path),
                "build_id": (!image.build_id.is_empty()).then(|| crate::words::hex(&image.build_id)),
            })
        });
        let head = json!({
            "pid": process.pid,
            "parent": process.parent,
            "name": printable(&process.name),
            "path": process.path.as_deref().map(printable),
            "command": process.command.as_deref().map(printable),
            "jail": jail(process.jail.as_ref()),
            "kernel": process.is_kernel,
            "start_ns": process.start_ns,
            "end_ns": process.end_ns,
            "count": total(entries),
            "mappings": Vec::from_iter(mappings),
        });
        let threads =
            Lazy(move || by_thread(entries).map(|(id, entries)| self.thread(id, entries)));
        Joined { head, rest: Threads { threads } }
    }

    fn thread(&'a self, id: ThreadId, entries: &'a [Entry]) -> impl Serialize + use<'a> {
        let (thread, times) = (&self.selection.profile.threads[id], self.selection.times(entries));
        let count = |is_wanted: fn(&str) -> bool| {
            total(
                entries.iter().filter(|entry| is_wanted(self.selection.state_name(entry.activity))),
            )
        };
        let head = json!({
            "tid": thread.tid,
            "name": printable(&thread.name),
            "count": total(entries),
            "running": count(|state| state == "running"),
            "runnable": count(|state| state == "runnable"),
            "waiting": count(|state| state != "running" && state != "runnable"),
            "running_ns": times.running,
            "runnable_ns": times.runnable,
            "waiting_ns": times.waiting,
        });
        let stacks = Lazy(move || entries.iter().map(|entry| self.stack(entry)));
        Joined { head, rest: Stacks { stacks } }
    }

    fn stack(&self, entry: &Entry) -> Stack {
        let profile = self.selection.profile;
        let frames = profile.frames_of(entry.stack).filter_map(|frame| self.places[frame.index()]);
        let mut frames = Vec::from_iter(frames);
        frames.reverse();
        let (mode, wait) = match entry.activity {
            Activity::Running(mode) => (Some(mode.name()), None),
            Activity::Waiting(id) => (None, Some(wait(&profile.waits[id], entry.age))),
        };
        Stack {
            count: entry.count,
            state: self.selection.state_name(entry.activity),
            mode,
            truncated: profile.stacks[entry.stack].truncation.map(|reason| reason.name()),
            kernel_truncated: profile.stacks[entry.stack].kernel_truncated,
            wait,
            frames,
        }
    }
}

pub(super) fn wait(wait: &Wait, age: Age) -> Value {
    let owner =
        |owner: &Owner| json!({"pid": owner.pid, "tid": owner.tid, "name": printable(&owner.name)});
    let descriptor = |one: &sample_profile::Descriptor| {
        let [name, remote] =
            [&one.name, &one.remote].map(|it| (!it.is_empty()).then(|| printable(it)));
        json!({
            "kind": one.kind.name(),
            "name": name,
            "remote": remote,
            "role": one.role.map(|role| role.name()),
            "for_writing": one.for_writing,
            "peers": Vec::from_iter(one.peers.iter().map(owner)),
        })
    };
    json!({
        "message": printable(&wait.message),
        "channel": (wait.channel != 0).then(|| hex(wait.channel)),
        "interruptible": wait.interruptible,
        "syscall": wait.syscall.as_deref().map(printable),
        "mount": wait.mount.as_deref().map(printable),
        "pool": wait.pool.as_deref().map(printable),
        "device": wait.device.as_deref().map(printable),
        "lock_name": wait.lock_name.as_deref().map(printable),
        "descriptors": Vec::from_iter(wait.descriptors.iter().map(descriptor)),
        "more_descriptors": wait.more_descriptors,
        "age_ns": age.ns,
        "age_is_exact": age.is_exact,
        "blocker": wait.blocker.as_ref().map(|blocker| json!({
            "resource": blocker.resource.name(),
            "address": (blocker.address != 0).then(|| hex(blocker.address)),
            "owners": Vec::from_iter(blocker.owners.iter().map(owner)),
        })),
    })
}
