//! Where the names of generated code may come from, and where not.

use sample_vm_tests::{Case, Program, Recording, fixture, is_root, require};
use std::fs;

/// Records the parent too, as that tells FreeBSD whose map a forked worker has.
fn record(case: &Case, program: Program) -> Recording {
    let recording = case.record(&["-n", "100", "--children", "-p", &program.pid()]);
    for suffix in ["", ".other"] {
        let _ = fs::remove_file(format!("/tmp/perf-{}.map{suffix}", program.id()));
    }
    recording
}

#[track_caller]
fn assert_named(recording: &Recording, way: &str) {
    let chain = ["main", "run_generated", "generated_hot"];
    recording.stacks().running().assert_share(90, way, |stack| stack.ends_with(&chain));
}

#[test]
fn forked_workers_shared_memory_and_jitdump_files_have_their_names() {
    let (case, jit) = (Case::new(), fixture!("jit-ways"));
    for way in ["map", "fork", "memfd", "dump"] {
        assert_named(&record(&case, case.start(&jit, &[way])), way);
    }
}

#[test]
fn a_jail_or_container_has_its_names_in_its_own_root() {
    require!(is_root(), "root");
    let (case, jit, enter) = (Case::new(), fixture!("jit-ways"), fixture!("enter"));
    case.install(&jit, "root/jit");
    fs::create_dir(case.path("root/tmp")).unwrap();
    for way in ["map", "fork", "dump"] {
        assert_named(&record(&case, case.start(&enter, &[&case.path("root"), "/jit", way])), way);
    }
}

#[track_caller]
fn assert_refused(recording: &Recording) {
    let stacks = recording.stacks();
    stacks.running().assert_share(90, "its caller", |stack| stack.has(&["run_generated"]));
    stacks.assert_never("generated_hot");
    assert!(recording.output.stderr.contains("not used"), "{}", recording.output.stderr);
}

#[test]
fn a_perf_map_that_is_a_link_or_is_older_than_its_process_is_not_read() {
    let (case, jit) = (Case::new(), fixture!("jit-ways"));
    for way in ["link", "twin", "old"] {
        assert_refused(&record(&case, case.start(&jit, &[way])));
    }
}

#[test]
fn another_users_perf_map_is_not_read() {
    require!(is_root(), "root");
    let (case, jit) = (Case::new(), fixture!("jit-ways"));
    assert_refused(&record(&case, case.start(&jit, &["foreign"])));
}

#[test]
fn a_link_does_not_lead_out_of_a_jail_or_container() {
    require!(is_root(), "root");
    let (case, jit, enter) = (Case::new(), fixture!("jit-ways"), fixture!("enter"));
    case.install(&jit, "root/jit");
    // Within the root this leads to `root/elsewhere`, and from outside it can lead beside that.
    fs::create_dir(case.path("root/elsewhere")).unwrap();
    std::os::unix::fs::symlink("../elsewhere", case.path("root/tmp")).unwrap();
    let program = case.start(&enter, &[&case.path("root"), "/jit", "map"]);
    let map = format!("elsewhere/perf-{}.map", program.id());
    case.install(&case.path(&format!("root/{map}")), &map);
    assert_refused(&record(&case, program));
}
