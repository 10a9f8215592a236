//! The findings, with the page's numbers for their threads and stacks.

use super::tables::Tables;
use crate::{
    findings::{self, Detail, Teller},
    phrases, summary, words,
};
use sample_analysis::{Activity, Finding, Hangs};
use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Panel {
    kind: &'static str,
    /// Whether the summary has it, as it has in the text report.
    is_ranked: bool,
    title: String,
    details: Vec<Detail>,
    links: Vec<Link>,
}

#[derive(Serialize)]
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

/// The summary's findings in their order, then the other deadlocks, chains and long waits.
pub(super) fn describe(teller: &Teller<'_>, tables: &mut Tables<'_>) -> Vec<Panel> {
    let Hangs { deadlocks, chains, long_waits, .. } = &teller.findings.hangs;
    let ranked = &teller.findings.ranked;
    let ranked = &ranked[..ranked.len().min(summary::FINDINGS)];
    let others = ((0..deadlocks.len()).map(Finding::Deadlock))
        .chain((0..chains.len()).map(Finding::Chain))
        .chain((0..long_waits.len()).map(Finding::LongWait))
        .filter(|finding| !ranked.contains(finding));
    let panel = |(place, finding)| {
        let account = teller.tell(finding);
        let is_routine = match finding {
            Finding::Chain(number) => chains[number].is_routine,
            Finding::LongWait(number) => long_waits[number].is_routine(),
            _ => false,
        };
        Panel {
            kind: if is_routine { "routine" } else { account.kind },
            is_ranked: place < ranked.len(),
            title: account.headline,
            details: account.details,
            links: account.links.into_iter().map(|one| link(one, tables)).collect(),
        }
    };
    ranked.iter().copied().chain(others).enumerate().map(panel).collect()
}

fn link(link: findings::Link, tables: &mut Tables<'_>) -> Link {
    let who = link.threads.iter().map(|&(thread, activity, age)| {
        let mut text = phrases::thread(tables.sites.profile, thread);
        text.extend((age.ns > 0).then(|| format!(", for {}", words::age(age))));
        let wait = activity.and_then(Activity::wait);
        Who {
            text,
            thread: tables.thread_number(thread),
            activity: wait.and_then(|w| tables.wait_number(w)),
        }
    });
    let who = who.collect();
    let stack = link.seen.map(|(_, stack)| tables.stack(stack)).unwrap_or_default();
    Link {
        who,
        state: link.seen.map(|(activity, stack)| tables.state(activity, stack)),
        lines: link.lines,
        stack: stack.into_iter().rev().collect(),
    }
}
