//! Paths merged into a tree, for the flame graphs and the HTML report.

use rustc_hash::FxHashMap;
use std::{hash::Hash, io};

/// Several times what 100,000 distinct stacks need, and about all that a browser can load.
const MAX_NODES: usize = 20_000_000;

/// A tree whose nodes are numbered from the root, 0, each after its parent.
#[derive(Debug)]
pub(crate) struct PathTree<Label> {
    nodes: Vec<(u32, Label)>,
    children: FxHashMap<(u32, Label), u32>,
    limit: usize,
}

/// A node's place in a walk of the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Visit<Label> {
    pub node: usize,
    pub depth: usize,
    pub label: Label,
}

impl<Label: Copy + Eq + Hash> PathTree<Label> {
    pub fn new(root: Label) -> Self {
        Self { nodes: vec![(0, root)], children: FxHashMap::default(), limit: MAX_NODES }
    }

    /// Adds a path below the root, and returns its last node.
    pub fn insert(&mut self, path: impl IntoIterator<Item = Label>) -> io::Result<usize> {
        let last = path.into_iter().fold(0, |parent, label| {
            *self.children.entry((parent, label)).or_insert_with(|| {
                self.nodes.push((parent, label));
                self.nodes.len() as u32 - 1
            })
        });
        if self.nodes.len() > self.limit {
            return Err(too_large(self.limit, "distinct calls"));
        }
        Ok(last as usize)
    }

    /// For each node, the sum of the weights given to it and to its descendants.
    pub fn totals(&self, weights: impl IntoIterator<Item = (usize, f64)>) -> Vec<f64> {
        let mut totals = vec![0.0; self.nodes.len()];
        for (node, weight) in weights {
            totals[node] += weight;
        }
        for (node, &(parent, _)) in self.nodes.iter().enumerate().skip(1).rev() {
            totals[parent as usize] += totals[node];
        }
        totals
    }

    /// Every node, each before its descendants, and siblings in the order of `key`.
    pub fn preorder<Key: Ord>(&self, key: impl Fn(Label) -> Key) -> Vec<Visit<Label>> {
        let parent = |node: u32| self.nodes[node as usize].0;
        let mut sorted = Vec::from_iter(1..self.nodes.len() as u32);
        sorted.sort_by(|&a, &b| {
            let key = |node: u32| key(self.nodes[node as usize].1);
            parent(a).cmp(&parent(b)).then_with(|| key(a).cmp(&key(b)))
        });
        let mut first_child = vec![sorted.len(); self.nodes.len()];
        for (place, &node) in sorted.iter().enumerate().rev() {
            first_child[parent(node) as usize] = place;
        }
        let (mut visits, mut pending) = (Vec::with_capacity(self.nodes.len()), vec![(0, 0)]);
        while let Some((node, depth)) = pending.pop() {
            visits.push(Visit { node, depth, label: self.nodes[node].1 });
            let later = &sorted[first_child[node]..];
            let count = later.iter().take_while(|&&child| parent(child) as usize == node).count();
            pending.extend(later[..count].iter().rev().map(|&child| (child as usize, depth + 1)));
        }
        visits
    }
}

/// The error for a profile that no browser could show.
pub(crate) fn too_large(limit: usize, what: &str) -> io::Error {
    io::Error::other(format!(
        "the profile has over {limit} {what}, too many to draw; narrow it with --from, --to or \
         --process, or use --format pprof"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_share_their_prefixes_and_come_out_sorted() {
        let mut tree = PathTree::new('/');
        let weights = [("bx", 1.0), ("ay", 2.0), ("ax", 4.0), ("a", 8.0), ("ax", 16.0)]
            .map(|(path, weight)| (tree.insert(path.chars()).unwrap(), weight));
        let totals = tree.totals(weights);
        let visits = tree.preorder(|label| label);
        let seen = visits.iter().map(|v| format!("{}{}={}", v.depth, v.label, totals[v.node]));
        assert_eq!(Vec::from_iter(seen), ["0/=31", "1a=30", "2x=20", "2y=2", "1b=1", "2x=1"]);
    }

    #[test]
    fn a_tree_past_its_limit_is_refused_with_the_cure() {
        let mut tree = PathTree { limit: 4, ..PathTree::new('/') };
        tree.insert("abc".chars()).unwrap();
        let error = tree.insert("abd".chars()).unwrap_err().to_string();
        assert!(error.contains("over 4 distinct calls") && error.contains("--process"), "{error}");
    }
}
