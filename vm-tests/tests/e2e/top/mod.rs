//! `sample top`, as a user at a terminal sees it.

mod terminal;

use sample_vm_tests::{Case, Program, fixture, wait_until};
use std::{fs, os::unix::fs::PermissionsExt};
use terminal::Terminal;

const ESCAPE: &str = "\x1b";
const DOWN: &str = "\x1b[B";

/// `top` on a thread that waits for a mutex in `take`, whose holder sleeps in `hold_for_good`.
fn watch(case: &Case, fixture: &str, environment: &[(&str, &str)]) -> (Program, Terminal) {
    let program = case.start(fixture, &["mutex"]).asleep();
    let terminal = Terminal::open(case, &["top", "-p", &program.pid()], environment);
    terminal.expect("in take, waiting for pthread mutex");
    (program, terminal)
}

/// The length of time in the opening line.
fn age(terminal: &Terminal) -> String {
    terminal.lines()[1].rsplit(" for ").next().unwrap().into()
}

#[test]
fn each_view_shows_the_wait_and_enter_opens_its_stacks_and_causes() {
    let case = Case::new();
    let (program, mut top) = watch(&case, &fixture!("blockers"), &[]);
    let (waiter, holder) = (program.fact("waiter"), program.fact("holder"));
    top.expect(&format!("from thread {holder}"));
    top.press("\r");
    top.expect("Esc back");
    // A kernel stack can fill a screen of the usual height.
    top.resize(80, 40);
    top.expect("take main");
    top.press("\x1b[F");
    top.expect("hold_for_good");

    top.press("2");
    top.expect("PID TID NAME CPU% WAIT% STATE");
    // The waiter is held up, so it is first, and the lines below tell all of its blocker.
    top.expect(&format!("> thread {waiter}"));
    top.expect(&format!("held by thread {holder}"));
    top.press(DOWN);
    top.expect(&format!("> thread {holder}"));
    top.press("\r");
    top.expect("100% sleeping on");

    top.press("3");
    top.expect("CPU% TOTAL% WAIT% FUNCTION");
    top.expect("> take");
    top.press("\r");
    top.expect(&format!("from thread {holder}"));
    top.press("?");
    top.expect("Save the last minute");
    top.press("q");
    assert!(top.finish_restored().success());
}

#[test]
fn it_filters_and_sorts() {
    let case = Case::new();
    let blocked = case.start(&fixture!("blockers"), &["mutex"]).asleep();
    let busy = case.start(&fixture!("hot-old"), &["spin"]).spinning();
    let top = Terminal::open(&case, &["top", "-p", &blocked.pid(), "-p", &busy.pid()], &[]);
    let rows = || {
        let lines = top.lines();
        let cells = lines.iter().map(|line| Vec::from_iter(line.split_whitespace()));
        let ids =
            cells.filter_map(|it| Some((it.first()?.parse().ok()?, it.get(1)?.parse().ok()?)));
        Vec::<(u32, u64)>::from_iter(ids)
    };
    top.press("2o");
    top.expect("by CPU ");
    wait_until(
        "the busy thread is first",
        || matches!(rows()[..], [(pid, _), _, _] if pid == busy.id()),
    );
    top.press("oo");
    top.expect("by PID");
    wait_until("the rows are in order", || rows().len() == 3 && rows().is_sorted());

    top.press(&format!("p{}x\x7f\r", blocked.id()));
    top.expect(&format!("process={} ", blocked.id()));
    wait_until("one process is left", || rows().len() == 2);
    let holder = blocked.fact("holder");
    top.press(&format!("t{holder}\r"));
    wait_until("one thread is left", || rows() == [(blocked.id(), holder)]);
    top.press("jelsewhere\r");
    top.expect("Sampled nothing");
    top.press("jhost\r");
    wait_until("the host has it", || rows().len() == 1);
    top.press(ESCAPE);
    wait_until("all are back", || rows().len() == 3);
}

#[test]
fn it_follows_a_change_unless_it_is_paused_and_saves_what_it_shows() {
    let case = Case::new();
    let (program, mut top) = watch(&case, &fixture!("blockers"), &[]);
    fs::write(case.path("top-1.sample"), "mine").unwrap();
    top.press("2 ");
    top.expect("PAUSED");
    top.expect("> thread");
    // A frame reaches the terminal in pieces.
    let mut paused = (age(&top), Vec::new());
    wait_until("the screen is still", || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        let now = (age(&top), top.lines()[2..23].to_vec());
        std::mem::replace(&mut paused, now) == paused
    });
    program.signal(libc::SIGKILL);
    // The run ends with its target, and the view stays.
    top.expect("ENDED");
    assert_eq!((age(&top), top.lines()[2..23].to_vec()), paused);
    top.press("s");
    top.expect("sample report top-2.sample");
    top.press(" ");
    top.expect("exited");
    top.press("q");
    assert!(top.finish_restored().success());

    assert_eq!(fs::read(case.path("top-1.sample")).unwrap(), b"mine");
    let saved = case.path("top-2.sample");
    assert_eq!(fs::metadata(&saved).unwrap().permissions().mode() & 0o777, 0o600);
    let report = case.sample(&["report", &saved, "--format", "summary"]).succeeds().stdout;
    assert!(report.contains("in take, waiting for"), "{report}");
}

#[test]
fn it_survives_any_size_and_fills_it() {
    let case = Case::new();
    let (_program, mut top) = watch(&case, &fixture!("blockers"), &[]);
    for (keys, columns, rows) in
        [("1", 30, 3), ("2", 30, 2), ("3\r", 30, 6), ("2", 150, 50), ("1", 80, 24)]
    {
        top.resize(2, 2);
        top.press(keys);
        top.resize(columns, rows);
        wait_until("the keys are on the last line", || {
            let last = top.lines().pop().unwrap();
            last.starts_with(if keys.ends_with('\r') { "Esc back" } else { "? help" })
        });
    }
    top.expect("in take, waiting for pthread mutex");
    top.press("q");
    assert!(top.finish_restored().success());
}

#[test]
fn no_color_leaves_only_bold_and_reverse() {
    let (case, fixture) = (Case::new(), fixture!("blockers"));
    for (value, has_colour) in [("", true), ("1", false)] {
        let (_program, top) = watch(&case, &fixture, &[("NO_COLOR", value)]);
        let screen = top.screen();
        let cells = (0..24).flat_map(|row| (0..80).map(move |column| (row, column)));
        let cells = Vec::from_iter(cells.filter_map(|(row, column)| screen.cell(row, column)));
        let is_coloured =
            |cell: &&vt100::Cell| [cell.fgcolor(), cell.bgcolor()] != [vt100::Color::Default; 2];
        assert_eq!(cells.iter().any(is_coloured), has_colour);
        assert!(cells.iter().any(|cell| cell.inverse()));
    }
}

#[test]
fn ctrl_c_and_signals_give_the_terminal_back() {
    let (case, fixture) = (Case::new(), fixture!("blockers"));
    for signal in [None, Some(libc::SIGTERM), Some(libc::SIGHUP), Some(libc::SIGQUIT)] {
        let (_program, mut top) = watch(&case, &fixture, &[]);
        assert!(top.is_raw() && top.screen().alternate_screen());
        match signal {
            None => top.press("\x03"),
            Some(signal) => top.signal(signal),
        }
        assert!(top.finish_restored().success(), "{signal:?}");
    }
}

#[test]
fn it_ends_when_its_terminal_hangs_up() {
    let case = Case::alone();
    let (_program, mut top) = watch(&case, &fixture!("blockers"), &[]);
    top.hang_up();
    assert_ne!(top.finish().code(), Some(101), "it panicked");
}

#[test]
fn a_refusal_is_told_on_the_ordinary_screen() {
    let case = Case::new();
    let mut top = Terminal::open(&case, &["top", "no-such-program"], &[]);
    assert_eq!(top.finish_restored().code(), Some(1));
    top.expect("no process is named");

    let output = case.sample(&["top", "no-such-program"]);
    assert_eq!(output.status.code(), Some(2));
    assert!(output.stderr.contains("sample why"), "{}", output.stderr);
}
