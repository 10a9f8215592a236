//! The words that a source, a profile and a report share. Each is defined here and nowhere else.
//!
//! A capture file holds fields and cases by their names. So a new case, or a new field with a
//! default, is an edit of its definition alone, and a name that has been released never changes.
#![forbid(unsafe_code)]

/// Defines an enum whose cases have one name, in reports and in files.
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$case_meta:meta])* $case:ident = $text:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[derive(serde::Serialize, serde::Deserialize)]
        $(#[$meta])*
        pub enum $name {
            $($(#[$case_meta])* #[serde(rename = $text)] $case,)*
        }

        impl $name {
            /// Every case, in order.
            pub const ALL: &[Self] = &[$(Self::$case),*];

            /// The name that reports and files use.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$case => $text,)*
                }
            }
        }
    };
}

mod counts;
mod descriptor;
mod probe;
mod thread;
mod wait;

pub use counts::*;
pub use descriptor::*;
pub use probe::*;
pub use thread::*;
pub use wait::*;
