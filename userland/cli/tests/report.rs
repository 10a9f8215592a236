//! `sample report` and `sample diff`, on made-up capture files.

use sample_profile::{
    Builder, Counts, Function, Location, Process, Run, TimerCounts, Wait, WaitState,
};
use std::{
    fs,
    os::unix::fs::PermissionsExt,
    process::{Command, Stdio},
    time::{Duration, SystemTime},
};
use tempfile::TempDir;

struct Folder(TempDir);

#[derive(Debug)]
struct Outcome {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Folder {
    /// It holds `run`: one second in which `app` sleeps in `nap`, and 7 samples are lost.
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.capture("run", "nap");
        folder
    }

    fn capture(&self, name: &str, function: &str) {
        let mut builder = Builder::new(Run::new(10_000_000));
        builder.process(1, Process::new(812, "app"));
        let mut location = Location::new(None, 0x1000);
        location.function = Function::Named { name: builder.name(function), offset: 0 };
        location.is_kernel = name == "kernel";
        let location = builder.location(location);
        let frame = builder.frame(0x1000, location);
        let (thread, stack) =
            (builder.thread(1, 9, b"app"), builder.stack(&[frame], None, &[], false));
        builder.begin_wait(thread, stack, &Wait::new(WaitState::Sleeping, "nanslp"), 0, 0, None);
        builder.rounds(100);
        let timer = TimerCounts { attempted: 7, dropped: 7, ..TimerCounts::default() };
        builder.counts(Counts::new(vec![timer], Default::default(), 0));
        let file = fs::File::create(self.0.path().join(name)).unwrap();
        sample_profile::write(&builder.finish(), file).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sample"));
        command.args(line.split(' ')).current_dir(self.0.path());
        command
    }

    #[track_caller]
    fn sample(&self, line: &str, code: i32, says: &str) -> Outcome {
        let output = self.command(line).output().unwrap();
        let [out, err] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let outcome = Outcome { code: output.status.code(), out, err };
        assert!(outcome.code == Some(code) && outcome.err.contains(says), "{line}: {outcome:#?}");
        outcome
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }
}

#[test]
fn the_extension_picks_the_format_and_losses_are_told_in_each() {
    let folder = Folder::new();
    for (name, format) in [
        ("a", "text"),
        ("a.folded", "folded"),
        ("a.SVG", "svg"),
        ("a.html", "html"),
        ("a.pb.gz", "pprof"),
        ("a.firefox.json", "firefox"),
        ("a.json", "json"),
    ] {
        assert_eq!(folder.sample(&format!("report run -o {name}"), 0, "lost 7 of 7").out, "");
        let printed = folder.sample(&format!("report run --format {format}"), 0, "").out;
        assert_eq!(String::from_utf8_lossy(&folder.read(name)), printed, "{name}");
    }
    folder.sample("report run --format folded -o a.json", 0, "");
    assert_eq!(folder.read("a.json"), b"app;nap 100\n");
}

#[test]
fn filters_reach_the_report_and_an_empty_one_says_why() {
    let folder = Folder::new();
    let line =
        "report run --format folded --process app --thread 9 --jail host --from 0 --to 250ms";
    assert_eq!(folder.sample(line, 0, "").out, "app;nap 25\n");
    for filter in ["--state running", "--process 1", "--from 5"] {
        let line = format!("report run --format folded {filter}");
        assert_eq!(folder.sample(&line, 0, "no samples match").out, "");
    }
}

#[test]
fn a_file_or_a_pipe_is_cut_by_the_clock_and_a_side_of_a_diff_by_its_own_range() {
    let folder = Folder::new();
    for input in ["run", "-"] {
        // The run began with the Unix epoch.
        let mut command = folder.command(&format!(
            "report {input} --format folded --from 01:00:00.5 --to 1970-01-01T00:00:00.75Z"
        ));
        command.env("TZ", "CET-1").stdin(fs::File::open(folder.0.path().join("run")).unwrap());
        assert_eq!(command.output().unwrap().stdout, b"app;nap 25\n");
    }
    assert_eq!(folder.sample("report run@..100ms --format folded", 0, "").out, "app;nap 10\n");
    folder.sample("diff run@5.. run", 0, "run@5..: no samples match");
    folder.sample("diff run@5 run", 2, "FROM..TO");
}

#[test]
fn wrong_arguments_exit_with_2_and_spoil_nothing() {
    let folder = Folder::new();
    let capture = folder.read("run");
    for (line, says) in [
        ("report run --probe tick-1", "no probe \"tick-1\""),
        ("report run --from 2 --to 1", "--to must be later"),
        ("report run --min-percent 101", "from 0 to 100"),
        ("report run -o ./run", "would replace the capture file"),
        ("diff run run -o run", "would replace the capture file"),
        ("report run -o other.sample", "sample record"),
        ("-o x.cap", "sample record"),
        ("diff run run -o x.cap", "sample record"),
        ("report run -o x.png", "no format has the extension"),
        ("-o run", "would replace the capture file"),
        ("record -o run.html", "name of a report"),
        ("record -o - --last 5s", "name one with -o"),
        ("record -o - -- true", "standard output too"),
        ("record --dir d --last 5s", "cannot be used with"),
        ("record -o x --keep 1G", "cannot be used with"),
        ("record --dir d --keep 5", "a size such as"),
        ("--from 03:10", "count from the start of the run"),
        ("record -o run -- ./run", "would replace an input"),
        ("record -o run -- wc run", "would replace an input"),
    ] {
        folder.sample(line, 2, says);
    }
    assert_eq!((folder.read("run"), fs::read_dir(&folder.0).unwrap().count()), (capture, 1));
}

#[test]
fn the_output_is_never_standard_input_or_a_program_on_the_path() {
    let folder = Folder::new();
    folder.write("a", b"precious");
    let mut from_input = folder.command("report - -o a");
    from_input.stdin(fs::File::open(folder.0.path().join("a")).unwrap());
    fs::create_dir(folder.0.path().join("elsewhere")).unwrap();
    let mut on_path = folder.command("record -o ../a -- a");
    on_path.env("PATH", folder.0.path()).current_dir(folder.0.path().join("elsewhere"));
    for mut command in [from_input, on_path] {
        assert_eq!(command.stderr(Stdio::null()).status().unwrap().code(), Some(2), "{command:?}");
        assert_eq!(folder.read("a"), b"precious");
    }
}

#[test]
fn text_under_an_unknown_extension_is_announced() {
    let folder = Folder::new();
    folder.sample("report run -o a.web1", 0, "so it gets text");
    assert!(!folder.sample("report run -o a.cap --format text", 0, "").err.contains("gets text"));
    assert_eq!(folder.read("a.web1"), folder.read("a.cap"));
}

#[test]
fn a_report_with_kernel_addresses_is_private_whatever_it_replaces() {
    let folder = Folder::new();
    folder.capture("kernel", "mi_switch");
    let mode = |name| folder.0.path().join(name).metadata().unwrap().permissions().mode() & 0o777;
    for name in ["a.txt", "a.folded", "a.svg", "a.html", "a.pb.gz", "a.firefox.json", "a.json"] {
        folder.write(name, b"old");
        let usual = mode(name);
        folder.sample(&format!("report run -o {name}"), 0, "");
        assert_eq!(mode(name), usual, "{name}");
        folder.sample(&format!("report kernel -o {name}"), 0, "");
        assert_eq!(mode(name), 0o600, "{name}");
    }
    folder.sample("diff run kernel -o new.svg", 0, "");
    assert_eq!(mode("new.svg"), 0o600);
}

#[test]
fn a_newer_unfinished_recording_is_mentioned() {
    let folder = Folder::new();
    let age = |name, seconds| {
        let file = fs::File::open(folder.0.path().join(name)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(seconds)).unwrap();
    };
    age("run", 100);
    folder.capture("run.partial", "doze");
    age("run.partial", 200);
    assert!(!folder.sample("report run", 0, "").err.contains("partial"));
    folder.capture("run.partial1", "doze");
    folder.sample("report run", 0, "run.partial1 is a newer recording");
}

#[test]
fn a_bad_capture_is_named_and_leaves_an_old_report_alone() {
    let folder = Folder::new();
    let mut damaged = folder.read("run");
    damaged[40] ^= 1;
    folder.write("damaged", &damaged);
    folder.write("old.txt", b"good");
    folder.sample("report damaged -o old.txt", 1, "cannot read damaged: the file is damaged");
    folder.sample("report old.txt", 1, "cannot read old.txt: not a capture file");
    folder.sample("diff run missing -o old.txt", 1, "cannot read missing");
    folder.sample("report run -o missing/out", 1, "cannot write missing/out");
    assert_eq!(
        (folder.read("old.txt"), fs::read_dir(&folder.0).unwrap().count()),
        (b"good".into(), 3)
    );
}

#[test]
fn a_capture_cut_short_is_reported_with_a_warning() {
    let folder = Folder::new();
    folder.write("cut", folder.read("run").split_last().unwrap().1);
    assert_eq!(folder.sample("report cut --format folded", 0, "cut short").out, "app;nap 100\n");
}

#[test]
fn a_closed_pipe_is_no_failure_in_any_format() {
    let folder = Folder::new();
    for format in ["text", "folded", "svg", "html", "pprof", "firefox", "json"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = folder.command(&format!("report - --format {format}"));
        command.stdin(fs::File::open(folder.0.path().join("run")).unwrap());
        assert!(
            command.stdout(writer).stderr(Stdio::null()).status().unwrap().success(),
            "{format}"
        );
    }
}

#[test]
fn a_diff_is_text_or_svg() {
    let folder = Folder::new();
    folder.capture("new", "doze");
    let text = folder.sample("diff run new", 0, "new: lost 7").out;
    let (grew, shrank) = text.split_once("Shrank:").unwrap();
    assert!(grew.contains("doze") && shrank.contains("nap"), "{text}");
    folder.sample("diff run new -o change.svg", 0, "");
    assert!(String::from_utf8(folder.read("change.svg")).unwrap().contains("<svg"));
}
