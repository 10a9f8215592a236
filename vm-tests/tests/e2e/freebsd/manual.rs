//! The commands that the manual shows. Many sample the whole system, so they run in the guest.

use super::storage::{Undo, exec, sh};
use crate::chain;
use sample_vm_tests::{Case, Program, fixture, measured};
use std::{collections::BTreeSet, fs, process::Command, thread, time::Duration};

const PAGES: [&str; 6] = [
    include_str!("../../../../docs/recipes.md"),
    include_str!("../../../../docs/store.md"),
    include_str!("../../../../docs/push.md"),
    include_str!("../../../../docs/html-report.md"),
    include_str!("../../../../docs/top.md"),
    include_str!("../../../../man/sample.1"),
];
const README: &str = include_str!("../../../../README.md");
const PANIC: &str = "panic: page fault\nKDB: stack backtrace:\n#0 0xffffffff80a0f125 at f+0x65\n";

/// Those on lines of their own, and those in the README's table.
fn commands() -> Vec<String> {
    let pages = PAGES.join("\n").replace("\\\n", "").replace("\\-", "-");
    let lines = pages.lines().map(|line| line.trim_start_matches(".Dl").trim_start());
    let rows = README.lines().filter(|line| line.starts_with("| "));
    let all = lines.chain(rows.flat_map(|row| row.split('`').skip(1).step_by(2)));
    let is_command = |line: &&str| {
        let word = line.strip_prefix("sample ").and_then(|rest| rest.split(' ').next());
        let subcommands = ["why", "top", "record", "report", "diff", "klog"];
        word.is_some_and(|word| word.starts_with('-') || subcommands.contains(&word))
    };
    let mut seen = BTreeSet::new();
    all.filter(is_command).filter(|&line| seen.insert(line)).map(Into::into).collect()
}

#[test]
fn every_command_in_the_manual_runs() {
    let case = Case::alone();
    let program = fixture!("chain");
    let servers = ["myserver", "nginx"]
        .map(|name| chain::start(&case, &case.install(&program, name), &["sleep"]));
    let _jail = Undo("jail -r www".into());
    sh("jail -c name=www persist");
    let _prisoner = exec("jexec www sleep 900");
    for (name, text) in [("crash/core.txt.0", PANIC), ("log/messages", PANIC), ("token", "secret")]
    {
        fs::write(case.path(&format!("var/{name}")), text).unwrap();
    }
    for name in ["run.sample", "stall.sample.1"] {
        case.sample(&["record", "-o", name, "-n", "20"]).succeeds();
    }
    let [pid, other] = servers.each_ref().map(Program::pid);
    let stand_ins = [
        ("812", &*pid),
        ("PID", &pid),
        ("640", &other),
        ("NAME", "myserver"),
        ("DIR", "/var/db/sample"),
        ("https://pyroscope.example", "http://127.0.0.1:4040"),
        ("URL", "http://127.0.0.1:4040"),
        ("/usr/local/etc/sample.auth", "/var/token"),
        ("/var/", "var/"),
        ("-- make", "-- sh -c 'sleep 1' sh"),
        ("-- myserver", "-- sh -c 'sleep 1' sh"),
        ("02:10..02:20", "0..1"),
        ("03:10", "'1h ago'"),
        ("03:20", "now"),
    ];
    let commands = commands();
    assert!(commands.len() >= 40, "{commands:?}");
    for shown in &commands {
        let line = stand_ins.iter().fold(shown.clone(), |line, (old, new)| line.replace(old, new));
        let is_reader = ["report", "diff", "klog"].iter().any(|it| line[7..].starts_with(it));
        let line = line.replacen("sample", "exec sample", 1);
        let line = if is_reader { line } else { with_verbosity(&line) };
        let line = if shown == "sample klog" { line + " <var/log/messages" } else { line };
        let run = Program::spawn(Command::new("sh").args(["-c", &line]).current_dir(case.path("")));
        if shown.starts_with("sample top") {
            run.finish().assert_says("sample why");
            continue;
        }
        if !is_reader && !line.contains(" -- ") {
            // An operator would end the long ones.
            run.wait_for_stderr("sampling");
            thread::sleep(Duration::from_millis(1200));
            run.signal(libc::SIGINT);
        }
        let output = run.finish();
        assert!(output.status.success(), "{shown}\n{line}\n{}", output.stderr);
    }
    measured(&format!("{} commands", commands.len()));
}

/// `-v` tells when the sampling has begun.
fn with_verbosity(line: &str) -> String {
    let end = line.find(" -- ").or(line.find(" #")).unwrap_or(line.len());
    format!("{} -v{}", &line[..end], &line[end..])
}
