//! A frame's place in a binary.

use std::rc::Rc;

use gimli::Endianity;
use sample_symbols::Symbol;

use super::binary::{Binary, Callee, CompiledFunction};
use crate::arch::Arch;

/// A function's size in a log can be this much more than in its file, when a label lies inside.
const MAX_PADDING: u64 = 64;

#[derive(Clone)]
pub(super) struct CodeSite {
    pub binary: Rc<Binary>,
    pub symbol: Symbol,
    /// The link address that the log means.
    pub logged: u64,
    /// Where its call returns to. `None` if the thread stopped here.
    pub return_address: Option<u64>,
}

impl CodeSite {
    /// An address inside the instruction that was running.
    pub fn lookup(&self) -> u64 {
        self.return_address.map_or(self.logged, |address| address.wrapping_sub(1))
    }

    pub fn function(&self) -> Option<Rc<CompiledFunction>> {
        self.binary.function_at(self.lookup())
    }

    /// What the call that returns here calls, if DWARF lists it.
    pub fn target(&self) -> Option<Callee> {
        let (function, address) = (self.function()?, self.return_address?);
        let late = address.wrapping_add(self.binary.arch.map_or(0, Arch::call_site_slack));
        function.calls.get(&address).or_else(|| function.calls.get(&late)).cloned()
    }

    /// The same from the machine code, for assembly. The kernel may have patched that since.
    pub fn target_in_code(&self) -> Option<Callee> {
        let (image, arch, address) = (&self.binary.image, self.binary.arch?, self.return_address?);
        let big_endian = image.endian().is_big_endian();
        let code = *image.read(address.wrapping_sub(8), 8)?.first_chunk()?;
        if arch.is_indirect_call(code, big_endian) {
            return Some(Callee::Indirect);
        }
        // A module's calls are filled in when it is loaded.
        let body =
            arch.direct_call(code, big_endian, address).filter(|_| !image.is_relocatable())?;
        Some(Callee::named(image.symbol_at(body)?.name, Some(body)))
    }

    pub fn is_in(&self, binary: &Rc<Binary>) -> bool {
        Rc::ptr_eq(&self.binary, binary)
    }

    /// Whether the symbol can be the one that a log shows with this size.
    pub fn has_size(&self, logged: u64) -> bool {
        // Linux prints the distance to the next symbol, wherever that was loaded.
        let Symbol { address, size, extent, .. } = self.symbol;
        let last_byte = address.wrapping_add(extent).wrapping_sub(1);
        let ends_section =
            || self.binary.image.read(last_byte, 2).is_none_or(|bytes| bytes.len() < 2);
        logged == extent
            || logged >= size
                && (logged < extent
                    || size > extent && logged - size < MAX_PADDING
                    || ends_section())
    }

    /// Whether the offset stays inside the function.
    pub fn is_inside_symbol(&self) -> bool {
        let Symbol { address, size, extent, .. } = self.symbol;
        // After a call that never returns, FreeBSD names the next function, at offset 0.
        self.logged == address || self.lookup().wrapping_sub(address) < size.max(extent)
    }
}
