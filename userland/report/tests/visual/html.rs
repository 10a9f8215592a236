use crate::{
    browser::{Browser, announce, with_page},
    scenes::{self, ROUND_NS, Scene, report},
};
use sample_profile::Profile;
use sample_report::{Filter, Format, Selection, States};
use serde_json::json;

const VIEWS: [&str; 5] = ["summary", "flame", "tree", "inverted", "blocked"];

fn with_report(profile: &Profile, test: impl FnOnce(&mut Browser)) {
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
            "web 10 2.00 s 100.0%",
            "CPU 0 25.0% 25.0% 0.0% 0.0%",
            "CPU 1 0.0% 0.0% 0.0% 100.0%",
            "host 12.5% 12.5% 0.0% 50.0%",
            "parse app 50.0% 50.0%",
            "serve app 0.0% 100.0%",
        ] {
            assert!(rows.iter().any(|shown| shown == row), "{row}: {rows:#?}");
        }
        assert!(page.text(".notice.danger").starts_with("Deadlock: 2 threads of db"));
        page.click(".notice.danger button");
        let cycle = page.text("#view-blocked .danger li");
        assert!(cycle.contains("pthread mutex 0xa0 held by thread 202"), "{cycle}");
        assert!(cycle.contains("lock ← vacuum ← start"), "{cycle}");
        assert!(page.texts("#view-blocked h2")[1].starts_with("1 thread of db behind a deadlock"));

        select_range(page, 2.2, 2.8);
        assert_eq!(page.texts("#view-blocked h2").len(), 1);
        select_range(page, 1.1, 1.9);
        assert!(page.text("#view-blocked").starts_with("No deadlock"));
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

        let dark = json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]});
        page.call("Emulation.setEmulatedMedia", dark);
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
        assert_eq!(page.texts("#view-tree .rows .row")[3], "30.8% 4.00 s 400 200 main app");

        page.click("#tab-inverted");
        page.click("#view-inverted .rows .row");
        assert_eq!(
            page.texts("#view-inverted .rows .row")[..4],
            [
                "53.8% 7.00 s 700 700 mi_switch kernel",
                "38.5% 5.00 s 500 do_lock_umutex kernel",
                "15.4% 2.00 s 200 sys_nanosleep kernel",
                "30.8% 4.00 s 400 400 400 cpu_idle kernel",
            ]
        );
        page.click("#search");
        page.enter("serve");
        assert_eq!(page.texts("#view-inverted .name"), ["parse", "copyin"]);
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

/// Time is reported, not judged. What keeps the page quick is checked instead: it makes elements
/// and boxes only for what can be seen.
#[test]
fn a_hundred_thousand_stacks_make_a_small_page() {
    with_report(&scenes::large(), |page| {
        let clock = json!({"timeDomain": "threadTicks"});
        page.call("Performance.enable", clock);
        let mut figures = Vec::new();
        let mut measure = |name: &str, action: &dyn Fn(&mut Browser)| {
            let before = cpu_seconds(page);
            action(page);
            figures.push(format!("{name} {:.0} ms", (cpu_seconds(page) - before) * 1e3));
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
        announce("MEASURED", &format!("CPU time of the page: {}", figures.join(", ")));
    });
}

fn cpu_seconds(page: &mut Browser) -> f64 {
    let answer = page.call("Performance.getMetrics", json!({}));
    let metrics = answer["metrics"].as_array().unwrap();
    metrics.iter().find(|metric| metric["name"] == "ThreadTime").unwrap()["value"].as_f64().unwrap()
}
