//! Any perf map, and through its names the demanglers: a line appended to it wins.
#![no_main]

use sample_symbols::PerfMap;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let map = PerfMap::parse(text);
    let lines = || text.split(|&byte| byte == b'\n');
    assert!(map.bad_lines() <= lines().count() as u64);
    let starts = lines().filter_map(|line| {
        let word = str::from_utf8(line.split(u8::is_ascii_whitespace).next()?).ok()?;
        u64::from_str_radix(word.trim_start_matches("0x"), 16).ok()
    });
    for start in starts.take(16) {
        assert!(map.lookup(start).is_none_or(|function| function.start <= start));
        if start < u64::MAX - 2 {
            let longer =
                PerfMap::parse(&[text, format!("\n{start:x} 2 last\n").as_bytes()].concat());
            assert_eq!(longer.lookup(start + 1).unwrap().name.as_deref(), Some("last"));
            assert!(longer.lookup(start + 2).is_none_or(|function| function.start == start + 2));
        }
    }
});
