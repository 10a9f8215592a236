//! Copies of the code that LLVM generates. It keeps no frame pointer, so only its prologues tell
//! where its callers are.

use crate::linux::procfs::{CodeMapping, Origin};
use std::{ops::Range, sync::Arc};

const LARGEST_MAPPING: u64 = 1 << 20;
/// Nothing reports that code was freed, so past either of these the oldest is forgotten.
const MOST_COPIES: usize = 256;
const MOST_BYTES: usize = 8 << 20;

/// One process's copies, oldest first.
#[derive(Clone, Default)]
pub struct GeneratedCode {
    pub copies: Vec<(u64, Arc<[u8]>)>,
    /// The ranges that are still to be copied.
    wanted: Vec<Range<u64>>,
    has_llvm: bool,
    /// Whether it has any code without a file, and whether that has been told.
    has_any: bool,
    pub is_told: bool,
}

impl GeneratedCode {
    /// Notes a new mapping. Returns whether a copy has gone.
    pub fn mapped(&mut self, mapping: &CodeMapping) -> bool {
        let (Range { start, end }, before) = (mapping.range.clone(), self.copies.len());
        self.forget(start..end);
        self.has_any |= match &mapping.origin {
            Origin::File { path, .. } => path.to_string_lossy().starts_with("/memfd:"),
            // Every process on x86-64 has the kernel's vsyscall page.
            origin => *origin == Origin::Anonymous && start < 1 << 63,
        };
        match &mapping.origin {
            Origin::File { path, .. } => {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                self.has_llvm |= name.starts_with("libLLVM") || name.starts_with("libllvm");
            }
            Origin::Anonymous
                if end - start <= LARGEST_MAPPING && self.wanted.len() < MOST_COPIES =>
            {
                self.wanted.push(start..end);
            }
            _ => {}
        }
        self.copies.len() != before
    }

    /// Whether the process has its first generated code.
    pub fn is_news(&mut self) -> bool {
        self.has_any && !std::mem::replace(&mut self.is_told, true)
    }

    pub fn take_wanted(&mut self) -> Vec<Range<u64>> {
        let wanted = std::mem::take(&mut self.wanted);
        if self.has_llvm { wanted } else { Vec::new() }
    }

    pub fn add(&mut self, start: u64, bytes: Arc<[u8]>) {
        self.forget(start..start + bytes.len() as u64);
        self.copies.push((start, bytes));
        while self.copies.len() > MOST_COPIES
            || self.copies.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() > MOST_BYTES
        {
            self.copies.remove(0);
        }
    }

    fn forget(&mut self, range: Range<u64>) {
        self.copies
            .retain(|(at, bytes)| range.end <= *at || at + bytes.len() as u64 <= range.start);
    }
}
