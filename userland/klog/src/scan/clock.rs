//! Time stamps: enough of them to strip them, and to tell which of two is later.

use serde::{Deserialize, Serialize};

use crate::syntax::cursor::Cursor;

const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
const WEEKDAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const MICROSECONDS: u64 = 1_000_000;

/// The times that stand before a line.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Stamp {
    /// The first of them, as it was written.
    pub text: String,
    /// Year, month, day and microsecond; 0 for a part that is not written.
    pub clock: Option<[u64; 4]>,
    /// In microseconds.
    pub uptime: Option<u64>,
}

/// When a line was printed, in microseconds, by each of the two kinds of stamp.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Moment {
    uptime: Option<u64>,
    clock: Option<u64>,
}

impl Stamp {
    pub fn moment(&self) -> Moment {
        // Every month counts as a long one, so a pause over its end can seem too long.
        let clock = self.clock.map(|[year, month, day, time]| {
            let days = (year.min(9999) * 12 + month.min(31)) * 31 + day.min(31);
            days * 24 * 60 * 60 * MICROSECONDS + time
        });
        Moment { uptime: self.uptime, clock }
    }
}

impl Moment {
    /// The kernel's own stamp counts first, as a log daemon can be late.
    pub fn seconds_since(self, earlier: Self) -> Option<u64> {
        let (now, then) = self.uptime.zip(earlier.uptime).or(self.clock.zip(earlier.clock))?;
        Some(now.saturating_sub(then) / MICROSECONDS)
    }
}

/// A date and a time of day, in the forms of syslog, ISO 8601, `dmesg -T` and terminals.
pub(crate) fn clock(text: &mut Cursor<'_>) -> Option<[u64; 4]> {
    text.attempt(|text| {
        text.attempt(|text| text.eat_any(&WEEKDAYS)?.take(|byte| b", ".contains(&byte)));
        let date = text.attempt(numeric_date).or_else(|| text.attempt(named_date));
        let [mut year, month, day] = date.unwrap_or_default();
        let time = time_of_day(text, date.is_some())?;
        text.attempt(zone);
        if year == 0 {
            year = text.attempt(trailing_year).unwrap_or(0);
        }
        Some([year, month, day, time])
    })
}

fn numeric_date(text: &mut Cursor<'_>) -> Option<[u64; 3]> {
    let separator = |text: &mut Cursor<'_>| text.eat_any(&["-", "/", "."]).map(drop);
    let first = text.decimal()?;
    separator(text)?;
    let second = text.decimal()?;
    let third = text.attempt(|text| separator(text).and_then(|()| text.decimal()));
    text.take(|byte| b"T_, \t".contains(&byte))?;
    Some(match third {
        Some(day) if first > 31 => [first, second, day],
        // Day first or month first: either way, one of them changes only at midnight.
        Some(year) => [year, first, second],
        None => [0, first, second],
    })
}

fn named_date(text: &mut Cursor<'_>) -> Option<[u64; 3]> {
    let month = MONTHS.iter().position(|month| text.skip(month))? as u64 + 1;
    let day = text.blanks().decimal()?;
    text.skip(",");
    let year = text.attempt(trailing_year).unwrap_or(0);
    text.blanks();
    Some([year, month, day])
}

fn trailing_year(text: &mut Cursor<'_>) -> Option<u64> {
    let year = text.eat(" ")?.digits().filter(|digits| digits.len() == 4)?.parse().ok()?;
    ((1970..2200).contains(&year) && (text.is_empty() || text.0.starts_with([' ', ']', '\t'])))
        .then_some(year)
}

fn time_of_day(text: &mut Cursor<'_>, dated: bool) -> Option<u64> {
    let part = |text: &mut Cursor<'_>| text.digits().filter(|d| d.len() <= 2)?.parse::<u64>().ok();
    let mut hour = part(text)?;
    let minute = part(text.eat(":")?)?;
    let second = text.attempt(|text| part(text.eat(":")?)).or(dated.then_some(0))?;
    let fraction = text.attempt(fraction).unwrap_or(0);
    if let Some(afternoon) = [" AM", " PM"].iter().position(|half| text.skip(half)) {
        hour = hour % 12 + 12 * afternoon as u64;
    }
    Some(((hour * 60 + minute) * 60 + second) * MICROSECONDS + fraction)
}

fn fraction(text: &mut Cursor<'_>) -> Option<u64> {
    let digits = text.eat_any(&[".", ","])?.digits()?;
    Some(digits.bytes().chain([b'0'; 6]).take(6).fold(0, |sum, d| sum * 10 + u64::from(d - b'0')))
}

fn zone(text: &mut Cursor<'_>) -> Option<()> {
    if text.eat_any(&["Z", " UTC", " GMT"]).is_none() {
        text.skip(" ");
        let offset =
            text.eat_any(&["+", "-"])?.take(|byte| byte.is_ascii_digit() || byte == b':')?;
        (offset.len() >= 4).then_some(())?;
    }
    Some(())
}

/// Seconds since boot, with or without a fraction.
pub(super) fn uptime(text: &mut Cursor<'_>) -> Option<u64> {
    text.attempt(|text| {
        // More digits than that make an address.
        let seconds: u64 = text.digits().filter(|digits| digits.len() <= 10)?.parse().ok()?;
        Some(seconds * MICROSECONDS + text.attempt(fraction).unwrap_or(0))
    })
}
