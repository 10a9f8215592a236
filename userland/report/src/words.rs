//! Numbers, times and dates, as every format writes them.

use sample_analysis::Age;
pub(crate) use sample_analysis::{base_name, printable, process_name};
use textwrap::{Options, WordSeparator, WordSplitter};

/// Bytes in hexadecimal, as build ids are written.
pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// `850 us`, `10 ms`, `1.25 s`, `4 min 2 s`, `3 h 0 min`, `2 d 5 h`.
///
/// `html/assets/format.js` does the same. Both round whole numbers, so that they agree on ties.
pub(crate) fn duration(ns: u64) -> String {
    const SECOND: u64 = 1_000_000_000;
    let unit_of = |ns: u64| match ns {
        0 | SECOND.. => (SECOND, "s"),
        1_000_000.. => (1_000_000, "ms"),
        1_000.. => (1_000, "us"),
        _ => (1, "ns"),
    };
    let (unit, _) = unit_of(ns);
    let step = (if ns < 10 * unit { unit / 1000 } else { unit / 10 }).max(1);
    let ns = if ns < 60 * SECOND { (ns + step / 2) / step * step } else { ns };
    let ((unit, name), seconds) = (unit_of(ns), ns / SECOND);
    match seconds {
        86_400.. => format!("{} d {} h", seconds / 86_400, seconds / 3600 % 24),
        3600.. => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
        60.. => format!("{} min {} s", seconds / 60, seconds % 60),
        _ => format!("{} {name}", ns as f64 / unit as f64),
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

/// `88%`, for a sentence. Only none is 0%.
pub fn share(part: u64, whole: u64) -> String {
    match percent(part, whole) {
        share if share > 0.0 && share < 0.5 => "under 1%".into(),
        share => format!("{:.0}%", share.round()),
    }
}

/// Lines of `text` after `mark`. They break only at spaces, so that names and paths stay whole
/// where they fit a line.
pub fn wrap(mark: &str, text: &str, indent: usize, columns: usize) -> Vec<String> {
    let indent = " ".repeat(indent);
    let options = Options::new(columns)
        .initial_indent(mark)
        .subsequent_indent(&indent)
        .word_separator(WordSeparator::AsciiSpace)
        .word_splitter(WordSplitter::NoHyphenation);
    textwrap::wrap(text, options).into_iter().map(String::from).collect()
}

/// `1 thread`, `2 threads`.
pub(crate) fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `2026-03-21 08:15:00 UTC`.
pub(crate) fn date(unix_ns: u64) -> String {
    let time = jiff::Timestamp::from_nanosecond(unix_ns.into()).expect("64 bits end in 2554");
    time.strftime("%F %T UTC").to_string()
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
            (999_960_000, "1 s"),
            (59_950_000_000, "1 min 0 s"),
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
