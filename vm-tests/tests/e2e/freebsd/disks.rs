//! Waits for a disk under UFS, and for a file server.

use super::{
    storage::{Disk, FileServer, Mount, exec, sh},
    wait_for_function, wait_for_message,
};
use sample_vm_tests::{Case, Program, Stacks, json::Wait, measured};
use std::time::{Duration, Instant};

#[track_caller]
fn assert_waits_for_io(stacks: &Stacks, program: &Program, test: impl Fn(&Wait) -> bool) {
    stacks.only(|stack| stack.pid == program.id()).assert_share(90, "I/O, and where", |stack| {
        let is_io = |wait: &&Wait| wait.blocker.as_ref().is_some_and(|it| it.resource == "io");
        stack.wait.as_ref().filter(is_io).is_some_and(&test)
    });
}

#[test]
fn a_wait_for_a_slow_disk_names_its_mount_or_its_device() {
    let (case, disk) = (Case::alone(), Disk::new());
    let mount = Mount::ufs(&case, &disk);
    let (folder, device) = (&mount.folder, &disk.name);
    sh(&format!("echo text >{folder}/cold; umount {folder}; mount /dev/{device} {folder}"));
    // UFS knows the name of a file only once it has been looked up, and nothing looks up `new`.
    sh(&format!("echo text >{folder}/warm; ls -l {folder}"));
    let unnamed = case.start("sh", &["-c", &format!("exec 3>{folder}/new; echo text >&3; echo ready; read cue; exec dd if=/dev/zero count=1 conv=fsync >&3")]);
    let (reader, writer, raw);
    let _slow = disk.configure("-d 12000 -q 100 -x 100");
    reader = exec(&format!("dd if={folder}/cold of=/dev/null"));
    writer = exec(&format!("dd if=/dev/zero of={folder}/warm count=1 conv=notrunc,fsync"));
    raw = exec(&format!("dd if=/dev/{device} of=/dev/null count=1"));
    unnamed.cue();
    wait_for_function(&case, &unnamed.pid(), "ffs_syncvnode");
    wait_for_message(&case, &reader, "biord");
    wait_for_function(&case, &writer.pid(), "ffs_syncvnode");
    wait_for_message(&case, &raw, "physrd");
    let report = case.record(&["-n", "50"]).json();
    let (stacks, objects) =
        (report.stacks(), report.waits.iter().filter_map(|it| it.object.as_ref()));
    let names = Vec::from_iter(objects.filter_map(|object| object.name.as_ref()));
    for (program, file) in [(&reader, "cold"), (&writer, "warm")] {
        assert!(names.contains(&&format!("{folder}/{file}")), "{file}: {names:?}");
        assert_waits_for_io(&stacks, program, |wait| wait.mount.as_ref() == Some(folder));
    }
    assert_waits_for_io(&stacks, &unnamed, |wait| wait.mount.as_ref() == Some(folder));
    assert_waits_for_io(&stacks, &raw, |wait| wait.device.as_ref() == Some(device));
}

#[test]
fn a_wait_for_a_dead_file_server_has_its_mount_and_its_whole_age() {
    let case = Case::alone();
    let server = FileServer::new(&case);
    sh(&format!("echo text >{}/file", server.exported.folder));
    let mount = Mount::new(&case, "client", &server.source("hard"));
    let reader;
    let _dead = server.kill();
    reader = exec(&format!("cat {}/file", mount.folder));
    wait_for_function(&case, &reader.pid(), "newnfs_request");
    let hung = Instant::now();
    std::thread::sleep(Duration::from_secs(8));

    // Part of the age lies before the run. The kernel keeps that in whole seconds.
    let before_run = hung.elapsed();
    let stacks = case.stacks_of(&reader, 300);
    let waits = Vec::from_iter(stacks.iter().filter_map(|stack| stack.wait.as_ref()));
    let age = Duration::from_nanos(waits.iter().filter_map(|wait| wait.age_ns).max().unwrap());
    measured(&format!("an age of {age:.1?}, after {before_run:.1?} and a run of 3 s"));
    assert!(age >= before_run && age <= hung.elapsed() + Duration::from_secs(5), "{stacks}");
    assert_waits_for_io(&stacks, &reader, |wait| wait.mount.as_ref() == Some(&mount.folder));
}

#[test]
fn a_dead_file_server_is_a_stall_even_if_a_signal_could_end_the_wait() {
    let case = Case::alone();
    let server = FileServer::new(&case);
    for options in ["hard", "intr"] {
        let mount = Mount::new(&case, options, &server.source(options));
        let reader;
        let _dead = server.kill();
        let run = case.start_run(&["record", "-o", &case.path("run"), "--last=5s", "--stall=2"]);
        reader = exec(&format!("cat {}/file", mount.folder));
        run.wait_for_stderr(&format!("(pid {}) has stalled", reader.pid()));
    }
}
