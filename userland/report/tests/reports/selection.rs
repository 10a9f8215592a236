use crate::{
    scenes::{self, ROUND_NS, report},
    support::{assert_has, filter, folded, json},
};
use sample_profile::*;
use sample_report::{Filter, Format, Selection, States};
use serde_json::json;

fn total(profile: &Profile, change: impl FnOnce(&mut Filter)) -> u64 {
    Selection::new(profile, &filter(change)).unwrap().total()
}

#[test]
fn filters_go_by_id_or_name_and_combine() {
    let server = scenes::server();
    let words = |words: &[&str]| Vec::from_iter(words.iter().map(|&word| word.to_owned()));
    assert_eq!(total(&server, |f| f.state = States::Running), 600);
    assert_eq!(total(&server, |f| f.state = States::Waiting), 700);
    assert_eq!(total(&server, |f| f.processes = words(&["web", "11"])), 800);
    assert_eq!(total(&server, |f| f.threads = words(&["query", "201"])), 300);
    assert_eq!(total(&server, |f| f.jails = words(&["store"])), 500);
    assert_eq!(total(&server, |f| f.jails = words(&["host"])), 800);
    assert_eq!(total(&server, |f| (f.jails, f.processes) = (words(&["3"]), words(&["web"]))), 0);

    let middle = filter(|f| {
        (f.processes, f.from_ns, f.to_ns) =
            (words(&["10"]), Some(1_500_000_000), Some(2_250_000_000))
    });
    let expected = "web;main;nap;sys_nanosleep_[k];mi_switch_[k] 25\nweb;main;serve;write;sys_write_[k];copyin_[k] 50\n";
    assert_eq!(folded(&server, &middle), expected);
}

#[test]
fn the_two_sides_of_any_moment_add_up_to_the_whole() {
    let profile = scenes::mixed_intervals();
    for moment in (0..3_100_000_000).step_by(97_654_321) {
        let sides = total(&profile, |f| f.to_ns = Some(moment))
            + total(&profile, |f| f.from_ns = Some(moment));
        assert_eq!(sides, total(&profile, |_| {}), "at {moment}");
    }
}

#[test]
fn waits_are_rescaled_to_the_probe_and_the_report_says_so() {
    let profile = scenes::mixed_intervals();
    // 2.1 s of waiting, in samples of 1,003,009 ns.
    assert!(total(&profile, |f| f.state = States::Waiting).abs_diff(2094) <= 5);
    let text = report(&profile, &Filter::default(), Format::Text);
    assert_has(&text, "waits were swept every 10 ms and are rescaled to samples of 1.003 ms");
}

#[test]
fn only_one_probe_counts_at_a_time() {
    let mut run = Run::new(ROUND_NS);
    let probe = |name: &str, interval_ns| Probe { name: name.into(), interval_ns, every_cpu: true };
    run.probes = vec![probe("profile-1000", 1_000_000), probe("profile-10", 100_000_000)];
    let mut builder = Builder::new(run);
    let (thread, stack) = (builder.thread(1, 1, b"busy"), builder.stack(&[], None, &[], false));
    for (probe, count) in [(0, 1000), (1, 10)] {
        for slot in 0..count {
            let (time_ns, lateness_ns) = (slot * 1_000_000_000 / count, Some(slot as u32));
            builder.sample(Sample {
                time_ns,
                thread,
                stack,
                probe,
                cpu: 0,
                mode: CpuMode::User,
                lateness_ns,
                spin: None,
            });
        }
    }
    let sleeper = builder.thread(1, 2, b"asleep");
    builder.begin_wait(sleeper, stack, &scenes::sleep(), 0, 0, None);
    builder.rounds(100);
    let profile = builder.finish();

    assert_eq!(total(&profile, |_| {}), 2000);
    assert_eq!(total(&profile, |f| f.probe = Some("profile-10".into())), 20);
    let error = Selection::new(&profile, &filter(|f| f.probe = Some("tick-1".into()))).unwrap_err();
    assert_eq!(
        error.to_string(),
        "this capture has no probe \"tick-1\"; it has profile-1000, profile-10"
    );
    let report = json(&profile, &Filter::default());
    assert_eq!(
        report["probes"],
        json!([{"name": "profile-1000", "interval_ns": 1_000_000}, {"name": "profile-10", "interval_ns": 100_000_000}])
    );
    assert_eq!(report["timers"][0]["lateness_ns"], json!({"median": 500, "max": 999}));
}
