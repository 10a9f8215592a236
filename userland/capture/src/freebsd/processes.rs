//! The processes that records speak of, and the programs that each has run.

use super::{
    files::{Files, path_of},
    lookups::Identity,
    spaces::{Layout, Spaces},
};
use crate::{
    Backing, Event, Jail, JitWriter, Mapping, Process, ProcessKey, boot_time, command_line,
};
use rustc_hash::FxHashMap;
use sample_abi::{
    self as abi, MappingKind, ProcessEvent, ProcessFlags, Record, SectionKind, ThreadFlags,
    until_nul,
};
use std::{
    collections::{BTreeSet, VecDeque},
    ops::RangeInclusive,
    path::Path,
    time::Duration,
};
use zerocopy::FromBytes;

/// A process runs on for a moment after it has left the kernel's list.
const AFTERLIFE_NS: u64 = 1_000_000_000;

pub struct Program {
    pub process: Process,
    pub spaces: Spaces,
    pub open_waits: usize,
    /// Samples before this can be of an earlier program, whose end was lost.
    pub sure_from: u64,
    /// The kernel's number for it, once it has been described.
    number: Option<u32>,
    described: u64,
    /// When its exec or its process's end came.
    ended: Option<u64>,
    announced: bool,
    changed: bool,
}

impl Program {
    fn lasted_until(&self, time: u64) -> bool {
        self.ended.is_none_or(|ended| time < ended)
    }

    /// `gone` is that of its process.
    fn farewell(&self, gone: Option<u64>) -> Event<'static> {
        Event::ProcessGone { key: self.process.key, ended: self.ended.or(gone) }
    }

    /// Tells of the process if it is new or has changed.
    pub fn announce(&mut self, sink: &mut dyn FnMut(Event<'_>)) {
        if !self.announced || self.changed {
            sink(Event::Process(&self.process));
            (self.announced, self.changed) = (true, false);
        }
    }
}

/// Programs, oldest first.
#[derive(Default)]
struct Life {
    programs: Vec<Program>,
    /// When it exited, or was found to have.
    gone: Option<u64>,
    first_described: Option<u64>,
    parent: u32,
}

#[derive(Default)]
pub struct Processes {
    lives: FxHashMap<Identity, Life>,
    /// Each process that has been described, after its parent's pid.
    by_parent: BTreeSet<(u32, Identity)>,
    /// When the last process with each pid was born.
    latest: FxHashMap<u32, u64>,
    /// When each program ended, in order.
    endings: VecDeque<(u64, Identity)>,
    keys: u64,
    /// Whether to keep the arguments of command lines.
    pub with_arguments: bool,
    /// The processes that are sampled only because a target waits for them.
    pub followed: BTreeSet<u32>,
}

pub fn mappings_of<'a>(
    record: &Record<'a>,
) -> Option<impl Iterator<Item = abi::Mapping> + use<'a>> {
    let entries = record.section(SectionKind::MAPPINGS)?.chunks_exact(size_of::<abi::Mapping>());
    Some(entries.filter_map(|bytes| abi::Mapping::read_from_bytes(bytes).ok()))
}

fn new_program(keys: &mut u64, pid: u32, name: &[u8], is_kernel: bool) -> Program {
    *keys += 1;
    let (key, name) = (ProcessKey(*keys), until_nul(name).to_vec());
    let process = Process { key, pid, name, is_kernel, ..Process::default() };
    Program {
        process,
        spaces: Spaces::default(),
        open_waits: 0,
        sure_from: 0,
        number: None,
        described: 0,
        ended: None,
        announced: false,
        changed: false,
    }
}

impl Processes {
    /// Takes in a process record, whose files have been named. Samples before `released` are done.
    pub fn describe(
        &mut self,
        fixed: &abi::Process,
        record: &Record<'_>,
        files: &Files,
        released: u64,
        sink: &mut dyn FnMut(Event<'_>),
    ) {
        let identity = (fixed.pid, fixed.born);
        if fixed.event == ProcessEvent::GONE {
            return self.end_life(identity, fixed.time);
        }
        let inherited = (!self.lives.contains_key(&identity)).then(|| self.forked_from(fixed));
        let life = self.lives.entry(identity).or_default();
        life.first_described.get_or_insert(fixed.time);
        self.by_parent.remove(&(std::mem::replace(&mut life.parent, fixed.parent), identity));
        self.by_parent.insert((fixed.parent, identity));
        self.latest.insert(fixed.pid, fixed.born);
        let mut sure_from = 0;
        if let Some(last) = life.programs.last_mut().filter(|last| last.ended.is_none())
            && last.number.is_some_and(|number| number != fixed.program)
        {
            last.ended = Some(last.described);
            self.endings.push_back((fixed.time, identity));
            sure_from = fixed.time;
        }
        if life.programs.last().is_none_or(|last| last.ended.is_some()) {
            let program = new_program(&mut self.keys, fixed.pid, &fixed.name, false);
            life.programs.push(Program { sure_from, ..program });
        }
        let Some(program) = life.programs.last_mut() else { return };
        (program.number, program.described) = (Some(fixed.program), fixed.time);
        program.process.jit_writers.extend(inherited.into_iter().flatten());
        let root = record.section(SectionKind::PATH).map(path_of);
        update(program, fixed, record, root.as_deref(), files);
        let words = record.section(SectionKind::COMMAND).unwrap_or_default();
        let command = command_line(words, self.with_arguments);
        program.changed |= command.is_some() && command != program.process.command;
        program.process.command = command.or(program.process.command.take());
        program.process.is_followed = self.followed.contains(&fixed.pid);
        if program.announced {
            program.announce(sink);
        }
        if fixed.flags.contains(ProcessFlags::MAPPED) {
            let layout = layout_of(fixed, record, root.as_deref(), files);
            program.spaces.forget_before(released);
            program.spaces.add(fixed.time, fixed.map_version, layout);
        }
        if fixed.event == ProcessEvent::EXEC {
            program.ended = Some(fixed.time);
            self.endings.push_back((fixed.time, identity));
        }
        if fixed.event == ProcessEvent::EXIT {
            // Should its pid be used again before the next sweep, no record will say that it is gone.
            self.endings.push_back((fixed.time, identity));
            life.gone = Some(fixed.time);
        }
    }

    /// The writers of perf maps that a process has from its parent, unless either has run
    /// another program since the fork.
    fn forked_from(&self, fixed: &abi::Process) -> Vec<JitWriter> {
        const MOST_FORKS: usize = 4;
        let parent =
            self.latest.get(&fixed.parent).and_then(|&born| self.current((fixed.parent, born)));
        let is_same = |it: &&Process| {
            fixed.flags.contains(ProcessFlags::FORKED) && it.name == until_nul(&fixed.name)
        };
        parent
            .filter(is_same)
            .into_iter()
            .flat_map(|it| &it.jit_writers)
            .take(MOST_FORKS)
            .cloned()
            .collect()
    }

    fn end_life(&mut self, identity: Identity, time: u64) {
        self.followed.remove(&identity.0);
        if let Some(life) = self.lives.get_mut(&identity) {
            life.gone.get_or_insert(time);
            self.endings.push_back((time, identity));
        }
    }

    /// The program that a thread was running. If none has been described, its name stands in.
    pub fn program_of(&mut self, thread: &abi::Thread) -> &mut Program {
        let identity = (thread.pid, thread.born);
        let life = self.lives.entry(identity).or_default();
        let current = |program: &Program| program.lasted_until(thread.time);
        let index = life.programs.iter().position(current).unwrap_or_else(|| {
            let is_kernel = thread.pid == 0 && thread.flags.contains(ThreadFlags::NO_USER);
            life.programs.push(new_program(&mut self.keys, thread.pid, &thread.name, is_kernel));
            self.endings.push_back((thread.time, identity));
            life.programs.len() - 1
        });
        &mut life.programs[index]
    }

    /// Whether a thread's mappings have not been seen since it was, and a later sweep can still
    /// bring them.
    pub fn awaits_mappings(&self, thread: &abi::Thread) -> bool {
        if thread.flags.contains(ThreadFlags::NO_USER) {
            return false;
        }
        let Some(life) = self.lives.get(&(thread.pid, thread.born)) else { return true };
        let program = life.programs.iter().find(|program| program.lasted_until(thread.time));
        life.gone.is_none()
            && program.is_none_or(|it| {
                it.ended.is_none() && it.spaces.is_behind(thread.time, thread.map_version)
            })
    }

    pub fn wait_ended(&mut self, identity: Identity, key: ProcessKey) {
        let programs =
            self.lives.get_mut(&identity).into_iter().flat_map(|life| &mut life.programs);
        programs
            .filter(|program| program.process.key == key)
            .for_each(|program| program.open_waits -= 1);
    }

    /// Forgets the programs that ended well before `time`.
    pub fn retire(&mut self, time: u64, sink: &mut dyn FnMut(Event<'_>)) {
        let long_ago = |ended: u64| ended.saturating_add(AFTERLIFE_NS) < time;
        while let Some((_, identity)) = self.endings.pop_front_if(|ending| long_ago(ending.0)) {
            let Some(life) = self.lives.get_mut(&identity) else { continue };
            let gone = life.gone;
            let is_over = |program: &Program| match program.ended {
                Some(ended) => long_ago(ended),
                None => (gone.is_some() || program.number.is_none()) && long_ago(program.described),
            };
            for program in life.programs.extract_if(.., |it| is_over(it) && it.open_waits == 0) {
                if program.announced {
                    sink(program.farewell(gone));
                }
            }
            if life.programs.is_empty() {
                self.by_parent.remove(&(life.parent, identity));
                self.lives.remove(&identity);
            } else if gone.is_some() || life.programs.iter().any(is_over) {
                self.endings.push_back((time, identity));
            }
        }
    }

    /// Tells of the processes that exited in the run's last moments.
    pub fn finish(&self, sink: &mut dyn FnMut(Event<'_>)) {
        let all =
            self.lives.values().flat_map(|life| life.programs.iter().map(|it| (it, life.gone)));
        let over = all.filter(|(it, gone)| it.announced && it.ended.or(*gone).is_some());
        let mut over = Vec::from_iter(over);
        over.sort_unstable_by_key(|(it, _)| it.process.key);
        over.into_iter().for_each(|(it, gone)| sink(it.farewell(gone)));
    }

    pub fn current(&self, identity: Identity) -> Option<&Process> {
        Some(&self.lives.get(&identity)?.programs.last()?.process)
    }

    /// The process that has this pid now, if the run has seen it.
    pub fn living(&self, pid: u32) -> Option<&Process> {
        let life =
            self.lives.get(&(pid, *self.latest.get(&pid)?)).filter(|life| life.gone.is_none())?;
        life.programs.last().filter(|it| it.ended.is_none()).map(|it| &it.process)
    }

    /// The children among `pids` that were alive at `time`, by pid. Later records have been taken
    /// in already. `origin_ns` is the uptime when the run began.
    pub fn children(
        &self,
        parent: u32,
        pids: RangeInclusive<u32>,
        time: u64,
        origin_ns: u64,
    ) -> impl Iterator<Item = &Process> {
        let children = (parent, (*pids.start(), 0))..=(parent, (*pids.end(), u64::MAX));
        self.by_parent.range(children).filter_map(move |(_, identity)| {
            let life = self.lives.get(identity)?;
            let was_born = life.first_described.is_some_and(|first| first <= time)
                || identity.1.saturating_mul(1000) <= origin_ns.saturating_add(time);
            let program = life.programs.last().filter(|_| was_born)?;
            (life.gone.is_none() || program.described >= time).then_some(&program.process)
        })
    }
}

fn update(
    program: &mut Program,
    fixed: &abi::Process,
    record: &Record<'_>,
    root: Option<&Path>,
    files: &Files,
) {
    let jail_name =
        String::from_utf8_lossy(record.section(SectionKind::JAIL_NAME).unwrap_or_default());
    let is_kernel = fixed.flags.contains(ProcessFlags::KERNEL);
    let born = boot_time() + Duration::from_micros(fixed.born);
    let own = JitWriter { root: root.map(Path::to_owned), pid: fixed.pid, uid: fixed.uid, born };
    let inherited = program.process.jit_writers.iter().filter(|it| it.pid != fixed.pid).cloned();
    let process = Process {
        pid: fixed.pid,
        parent: fixed.parent,
        name: until_nul(&fixed.name).to_vec(),
        path: files.path(fixed.executable).or(program.process.path.as_deref()).map(Path::to_owned),
        jail: (fixed.jail != 0).then(|| Jail { id: fixed.jail, name: jail_name.into_owned() }),
        is_kernel,
        jit_writers: (!is_kernel).then_some(own).into_iter().chain(inherited).collect(),
        ..program.process.clone()
    };
    program.changed |= process != program.process;
    program.process = process;
}

fn layout_of(
    fixed: &abi::Process,
    record: &Record<'_>,
    root: Option<&Path>,
    files: &Files,
) -> Option<Layout> {
    let mapping = |mut mapping: abi::Mapping| {
        let backing = match mapping.kind {
            MappingKind::FILE => {
                let is_program = mapping.file == fixed.executable;
                let fallback =
                    if is_program { path_of(&fixed.name) } else { "[unnamed file]".into() };
                Backing::File(files.file(mapping.file, fixed.time, root, &fallback))
            }
            MappingKind::SIGNAL_TRAMPOLINE => Backing::SignalTrampoline,
            MappingKind::VDSO => files.vdso(std::mem::take(&mut mapping.offset)),
            _ => Backing::Anonymous,
        };
        (
            Mapping { range: mapping.start..mapping.end, offset: mapping.offset, backing },
            mapping.object,
        )
    };
    Some(Layout::new(mappings_of(record)?.map(mapping)))
}
