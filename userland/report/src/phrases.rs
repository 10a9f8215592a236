//! Threads, waits and places in code, as every format words them. All of it is safe to print.

use crate::words::{base_name, plural, printable, process_name};
use sample_analysis::{Activity, Site, Sites, is_io, is_uninterruptible};
use sample_profile::{Owner, Process, Profile, Resource, ThreadId, Wait};
use std::{collections::BTreeSet, fmt::Write};

/// The most owners named for one wait.
const OWNERS: usize = 4;
/// The most letters of a function's name in a sentence. Stacks have all of it.
const LONGEST_NAME: usize = 120;

/// `server (pid 812)`, or `server (pid 812, jail www)`.
pub(crate) fn process(process: &Process) -> String {
    let jail = process.jail.as_ref().map(|jail| format!(", jail {}", printable(&jail.name)));
    format!("{} (pid {}{})", process_name(process), process.pid, jail.unwrap_or_default())
}

/// `thread 100131 "worker" of process 812 (server)`, and its jail.
pub(crate) fn thread(profile: &Profile, id: ThreadId) -> String {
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
pub(crate) fn threads(profile: &Profile, ids: impl IntoIterator<Item = ThreadId>) -> String {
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
pub(crate) fn more_processes(count: usize) -> String {
    format!("{count} more process{}", if count == 1 { "" } else { "es" })
}

/// `thread 100131 of process 812 (server)`, or `process 812 (server)`.
pub(crate) fn owner(owner: &Owner) -> String {
    let thread = owner.tid.map(|tid| format!("thread {tid} of ")).unwrap_or_default();
    match owner.name.as_str() {
        "" => format!("{thread}process {}", owner.pid),
        name => format!("{thread}process {} ({})", owner.pid, printable(name)),
    }
}

/// `pthread mutex`.
pub(crate) fn resource(resource: Resource) -> &'static str {
    match resource {
        Resource::Sx => "sx lock",
        Resource::Lockmgr => "lockmgr lock",
        Resource::PthreadMutex => "pthread mutex",
        Resource::FileLock => "file lock",
        Resource::ZfsLock => "ZFS lock",
        other => other.name(),
    }
}

/// `mount /home`, `device ada0` or `pool tank`: where a wait's storage is, as closely as is known.
pub(crate) fn storage(wait: &Wait) -> Option<String> {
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
pub(crate) fn pool(wait: &Wait) -> String {
    wait.pool.as_ref().map_or("a ZFS pool".into(), |pool| format!("pool {}", printable(pool)))
}

/// `pthread mutex 0x8012`, `I/O on device ada0`: what a wait is for, without its owners.
pub(crate) fn object(wait: &Wait) -> Option<String> {
    let blocker = wait.blocker.as_ref()?;
    let on = storage(wait).map(|storage| format!(" on {storage}")).unwrap_or_default();
    Some(match blocker.resource {
        Resource::Join => "the end of a thread".into(),
        Resource::Child => "a child".into(),
        Resource::Pipe => "a pipe".into(),
        Resource::Io => format!("I/O{on}"),
        Resource::PoolSync => format!("the sync thread of {}", pool(wait)),
        Resource::WriteThrottle => format!("the write throttle of {}", pool(wait)),
        Resource::IntentLog => {
            let on = wait.device.as_ref().map(|device| format!(" on device {}", printable(device)));
            format!("the intent log of {}{}", pool(wait), on.unwrap_or_default())
        }
        Resource::SuspendedPool => format!("{}, which is suspended after I/O errors", pool(wait)),
        other if blocker.address == 0 => format!("{}{on}", resource(other)),
        other => format!("{} {:#x}{on}", resource(other), blocker.address),
    })
}

/// What a wait is for, without the addresses that differ from one run to the next.
pub(crate) fn lasting_object(wait: &Wait) -> String {
    let mut wait = wait.clone();
    wait.blocker.iter_mut().for_each(|blocker| blocker.address = 0);
    let call = wait.syscall.as_ref().unwrap_or(&wait.message);
    object(&wait).unwrap_or_else(|| printable(call).into_owned())
}

/// `pthread mutex 0x8012 held by thread 100131 of process 812 (server)`.
pub(crate) fn blocker(wait: &Wait) -> Option<String> {
    let (blocker, object) = (wait.blocker.as_ref()?, object(wait)?);
    let mut owners: Vec<String> = blocker.owners.iter().take(OWNERS).map(owner).collect();
    if blocker.owners.len() > OWNERS {
        owners.push(format!("{} more", blocker.owners.len() - OWNERS));
    }
    let owners = owners.join(" or ");
    Some(match blocker.resource {
        _ if is_io(wait) => object,
        Resource::PoolSync | Resource::WriteThrottle if owners.is_empty() => object,
        Resource::PoolSync => format!("{object}, {owners}"),
        Resource::WriteThrottle => format!("{object}, and so for its sync thread, {owners}"),
        Resource::Join if owners.is_empty() => "the end of an unknown thread".into(),
        Resource::Child if owners.is_empty() => "an unknown child".into(),
        Resource::Join => format!("the end of {owners}"),
        Resource::Child => format!("child {owners}"),
        _ if owners.is_empty() => format!("{object}, owner unknown"),
        Resource::Pipe => format!("a pipe whose other end is held by {owners}"),
        _ => format!("{object} held by {owners}"),
    })
}

/// `sleeping on "nfsreq" in read, mount /home, uninterruptible`, without the blocker.
pub(crate) fn wait(wait: &Wait) -> String {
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
pub(crate) fn activity(profile: &Profile, activity: Activity) -> Vec<String> {
    match activity {
        Activity::Running(mode) => vec![format!("running ({})", mode.name())],
        Activity::Waiting(id) => {
            let blocker = blocker(&profile.waits[id]).map(|text| format!("waits for {text}"));
            [wait(&profile.waits[id])].into_iter().chain(blocker).collect()
        }
    }
}

/// `parse (json.c:41)`.
pub(crate) fn site(sites: &Sites<'_>, site: Site) -> String {
    if site.function.is_marker() {
        return "code that was not seen".into();
    }
    let mut letters = sites.functions[site.function].name.chars();
    let mut text = String::from_iter(letters.by_ref().take(LONGEST_NAME));
    text.extend(letters.next().map(|_| '\u{2026}'));
    text.extend(line(sites, site).map(|line| format!(" ({line})")));
    text
}

/// `json.c:41`.
pub(crate) fn line(sites: &Sites<'_>, site: Site) -> Option<String> {
    let (file, line) = site.line?;
    let file = printable(base_name(&sites.profile.names[file]));
    Some(if line == 0 { file.into_owned() } else { format!("{file}:{line}") })
}
