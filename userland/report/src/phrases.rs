//! Threads, waits and places in code, as every format words them. All of it is safe to print.

use crate::words::{base_name, plural, printable, process_name};
use rustc_hash::FxHashMap;
use sample_analysis::{
    Activity, Expected, FunctionId, Site, Sites, awaited, expected, file_of, is_io, is_poll,
    is_uninterruptible,
};
use sample_profile::{
    Descriptor, DescriptorKind, Owner, Process, Profile, Resource, Role, ThreadId, Wait,
};
use std::{borrow::Cow, collections::BTreeSet, fmt::Write};

/// The most owners named for one wait.
const OWNERS: usize = 4;
/// The most members named for a poll set.
const MEMBERS: usize = 2;
/// The most letters of a function's name in a sentence. Stacks have all of it.
const LONGEST_NAME: usize = 120;

/// `server (pid 812)`, or `server (pid 812, jail www)`.
pub fn process(process: &Process) -> String {
    let jail = process.jail.as_ref().map(|jail| format!(", jail {}", printable(&jail.name)));
    format!("{} (pid {}{})", process_name(process), process.pid, jail.unwrap_or_default())
}

/// Tells where each process came from.
pub(crate) struct Descents<'p>(FxHashMap<u32, Vec<&'p Process>>);

impl<'p> Descents<'p> {
    pub fn new(profile: &'p Profile) -> Self {
        let mut by_pid = FxHashMap::<_, Vec<_>>::default();
        profile.processes.rows().iter().for_each(|it| by_pid.entry(it.pid).or_default().push(it));
        Self(by_pid)
    }

    /// `/usr/sbin/nginx, started by init (pid 1)`, or as much of that as is known.
    pub fn of(&self, child: &Process) -> Option<String> {
        let mut candidates = self.0.get(&child.parent).into_iter().flatten();
        let parent = match candidates.rfind(|other| other.start_ns <= child.start_ns) {
            _ if child.parent == 0 => None,
            Some(parent) => Some(format!("started by {}", process(parent))),
            None => Some(format!("started by pid {}", child.parent)),
        };
        let command = child.command.as_deref().map(|command| printable(command).into_owned());
        [command, parent].into_iter().flatten().reduce(|all, parent| format!("{all}, {parent}"))
    }
}

/// `thread 100131 "worker" of process 812 (server)`, and its jail.
pub fn thread(profile: &Profile, id: ThreadId) -> String {
    let (thread, process) = (&profile.threads[id], profile.process_of(id));
    let name = match thread.name.as_str() {
        name if name.is_empty() || name == process.name => String::new(),
        name => format!(" \"{}\"", printable(name)),
    };
    let jail = process.jail.as_ref().map(|jail| format!(" in jail {}", printable(&jail.name)));
    let (tid, pid, jail) = (thread.tid, process.pid, jail.unwrap_or_default());
    format!("thread {tid}{name} of process {pid} ({}){jail}", process_name(process))
}

/// `server (pid 812)` for one thread; else `4 threads of` that, `of 3 cc processes`, or the like.
pub fn threads(profile: &Profile, ids: impl IntoIterator<Item = ThreadId>) -> String {
    let ids = Vec::from_iter(ids);
    let processes = BTreeSet::from_iter(ids.iter().map(|&id| profile.threads[id].process));
    let first = profile.process_of(ids[0]);
    let is_alike = |other: &Process| (&other.name, &other.jail) == (&first.name, &first.jail);
    let owners = match processes.len() {
        1 => process(first),
        count if processes.iter().all(|&id| is_alike(&profile.processes[id])) => {
            let jail = first.jail.as_ref().map(|j| format!(" in jail {}", printable(&j.name)));
            format!("{count} {} processes{}", process_name(first), jail.unwrap_or_default())
        }
        count => format!("{} and {}", process(first), more_processes(count - 1)),
    };
    match ids.len() {
        count if count == processes.len() => owners,
        count => format!("{} of {owners}", plural(count, "thread")),
    }
}

/// `1 more process`, `2 more processes`.
pub fn more_processes(count: usize) -> String {
    format!("{count} more process{}", if count == 1 { "" } else { "es" })
}

/// `thread 100131 of process 812 (server)`, or `process 812 (server)`.
pub fn owner(owner: &Owner) -> String {
    let thread = owner.tid.map(|tid| format!("thread {tid} of ")).unwrap_or_default();
    match owner.name.as_str() {
        "" => format!("{thread}process {}", owner.pid),
        name => format!("{thread}process {} ({})", owner.pid, printable(name)),
    }
}

/// `pthread mutex`.
pub fn resource(resource: Resource) -> &'static str {
    match resource {
        Resource::Sx => "sx lock",
        Resource::Lockmgr => "lockmgr lock",
        Resource::PthreadMutex => "pthread mutex",
        Resource::PthreadRwLock => "pthread rwlock",
        Resource::FileLock => "file lock",
        Resource::ZfsLock => "ZFS lock",
        other => other.name(),
    }
}

/// `/home/a (mount /home)`, `device ada0` or `pool tank`: where a wait's storage is, as closely as
/// is known.
pub fn storage(wait: &Wait) -> Option<String> {
    match (file_of(wait).map(printable), &wait.mount, &wait.device) {
        (Some(path), Some(mount), Some(device)) => {
            Some(format!("{path} (mount {}, device {})", printable(mount), printable(device)))
        }
        (Some(path), ..) => {
            Some(volume(wait).map_or(path.to_string(), |it| format!("{path} ({it})")))
        }
        (None, ..) => volume(wait),
    }
}

fn volume(wait: &Wait) -> Option<String> {
    Some(match (&wait.mount, &wait.device, &wait.pool) {
        (Some(mount), Some(device), _) => {
            format!("mount {} (device {})", printable(mount), printable(device))
        }
        (Some(mount), ..) => format!("mount {}", printable(mount)),
        (_, Some(device), _) => format!("device {}", printable(device)),
        (.., pool) => format!("pool {}", printable(pool.as_ref()?)),
    })
}

/// `pool tank`, or `a ZFS pool`.
pub fn pool(wait: &Wait) -> String {
    wait.pool.as_ref().map_or("a ZFS pool".into(), |pool| format!("pool {}", printable(pool)))
}

/// `pthread mutex 0x8012`, `I/O on device ada0`: what a wait is for, without its owners.
pub fn object(wait: &Wait) -> Option<String> {
    let on = storage(wait).map(|storage| format!(" on {storage}")).unwrap_or_default();
    let name = wait.lock_name.as_deref().map(printable);
    let Some(blocker) = &wait.blocker else {
        return name.map(String::from).or_else(|| match file_of(wait) {
            Some(_) => Some(format!("{}{on}", call(wait))),
            None => connections(wait),
        });
    };
    Some(match blocker.resource {
        Resource::Join => "the end of a thread".into(),
        Resource::Child => "a child".into(),
        Resource::Pipe | Resource::Socket => {
            connections(wait).unwrap_or_else(|| format!("a {}", blocker.resource.name()))
        }
        Resource::Io if file_of(wait).is_some() && wait.syscall.is_some() => {
            format!("{}{on}", call(wait))
        }
        Resource::Io => format!("I/O{on}"),
        Resource::PoolSync => format!("the sync thread of {}", pool(wait)),
        Resource::WriteThrottle => format!("the write throttle of {}", pool(wait)),
        Resource::IntentLog => {
            let on = wait.device.as_ref().map(|device| format!(" on device {}", printable(device)));
            let file = file_of(wait).map(|path| format!(", to sync {}", printable(path)));
            let [on, file] = [on, file].map(Option::unwrap_or_default);
            format!("the intent log of {}{on}{file}", pool(wait))
        }
        Resource::SuspendedPool => format!("{}, which is suspended after I/O errors", pool(wait)),
        other if let Some(name) = name => format!("{} {name}{on}", resource(other)),
        // Threads that wait for one lock may each have a semaphore of their own.
        Resource::Semaphore => "a semaphore".into(),
        other if blocker.address == 0 || file_of(wait).is_some() => {
            format!("{}{on}", resource(other))
        }
        other => format!("{} {:#x}{on}", resource(other), blocker.address),
    })
}

/// `a reply on tcp 10.0.0.1:40112 -> 10.0.0.2:80`: the pipes and sockets that a wait is for.
fn connections(wait: &Wait) -> Option<String> {
    let first = awaited(wait).next().or(wait.descriptors.first())?;
    let lead = match expected(wait) {
        _ if first.for_writing && call(wait) == "connect" => "a connection on ",
        _ if first.for_writing && !is_poll(wait) => "room to write in ",
        Some(Expected::Reply) if !first.for_writing => "a reply on ",
        Some(Expected::Request) => "a request on ",
        _ => "",
    };
    let matters = awaited(wait).count();
    let listed = awaited(wait).chain(wait.descriptors.iter().filter(|_| matters == 0));
    let mut names = Vec::from_iter(listed.take(MEMBERS).map(descriptor));
    let others = wait.descriptors.len() + wait.more_descriptors as usize - names.len();
    names.extend((others > 0).then(|| format!("{others} more in {}", call(wait))));
    let call =
        if others == 0 && is_poll(wait) { format!(" in {}", call(wait)) } else { String::new() };
    Some(format!("{lead}{}{call}", names.join(" or ")))
}

/// `a pipe`, `pipe /run/fifo` or `unix /run/db.sock`.
fn descriptor(descriptor: &Descriptor) -> String {
    match (descriptor.kind, &*printable(&descriptor.to_string())) {
        (DescriptorKind::Pipe, "pipe") => "a pipe".into(),
        (DescriptorKind::Unix, "unix") => "a unix socket".into(),
        (_, text) => text.into(),
    }
}

/// The system call, or else the wait message.
pub fn call(wait: &Wait) -> Cow<'_, str> {
    printable(wait.syscall.as_ref().unwrap_or(&wait.message))
}

/// What a wait is for, without the addresses and ports that differ from one run to the next.
pub fn lasting_object(wait: &Wait) -> String {
    let descriptors = awaited(wait).take(1).map(|one| match one.role {
        Some(Role::Outgoing) => Descriptor { name: String::new(), ..one.clone() },
        _ => Descriptor { remote: String::new(), ..one.clone() },
    });
    let mut wait = Wait { descriptors: descriptors.collect(), more_descriptors: 0, ..wait.clone() };
    wait.blocker.iter_mut().for_each(|blocker| blocker.address = 0);
    object(&wait).unwrap_or_else(|| call(&wait).into_owned())
}

/// `pthread mutex 0x8012 held by thread 100131 of process 812 (server)`.
pub fn blocker(wait: &Wait) -> Option<String> {
    let object = object(wait)?;
    let Some(blocker) = &wait.blocker else { return Some(object) };
    let mut owners: Vec<String> = blocker.owners.iter().take(OWNERS).map(owner).collect();
    if blocker.owners.len() > OWNERS {
        owners.push(format!("{} more", blocker.owners.len() - OWNERS));
    }
    let owners = owners.join(" or ");
    Some(match blocker.resource {
        _ if is_io(wait) => object,
        Resource::PoolSync | Resource::WriteThrottle if owners.is_empty() => object,
        Resource::Socket | Resource::Semaphore if owners.is_empty() => object,
        Resource::PoolSync => format!("{object}, {owners}"),
        Resource::WriteThrottle => format!("{object}, and so for its sync thread, {owners}"),
        Resource::Join if owners.is_empty() => "the end of an unknown thread".into(),
        Resource::Child if owners.is_empty() => "an unknown child".into(),
        Resource::Join => format!("the end of {owners}"),
        Resource::Child => format!("child {owners}"),
        _ if owners.is_empty() => format!("{object}, owner unknown"),
        Resource::Pipe | Resource::Socket => {
            format!("{object} whose other end is held by {owners}")
        }
        _ => format!("{object} held by {owners}"),
    })
}

/// `sleeping on "nfsreq" in read, mount /home, uninterruptible`, without the blocker.
pub fn wait(wait: &Wait) -> String {
    let mut text = wait.state.name().to_owned();
    if !wait.message.is_empty() {
        let _ = write!(text, " on \"{}\"", printable(&wait.message));
    }
    if let Some(syscall) = &wait.syscall {
        let _ = write!(text, " in {}", printable(syscall));
    }
    for (kind, name) in [("mount", &wait.mount), ("pool", &wait.pool), ("device", &wait.device)] {
        if let Some(name) = name {
            let _ = write!(text, ", {kind} {}", printable(name));
        }
    }
    if is_uninterruptible(wait) {
        text.push_str(", uninterruptible");
    }
    text
}

/// What a thread was doing and, if it has one, its blocker.
pub fn activity(profile: &Profile, activity: Activity) -> Vec<String> {
    match activity {
        Activity::Running(mode) => vec![format!("running ({})", mode.name())],
        Activity::Waiting(id) => {
            let blocker = blocker(&profile.waits[id]).map(|text| format!("waits for {text}"));
            [wait(&profile.waits[id])].into_iter().chain(blocker).collect()
        }
    }
}

/// `parse (json.c:41)`.
pub fn site(sites: &Sites<'_>, site: Site) -> String {
    if site.function.is_marker() {
        return "code that was not seen".into();
    }
    let mut text = function(sites, site.function);
    text.extend(line(sites, site).map(|line| format!(" ({line})")));
    text
}

/// A function's name, cut to fit a sentence.
pub fn function(sites: &Sites<'_>, function: FunctionId) -> String {
    let mut letters = sites.functions[function].name.chars();
    let mut text = String::from_iter(letters.by_ref().take(LONGEST_NAME));
    text.extend(letters.next().map(|_| '\u{2026}'));
    text
}

/// `json.c:41`.
pub fn line(sites: &Sites<'_>, site: Site) -> Option<String> {
    let (file, line) = site.line?;
    let file = printable(base_name(&sites.profile.names[file]));
    Some(if line == 0 { file.into_owned() } else { format!("{file}:{line}") })
}
