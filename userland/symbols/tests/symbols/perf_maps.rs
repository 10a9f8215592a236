//! Perf maps as JIT compilers write them.

use crate::support::Lab;
use sample_symbols::{Files, PerfMap};

fn names<const N: usize>(map: &PerfMap, addresses: [u64; N]) -> [String; N] {
    addresses.map(|address| map.lookup(address).and_then(|it| it.name).unwrap_or_default())
}

#[test]
fn good_lines_resolve_and_bad_ones_are_counted() {
    let map = PerfMap::parse(
        b"1000 10 plain\n0x2000 0x10 LazyCompile:* main a.js:1\r\n\n3000\t10  bad \xff byte\n\
          junk\n4000 10\n-1 10 negative\nffffffffffffffff 10 wraps\n5000 10 half writ",
    );
    assert_eq!(
        names(&map, [0xfff, 0x100f, 0x1010, 0x2000, 0x3000, 0x4000, 0x5000]),
        ["", "plain", "", "LazyCompile:* main a.js:1", "bad \u{fffd} byte", "", ""]
    );
    assert_eq!(map.lookup(0x1008).unwrap().start, 0x1000);
    assert_eq!(map.bad_lines(), 5);
}

#[test]
fn a_later_line_replaces_all_that_it_overlaps() {
    let map = PerfMap::parse(b"100 20 a\n120 20 b\n140 20 c\n160 20 d\n130 20 new\n100 0 empty\n");
    assert_eq!(
        names(&map, [0x100, 0x120, 0x130, 0x14f, 0x150, 0x160]),
        ["a", "", "new", "new", "", "d"]
    );
}

#[test]
fn each_load_reads_the_file_afresh() {
    let (lab, files) = (Lab::with(&[]), Files::direct());
    assert!(PerfMap::load(&files, &lab.path("perf-1.map")).unwrap_err().is_missing());
    for name in ["first", "second"] {
        lab.write("perf-1.map", format!("100 20 {name}\n"));
        assert_eq!(
            names(&PerfMap::load(&files, &lab.path("perf-1.map")).unwrap(), [0x100]),
            [name]
        );
    }
}
