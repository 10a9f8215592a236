/// An address in a stack, with the way that it was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum CodeAddress {
    /// Where a thread was interrupted: from a trap frame or a saved signal context.
    Exact(u64),
    /// Where a call comes back to. This can lie past the caller's last byte.
    Return(u64),
}

impl CodeAddress {
    /// The address as it was found, which is what reports show.
    pub const fn value(self) -> u64 {
        match self {
            Self::Exact(address) | Self::Return(address) => address,
        }
    }

    /// The address to look up in unwind tables, symbols and line tables.
    pub const fn lookup(self) -> u64 {
        match self {
            Self::Exact(address) => address,
            Self::Return(address) => address.saturating_sub(1),
        }
    }
}
