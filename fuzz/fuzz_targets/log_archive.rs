//! Any compressed log or archive of logs: what is found in it prints as safe text.
#![no_main]

use sample_klog::{Format, LogFile, LogFinder, Writer};
use std::io::{Seek, Write};

/// tar refuses a header whose sum is wrong, which would keep every mutation out.
fn mend_tar_sums(bytes: &mut [u8]) {
    for header in bytes.as_chunks_mut::<512>().0.iter_mut().filter(|it| &it[257..262] == b"ustar") {
        header[148..156].fill(b' ');
        let sum: u32 = header.iter().map(|&byte| u32::from(byte)).sum();
        header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut bytes, mut file) = (bytes.to_vec(), tempfile::tempfile().unwrap());
    mend_tar_sums(&mut bytes);
    file.write_all(&bytes).and_then(|()| file.rewind()).unwrap();
    let mut out = Vec::new();
    let mut writer = Writer::new(&mut out, Format::Text);
    let mut visit = |found: LogFile<'_>| match found {
        LogFile::Log(_, traces) => {
            traces.map_while(Result::ok).try_for_each(|it| writer.write(&it))
        }
        LogFile::Info(..) | LogFile::Unreadable(..) => Ok(()),
    };
    let mut finder = LogFinder::new(&mut visit);
    // Only a visitor's error ends the search.
    finder.search_open("archive", file).and_then(|()| finder.flush()).unwrap();
    writer.finish().unwrap();
    sample_fuzz::assert_printable(str::from_utf8(&out).unwrap());
});
