use crate::{
    scenes::{self, Scene, frame, sleep, two_callees},
    support::{assert_has, folded, text, text_with},
};
use sample_profile::*;
use sample_report::Filter;

fn sleeper() -> Profile {
    let mut scene = Scene::new();
    let thread = scene.thread(812, "sleep", 100_131, "sleep");
    let mut process = Process::new(812, "sleep");
    process.path = Some("/bin/sleep".into());
    scene.builder.process(812, process);
    let image = scene.builder.image(Image::new("/bin/sleep", []));
    let mapping = Mapping { start: 0x1f4e_2c40_0000, end: 0x1f4e_2c40_3000, offset: 0, image };
    scene.builder.mapping(812, mapping);
    let [start, call, kernel] = [
        (0x1f4e_2c40_1a50, "/bin/sleep", 6736, "_start", 32),
        (0x1f56_506b_f2aa, "/lib/libsys.so.7", 49_834, "_nanosleep", 10),
        (0xffff_ffff_8106_b3eb, "/boot/kernel/kernel", 15_119_339, "fast_syscall_common", 248),
    ]
    .map(|(address, path, place, name, offset)| {
        let name = scene.builder.name(name);
        frame(&mut scene, address, path, place, Function::Named { name, offset })
    });
    let stack = scene.builder.stack(&[call, start], None, &[kernel], false);
    scene.wait(thread, stack, 0..100, &sleep());
    scene.finish(100)
}

#[test]
fn the_lines_that_scripts_parse_are_exact() {
    let expected = "
Process 812 (sleep, pathname /bin/sleep):
100 samples

Thread ID 100131
  name \"sleep\", running 0 s, runnable 0 s, waiting 1 s
  wait 100.0%: sleeping on \"nanslp\"; longest 1 s
   100 0x1f4e2c401a50 (/bin/sleep + 6736) (/bin/sleep:_start + 32)
    100 0x1f56506bf2aa (/lib/libsys.so.7 + 49834) (/lib/libsys.so.7:_nanosleep + 10)
     100 0xffffffff8106b3eb (/boot/kernel/kernel + 15119339) (/boot/kernel/kernel:fast_syscall_common + 248)

Mapped Files:
\tStart\tEnd\tFile
\t0x1f4e2c400000\t0x1f4e2c403000\t/bin/sleep
";
    assert_has(&text(&sleeper()), expected);
    let bare = text_with(&sleeper(), |options| options.symbols = false);
    assert_has(&bare, "\n   100 0x1f4e2c401a50 (/bin/sleep + 6736)\n    100 0x1f56");
}

#[test]
fn options_change_the_tree() {
    type Change = fn(&mut sample_report::TextOptions);
    let cases: [(Change, &str); 5] = [
        (
            |options| options.by_function = true,
            "\n   100 main (/bin/app)\n    100 step (/bin/app)\n     90 heavy (/bin/app)\n     10 light (/bin/app)\n\n",
        ),
        (
            |options| (options.by_function, options.inverted) = (true, true),
            "\n   90 heavy (/bin/app)\n    90 step (/bin/app)\n     90 main (/bin/app)\n   10 light (/bin/app)\n",
        ),
        (
            |options| (options.by_function, options.min_percent) = (true, 10.5),
            "90 heavy (/bin/app)\n\n",
        ),
        (
            |options| options.lines = true,
            "waiting 0 s\n   60 0x107 (/bin/app + 7) (/bin/app:main + 7) at app.c:7, inlined step at app.c:20\n",
        ),
        (
            |options| (options.by_function, options.lines) = (true, true),
            "\n   30 main (/bin/app) at app.c:6\n    30 step (/bin/app) at app.c:20\n",
        ),
    ];
    for (change, expected) in cases {
        assert_has(&text_with(&two_callees(), change), expected);
    }
    assert!(!text(&two_callees()).contains("app.c"));
    assert_eq!(
        folded(&two_callees(), &Filter::default()),
        "app;main;step;heavy 90\napp;main;step;light 10\n"
    );
}

#[test]
fn equal_threads_merge_and_others_do_not() {
    let mut scene = Scene::new();
    for (tid, function) in [(1, "pool"), (2, "main"), (3, "pool"), (4, "pool")] {
        let (thread, stack) = (scene.thread(1, "app", tid, "w"), scene.stack(&[function], &[]));
        scene.wait(thread, stack, 0..100, &sleep());
    }
    let report = text_with(&scene.finish(100), |options| options.merge_threads = true);
    assert_has(&report, "400 samples\n\nThread ID 1\n  merged with 2 equal threads: 3 4\n");
    assert_has(&report, "\n   300 0x1000 (/bin/app + 0) (/bin/app:pool + 0)\n\nThread ID 2\n");
    assert_eq!(report.matches("Thread ID").count(), 2);
}

#[test]
fn cut_stacks_share_one_root_and_the_summary_gives_the_cure() {
    let mut scene = Scene::new();
    let thread = scene.thread(1, "app", 1, "");
    for (name, reason, slots) in [
        ("deep", Some(Truncation::StackLimit), 0..20),
        ("jit", Some(Truncation::NoUnwindInfo), 20..25),
        ("main", None, 25..100),
    ] {
        let (user, kernel) = (scene.frame(name, false), scene.frame("trap", true));
        let stack = scene.builder.stack(&[user], reason, &[kernel], name == "jit");
        scene.run(thread, stack, slots, CpuMode::System);
    }
    for tid in 2..50 {
        let (idle, stack) = (scene.thread(1, "app", tid, ""), scene.stack(&["pool"], &[]));
        scene.wait(idle, stack, 0..100, &sleep());
    }
    let (cpu, stack) = (scene.thread(2, "idle", 99, ""), scene.stack(&[], &["cpu_idle"]));
    scene.run(cpu, stack, 0..100, CpuMode::Idle);
    let (napper, frame) = (scene.thread(3, "app", 98, ""), scene.frame("nap", false));
    let stack = scene.builder.stack(&[frame], Some(Truncation::BadFrame), &[], false);
    scene.wait(napper, stack, 0..100, &sleep());
    let mut profile = scene.finish(100);
    assert_has(&text(&profile), "Truncated: 2.0% of waiting samples (100 of 4900) have a");
    assert_has(&text(&profile), "\n   25 [truncated]\n    20 0x1000");
    assert_has(&text(&profile), "Truncated: 20.0% of running samples (20 of 100) have a");
    assert_has(&text(&profile), "raise --stack-bytes\n");
    assert_has(
        &folded(&profile, &Filter::default()),
        "app;[truncated];jit;[truncated]_[k];trap_[k] 5\n",
    );
    profile.run.os = "Linux".into();
    assert!(!text(&profile).contains("--stack-bytes"));
}

#[test]
fn a_function_without_a_name_groups_by_its_start() {
    let mut scene = Scene::new();
    let thread = scene.thread(1, "app", 1, "");
    for offset in [0x1234, 0x1240] {
        let place = frame(
            &mut scene,
            offset,
            "/lib/libc.so.7",
            offset,
            Function::Unnamed { start: 0x1230 },
        );
        let stack = scene.builder.stack(&[place], None, &[], false);
        scene.run(thread, stack, 0..1, CpuMode::User);
    }
    let profile = scene.finish(1);
    assert_eq!(folded(&profile, &Filter::default()), "app;libc.so.7+0x1230 2\n");
    assert_has(&text(&profile), "(/lib/libc.so.7 + 4672) (/lib/libc.so.7:libc.so.7+0x1230 + 16)\n");
}

#[test]
fn the_summary_goes_by_time_on_cpu_without_idle_threads() {
    let report = text(&scenes::server());
    for part in [
        "Duration:  4 s, 400 rounds\nInterval:  10 ms\nSamples:   1300 of 5 threads\nLosses:    none\n",
        "  cpu 0      25.0%      25.0%       0.0%       0.0%      50.0%\n",
        "  cpu 1       0.0%       0.0%       0.0%     100.0%       0.0%\n",
        "  host                12.5%      12.5%       0.0%      50.0%\n  jail 3 (store)       0.0%",
        "Busiest processes, by time on CPU:\n  100.0%         2 s  web (pid 10)\n\n",
        "self time on CPU:\n   50.0%         1 s  parse (app)\n   50.0%         1 s  copyin (kernel)\n\n",
        "  name \"worker\", running 2 s, runnable 0 s, waiting 2 s\n",
    ] {
        assert_has(&report, part);
    }
    // It recurses, and still counts once in each sample.
    assert_eq!(report.matches("   50.0%         1 s  parse (app)").count(), 2);
}

#[test]
fn many_short_processes_of_one_program_add_up() {
    let mut scene = Scene::new();
    for (pid, name, slots) in [(1, "ld", 0..40), (2, "cc", 40..70), (3, "cc", 70..100)] {
        let (thread, stack) = (scene.thread(pid, name, pid, ""), scene.stack(&["main"], &[]));
        scene.run(thread, stack, slots, CpuMode::User);
    }
    assert_has(
        &text(&scene.finish(100)),
        "together:\n   60.0%      600 ms  cc x2\n   40.0%      400 ms  ld x1\n",
    );
}

#[test]
fn the_heaviest_stack_goes_by_function() {
    let expected = "Heaviest stack, 90.0% of time on CPU, in app (pid 1):\n    | main (app)\n    | step (app)\n    | heavy (app)\n";
    assert_has(&text(&two_callees()), expected);
}

#[test]
fn missed_slots_are_stated_and_times_use_the_interval_achieved() {
    let mut scene = Scene::new();
    let (thread, stack) = (scene.thread(1, "app", 1, "t"), scene.stack(&["spin"], &[]));
    scene.run(thread, stack, 0..50, CpuMode::User);
    let timer = TimerCounts { attempted: 100, kept: 50, missed: 50, ..TimerCounts::default() };
    scene.builder.counts(Counts::new(vec![timer], SweepCounts::default(), 0));
    let profile = scene.finish(100);
    assert_has(&text(&profile), "Interval:  10 ms (20 ms achieved");
    assert_has(&text(&profile), "Losses:    lost 50 of 100 slots, 50.0% of the target's time");
    assert_has(&text(&profile), "running 1 s,");
    assert_eq!(sample_report::warnings(&profile).len(), 1);
}

#[test]
fn a_loss_is_a_share_of_the_target_s_time_with_its_own_cure() {
    let warnings = |os: &str, dropped, missed| {
        let mut profile = Scene::new().finish(100);
        let kept = 100 - dropped - missed;
        profile.counts.timers =
            vec![TimerCounts { attempted: 1000, other: 900, kept, dropped, missed }];
        profile.run.os = os.into();
        sample_report::warnings(&profile).join("\n")
    };
    for os in ["Linux", "FreeBSD"] {
        let expected = "lost 25 of 100 samples, 25.0% of the target's time on CPU: the buffer was full; a lower";
        assert_has(&warnings(os, 25, 0), expected);
    }
    assert!(
        warnings("Linux", 0, 60)
            .ends_with("60.0% of the target's time on CPU: the timer did not fire")
    );
    assert_has(&warnings("FreeBSD", 0, 60), "lost 60 of 1000 slots, 6.0% of the target's time");
}

#[test]
fn time_without_a_stack_is_not_called_truncated() {
    let mut scene = Scene::new();
    let stack = scene.builder.stack(&[], Some(Truncation::NoTick), &[], false);
    let thread = scene.thread(1, "true", 1, "");
    scene.run(thread, stack, 0..10, CpuMode::User);
    assert_has(
        &text(&scene.finish(10)),
        "100.0% of running samples (10 of 10) have no stack: no timer",
    );
}
