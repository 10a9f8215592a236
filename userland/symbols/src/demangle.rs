//! Turns Rust and C++ linkage names into what their source says.

use std::{borrow::Cow, fmt};

/// Back-references let a short name expand without bound.
const MAX_DEMANGLED_BYTES: usize = 64 * 1024;

/// Demangles a Rust name of either scheme, without its hash, or a C++ name.
/// Anything else comes back unchanged.
///
/// ```
/// use sample_symbols::demangle;
///
/// assert_eq!(demangle("_ZN4core3mem4swap17h0123456789abcdefE"), "core::mem::swap");
/// assert_eq!(demangle("_ZN4pool4takeEi"), "pool::take(int)");
/// assert_eq!(demangle("vfs_read"), "vfs_read");
/// ```
pub fn demangle(name: &str) -> Cow<'_, str> {
    if !is_mangled(name) {
        return name.into();
    }
    // ThinLTO adds this to a local name when it makes it global.
    let bare = name.split_once(".llvm.").map_or(name, |(bare, _)| bare);
    let demangled =
        if bare.starts_with("_R") || has_rust_hash(bare) { rust(bare) } else { cpp(bare) };
    demangled.map_or(name.into(), Cow::Owned)
}

pub(crate) fn is_mangled(name: &str) -> bool {
    name.starts_with("_Z") || name.starts_with("_R")
}

/// Legacy Rust names are valid C++ names too, and only their last part tells them apart.
fn has_rust_hash(name: &str) -> bool {
    name.rmatch_indices("17h").any(|(at, marker)| {
        let Some((hash, rest)) = name.as_bytes()[at + marker.len()..].split_at_checked(16) else {
            return false;
        };
        hash.iter().all(u8::is_ascii_hexdigit) && matches!(rest, [b'E'] | [b'E', b'.', ..])
    })
}

fn rust(name: &str) -> Option<String> {
    let mut text = Bounded::default();
    fmt::write(&mut text, format_args!("{:#}", rustc_demangle::try_demangle(name).ok()?)).ok()?;
    Some(text.0)
}

fn cpp(name: &str) -> Option<String> {
    let mut text = Bounded::default();
    cpp_demangle::Symbol::new(name)
        .ok()?
        .structured_demangle(&mut text, &Default::default())
        .ok()?;
    Some(text.0)
}

#[derive(Default)]
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_DEMANGLED_BYTES {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}
