//! Namers that die, hang and pass their limits.

use crate::support::{NAME_ONLY, Program, patient, require_root, signal};
use sample_namer::{Namers, Options};
use std::{path::Path, time::Duration};

/// A file of 2 MiB whose `.debug_info` unpacks to 100 MiB.
fn with_heavy_dwarf() -> Program {
    let program = Program::new();
    program.run(
        "truncate -s 100M zeros; objcopy --update-section .debug_info=zeros a
         objcopy --compress-debug-sections=zlib a; truncate -s 2M a",
    );
    program
}

#[test]
fn a_namer_that_is_killed_is_replaced_and_even_a_deleted_file_keeps_its_names() {
    require_root!();
    let (program, namers) = (Program::new(), Namers::new(patient()));
    let image = program.open(&namers);
    program.assert_named(&image);
    program.run("rm a");
    assert_eq!(program.namers().len(), 2);
    program.namers().iter().for_each(|pid| signal("KILL", pid));
    program.assert_named(&image);
    assert!(image.table(".eh_frame").is_some());
    assert_eq!(namers.take_warnings(), [""; 0]);
}

#[test]
fn dwarf_past_a_limit_costs_the_lines_of_one_file() {
    let (heavy, other) = (with_heavy_dwarf(), Program::new());
    let quick = Options {
        cpu_time: Duration::from_millis(100),
        deadline: Duration::from_secs(2),
        ..patient()
    };
    for options in [Options { memory: 16 << 20, ..patient() }, quick] {
        let namers = Namers::new(options);
        let (image, spared) = (heavy.open(&namers), other.open(&namers));
        other.assert_named(&spared);
        let (found, loss) = heavy.look_up(&image);
        assert_eq!(found, NAME_ONLY);
        assert!(loss.starts_with(heavy.path.to_str().unwrap()), "{loss}");
        assert!(loss.ends_with("gives no more lines"), "{loss}");
        other.assert_named(&spared);
    }
}

#[test]
fn symbols_past_the_memory_limit_cost_the_names_of_one_file() {
    let (heavy, other) = (Program::new(), Program::new());
    // Its symbol table now takes in the gigabyte of zeros that follows it.
    heavy.run("truncate -s 1100M a");
    let mut head = vec![0; 1 << 16];
    let file = std::fs::File::options().read(true).write(true).open(&heavy.path).unwrap();
    std::os::unix::fs::FileExt::read_exact_at(&file, &mut head, 0).unwrap();
    let headers = usize::from_ne_bytes(*head[0x28..].first_chunk().unwrap());
    let table = (headers..).step_by(64).find(|at| head[at + 4..at + 8] == 2_u32.to_ne_bytes());
    let size = (1_u64 << 30).to_ne_bytes();
    std::os::unix::fs::FileExt::write_all_at(&file, &size, table.unwrap() as u64 + 32).unwrap();

    let namers = Namers::new(Options { memory: 16 << 20, ..patient() });
    let (image, spared) = (heavy.open(&namers), other.open(&namers));
    let (found, loss) = heavy.look_up(&image);
    assert!(found.is_empty() && loss.contains("over 16 MiB") && loss.ends_with("names"), "{loss}");
    other.assert_named(&spared);
}

#[test]
fn a_file_that_is_larger_than_the_memory_limit_is_named() {
    let (program, namers) =
        (Program::new(), Namers::new(Options { memory: 16 << 20, ..patient() }));
    program.run("truncate -s 1G a");
    program.assert_named(&program.open(&namers));
}

#[test]
fn a_namer_that_hangs_costs_the_file_system_that_it_was_reading() {
    require_root!();
    let (stuck, other) = (Program::under(Path::new("/dev/shm")), Program::new());
    let namers = Namers::new(Options { deadline: Duration::from_secs(2), ..patient() });
    let (image, spared) = (stuck.open(&namers), other.open(&namers));
    let unwinding = stuck.namers();
    stuck.assert_named(&image);
    signal("STOP", &stuck.namers().into_iter().find(|pid| !unwinding.contains(pid)).unwrap());
    assert!(image.table(".eh_frame").is_some());
    let (found, loss) = stuck.look_up(&image);
    assert!(found.is_empty() && loss.contains("does not answer"), "{loss}");
    assert!(!loss.contains("stripped"), "{loss}");
    other.assert_named(&spared);
}
