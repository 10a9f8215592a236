//! Waits with their causes, the queue for the CPUs, and hot code in words.

use super::{Account, Detail, Link, Teller};
use crate::{
    phrases,
    words::{self, share},
};
use sample_analysis::{
    Activity, Age, Cause, Conduct, Load, Need, OriginKind, Outside, Part, Relation, Serial, Site,
    WaitGroup, awaited, file_of, is_for_lock, is_timer, is_unread, resource_of,
};
use sample_profile::{Resource, StackId, ThreadId, WaitId, WaitState};

/// The most causes, or functions, in one list.
const ROWS: usize = 3;
/// A row after the first is shown if it has one part in this many of the finding's time.
const SHOWN: u64 = 20;
/// The most callers named for a wait, and for a cause or hot code, and the most letters of each list.
const CALLERS: (usize, usize) = (6, 170);
const NEAREST_CALLERS: (usize, usize) = (2, 60);

/// The first rows of a list that is sorted by `ns`.
fn heaviest<T>(rows: &[T], whole: u64, ns: impl Fn(&T) -> u64) -> impl Iterator<Item = &T> {
    let rows = rows.iter().take(ROWS).enumerate();
    rows.filter(move |(rank, row)| *rank == 0 || ns(row) >= whole / SHOWN).map(|(_, row)| row)
}

impl Teller<'_> {
    /// A wait with its causes, whether or not it is a finding.
    pub fn waiting(&self, group: &WaitGroup) -> Account {
        let (profile, wait) = (self.selection.profile, &self.selection.profile.waits[group.wait]);
        let first = Part { activity: Activity::Waiting(group.wait), ..group.parts[0] };
        let what = match (group.objects, resource_of(wait)) {
            (1, _) => self.doing(first.stack, group.wait),
            (count, None | Some(Resource::Io)) if file_of(wait).is_some() => {
                let storage = phrases::storage(wait).unwrap_or_default();
                format!("waiting for {} on {count} files, most on {storage}", phrases::call(wait))
            }
            (count, Some(resource)) if awaited(wait).next().is_none() => {
                let kind = phrases::resource(resource);
                let ending = if kind.ends_with('x') { "es" } else { "s" };
                format!("waiting for any of {count} {kind}{ending}")
            }
            (count, _) => {
                format!("{}, and {} like it", self.doing(first.stack, group.wait), count - 1)
            }
        };
        let what = match group.is_spin {
            true => {
                let taker =
                    self.sites.spinning_in(first.stack).map(|it| phrases::site(&self.sites, it));
                let taker = taker.map(|taker| format!(" in {taker}")).unwrap_or_default();
                let lock = what.trim_start_matches("waiting ");
                format!("spinning{taker} {lock}, \"{}\"", words::printable(&wait.message))
            }
            false => what,
        };
        let headline = format!(
            "{} in {}, {what}",
            self.spends(&group.parts, group.ns, group.threads_ns),
            phrases::site(&self.sites, group.site),
        );
        let callers = self.callers(&group.parts, CALLERS);
        let mut details =
            Vec::from_iter(callers.map(|it| Detail::new(0, format!("called from {it}"))));
        let mut links =
            vec![self.link_of(&group.parts, phrases::activity(profile, first.activity))];
        if group.is_spin {
            // A page finds threads by what they were doing, and these were on a CPU.
            links[0].threads.iter_mut().for_each(|thread| thread.1 = None);
        }
        self.causes(&group.causes, group.ns, 0, &mut details, &mut links);
        let known = Cause::total(&group.causes);
        let unknown = group.ns.saturating_sub(known);
        let text = match group.need {
            _ if OriginKind::of(&self.sites, first) != OriginKind::Unknown => None,
            _ if known > 0 => (unknown >= group.ns / SHOWN)
                .then(|| format!("{} from an unknown cause", share(unknown, group.ns))),
            Need::Doubtful => {
                Some("no other thread is known to cause it; it may only lack work".into())
            }
            _ if group.is_spin => Some("the cause is unknown".into()),
            _ if profile.run.wakers => {
                Some("the cause is unknown: no holder or waker was seen".into())
            }
            _ => Some("the cause is unknown; --wakers may find it".into()),
        };
        details.extend(text.map(|text| Detail::new(0, text)));
        Account {
            kind: if group.is_spin { "spinning" } else { "waiting" },
            headline,
            details,
            links,
        }
    }

    pub(super) fn serial(&self, serial: &Serial) -> Account {
        let (mut details, mut links) = (Vec::new(), Vec::new());
        self.causes(&serial.causes, serial.ns, 0, &mut details, &mut links);
        let headline = format!(
            "A serial step: for {} of the time only one process is at work, against {} in the rest",
            share(serial.ns, self.selection.duration_ns()),
            serial.width,
        );
        Account { kind: "serial", headline, details, links }
    }

    /// `waiting for I/O on device ada0`, or else the wait as the kernel tells it.
    pub(super) fn doing(&self, stack: StackId, wait: WaitId) -> String {
        let wait = &self.selection.profile.waits[wait];
        let is_unowned_lock = wait.blocker.is_none() && is_for_lock(&self.sites, stack, wait);
        match phrases::object(wait) {
            _ if wait.state == WaitState::Runnable => "waiting for a CPU".into(),
            Some(name) if is_unowned_lock && wait.lock_name.is_some() => {
                format!("waiting for lock {name}")
            }
            _ if is_unowned_lock => "waiting for a lock".into(),
            Some(object) => format!("waiting for {object}"),
            None if is_timer(wait) && wait.state == WaitState::Sleeping => {
                "sleeping on a timer".into()
            }
            None if is_unread(wait)
                && let Some(call) = self.sites.last_user(stack) =>
            {
                format!("waiting in {}", phrases::function(&self.sites, call.function))
            }
            None => phrases::wait(wait),
        }
    }

    /// `parse < load < serve`.
    fn callers(&self, parts: &[Part], (most, mut room): (usize, usize)) -> Option<String> {
        let names = self.sites.callers(parts, most).into_iter();
        let names = names.map(|function| phrases::function(&self.sites, function));
        let fits =
            |name: &String| room.checked_sub(name.len() + 3).map(|left| room = left).is_some();
        names.take_while(fits).reduce(|inner, outer| format!("{inner} < {outer}"))
    }

    /// A site and its nearest callers.
    pub(super) fn place(&self, site: Site, parts: &[Part]) -> String {
        let callers = self.callers(parts, NEAREST_CALLERS).map(|callers| format!(" < {callers}"));
        phrases::site(&self.sites, site) + &callers.unwrap_or_default()
    }

    /// `on a CPU`, or what the heaviest of some parts waits for.
    fn conduct(&self, parts: &[Part]) -> String {
        match parts[0].activity {
            Activity::Waiting(wait) => self.doing(parts[0].stack, wait),
            Activity::Running(_) => self.spinning(parts).unwrap_or_else(|| "on a CPU".into()),
        }
    }

    /// Says so if most of the time of some parts goes to spinning on a kernel lock.
    fn spinning(&self, parts: &[Part]) -> Option<String> {
        let taker = |part: &Part| self.sites.spinning_in(part.stack);
        let (part, ns) = Part::sums(parts, |part| taker(part).map(|site| site.function))[0];
        let site = taker(&part).filter(|_| ns > Part::total(parts) / 2)?;
        Some(format!("spinning on a kernel lock in {}", phrases::site(&self.sites, site)))
    }

    /// A process, if one of its threads is all of it.
    fn whom(&self, threads: &[ThreadId]) -> String {
        let profile = self.selection.profile;
        let process = profile.threads[threads[0]].process;
        let is_sibling = |(id, other): (_, &sample_profile::Thread)| {
            id != threads[0] && other.process == process
        };
        match threads {
            &[only] if profile.threads.iter().any(is_sibling) => phrases::thread(profile, only),
            _ => phrases::threads(profile, threads.iter().copied()),
        }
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
            let mut text = format!(
                "{} in {}",
                share(ns, load.ns),
                self.place(self.sites.of(hottest.stack), &parts)
            );
            let (leaf, leaf_ns) =
                Part::sums(&parts, |part| self.sites.innermost(part.stack).function)[0];
            let leaf = self.sites.innermost(leaf.stack);
            if let Some(spinning) = self.spinning(&parts) {
                text += &format!(", most of it {spinning}");
            } else if leaf.function != function && !leaf.function.is_marker() && leaf_ns > ns / 2 {
                text += &format!(", most of it in {}", phrases::site(&self.sites, leaf));
            }
            links.push(self.link_of(&parts, vec![text.clone()]));
            details.push(Detail::new(0, text));
        }
        // Time that is spread thin is told by what it is all for.
        if functions[0].1 <= load.ns / 2
            && let Some((trunk, ns)) = self.sites.trunk(&load.parts)
        {
            let text =
                format!("{} under {}", share(ns, load.ns), phrases::function(&self.sites, trunk));
            details.insert(0, Detail::new(0, text));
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
        if depth > 0 && Cause::total(causes) < whole / SHOWN {
            return;
        }
        for cause in heaviest(causes, whole, |cause| cause.ns) {
            let share = share(cause.ns, whole);
            let from = match cause.relation {
                Relation::Waker => format!("{share} until woken by"),
                Relation::Holder | Relation::Peer => format!("{share} from"),
            };
            let text = match &cause.conduct {
                Conduct::Unsampled(owner) => {
                    format!("{from} {}, which was not sampled", phrases::owner(owner))
                }
                Conduct::Outside(Outside::Timeout) => format!("{share} until its own timeout"),
                Conduct::Outside(Outside::Interrupt) => format!("{from} a device or the network"),
                Conduct::Outside(Outside::Remote(address)) => {
                    format!(
                        "{from} the other end, {}, which was not found on this machine",
                        words::printable(address)
                    )
                }
                Conduct::Seen { site, parts } => {
                    let (who, doing) = (self.whom(&Part::threads(parts)), self.conduct(parts));
                    links.push(self.link_of(parts, vec![format!("{share} of the time, {doing}")]));
                    format!("{from} {who}, in {}, {doing}", self.place(*site, parts))
                }
            };
            details.push(Detail::new(depth, text));
            self.causes(&cause.causes, whole, depth + 1, details, links);
        }
        let rest = &causes[heaviest(causes, whole, |cause| cause.ns).count()..];
        let parts = Vec::from_iter(rest.iter().flat_map(Cause::parts).copied());
        let ns = Part::total(&parts);
        if ns > 0 && ns >= whole / SHOWN {
            let trunk = self.sites.trunk(&parts).map(|(it, _)| phrases::function(&self.sites, it));
            let trunk =
                trunk.map(|trunk| format!(", most of it under {trunk}")).unwrap_or_default();
            let who = self.whom(&Part::threads(&parts));
            details.push(Detail::new(
                depth,
                format!("{} from {who}, elsewhere{trunk}", share(ns, whole)),
            ));
        }
    }

    /// `4 threads of app (pid 1) spend 88% of their time`.
    fn spends(&self, parts: &[Part], ns: u64, whole: u64) -> String {
        let threads = Part::threads(parts);
        let (verb, whose) = if threads.len() == 1 { ("spends", "its") } else { ("spend", "their") };
        let who = self.whom(&threads);
        format!("{who} {verb} {} of {whose} time", share(ns.min(whole), whole))
    }

    /// The threads of some parts, with the heaviest stack.
    fn link_of(&self, parts: &[Part], lines: Vec<String>) -> Link {
        let threads = Part::sums(parts, |part| part.thread).into_iter();
        let threads = threads.map(|(part, _)| (part.thread, Some(part.activity), Age::default()));
        Link { threads: threads.collect(), lines, seen: Some((parts[0].activity, parts[0].stack)) }
    }
}
