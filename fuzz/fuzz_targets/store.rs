//! Any segments in a store, each as a file or as the contents of its blocks: what is read of any
//! time can be saved, opened again and summed up.
#![no_main]

use sample_report::{Filter, Format, Selection, TextOptions};
use sample_store::SegmentFile;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (folder, mut rest) = (tempfile::tempdir().unwrap(), bytes);
    let parts = std::iter::from_fn(|| {
        let end = rest.windows(8).position(|it| it == sample_fuzz::NEXT_SEGMENT);
        let part = rest.split_off(..end.unwrap_or(rest.len())).filter(|it| !it.is_empty());
        rest = rest.get(8..).unwrap_or_default();
        part
    });
    for (number, part) in (1..).zip(parts.take(4)) {
        let (mut file, mut unix_ns) = (part.to_vec(), 0);
        if let Ok(profile) = sample_profile::read_pieces(part) {
            (file, unix_ns) = (Vec::new(), profile.run.unix_ns(profile.time_ns.start));
            sample_profile::write(&profile, &mut file).unwrap();
        }
        std::fs::write(folder.path().join(SegmentFile { number, unix_ns }.name()), file).unwrap();
    }
    let Ok(all) = sample_store::extent(folder.path()) else { return };
    let start = if bytes.len().is_multiple_of(2) { 0 } else { all.start.midpoint(all.end) };
    let Ok(profile) = sample_store::read(folder.path(), start..u64::MAX) else { return };
    let mut saved = Vec::new();
    sample_profile::write(&profile, &mut saved).unwrap();
    assert_eq!(sample_profile::read(&saved[..]).unwrap().samples, profile.samples);
    let (selection, mut text) = (Selection::new(&profile, &Filter::default()).unwrap(), Vec::new());
    Format::Summary.write(&selection, &TextOptions::default(), &mut text).unwrap();
    sample_fuzz::assert_printable(str::from_utf8(&text).unwrap());
});
