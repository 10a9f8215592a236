//! `sample klog`: its inputs, its streams and its exit codes.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

const PANIC: &str =
    "panic: test\nKDB: stack backtrace:\n#0 0xffffffff80a0f125 at kdb_backtrace+0x65\nUptime: 3s\n";

fn start(arguments: &[&str]) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sample"));
    command.arg("klog").args(arguments);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// The exit code, standard output and standard error.
fn klog(arguments: &[&str], input: &[u8]) -> (Option<i32>, String, String) {
    let mut child = start(arguments);
    // It may refuse its arguments and end without reading.
    _ = child.stdin.take().unwrap().write_all(input);
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code(), text(output.stdout), text(output.stderr))
}

#[test]
fn a_file_a_dash_and_a_pipe_give_the_same() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, PANIC).unwrap();
    let expected = "Trace 1: panic, lines 1-3\nDiagnosis: the kernel panicked: test\n\
        Signature: panic \"test\"\npanic: test\n  #0  kdb_backtrace+0x65\n";
    let expected = (Some(0), expected.to_owned(), String::new());
    assert_eq!(klog(&[file.path().to_str().unwrap()], b""), expected);
    assert_eq!(klog(&["-"], PANIC.as_bytes()), expected);
    assert_eq!(klog(&[], PANIC.as_bytes()), expected);
}

#[test]
fn no_trace_is_an_empty_result_and_no_failure() {
    let (code, out, err) = klog(&["--format", "json"], b"all is well\n");
    assert_eq!((code, out.as_str()), (Some(0), "{\"traces\": []}\n"));
    assert_eq!(err, "sample: no stack trace found in standard input\n");
}

#[test]
fn unique_counts() {
    let (_, out, _) = klog(&["--unique"], PANIC.repeat(3).as_bytes());
    assert_eq!(
        out.lines().filter(|line| line.starts_with("Trace")).collect::<Vec<_>>(),
        ["Trace 1: panic, 3 times, lines 1-3"]
    );
}

#[test]
fn a_trace_is_printed_while_the_pipe_is_open() {
    let mut child = start(&[]);
    child.stdin.as_mut().unwrap().write_all(PANIC.as_bytes()).unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "Trace 1: panic, lines 1-3");
    assert!(child.wait().unwrap().success());
}

#[test]
fn bad_input_is_named() {
    let table: [(&[&str], &[u8], &str); 4] = [
        (&["/no/such/log"], b"", "cannot read /no/such/log"),
        (&["--kernel", "/no/such/kernel"], b"", "/no/such/kernel"),
        (
            &["--kernel", env!("CARGO_BIN_EXE_sample"), "--modules", "/no/such"],
            b"",
            "modules /no/such",
        ),
        (&[], b"PK\x03\x04 and more", "zip archive; unpack it"),
    ];
    for (arguments, input, words) in table {
        let (code, _, err) = klog(arguments, input);
        assert!(code == Some(1) && err.contains(words), "{arguments:?}: {code:?}, {err}");
    }
}

/// /var/crash of a guest that deadlocked and panicked, from `cargo xtask klog-crash`. The
/// textdump is compressed, and its paths are replaced.
const CRASHES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../klog/tests/crash");

#[test]
fn a_folder_of_crashes_is_grouped_and_tells_who_blocks_whom() {
    let (code, out, err) = klog(&[CRASHES], b"");
    assert_eq!((code, err.as_str()), (Some(0), ""));
    for words in [
        "    1  null pointer in fault_read",
        "Deadlock: ",
        "\"test left\"",
        "\"test right\"",
        "Blocked chains:",
        "\"holding\"",
    ] {
        assert!(out.contains(words), "no {words} in {out}");
    }
    let (_, out, _) = klog(&[CRASHES, "--no-group"], b"");
    assert!(out.starts_with("Trace 1: ") && out.contains("Trace 40: debugger"), "{out}");
}

#[test]
fn threads_become_folded_stacks_or_a_flame_graph() {
    let rows = "  3 nfsd - mi_switch _cv_wait svc_run\n  7 100007 nfsd - mi_switch _cv_wait svc_run \n\
        \x20 8 100008 cc - vm_fault+0x1 trap+0x2 \n";
    let (_, folded, _) = klog(&["--format", "folded"], rows.as_bytes());
    assert_eq!(
        folded,
        "cc;trap_[k];vm_fault_[k] 1\nnfsd;svc_run_[k];_cv_wait_[k];mi_switch_[k] 4\n"
    );
    let (_, svg, _) = klog(&["--format", "svg"], rows.as_bytes());
    assert!(svg.contains("5 threads") && svg.contains("svc_run"), "{svg}");
}

#[test]
fn a_frame_that_is_lost_is_told() {
    let (code, out, err) = klog(&["--format", "json"], b"Call Trace:\n f+0x1/0x9\n#@ g+0x2/0x9\n");
    assert!(
        code == Some(0) && out.contains(r#""unplaced": [{"file":null,"count":1,"lines":[3]}]"#)
    );
    assert_eq!(err, "sample: standard input: line 3 looks like a frame, and is in no trace\n");
}

#[test]
fn a_file_that_cannot_be_read_costs_no_other() {
    let (code, out, err) = klog(&["/no/such/log", "-"], PANIC.as_bytes());
    assert!(code == Some(1) && out.contains("Trace 1: panic") && err.contains("/no/such/log"));
}
