use crate::script::{self, config, steps};
use proptest::prelude::*;
use sample_profile::*;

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
        prop_assert_eq!(read(&script::stream(&steps).0[..]).unwrap(), script::profile(&steps));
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
                prop_assert_eq!(read(&file[..cut]).unwrap(), expected);
            }
        }
    }
}

/// Enough samples for several blocks, so regular that the writer must pad them.
fn add_many_samples(builder: &mut Builder) {
    let (thread, stack) = (builder.thread(1, 1, b"t"), builder.stack(&[], None, &[], false));
    for _ in 0..400_000 {
        let (time_ns, mode) = (builder.profile().time_ns.end, CpuMode::Idle);
        builder.sample(Sample {
            time_ns,
            thread,
            stack,
            probe: 0,
            cpu: 0,
            mode,
            lateness_ns: None,
        });
    }
}

#[test]
fn a_second_that_spans_blocks_counts_whole_or_not_at_all() {
    let (mut builder, mut file) = (script::builder(), Vec::new());
    let mut writer = Writer::new(&mut file);
    writer.append(&mut builder).unwrap();
    add_many_samples(&mut builder);
    writer.finish(&mut builder).unwrap();

    assert_eq!(read(&file[..]).unwrap().samples.len(), 400_000);
    let cut = read(&file[..file.len() - 1]).unwrap();
    assert_eq!((cut.cut_short, cut.threads.len(), cut.samples.len()), (true, 1, 0));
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
