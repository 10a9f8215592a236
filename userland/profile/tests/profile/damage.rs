use crate::script::{self, config, steps};
use flate2::{Compression, Crc, Decompress, FlushDecompress, write::DeflateEncoder};
use proptest::{collection::vec, prelude::*, sample::Index};
use sample_profile::*;
use serde_json::json;
use std::io::{self, Read, Write};

const HEADER: usize = 16;

fn file_of(profile: &Profile) -> Vec<u8> {
    let mut file = Vec::new();
    write(profile, &mut file).unwrap();
    file
}

fn empty_file() -> Vec<u8> {
    file_of(&script::builder().finish())
}

/// The contents of a file's first block.
fn contents(file: &[u8]) -> Vec<u8> {
    let length = u32::from_le_bytes(*file[HEADER..].first_chunk().unwrap()) as usize;
    let (stored, mut raw) = (&file[2 * HEADER..][4..length], Vec::with_capacity(1 << 20));
    Decompress::new(false).decompress_vec(stored, &mut raw, FlushDecompress::Sync).unwrap();
    raw
}

fn three_seconds() -> (Vec<u8>, Vec<(usize, usize)>) {
    script::stream(&vec![script::Step::Beat { rounds: 100, lost: 0, cuts: false }; 3])
}

/// A file of one block with right checksums, framed as the documentation says.
fn frame(raw: &[u8], claimed_length: u32) -> Vec<u8> {
    let crc = |bytes: &[u8]| {
        let mut crc = Crc::new();
        crc.update(bytes);
        crc.sum()
    };
    let mut encoder = DeflateEncoder::new(vec![0; 4], Compression::best());
    encoder.write_all(raw).unwrap();
    let stored = encoder.finish().unwrap();
    let fields = [stored.len() as u32, claimed_length, crc(&stored)].map(u32::to_le_bytes).concat();
    let check = crc(&[&fields[..], &[16, 0, 0, 0]].concat()).to_le_bytes();
    [&empty_file()[..HEADER], &fields, &check, &stored].concat()
}

fn message(file: impl Read) -> String {
    read(file).unwrap_err().to_string()
}

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn any_changed_byte_is_noticed(steps in steps(), place: Index, flip in 1..=255u8) {
        let mut file = script::stream(&steps).0;
        *place.get_mut(&mut file) ^= flip;
        // A zero at the very end looks like a power cut.
        prop_assert!(read(&file[..]).is_err() || file.ends_with(&[0]));
    }

    #[test]
    fn damage_behind_right_checksums_gives_an_error_or_a_sound_profile(
        steps in steps(),
        changes in vec(any::<(Index, u8)>(), 1..4),
    ) {
        let mut raw = contents(&file_of(&script::profile(&steps)));
        for (place, byte) in changes {
            *place.get_mut(&mut raw) = byte;
        }
        if let Ok(profile) = read_pieces(&raw) {
            prop_assert_eq!(script::meaning(&profile).len(), profile.samples.len() + profile.spans.len());
            prop_assert!(profile.run.interval_ns > 0);
            for span in &profile.spans {
                prop_assert!(span.first_round < span.end_round && span.end_round <= profile.rounds.end);
            }
        }
    }
}

#[test]
fn foreign_files_are_named() {
    assert!(
        message(&b"PERFILE2\x68\0\0\0\0\0\0\0"[..])
            .starts_with("not a capture file but one of perf's")
    );
    assert!(message(&b"\x1f\x8b\x08"[..]).contains("gzip"));
    assert!(message(&b"hello"[..]).starts_with("not a capture file; `sample record"));
    assert!(message(&b""[..]).contains("empty"));
    assert!(message(io::repeat(0)).starts_with("not a capture file"));
}

#[test]
fn a_file_copied_as_text_is_damaged_rather_than_foreign() {
    let mut file = empty_file();
    file.insert(7, b'\r');
    assert!(message(&file[..]).contains("binary mode"));
}

#[test]
fn a_newer_version_is_refused_by_number() {
    let mut file = empty_file();
    file[8] = 3;
    assert!(message(&file[..]).contains("format version 3, and this release reads up to 2"));
}

#[test]
fn fields_columns_and_tables_from_a_later_release_are_passed_over() {
    let mut builder = script::builder();
    let (thread, stack) = (builder.thread(1, 1, b"t"), builder.stack(&[], None, &[], false));
    builder.begin_wait(thread, stack, &Wait::new(WaitState::Sleeping, "nap"), 0, 0, None);
    builder.rounds(5);
    let mut profile = builder.finish();
    let mut piece: serde_json::Value =
        rmp_serde::from_slice(&contents(&file_of(&profile))).unwrap();
    let wait = piece["waits"][0].as_object_mut().unwrap();
    wait.insert("peer".into(), json!({"port": 80}));
    wait.remove("channel").unwrap();
    wait["blocker"] = json!({"resource": "teleport", "address": 0, "owners": []});
    piece["tables"]["spans"]["colour"] = json!([7]);
    piece["tables"]["wakeups"] = json!({"time": [1, 2]});
    piece["labels"] = json!(["a"]);

    let raw = rmp_serde::to_vec(&piece).unwrap();
    let blocker = Blocker { resource: Resource::Unknown, address: 0, owners: Vec::new() };
    (profile.waits[WaitId::from_index(0)].blocker, profile.cut_short) = (Some(blocker), true);
    assert_eq!(read(&frame(&raw, raw.len() as u32)[..]).unwrap(), profile);
}

#[test]
fn a_bomb_is_refused_before_it_is_inflated() {
    let zeros = vec![0; 1 << 20];
    for claimed in [1 << 20, u32::MAX] {
        assert!(message(&frame(&zeros, claimed)[..]).contains("larger than the format allows"));
    }
    assert!(message(&frame(&zeros, 100)[..]).contains("does not decompress"));
}

#[test]
fn a_missing_block_and_trailing_bytes_are_damage() {
    let (file, appends) = three_seconds();
    let gapped = [&file[..appends[0].0], &file[appends[1].0..]].concat();
    assert!(message(&gapped[..]).contains(&format!("damaged at byte {}", appends[0].0)));
    assert!(message(&file.repeat(2)[..]).contains("after the end"));
}

#[test]
fn zeros_left_by_a_power_cut_end_the_file_wherever_they_begin() {
    let (file, appends) = three_seconds();
    for cut in appends[1].0..appends[2].0 {
        for length in [appends[2].0, file.len() + 4096] {
            let mut file = file[..cut].to_vec();
            file.resize(length, 0);
            let profile = read(&file[..]).unwrap();
            assert_eq!((profile.cut_short, profile.rounds), (true, 0..200), "{cut}");
        }
    }
}
