use crate::run::{Feed, SECOND};
use sample_report::{Filter, Format, Selection, TextOptions};
use sample_session::{FoldedStacks, Sink, WholeRun};

fn three_segments<S: Sink>(sink: S) -> S {
    let mut feed = Feed::new(sink, None);
    for _ in 0..3 {
        feed.second().unwrap();
        feed.cut(None);
    }
    feed.end()
}

#[test]
fn folding_each_segment_gives_the_report_of_the_whole() {
    let whole = three_segments(WholeRun::default()).finish();
    for (from_ns, expected) in [(None, "app;nap 300\n"), (Some(3 * SECOND / 2), "app;nap 150\n")] {
        let (filter, [mut each, mut all]) =
            (Filter { from_ns, ..Filter::default() }, [vec![], vec![]]);
        three_segments(FoldedStacks::new(filter.clone())).write(&mut each).unwrap();
        let selection = Selection::new(&whole, &filter).unwrap();
        Format::Folded.write(&selection, &TextOptions::default(), &mut all).unwrap();
        assert_eq!([each, all], [expected.as_bytes(); 2]);
    }
}
