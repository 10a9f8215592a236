//! DDB's `ps`, `show alllocks` and `show lockchain`: the threads of a stopped kernel, and their locks.

use std::collections::{BTreeMap, HashMap};

use sample_profile::{Blocker, Owner, Resource, Wait, WaitState};

use crate::standstill::{DumpedThread, Standstill};
use crate::syntax::cursor::Cursor;
use crate::trace::Trace;

/// More threads, or held locks, than a kernel has.
const MAX_ROWS: usize = 1_000_000;
/// `ps` cuts the names of locks to this length.
const SHORT_NAME: usize = 7;

#[derive(Default)]
pub(super) struct DdbTables {
    first_line: Option<u64>,
    /// By pid and tid. `ps` has no tid for the only thread of a process.
    threads: BTreeMap<(u32, Option<u32>), DumpedThread>,
    held: Vec<(Lock, Owner)>,
    section: DdbTable,
}

#[derive(Default)]
enum DdbTable {
    #[default]
    None,
    /// With the process whose threads are being listed.
    Ps(Option<(u32, String)>),
    LocksOf(Owner),
    /// With the thread whose lock the next line's thread owns.
    Chain((u32, u32)),
}

struct Lock {
    resource: Resource,
    name: String,
    address: u64,
}

impl DdbTables {
    /// Whether the line begins a table of which there is one already.
    pub fn is_repeated_by(&self, line: &str) -> bool {
        is_ps_heading(line) && self.threads.keys().any(|(_, tid)| tid.is_none())
    }

    pub fn add_line(&mut self, line: &str, number: u64) {
        if line.is_empty() || self.threads.len().max(self.held.len()) >= MAX_ROWS {
            return;
        }
        let section = std::mem::take(&mut self.section);
        self.section = match section {
            _ if is_ps_heading(line) => Some(DdbTable::Ps(None)),
            _ if line.starts_with("thread ") => self.chain_link(Cursor(line), section),
            _ if line.starts_with("Process ") => holder(Cursor(line)).map(DdbTable::LocksOf),
            DdbTable::LocksOf(owner) => held_lock(Cursor(line)).map(|lock| {
                self.thread(owner.pid, owner.tid, &owner.name);
                self.held.push((lock, owner.clone()));
                DdbTable::LocksOf(owner)
            }),
            DdbTable::Ps(process) => self.ps_row(Cursor(line), process).map(DdbTable::Ps),
            _ => None,
        }
        .unwrap_or_default();
        if !matches!(self.section, DdbTable::None) {
            self.first_line.get_or_insert(number);
        }
    }

    /// Takes the stack of a `Tracing` list.
    pub fn add_stack(&mut self, trace: &Trace) {
        let Some(new) = DumpedThread::of(trace).filter(|new| new.tid.is_some()) else { return };
        if self.threads.len() < MAX_ROWS {
            self.thread(new.pid, new.tid, &new.process).stack = new.stack;
        }
    }

    fn thread(&mut self, pid: u32, tid: Option<u32>, process: &str) -> &mut DumpedThread {
        let thread = self.threads.entry((pid, tid)).or_insert(DumpedThread {
            pid,
            tid,
            ..DumpedThread::default()
        });
        if thread.process.is_empty() {
            thread.process = process.to_owned();
        }
        thread
    }

    /// `PID PPID PGRP UID STATE [WMESG WCHAN] NAME`, or for one of several threads, `TID STATE …`
    fn ps_row(
        &mut self,
        mut text: Cursor<'_>,
        process: Option<(u32, String)>,
    ) -> Option<Option<(u32, String)>> {
        let id = id(&mut text)?;
        let is_process = (0..3).all(|_| text.blanks().decimal().is_some());
        let state = text.blanks().word()?;
        let plain = |name: &str| name.trim().trim_matches(['[', ']']).to_owned();
        if text.blanks().skip("(threaded)") {
            return Some(Some((id, plain(text.0))));
        }
        let (message, channel) = match text.attempt(|text| Some((text.until(" 0x")?, text.hex()?)))
        {
            Some((message, channel)) => (message.trim(), channel),
            None => ("", 0),
        };
        let is_running = text.attempt(|text| text.eat("CPU ")?.decimal()).is_some();
        let name = plain(text.0);
        let thread = match &process {
            Some((pid, process)) if !is_process => self.thread(*pid, Some(id), process),
            _ if is_process => self.thread(id, None, &name),
            _ => return None,
        };
        let wait_state = match state.as_bytes()[0] {
            _ if message.starts_with('*') => WaitState::Blocked,
            _ if channel != 0 => WaitState::Sleeping,
            b'R' | b'C' => WaitState::Runnable,
            b'T' | b's' => WaitState::Stopped,
            _ => WaitState::Idle,
        };
        thread.name = name;
        if thread.wait.as_ref().is_none_or(|wait| wait.blocker.is_none()) {
            thread.wait = (!is_running).then(|| Wait {
                channel,
                interruptible: state.starts_with('S'),
                ..Wait::new(wait_state, message.trim_start_matches('*'))
            });
        }
        Some(process.filter(|_| !is_process))
    }

    /// `thread 100071 (pid 9, sh) is blocked on lock 0x… (sx) "name" XLOCK`
    fn chain_link(&mut self, mut text: Cursor<'_>, before: DdbTable) -> Option<DdbTable> {
        let tid = id(text.eat("thread ")?)?;
        let pid = id(text.eat(" (pid ")?)?;
        let states = ["is ", "blocked", "running", "sleeping", "on a run", "inhibited", "can run"];
        let rest = text.eat(", ")?.0;
        let end = states.iter().filter_map(|state| rest.find(&format!(") {state}"))).min()?;
        let (name, mut text) = (&rest[..end], Cursor(&rest[end + 2..]));
        if let DdbTable::Chain((waiter_pid, waiter)) = before
            && let Some(wait) = &mut self.thread(waiter_pid, Some(waiter), "").wait
            && let Some(blocker) = &mut wait.blocker
        {
            blocker.owners = vec![Owner { pid, tid: Some(tid), name: name.to_owned() }];
        }
        let thread = self.thread(pid, Some(tid), "");
        thread.name = name.to_owned();
        text.skip("is ");
        let quoted = text.0.split('"').nth(1).unwrap_or_default();
        if !text.skip("blocked on ") {
            if let Some(channel) = text.eat("sleeping on ").and_then(Cursor::hex) {
                let wait = Wait { channel, ..Wait::new(WaitState::Sleeping, quoted) };
                thread.wait.get_or_insert(wait);
            } else if !text.skip("running") {
                thread.wait.get_or_insert(Wait::new(WaitState::Runnable, ""));
            }
            return Some(DdbTable::None);
        }
        let address = text.attempt(|text| text.eat("lock ")?.hex().filter(|_| text.skip(" (")));
        let (resource, address) = (lock_class(&mut text)?, address.unwrap_or(0));
        let is_asleep = matches!(resource, Resource::Sx | Resource::Lockmgr);
        // A cycle is printed again and again, and its last line has no owner after it.
        let known = thread.wait.take().and_then(|wait| wait.blocker).map(|blocker| blocker.owners);
        thread.wait = Some(Wait {
            channel: address,
            interruptible: false,
            blocker: Some(Blocker { resource, address, owners: known.unwrap_or_default() }),
            ..Wait::new(if is_asleep { WaitState::Sleeping } else { WaitState::Blocked }, quoted)
        });
        // A shared lock has no one owner, so the next line starts another chain.
        Some(if text.0.contains("(count ") { DdbTable::None } else { DdbTable::Chain((pid, tid)) })
    }

    /// The threads, if any of them waits for a lock.
    pub fn finish(mut self) -> Option<Standstill> {
        let first_line = self.first_line?;
        self.join_only_threads();
        let mut by_address: HashMap<u64, Vec<&(Lock, Owner)>> = HashMap::new();
        let mut by_short_name: HashMap<&str, Vec<&(Lock, Owner)>> = HashMap::new();
        for held @ (lock, _) in &self.held {
            by_address.entry(lock.address).or_default().push(held);
            if matches!(lock.resource, Resource::Mutex | Resource::RwLock) {
                let short = lock.name.get(..SHORT_NAME).unwrap_or(&lock.name);
                by_short_name.entry(short.trim()).or_default().push(held);
            }
        }
        let mut threads: Vec<DumpedThread> = self.threads.into_values().collect();
        for thread in &mut threads {
            let Some(wait) = &mut thread.wait else { continue };
            // For a mutex, `ps` has the address of the turnstile, so only the name can find it.
            let holders = match &wait.blocker {
                Some(blocker) if !blocker.owners.is_empty() => continue,
                None if wait.state == WaitState::Blocked => by_short_name.get(&*wait.message),
                _ => by_address.get(&wait.channel),
            };
            let Some(holders @ [(lock, _), ..]) = holders.map(Vec::as_slice) else { continue };
            if holders.iter().all(|(other, _)| other.address == lock.address) {
                let owners = holders.iter().map(|(_, owner)| owner.clone());
                let owners: Vec<_> = owners.filter(|owner| owner.tid != thread.tid).collect();
                if !owners.is_empty() {
                    wait.message.clone_from(&lock.name);
                    let Lock { resource, address, .. } = *lock;
                    wait.blocker = Some(Blocker { resource, address, owners });
                }
            }
        }
        let is_blocked =
            |thread: &DumpedThread| thread.wait.as_ref().is_some_and(|w| w.blocker.is_some());
        threads.iter().any(is_blocked).then_some(Standstill { file: None, first_line, threads })
    }

    /// Gives each row of `ps` that has no tid to the one thread that the other tables show.
    fn join_only_threads(&mut self) {
        let pids: Vec<u32> =
            self.threads.keys().filter(|key| key.1.is_none()).map(|key| key.0).collect();
        for pid in pids {
            let mut others = self.threads.range((pid, Some(0))..=(pid, Some(u32::MAX)));
            let (Some((&key, _)), None) = (others.next(), others.next()) else { continue };
            let Some(row) = self.threads.remove(&(pid, None)) else { continue };
            let thread = self.thread(pid, key.1, &row.process);
            thread.name = row.name;
            if thread.wait.as_ref().is_none_or(|wait| wait.blocker.is_none()) {
                thread.wait = row.wait;
            }
        }
    }
}

fn is_ps_heading(line: &str) -> bool {
    line.starts_with("pid ") && line.contains(" wmesg ")
}

fn id(text: &mut Cursor<'_>) -> Option<u32> {
    text.decimal()?.try_into().ok()
}

/// `Process 9 (sh) thread 0x… (100071)`
fn holder(mut text: Cursor<'_>) -> Option<Owner> {
    let pid = id(text.eat("Process ")?)?;
    let name = text.eat(" (")?.until(") thread 0x")?.to_owned();
    text.until(" (")?;
    Some(Owner { pid, tid: Some(id(&mut text)?), name })
}

/// `exclusive sx name (type) r = 0 (0x…) locked @ file.c:1`
fn held_lock(mut text: Cursor<'_>) -> Option<Lock> {
    let resource = lock_class(text.eat_any(&["exclusive ", "shared "])?)?;
    let names = text.blanks().until(" r = ")?;
    text.until("(")?;
    let name = names.strip_suffix(')').and_then(|names| names.rsplit_once(" ("));
    let name = name.map_or(names, |(name, _)| name).to_owned();
    Some(Lock { resource, name, address: text.hex()? })
}

fn lock_class(text: &mut Cursor<'_>) -> Option<Resource> {
    let classes = [
        ("sleep mutex", Resource::Mutex),
        ("spin mutex", Resource::Mutex),
        ("rw", Resource::RwLock),
        ("rm", Resource::RwLock),
        ("sleepable rm", Resource::Sx),
        ("sx", Resource::Sx),
        ("lockmgr", Resource::Lockmgr),
        ("lk", Resource::Lockmgr),
    ];
    classes.into_iter().find(|(name, _)| text.skip(name)).map(|(_, resource)| resource)
}
