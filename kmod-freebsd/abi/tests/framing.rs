//! The stream's framing loses and invents nothing, and pins what released programs rely on.

use proptest::{prelude::*, test_runner::RngSeed};
use sample_abi::*;
use std::mem::offset_of;
use zerocopy::IntoBytes;

type Parts = (u16, Vec<u64>, Vec<(u16, Vec<u8>)>);

fn encode((kind, fixed, sections): &Parts) -> Vec<u8> {
    let mut body = fixed.as_bytes().to_vec();
    for (kind, contents) in sections {
        let header =
            SectionHeader { bytes: contents.len() as u32, kind: SectionKind(*kind), reserved: 0 };
        body.extend([header.as_bytes(), contents].concat());
        body.resize(body.len().next_multiple_of(8), 0);
    }
    let header = Header::new(RecordKind(*kind), 8 + body.len() as u32, 8 * fixed.len() as u16);
    [header.as_bytes(), &body].concat()
}

fn parts() -> impl Strategy<Value = Parts> {
    let section = (any::<u16>(), prop::collection::vec(any::<u8>(), 0..20));
    (any::<u16>(), prop::collection::vec(any::<u64>(), 1..4), prop::collection::vec(section, 0..4))
}

#[test]
fn ioctl_numbers_and_layouts_are_those_of_the_manual() {
    let numbers = [IOCTL_INFO, IOCTL_START, IOCTL_STOP, IOCTL_NAME_FILE];
    assert_eq!(numbers, [0x4010_53c8, 0xc058_53c9, 0x2000_53ca, 0xc430_53cb]);
    assert_eq!([offset_of!(Start, stack_bytes), offset_of!(Start, started_ns)], [48, 56]);
    assert_eq!([offset_of!(Thread, flags), offset_of!(Running, probe)], [32, 68]);
    assert_eq!([offset_of!(Wait, state), offset_of!(Wait, message)], [56, 80]);
    assert_eq!([offset_of!(Process, event), offset_of!(UserRegisters, values)], [44, 24]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_stream_cut_anywhere_gives_exactly_its_whole_records(
        records in prop::collection::vec(parts(), 0..6),
        cut in any::<prop::sample::Index>(),
    ) {
        let stream = records.iter().flat_map(encode).collect::<Vec<_>>();
        let mut rest = &stream[..cut.index(stream.len() + 1)];
        for written in &records {
            let Some((record, after)) = Record::split(rest).unwrap() else {
                prop_assert!(rest.len() < encode(written).len());
                return Ok(());
            };
            let sections = record.sections().map(|(kind, bytes)| (kind.0, bytes.to_vec()));
            prop_assert_eq!((record.kind.0, record.fixed()), (written.0, Ok(written.1[0])));
            prop_assert_eq!(&sections.collect::<Vec<_>>(), &written.2);
            prop_assert_eq!(record.fixed::<[u64; 4]>(), Err(Malformed));
            rest = after;
        }
        prop_assert!(rest.is_empty());
    }

    #[test]
    fn a_damaged_record_yields_no_bytes_but_its_own(
        record in parts(),
        place in any::<prop::sample::Index>(),
        byte: u8,
    ) {
        let mut stream = encode(&record);
        *place.get_mut(&mut stream) = byte;
        if let Ok(Some((record, rest))) = Record::split(&stream) {
            let in_sections: usize = record.sections().map(|section| 8 + section.1.len()).sum();
            prop_assert!(8 + in_sections + rest.len() <= stream.len());
        }
    }
}
