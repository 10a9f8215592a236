//! What Enter and `?` open: stacks and causes, and the help. A page does not change while it is
//! read.

use crate::sheet::{RowKey, held_up};
use sample_analysis::{Need, Part, WaitGroup};
use sample_profile::{Profile, StackId};
use sample_report::{Account, Teller, phrases, share};
use std::cmp::Reverse;

/// The most stacks, waits, and threads of one wait, on a page.
const STACKS: usize = 10;
const WAITS: usize = 5;
const THREADS: usize = 3;

const HELP: &str = "\
1 2 3, Tab   Findings, threads or functions, over the last 5 seconds
Up, Down     Select; also PgUp, PgDn, Home and End
Enter        Open the stacks and causes of what is selected
p, t, j      Keep one process, thread or jail, by its id or name
Esc          Close a page, or undo the filters
o            Sort by the next column
Space        Pause the view, or go on. The sampling does not stop
s            Save the last minute as top-N.sample, for sample report
q, Ctrl-C    Quit

CPU%         Time on a CPU; of a function, without its callees
TOTAL%       A function's time on a CPU with its callees
WAIT%        Time held up, or waiting for a CPU. Idle waits do not count
             100 is one thread, all the time";

#[derive(Default)]
pub struct Page {
    pub lines: Vec<PageLine>,
    pub scroll: usize,
}

pub struct PageLine {
    pub indent: usize,
    pub text: String,
    pub is_heading: bool,
}

impl Page {
    /// The keys and columns, then the run's losses and notes.
    pub fn help(profile: Option<&Profile>) -> Self {
        let mut page = Self::default();
        page.heading("Keys and columns".into());
        HELP.lines().for_each(|line| page.add(2, line.into()));
        let notes = profile.map(notes).unwrap_or_default();
        if !notes.is_empty() {
            page.heading("Losses and notes".into());
        }
        notes.into_iter().for_each(|note| page.add(2, note));
        page
    }

    /// For a thread, `teller` must keep that thread alone, so that the causes are its own.
    pub fn of(subject: &RowKey, teller: &Teller<'_>) -> Self {
        let mut page = Self::default();
        let (selection, functions) = (teller.selection, teller.sites.functions);
        match subject {
            RowKey::Finding(number) => {
                let account = teller.tell(teller.findings.ranked[*number]);
                page.account(&account);
                page.links(teller, &account);
            }
            RowKey::Thread { .. } => {
                let entries = selection.entries.iter();
                let parts = Vec::from_iter(entries.map(|entry| Part::of(selection, entry)));
                if let Some(first) = parts.first() {
                    page.heading(phrases::thread(selection.profile, first.thread));
                }
                page.waits(teller, |_| true);
                page.stacks(teller, parts);
            }
            RowKey::Function(name) => {
                page.heading(name.clone());
                page.waits(teller, |group| functions[group.site.function].name == **name);
                let running = teller.findings.programs.iter().flat_map(|load| &load.parts);
                let calls_it = |part: &&Part| {
                    teller.sites.all(part.stack).any(|site| functions[site.function].name == **name)
                };
                page.stacks(
                    teller,
                    running.chain(held_up(teller)).filter(calls_it).copied().collect(),
                );
            }
        }
        page
    }

    fn add(&mut self, indent: usize, text: String) {
        self.lines.push(PageLine { indent, text, is_heading: false });
    }

    fn heading(&mut self, text: String) {
        if !self.lines.is_empty() {
            self.add(0, String::new());
        }
        self.lines.push(PageLine { indent: 0, text, is_heading: true });
    }

    fn account(&mut self, account: &Account) {
        self.heading(account.headline.clone());
        for detail in &account.details {
            self.add(2 + 2 * detail.depth, format!("- {}", detail.text));
        }
    }

    fn waits(&mut self, teller: &Teller<'_>, is_wanted: impl Fn(&WaitGroup) -> bool) {
        let groups = teller.findings.waits.iter().filter(|group| group.need != Need::Idle);
        for group in groups.filter(|group| is_wanted(group)).take(WAITS) {
            self.account(&teller.waiting(group));
        }
    }

    /// The waiters of a finding and each of its causes, with their stacks.
    fn links(&mut self, teller: &Teller<'_>, account: &Account) {
        for link in &account.links {
            let threads = link.threads.iter().take(THREADS);
            let mut names =
                Vec::from_iter(threads.map(|one| phrases::thread(teller.selection.profile, one.0)));
            let more = link.threads.len().saturating_sub(THREADS);
            names.extend((more > 0).then(|| format!("and {more} more")));
            self.heading(names.join(", "));
            link.lines.iter().for_each(|line| self.add(2, line.clone()));
            link.seen.into_iter().for_each(|(_, stack)| self.stack(teller, stack));
        }
    }

    /// The heaviest paths of functions among some parts.
    fn stacks(&mut self, teller: &Teller<'_>, mut parts: Vec<Part>) {
        parts.sort_by_key(|part| Reverse(part.ns));
        let sums = Part::sums(&parts, |part| {
            let path = Vec::from_iter(teller.sites.all(part.stack).map(|site| site.function));
            (teller.selection.state_name(part.activity), path)
        });
        for &(part, ns) in sums.iter().take(STACKS) {
            let doing = phrases::activity(teller.selection.profile, part.activity).join("; ");
            self.heading(format!("{} {doing}", share(ns, Part::total(&parts))));
            self.stack(teller, part.stack);
        }
    }

    /// Innermost first, as the first lines are the ones on the screen.
    fn stack(&mut self, teller: &Teller<'_>, stack: StackId) {
        for site in teller.sites.all(stack) {
            let function = &teller.sites.functions[site.function];
            let kernel = if function.is_kernel { " [kernel]" } else { "" };
            self.add(4, format!("{}{kernel}", function.name));
        }
    }
}

/// What the reader must know to trust the view.
pub fn notes(profile: &Profile) -> Vec<String> {
    let notices = profile.notices.iter().map(|line| sample_analysis::printable(line).into_owned());
    sample_report::warnings(profile).into_iter().chain(notices).collect()
}
