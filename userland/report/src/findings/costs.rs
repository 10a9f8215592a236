//! Waits with their causes, the queue for the CPUs, and hot code in words.

use super::{Account, Detail, Link, Teller};
use crate::{
    phrases,
    words::{self, share},
};
use sample_analysis::{
    Activity, Age, Cause, Conduct, Load, Need, Part, WaitGroup, is_for_lock, is_io, resource_of,
};
use sample_profile::{Wait, WaitState};

/// The most causes, or functions, in one list.
const ROWS: usize = 3;
/// A row after the first is shown if it has one part in this many of the finding's time.
const SHOWN: u64 = 20;

/// `waiting for I/O on device ada0`, or else the wait as the kernel tells it.
pub(super) fn doing(wait: &Wait) -> String {
    match (phrases::object(wait), wait.state) {
        (Some(object), _) => format!("waiting for {object}"),
        (None, WaitState::Runnable) => "waiting for a CPU".into(),
        (None, _) => phrases::wait(wait),
    }
}

/// The first rows of a list that is sorted by `ns`.
fn heaviest<T>(rows: &[T], whole: u64, ns: impl Fn(&T) -> u64) -> impl Iterator<Item = &T> {
    let rows = rows.iter().take(ROWS).enumerate();
    rows.filter(move |(rank, row)| *rank == 0 || ns(row) >= whole / SHOWN).map(|(_, row)| row)
}

impl Teller<'_> {
    pub(super) fn waiting(&self, group: &WaitGroup) -> Account {
        let (profile, wait) = (self.selection.profile, &self.selection.profile.waits[group.wait]);
        let what = match resource_of(wait) {
            Some(resource) if group.objects > 1 => {
                let kind = phrases::resource(resource);
                let ending = if kind.ends_with('x') { "es" } else { "s" };
                format!("waiting for any of {} {kind}{ending}", group.objects)
            }
            None if is_for_lock(&self.sites, group.parts[0].stack, wait) => {
                "waiting for a lock".into()
            }
            _ => doing(wait),
        };
        let headline = format!(
            "{} in {}, {what}",
            self.spends(&group.parts, group.ns, group.threads_ns),
            phrases::site(&self.sites, group.site),
        );
        let mut details = Vec::new();
        let mut links =
            vec![self.link_of(&group.parts, phrases::activity(profile, group.parts[0].activity))];
        self.causes(&group.causes, group.ns, 0, &mut details, &mut links);
        let known = group.causes.iter().map(|cause| cause.ns).fold(0, u64::saturating_add);
        let unknown = group.ns.saturating_sub(known);
        if known > 0 && unknown >= group.ns / SHOWN {
            details.push(Detail::new(
                0,
                format!("{} from an unknown cause", share(unknown, group.ns)),
            ));
        } else if known == 0 && !is_io(wait) && wait.state != WaitState::Stopped {
            let text = match group.need {
                Need::Doubtful => "no other thread is known to cause it; it may only lack work",
                _ => "the cause is unknown",
            };
            details.push(Detail::new(0, text.into()));
        }
        Account { kind: "waiting", headline, details, links }
    }

    pub(super) fn queue(&self, queue: &Load) -> Account {
        let (selection, profile) = (self.selection, self.selection.profile);
        let cpus = profile.run.cpus.len();
        let all = selection.duration_ns().saturating_mul(cpus as u64);
        let running = self.findings.spent.running;
        let mut details = Vec::new();
        // A probe that fires on one CPU cannot tell who had the others.
        if profile.run.probes.get(usize::from(selection.probe)).is_none_or(|p| p.every_cpu) {
            let of = format!("of the time of {}", words::plural(cpus, "CPU"));
            let programs = heaviest(&self.findings.programs, all, |load| load.ns).map(|load| {
                let who = phrases::threads(profile, load.threads.iter().copied());
                format!("{} {of} went to {who}", share(load.ns, all))
            });
            details.extend(programs.map(|text| Detail::new(0, text)));
            if !profile.run.whole_system && running < all - all / SHOWN {
                let rest = share(all - running, all);
                let text =
                    format!("{rest} {of} went to threads that were not sampled, or was idle");
                details.push(Detail::new(0, text));
            }
        }
        let spends = self.spends(&queue.parts, queue.ns, queue.threads_ns);
        Account {
            kind: "cpu-queue",
            headline: format!("{spends} waiting for a CPU"),
            details,
            links: vec![self.link_of(&queue.parts, vec!["waiting for a CPU".into()])],
        }
    }

    pub(super) fn running(&self, load: &Load) -> Account {
        let functions = Part::sums(&load.parts, |part| self.sites.of(part.stack).function);
        let (mut details, mut links) = (Vec::new(), Vec::new());
        for &(first, ns) in heaviest(&functions, load.ns, |&(_, ns)| ns) {
            let function = self.sites.of(first.stack).function;
            let is_there = |part: &&Part| self.sites.of(part.stack).function == function;
            let parts = Vec::from_iter(load.parts.iter().filter(is_there).copied());
            let hottest = Part::sums(&parts, |part| self.sites.of(part.stack))[0].0;
            let mut text = format!("{} in {}", share(ns, load.ns), self.site(hottest.stack));
            let (leaf, leaf_ns) =
                Part::sums(&parts, |part| self.sites.innermost(part.stack).function)[0];
            let leaf = self.sites.innermost(leaf.stack);
            if leaf.function != function && !leaf.function.is_marker() && leaf_ns > ns / 2 {
                text += &format!(", most of it in {}", phrases::site(&self.sites, leaf));
            }
            links.push(self.link_of(&parts, vec![text.clone()]));
            details.push(Detail::new(0, text));
        }
        let cpus = load.ns as f64 / self.selection.duration_ns().max(1) as f64;
        let who = phrases::threads(self.selection.profile, load.threads.iter().copied());
        let verb = if load.threads.len() == 1 { "uses" } else { "use" };
        let headline = match cpus < 1.05 {
            true => {
                let duration = self.selection.duration_ns();
                format!("{who} {verb} {} of a CPU", share(load.ns.min(duration), duration))
            }
            false => format!("{who} {verb} {cpus:.1} CPUs"),
        };
        Account { kind: "running", headline, details, links }
    }

    /// A line and a link for each of the heaviest causes, and below it for its own.
    fn causes(
        &self,
        causes: &[Cause],
        whole: u64,
        depth: usize,
        details: &mut Vec<Detail>,
        links: &mut Vec<Link>,
    ) {
        let profile = self.selection.profile;
        for cause in heaviest(causes, whole, |cause| cause.ns) {
            let share = share(cause.ns, whole);
            let text = match &cause.conduct {
                Conduct::Unsampled(owner) => {
                    format!("{share} from {}, which was not sampled", phrases::owner(owner))
                }
                Conduct::Seen { site, parts } => {
                    let who = match Part::threads(parts)[..] {
                        [only] => phrases::thread(profile, only),
                        ref all => phrases::threads(profile, all.iter().copied()),
                    };
                    let doing = match parts[0].activity {
                        Activity::Running(_) => "on a CPU".into(),
                        Activity::Waiting(wait) => doing(&profile.waits[wait]),
                    };
                    let site = phrases::site(&self.sites, *site);
                    links.push(self.link_of(parts, vec![format!("{share} of the wait, {doing}")]));
                    format!("{share} from {who}, in {site}, {doing}")
                }
            };
            details.push(Detail::new(depth, text));
            self.causes(&cause.causes, whole, depth + 1, details, links);
        }
    }

    /// `4 threads of app (pid 1) spend 88% of their time`.
    fn spends(&self, parts: &[Part], ns: u64, whole: u64) -> String {
        let threads = Part::threads(parts);
        let (verb, whose) = if threads.len() == 1 { ("spends", "its") } else { ("spend", "their") };
        let profile = self.selection.profile;
        let process = profile.threads[threads[0]].process;
        let has_siblings = |(id, other): (_, &sample_profile::Thread)| {
            id != threads[0] && other.process == process
        };
        let who = match threads[..] {
            [only] if profile.threads.iter().any(has_siblings) => phrases::thread(profile, only),
            _ => phrases::threads(profile, threads),
        };
        format!("{who} {verb} {} of {whose} time", share(ns.min(whole), whole))
    }

    /// The threads of some parts, with the heaviest stack.
    fn link_of(&self, parts: &[Part], lines: Vec<String>) -> Link {
        let threads = Part::sums(parts, |part| part.thread).into_iter();
        let threads = threads.map(|(part, _)| (part.thread, Some(part.activity), Age::default()));
        Link { threads: threads.collect(), lines, seen: Some((parts[0].activity, parts[0].stack)) }
    }
}
