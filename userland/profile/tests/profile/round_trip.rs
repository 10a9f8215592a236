use crate::script::{self, config, gist, steps};
use proptest::prelude::*;
use sample_profile::*;
use std::io::{self, Write};

proptest! {
    #![proptest_config(config(100))]

    #[test]
    fn a_profile_reads_back_as_it_was_written(steps in steps()) {
        let (profile, mut file) = (script::profile(&steps), Vec::new());
        write(&profile, &mut file).unwrap();
        prop_assert_eq!(read(&file[..]).unwrap(), profile);
    }

    #[test]
    fn a_streamed_run_equals_one_kept_in_memory(steps in steps()) {
        let streamed = read(&script::stream(&steps).0[..]).unwrap();
        prop_assert_eq!(gist(&streamed), gist(&script::profile(&steps)));
    }

    #[test]
    fn a_file_cut_anywhere_opens_up_to_its_last_append(steps in steps(), cut: prop::sample::Index) {
        let (file, appends) = script::stream(&steps);
        let cut = cut.index(file.len());
        match appends.iter().rfind(|&&(length, _)| length <= cut) {
            None => prop_assert!(matches!(read(&file[..cut]), Err(Error::Empty))),
            Some(&(_, done)) => {
                let mut expected = script::profile(&steps[..done]);
                expected.cut_short = true;
                prop_assert_eq!(gist(&read(&file[..cut]).unwrap()), gist(&expected));
            }
        }
    }
}

/// Samples so regular that the writer must pad them.
fn add_many_samples(builder: &mut Builder) {
    let (thread, stack) = (builder.thread(1, 1, b"t"), builder.stack(&[], None, &[], false));
    for _ in 0..40_000 {
        let (time_ns, mode) = (builder.profile().time_ns.end, CpuMode::Idle);
        builder.sample(Sample {
            time_ns,
            thread,
            stack,
            probe: 0,
            cpu: 0,
            mode,
            lateness_ns: None,
            spin: None,
        });
    }
}

#[test]
fn blocks_that_shrink_too_well_are_padded_and_their_stream_goes_on() {
    let mut stream = script::Stream::new();
    for _ in 0..2 {
        add_many_samples(&mut stream.builder);
        stream.beat(false);
    }
    let file = stream.finish();
    assert!(file.windows(10).any(|bytes| bytes == [0, 0, 0, 255, 255, 0, 0, 0, 255, 255]));
    assert_eq!(read(&file[..]).unwrap().samples.len(), 80_000);
}

/// A disk that fills up once, in the middle of a write, and then has room again.
struct Disk {
    bytes: Vec<u8>,
    full_at: Option<usize>,
}

impl Write for Disk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.full_at.take_if(|limit| *limit == self.bytes.len()) {
            Some(_) => Err(io::ErrorKind::StorageFull.into()),
            None => self.bytes.write(&bytes[..1]),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_full_disk_leaves_the_whole_seconds_before_it() {
    let mut disk = Disk { bytes: Vec::new(), full_at: Some(900) };
    let (mut writer, mut builder) = (Writer::new(&mut disk), script::builder());
    let failed = (1..100).find(|second| {
        builder.rounds(second * 100);
        writer.append(&builder.piece()).is_err()
    });
    assert!(writer.append(&builder.piece()).is_err());
    let profile = read(&disk.bytes[..]).unwrap();
    assert_eq!((profile.cut_short, profile.rounds.end), (true, (failed.unwrap() - 1) * 100));
}

#[test]
fn the_deepest_stack_and_the_longest_name_read_back() {
    let mut builder = script::builder();
    let frame = script::frame(&mut builder, 1, false);
    let deep = vec![frame; MAX_DEPTH + 1];
    builder.stack(&deep, None, &deep, false);
    builder.name(&"\u{20ac}".repeat(100_000));
    let (profile, mut file) = (builder.finish(), Vec::new());
    write(&profile, &mut file).unwrap();
    assert!(read(&file[..]).unwrap() == profile);
}

/// The compressor works through a buffer of 32 KiB, and the decompressor through a window of that size.
#[test]
fn a_block_that_ends_near_the_end_of_a_buffer_is_whole() {
    let mut state = 1_u64;
    let noise = String::from_iter((0..66_000).map(|_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        char::from((state >> 57) as u8)
    }));
    let same = "a".repeat(33_000);
    let repetitive = (32_400..33_000).step_by(7).map(|length| &same[..length]);
    let noisy = (30_000..65_000).step_by(199).map(|length| &noise[..length]);
    for text in repetitive.chain(noisy) {
        let mut builder = Builder::new(Run::default());
        builder.name(text);
        let (profile, mut file) = (builder.finish(), Vec::new());
        write(&profile, &mut file).unwrap();
        let again = read(&file[..]);
        assert!(again.is_ok_and(|it| it == profile), "{} bytes", text.len());
    }
}
