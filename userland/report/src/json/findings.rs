//! The findings, and the waits with their causes, in the JSON report.

use super::hex;
use crate::{findings::Teller, phrases, words::printable};
use rustc_hash::FxHashMap;
use sample_analysis::{Cause, Conduct, Need, Origin, file_of, is_for_lock, is_poll};
use sample_profile::{Resource, StackId, WaitId};
use serde_json::{Value, json};
use std::cmp::Reverse;

/// The most causes listed for one wait.
const CAUSES: usize = 50;

pub(super) fn findings<'t>(teller: &'t Teller<'_>) -> impl Iterator<Item = Value> + 't {
    teller.findings.ranked.iter().map(|&finding| {
        let account = teller.tell(finding);
        json!({"kind": account.kind, "text": account.headline, "details": account.details})
    })
}

pub(super) fn waits<'t>(teller: &'t Teller<'_>) -> impl Iterator<Item = Value> + 't {
    let profile = teller.selection.profile;
    teller.findings.waits.iter().map(move |group| {
        let (wait, line) = (&profile.waits[group.wait], group.site.line);
        json!({
            "function": teller.sites.functions[group.site.function].name,
            "file": line.map(|(file, _)| printable(&profile.names[file])),
            "line": line.map(|(_, line)| line).filter(|&line| line > 0),
            "process": printable(&profile.process_of(group.threads[0]).name),
            "syscall": wait.syscall.as_deref().map(printable),
            "waiting_ns": group.ns,
            "threads": group.threads.len(),
            "idle": group.need == Need::Idle,
            "spinning": group.is_spin,
            "object": object(teller, group.parts[0].stack, group.wait, group.objects),
            "causes": causes(teller, &group.causes),
            "roots": Vec::from_iter(group.origins(&teller.sites).iter().take(CAUSES).map(|it| root(teller, it))),
        })
    })
}

/// `count` is how many objects the wait stands for.
fn object(teller: &Teller<'_>, stack: StackId, wait: WaitId, count: usize) -> Option<Value> {
    use Resource::*;
    let wait = &teller.selection.profile.waits[wait];
    let members = wait.descriptors.iter().map(ToString::to_string);
    let members = members.reduce(|list, member| format!("{list}, {member}"));
    let known = wait.lock_name.clone().or(members).map(|name| printable(&name).into_owned());
    let (kind, name) = match &wait.blocker {
        Some(blocker) => (
            blocker.resource.name(),
            known.or_else(|| match blocker.resource {
                Join | Child | Pipe | Socket => None,
                PoolSync | WriteThrottle | IntentLog | SuspendedPool => Some(phrases::pool(wait)),
                Io => phrases::storage(wait),
                _ if count > 1 || blocker.address == 0 => phrases::storage(wait),
                _ => Some(hex(blocker.address)),
            }),
        ),
        None if is_for_lock(&teller.sites, stack, wait) && wait.descriptors.is_empty() => {
            ("lock", known)
        }
        None if wait.lock_name.is_some() => ("condition", known),
        None if is_poll(wait) => ("poll", Some(known?)),
        None if file_of(wait).is_some() => ("file", known),
        None => (wait.descriptors.first()?.kind.name(), known),
    };
    Some(
        json!({"kind": kind, "name": name, "count": count, "mount": wait.mount.as_deref().map(printable)}),
    )
}

fn root(teller: &Teller<'_>, origin: &Origin) -> Value {
    let (profile, part) = (teller.selection.profile, origin.part);
    let (process, site) = (profile.process_of(part.thread), teller.sites.of(part.stack));
    json!({
        "kind": origin.kind.name(),
        "ns": origin.ns,
        "pid": process.pid,
        "tid": profile.threads[part.thread].tid,
        "process": printable(&process.name),
        "function": teller.sites.functions[site.function].name,
        "object": part.activity.wait().and_then(|wait| object(teller, part.stack, wait, 1)),
    })
}

/// One for each thread, state and list of functions.
fn causes(teller: &Teller<'_>, causes: &[Cause]) -> Vec<Value> {
    let (selection, functions) = (teller.selection, teller.sites.functions);
    let mut sums = FxHashMap::<_, u64>::default();
    for cause in causes {
        match &cause.conduct {
            Conduct::Outside(_) => {}
            Conduct::Unsampled(owner) => {
                let key = (cause.relation, owner.pid, owner.tid, None, Vec::new());
                *sums.entry(key).or_default() = cause.ns;
            }
            Conduct::Seen { parts, .. } => parts.iter().for_each(|part| {
                let pid = selection.profile.process_of(part.thread).pid;
                let tid = Some(selection.profile.threads[part.thread].tid);
                let (state, mut path) = (Some(selection.state_name(part.activity)), Vec::new());
                functions.of_stack(part.stack, &mut path);
                let sum = sums.entry((cause.relation, pid, tid, state, path)).or_default();
                *sum = sum.saturating_add(part.ns);
            }),
        }
    }
    let mut sums = Vec::from_iter(sums.into_iter().map(|(key, ns)| (Reverse(ns), key)));
    sums.sort_unstable();
    sums.truncate(CAUSES);
    Vec::from_iter(sums.into_iter().map(|(Reverse(ns), (relation, pid, tid, state, path))| {
        json!({
            "relation": relation.name(),
            "pid": pid,
            "tid": tid,
            "ns": ns,
            "state": state,
            "stack": Vec::from_iter(path.iter().map(|&function| &*functions[function].name)),
        })
    }))
}
