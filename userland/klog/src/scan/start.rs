//! Where a report, a trace or a message begins in the log.

use super::Line;
use super::clock::Moment;

#[derive(Clone)]
pub(super) struct Start {
    /// In the order of time.
    pub position: u64,
    pub line: u64,
    pub time: Option<String>,
    pub moment: Moment,
}

impl Start {
    pub fn of(line: &Line, position: u64) -> Self {
        Self {
            position,
            line: line.number,
            time: line.stamp.as_ref().map(|stamp| stamp.text.clone()),
            moment: line.stamp.as_ref().map(|stamp| stamp.moment()).unwrap_or_default(),
        }
    }
}
