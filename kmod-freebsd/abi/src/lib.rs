//! The ioctls and records of `/dev/sample`, as sample(4) describes them.
//!
//! The interface grows only by adding: new record kinds, new section kinds, new fields at the
//! end of a record's fixed part, and new ioctls. A reader skips what it does not know.
//!
//! ```
//! use sample_abi::{Header, Record, RecordKind, Sync};
//! use zerocopy::IntoBytes;
//!
//! let header = Header::new(RecordKind::SYNC, 8 + 16, 16);
//! let bytes = [header.as_bytes(), Sync { time: 5, rounds: 1 }.as_bytes()].concat();
//! let (record, rest) = Record::split(&bytes).unwrap().unwrap();
//! assert_eq!(record.fixed::<Sync>().unwrap().rounds, 1);
//! assert!(rest.is_empty());
//! ```
#![no_std]
#![forbid(unsafe_code)]

mod descriptor;
mod framing;
mod ioctl;
mod record;
mod step;

pub use descriptor::*;
pub use framing::*;
pub use ioctl::*;
pub use record::*;
pub use step::*;

/// The version of the interface. It changes only if an old program could no longer use it.
pub const VERSION: u32 = 1;

/// The device's path.
pub const DEVICE: &str = "/dev/sample";

/// Declares plain data that crosses the boundary, and pins its size.
macro_rules! plain {
    ($($(#[$doc:meta])* pub struct $name:ident [$size:literal] $body:tt)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        #[repr(C)]
        pub struct $name $body
        const _: () = assert!(size_of::<$name>() == $size);
    )*};
}
use plain;

/// Declares a number with named values, to which later versions may add.
macro_rules! open_enum {
    ($(
        $(#[$doc:meta])* pub struct $name:ident($repr:ty) {
            $($(#[$case_doc:meta])* $case:ident = $value:literal,)*
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        #[repr(transparent)]
        pub struct $name(pub $repr);
        impl $name {
            $($(#[$case_doc])* pub const $case: Self = Self($value);)*
        }
    )*};
}
use open_enum;

/// Declares a set of flags, to which later versions may add.
macro_rules! flags {
    ($($(#[$doc:meta])* pub struct $name:ident($repr:ty) { $($cases:tt)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        #[repr(transparent)]
        pub struct $name($repr);
        bitflags::bitflags! { impl $name: $repr { $($cases)* } }
    )*};
}
use flags;

/// The bytes of a name, up to its first zero.
pub fn until_nul(name: &[u8]) -> &[u8] {
    name.split(|&byte| byte == 0).next().unwrap_or_default()
}
