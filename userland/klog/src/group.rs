//! Counts the traces of many logs by their signatures.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Serialize;

use crate::diagnosis;
use crate::scan::clock;
use crate::syntax::cursor::Cursor;
use crate::trace::{Kind, Trace};

/// How many occurrences of a signature are listed. All are counted.
const MAX_LISTED: usize = 100;
/// One crash file has no more panics than this, and a longer log has no kgdb list to wait for.
const MAX_HELD: usize = 64;
/// With this many different crashes on one machine, one bug is no longer the likely cause.
const MANY_SIGNATURES: usize = 4;

/// The traces that have one signature.
#[derive(Debug, Serialize)]
pub struct Group {
    pub signature: String,
    pub summary: String,
    pub count: u64,
    /// Dates, as the logs have them.
    pub first: Option<String>,
    pub last: Option<String>,
    pub occurrences: Vec<Occurrence>,
    /// The one that shows the most.
    #[serde(skip)]
    pub trace: Trace,
}

#[derive(Debug, Serialize)]
pub struct Occurrence {
    pub file: Option<String>,
    pub line: u64,
    pub date: Option<String>,
    pub host: Option<String>,
}

/// What savecore notes of a dump, in `info.N`.
#[derive(Debug, Default)]
pub struct DumpInfo {
    host: Option<String>,
    date: Option<String>,
    panic: Option<String>,
}

impl DumpInfo {
    pub(crate) fn parse(text: &[u8]) -> Self {
        let text = String::from_utf8_lossy(text);
        let field = |name: &str| {
            let value = text.lines().find_map(|line| line.trim().strip_prefix(name))?;
            Some(value.trim().to_owned()).filter(|value| !value.is_empty())
        };
        Self { host: field("Hostname:"), date: field("Dumptime:"), panic: field("Panic String:") }
    }
}

/// Takes logs one after the other. A panic counts once, however many files and tools show it.
#[derive(Default)]
pub struct Grouper {
    groups: HashMap<String, Group>,
    /// FreeBSD's panics in the log being read, and the first of them as kgdb shows it.
    held: Vec<Trace>,
    from_kgdb: Option<Trace>,
    /// The same of earlier logs, each with the dump that its file is part of.
    panics: Vec<(Option<String>, Trace)>,
    infos: BTreeMap<String, (String, DumpInfo)>,
    /// The date and the message of each panic that has been counted.
    counted: HashSet<(String, Option<String>)>,
    /// How often each machine crashed, by signature.
    crashes: BTreeMap<Option<String>, HashMap<String, u64>>,
    /// The first stack that a debugger showed in this log, other than that of a panic.
    bystander: Option<Trace>,
}

impl Grouper {
    pub fn add(&mut self, trace: Trace) {
        let is_panic = trace.system == crate::System::FreeBsd
            && (trace.kind == Kind::Panic
                || trace.kind == Kind::Debugger && trace.message.is_some());
        if is_panic && trace.is_from_kgdb {
            self.from_kgdb.get_or_insert(trace);
        } else if is_panic && !trace.is_echo {
            self.held.push(trace);
            if self.held.len() > MAX_HELD {
                let oldest = self.held.remove(0);
                self.count(oldest);
            }
        } else if trace.kind != Kind::Debugger {
            self.count(trace);
        } else if !trace.is_echo {
            self.bystander.get_or_insert(trace);
        }
    }

    /// The log of this name has no more traces.
    pub fn end_log(&mut self, name: &str) {
        let mut held = std::mem::take(&mut self.held);
        // A stop without a panic is known by the stack that the debugger showed first.
        let bystander =
            self.bystander.take().filter(|_| held.is_empty() && self.from_kgdb.is_none());
        held.extend(bystander);
        if let Some(mut kgdb) = self.from_kgdb.take() {
            // core.txt has the message buffer twice, and it can hold the panics of earlier boots.
            let is_same = |trace: &Trace| {
                (kgdb.message.is_none() || trace.message == kgdb.message)
                    && (kgdb.date.is_none() || trace.date == kgdb.date)
            };
            if let Some(listed) = held.iter().rfind(|trace| is_same(trace)).cloned() {
                held.retain(|trace| {
                    (&trace.message, &trace.date) != (&listed.message, &listed.date)
                });
                kgdb = Trace {
                    frames: kgdb.frames,
                    heading: kgdb.heading,
                    first_line: kgdb.first_line,
                    last_line: kgdb.last_line,
                    unlisted_trap: None,
                    is_from_kgdb: true,
                    ..listed
                };
                diagnosis::diagnose(&mut kgdb);
            }
            held.push(kgdb);
        }
        // Only the last can be the one that was dumped.
        let last = held.pop();
        self.panics.extend(held.into_iter().map(|trace| (None, trace)));
        self.panics.extend(last.map(|trace| (dump_of(name), trace)));
    }

    pub fn add_info(&mut self, name: &str, info: DumpInfo) {
        self.infos
            .insert(dump_of(name).unwrap_or_else(|| name.to_owned()), (name.to_owned(), info));
    }

    /// The groups, the largest first, and what they suggest together.
    pub fn finish(mut self) -> (Vec<Group>, Vec<String>) {
        let mut panics = std::mem::take(&mut self.panics);
        // Of a panic that several logs have, the dump's own account counts.
        panics.sort_by_key(|(dump, trace)| (dump.is_none(), !trace.is_from_kgdb));
        let mut explained = HashSet::new();
        for (dump, mut trace) in panics {
            if let Some((_, info)) = dump.as_ref().and_then(|dump| self.infos.get(dump)) {
                trace.host = trace.host.or_else(|| info.host.clone());
                trace.date = trace.date.or_else(|| info.date.clone());
            }
            if dump.is_none_or(|dump| explained.insert(dump)) {
                self.count(trace);
            }
        }
        for (dump, (file, DumpInfo { host, date, panic })) in std::mem::take(&mut self.infos) {
            if !explained.contains(&dump) {
                let mut trace = Trace {
                    kind: Kind::Panic,
                    message: panic.map(|panic| format!("panic: {panic}")),
                    host,
                    date,
                    file: Some(file),
                    first_line: 1,
                    last_line: 1,
                    count: 1,
                    warnings: vec![
                        "this dump has no stack as text; install gdb and run crashinfo(8)"
                            .to_owned(),
                    ],
                    ..Trace::default()
                };
                diagnosis::diagnose(&mut trace);
                self.count(trace);
            }
        }
        let notes = self.notes();
        let mut groups: Vec<Group> = self.groups.into_values().collect();
        groups.sort_by(|a, b| (b.count, &a.signature).cmp(&(a.count, &b.signature)));
        for group in &mut groups {
            group
                .occurrences
                .sort_by_key(|occurrence| occurrence.date.as_deref().and_then(parse_date));
            (group.trace.count, group.summary) =
                (group.count, group.trace.diagnosis.summary.clone());
        }
        (groups, notes)
    }

    fn count(&mut self, trace: Trace) {
        if trace
            .date
            .as_ref()
            .is_some_and(|date| !self.counted.insert((date.clone(), trace.message.clone())))
        {
            return;
        }
        let signature = &trace.diagnosis.signature;
        if matches!(trace.kind, Kind::Panic | Kind::Oops)
            || trace.kind == Kind::Debugger && trace.message.is_some()
        {
            *self
                .crashes
                .entry(trace.host.clone())
                .or_default()
                .entry(signature.clone())
                .or_default() += 1;
        }
        let group = self.groups.entry(signature.clone()).or_insert_with(|| Group {
            signature: signature.clone(),
            summary: String::new(),
            count: 0,
            first: None,
            last: None,
            occurrences: Vec::new(),
            trace: trace.clone(),
        });
        group.count = group.count.saturating_add(trace.count);
        let date =
            trace.date.as_ref().or(trace.time.as_ref()).filter(|date| parse_date(date).is_some());
        if let Some(date) = date {
            let order = |known: &String| parse_date(date).cmp(&parse_date(known));
            if group.first.as_ref().is_none_or(|first| order(first).is_lt()) {
                group.first = Some(date.clone());
            }
            if group.last.as_ref().is_none_or(|last| order(last).is_gt()) {
                group.last = Some(date.clone());
            }
        }
        if group.occurrences.len() < MAX_LISTED {
            let (file, host) = (trace.file.clone(), trace.host.clone());
            group.occurrences.push(Occurrence {
                file,
                line: trace.first_line,
                date: date.cloned(),
                host,
            });
        }
        if trace.is_from_kgdb && !group.trace.is_from_kgdb {
            group.trace = trace;
        }
    }

    fn notes(&self) -> Vec<String> {
        let note = |(host, signatures): (&Option<String>, &HashMap<String, u64>)| {
            let (crashes, different) = (signatures.values().sum::<u64>(), signatures.len());
            let machine = match host {
                Some(host) => format!("On {host}, that"),
                None => "If they are from one machine, that".to_owned(),
            };
            (different >= MANY_SIGNATURES && different as u64 * 2 > crashes).then(|| {
                format!(
                    "{crashes} crashes have {different} different signatures. {machine} points at the \
                     hardware: test its memory, power and cooling. A driver that overwrites memory can do the same."
                )
            })
        };
        self.crashes.iter().filter_map(note).collect()
    }
}

fn parse_date(text: &str) -> Option<[u64; 4]> {
    clock::clock(&mut Cursor(text))
}

/// savecore gives all the files of one dump the same number: this is their folder and that.
fn dump_of(path: &str) -> Option<String> {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    let number = Cursor(name).eat_any(&["core.txt.", "textdump.tar.", "info."])?.digits()?;
    Some(format!("{folder}/{number}"))
}
