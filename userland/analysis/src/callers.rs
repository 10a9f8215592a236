//! The functions that many stacks share. A site is often a wrapper, has no name, or is one of many.

use crate::{
    functions::FunctionId,
    parts::Part,
    sites::{Site, Sites},
};
use rustc_hash::{FxHashMap, FxHashSet};
use sample_profile::StackId;
use std::collections::BTreeMap;

/// Functions at the root of every stack.
const ENTRIES: &[&str] = &["main", "start", "main.main"];

impl Sites<'_> {
    /// The functions that lead to the site of some parts in most of their time, innermost first.
    pub fn callers(&self, parts: &[Part], most: usize) -> Vec<FunctionId> {
        let mut known = FxHashMap::default();
        let path = |stack| {
            let site = self.of(stack);
            let outer = self.user(stack).skip_while(|other| *other != site);
            let callers = self.telling(outer, &mut known);
            callers.filter(|&caller| caller != site.function).take(most).collect()
        };
        shared(parts, path).0
    }

    /// The innermost function that most of the time of some parts is under, and that time.
    pub fn trunk(&self, parts: &[Part]) -> Option<(FunctionId, u64)> {
        let mut known = FxHashMap::default();
        let path = |stack| {
            let root_first = Vec::from_iter(self.user(stack)).into_iter().rev();
            self.telling(root_first, &mut known).collect()
        };
        let (path, ns) = shared(parts, path);
        Some((*path.last()?, ns))
    }

    /// The program's own named functions, each once. `known` spares judging a site again.
    fn telling(
        &self,
        sites: impl Iterator<Item = Site>,
        known: &mut FxHashMap<Site, bool>,
    ) -> impl Iterator<Item = FunctionId> {
        let mut seen = FxHashSet::default();
        let tells = move |&site: &Site| {
            let name = self.name(site);
            let judge =
                || !self.is_system(site) && !name.contains("0x") && !ENTRIES.contains(&name);
            *known.entry(site).or_insert_with(judge) && seen.insert(site.function)
        };
        sites.filter(tells).map(|site| site.function)
    }
}

/// The longest beginning of a path that over half of the time has, and that time.
fn shared(
    parts: &[Part],
    mut path: impl FnMut(StackId) -> Vec<FunctionId>,
) -> (Vec<FunctionId>, u64) {
    let stacks = Part::sums(parts, |part| part.stack).into_iter();
    let mut paths = Vec::from_iter(stacks.map(|(part, ns)| (path(part.stack), ns)));
    let (mut shared, half) = ((Vec::new(), 0), Part::total(parts) / 2);
    loop {
        let (mut times, depth) = (BTreeMap::<FunctionId, u64>::new(), shared.0.len());
        for (path, ns) in paths.iter().filter(|(path, _)| depth < path.len()) {
            let sum = times.entry(path[depth]).or_default();
            *sum = sum.saturating_add(*ns);
        }
        let Some((function, ns)) = times.into_iter().find(|&(_, ns)| ns > half) else {
            return shared;
        };
        paths.retain(|(path, _)| path.get(depth) == Some(&function));
        shared.0.push(function);
        shared.1 = ns;
    }
}
