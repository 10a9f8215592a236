//! Opens the events for a target, and lists the threads that it has already.

use super::{
    host,
    perf::{self, Abilities, Observed, Session},
    procfs::{self, Task},
    tracker::Scope,
};
use crate::{Config, Error, Target};
use rustc_hash::FxHashSet;
use std::{fs, io, os::unix::fs::MetadataExt, sync::mpsc, thread, time::Duration};

/// Descriptors that are kept for `/proc`, binaries and the output.
const SPARE_DESCRIPTORS: usize = 24;
/// With more events than this, watching whole CPUs is the lighter way.
const MOST_THREAD_EVENTS: usize = 20_000;

pub struct Attached {
    pub scope: Scope,
    pub tasks: Vec<Task>,
    /// Whether the whole system was asked for, but only the user's own processes can be had.
    pub own_only: bool,
    /// Whether the events are those of whole CPUs.
    pub watches_cpus: bool,
}

pub fn attach(session: &mut Session, config: &Config, any_cpu: u32) -> Result<Attached, Error> {
    let target = &config.target;
    let mut attacher = Attacher {
        session,
        limit: host::raise_descriptor_limit(),
        subjects: 0,
        watches_cpus: false,
    };
    let own_only = *target == Target::System && !Abilities::may_watch(any_cpu);
    let (scope, tasks) = match target {
        &Target::Command(pid) => {
            let subject = Observed::Thread { tid: pid, from_exec: true, with_children: true };
            attacher.attach(subject, 1).map_err(|cause| attacher.explain(pid, 1, cause))?;
            (Scope::Command(pid), Vec::new())
        }
        Target::System if own_only => {
            let mut pids = all_pids();
            let owner = |pid: u32| fs::metadata(format!("/proc/{pid}")).ok().map(|it| it.uid());
            let (own_pid, user) = (std::process::id(), owner(std::process::id()));
            pids.retain(|&pid| pid != own_pid && owner(pid) == user && !is_stuck_in_exec(pid));
            (Scope::Descendants, attacher.attach_threads(|| pids.clone(), true, true)?)
        }
        Target::System => {
            attacher.attach(Observed::Cpu, 1).map_err(|cause| attacher.explain(0, 1, cause))?;
            (Scope::System { idle: host::sees_all_processes() }, tasks_of(&all_pids()))
        }
        Target::Processes(pids) => {
            let scope = if config.children { Scope::Descendants } else { Scope::Given };
            let members = || if config.children { descendants(pids.clone()) } else { pids.clone() };
            let pids = &members();
            let events = attacher.descriptors(tasks_of(pids).len());
            let stuck = pids.iter().find(|&&pid| is_stuck_in_exec(pid));
            let is_hard = stuck.is_some() || events > attacher.limit.min(MOST_THREAD_EVENTS);
            if is_hard && Abilities::may_watch(any_cpu) {
                attacher.attach(Observed::Cpu, 1).map_err(|cause| attacher.explain(0, 1, cause))?;
                (scope, tasks_of(&members()))
            } else if let Some(pid) = stuck {
                return Err(Error::Unavailable(format!(
                    "process {pid} hangs within exec, where only root can sample it; \
                     run sample as root"
                )));
            } else {
                (scope, attacher.attach_threads(members, config.children, false)?)
            }
        }
    };
    Ok(Attached { scope, tasks, own_only, watches_cpus: attacher.watches_cpus })
}

/// All threads that belong to a run of these processes, after records of births were lost.
pub fn roster(scope: Scope, targets: Vec<u32>, followed: Vec<u32>) -> Vec<Task> {
    let pids = match scope {
        Scope::Given | Scope::Command(_) => targets,
        Scope::System { .. } => all_pids(),
        Scope::Descendants => descendants(targets),
    };
    tasks_of(&[pids, followed].concat())
}

/// These processes and all below them, but for the sampler's own.
fn descendants(mut pids: Vec<u32>) -> Vec<u32> {
    let mut seen: FxHashSet<u32> = pids.iter().copied().chain([std::process::id()]).collect();
    let mut next = 0;
    while let Some(&parent) = pids.get(next) {
        let children = procfs::children(parent).into_iter();
        pids.extend(children.filter(|&child| may_inspect(child) && seen.insert(child)));
        next += 1;
    }
    pids
}

fn all_pids() -> Vec<u32> {
    procfs::numbered("/proc").unwrap_or_default()
}

fn tasks_of(pids: &[u32]) -> Vec<Task> {
    let tasks = |&pid: &u32| procfs::threads(pid).into_iter().map(move |tid| Task { pid, tid });
    pids.iter().flat_map(tasks).collect()
}

/// Whether a process hangs with its exec lock held, as when it closes a file on a dead server.
/// Attaching would wait for that lock, and so does a read of `stat`, which can be abandoned.
fn is_stuck_in_exec(pid: u32) -> bool {
    const PATIENCE: Duration = Duration::from_secs(1);
    let main = Task::main(pid);
    let (sender, answer) = mpsc::channel();
    let reader = thread::Builder::new().spawn(move || sender.send(main.read("stat").is_ok()));
    reader.is_ok() && answer.recv_timeout(PATIENCE).is_err()
}

/// This link is guarded by the same check as a thread's perf events.
fn may_inspect(pid: u32) -> bool {
    fs::read_link(format!("/proc/{pid}/ns/pid")).is_ok()
}

struct Attacher<'a> {
    session: &'a mut Session,
    limit: usize,
    subjects: usize,
    watches_cpus: bool,
}

impl Attacher<'_> {
    /// How many descriptors a run with this many more subjects needs.
    fn descriptors(&self, more: usize) -> usize {
        let events = (self.subjects + more) * self.session.opener.descriptors_per_subject();
        events + self.session.fds().count() + SPARE_DESCRIPTORS
    }

    /// Attaches to the first of `remaining` subjects.
    fn attach(&mut self, subject: Observed, remaining: usize) -> io::Result<()> {
        if self.descriptors(remaining) > self.limit {
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        }
        self.session.attach(subject)?;
        self.subjects += 1;
        self.watches_cpus |= subject == Observed::Cpu;
        Ok(())
    }

    /// Attaches to each thread. With `whole_user`, processes that refuse are passed over.
    fn attach_threads(
        &mut self,
        pids: impl Fn() -> Vec<u32>,
        with_children: bool,
        whole_user: bool,
    ) -> Result<Vec<Task>, Error> {
        // A thread inherits our events only if its maker had them, so look again for new ones.
        const PASSES: usize = 3;
        let (mut tried, mut attached) = (FxHashSet::default(), Vec::new());
        for _ in 0..PASSES {
            let mut new = tasks_of(&pids());
            new.retain(|&task| tried.insert(task));
            for (index, &task) in new.iter().enumerate() {
                let (tid, remaining) = (task.tid, new.len() - index);
                let subject = Observed::Thread { tid, from_exec: false, with_children };
                match self.attach(subject, remaining) {
                    Ok(()) => attached.push(task),
                    Err(cause) if cause.raw_os_error() == Some(libc::ESRCH) => {}
                    Err(cause) if whole_user && cause.kind() == io::ErrorKind::PermissionDenied => {
                    }
                    Err(cause) => return Err(self.explain(task.pid, remaining, cause)),
                }
            }
            if new.is_empty() {
                break;
            }
        }
        Ok(attached)
    }

    fn explain(&self, pid: u32, remaining: usize, cause: io::Error) -> Error {
        if perf::is_out_of_descriptors(&cause) {
            let needed = self.descriptors(remaining).max(self.limit) + 64;
            Error::Unavailable(perf::too_few_descriptors(needed))
        } else if cause.kind() == io::ErrorKind::PermissionDenied && pid != 0 {
            Error::Unavailable(format!(
                "process {pid} belongs to another user, or may not be traced; run sample as root"
            ))
        } else {
            Error::Io { action: "open a perf event".into(), cause }
        }
    }
}
