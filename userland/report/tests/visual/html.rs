use crate::{
    browser::{Browser, announce, with_page},
    scenes::{self, ROUND_NS, Scene, report, sleep},
};
use sample_profile::{CpuMode, Gap, Profile, Wait, WaitState};
use sample_report::{Filter, Format, Selection, States};
use serde_json::json;

const VIEWS: [&str; 5] = ["summary", "flame", "tree", "inverted", "blocked"];

fn with_report(profile: &Profile, test: impl Fn(&mut Browser)) {
    with_page("report.html", &report(profile, &Filter::default(), Format::Html), test);
}

fn total(page: &mut Browser) -> u64 {
    page.text("#total b").replace(|letter: char| !letter.is_ascii_digit(), "").parse().unwrap()
}

/// Where a moment lies in the chart of the CPUs' load.
fn on_timeline(page: &mut Browser, seconds: f64) -> [f64; 2] {
    let [x, y, ..] = page.bounds("#overview");
    [x + page.eval(&format!("timeline.xOf({seconds}e9)")).as_f64().unwrap(), y + 30.0]
}

fn select_range(page: &mut Browser, from: f64, to: f64) {
    let (from, to) = (on_timeline(page, from), on_timeline(page, to));
    page.drag(from, to);
}

/// A point in the flame graph, by its row and its fraction of the width.
fn on_flame(page: &mut Browser, row: u32, across: f64) -> [f64; 2] {
    let [x, y, width, _] = page.bounds("#view-flame canvas");
    [x + width * across, y + f64::from(row) * 19.0 + 9.0]
}

fn flame_tooltip(page: &mut Browser, row: u32, across: f64) -> String {
    let point = on_flame(page, row, across);
    page.hover(point);
    page.text("#tooltip div")
}

fn flame_pixel(page: &mut Browser, row: u32, across: f64) -> String {
    let script = format!(
        "(canvas => canvas.getContext('2d').getImageData(canvas.width * {across}, {row} * 19 + 1, 1, 1).data.join())(flame.surface.canvas)"
    );
    page.eval(&script).as_str().unwrap().to_owned()
}

#[test]
fn the_page_counts_as_the_other_formats_do() {
    for profile in [scenes::server(), scenes::mixed_intervals()] {
        with_report(&profile, |page| {
            for range in [None, Some((0.503, 2.531)), Some((2.9, 0.115))] {
                let mut filter = Filter::default();
                if let Some((from, to)) = range {
                    select_range(page, from, to);
                    filter.from_ns = Some(page.eval("filter.range.from").as_u64().unwrap());
                    filter.to_ns = Some(page.eval("filter.range.to").as_u64().unwrap());
                    assert!((filter.to_ns.unwrap() as f64 / 1e9 - from.max(to)).abs() < 0.01);
                }
                for (name, state) in [
                    ("running", States::Running),
                    ("waiting", States::Waiting),
                    ("all", States::All),
                ] {
                    filter.state = state;
                    page.click(&format!("#state-{name}"));
                    let expected = Selection::new(&profile, &filter).unwrap().total();
                    assert_eq!(total(page), expected, "{filter:?}");
                }
            }
        });
    }
}

#[test]
fn a_range_or_a_thread_filters_the_summary_and_the_chains() {
    with_report(&scenes::server(), |page| {
        let rows = page.texts("#view-summary tr");
        for row in [
            "web 10 2 s 100.0%",
            "CPU 0 25.0% 25.0% 0.0% 0.0% 50.0%",
            "CPU 1 0.0% 0.0% 0.0% 100.0% 0.0%",
            "host 12.5% 12.5% 0.0% 50.0%",
            "parse app 50.0% 50.0%",
            "serve app 0.0% 100.0%",
        ] {
            assert!(rows.iter().any(|shown| shown == row), "{row}: {rows:#?}");
        }
        assert!(page.text(".notice.danger").starts_with("Deadlock: 2 threads have waited"));
        page.click(".notice.danger button");
        let cycle = page.text("#view-blocked .danger li");
        assert!(cycle.contains("pthread mutex 0xa0 held by thread 202"), "{cycle}");
        assert!(cycle.contains("lock ← vacuum ← start"), "{cycle}");
        assert!(page.texts("#view-blocked h2")[1].ends_with("which is in a deadlock"));

        select_range(page, 2.2, 2.8);
        assert_eq!(page.texts("#view-blocked h2").len(), 2, "the deadlock, and web's sleep");
        select_range(page, 1.1, 1.9);
        assert!(page.text("#view-blocked").starts_with("No finding"));
        page.click("#tab-summary");
        let summary = page.text("#view-summary");
        assert!(summary.contains("copyin") && !summary.contains("parse"), "{summary}");

        page.click("#timeline-zoom");
        let (moment, [_, lanes, ..]) = (on_timeline(page, 1.5), page.bounds("#lanes"));
        page.hover([moment[0], lanes + 3.5 * 18.0]);
        assert!(page.text("#tooltip").starts_with("web 10 · worker 101 running (system) on CPU 0"));
        page.press("Escape");
        page.click("#idle input");
        assert_eq!(total(page), 900);
        page.drag([40.0, lanes + 9.0], [40.0, lanes + 9.0]);
        assert_eq!((total(page), page.text(".chip")), (500, "× process db 20".into()));
        page.drag([200.0, lanes + 9.0], [200.0, lanes + 9.0]);
        assert_eq!((total(page), page.text(".chip")), (200, "× thread commit 201".into()));
    });
}

#[test]
fn the_flame_graph_zooms_searches_and_follows_the_theme() {
    with_report(&scenes::server(), |page| {
        page.click("#tab-flame");
        assert!(flame_tooltip(page, 1, 0.9).starts_with("web\n30.8% · 400 samples"));
        let web = on_flame(page, 1, 0.9);
        page.drag(web, web);
        let spots = [(4, 0.1), (5, 0.4), (3, 0.7), (4, 0.7)];
        let tips = spots.map(|(row, across)| flame_tooltip(page, row, across));
        let names = tips.each_ref().map(|tip| tip.lines().next().unwrap());
        assert_eq!(names, ["parse", "sys_write", "nap", "sys_nanosleep"]);
        let light = spots.map(|(row, across)| flame_pixel(page, row, across));
        assert_eq!(std::collections::BTreeSet::from(light.clone()).len(), 4, "{light:?}");

        page.click("#search");
        for (query, matched) in [
            ("PARSE", "100 samples matched, 7.7%"),
            ("/(/", ""),
            ("(", "0 samples matched, 0.0%"),
            ("/^sys_w/", "100 samples matched, 7.7%"),
        ] {
            page.eval("searchBox.select()");
            page.enter(query);
            assert_eq!(page.text("#matched"), matched);
        }
        assert_eq!(flame_pixel(page, 5, 0.4), light[1]);
        assert_ne!(flame_pixel(page, 4, 0.1), light[0]);

        if !page.driver.prefer_dark() {
            page.click("#theme");
        }
        page.settle();
        assert_ne!(flame_pixel(page, 5, 0.4), light[1]);
        page.click("#theme");
        assert_eq!(flame_pixel(page, 5, 0.4), light[1]);
    });
}

#[test]
fn the_trees_open_by_click_and_by_key() {
    with_report(&scenes::server(), |page| {
        page.click("#tab-tree");
        let names = page.texts("#view-tree .name").join(" ");
        assert_eq!(names, "db start commit lock do_lock_umutex mi_switch vacuum query idle web");
        page.click("#view-tree .rows .row");
        assert_eq!(page.texts("#view-tree .name"), ["db", "idle", "web"]);
        for key in ["ArrowDown", "ArrowDown", "ArrowRight"] {
            page.press(key);
        }
        assert_eq!(page.texts("#view-tree .rows .row")[3], "30.8% 4 s 400 200 main app");

        page.click("#tab-inverted");
        page.click("#view-inverted .rows .row");
        assert_eq!(
            page.texts("#view-inverted .rows .row")[..4],
            [
                "53.8% 7 s 700 700 mi_switch kernel",
                "38.5% 5 s 500 do_lock_umutex kernel",
                "15.4% 2 s 200 sys_nanosleep kernel",
                "30.8% 4 s 400 400 400 cpu_idle kernel",
            ]
        );
        page.click("#search");
        page.enter("serve");
        assert_eq!(
            page.texts("#view-inverted .name"),
            ["parse", "value", "parse", "serve", "copyin"]
        );
    });
}

#[test]
fn counts_keep_their_weight_and_a_gap_adds_no_time() {
    with_report(&scenes::ninety_nine_to_one(), |page| {
        assert_eq!(page.text("#total"), "100 samples · 10 ms running · 990 ms waiting");
        page.click("#tab-inverted");
        let rows = page.texts("#view-inverted .rows .row");
        assert_eq!(rows, ["99.0% 990 ms 99 99 a app", "1.0% 10 ms 1 1 1 b app"]);
    });
}

#[test]
fn markup_in_names_stays_text() {
    with_report(&scenes::markup(), |page| {
        for view in VIEWS {
            page.click(&format!("#tab-{view}"));
        }
        page.click("#view-blocked summary");
        assert_eq!(total(page), 100);
        assert!(page.text("#view-blocked").contains("\"a b\u{fffd}\u{fffd}</script>\""));
        assert!(page.text("title").contains("</title></script>"));
        page.click("#tab-tree");
        assert_eq!(page.texts("#view-tree .name")[1..], scenes::shown_markup());
        let damage = "[document.scripts.length, document.images.length, window.broken ?? 0]";
        assert_eq!(page.eval(damage), json!([2, 0, 0]));
    });
}

#[test]
fn a_run_without_samples_opens_and_tells_of_its_losses() {
    for (profile, lost) in [(scenes::lossy(), true), (Scene::new().finish(0), false)] {
        with_report(&profile, |page| {
            assert_eq!(page.text(".notes").contains("lost 100 of 100"), lost);
            for view in VIEWS {
                page.click(&format!("#tab-{view}"));
                assert_eq!(total(page), 0);
            }
        });
    }
}

#[test]
fn what_a_filter_leaves_out_is_not_in_the_file() {
    let mut filter = Filter::default();
    (filter.processes, filter.from_ns) = (vec!["web".into()], Some(100 * ROUND_NS));
    let html = report(&scenes::server(), &filter, Format::Html);
    assert!(html.contains("\"copyin\""));
    for name in ["vacuum", "\"db\"", "store (3)", "\"parse\""] {
        assert!(!html.contains(name), "{name}");
    }
}

#[test]
fn the_page_opens_on_the_findings_of_the_json_with_stacks_side_by_side() {
    let profile = scenes::convoy();
    let json: serde_json::Value =
        serde_json::from_str(&report(&profile, &Filter::default(), Format::Json)).unwrap();
    let findings = json["findings"].as_array().unwrap();
    with_report(&profile, |page| {
        let texts = |list: &[serde_json::Value]| {
            Vec::from_iter(list.iter().map(|one| one["text"].as_str().unwrap().to_owned()))
        };
        assert_eq!(page.texts(".findings b"), texts(findings));
        let details =
            findings.iter().flat_map(|finding| texts(finding["details"].as_array().unwrap()));
        assert_eq!(page.texts(".findings li"), Vec::from_iter(details));

        page.click(".findings button");
        let stacks = page.texts("#finding-0 .stack");
        assert!(stacks[0].contains("commit") && stacks[1].contains("flush"), "{stacks:?}");
        let [waiter, cause] =
            [1, 2].map(|n| page.bounds(&format!("#finding-0 .chain > :nth-child({n})")));
        assert!(waiter[1] == cause[1] && waiter[0] + waiter[2] <= cause[0], "{waiter:?} {cause:?}");
    });
}

#[test]
fn the_page_writes_durations_as_the_text_does() {
    let mut lengths = vec![0, 1, 999, 59_949_999_999, 59_950_000_000, 86_399_999_999_999];
    for power in (0..=11).map(|power| 10u64.pow(power)) {
        // Ties, and both sides of each change of unit or precision.
        let digits = [1000, 1005, 2500, 3600, 6000, 8640, 9994, 9995, 9999, 10_005, 10_050, 99_995];
        lengths.extend(digits.map(|digits| digits * power / 10));
    }
    let in_text = |&ns: &u64| {
        let mut profile = Scene::new().finish(0);
        profile.time_ns.end = ns;
        let summary = report(&profile, &Filter::default(), Format::Summary);
        summary.trim_start_matches("Sampled nothing for ").trim_end_matches(".\n").to_owned()
    };
    with_report(&Scene::new().finish(0), |page| {
        let in_page = page.eval(&format!("{lengths:?}.map(duration)"));
        assert_eq!(in_page, json!(Vec::from_iter(lengths.iter().map(in_text))));
    });
}

#[test]
fn a_reload_keeps_the_view_and_the_filters_and_escape_undoes_them_all() {
    with_report(&scenes::server(), |page| {
        page.eval("byId('tracks').focus()");
        (0..6).for_each(|_| page.press("ArrowRight"));
        (0..9).for_each(|_| page.press_with_shift("ArrowRight"));
        page.press_with_shift("ArrowLeft");
        assert_eq!(
            page.eval("filter.range"),
            json!({"from": 1_000_000_000, "to": 2_800_000_000u64})
        );
        page.eval("change({ process: 0 })");
        for control in ["#state-running", "#idle input", "#tab-tree", "#search"] {
            page.click(control);
        }
        page.enter("/copy.?n&?/");
        let state = "[view, filter, searchBox.value, byId('idle').firstElementChild.checked]";
        let (before, url) = (page.eval(state), page.eval("location.href"));
        let url = url.as_str().unwrap();
        assert_eq!(total(page), 100);
        page.open("about:blank");
        page.open(url);
        assert_eq!((page.eval(state), total(page)), (before, 100));

        page.press("Escape");
        page.press("Escape");
        assert_eq!((total(page), page.eval("location.hash")), (1300, json!("#tree")));
        page.eval("location.hash = '#nothing?from=9&to=x&process=99&thread=-1&state=%'");
        page.settle();
        assert_eq!(
            page.eval("[view, filter.process, filter.thread]"),
            json!(["summary", null, null])
        );
    });
}

#[test]
fn a_search_scrolls_to_its_match() {
    let mut scene = Scene::new();
    let names = Vec::from_iter((0..200).map(|depth| format!("level_{depth}_")));
    let stack = scene.stack(&Vec::from_iter(names.iter().map(String::as_str)), &[]);
    let thread = scene.thread(1, "app", 1, "");
    scene.run(thread, stack, 0..10, CpuMode::User);
    with_report(&scene.finish(10), |page| {
        page.click("#search");
        page.enter("level_120_");
        let [.., height] = page.bounds("#view-flame");
        let below_top = 122.0 * 19.0 - page.eval("byId('view-flame').scrollTop").as_f64().unwrap();
        assert!((0.0..height).contains(&below_top), "{below_top}");
        for view in ["tree", "inverted"] {
            page.click(&format!("#tab-{view}"));
            let [_, top, _, height] = page.bounds(&format!("#view-{view} .rows"));
            let [_, y, ..] = page.bounds(&format!("#view-{view} .matching"));
            assert!((top..top + height).contains(&y), "{view}");
        }
    });
}

#[test]
fn a_lock_without_a_known_owner_is_drawn_as_blocked() {
    let mut scene = Scene::new();
    let (thread, futex) = (scene.thread(1, "app", 1, ""), Wait::new(WaitState::Sleeping, "futex"));
    for (at, leaf, wait) in [
        (0, "__lll_lock_wait", &futex),
        (1, "pthread_cond_wait", &futex),
        (2, "_umtx_op_err", &Wait::new(WaitState::Sleeping, "umtxn")),
        (3, "nanosleep", &sleep()),
    ] {
        let stack = scene.stack(&["main", leaf], &[]);
        scene.wait(thread, stack, at..at + 1, wait);
    }
    with_report(&scene.finish(4), |page| {
        let states = page.eval("EVENTS.activity.map((activity) => ACTIVITIES[activity].state)");
        assert_eq!(states, json!(["blocked", "sleeping", "blocked", "sleeping"]));
    });
}

#[test]
fn a_gap_in_a_store_is_marked_on_the_timeline() {
    let mut profile = scenes::server();
    let gap = Gap {
        at_ns: 3_000_000_000,
        from_unix_ns: 0,
        to_unix_ns: 90_000_000_000,
        is_clock_change: false,
    };
    profile.gaps.push(gap);
    with_report(&profile, |page| {
        assert_eq!(page.eval("RECORDING.gaps[0].text"), "gap of 1 min 30 s");
        let [before, at, after] = ["2.9", "3", "3.9"].map(|seconds| {
            let pen = "byId('overview').getContext('2d')";
            page.eval(&format!("{pen}.getImageData(Math.round(timeline.xOf({seconds}e9)), OVERVIEW_HEIGHT - 8, 1, 1).data.join()"))
        });
        assert!(before == after && at != before, "{before} {at} {after}");
    });
}

#[test]
fn a_hot_function_shows_its_hottest_line() {
    with_report(&scenes::two_callees(), |page| {
        let rows = page.texts("#view-summary tr");
        assert!(rows.iter().any(|row| row == "step app.c:20 0.0% 100.0%"), "{rows:#?}");
        assert!(rows.iter().any(|row| row == "main app.c:7 0.0% 100.0%"), "{rows:#?}");
    });
}

/// Time is reported, not judged. What keeps the page quick is checked instead: it makes elements
/// and boxes only for what can be seen.
#[test]
fn a_hundred_thousand_stacks_make_a_small_page() {
    with_report(&scenes::large(), |page| {
        let mut figures = Vec::new();
        let mut measure = |name: &str, action: &dyn Fn(&mut Browser)| {
            let before = page.driver.cpu_seconds();
            action(page);
            let seconds = page.driver.cpu_seconds().zip(before).map(|(now, before)| now - before);
            figures.extend(seconds.map(|seconds| format!("{name} {:.0} ms", seconds * 1e3)));
            let sizes = page.eval("[document.all.length, flame.rows.slice(0, 30).flat().length]");
            assert!(
                sizes[0].as_u64() < Some(3000) && sizes[1].as_u64() < Some(20_000),
                "{name}: {sizes}"
            );
        };
        measure("load", &|page| {
            let url = page.eval("location.href");
            page.open(url.as_str().unwrap());
            assert_eq!(total(page), 100_100);
        });
        for view in ["inverted", "tree", "flame"] {
            measure(view, &|page| page.click(&format!("#tab-{view}")));
        }
        measure("range", &|page| select_range(page, 0.2505, 0.7505));
        measure("search", &|page| {
            page.click("#search");
            page.enter("recurse");
            assert_eq!(page.text("#matched"), "50 samples matched, 0.1%");
        });
        assert!(flame_tooltip(page, 11, 0.5005).starts_with("Calls too narrow"));
        if !figures.is_empty() {
            announce("MEASURED", &format!("CPU time of the page: {}", figures.join(", ")));
        }
    });
}
