//! Counts that can be trusted. Each is held against the fixture's own clocks, so that a busy
//! machine moves both sides of a comparison.

use crate::chain::{self, CALLS};
use sample_vm_tests::{Case, Recording, fixture, is_root, json, measured, skip, with_stolen_time};
use std::{
    thread,
    time::{Duration, UNIX_EPOCH},
};

/// The frames in which this system's kernel puts a thread to sleep.
const SLEEP_FRAMES: &[&str] = if cfg!(target_os = "linux") {
    &["hrtimer_nanosleep"]
} else {
    &["sys_nanosleep", "kern_clock_nanosleep", "_sleep", "mi_switch"]
};

#[test]
fn a_spinning_chain_is_counted_once_in_each_round() {
    let case = Case::alone();
    let path = fixture!("chain");
    let program = chain::start(&case, &path, &["spin"]);
    let output = case.sample(&["-n", "100", "-S", "-p", &program.pid()]).succeeds();
    let report = sample_vm_tests::text::Report::parse(&output.stdout);
    let process = report.process(program.id());
    let [thread] = &process.threads[..] else { panic!("{}", report.text) };

    assert_eq!(process.title, format!("chain, pathname {path}"));
    assert_eq!(process.samples, thread.total());
    // Linux cannot always read the stack of a thread that waits for a CPU, and says so.
    let cut = if cfg!(target_os = "linux") { thread.count(&["[truncated]"]) } else { 0 };
    let in_chain = thread.count(&[&CALLS[..], &["spin"]].concat());
    assert!(in_chain * 2 >= thread.total() && in_chain + cut == thread.total(), "{}", report.text);
    // A thread that moves between a CPU and the run queue may be seen twice in a round, or not.
    let losses = output.stderr.split("lost ").skip(1);
    let lost: u64 = losses.filter_map(|rest| rest.split(' ').next()?.parse::<u64>().ok()).sum();
    let is_counted = thread.total() <= 103 && thread.total() + lost >= 97;
    assert!(is_counted && thread.total() >= 50, "{}{}", output.stderr, report.text);

    for frame in thread.frames.iter().filter(|frame| CALLS.contains(&frame.symbol.as_str())) {
        let holds = |(start, end, file): &(u64, u64, String)| {
            *file == path && (*start..*end).contains(&frame.address)
        };
        assert!(process.mapped_files.iter().any(holds), "{frame:?}\n{}", report.text);
    }
}

#[test]
fn a_sleeping_chain_has_every_round_with_user_and_kernel_frames() {
    let case = Case::alone();
    let program = chain::start(&case, &fixture!("chain"), &["sleep"]);
    let output = case.sample(&["-n", "100", "-S", "-p", &program.pid()]).succeeds();
    let report = sample_vm_tests::text::Report::parse(&output.stdout);
    let process = report.process(program.id());
    let thread = &process.threads[0];
    assert_eq!(process.samples, 100, "{}", report.text);
    assert_eq!(thread.count(&[&CALLS[..], &["doze"]].concat()), 100, "{}", report.text);

    if !is_root() {
        return skip("root, to see kernel frames");
    }
    let [(path, 100)] = &thread.paths()[..] else { panic!("{}", report.text) };
    let mut below = path.iter().skip_while(|frame| frame.symbol != "doze");
    for name in SLEEP_FRAMES {
        assert!(below.any(|frame| frame.symbol == *name), "no {name} in\n{}", report.text);
    }
}

#[test]
fn a_sleeper_among_spinners_keeps_its_count_or_the_shortfall_is_stated() {
    let case = Case::alone();
    let spinners = 4 * thread::available_parallelism().unwrap().get();
    let program = case.start(&fixture!("timing"), &["crowd", &spinners.to_string()]);
    let sleeper = program.fact("sleeper");
    let program = program.spinning();
    let recording = case.record(&["-n", "500", "-p", &program.pid()]);
    let report = recording.json();
    let stacks = report.stacks();

    let slept = stacks.of_thread(sleeper).total();
    measured(&format!("{slept} of 500 samples; {} rounds missed", report.sweep.missed_rounds));
    assert!(slept <= 500 && slept + report.lost() >= 500 && slept >= 450, "{stacks}");
    assert!(slept == 500 || !report.warnings.is_empty(), "a silent shortfall\n{stacks}");
    assert!(report.duration_ns >= 5_000_000_000, "{} ns", report.duration_ns);

    // Those that wait for a CPU count too.
    let (spun, due) = (stacks.total() - slept, 500 * spinners as u64);
    let unswept = report.sweep.missed_rounds * spinners as u64;
    assert!(
        spun * 100 <= due * 105 && (spun + unswept + report.lost()) * 100 >= due * 95,
        "{stacks}"
    );
    stacks.assert_share(50, "runnable threads", |stack| stack.state == "runnable");
}

#[test]
fn repeats_are_credited_to_the_old_stack_on_waking_exit_and_the_end() {
    let case = Case::alone();
    let recording = case.record(&["--", &fixture!("timing"), "naps"]);
    let report = recording.json();
    let stacks = report.stacks();
    for (function, clock) in
        [("nap_a", "nap_a_us"), ("nap_b", "nap_b_us"), ("sleeper", "sleeper_us")]
    {
        let due = recording.output.fact(clock) / 10_000;
        let counted = stacks.count(|stack| stack.has(&[function]));
        let slack = 3 + report.sweep.missed_rounds.min(due / 4);
        assert!(counted.abs_diff(due) <= slack, "{function}: {counted}, not {due}\n{stacks}");
    }
}

#[test]
fn a_stopped_process_is_counted_as_stopped_with_its_stack() {
    let case = Case::new();
    let program = chain::start(&case, &fixture!("chain"), &["spin"]);
    program.stop();
    let stacks = case.stacks_of(&program, 50);
    assert_eq!(stacks.total(), 50, "{stacks}");
    stacks.assert_all("stopped", |stack| stack.state == "stopped" && chain::is_spinning(stack));
}

#[test]
fn sampling_does_not_lock_step_with_periodic_work() {
    const ROUNDS: u64 = 400;
    let case = Case::alone();
    let program = case.start(&fixture!("timing"), &["periodic"]);
    let (pid, rounds) = (program.pid(), ROUNDS.to_string());
    // The runs share the time, but each starts at its own phase of the period.
    let mut readings = Vec::new();
    let (recordings, stolen) = with_stolen_time(|| {
        thread::scope(|scope| {
            let runs: Vec<_> = (0..10)
                .map(|_| scope.spawn(|| case.record(&["-n", &rounds, "-p", &pid])))
                .collect();
            while !runs.iter().all(|run| run.is_finished()) {
                readings.push((UNIX_EPOCH.elapsed().unwrap(), program.cpu_time()));
                thread::sleep(Duration::from_millis(50));
            }
            Vec::from_iter(runs.into_iter().map(|run| run.join().unwrap()))
        })
    });
    let reports = Vec::from_iter(recordings.iter().map(Recording::json));
    // A tenth of the rounds, or fewer where a busy machine makes the fixture miss periods. It
    // misses most while the runs start and end, so only the time that each sampled counts.
    let due_in = |report: &json::Report| {
        let start = Duration::from_millis(report.rest["run"]["started_unix_ms"].as_u64().unwrap());
        let span = start..start + Duration::from_nanos(report.duration_ns);
        let within = Vec::from_iter(readings.iter().filter(|(time, _)| span.contains(time)));
        let [first, .., last] = within[..] else { panic!("{span:?} is not in {readings:?}") };
        (last.1 - first.1).div_duration_f64(last.0 - first.0) * ROUNDS as f64
    };
    let due = reports.iter().map(due_in).sum::<f64>() / 10.0;

    let counts: Vec<_> = reports.iter().map(|report| report.stacks().running().total()).collect();
    let lost = reports.iter().map(json::Report::lost).sum::<u64>() as f64 / 10.0;
    measured(&format!("running in {counts:?} of {ROUNDS} rounds, {lost} lost; {due:.0} are due"));
    let mean = counts.iter().sum::<u64>() as f64 / 10.0;
    // While its host keeps a virtual CPU waiting, the CPU clock runs on and the slots are lost.
    let excused = lost.min(due / 4.0);
    let most = due * 1.3 + stolen.as_millis() as f64 / 10.0;
    assert!(mean + excused > due * 0.7 && mean < most, "{counts:?}, not {due}");
    let is_chance = |&count: &u64| (count as f64 - mean).abs() <= 4.5 * mean.sqrt();
    assert!(counts.iter().all(is_chance), "{counts:?}");
}

#[test]
fn samples_lost_to_a_paused_reader_are_counted_and_told_in_every_format() {
    let case = Case::alone();
    // Deep stacks make large samples.
    let program = chain::start(&case, &fixture!("chain"), &["spin", "5000"]);
    let path = case.path("paused.sample");
    let run =
        case.start_run(&["record", "-o", &path, "--probe", "profile-997", "-p", &program.pid()]);
    run.stop();
    program.spin_for_ms(2000);
    // The losses come after the last record that the reader will ever see.
    program.stop();
    run.signal(libc::SIGINT);
    run.signal(libc::SIGCONT);
    let recording = Recording { path, output: run.finish().succeeds() };

    let report = recording.json_with(&["--state", "running"]);
    let timer = &report.timers[0];
    measured(&format!("{timer:?}"));
    assert!(timer.dropped > 0, "{timer:?}");
    assert_eq!(timer.kept, report.total, "{timer:?}");
    assert!(timer.kept + timer.dropped + timer.missed >= 2 * 997 * 8 / 10, "{timer:?}");

    recording.output.assert_says("lost");
    for format in ["text", "folded", "svg", "html", "pprof", "firefox", "json"] {
        recording.report(&["--format", format, "-o", &case.path("report")]).assert_says("lost");
    }
}

#[test]
fn sampling_at_the_top_rate_interrupts_no_system_call() {
    let case = Case::alone();
    let program = case.start(&fixture!("waits"), &[]);
    let top_rate = ["--probe", "profile-5000", "-s", "1", "-n", "2000"];
    let stacks = case.record(&[&top_rate[..], &["-p", &program.pid()]].concat()).stacks();
    program.cue();
    assert_eq!(program.fact("returned"), 0);
    for wait in ["in_poll", "in_nanosleep", "in_event_queue", "in_sigtimedwait"] {
        stacks.assert_share(15, wait, |stack| stack.has(&[wait]));
    }
}
