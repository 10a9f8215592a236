//! Probe names: `profile-N` fires on every CPU and `tick-N` on one.

use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr, time::Duration};

const SECOND: u64 = 1_000_000_000;

/// The probes that `sample probes` lists.
pub const USUAL_PROBES: [&str; 13] = [
    "profile-97",
    "profile-199",
    "profile-499",
    "profile-997",
    "profile-1999",
    "profile-4001",
    "profile-4999",
    "tick-1",
    "tick-10",
    "tick-100",
    "tick-500",
    "tick-1000",
    "tick-5000",
];

/// The longest interval of a probe or a round.
pub const MAX_INTERVAL: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// A timer that samples running threads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    /// The name as it was given.
    pub name: String,
    /// The time between firings.
    pub interval_ns: u64,
    /// Whether it fires on every CPU (`profile-N`) rather than on one (`tick-N`).
    pub every_cpu: bool,
}

/// A system's limits on probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The highest rate of a probe, in Hz.
    pub max_hz: u32,
    /// The most probes at once.
    pub max_probes: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_hz: 5000, max_probes: 1000 }
    }
}

/// A probe name that cannot be used, and why.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("probe {name:?}: {reason}")]
pub struct ProbeError {
    name: String,
    reason: String,
}

impl Probe {
    /// Refuses a probe that is faster than the system allows.
    pub fn check(&self, limits: Limits) -> Result<(), ProbeError> {
        if self.interval_ns >= SECOND / u64::from(limits.max_hz.max(1)) {
            return Ok(());
        }
        let reason = format!("faster than the limit of {} Hz; choose a lower rate", limits.max_hz);
        Err(ProbeError { name: self.name.clone(), reason })
    }
}

impl FromStr for Probe {
    type Err = ProbeError;

    fn from_str(name: &str) -> Result<Self, ProbeError> {
        let refuse = |reason: &str| ProbeError { name: name.to_owned(), reason: reason.to_owned() };
        let (every_cpu, rate) = match name.split_once('-') {
            Some(("profile", rate)) => (true, rate),
            Some(("tick", rate)) => (false, rate),
            _ => {
                return Err(refuse("unknown kind; write profile-N or tick-N, such as profile-997"));
            }
        };
        let interval_ns = parse_interval(rate).map_err(refuse)?;
        Ok(Self { name: name.to_owned(), every_cpu, interval_ns })
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.name)
    }
}

fn parse_interval(rate: &str) -> Result<u64, &'static str> {
    const TOO_LARGE: &str = "the number is too large; an interval may be at most 366 days";
    let (digits, suffix) =
        rate.split_at(rate.find(|c: char| !c.is_ascii_digit()).unwrap_or(rate.len()));
    if digits.is_empty() {
        return Err("a whole number must follow the dash, as in profile-997 or tick-10ms");
    }
    let number: u64 = digits.parse().map_err(|_| TOO_LARGE)?;
    if number == 0 {
        return Err("the number must be above zero");
    }
    let unit = match suffix.to_ascii_lowercase().as_str() {
        "" | "hz" if number > SECOND => {
            return Err("faster than once a nanosecond; choose a lower rate");
        }
        "" | "hz" => return Ok(SECOND / number),
        "ns" | "nsec" => 1,
        "us" | "usec" => 1_000,
        "ms" | "msec" => 1_000_000,
        "s" | "sec" => SECOND,
        "m" | "min" => 60 * SECOND,
        "h" | "hour" => 60 * 60 * SECOND,
        "d" | "day" => 24 * 60 * 60 * SECOND,
        _ => {
            return Err(
                "unknown suffix; use hz, ns, nsec, us, usec, ms, msec, s, sec, m, min, h, hour, d or day",
            );
        }
    };
    number.checked_mul(unit).filter(|&ns| Duration::from_nanos(ns) <= MAX_INTERVAL).ok_or(TOO_LARGE)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};

    const UNITS: [(&str, u64); 14] = [
        ("ns", 1),
        ("nsec", 1),
        ("us", 1_000),
        ("usec", 1_000),
        ("ms", 1_000_000),
        ("msec", 1_000_000),
        ("s", SECOND),
        ("sec", SECOND),
        ("m", 60 * SECOND),
        ("min", 60 * SECOND),
        ("h", 3_600 * SECOND),
        ("hour", 3_600 * SECOND),
        ("d", 86_400 * SECOND),
        ("day", 86_400 * SECOND),
    ];

    fn allowed(name: &str) -> Result<Probe, ProbeError> {
        let probe: Probe = name.parse()?;
        probe.check(Limits::default()).map(|()| probe)
    }

    #[test]
    fn the_usual_probes_and_the_fastest_are_allowed() {
        for name in USUAL_PROBES.into_iter().chain(["profile-200us", "tick-366d"]) {
            assert_eq!(allowed(name).unwrap().name, name);
        }
        assert_eq!(allowed("profile-997").unwrap().interval_ns, 1_003_009);
    }

    #[test]
    fn a_refusal_quotes_the_name() {
        let too_fast = ["profile-5001", "tick-199999ns", "tick-1000000001"];
        let too_slow = ["tick-367d", "tick-18446744073709551615s", "tick-18446744073709551616"];
        let malformed = ["", "tick", "tick-", "tick-0", "tick--1", "tick-+1", "tick-1.5", "tock-1"];
        for name in [&too_fast[..], &too_slow, &malformed, &["tick-1w", "tick-1 s"]].concat() {
            assert!(allowed(name).unwrap_err().to_string().contains(&format!("\"{name}\"")));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_rate_is_rounded_down(
            every_cpu: bool,
            hz in prop_oneof![1..=5000_u64, 1..=SECOND],
            suffix in select(&["", "hz", "Hz", "HZ"][..]),
        ) {
            let kind = if every_cpu { "profile" } else { "tick" };
            let probe: Probe = format!("{kind}-{hz}{suffix}").parse()?;
            prop_assert_eq!((probe.every_cpu, probe.interval_ns), (every_cpu, SECOND / hz));
            prop_assert_eq!(probe.to_string().parse(), Ok(probe));
        }

        #[test]
        fn a_suffix_counts_in_any_letter_case(
            number in 1..=366_u64,
            (suffix, unit) in select(&UNITS[..]),
            capitals: [bool; 4],
        ) {
            let letters = suffix.chars().zip(capitals);
            let suffix: String =
                letters.map(|(c, capital)| if capital { c.to_ascii_uppercase() } else { c }).collect();
            let probe: Probe = format!("tick-{number}{suffix}").parse()?;
            prop_assert_eq!(probe.interval_ns, number * unit);
            prop_assert_eq!(probe.to_string().parse(), Ok(probe));
        }

        #[test]
        fn any_text_is_refused_or_prints_as_itself(
            text in "(profile-|tick-|.{0,8})[0-9]{0,22}([a-zA-Z]{0,2}|.{0,4})",
        ) {
            if let Ok(probe) = text.parse::<Probe>() {
                prop_assert!(probe.interval_ns > 0);
                prop_assert_eq!(probe.to_string(), text);
            }
        }
    }
}
