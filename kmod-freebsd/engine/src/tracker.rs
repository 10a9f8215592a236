//! Describes each sampled process when it is new, when its mappings change, and as it goes.

use crate::{
    Busy, Kernel, Limits, Mappings, ProcessMark, ProcessView, Run,
    files::Files,
    schedule::scatter,
    table::Table,
    user_memory::UserMemory,
    writer::{Writer, put, put_at, section_room, write_plain},
};
use core::{mem::replace, sync::atomic::Ordering::Relaxed};
use sample_abi::{
    Mapping, PATH_BYTES, Process, ProcessEvent, ProcessFlags, ReadProcess, RecordKind, SectionKind,
};
use zerocopy::FromZeros;

/// The most executable mappings of one process. The rest are left out.
const MAX_MAPPINGS: u64 = 16_384;
/// Any mmap changes a map's version, and a JVM's or a database's takes long to go through. So after
/// a look, a map is left alone for this long for each entry beyond a few, and for 0.26 s at most.
const REST_FOR_AN_ENTRY_NS: u64 = 4_000;
const FEW_ENTRIES: u64 = 512;

#[derive(Clone, Copy)]
struct Tracked<Handle> {
    process: Option<Handle>,
    born: u64,
    /// The mark that it had when it was last described in full.
    described: Option<ProcessMark>,
    /// Whether it has been seen with another mark since.
    is_stale: bool,
    /// 0 until it is first described, and again after an exec.
    program: u32,
    /// Of the mappings that were last written: a digest, and a number that no others have.
    digest: u64,
    layout: u32,
    /// A change of its map is not looked into before this, by the kernel's clock.
    rests_until: u64,
}

impl<Handle> Default for Tracked<Handle> {
    fn default() -> Self {
        Self {
            process: None,
            born: 0,
            described: None,
            is_stale: true,
            program: 0,
            digest: 0,
            layout: 0,
            rests_until: 0,
        }
    }
}

/// What a run knows of processes and their files. The sweep and the kernel's exit and exec
/// handlers share it under a lock.
pub struct Tracker<K: Kernel> {
    processes: Table<Tracked<K::Process>, K::Heap>,
    files: Files<K>,
    programs: u32,
    layouts: u32,
    pass: u32,
    seen: usize,
}

impl<K: Kernel> Tracker<K> {
    /// A tracker that knows of no process.
    pub fn new(limits: &Limits) -> Option<Self> {
        let processes = Table::new(limits.max_threads as usize)?;
        Some(Self { processes, files: Files::new()?, programs: 0, layouts: 0, pass: 0, seen: 0 })
    }

    /// The file with this number, if it is still held.
    pub fn file(&self, number: u64) -> Option<K::File> {
        self.files.get(number)
    }

    /// The number by which a file can be named later.
    pub(crate) fn number(&mut self, kernel: &K, file: K::File) -> u64 {
        self.files.number(kernel, Some(file))
    }

    /// Reads the memory of a process that has been described, if those pages are in RAM.
    pub fn read_process(&mut self, kernel: &K, read: &mut ReadProcess) -> Option<()> {
        let index = self.processes.find(read.pid)?;
        let view = kernel.any_thread(self.processes.at(index)?.value.process?, read.pid)?;
        (view.record.born == read.born).then_some(())?;
        UserMemory::of(kernel, &view).fill(read.address, read.data.get_mut(..read.bytes as usize)?)
    }

    /// Lets go of every file. This must be done before the tracker is dropped.
    pub fn release_files(&mut self, kernel: &K) {
        self.files.release_all(kernel);
    }

    /// Describes the calling process, which is about to drop its program.
    pub fn leaving(
        &mut self,
        kernel: &K,
        run: &Run<K::Heap>,
        (process, pid): (K::Process, u32),
        survey: &K::MapSurvey,
        event: ProcessEvent,
    ) {
        if run.is_finished() {
            return;
        }
        let index = self.processes.find_or_add(pid);
        let entry = index.and_then(|index| self.processes.at(index));
        if let Some(entry) = entry {
            entry.value.process = Some(process);
            // It can be newer than the pass's copy of the list.
            self.seen += usize::from(replace(&mut entry.seen, self.pass) != self.pass);
        }
        if index.and_then(|index| self.describe(kernel, run, index, survey, event)).is_none() {
            run.events_dropped.fetch_add(1, Relaxed);
        }
        run.described.forget(pid);
        let entry = index.and_then(|index| self.processes.at(index));
        if let Some(entry) = entry.filter(|_| event == ProcessEvent::EXEC) {
            entry.value =
                Tracked { process: Some(process), born: entry.value.born, ..Tracked::default() };
        }
    }

    pub(crate) fn begin_pass(&mut self) {
        self.pass = self.pass.wrapping_add(1).max(1);
        self.seen = 0;
    }

    /// Notes a process whose lock was busy. Gives whether it has been seen before.
    pub(crate) fn saw_busy(&mut self, pid: u32) -> bool {
        let Some(entry) = self.processes.find(pid).and_then(|index| self.processes.at(index))
        else {
            return false;
        };
        self.seen += usize::from(replace(&mut entry.seen, self.pass) != self.pass);
        true
    }

    /// Notes a process that has the mark that it was last seen with.
    #[inline]
    pub(crate) fn saw_quiet(&mut self, pid: u32, now: u64) {
        let Some(index) = self.processes.find(pid) else { return };
        let Some(entry) = self.processes.at(index) else { return };
        self.seen += usize::from(replace(&mut entry.seen, self.pass) != self.pass);
        if entry.value.is_stale && now >= entry.value.rests_until {
            self.processes.enqueue(index);
        }
    }

    #[inline]
    pub(crate) fn saw(&mut self, pid: u32, process: K::Process, mark: &ProcessMark, now: u64) {
        let Some(index) = self.processes.find_or_add(pid) else { return };
        let Some(entry) = self.processes.at(index) else { return };
        self.seen += usize::from(replace(&mut entry.seen, self.pass) != self.pass);
        let is_due = |old: &ProcessMark| {
            now >= entry.value.rests_until
                || (old.born, old.space, old.jail) != (mark.born, mark.space, mark.jail)
        };
        entry.value.is_stale = entry.value.described.as_ref() != Some(mark);
        if entry.value.is_stale && entry.value.described.as_ref().is_none_or(is_due) {
            entry.value.process = Some(process);
            self.processes.enqueue(index);
        }
    }

    /// Takes one of the processes that changed: its index, handle and id.
    pub(crate) fn next_changed(&mut self) -> Option<(usize, K::Process, u32)> {
        let index = self.processes.dequeue()?;
        self.processes.at(index).and_then(|entry| Some((index, entry.value.process?, entry.id)))
    }

    /// After a pass over the whole list, tells of the processes that are gone.
    pub(crate) fn end_pass(&mut self, kernel: &K, run: &Run<K::Heap>) {
        if self.seen < self.processes.len() {
            let (pass, time) = (self.pass, run.time(kernel.now()));
            self.processes.retain(|entry| {
                let Tracked { born, program, .. } = entry.value;
                let event = ProcessEvent::GONE;
                let gone = || Process {
                    time,
                    born,
                    pid: entry.id,
                    program,
                    event,
                    ..Process::new_zeroed()
                };
                entry.seen == pass || !write_plain(&run.events, RecordKind::PROCESS, &gone())
            });
        }
    }

    /// One that cannot be described now is found changed again in the next pass.
    pub(crate) fn describe(
        &mut self,
        kernel: &K,
        run: &Run<K::Heap>,
        index: usize,
        survey: &K::MapSurvey,
        event: ProcessEvent,
    ) -> Option<()> {
        let Self { processes, files, programs, layouts, .. } = self;
        let entry = processes.at(index)?;
        let process = entry.value.process?;
        entry.value = kernel.with_process(process, entry.id, survey, |view, mappings| {
            let mut tracked = entry.value;
            if tracked.born != view.record.born || tracked.program == 0 {
                *programs = programs.wrapping_add(1).max(1);
                let (born, program) = (view.record.born, *programs);
                tracked = Tracked { process: Some(process), born, program, ..Tracked::default() };
            } else if mappings.is_none() && view.mark.space != 0 && event == ProcessEvent::SEEN {
                // Its map is locked, and there is nothing new to tell until that ends.
                return Some(tracked);
            }
            Description { kernel, run, files, layouts, view }.write(tracked, mappings, event)
        })??;
        Some(())
    }
}

struct Description<'a, K: Kernel> {
    kernel: &'a K,
    run: &'a Run<K::Heap>,
    files: &'a mut Files<K>,
    layouts: &'a mut u32,
    view: &'a ProcessView<K::File>,
}

impl<K: Kernel> Description<'_, K> {
    /// Gives what is known of the process once the record is written.
    fn write(
        mut self,
        mut tracked: Tracked<K::Process>,
        mappings: Option<&mut dyn Mappings<K::File>>,
        event: ProcessEvent,
    ) -> Option<Tracked<K::Process>> {
        let Self { kernel, run, view, .. } = self;
        let fits = run.events.capacity() / 4 / size_of::<Mapping>() as u64;
        let most = view.map_entries.min(MAX_MAPPINGS).min(fits) as usize;
        let room = section_room(most * size_of::<Mapping>()) + 3 * section_room(PATH_BYTES);
        let mut record = Writer::new(&run.events, room)?;
        let mut mapped = false;
        if let Some(mappings) = mappings {
            record.section(SectionKind::MAPPINGS, |out| {
                let Ok((bytes, digest)) = self.copy_mappings(mappings, most, out) else { return 0 };
                mapped = true;
                if replace(&mut tracked.digest, digest) == digest {
                    return 0;
                }
                *self.layouts = self.layouts.saturating_add(1);
                tracked.layout = *self.layouts;
                bytes
            });
        }
        record.text(SectionKind::JAIL_NAME, &view.jail_name);
        record.text(SectionKind::PATH, &view.jail_root);
        let command = view.command.get(..view.command_bytes as usize).unwrap_or_default();
        record.section(SectionKind::COMMAND, |out| put(out, command));
        let now = kernel.now();
        tracked.rests_until =
            now + view.map_entries.saturating_sub(FEW_ENTRIES).min(1 << 16) * REST_FOR_AN_ENTRY_NS;
        let mut process = Process {
            time: run.time(now),
            executable: self.files.number(kernel, view.executable),
            program: tracked.program,
            event,
            ..view.record
        };
        process.flags.set(ProcessFlags::MAPPED, mapped);
        record.commit(RecordKind::PROCESS, &process);
        if mapped && tracked.layout != u32::MAX {
            run.described.note(process.pid, process.map_version, tracked.layout);
        }
        tracked.described = (mapped || view.mark.space == 0).then_some(view.mark);
        tracked.is_stale = tracked.described.is_none();
        Some(tracked)
    }

    /// Gives their size and a digest of them.
    fn copy_mappings(
        &mut self,
        mappings: &mut dyn Mappings<K::File>,
        most: usize,
        out: &mut [u8],
    ) -> Result<(usize, u64), Busy> {
        let (mut bytes, mut digest) = (0, 1);
        for _ in 0..most {
            let Some((mut mapping, file)) = mappings.next()? else { break };
            mapping.file = self.files.number(self.kernel, file);
            bytes += put_at(out, bytes, &mapping);
            for word in [mapping.start, mapping.end, mapping.offset, mapping.file] {
                digest = scatter(digest ^ word);
            }
        }
        Ok((bytes, digest))
    }
}
