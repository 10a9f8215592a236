//! The summary: the findings on one screen, the most important first.

use crate::{
    findings::Teller,
    words::{plural, wrap},
};
use std::io::{self, Write};

const COLUMNS: usize = 100;
const LINES: usize = 60;
/// The most lines of one finding, of the opening, and of the idle waits.
const PARAGRAPH: usize = 16;
const OPENING: usize = 6;
const IDLE: usize = 8;
/// The most findings. Past these, the rest of the report serves better.
pub(crate) const FINDINGS: usize = 10;

pub(crate) fn write(teller: &Teller<'_>, out: &mut dyn Write) -> io::Result<()> {
    let mut lines =
        Vec::from_iter(teller.opening().iter().flat_map(|line| wrap("", line, 2, COLUMNS)));
    lines.truncate(OPENING);
    let mut idle = Vec::new();
    if let Some((count, places)) = teller.idle() {
        idle.extend([String::new(), count]);
        idle.extend(places.iter().flat_map(|place| wrap("   - ", place, 5, COLUMNS)));
        idle.truncate(IDLE);
    }
    // Two lines are kept for the count of what does not fit.
    let room = LINES - idle.len() - 2;
    let (ranked, mut shown) = (&teller.findings.ranked, 0);
    for &finding in ranked.iter().take(FINDINGS) {
        let account = teller.tell(finding);
        let mut paragraph = vec![String::new()];
        paragraph.extend(account.lines(shown + 1, COLUMNS).concat());
        if paragraph.len() > PARAGRAPH {
            paragraph.truncate(PARAGRAPH - 1);
            paragraph.push("   - and more, which --format json lists".into());
        }
        if lines.len() + paragraph.len() > room {
            break;
        }
        lines.extend(paragraph);
        shown += 1;
    }
    if shown < ranked.len() {
        let rest = plural(ranked.len() - shown, "lesser finding");
        lines.extend([String::new(), format!("Not shown: {rest}, which --format json lists.")]);
    }
    lines.iter().chain(&idle).try_for_each(|line| writeln!(out, "{line}"))
}
