//! The labels of a push. Each set of them is a series, and a tenant may have 5,000 by default.

use anyhow::{Context, Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{cmp::Reverse, collections::BTreeMap};

/// The server allows 30 labels, and adds some of its own.
const MAX_LABELS: usize = 16;
const MAX_NAME_BYTES: usize = 1024;
const MAX_VALUE_BYTES: usize = 2048;
/// The most series of one kind of profile at a time, with that of all other programs. So 200
/// hosts fit in a tenant.
pub(crate) const MAX_SERIES: usize = 12;
/// The programs that have series of their own are chosen anew after this many profiles: an hour.
const TERM: u32 = 360;

/// The labels that the user gives.
#[derive(Clone, Debug, Default)]
pub struct Labels(BTreeMap<String, String>);

impl Labels {
    /// Reads pairs of `NAME=VALUE`.
    pub fn parse(pairs: &[String]) -> Result<Self> {
        ensure!(pairs.len() <= MAX_LABELS, "at most {MAX_LABELS} labels can be given");
        let mut labels = BTreeMap::new();
        for pair in pairs {
            let (name, value) = pair.split_once('=').context("write a label as NAME=VALUE")?;
            let is_word = name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
            ensure!(
                is_word && name.starts_with(char::is_alphabetic) && name.len() <= MAX_NAME_BYTES,
                "the label {name:?} must begin with a letter, and have only letters, digits and _"
            );
            ensure!(!["program", "jail"].contains(&name), "each sample has its own label {name}");
            ensure!(
                (1..=MAX_VALUE_BYTES).contains(&value.len()),
                "the label {name} needs a value, of at most {MAX_VALUE_BYTES} bytes"
            );
            let earlier = labels.insert(name.to_owned(), value.to_owned());
            ensure!(earlier.is_none(), "the label {name} is given twice");
        }
        Ok(Self(labels))
    }

    /// Those of a whole profile.
    pub(crate) fn of_profile(&self, name: &str, host: &str) -> BTreeMap<String, String> {
        let own = [("__name__", name), ("service_name", "sample"), ("host", host)];
        let own = own.into_iter().filter(|(_, value)| !value.is_empty());
        own.map(|(name, value)| (name.into(), value.into())).chain(self.0.clone()).collect()
    }
}

/// The labels of a sample.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Program {
    pub name: String,
    pub jail: Option<String>,
}

/// The programs that have series of their own. They change seldom, as the server counts a series
/// for a while after its last sample.
#[derive(Debug, Default)]
pub(crate) struct Chosen {
    programs: FxHashSet<Program>,
    /// The time of the heaviest programs in this term.
    weights: FxHashMap<Program, u64>,
    profiles: u32,
}

impl Chosen {
    /// Takes in the times of a profile's programs.
    pub fn weigh<'a>(&mut self, times: impl Iterator<Item = (&'a Program, u64)>) {
        for (program, ns) in times {
            let weight = self.weights.entry(program.clone()).or_default();
            *weight = weight.saturating_add(ns);
        }
        let mut ranked = Vec::from_iter(std::mem::take(&mut self.weights));
        ranked.sort_unstable_by(|(a, of_a), (b, of_b)| (Reverse(of_a), a).cmp(&(Reverse(of_b), b)));
        self.profiles = (self.profiles + 1) % TERM;
        if self.profiles == 0 {
            self.programs.clear();
        }
        for (program, _) in &ranked {
            if self.programs.len() < MAX_SERIES - 1 {
                self.programs.insert(program.clone());
            }
        }
        ranked.truncate(if self.profiles == 0 { 0 } else { 1000 });
        self.weights = ranked.into_iter().collect();
    }

    pub fn has(&self, program: &Program) -> bool {
        self.programs.contains(program)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heavy_newcomer_gets_its_series_with_the_next_term() {
        let program = |number: u32| Program { name: number.to_string(), jail: None };
        let (mut chosen, early) = (Chosen::default(), Vec::from_iter((0..20).map(program)));
        chosen.weigh(early.iter().zip(1..));
        for _ in 1..TERM {
            assert!(chosen.has(&early[19]) && !chosen.has(&early[0]) && !chosen.has(&program(99)));
            chosen.weigh([(&program(99), 1000)].into_iter());
        }
        assert!(chosen.has(&program(99)) && chosen.programs.len() == MAX_SERIES - 1);
    }
}
