//! Reading a range of time out of a store.

use crate::{
    clock::date,
    folder::{SegmentFile, list},
    sink::SEGMENT,
};
use anyhow::{Context, Result, ensure};
use sample_profile::{Error, Follower, Gap, Profile, nanoseconds};
use std::{fs::File, io::ErrorKind, ops::Range, path::Path};

/// The most that one report reads. It takes some twenty times as much memory.
const MAX_BYTES: u64 = 256_000_000;
/// How far a segment can reach beyond what its name and the usual length say.
const SLACK_NS: u64 = 15_000_000_000;
/// The most lines about gaps, and about damage.
const MAX_LINES: usize = 20;

/// From the start of a store's oldest segment to the end of its newest, in nanoseconds since the
/// Unix epoch.
pub fn extent(folder: &Path) -> Result<Range<u64>> {
    let files = list(folder)?;
    let span = |file: &SegmentFile| {
        let follower = follow(folder, file).0?;
        let (run, rounds) = follower.reach()?;
        Some([rounds.start, rounds.end].map(|it| run.unix_ns(it.saturating_mul(run.interval_ns))))
    };
    let ends = files.iter().find_map(span).zip(files.iter().rev().find_map(span));
    let ([start, _], [_, end]) =
        ends.context("it is a folder with no recording in it; `sample record --dir` makes one")?;
    Ok(start..end)
}

/// One profile of all that was recorded while the clock showed a time in `unix_ns`. Its notices
/// tell what it covers, where it has gaps, and which segments are damaged.
pub fn read(folder: &Path, unix_ns: Range<u64>) -> Result<Profile> {
    let files = list(folder)?;
    let may_meet = |&(place, file): &(usize, &SegmentFile)| {
        // The next one's start is no bound if the clock was set back, nor the usual length if the
        // recorder was stopped for a while.
        let next_ns = files.get(place + 1).map_or(u64::MAX, |next| next.unix_ns);
        let end_ns = next_ns.max(file.unix_ns.saturating_add(nanoseconds(SEGMENT)));
        file.unix_ns.saturating_sub(SLACK_NS) < unix_ns.end
            && unix_ns.start < end_ns.saturating_add(SLACK_NS)
    };
    let wanted = Vec::from_iter(files.iter().enumerate().filter(may_meet).map(|(_, file)| file));
    let size = |file: &&SegmentFile| folder.join(file.name()).metadata().map_or(0, |it| it.len());
    let bytes: u64 = wanted.iter().map(size).sum();
    ensure!(
        bytes <= MAX_BYTES,
        "that time has {} MB of segments, and a report reads at most {}; choose less with --from \
         and --to; {}",
        bytes / 1_000_000,
        MAX_BYTES / 1_000_000,
        coverage(folder)?,
    );

    let (mut segments, mut damage) = (Vec::new(), Vec::new());
    for file in wanted {
        let (follower, error) = follow(folder, file);
        damage.extend(error.map(|error| match error {
            Error::Damaged { offset, .. } => {
                format!("{} is damaged, and is left out from byte {offset} on", file.name())
            }
            Error::Foreign(_) => format!("{} is damaged, and is left out", file.name()),
            error => format!("{} is left out: {error}", file.name()),
        }));
        let Some(mut segment) = follower.and_then(|it| it.segment()) else { continue };
        let run = &segment.run;
        let round = |ns: u64| ns.saturating_sub(run.unix_ns(0)).div_ceil(run.interval_ns);
        segment.clip(round(unix_ns.start)..round(unix_ns.end));
        segment.samples.shrink_to_fit();
        segment.spans.shrink_to_fit();
        segments.extend((!segment.rounds.is_empty()).then_some(segment));
    }
    let end_ns = segments.last().map(|last| last.run.unix_ns(last.time_ns.end));
    let Some((mut profile, end_ns)) = sample_profile::stitch(segments).zip(end_ns) else {
        let damage = damage.first().map(|line| format!("{line}; ")).unwrap_or_default();
        let coverage = coverage(folder).with_context(|| format!("{damage}nothing can be read"))?;
        anyhow::bail!("nothing was recorded in that time; {damage}{coverage}");
    };
    let mut lines =
        vec![format!("this covers {} to {}", date(profile.run.started_unix_ns), date(end_ns))];
    lines.extend(first_of(profile.gaps.iter().map(describe), "gaps"));
    lines.extend(first_of(damage.into_iter(), "files that cannot be read"));
    profile.notices.splice(..0, lines);
    Ok(profile)
}

/// What can be read of a file, and why the rest cannot.
fn follow(folder: &Path, file: &SegmentFile) -> (Option<Follower>, Option<Error>) {
    match File::open(folder.join(file.name())).map_err(Error::Io).and_then(Follower::new) {
        Ok(mut follower) => {
            let error = follower.catch_up().err();
            (Some(follower), error)
        }
        // It has just been made, or just been removed.
        Err(Error::Empty) => (None, None),
        Err(Error::Io(error)) if error.kind() == ErrorKind::NotFound => (None, None),
        Err(error) => (None, Some(error)),
    }
}

fn coverage(folder: &Path) -> Result<String> {
    extent(folder).map(|all| format!("the store covers {} to {}", date(all.start), date(all.end)))
}

fn describe(gap: &Gap) -> String {
    let [from, to] = [gap.from_unix_ns, gap.to_unix_ns].map(date);
    let what = if gap.is_clock_change { "the clock leaps" } else { "nothing was recorded" };
    format!(
        "a gap after {:.1} s of this report: {what} from {from} to {to}",
        gap.at_ns as f64 / 1e9
    )
}

fn first_of(lines: impl ExactSizeIterator<Item = String>, kind: &str) -> Vec<String> {
    let more = lines.len().checked_sub(MAX_LINES).filter(|&more| more > 0);
    lines.take(MAX_LINES).chain(more.map(|more| format!("there are {more} more {kind}"))).collect()
}
