//! The last block of a complete file: where each segment lies, and the totals of the run.

use crate::profile::Checkpoint;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// What stands in its block where the others have the number of their segment.
pub(super) const INDEX_BLOCK: u32 = u32::MAX;
/// A complete file ends with the offset of that block, and these bytes.
pub(super) const END_MARK: &[u8; 4] = b"END\n";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TimeIndex {
    pub segments: Vec<Extent>,
    pub totals: Checkpoint,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Extent {
    pub segment: u32,
    pub time_ns: Range<u64>,
    /// From its first block to the end of its last. Blocks of its neighbours can lie between.
    pub bytes: Range<u64>,
}
