//! Which processes the target waits for, and so are worth sampling too.

use super::{Program, Tracker};
use crate::{
    ProcessKey, Resource, Role, Wait,
    linux::{outbox::Output, procfs::Task},
};
use rustc_hash::FxHashSet;

/// The most processes that are followed at once, besides their children.
const MOST_FOLLOWED: usize = 64;
/// Past this many that could not be followed, each may be tried again.
const MOST_DEAD_ENDS: usize = 4096;

/// A process to follow. One that is waited for as a child does its work through its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lead {
    pub pid: u32,
    pub with_children: bool,
}

#[derive(Default)]
pub struct Leads {
    new: Vec<Lead>,
    /// Those that are being attached to, or are followed.
    taken: FxHashSet<u32>,
    dead_ends: FxHashSet<u32>,
}

impl Tracker {
    /// Follows those who can end a wait. `is_new` is whether it began during the run.
    pub(super) fn follow_owners(&mut self, wait: &Wait, is_new: bool) {
        if let Some(blocker) = &wait.blocker {
            let with_children = blocker.resource == Resource::Child;
            blocker.owners.iter().for_each(|owner| self.follow(owner.pid, with_children));
        }
        // A server that has not woken has only idle clients.
        let members =
            wait.descriptors.iter().filter(|it| is_new || it.role != Some(Role::Accepted));
        members.flat_map(|it| &it.peers).for_each(|peer| self.follow(peer.pid, false));
    }

    pub(super) fn follow(&mut self, pid: u32, with_children: bool) {
        let leads = &mut self.leads;
        if !self.settings.follows
            || pid == self.settings.own_pid
            || self.programs.contains_key(&pid)
            || leads.dead_ends.contains(&pid)
            || leads.taken.contains(&pid)
        {
            return;
        }
        if leads.taken.len() >= MOST_FOLLOWED {
            return self.cannot_follow("too many are followed already; sample all processes");
        }
        leads.taken.insert(pid);
        leads.new.push(Lead { pid, with_children });
    }

    pub fn take_leads(&mut self) -> Vec<Lead> {
        std::mem::take(&mut self.leads.new)
    }

    /// Takes in the threads of a lead, which have been attached to with these timers.
    pub fn followed(
        &mut self,
        lead: Lead,
        tasks: &[Task],
        timer_of_event: impl Iterator<Item = (u64, usize)>,
    ) {
        if tasks.is_empty() || self.programs.contains_key(&lead.pid) {
            return self.give_up(lead);
        }
        self.settings.timer_of_event.extend(timer_of_event);
        let mut program = Program::new(ProcessKey(self.next_serial()), lead.pid, 0);
        (program.process.is_followed, program.shares_events) = (true, lead.with_children);
        self.programs.insert(lead.pid, program);
        self.adopt_threads(tasks);
        self.survey(lead.pid);
    }

    pub fn give_up(&mut self, lead: Lead) {
        if self.leads.dead_ends.len() >= MOST_DEAD_ENDS {
            self.leads.dead_ends.clear();
        }
        self.leads.taken.remove(&lead.pid);
        self.leads.dead_ends.insert(lead.pid);
    }

    pub fn cannot_follow(&mut self, reason: &str) {
        self.notice(format!("some processes that the target waits for are not sampled: {reason}"));
    }

    /// Tells the name of a kernel thread that has woken a target.
    pub fn introduce(&mut self, pid: u32, name: Vec<u8>) {
        let mut process = Program::new(ProcessKey(self.next_serial()), pid, 0).process;
        (process.name, process.is_kernel, process.is_followed) = (name, true, true);
        let key = process.key;
        self.outbox.push(Output::Process(process));
        self.outbox.push(Output::ProcessGone(key));
    }

    /// Whether a process that was followed, or one that has its events, still lives.
    pub fn still_follows(&mut self, pid: u32) -> bool {
        let lives = self.programs.values().any(|it| it.process.is_followed && it.origin == pid);
        if !lives {
            self.leads.taken.remove(&pid);
        }
        lives
    }

    pub fn forget_events(&mut self, ids: impl Iterator<Item = u64>) {
        ids.for_each(|id| _ = self.settings.timer_of_event.remove(&id));
    }
}
