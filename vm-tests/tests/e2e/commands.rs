//! The sampled command comes to no harm.

use sample_vm_tests::{Case, Program, sample_command};

/// It takes three seconds to tidy up after SIGINT, and SIGTERM would cut that short.
const TIDY: &str =
    "trap 'sleep 3; echo tidied=1; exit 7' INT; echo ready; while :; do sleep 1; done";

fn start_tidy(case: &Case) -> Program {
    case.spawn_sample(&["-o", &case.path("report.txt"), "--", "sh", "-c", TIDY]).ready()
}

#[test]
fn after_ctrl_c_a_command_tidies_up_in_its_own_time() {
    let case = Case::new();
    let run = start_tidy(&case);
    run.signal_group(libc::SIGINT);
    let output = run.finish().exits_with(7);
    assert_eq!(output.fact("tidied"), 1);
    assert!(!output.stderr.contains("SIGTERM"), "{}", output.stderr);
}

#[test]
fn a_command_that_we_end_is_no_failure() {
    let case = Case::new();
    let run = start_tidy(&case);
    run.signal(libc::SIGINT);
    run.finish().succeeds().assert_says("gets SIGTERM");
    case.sample(&["-n", "10", "--", "sleep", "100"]).succeeds().assert_says("gets SIGTERM");
}

#[test]
fn a_command_outlives_a_write_error_of_ours() {
    let case = Case::new();
    let (sample, path) = (sample_command(), case.path("run.sample"));
    let script = r#"ulimit -f 0; exec "$0" record -o "$1" -- sh -c 'read cue; echo lived=1'"#;
    let run = Program::spawn(
        std::process::Command::new("sh").args(["-c", script]).arg(sample.get_program()).arg(&path),
    );
    run.wait_for_stderr("cannot write");
    run.wait_for_stderr("waiting for");
    run.cue();
    let output = run.finish().exits_with(1);
    assert_eq!(output.fact("lived"), 1);
    // Not even the first write went through, so there is nothing to promise.
    assert!(!output.stderr.contains("can still be reported"), "{}", output.stderr);
    assert!(!std::path::Path::new(&path).exists());
}

#[cfg(target_os = "linux")]
#[test]
fn a_scheduling_policy_from_chrt_stays_with_the_command_and_with_sample() {
    let case = Case::new();
    let sample = sample_command();
    let script = "sleep 1; cut -d')' -f2 /proc/$$/stat /proc/$PPID/task/*/stat | cut -d' ' -f40";
    let start = ["--batch", "0", sample.get_program().to_str().unwrap(), "-o", "/dev/null"];
    let output = case.run("chrt", &[&start[..], &["--", "sh", "-c", script]].concat()).succeeds();
    let policies = Vec::from_iter(output.stdout.lines().map(|line| line.parse::<i32>().unwrap()));
    assert!(
        policies.len() > 3 && policies.iter().all(|&it| it == libc::SCHED_BATCH),
        "{policies:?}"
    );
}
