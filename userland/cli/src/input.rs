//! What `report` and `diff` read: a capture file, standard input or a store.

use crate::{exit::usage, when::Period};
use anyhow::{Context, Result};
use sample_profile::Profile;
use sample_report::Filter;
use std::{io, path::Path};

/// Reads `input`, or the part of it that `period` needs. `PATH@FROM..TO` has a period of its own.
/// The filter comes back with the times, in those of the profile.
pub fn load(input: &Path, period: &Period, filter: &Filter) -> Result<(Profile, Filter)> {
    let (path, period) = match input.to_str().and_then(|text| text.rsplit_once('@')) {
        Some((path, range)) if !input.exists() && Path::new(path).exists() => {
            let wrong = |why| usage(format!("{}: {why}", input.display()));
            (Path::new(path), Period::parse(range).map_err(wrong)?)
        }
        _ => (input, period.clone()),
    };
    let is_stdin = path.as_os_str() == "-";
    let cannot_read = || match is_stdin {
        true => "cannot read standard input".to_owned(),
        false => format!("cannot read {}", path.display()),
    };
    if path.is_dir() && !is_stdin {
        let [from, to] =
            period.resolve(sample_store::extent(path).with_context(cannot_read)?).map_err(usage)?;
        let profile = sample_store::read(path, from.unwrap_or(0)..to.unwrap_or(u64::MAX));
        return Ok((profile.with_context(cannot_read)?, filter.clone()));
    }
    if let Some(partial) = sample_session::unfinished_beside(path) {
        log::warn!(
            "{} is a newer recording, which was cut short or is still going; report that to see it",
            partial.display()
        );
    }
    let read = |time_ns| match is_stdin {
        true => sample_profile::read(io::stdin().lock()).with_context(cannot_read),
        false => sample_profile::open(path, time_ns).with_context(cannot_read),
    };
    // The clock's times need the run's. A pipe cannot be read again, so all of it is kept.
    let is_file = path.is_file() && !is_stdin;
    let first = (!period.is_relative()).then(|| read(0..if is_file { 0 } else { u64::MAX }));
    let first = first.transpose()?;
    let recorded =
        first.as_ref().map_or(0..0, |it| it.run.unix_ns(0)..it.run.unix_ns(it.time_ns.end));
    let ends = period.resolve(recorded.clone()).map_err(usage)?;
    let [from_ns, to_ns] = ends.map(|end| end.map(|ns| ns.saturating_sub(recorded.start)));
    let profile = match first.filter(|_| !is_file) {
        Some(whole) => whole,
        None => read(from_ns.unwrap_or(0)..to_ns.unwrap_or(u64::MAX))?,
    };
    Ok((profile, Filter { from_ns, to_ns, ..filter.clone() }))
}
