//! Any log: its traces print as safe text and as valid JSON.
#![no_main]

use sample_klog::{Format, Trace, Traces, Unique, Writer};

fn print(traces: &[Trace], format: Format) -> String {
    let mut out = Vec::new();
    let mut writer = Writer::new(&mut out, format);
    traces.iter().for_each(|trace| writer.write(trace).unwrap());
    writer.finish().unwrap();
    String::from_utf8(out).unwrap()
}

libfuzzer_sys::fuzz_target!(|log: &[u8]| {
    let traces = Vec::from_iter(Traces::new(log).map_while(Result::ok));
    sample_fuzz::assert_printable(&print(&traces, Format::Text));
    let json: serde_json::Value = serde_json::from_str(&print(&traces, Format::Json)).unwrap();
    assert_eq!(json["traces"].as_array().unwrap().len(), traces.len());

    let mut unique = Unique::default();
    traces.into_iter().for_each(|trace| unique.add(trace));
    sample_fuzz::assert_printable(&print(&unique.into_traces(), Format::Text));
});
