//! What must hold for any text, and for any wrapping of a good log.

use std::io::Read;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use sample_klog::{Format, Traces, Writer};

use crate::{Case, all_cases, parse, summary};

static CASES: LazyLock<Vec<Case>> = LazyLock::new(all_cases);

/// `{n}` stands for the number of the line.
const PREFIXES: &[&str] = &[
    "",
    "> ",
    ">> ",
    "+",
    "    ",
    "\t",
    "<4>",
    "kern  :warn  : ",
    "[   12.{n}] ",
    "[Tue Jan  7 18:02:33 2025] ",
    "[Jan 7 18:02] ",
    "[  +0.000012] ",
    "Mar  1 11:58:32 plover kernel: ",
    "Mar  1 11:58:32 <kern.crit> plover kernel: ",
    "2025-02-11T04:22:55.123456+01:00 plover kernel: ",
    "<2>1 2025-02-11T04:22:55.123456+01:00 plover kernel - - - ",
    "2025-02-11T04:22:55\tNotice\tkernel\t",
    "[2025-02-11 04:22:55.120] ",
    "12:01:02.345 ",
    "[   12.{n}] plover kernel: ",
    "Tue 2025-01-07 18:02:33 CET plover kernel: ",
    "1739247775.{n} plover kernel: ",
    "4,{n},93417220533,-;",
    "\x1b[32m\x1b[1m",
];
const SUFFIXES: &[&str] = &["", " ", "\t", "\x1b[0m", "\x1b[K"];
const LINE_ENDS: &[&str] = &["\n", "\r\n", "\r\r\n", "\n\r", "\r"];

/// Hands out its bytes in pieces of the given sizes.
struct Dribble<'a> {
    bytes: &'a [u8],
    sizes: std::iter::Cycle<std::vec::IntoIter<usize>>,
}

impl Read for Dribble<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let size = self.sizes.next().unwrap_or(1).min(buffer.len());
        self.bytes.read(&mut buffer[..size])
    }
}

fn print_all(log: &[u8]) {
    for format in [Format::Text, Format::Json] {
        let mut out = Vec::new();
        let mut writer = Writer::new(&mut out, format);
        Traces::new(log).flatten().for_each(|trace| writer.write(&trace).unwrap());
        writer.finish().unwrap();
        let text = String::from_utf8(out).expect("the output is UTF-8");
        assert!(text.chars().all(|character| character == '\n' || !character.is_control()));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_bytes_panic(start in prop::collection::vec(any::<u8>(), 0..300)) {
        print_all(&[&start, &b" f+0x1/0x2\n"[..]].concat());
    }

    #[test]
    fn no_damage_to_a_log_panics(
        cases in any::<[Index; 2]>(),
        edits in prop::collection::vec((any::<[Index; 2]>(), 0..40_usize, any::<char>()), 1..40),
    ) {
        let mut log = cases[0].get(&CASES).log.clone().into_bytes();
        let donor = cases[1].get(&CASES).log.as_bytes();
        for ([at, from], length, character) in edits {
            let (at, from) = (at.index(log.len() + 1), from.index(donor.len()));
            let piece = match length % 4 {
                0 => character.to_string().into_bytes(),
                1 => b"ffffffffffffffff".to_vec(),
                _ => donor[from..donor.len().min(from + length)].to_vec(),
            };
            log.splice(at..log.len().min(at + length % 3), piece);
        }
        print_all(&log);
    }

    #[test]
    fn prefixes_and_line_ends_change_no_frame(
        case in any::<Index>(),
        prefixes in prop::collection::vec(select(PREFIXES), 1..4),
        suffix in select(SUFFIXES),
        line_end in select(LINE_ENDS),
    ) {
        let case = case.get(&CASES);
        // A tool sees the decoded mail, and a forward clock would contradict a reversed log.
        prop_assume!(!case.name.contains("quoted-printable") && !case.name.contains("newest-first"));
        let wrap = |(number, line): (usize, &str)| {
            let prefix = prefixes.concat().replace("{n}", &format!("{number:06}"));
            match line.strip_suffix('\n') {
                Some(line) => format!("{prefix}{}{suffix}{line_end}", line.trim_end_matches('\r')),
                None => format!("{prefix}{line}"),
            }
        };
        let log: String = case.log.split_inclusive('\n').enumerate().map(wrap).collect();
        prop_assert_eq!(summary(&parse(log)), case.expected.as_str(), "{}", case.name);
    }

    #[test]
    fn the_size_of_reads_changes_nothing(
        case in any::<Index>(),
        filler_lines in 0..400_usize,
        sizes in prop::collection::vec(1..700_usize, 1..5),
    ) {
        let log = "nothing to see\n".repeat(filler_lines) + &case.get(&CASES).log;
        let reader = Dribble { bytes: log.as_bytes(), sizes: sizes.into_iter().cycle() };
        let dribbled: Vec<_> = Traces::new(reader).map(Result::unwrap).collect();
        prop_assert_eq!(&dribbled, &parse(&log));
        let unshifted = parse(&case.get(&CASES).log);
        for (shifted, trace) in dribbled.iter().zip(&unshifted) {
            prop_assert_eq!(shifted.first_line, trace.first_line + filler_lines as u64);
        }
    }

    #[test]
    fn a_cut_log_invents_no_frame(case in any::<Index>(), cut in any::<Index>()) {
        let case = case.get(&CASES);
        let log = &case.log.as_bytes()[..cut.index(case.log.len())];
        let is_named = |place: &&str| place.contains('+');
        for place in summary(&parse(log)).split_whitespace().filter(is_named) {
            // kgdb lists an inlined function before the one that holds it.
            if case.log.contains("(kgdb)") && case.log.contains(&format!(" {} (", place.trim_end_matches("+0x0"))) {
                continue;
            }
            prop_assert!(case.expected.split_whitespace().any(|known| known == place), "{}: {place}", case.name);
        }
    }
}
