//! Deadlocks, blocked chains and long waits in the JSON report.

use super::threads::wait;
use crate::{findings::Teller, words::printable};
use sample_analysis::{Activity, Age, Chain, Deadlock, LongWait, Root, Waiter};
use sample_profile::{StackId, ThreadId};
use serde_json::{Value, json};

pub(crate) fn describe(teller: &Teller<'_>) -> Value {
    let (selection, functions) = (teller.selection, teller.sites.functions);
    let (profile, hangs) = (selection.profile, &teller.findings.hangs);
    let name = |thread: ThreadId| {
        let (process, thread) = (profile.process_of(thread), &profile.threads[thread]);
        json!({
            "pid": process.pid,
            "jail": super::jail(process.jail.as_ref()),
            "process": printable(&process.name),
            "tid": thread.tid,
            "name": printable(&thread.name),
        })
    };
    let doing = |thread: ThreadId, activity: Activity, age: Age| {
        let mut object = name(thread);
        object["state"] = selection.state_name(activity).into();
        object["wait"] = match activity {
            Activity::Running(_) => Value::Null,
            Activity::Waiting(id) => wait(&profile.waits[id], age),
        };
        object
    };
    let stack = |stack: StackId| {
        let mut path = Vec::new();
        functions.of_stack(stack, &mut path);
        Value::from_iter(path.iter().map(|&function| &*functions[function].name))
    };
    let waiter = |waiter: &Waiter| doing(waiter.thread, Activity::Waiting(waiter.wait), waiter.age);
    let with_stack = |mut object: Value, id: StackId| {
        object["stack"] = stack(id);
        object
    };
    let deadlock = |deadlock: &Deadlock| {
        let threads =
            deadlock.members.iter().map(|member| with_stack(waiter(member), member.stack));
        json!({
            "text": teller.deadlock_headline(deadlock),
            "age_ns": deadlock.age.ns,
            "ended_ns": deadlock.ended_ns,
            "threads": Vec::from_iter(threads),
        })
    };
    let chain = |chain: &Chain| {
        let (end, root) = match chain.root {
            Root::Thread { thread, stack, activity, age } => {
                ("thread", with_stack(doing(thread, activity, age), stack))
            }
            Root::Deadlock(thread) => ("deadlock", name(thread)),
            Root::Cycle(thread) => ("cycle", name(thread)),
            Root::Owners => ("owners", Value::Null),
            Root::Unknown => ("unknown", Value::Null),
        };
        json!({
            "text": teller.chain_headline(chain),
            "threads": Vec::from_iter(chain.waiters.iter().map(waiter)),
            "through": Vec::from_iter(chain.through.iter().map(waiter)),
            "end": end,
            "root": root,
            "blocked_ns": chain.blocked_ns,
            "routine": chain.is_routine,
        })
    };
    let long_wait = |group: &LongWait| {
        json!({
            "text": teller.long_wait_headline(group),
            "age_ns": group.waiters[0].age.ns,
            "routine": group.is_routine(),
            "threads": Vec::from_iter(group.waiters.iter().map(waiter)),
            "stack": stack(group.waiters[0].stack),
        })
    };
    json!({
        "deadlocks": Vec::from_iter(hangs.deadlocks.iter().map(deadlock)),
        "deadlock_search_complete": !hangs.is_partial,
        "chains": Vec::from_iter(hangs.chains.iter().map(chain)),
        "long_waits": Vec::from_iter(hangs.long_waits.iter().map(long_wait)),
    })
}
