//! The births, switches and deaths of threads and processes.

use super::{Booking, Program, Scope, Thread, Ticks, Tracker, Whereabouts};
use crate::{
    JitWriter, ProcessKey,
    linux::{
        inspect::{Job, Survey},
        outbox::Output,
        procfs::{CodeMapping, Origin, Task},
    },
};
use std::sync::Arc;

const UNSURE: Whereabouts = Whereabouts::Unsure { runnable: None };

impl Tracker {
    /// Takes in threads that exist already, and has all processes surveyed.
    pub fn adopt(&mut self, tasks: &[Task]) {
        self.adopt_threads(tasks);
        for pid in Vec::from_iter(self.programs.keys().copied()) {
            self.survey(pid);
        }
    }

    pub(super) fn adopt_threads(&mut self, tasks: &[Task]) {
        for &Task { pid, tid } in tasks {
            if pid != self.settings.own_pid && !self.threads.contains_key(&tid) {
                if !self.programs.contains_key(&pid) {
                    let key = ProcessKey(self.next_serial());
                    self.programs.insert(pid, Program::new(key, pid, 0));
                }
                self.add_thread(pid, tid, Arc::default(), UNSURE);
                self.jobs.push_back(Job::Name { task: Task { pid, tid } });
            }
        }
    }

    /// The targets, or the processes that are followed.
    pub fn pids(&self, are_followed: bool) -> Vec<u32> {
        let processes = self.programs.values().map(|program| &program.process);
        processes.filter(|it| it.is_followed == are_followed).map(|it| it.pid).collect()
    }

    /// Whether records were lost, so that [`Self::adopt`] must be told of all threads again.
    pub fn take_need_of_roster(&mut self) -> Option<Scope> {
        std::mem::take(&mut self.needs_roster).then_some(self.settings.scope)
    }

    pub(super) fn survey(&mut self, pid: u32) {
        let program = &self.programs[&pid];
        let (key, whole) = (program.process.key, !program.maps_known);
        self.jobs.push_back(Job::Survey { pid, key, whole });
    }

    pub(super) fn surveyed(&mut self, survey: Survey) {
        let pid = survey.pid;
        let same = |program: &&mut Program| Some(program.process.key) == survey.key;
        if let Some(program) = self.programs.get_mut(&pid).filter(same) {
            program.take_survey(survey);
            if program.announced {
                self.announce(pid);
            }
            self.fetch_narrow_vdso(pid);
            self.fetch_generated_code(pid);
        }
    }

    fn fetch_generated_code(&mut self, pid: u32) {
        let Some(program) = self.programs.get_mut(&pid) else { return };
        let (key, wanted) = (program.process.key, program.generated.take_wanted());
        self.jobs.extend(wanted.into_iter().map(|range| Job::Code { pid, key, range }));
        if program.generated.is_news() {
            self.jobs.push_back(Job::JitWriters { pid, key });
        }
    }

    pub(super) fn jit_writers(&mut self, pid: u32, key: ProcessKey, writers: Vec<JitWriter>) {
        let program = self.programs.get_mut(&pid).filter(|it| it.process.key == key);
        if let Some(program) = program.filter(|_| !writers.is_empty()) {
            program.up_to_date &= program.process.jit_writers == writers;
            program.process.jit_writers = writers;
            if program.announced {
                self.announce(pid);
            }
        }
    }

    fn fetch_narrow_vdso(&mut self, pid: u32) {
        if let (None, Some(range)) = (&self.vdsos.narrow, self.programs[&pid].narrow_vdso()) {
            self.jobs.push_front(Job::NarrowVdso { pid, range });
        }
    }

    pub(super) fn fork(&mut self, pid: u32, tid: u32, parent_pid: u32, parent_tid: u32) {
        match self.threads.get(&tid) {
            // It was adopted already, or two events reported it.
            Some(known) if known.pid == pid => return,
            Some(_) => self.remove_thread(tid),
            None => {}
        }
        if !self.programs.contains_key(&pid) {
            let key = ProcessKey(self.next_serial());
            let is_stranger = pid == self.settings.own_pid || pid == 0;
            let program = match (self.settings.scope, self.programs.get(&parent_pid)) {
                (_, Some(parent)) if parent.shares_events => parent.forked(key, pid),
                (_, Some(parent)) if parent.process.is_followed => return,
                (Scope::Given, _) => return,
                (_, Some(parent)) => parent.forked(key, pid),
                (Scope::System { .. }, None) if !is_stranger => Program::new(key, pid, parent_pid),
                (_, None) => return,
            };
            let needs_survey = !program.maps_known || program.is_contained();
            self.programs.insert(pid, program);
            if needs_survey {
                self.survey(pid);
            }
            self.fetch_generated_code(pid);
        }
        let name = self.threads.get(&parent_tid).map(|parent| parent.name.clone());
        let unborn = Whereabouts::Off { since: self.now, preempted: true };
        self.add_thread(pid, tid, name.unwrap_or_default(), unborn);
    }

    pub(super) fn exec(&mut self, pid: u32, cpu: u32, name: &[u8]) {
        let key = ProcessKey(self.next_serial());
        let program = match (self.programs.get(&pid), self.settings.scope) {
            (Some(old), _) => old.replaced(key, name),
            (None, Scope::Command(command)) if command == pid => {
                self.settings.scope = Scope::Descendants;
                Program::new(key, pid, self.settings.own_pid).replaced(key, name)
            }
            (None, _) => return,
        };
        // The thread that calls exec takes the process's id, and its old id has no exit record.
        let only_main = self.programs.get(&pid).is_some_and(|old| old.threads == 1);
        let old_threads = if only_main && self.threads.contains_key(&pid) {
            vec![pid]
        } else {
            self.threads.iter().filter(|(_, old)| old.pid == pid).map(|(&tid, _)| tid).collect()
        };
        old_threads.into_iter().for_each(|tid| self.remove_thread(tid));
        self.programs.insert(pid, program);
        self.add_thread(pid, pid, name.into(), Whereabouts::OnCpu { cpu, since: self.now });
        self.occupy(cpu, Some(pid));
        self.survey(pid);
    }

    pub(super) fn rename(&mut self, pid: u32, tid: u32, name: Vec<u8>) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        thread.name = name.as_slice().into();
        if pid == tid {
            let program = self.program_of(tid);
            program.up_to_date &= program.process.name == name;
            program.process.name = name;
        }
    }

    /// Gives an adopted thread its name, unless a record has given it a newer one.
    pub(super) fn named(&mut self, tid: u32, name: &[u8]) {
        if let Some(thread) = self.threads.get_mut(&tid).filter(|thread| thread.name.is_empty()) {
            thread.name = name.into();
        }
    }

    pub(super) fn map(&mut self, pid: u32, mapping: CodeMapping, time: u64) {
        let Some(program) = self.programs.get_mut(&pid) else { return };
        let is_vdso = mapping.origin == Origin::Vdso;
        program.map(mapping, time);
        self.fetch_generated_code(pid);
        if is_vdso {
            self.fetch_narrow_vdso(pid);
        }
    }

    pub(super) fn exit(&mut self, tid: u32, cpu: u32) {
        if self.threads.contains_key(&tid) {
            self.seen_on_cpu(tid, cpu);
            self.occupy(cpu, None);
            self.remove_thread(tid);
        }
    }

    pub(super) fn switch_in(&mut self, tid: u32, cpu: u32) {
        if self.threads.contains_key(&tid) {
            self.end_wait(tid);
            let thread = self.move_thread(tid, Whereabouts::OnCpu { cpu, since: self.now });
            (thread.saved, thread.copy) = (None, None);
        }
        self.occupy(cpu, Some(tid));
    }

    pub(super) fn switch_out(&mut self, tid: u32, cpu: u32, preempted: bool) {
        self.copies.switches += 1;
        // A thread that two events watch has each of its switches reported twice.
        let is_off = |thread: &Thread| matches!(thread.whereabouts, Whereabouts::Off { .. });
        if self.threads.get(&tid).is_some_and(|thread| !is_off(thread)) {
            self.seen_on_cpu(tid, cpu);
            self.move_thread(tid, Whereabouts::Off { since: self.now, preempted });
            self.settle(tid, cpu);
        }
        self.occupy(cpu, None);
    }

    /// Notes that a thread is running, if no record has told so.
    pub(super) fn seen_on_cpu(&mut self, tid: u32, cpu: u32) {
        match self.threads[&tid].whereabouts {
            Whereabouts::OnCpu { .. } => return,
            Whereabouts::Off { .. } => self.end_wait(tid),
            Whereabouts::Unsure { .. } => {
                // Had it been off its CPU, its return would have been reported.
                let rounds = self.cancel_pending(tid);
                self.end_wait(tid);
                self.owe_ticks(tid, cpu, rounds);
            }
        }
        self.move_thread(tid, Whereabouts::OnCpu { cpu, since: self.now });
        self.occupy(cpu, Some(tid));
    }

    /// Ends all waits and takes nothing for granted, as when records have been lost.
    pub(super) fn forget_whereabouts(&mut self) {
        for tid in self.threads.keys().copied().collect::<Vec<_>>() {
            self.end_wait(tid);
            self.write_off_ticks(tid);
            let thread = self.move_thread(tid, UNSURE);
            (thread.saved, thread.copy) = (None, None);
        }
    }

    pub(super) fn move_thread(&mut self, tid: u32, whereabouts: Whereabouts) -> &mut Thread {
        if self.settings.running_only {
            self.active.insert(tid);
        }
        let (stamp, now) = (self.next_serial(), self.now);
        let thread = self.thread(tid);
        thread.ticks.moved(thread.whereabouts, whereabouts, now);
        (thread.whereabouts, thread.stamp) = (whereabouts, stamp);
        thread
    }

    pub(super) fn thread(&mut self, tid: u32) -> &mut Thread {
        self.threads.get_mut(&tid).expect("callers check that the thread is tracked")
    }

    fn add_thread(&mut self, pid: u32, tid: u32, name: Arc<[u8]>, whereabouts: Whereabouts) {
        let (stamp, booking, ticks) = (self.next_serial(), Booking::None, Ticks::default());
        let thread =
            Thread { pid, name, whereabouts, stamp, saved: None, copy: None, booking, ticks };
        self.threads.insert(tid, thread);
        self.wakes.has_new_threads = true;
        self.active.insert(tid);
        self.program_of(tid).threads += 1;
    }

    pub(super) fn remove_thread(&mut self, tid: u32) {
        self.end_wait(tid);
        self.write_off_ticks(tid);
        self.count_leftover(tid);
        let program = self.program_of(tid);
        program.threads -= 1;
        let (pid, key, announced) = (program.process.pid, program.process.key, program.announced);
        if program.threads == 0 {
            self.programs.remove(&pid);
            if announced {
                self.outbox.push(Output::ProcessGone(key));
            }
        }
        self.threads.remove(&tid);
        self.active.remove(&tid);
    }
}
