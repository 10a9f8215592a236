//! Turns a run's rings into one stream of bytes.

use crate::{Buffer, Heap, Run};

/// Reads in batches. A batch is all that the rings held at one moment, the sweep's ring last,
/// so a sync record comes after everything that it speaks of. The moment of a ring that is read
/// earlier is later. A read may end inside a record.
pub struct Reader<H: Heap> {
    /// Where the batch ends in each ring.
    ends: Buffer<u64, H>,
    /// The ring that is being read.
    current: usize,
}

impl<H: Heap> Reader<H> {
    /// A reader at the start of `run`.
    pub fn new(run: &Run<H>) -> Option<Self> {
        let rings = run.cpus.len() + 2;
        Some(Self { ends: Buffer::new(rings, |_| Some(0))?, current: rings })
    }

    /// Offers `take` the rest of a batch, piece by piece, until it takes less than a whole piece.
    pub fn read(&mut self, run: &Run<H>, mut take: impl FnMut(&[u8]) -> usize) {
        if self.current >= self.ends.len() {
            for (end, ring) in self.ends.iter_mut().rev().zip(run.rings().rev()) {
                *end = ring.head();
            }
            self.current = 0;
        }
        for (&end, ring) in self.ends.iter().zip(run.rings()).skip(self.current) {
            let mut sated = false;
            // A ring's unread bytes lie in at most two laps.
            let done = (0..2).any(|_| {
                !sated
                    && ring.read(end, |piece| {
                        let taken = take(piece);
                        sated = taken < piece.len();
                        taken
                    })
            });
            if !done {
                return;
            }
            self.current += 1;
        }
    }
}
