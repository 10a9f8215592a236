//! Any text: a probe prints as it was given, and a refusal is safe to print.
#![no_main]

use sample_capture::{MAX_INTERVAL, Probe};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let name = String::from_utf8_lossy(bytes);
    match name.parse::<Probe>() {
        Ok(probe) => {
            assert_eq!(probe.to_string(), name);
            assert_eq!(probe.every_cpu, name.starts_with("profile-"));
            assert!((1..=MAX_INTERVAL.as_nanos()).contains(&probe.interval_ns.into()));
            let in_ns: Probe = format!("tick-{}ns", probe.interval_ns).parse().unwrap();
            assert_eq!(in_ns.interval_ns, probe.interval_ns);
        }
        Err(error) => sample_fuzz::assert_printable(&error.to_string()),
    }
});
