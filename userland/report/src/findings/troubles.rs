//! Deadlocks, blocked chains and long waits in words.

use super::{Account, Detail, Link, Teller};
use crate::{phrases, words};
use sample_analysis::{Activity, Age, Chain, Deadlock, LongWait, Root, Waiter, resource_of};
use sample_profile::{Resource, StackId, Wait, WaitId, WaitState};

/// The most links of a chain in its headline, and of a chain or a cycle in its details.
const LINKS: usize = 4;

impl Teller<'_> {
    pub fn deadlock_headline(&self, deadlock: &Deadlock) -> String {
        let who = match (deadlock.members.len(), self.selection.is_still) {
            (1, true) => return "Deadlock: 1 thread waits for itself".into(),
            (count, true) => return format!("Deadlock: {count} threads wait for each other"),
            (1, false) => "1 thread has waited for itself".to_owned(),
            (count, false) => format!("{count} threads have waited for each other"),
        };
        let ended =
            deadlock.ended_ns.map(|ns| format!(", until {} into the run", words::duration(ns)));
        format!("Deadlock: {who} for {}{}", words::age(deadlock.age), ended.unwrap_or_default())
    }

    /// A wait and, where ages are known, for how long it has lasted.
    pub fn lasted(&self, wait: WaitId, age: Age) -> String {
        let wait = phrases::wait(&self.selection.profile.waits[wait]);
        if self.selection.is_still { wait } else { format!("{wait}, for {}", words::age(age)) }
    }

    pub fn chain_headline(&self, chain: &Chain) -> String {
        let profile = self.selection.profile;
        let verb = match (chain.waiters.iter().any(|waiter| waiter.is_current), chain.waiters.len())
        {
            (false, _) => "waited",
            (true, 1) => "waits",
            (true, _) => "wait",
        };
        let links = Vec::from_iter(chain.waiters.iter().take(1).chain(&chain.through));
        let root_stack = match chain.root {
            Root::Thread { stack, .. } => Some(stack),
            _ => None,
        };
        let step = |number: usize| {
            let next = links.get(number + 1).map(|next| next.stack).or(root_stack);
            self.step(&profile.waits[links[number].wait], next)
        };
        let mut text = format!("{} {verb} for {}", self.who(&chain.waiters), step(0));
        if links.len() > LINKS {
            let (between, last) = (links.len() - 2, step(links.len() - 1));
            text += &format!(", and through {between} more waits for {last}");
        } else {
            text.extend((1..links.len()).map(|link| format!(", which waits for {}", step(link))));
        }
        text.extend(self.end(chain.root).map(|end| format!(", which {end}")));
        text
    }

    pub fn long_wait_headline(&self, long: &LongWait) -> String {
        let (oldest, count) = (&long.waiters[0], long.waiters.len());
        let wait = &self.selection.profile.waits[oldest.wait];
        let verb = match (long.waiters.iter().any(|waiter| waiter.is_current), count) {
            (false, _) => "waited",
            (true, 1) => "has waited",
            (true, _) => "have waited",
        };
        let age = match count {
            1 => words::age(oldest.age),
            _ if oldest.age.is_exact => format!("up to {}", words::age(oldest.age)),
            _ => format!("up to {} or more", words::duration(oldest.age.ns)),
        };
        let what = match phrases::blocker(wait) {
            Some(blocker) => format!(" for {blocker}"),
            None if count > 1 => format!(", {}", phrases::wait(wait)),
            None => {
                format!(" in {}, {}", self.site(oldest.thread, oldest.stack), phrases::wait(wait))
            }
        };
        format!("{} {verb} {age}{what}", self.who(&long.waiters))
    }

    pub(super) fn deadlock(&self, deadlock: &Deadlock) -> Account {
        let profile = self.selection.profile;
        let member = |member: &Waiter| {
            let (thread, site) =
                (phrases::thread(profile, member.thread), self.site(member.thread, member.stack));
            let blocker = phrases::blocker(&profile.waits[member.wait]).unwrap_or_default();
            Detail::new(0, format!("{thread}, in {site}, waits for {blocker}"))
        };
        Account {
            kind: "deadlock",
            headline: self.deadlock_headline(deadlock),
            details: deadlock.members.iter().take(LINKS).map(member).collect(),
            links: deadlock.members.iter().map(|&member| self.link(&[member])).collect(),
        }
    }

    pub(super) fn chain(&self, chain: &Chain) -> Account {
        let profile = self.selection.profile;
        let waiters = chain.waiters.iter().take(1).chain(&chain.through);
        let mut details = Vec::from_iter(waiters.take(LINKS).map(|one| self.detail(one)));
        let mut links = vec![self.link(&chain.waiters)];
        links.extend(chain.through.iter().map(|&link| self.link(&[link])));
        match chain.root {
            Root::Thread { thread, stack, activity, age } => {
                details.push(match activity {
                    Activity::Waiting(wait) => {
                        self.detail(&Waiter { thread, stack, wait, age, is_current: true })
                    }
                    Activity::Running(_) => {
                        let (thread, site) =
                            (phrases::thread(profile, thread), self.site(thread, stack));
                        Detail::new(0, format!("{thread}, in {site}: running"))
                    }
                });
                links.push(Link {
                    threads: vec![(thread, Some(activity), age)],
                    lines: phrases::activity(profile, activity),
                    seen: Some((activity, stack)),
                });
            }
            Root::Deadlock(thread) | Root::Cycle(thread) => links.push(Link {
                threads: vec![(thread, None, Age::default())],
                lines: Vec::from_iter(self.end(chain.root)),
                seen: None,
            }),
            Root::Owners | Root::Unknown => {}
        }
        Account { kind: "chain", headline: self.chain_headline(chain), details, links }
    }

    pub(super) fn long_wait(&self, long: &LongWait) -> Account {
        Account {
            kind: "long-wait",
            headline: self.long_wait_headline(long),
            details: long.waiters.iter().take(LINKS).map(|waiter| self.detail(waiter)).collect(),
            links: vec![self.link(&long.waiters)],
        }
    }

    /// What the thread at the end of a chain does.
    pub fn end(&self, root: Root) -> Option<String> {
        Some(match root {
            Root::Owners | Root::Unknown => return None,
            Root::Deadlock(_) => "is in a deadlock".into(),
            Root::Cycle(_) => "closes a cycle, too brief to be called stuck".into(),
            Root::Thread { activity: Activity::Running(_), .. } => "is running".into(),
            Root::Thread { activity: Activity::Waiting(wait), .. } => {
                let wait = &self.selection.profile.waits[wait];
                match phrases::blocker(wait) {
                    Some(blocker) => format!("waits for {blocker}"),
                    None if wait.state == WaitState::Runnable => "waits for a CPU".into(),
                    None if wait.state == WaitState::Stopped => "is stopped".into(),
                    None => format!("is {}", phrases::wait(wait)),
                }
            }
        })
    }

    /// What one wait of a chain is for. `owner` is the stack of the thread behind it.
    fn step(&self, wait: &Wait, owner: Option<StackId>) -> String {
        let is_quiescing = || {
            let mut path = Vec::new();
            owner.inspect(|&stack| self.sites.functions.of_stack(stack, &mut path));
            path.iter().any(|&id| self.sites.functions[id].name == "txg_quiesce_thread")
        };
        let text = match resource_of(wait) {
            Some(Resource::PoolSync) if is_quiescing() => {
                Some(format!("the quiesce thread of {}", phrases::pool(wait)))
            }
            Some(Resource::PoolSync) => phrases::object(wait),
            Some(Resource::WriteThrottle) => {
                phrases::object(wait).map(|object| object + ", and so for its sync thread")
            }
            _ => phrases::blocker(wait),
        };
        text.unwrap_or_default()
    }

    fn who(&self, waiters: &[Waiter]) -> String {
        phrases::threads(self.selection.profile, waiters.iter().map(|waiter| waiter.thread))
    }

    fn detail(&self, waiter: &Waiter) -> Detail {
        let profile = self.selection.profile;
        let (thread, site) =
            (phrases::thread(profile, waiter.thread), self.site(waiter.thread, waiter.stack));
        Detail::new(0, format!("{thread}, in {site}: {}", self.lasted(waiter.wait, waiter.age)))
    }

    /// Threads in one wait, with the stack of the first.
    fn link(&self, waiters: &[Waiter]) -> Link {
        let activity = |waiter: &Waiter| Activity::Waiting(waiter.wait);
        Link {
            threads: waiters.iter().map(|one| (one.thread, Some(activity(one)), one.age)).collect(),
            lines: phrases::activity(self.selection.profile, activity(&waiters[0])),
            seen: Some((activity(&waiters[0]), waiters[0].stack)),
        }
    }
}
