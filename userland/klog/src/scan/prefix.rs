//! Strips what tools put before and after a kernel's line, in any combination.

use memchr::memchr2_iter;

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
/// How long the date and the hour of a stamp can be.
const MAX_DATE: usize = 20;

#[derive(Default)]
pub(super) struct Prefixes {
    /// Lines of the first host need no label to keep them apart from those of others.
    first_host: Option<String>,
}

/// What the prefixes of one line say.
#[derive(Default)]
struct PrefixFacts<'a> {
    stamp: Stamp,
    host: &'a str,
    program: &'a str,
    caller: &'a str,
}

impl Prefixes {
    /// The first line of `text` without its wrapping, and the lines that were run together with it.
    pub fn strip<'a>(&mut self, text: &'a str) -> (Line, &'a str) {
        let mut text = Cursor(text);
        let mut found = PrefixFacts::default();
        loop {
            while found.strip_one(text.blanks()).is_some() {}
            let Some(length) = unknown_prefix(text.0, &found) else { break };
            text = Cursor(&text.0[length..]);
        }
        let (own, rest) = text.0.split_at(next_line_start(text.0).unwrap_or(text.0.len()));
        let mut host = found.host;
        if !host.is_empty() && self.first_host.get_or_insert_with(|| host.to_owned()) == host {
            host = "";
        }
        let line = Line {
            text: strip_suffix(own).to_owned(),
            speaker: [host, found.program, found.caller].concat(),
            host: found.host.to_owned(),
            stamp: (!found.stamp.text.is_empty()).then_some(found.stamp),
            ..Line::default()
        };
        (line, rest)
    }
}

impl<'a> PrefixFacts<'a> {
    fn strip_one(&mut self, text: &mut Cursor<'a>) -> Option<()> {
        text.attempt(quoting)
            .or_else(|| text.attempt(level))
            .or_else(|| text.attempt(|text| self.bracket(text)))
            .or_else(|| text.attempt(|text| self.kmsg(text)))
            .or_else(|| text.attempt(|text| self.syslog(text)))
            .or_else(|| text.attempt(kernel_tag))
            .or_else(|| text.attempt(|text| self.vendor_clock(text)))
            .or_else(|| text.attempt(vendor_label))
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
            text.0.starts_with([']', ' ', '@']).then_some(())?;
            // After a stamp, a whole number is a vendor's CPU.
            if digits.contains('.') || self.stamp.uptime.is_none() {
                self.stamp.uptime = Some(uptime);
            }
            self.note(start, *text);
            text.attempt(|text| text.eat("@")?.digits());
            text.attempt(|text| clock::clock(text.eat(" / ")?));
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

    /// `418.209326:` and `(05-19 16:41:18.526526000)`
    fn vendor_clock(&mut self, text: &mut Cursor<'a>) -> Option<()> {
        if text.skip("(") {
            self.stamp.clock.get_or_insert(clock::clock(text)?);
            return text.eat(")").map(drop);
        }
        let start = text.0;
        let uptime = precise_uptime(text).filter(|_| text.0.starts_with(':'))?;
        self.stamp.uptime = Some(uptime);
        self.note(start, *text);
        text.eat(":").map(drop)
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
        text.attempt(|text| self.columns(text)).or_else(|| text.attempt(logcat_columns));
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

/// Android's `0  0 W tag  :` and `W/tag( 0):`
fn logcat_columns(text: &mut Cursor<'_>) -> Option<()> {
    let has_ids = text.blanks().digits().is_some() && text.blanks().digits().is_some();
    text.blanks().eat_any(&["V", "D", "I", "W", "E", "F"])?.eat(if has_ids { " " } else { "/" })?;
    text.until(":").map(drop)
}

/// What vendors' kernels add after the stamp: `(2)[123:name]`, `I[0: name: 123]`, `[c1]`, `c1 `,
/// `[pid:123,cpu2,name]` and `[name:module&]`.
fn vendor_label(text: &mut Cursor<'_>) -> Option<()> {
    text.eat_any(&[".", "I"]);
    let has_cpu = text.attempt(|text| text.eat("(")?.digits().filter(|_| text.skip(")"))).is_some();
    if !text.skip("[") {
        let cpu = text.attempt(|text| text.eat("c")?.digits().filter(|digits| digits.len() == 1));
        return (has_cpu || cpu.is_some() && text.skip(" ")).then_some(());
    }
    let is_label = text
        .blanks()
        .attempt(|text| text.digits()?.len().le(&7).then(|| text.skip(":")))
        == Some(true)
        || text.eat_any(&["pid:", "name:"]).is_some()
        || text.eat_any(&["cpu", "c"]).and_then(Cursor::digits).is_some_and(|cpu| cpu.len() <= 2)
            && text.0.starts_with(']');
    is_label.then(|| text.until("]").map(drop))?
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
        ">",
        "+",
        "-",
        "|",
        "`",
        "\"",
        ",",
        "* ",
        "**",
        "# ",
        "// ",
        "<pre>",
        "<code>",
        "MESSAGE=",
        "login: ",
        "kmemleak: ",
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

/// Seconds since boot with all six digits of the kernel's own stamp.
fn precise_uptime(text: &mut Cursor<'_>) -> Option<u64> {
    let mut ahead = *text;
    ahead.digits()?;
    ahead.eat(".")?.digits().filter(|digits| digits.len() == 6)?;
    clock::uptime(text)
}

fn starts_with_kernel_stamp(text: &str) -> bool {
    let mut text = Cursor(text);
    text.eat("[").and_then(|text| precise_uptime(text.blanks())).is_some() && text.skip("]")
}

/// The length of what an unknown tool has put before the kernel's stamp or tag.
fn unknown_prefix(text: &str, found: &PrefixFacts<'_>) -> Option<usize> {
    let head = &text[..text.floor_char_boundary(MAX_UNKNOWN_PREFIX)];
    let tag = Cursor(head).until(" kernel: ").map(|before| before.len() + 1);
    let stamp = || {
        let mut starts = head.match_indices('[').map(|(at, _)| at);
        starts.find(|&at| starts_with_kernel_stamp(&text[at..]))
    };
    let length = match found.stamp.uptime {
        Some(_) => tag.filter(|&tag| head[..tag].matches(' ').count() <= 2)?,
        None => tag.into_iter().chain(stamp()).min()?,
    };
    // Where lines were run together, it is the line before.
    let before = &text[..length];
    let is_line = before.contains("+0x")
        || before.trim_end().ends_with("race:")
        || found.stamp.clock.is_some() && next_line_start(text).is_some_and(|next| next < length);
    (length > 0 && !is_line).then_some(length)
}

/// Where in a message the prefix of another line begins.
fn next_line_start(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let is_stamp = |text: &str| {
        let mut inner = Cursor(&text[1..]);
        starts_with_kernel_stamp(text)
            || clock::clock(&mut inner).is_some_and(|[_, month, ..]| month > 0) && inner.skip("]")
    };
    let is_syslog = |&at: &usize| {
        let starts_word = bytes[at].is_ascii_uppercase()
            || bytes[at].is_ascii_digit() && bytes[at - 1].is_ascii_whitespace();
        starts_word && {
            let mut text = Cursor(&text[at..]);
            clock::clock(&mut text).is_some() && PrefixFacts::default().columns(&mut text).is_some()
        }
    };
    let start =
        memchr2_iter(b'[', b':', bytes).filter(|&at| at > 0).find_map(|at| match bytes[at..] {
            [b'[', ..] => is_stamp(&text[at..]).then_some(at),
            [b':', b'0'..=b'5', b'0'..=b'9', b':', ..] => {
                (at.saturating_sub(MAX_DATE).max(1)..at).find(is_syslog)
            }
            _ => None,
        })?;
    let has_level = start > 3 && matches!(bytes[..start], [.., b'<', b'0'..=b'9', b'>']);
    Some(if has_level { start - "<4>".len() } else { start })
}

fn strip_suffix(text: &str) -> &str {
    let text = text.trim_end_matches([' ', '\t', '|', '`', char::REPLACEMENT_CHARACTER]);
    let text =
        ["</pre>", "</code>"].iter().fold(text, |text, tag| text.strip_suffix(tag).unwrap_or(text));
    // A quote without a partner closes a CSV field.
    match text.strip_suffix('"') {
        Some(inner) if inner.matches('"').count() % 2 == 0 => inner.trim_end(),
        _ => text,
    }
}
