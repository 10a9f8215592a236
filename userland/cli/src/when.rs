//! `--from` and `--to`: an offset, a time of day, a date and time, or some time ago.

use jiff::{
    Span, Timestamp, ToSpan,
    civil::{DateTime, Time},
    tz::TimeZone,
};
use sample_profile::nanoseconds;
use std::{ops::Range, str::FromStr};

const FORMS: &str = "write an offset such as 1.5 or 200ms, a time of day such as 03:10, a date and \
                     time such as \"2026-03-21 03:10\", or \"10m ago\"";

/// A moment, as the user wrote it.
#[derive(Clone, Debug, PartialEq)]
pub enum When {
    /// Nanoseconds from the start of the recording.
    Offset(u64),
    TimeOfDay(Time, TimeZone),
    At(Timestamp),
}

impl FromStr for When {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text, Timestamp::now(), TimeZone::system()).ok_or(FORMS)
    }
}

impl When {
    fn parse(text: &str, now: Timestamp, local: TimeZone) -> Option<Self> {
        let text = text.trim();
        if text == "now" {
            return Some(Self::At(now));
        } else if text.ends_with("ago") {
            let then = now.to_zoned(local).checked_add(text.parse::<Span>().ok()?);
            return Some(Self::At(then.ok()?.timestamp()));
        } else if !text.contains([':', '-']) {
            let is_zero = text.trim_end_matches(char::is_alphabetic).parse() == Ok(0.0);
            let length = crate::run::seconds(text).ok().map(nanoseconds);
            return length.or(is_zero.then_some(0)).map(Self::Offset);
        } else if let Ok(moment) = text.replace(" +", "+").replace(" -", "-").parse() {
            return Some(Self::At(moment));
        }
        let in_utc = text.strip_suffix("UTC").or(text.strip_suffix('Z'));
        let (text, zone) = in_utc.map_or((text, local), |text| (text.trim_end(), TimeZone::UTC));
        // The library would pass over a zone here, and that would be another moment.
        if text.contains(['+', '[']) {
            return None;
        } else if text.contains('-') {
            return zone.to_timestamp(text.parse::<DateTime>().ok()?).ok().map(Self::At);
        }
        let zero = if text.find(':') == Some(1) { "0" } else { "" };
        Some(Self::TimeOfDay(format!("{zero}{text}").parse().ok()?, zone))
    }
}

/// A range of time. An end that is missing is that of the recording.
#[derive(Clone, Debug, Default)]
pub struct Period {
    pub from: Option<When>,
    pub to: Option<When>,
}

impl Period {
    /// Reads `FROM..TO`.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (from, to) = text.split_once("..").ok_or("write a range of time as FROM..TO")?;
        let end = |text: &str| (!text.is_empty()).then(|| text.parse()).transpose();
        Ok(Self { from: end(from)?, to: end(to)? })
    }

    /// Whether it means the same without knowing when the recording was.
    pub fn is_relative(&self) -> bool {
        self.from.iter().chain(&self.to).all(|when| matches!(when, When::Offset(_)))
    }

    /// Its ends in nanoseconds since the Unix epoch, for a recording of the time `recorded`.
    ///
    /// A time of day is the last such before the recording's end, and for `to` the first after
    /// `from`.
    pub fn resolve(&self, recorded: Range<u64>) -> Result<[Option<u64>; 2], &'static str> {
        let fixed = |when: &When| match when {
            When::Offset(ns) => Some(recorded.start.saturating_add(*ns)),
            When::At(moment) => Some(unix_ns(*moment)),
            When::TimeOfDay(..) => None,
        };
        let to = self.to.as_ref().and_then(fixed);
        let limit = to.unwrap_or(u64::MAX).min(recorded.end);
        let last = |when: &When| around(when, limit).filter(|&ns| ns < limit).max();
        let from = self.from.as_ref().and_then(|when| fixed(when).or_else(|| last(when)));
        let to = to.or_else(|| {
            let (when, after) = (self.to.as_ref()?, from.unwrap_or(recorded.start));
            let next = || around(when, after).find(|&ns| ns > after);
            last(when).filter(|&ns| from.is_none() && ns > after).or_else(next)
        });
        if to.is_some_and(|to| to <= from.unwrap_or(0)) {
            return Err("--to must be later than --from");
        }
        Ok([from, to])
    }
}

fn unix_ns(moment: Timestamp) -> u64 {
    u64::try_from(moment.as_nanosecond().max(0)).unwrap_or(u64::MAX)
}

/// A time of day on the day before that of `near_ns`, on that day and on the next.
fn around(when: &When, near_ns: u64) -> impl Iterator<Item = u64> {
    (-1..=1).filter_map(move |days: i32| {
        let When::TimeOfDay(time, zone) = when else { return None };
        let day = zone.to_datetime(Timestamp::from_nanosecond(near_ns.into()).ok()?).date();
        zone.to_timestamp(day.checked_add(days.days()).ok()?.to_datetime(*time)).ok().map(unix_ns)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It is noon, UTC, of the day on which summer time began.
    fn resolve(from: &str, to: &str, recorded: [&str; 2]) -> Option<String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let moment = |text: &str| format!("2026-03-{text}Z").parse::<Timestamp>().unwrap();
        let when = |text: &str| match text {
            "" => Some(None),
            _ => When::parse(text, moment("29T12:00"), zone.clone()).map(Some),
        };
        let [start, end] = recorded.map(moment).map(unix_ns);
        let ends = Period { from: when(from)?, to: when(to)? }.resolve(start..end).ok()?;
        let show = |ns: u64| Timestamp::from_nanosecond(ns.into()).unwrap().strftime("%dT%R");
        Some(ends.map(|end| end.map(|ns| show(ns).to_string()).unwrap_or_default()).join(".."))
    }

    #[test]
    fn each_form_is_the_moment_that_a_person_means() {
        for (from, to, expected) in [
            ("03:10", "3:20", "29T01:10..29T01:20"),
            ("01:30", "03:30", "29T00:30..29T01:30"),
            ("23:50", "00:10", "28T22:50..28T23:10"),
            ("15:00", "", "28T14:00.."),
            ("13:50", "14:10", "29T11:50..29T12:10"),
            ("", "03:20", "..29T01:20"),
            ("03:10 UTC", "03:20Z", "29T03:10..29T03:20"),
            ("2026-03-21 03:10", "03:20", "21T02:10..21T02:20"),
            ("03:10", "2026-03-21T03:20", "21T02:10..21T02:20"),
            ("2026-03-21", "2026-03-21 08:15:00 UTC", "20T23:00..21T08:15"),
            ("2026-03-21 08:15:00 -05:00", "2026-03-22T00:00+01:00", "21T13:15..21T23:00"),
            ("10m ago", "now", "29T11:50..29T12:00"),
            ("2 days ago", "1h30m ago", "27T13:00..29T10:30"),
            ("0", "90m", "01T00:00..01T01:30"),
        ] {
            let found = resolve(from, to, ["01T00:00", "29T12:00"]);
            assert_eq!(found.as_deref(), Some(expected), "{from} to {to}");
        }
    }

    #[test]
    fn a_time_of_day_may_lie_outside_a_short_recording() {
        let recorded = ["21T02:12", "21T02:15"];
        assert_eq!(resolve("03:10", "03:20", recorded).unwrap(), "21T02:10..21T02:20");
        assert_eq!(resolve("", "03:20", recorded).unwrap(), "..21T02:20");
    }

    #[test]
    fn nonsense_is_refused() {
        let bad =
            ["25:00", "03:10+02:00", "03:10-02:00", "-5", "ago", "soon", "2026-02-30", "1:2:3:4"];
        for from in bad {
            assert_eq!(resolve(from, "", ["01T00:00", "29T12:00"]), None, "{from}");
        }
        assert_eq!(resolve("5m ago", "10m ago", ["01T00:00", "29T12:00"]), None);
    }
}
