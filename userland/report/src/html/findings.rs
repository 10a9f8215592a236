//! Deadlocks, blocked chains and long waits, put into words for the page.

use super::data::{Tables, activity_lines, state};
use crate::words;
use sample_analysis::{Activity, Age, Chain, Deadlock, Hangs, LongWait, Root, Waiter};
use sample_profile::{Resource, StackId, ThreadId, Wait};
use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Finding {
    kind: &'static str,
    /// Whether the summary announces it. A shell that waits for its child is not.
    is_urgent: bool,
    title: String,
    note: String,
    links: Vec<Link>,
}

#[derive(Default, Serialize)]
struct Link {
    who: Vec<Who>,
    state: Option<&'static str>,
    lines: Vec<String>,
    /// Innermost first.
    stack: Vec<u32>,
}

/// The numbers are missing for a thread that the report leaves out.
#[derive(Serialize)]
struct Who {
    text: String,
    thread: Option<usize>,
    activity: Option<usize>,
}

pub(super) fn describe(hangs: &Hangs, tables: &mut Tables<'_>) -> Vec<Finding> {
    let mut findings = Vec::from_iter(hangs.deadlocks.iter().map(|found| deadlock(found, tables)));
    findings.extend(hangs.chains.iter().map(|found| chain(found, tables)));
    findings.extend(hangs.long_waits.iter().map(|found| long_wait(found, tables)));
    findings.sort_by_key(|finding| !finding.is_urgent);
    findings
}

/// Whether a wait is for something that is held, rather than for another's work to end.
pub(super) fn is_for_lock(wait: &Wait) -> bool {
    let resource = wait.blocker.as_ref().map(|blocker| blocker.resource);
    !matches!(resource, None | Some(Resource::Join | Resource::Child | Resource::Pipe))
}

fn deadlock(deadlock: &Deadlock, tables: &mut Tables<'_>) -> Finding {
    let mut note = format!("for {}", words::age(deadlock.age));
    note.extend(
        deadlock.ended_ns.map(|ns| format!(", until {} into the run", words::duration(ns))),
    );
    Finding {
        kind: "deadlock",
        is_urgent: true,
        title: format!("Deadlock: {} in a cycle", threads_of(&deadlock.members, tables)),
        note,
        links: deadlock.members.iter().map(|&member| waiting(&[member], tables)).collect(),
    }
}

fn chain(chain: &Chain, tables: &mut Tables<'_>) -> Finding {
    let profile = tables.profile;
    let mut links = vec![waiting(&chain.waiters, tables)];
    links.extend(chain.through.iter().map(|&link| waiting(&[link], tables)));
    let mut ends_in = |thread, line: &str| {
        let who = vec![who(thread, None, Age::default(), tables)];
        links.push(Link { who, lines: vec![line.to_owned()], ..Link::default() });
    };
    let last = &profile.waits[chain.through.last().unwrap_or(&chain.waiters[0]).wait];
    let behind = match chain.root {
        Root::Thread { thread, stack, activity, age } => {
            links.push(link(
                vec![who(thread, Some(activity), age, tables)],
                activity,
                stack,
                tables,
            ));
            words::thread(profile, thread)
        }
        Root::Deadlock(thread) => {
            ends_in(thread, "is in a deadlock");
            "a deadlock".into()
        }
        Root::Cycle(thread) => {
            ends_in(thread, "is earlier in this chain; the cycle did not last");
            "a passing cycle".into()
        }
        Root::Owners | Root::Unknown => {
            last.blocker.as_ref().map(words::blocker).unwrap_or_default()
        }
    };
    let mut waits = chain.waiters.iter().take(1).chain(&chain.through);
    Finding {
        kind: "chain",
        is_urgent: waits.any(|link| is_for_lock(&profile.waits[link.wait])),
        title: format!("{} behind {behind}", threads_of(&chain.waiters, tables)),
        note: format!("blocked for {} in all", words::duration(chain.blocked_ns)),
        links,
    }
}

fn long_wait(long: &LongWait, tables: &mut Tables<'_>) -> Finding {
    let oldest = long.waiters[0];
    let wait = &tables.profile.waits[oldest.wait];
    Finding {
        kind: if long.is_routine { "routine" } else { "wait" },
        is_urgent: !long.is_routine,
        title: format!("{} {}", threads_of(&long.waiters, tables), words::wait(wait)),
        note: format!("for {}", words::age(oldest.age)),
        links: vec![waiting(&long.waiters, tables)],
    }
}

/// `3 threads of nginx`, or `3 threads` if their processes' names differ.
fn threads_of(waiters: &[Waiter], tables: &Tables<'_>) -> String {
    let name = |waiter: &Waiter| words::process_name(tables.profile.process_of(waiter.thread));
    let (threads, first) = (words::plural(waiters.len(), "thread"), name(&waiters[0]));
    if waiters.iter().all(|waiter| name(waiter) == first) {
        return format!("{threads} of {first}");
    }
    threads
}

/// Threads in one wait, with the stack of the first.
fn waiting(waiters: &[Waiter], tables: &mut Tables<'_>) -> Link {
    let activity = |waiter: &Waiter| Activity::Waiting(waiter.wait);
    let all = waiters.iter().map(|one| who(one.thread, Some(activity(one)), one.age, tables));
    link(all.collect(), activity(&waiters[0]), waiters[0].stack, tables)
}

fn link(who: Vec<Who>, activity: Activity, stack: StackId, tables: &mut Tables<'_>) -> Link {
    Link {
        who,
        state: Some(state(tables.profile, activity)),
        lines: activity_lines(tables.profile, activity),
        stack: tables.stack(stack).into_iter().rev().collect(),
    }
}

fn who(thread: ThreadId, activity: Option<Activity>, age: Age, tables: &Tables<'_>) -> Who {
    let mut text = words::thread(tables.profile, thread);
    text.extend((age.ns > 0).then(|| format!(", for {}", words::age(age))));
    Who {
        text,
        thread: tables.thread_numbers.get(&thread).copied(),
        activity: activity
            .and_then(|activity| tables.activity_numbers.get(&(activity, None)).copied()),
    }
}
