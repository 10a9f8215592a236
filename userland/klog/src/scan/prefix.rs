//! Strips what tools put before and after a kernel's line, in any combination.

use super::Line;
use super::clock::{self, Stamp};
use crate::syntax::cursor::Cursor;

/// The names under which log daemons file the kernel's messages.
const KERNEL_TAGS: [&str; 4] = ["kernel", "/kernel", "vmunix", "klogd"];
const LEVELS: [&str; 13] = [
    "emergency",
    "emerg",
    "alert",
    "critical",
    "crit",
    "error",
    "err",
    "warning",
    "warn",
    "notice",
    "informational",
    "info",
    "debug",
];
/// How many columns, such as host and level, can lie between a clock and the tag.
const MAX_COLUMNS: usize = 4;
/// How far into a line the kernel's own stamp is looked for, behind an unknown prefix.
const MAX_UNKNOWN_PREFIX: usize = 200;

#[derive(Default)]
pub(super) struct Prefixes {
    /// Lines of the first host need no label to keep them apart from those of others.
    first_host: Option<String>,
}

/// What the prefixes of one line say.
#[derive(Default)]
struct Found<'a> {
    stamp: Stamp,
    host: &'a str,
    program: &'a str,
    caller: &'a str,
}

impl Prefixes {
    pub fn strip(&mut self, line: &str) -> Line {
        let mut text = Cursor(line);
        let mut found = Found::default();
        while found.strip_one(text.blanks()).is_some() {}
        if found.stamp.uptime.is_none()
            && let Some(start) = find_kernel_stamp(text.0).or_else(|| find_kernel_tag(text.0))
        {
            text = Cursor(&text.0[start..]);
            while found.strip_one(text.blanks()).is_some() {}
        }
        let mut host = found.host;
        if !host.is_empty() && self.first_host.get_or_insert_with(|| host.to_owned()) == host {
            host = "";
        }
        let stamp = (!found.stamp.text.is_empty()).then_some(found.stamp);
        let speaker = [host, found.program, found.caller].concat();
        Line { text: strip_suffix(text.0).to_owned(), speaker, stamp, ..Line::default() }
    }
}

impl<'a> Found<'a> {
    fn strip_one(&mut self, text: &mut Cursor<'a>) -> Option<()> {
        text.attempt(quoting)
            .or_else(|| text.attempt(level))
            .or_else(|| text.attempt(|text| self.bracket(text)))
            .or_else(|| text.attempt(|text| self.kmsg(text)))
            .or_else(|| text.attempt(|text| self.syslog(text)))
            .or_else(|| text.attempt(kernel_tag))
    }

    fn note(&mut self, start: &str, text: Cursor<'_>) {
        if self.stamp.text.is_empty() {
            self.stamp.text = start[..start.len() - text.0.len()].to_owned();
        }
    }

    /// `[ 12.345678]`, `[Tue Jan  7 18:02:33 2025]`, `[  +0.000012]`, `[ T123]`
    fn bracket(&mut self, text: &mut Cursor<'a>) -> Option<()> {
        let start = text.eat("[")?.blanks().0;
        if let Some(time) = clock::clock(text) {
            self.stamp.clock.get_or_insert(time);
            self.note(start, *text);
        } else if let Some(uptime) = clock::uptime(text) {
            // powerpc's `[00000000]` is a stack pointer.
            let digits = &start[..start.len() - text.0.len()];
            (digits.len() < 8 || digits.contains('.')).then_some(())?;
            text.0.starts_with([']', ' ']).then_some(())?;
            self.stamp.uptime = Some(uptime);
            self.note(start, *text);
        } else if text.eat_any(&["T", "C"]).is_some() {
            text.digits()?;
            text.0.starts_with(']').then_some(())?;
            self.caller = &start[..start.len() - text.0.len()];
        } else {
            text.skip("<");
            let delta =
                text.blanks().take(|byte| byte.is_ascii_digit() || b"+.".contains(&byte))?;
            delta.contains('.').then_some(())?;
            text.skip(">");
        }
        // `dmesg -d` adds the time since the line before.
        text.attempt(|text| text.blanks().eat("<")?.until(">"));
        text.eat("]").map(drop)
    }

    /// `4,1409,93417220533,-,caller=T1;`
    fn kmsg(&mut self, text: &mut Cursor<'a>) -> Option<()> {
        text.digits()?;
        text.eat(",")?.digits()?;
        let uptime = text.eat(",")?.decimal()?;
        let fields = text.until(";")?;
        self.caller =
            fields.split(',').find_map(|field| field.strip_prefix("caller=")).unwrap_or("");
        self.stamp.uptime = Some(uptime);
        self.stamp.text = format!("{}.{:06}", uptime / 1_000_000, uptime % 1_000_000);
        Some(())
    }

    /// A clock, and perhaps the columns after it, up to a program's tag.
    fn syslog(&mut self, text: &mut Cursor<'a>) -> Option<()> {
        // RFC 5424 starts with its version.
        text.skip("1 ");
        let start = text.0;
        let time = clock::clock(text)?;
        self.stamp.clock.get_or_insert(time);
        self.note(start, *text);
        text.skip(":");
        text.attempt(|text| self.columns(text));
        Some(())
    }

    fn columns(&mut self, text: &mut Cursor<'a>) -> Option<()> {
        let is_separator = |byte: u8| byte.is_ascii_whitespace() || b",|\"".contains(&byte);
        let (mut host, mut after_host) = ("", false);
        for _ in 0..=MAX_COLUMNS {
            text.take(is_separator)?;
            let column = text.take(|byte| !is_separator(byte))?;
            // A number is no host or level: it starts a row of procstat.
            column.parse::<u64>().is_err().then_some(())?;
            let tag = column.trim_end_matches(':').split('[').next().unwrap_or("");
            // In `Unable to handle kernel paging request`, the word is no tag.
            let in_prose = column == tag
                && after_host
                && text
                    .0
                    .strip_prefix(' ')
                    .is_some_and(|rest| !rest.starts_with([' ', '\t', '-', '|']));
            if KERNEL_TAGS.contains(&tag) && !in_prose {
                self.host = host;
                text.take(is_separator);
                while text.skip("- ") {}
                return Some(());
            }
            if column.ends_with("]:") && !tag.is_empty() && !host.is_empty() {
                (self.host, self.program) = (host, column);
                return Some(());
            }
            after_host = !is_level(column);
            if after_host {
                host = column;
            }
        }
        None
    }
}

/// `Notice`, `kern.warn` or `<kern.crit>`
fn is_level(column: &str) -> bool {
    column.starts_with(['<', '['])
        || column.starts_with("kern.")
        || LEVELS.iter().any(|level| column.eq_ignore_ascii_case(level))
}

/// Mail's `>`, a diff's `+`, and the marks of Markdown, tables and CSV.
fn quoting(text: &mut Cursor<'_>) -> Option<()> {
    if text.0.starts_with("--") || text.0.starts_with("-> ") {
        return None;
    }
    let marks = [
        ">", "+", "-", "|", "`", "\"", ",", "* ", "**", "# ", "// ", "<pre>", "<code>", "MESSAGE=",
        "login: ",
    ];
    text.eat_any(&marks).map(drop)
}

/// `<4>`, FreeBSD's `<kern.crit>`, and the `kern  :warn  : ` of `dmesg -x`.
fn level(text: &mut Cursor<'_>) -> Option<()> {
    if text.skip("<") {
        text.take(|byte| byte.is_ascii_digit() || byte.is_ascii_lowercase() || byte == b'.')?;
        return text.eat(">").map(drop);
    }
    text.eat("kern")?.blanks().eat(":")?.take(|byte| byte.is_ascii_lowercase())?;
    text.blanks().eat(":").map(drop)
}

/// `kernel:`, perhaps after a host.
fn kernel_tag(text: &mut Cursor<'_>) -> Option<()> {
    if !text.skip("kernel:") {
        text.word()?;
        text.eat(" kernel:")?;
    }
    Some(())
}

fn find_kernel_stamp(line: &str) -> Option<usize> {
    let starts = line.match_indices('[').map(|(at, _)| at);
    starts.take_while(|&at| at < MAX_UNKNOWN_PREFIX).find(|&at| {
        let mut text = Cursor(&line[at + 1..]);
        let fraction = text.blanks().digits().and_then(|_| text.eat(".")?.digits());
        fraction.is_some_and(|digits| digits.len() == 6) && text.skip("]")
    })
}

fn find_kernel_tag(line: &str) -> Option<usize> {
    line.find(" kernel: ").filter(|&at| at < MAX_UNKNOWN_PREFIX).map(|blank| blank + 1)
}

fn strip_suffix(text: &str) -> &str {
    let text = text.trim_end_matches([' ', '\t', '|', '`', char::REPLACEMENT_CHARACTER]);
    let text = ["</pre>", "</code>"].iter().fold(text, |text, tag| text.trim_end_matches(tag));
    // A quote without a partner closes a CSV field.
    match text.strip_suffix('"') {
        Some(inner) if inner.matches('"').count() % 2 == 0 => inner.trim_end(),
        _ => text,
    }
}
