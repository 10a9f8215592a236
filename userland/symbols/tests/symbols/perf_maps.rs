//! Perf maps as JIT compilers write them.

use sample_symbols::PerfMap;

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
fn a_jitdump_file_names_code_where_it_last_moved_to() {
    let record = |kind: u32, words: &[u64], rest: &[u8]| {
        let body =
            [&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>(), rest].concat();
        [&kind.to_le_bytes()[..], &(body.len() as u32 + 8).to_le_bytes(), &body].concat()
    };
    let file = [
        [0x4a69_5444, 1, 40, 62, 0, 7, 0, 0, 0, 0].map(u32::to_le_bytes).concat(),
        record(0, &[1, 7, 0x100, 0x100, 0x20, 0], b"stays\0code"),
        record(2, &[2], b"lines"),
        record(0, &[3, 7, 0x200, 0x200, 0x20, 1], b"moves\0code"),
        record(1, &[4, 7, 0x300, 0x200, 0x300, 0x20, 1], b""),
    ]
    .concat();
    let read = |length: usize| {
        let mut map = PerfMap::default();
        map.add_jitdump(&file[..length]);
        names(&map, [0x11f, 0x120, 0x200, 0x300])
    };
    assert_eq!(read(file.len()), ["stays", "", "", "moves"]);
    assert_eq!(read(file.len() - 1), ["stays", "", "moves", ""]);
    assert!((0..file.len()).all(|length| read(length)[3].is_empty()));
}
