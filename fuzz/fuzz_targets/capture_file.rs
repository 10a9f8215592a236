//! Any capture file, whole or as the contents of its blocks, which lets mutations past the checksums.
//! What opens can be saved again, and can be reported in every format.
#![no_main]

use sample_profile::Profile;
use sample_report::{Comparison, Filter, Format, Selection, TextOptions};

fn report(selection: &Selection<'_>, format: Format, options: &TextOptions) -> Vec<u8> {
    let mut out = Vec::new();
    // A refusal, as of a profile too large for its format, leaves nothing to check.
    format.write(selection, options, &mut out).map(|()| out).unwrap_or_default()
}

fn check_reports(profile: &Profile, choice: usize) {
    let selection = Selection::new(profile, &Filter::default()).unwrap();
    let mut options = TextOptions::default();
    [options.lines, options.by_function, options.inverted, options.merge_threads] =
        [8, 16, 32, 64].map(|bit| choice & bit != 0);
    let text = |format| String::from_utf8(report(&selection, format, &options)).unwrap();
    match choice % 9 {
        8 => sample_fuzz::assert_printable(&text(Format::Summary)),
        0 => sample_fuzz::assert_printable(&text(Format::Text)),
        1 => {
            let count = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
            let total = text(Format::Folded).lines().map(count).fold(0, u64::saturating_add);
            assert_eq!(total, selection.total());
        }
        2 => drop(serde_json::from_str::<serde_json::Value>(&text(Format::Json)).unwrap()),
        3 => drop(roxmltree::Document::parse(&text(Format::Svg)).unwrap()),
        4 => assert_eq!(text(Format::Html).to_lowercase().matches("</script").count(), 2),
        5 => drop(report(&selection, Format::Pprof, &options)),
        6 => drop(report(&selection, Format::Firefox, &options)),
        _ => {
            let from_ns = Some(profile.time_ns.start.midpoint(profile.time_ns.end));
            let filter = Filter { from_ns, ..Filter::default() };
            let half = Selection::new(profile, &filter).unwrap();
            assert!(half.total() <= selection.total());
            let comparison = Comparison::new(("whole", &selection), ("half", &half));
            let mut svg = Vec::new();
            comparison.write_text(&mut std::io::sink()).unwrap();
            comparison.write_svg(&mut svg).unwrap();
            roxmltree::Document::parse(str::from_utf8(&svg).unwrap()).unwrap();
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let opened = sample_profile::read(bytes).or_else(|_| sample_profile::read_pieces(bytes));
    let Ok(profile) = opened else { return };
    let mut saved = Vec::new();
    sample_profile::write(&profile, &mut saved).unwrap();
    let reopened = sample_profile::read(&saved[..]).unwrap();
    assert_eq!((&reopened.samples, reopened.spans.len()), (&profile.samples, profile.spans.len()));
    // One format for each input keeps a run quick; nearly any mutation chooses another.
    check_reports(&profile, bytes.iter().map(|&byte| usize::from(byte)).sum());
});
