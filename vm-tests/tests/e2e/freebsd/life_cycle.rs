//! Loading, unloading, and who may use the device.

use super::{allocations, assert_nothing_left, in_test_module, raw::Device};
use sample_abi::DEVICE;
use sample_vm_tests::{Case, Program, sample_command};
use std::{fs, os::unix::fs::PermissionsExt, os::unix::process::CommandExt, path::Path};

const NOBODY: u32 = 65534;

#[test]
fn loading_and_unloading_50_times_leaks_nothing() {
    let case = Case::alone();
    for _ in 0..50 {
        case.run("kldunload", &["sample_driver"]).succeeds();
        assert!(!Path::new(DEVICE).exists());
        case.run("kldload", &["sample_driver"]).succeeds();
        Device::started(super::raw::settings(2, &[])).read_to_end().accounts();
    }
    assert_nothing_left(&case);
}

#[test]
fn killing_the_cli_frees_everything_and_until_then_the_module_stays() {
    let case = Case::alone();
    let run = case.start_run(&["record", "-o", &case.path("run"), "--probe", "profile-997"]);
    assert!(allocations(&case).0 > 0);
    for flags in ["-v", "-f"] {
        let refusal = case.run("kldunload", &[flags, "sample_driver"]).exits_with(1);
        refusal.assert_says("Device busy");
    }
    run.signal(libc::SIGKILL);
    run.finish();
    assert_nothing_left(&case);
}

#[test]
fn the_cli_loads_the_module_or_says_how_to() {
    let case = Case::alone();
    case.run("kldunload", &["sample_driver"]).succeeds();
    let path = case.run("sysctl", &["-n", "kern.module_path"]).stdout;
    case.run("sysctl", &["kern.module_path=/nonexistent"]).succeeds();
    let missing = case.sample(&["-n", "1"]);
    case.run("sysctl", &[&format!("kern.module_path={}", path.trim())]).succeeds();
    let loaded = case.sample(&["-n", "1"]);
    missing.exits_with(1).assert_says("kldload");
    assert!(loaded.succeeds().stdout.contains("Process 1 "));
}

#[test]
fn a_kernel_whose_structures_differ_is_refused() {
    let case = Case::alone();
    case.run("kldunload", &["sample_driver"]).succeeds();
    in_test_module(&case, "disguise=1").finish().succeeds();
    let refusal = case.run("kldload", &["sample_driver"]);
    in_test_module(&case, "disguise=0").finish().succeeds();
    let has_device = Path::new(DEVICE).exists();
    case.run("kldload", &["-n", "sample_driver"]).succeeds();
    refusal.exits_with(1);
    assert!(!has_device);
    assert!(case.run("dmesg", &[]).stdout.contains("build the module from this kernel's sources"));
}

#[test]
fn other_users_and_jails_are_refused_even_if_the_device_lets_them_in() {
    let case = Case::alone();
    let as_nobody =
        |command: &mut std::process::Command| Program::spawn(command.uid(NOBODY)).finish();
    as_nobody(sample_command().args(["-n", "1"])).exits_with(1).assert_says("root");
    let jail = ["-c", "path=/", "command=/bin/sh", "-c"];
    let sample = sample_command().get_program().to_str().unwrap().to_owned();
    case.run("jail", &[&jail[..], &[&format!("{sample} -n 1")]].concat()).assert_says("in a jail");

    fs::set_permissions(DEVICE, fs::Permissions::from_mode(0o666)).unwrap();
    let user = as_nobody(std::process::Command::new("cat").arg(DEVICE));
    let jailed = case.run("jail", &[&jail[..], &["cat /dev/sample"]].concat());
    fs::set_permissions(DEVICE, fs::Permissions::from_mode(0o600)).unwrap();
    user.assert_says("Operation not permitted");
    jailed.assert_says("Operation not permitted");
}
