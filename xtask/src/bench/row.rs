//! One line of the benchmark's table.

use std::fmt;

pub const HEADING: &str =
    "| Work | Ours | Peer | Peer's | Ratio | Target | Goal |\n|---|---|---|---|---|---|---|";

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Bytes,
    Instructions,
    Percent,
    Count,
}

impl Unit {
    fn show(self, value: f64) -> String {
        let prefixes = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
        let (scale, prefix) =
            prefixes.into_iter().find(|(scale, _)| value >= *scale).unwrap_or((1.0, ""));
        match self {
            Unit::Count => value.to_string(),
            Unit::Seconds => format!("{} s", three_digits(value)),
            Unit::Percent => format!("{}%", three_digits(value)),
            Unit::Bytes => format!("{} {prefix}B", three_digits(value / scale)),
            Unit::Instructions if prefix.is_empty() => format!("{} instr.", three_digits(value)),
            Unit::Instructions => format!("{} {prefix} instr.", three_digits(value / scale)),
        }
    }
}

/// A cost of ours, so less is better.
pub struct Row {
    work: String,
    unit: Unit,
    ours: f64,
    peer: Option<(String, f64)>,
    target: Option<f64>,
    goal: Option<f64>,
}

impl Row {
    pub fn new(work: impl Into<String>, unit: Unit, ours: f64) -> Row {
        Row { work: work.into(), unit, ours, peer: None, target: None, goal: None }
    }

    /// Adds what a peer's cost was in the same run.
    pub fn beside(self, peer: impl Into<String>, theirs: f64) -> Row {
        Row { peer: Some((peer.into(), theirs)), ..self }
    }

    /// The largest ratio of ours to the peer's that is good enough; with no peer, the largest cost.
    pub fn target(self, limit: f64) -> Row {
        Row { target: Some(limit), ..self }
    }

    /// Like the target, but what we hope for.
    pub fn goal(self, limit: f64) -> Row {
        Row { goal: Some(limit), ..self }
    }

    /// Like the target, but a cost in the row's unit, whatever the peer's is.
    pub fn target_in_units(self, target: f64) -> Row {
        let theirs = self.peer.as_ref().map_or(1.0, |(_, theirs)| *theirs);
        self.target(target / theirs)
    }

    pub fn misses_target(&self) -> bool {
        self.target.is_some_and(|limit| !self.meets(limit))
    }

    fn score(&self) -> f64 {
        self.peer.as_ref().map_or(self.ours, |(_, theirs)| self.ours / theirs)
    }

    /// A cost that is negative or no number comes from a broken measurement.
    fn meets(&self, limit: f64) -> bool {
        (0.0..=limit).contains(&self.score())
    }

    fn judge(&self, limit: Option<f64>) -> String {
        limit.map_or_else(String::new, |limit| {
            let shown =
                if self.peer.is_some() { three_digits(limit) } else { self.unit.show(limit) };
            format!("{shown}: {}", if self.meets(limit) { "met" } else { "missed" })
        })
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [peer, theirs, ratio] = match &self.peer {
            Some((name, theirs)) => {
                let ratio = (*theirs != 0.0).then(|| three_digits(self.score()));
                [name.clone(), self.unit.show(*theirs), ratio.unwrap_or_default()]
            }
            None => Default::default(),
        };
        let (ours, target, goal) =
            (self.unit.show(self.ours), self.judge(self.target), self.judge(self.goal));
        write!(f, "| {} | {ours} | {peer} | {theirs} | {ratio} | {target} | {goal} |", self.work)
    }
}

fn three_digits(value: f64) -> String {
    let decimals =
        if value.is_normal() { (2.0 - value.abs().log10().floor()).max(0.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_judged_by_its_ratio() {
        let row = Row::new("A look", Unit::Instructions, 4e8)
            .beside("procstat", 1.6e10)
            .target(0.05)
            .goal(0.01);
        assert_eq!(
            row.to_string(),
            "| A look | 400 M instr. | procstat | 16.0 G instr. | 0.0250 | 0.0500: met | 0.0100: missed |"
        );
        assert!(!row.misses_target());
    }

    #[test]
    fn a_row_with_no_peer_is_judged_by_its_cost() {
        let row = Row::new("Memory", Unit::Bytes, 1.2e8).target(1e8);
        assert_eq!(row.to_string(), "| Memory | 120 MB |  |  |  | 100 MB: missed |  |");
    }

    #[test]
    fn a_broken_measurement_meets_no_target() {
        for ours in [-1.0, f64::NAN] {
            assert!(Row::new("", Unit::Percent, ours).target(1.0).misses_target());
        }
    }
}
