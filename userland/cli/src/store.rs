//! `sample record --dir`: a run into a store, and from there to a server.

use crate::{exit::usage, report, run};
use anyhow::Context;
use clap::ValueHint;
use sample_push::{Credentials, Labels, Pusher, Server};
use sample_recorder::Naming;
use sample_store::{Keep, Store};
use std::{
    cell::Cell, env, fs, os::unix::fs::MetadataExt, path::PathBuf, process::ExitCode,
    time::Duration,
};

/// A run of months can afford less than one of seconds, and needs less.
const DEFAULT_INTERVAL: Duration = Duration::from_millis(100);
const AUTH_VARIABLE: &str = "SAMPLE_PUSH_AUTH";
const LEAST_BYTES: u64 = 64_000;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Record into this folder, for as long as you like; -s is then 100 by default
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub dir: Option<PathBuf>,

    /// Remove the oldest past this size or age, such as 500MB or 7d; give it twice for both
    /// [default: 1GB]
    #[arg(long, value_name = "SIZE|TIME", requires = "dir", conflicts_with = "output", value_parser = limit)]
    keep: Vec<Keep>,

    /// Also store source files, lines and inlined functions, which takes more memory
    #[arg(long, requires = "dir", conflicts_with = "output")]
    lines: bool,

    /// Also send a profile every 10 s to the Pyroscope server at this URL
    #[arg(long, value_name = "URL", requires = "dir", conflicts_with = "output", value_hint = ValueHint::Url)]
    push: Option<String>,

    /// Give what is pushed this label; may be repeated
    #[arg(long = "label", value_name = "NAME=VALUE", requires = "push")]
    labels: Vec<String>,

    /// Push as this tenant
    #[arg(long, value_name = "ID", requires = "push")]
    tenant: Option<String>,

    /// A file with USER:PASSWORD or a bearer token [default: the value of SAMPLE_PUSH_AUTH]
    #[arg(long, value_name = "FILE", requires = "push", value_hint = ValueHint::FilePath)]
    push_auth: Option<PathBuf>,
}

impl Options {
    fn push(&self) -> anyhow::Result<Option<(Server, Labels)>> {
        let Some(url) = &self.push else { return Ok(None) };
        let mut secret = env::var_os(AUTH_VARIABLE)
            .filter(|it| !it.is_empty())
            .map(|it| it.into_encoded_bytes());
        // SAFETY: no other thread has been started. A sampled command must not inherit it.
        unsafe { env::remove_var(AUTH_VARIABLE) };
        if let Some(path) = &self.push_auth {
            // The name is not repeated, in case it is the secret itself.
            secret = Some(fs::read(path).context("cannot read the file that --push-auth names")?);
            if path.metadata().is_ok_and(|it| it.mode() & 0o004 != 0) {
                log::warn!("anyone can read {}; run `chmod 600` on it", path.display());
            }
        }
        let parse = |bytes| Credentials::parse(&String::from_utf8(bytes).unwrap_or_default());
        let credentials = secret.map(parse).transpose().map_err(usage)?;
        let server = Server::new(url, self.tenant.as_deref(), credentials).map_err(usage)?;
        Ok(Some((server, Labels::parse(&self.labels).map_err(usage)?)))
    }
}

pub fn record(
    options: Options,
    mut sampling: run::Options,
    stall: Option<Duration>,
) -> anyhow::Result<ExitCode> {
    let push = options.push()?;
    sampling.interval.get_or_insert(DEFAULT_INTERVAL);
    let mut plan = sampling.plan(None)?;
    plan.settings.naming = if options.lines { Naming::Lines } else { Naming::Functions };
    (plan.settings.name_early, plan.stall) = (true, stall);
    let both =
        |old: Keep, new: Keep| Keep { bytes: new.bytes.or(old.bytes), age: new.age.or(old.age) };
    let keep = options.keep.into_iter().reduce(both).unwrap_or_default();
    let folder = options.dir.unwrap_or_default();
    let pusher = Cell::new(None);
    let open = || {
        let store = Store::open(&folder, keep)?;
        let start =
            |to| Pusher::start(&folder, store.next_number(), to, |line| log::warn!("{line}"));
        pusher.set(push.map(start).transpose()?);
        Ok(store)
    };
    let conclude = |store: Store, totals| {
        report::warn(&totals, "");
        let stored = store.finish();
        pusher.take().into_iter().for_each(Pusher::finish);
        stored
    };
    run::sample(&sampling, plan, open, conclude)
}

fn limit(text: &str) -> Result<Keep, &'static str> {
    const FORMS: &str = "write a size such as 500MB or 2G, or an age such as 90min, 12h or 7d";
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).ok_or(FORMS)?);
    let number = number.trim();
    // As everywhere else, a small m is a minute.
    if unit != "M"
        && let Ok(age) = run::seconds(&format!("{number}{unit}"))
    {
        return Ok(Keep { bytes: None, age: Some(age) });
    }
    let unit = unit.to_ascii_uppercase();
    let (prefix, base) = match unit.strip_suffix("IB") {
        Some(prefix) => (prefix, 1024f64),
        None => (unit.strip_suffix('B').unwrap_or(&unit), 1000.0),
    };
    let power = ["", "K", "M", "G", "T"]
        .iter()
        .position(|&it| it == prefix)
        .filter(|_| unit != "M" || text.ends_with('M'));
    let bytes = number.parse::<f64>().map_err(|_| FORMS)? * base.powi(power.ok_or(FORMS)? as i32);
    let bytes = Some(bytes as u64).filter(|&bytes| bytes >= LEAST_BYTES);
    Ok(Keep { bytes: Some(bytes.ok_or("a store needs at least 64KB")?), age: None })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_a_size_or_an_age_by_its_unit() {
        let sizes =
            ["500MB", "1.5g", "64 KiB", "10M", "2mb"].map(|text| limit(text).unwrap().bytes);
        assert_eq!(sizes, [500_000_000, 1_500_000_000, 65_536, 10_000_000, 2_000_000].map(Some));
        let ages =
            ["10m", "90min", "12H", "7d"].map(|text| limit(text).unwrap().age.unwrap().as_secs());
        assert_eq!(ages, [600, 5400, 43_200, 604_800]);
        for bad in ["", "7", "G", "-1G", "1K", "0s", "400d", "999999m", "5x", "nanG"] {
            assert!(limit(bad).is_err(), "{bad}");
        }
    }
}
