//! The wording that the formats share. Everything here is safe to print.

use sample_analysis::{Age, is_uninterruptible};
pub(crate) use sample_analysis::{base_name, printable, process_name};
use sample_profile::{Blocker, Owner, Profile, Resource, ThreadId, Wait};
use std::fmt::Write;

/// Bytes in hexadecimal, as build ids are written.
pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// `850 us`, `10 ms`, `1.25 s`, `4 min 2 s`, `3 h 0 min`, `2 d 5 h`.
pub(crate) fn duration(ns: u64) -> String {
    let seconds = ns / 1_000_000_000;
    let scaled = |unit: f64, name: &str| {
        let value = ns as f64 / unit;
        let digits = format!("{value:.*}", if value < 10.0 { 3 } else { 1 });
        format!("{} {name}", digits.trim_end_matches('0').trim_end_matches('.'))
    };
    match (seconds, ns) {
        (86_400.., _) => format!("{} d {} h", seconds / 86_400, seconds / 3600 % 24),
        (3600.., _) => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
        (60.., _) => format!("{} min {} s", seconds / 60, seconds % 60),
        (1.., _) | (_, 0) => scaled(1e9, "s"),
        (_, 1_000_000..) => scaled(1e6, "ms"),
        (_, 1_000..) => scaled(1e3, "us"),
        _ => format!("{ns} ns"),
    }
}

/// `3 h 2 min`, or `at least 990 ms`.
pub(crate) fn age(age: Age) -> String {
    format!("{}{}", if age.is_exact { "" } else { "at least " }, duration(age.ns))
}

/// `part` as a percentage of `whole`, or 0.
pub(crate) fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 }
}

/// `1 thread`, `2 threads`.
pub(crate) fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `2026-03-21 08:15:00 UTC`.
pub(crate) fn date(unix_ns: u64) -> String {
    let seconds = unix_ns / 1_000_000_000;
    let is_leap = |year: u64| {
        year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400))
    };
    let (mut year, mut month, mut day) = (1970, 1, seconds / 86_400);
    loop {
        let length = match month {
            2 => 28 + u64::from(is_leap(year)),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        };
        if day < length {
            break;
        }
        day -= length;
        (year, month) = if month == 12 { (year + 1, 1) } else { (year, month + 1) };
    }
    let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    format!("{year}-{month:02}-{:02} {hour:02}:{minute:02}:{second:02} UTC", day + 1)
}

/// `thread 100131 "worker" of process 812 (server)`.
pub(crate) fn thread(profile: &Profile, id: ThreadId) -> String {
    let (thread, process) = (&profile.threads[id], profile.process_of(id));
    let name = match thread.name.as_str() {
        name if name.is_empty() || name == process.name => String::new(),
        name => format!(" \"{}\"", printable(name)),
    };
    format!("thread {}{name} of process {} ({})", thread.tid, process.pid, process_name(process))
}

/// `thread 100131 of process 812 (server)`, or `process 812 (server)`.
pub(crate) fn owner(owner: &Owner) -> String {
    let thread = owner.tid.map(|tid| format!("thread {tid} of ")).unwrap_or_default();
    match owner.name.as_str() {
        "" => format!("{thread}process {}", owner.pid),
        name => format!("{thread}process {} ({})", owner.pid, printable(name)),
    }
}

/// `pthread mutex 0x8012 held by thread 100131 of process 812 (server)`.
pub(crate) fn blocker(blocker: &Blocker) -> String {
    const SHOWN: usize = 4;
    let mut owners: Vec<String> = blocker.owners.iter().take(SHOWN).map(owner).collect();
    if blocker.owners.len() > SHOWN {
        owners.push(format!("{} more", blocker.owners.len() - SHOWN));
    }
    let kind = match blocker.resource {
        Resource::Join if owners.is_empty() => return "the end of an unknown thread".into(),
        Resource::Child if owners.is_empty() => return "an unknown child".into(),
        Resource::Join => return format!("the end of {}", owners.join(" or ")),
        Resource::Child => return format!("child {}", owners.join(" or ")),
        Resource::Sx => "sx lock",
        Resource::Lockmgr => "lockmgr lock",
        Resource::PthreadMutex => "pthread mutex",
        Resource::FileLock => "file lock",
        other => other.name(),
    };
    let address =
        if blocker.address == 0 { String::new() } else { format!(" {:#x}", blocker.address) };
    match blocker.resource {
        _ if owners.is_empty() => format!("{kind}{address}, owner unknown"),
        Resource::Pipe => format!("{kind}{address}, other end held by {}", owners.join(" or ")),
        _ => format!("{kind}{address} held by {}", owners.join(" or ")),
    }
}

/// `sleeping on "nfsreq" in read, mount /home, uninterruptible`, without the blocker.
pub(crate) fn wait(wait: &Wait) -> String {
    let mut text = wait.state.name().to_owned();
    if !wait.message.is_empty() {
        let _ = write!(text, " on \"{}\"", printable(&wait.message));
    }
    if let Some(syscall) = &wait.syscall {
        let _ = write!(text, " in {}", printable(syscall));
    }
    if let Some(mount) = &wait.mount {
        let _ = write!(text, ", mount {}", printable(mount));
    }
    if is_uninterruptible(wait) {
        text.push_str(", uninterruptible");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_take_the_unit_that_suits_them() {
        for (ns, text) in [
            (0, "0 s"),
            (999, "999 ns"),
            (200_040, "200 us"),
            (1_003_009, "1.003 ms"),
            (10_000_000, "10 ms"),
            (100_000_000, "100 ms"),
            (1_250_000_000, "1.25 s"),
            (242_000_000_000, "4 min 2 s"),
            (10_800_000_000_000, "3 h 0 min"),
            (u64::MAX, "213503 d 23 h"),
        ] {
            assert_eq!(duration(ns), text);
        }
    }

    #[test]
    fn dates_follow_leap_years() {
        assert_eq!(date(0), "1970-01-01 00:00:00 UTC");
        assert_eq!(date(951_868_799_000_000_000), "2000-02-29 23:59:59 UTC");
        assert_eq!(date(4_107_542_400_000_000_000), "2100-03-01 00:00:00 UTC");
    }
}
