//! Where the names of one image come from, and looking them up.

use crate::jit::JitNames;
use sample_arch::CodeAddress;
use sample_namer::{ImageHandle, NamesHandle};
use sample_symbols::{Detail, Location};
use std::sync::{Arc, OnceLock};

/// Where the names of one image come from. Dropping it lets go of the image's files.
pub enum Names {
    File(Arc<ImageHandle>),
    /// A file that could not be opened, for the reason in `loss`. Its offsets are those in the
    /// file, and another process may yet lead to it.
    Missing {
        found: Arc<OnceLock<Arc<ImageHandle>>>,
        loss: String,
    },
    Kernel {
        code: NamesHandle,
        start: u64,
    },
    Jit(JitNames),
}

/// What a look-up found.
pub struct Named {
    /// One for each offset, in order. It ends early if the image's file is lost.
    pub locations: Vec<Location>,
    /// Lines for the reader of the report.
    pub notices: Vec<String>,
}

impl Names {
    /// What turns an offset in a report into an address for lookup.
    pub fn base(&self) -> u64 {
        match self {
            Self::File(image) => image.layout().base(),
            Self::Kernel { start, .. } => *start,
            Self::Missing { .. } | Self::Jit(_) => 0,
        }
    }

    /// The build id, where only the opened file tells it.
    pub fn build_id(&self) -> Option<&[u8]> {
        match self {
            Self::File(image) => image.build_id(),
            _ => None,
        }
    }

    /// Whether the names can be gone, or be another program's, by the end of the run.
    pub fn can_change(&self) -> bool {
        matches!(self, Self::Jit(_))
    }

    /// Whether a second look at an address would add neither a line nor a hint for the user.
    pub fn has_only_names(&self) -> bool {
        match self {
            Self::File(image) => image.names().has_only_names(),
            Self::Kernel { code, .. } => code.has_only_names(),
            Self::Missing { .. } | Self::Jit(_) => false,
        }
    }

    /// Names places by their offsets from [`Self::base`]. This can take seconds.
    pub fn look_up(&self, offsets: &[CodeAddress], detail: Detail, is_final: bool) -> Named {
        let mut notices = Vec::new();
        let mut ask = |names: &NamesHandle, addresses: &[u64]| {
            let named = names.look_up(addresses, detail);
            notices.extend(named.loss.into_iter().chain(named.hint.filter(|_| is_final)));
            named.locations
        };
        let addresses = offsets.iter().map(|at| at.lookup().wrapping_add(self.base()));
        let addresses = Vec::from_iter(addresses);
        let locations = match self {
            Self::File(image) => ask(image.names(), &addresses),
            Self::Kernel { code, .. } => ask(code, &addresses),
            Self::Missing { found, .. } if let Some(image) = found.get() => {
                let link =
                    |&offset: &u64| image.layout().address_of_offset(offset).unwrap_or(u64::MAX);
                let linked = Vec::from_iter(addresses.iter().map(link));
                let mut locations = ask(image.names(), &linked);
                for ((location, linked), offset) in locations.iter_mut().zip(linked).zip(addresses)
                {
                    if let Some(function) = &mut location.function {
                        function.start = function.start.wrapping_sub(linked).wrapping_add(offset);
                    }
                }
                locations
            }
            Self::Missing { loss, .. } => {
                notices.extend(is_final.then(|| loss.clone()));
                Vec::new()
            }
            Self::Jit(names) => {
                let (functions, lines) = names.look_up(&addresses, is_final);
                notices.extend(lines);
                let location = |function| Location { function, source: Vec::new() };
                functions.into_iter().map(location).collect()
            }
        };
        Named { locations, notices }
    }
}
