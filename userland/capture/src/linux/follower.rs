//! Attaches to the processes that the target turns out to wait for.
//!
//! Each is attached to by a thread of its own, as that can wait for good, and takes a while
//! where there are many threads and CPUs.

use super::{
    perf::{Events, Observed, Opener},
    procfs::{self, Task},
    tracker::Lead,
};
use std::{io, sync::mpsc, thread};

/// The most events for one process, and for all that are followed.
const MOST_EVENTS: usize = 10_000;
const SPARE_DESCRIPTORS: usize = 256;

pub enum Outcome {
    Attached(Vec<Task>, Events),
    /// Only its name is wanted: it does the work of a device or a file system.
    KernelThread(Vec<u8>),
    /// It has gone, or is a worker of our own.
    Nothing,
    Refused(&'static str),
}

type Ending = (Lead, Outcome);

pub struct Follower {
    /// `None` if whole CPUs are watched, so that there is nothing to attach.
    opener: Option<Opener>,
    /// How many events there is room for.
    room: usize,
    outcomes: (mpsc::Sender<Ending>, mpsc::Receiver<Ending>),
}

impl Follower {
    pub fn new(opener: Option<Opener>, free_descriptors: usize) -> Self {
        let room = free_descriptors.saturating_sub(SPARE_DESCRIPTORS).min(MOST_EVENTS);
        Self { opener, room, outcomes: mpsc::channel() }
    }

    /// `in_use` is how many events those that are followed already have.
    pub fn start(&self, leads: Vec<Lead>, in_use: usize) {
        let room = self.room.saturating_sub(in_use) / leads.len().max(1);
        for lead in leads {
            let (opener, sender) = (self.opener.clone(), self.outcomes.0.clone());
            let work = move || drop(sender.send((lead, follow(lead, opener, room))));
            if thread::Builder::new().name("sample-follow".into()).spawn(work).is_err() {
                let _ = self.outcomes.0.send((lead, Outcome::Nothing));
            }
        }
    }

    pub fn take(&self) -> Option<(Lead, Outcome)> {
        self.outcomes.1.try_recv().ok()
    }
}

fn follow(Lead { pid, with_children }: Lead, opener: Option<Opener>, room: usize) -> Outcome {
    const TOO_MANY: &str = "they have too many threads; give them with -p, or sample all processes";
    let Ok(status) = Task::main(pid).read("status") else { return Outcome::Nothing };
    let parent = procfs::number::<u32>(&status, "PPid");
    if matches!(procfs::state(&status), Some(b'Z' | b'X')) || parent == Some(std::process::id()) {
        return Outcome::Nothing;
    }
    if procfs::field(&status, "VmSize").is_none() {
        return Outcome::KernelThread(Task::main(pid).name().unwrap_or_default());
    }
    let mut tasks = Vec::from_iter(procfs::threads(pid).into_iter().map(|tid| Task { pid, tid }));
    let mut events = Events::default();
    let Some(opener) = opener else { return Outcome::Attached(tasks, events) };
    if tasks.len() * opener.descriptors_per_subject() > room {
        return Outcome::Refused(TOO_MANY);
    }
    let mut refusal = None;
    tasks.retain(|&Task { tid, .. }| {
        let subject = Observed::Thread { tid, from_exec: false, with_children };
        let failure = opener.open(subject, &mut events).err();
        refusal = refusal.or(match &failure {
            Some(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                Some("they belong to another user, or may not be traced; run sample as root")
            }
            Some(cause) if cause.raw_os_error() != Some(libc::ESRCH) => Some(TOO_MANY),
            _ => None,
        });
        failure.is_none()
    });
    refusal.map_or(Outcome::Attached(tasks, events), Outcome::Refused)
}
