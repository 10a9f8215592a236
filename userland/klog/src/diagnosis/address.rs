//! What a bad address says about its origin.

/// No kernel maps this much above 0, and few structures are larger.
const NULL_REACH: u64 = 0x1_0000;
/// Linux returns `-errno` in place of a pointer.
const MAX_ERRNO: u64 = 4095;

/// What kernels fill memory with, as 32 bits that repeat.
const FILLS: [(u32, PointerOrigin, &str); 3] = [
    (0xdead_c0de, PointerOrigin::Freed, "a pointer read from freed memory"),
    (0x6b6b_6b6b, PointerOrigin::Freed, "a pointer read from freed memory"),
    (0x5a5a_5a5a, PointerOrigin::Unknown, "a pointer read from uninitialised memory"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PointerOrigin {
    Null,
    Freed,
    Unknown,
}

pub(super) fn explain(address: u64) -> Option<(PointerOrigin, String)> {
    if address < NULL_REACH {
        let plus = if address == 0 { String::new() } else { format!(" plus {address}") };
        return Some((PointerOrigin::Null, format!("a null pointer{plus}")));
    }
    for (fill, origin, words) in FILLS {
        let is_near = |start: u64| address.abs_diff(start) < NULL_REACH;
        if is_near(fill.into()) || is_near(u64::from(fill) * 0x1_0000_0001) {
            return Some((origin, format!("{words} ({fill:#x})")));
        }
    }
    if address.wrapping_sub(0xdead_0000_0000_0000) < NULL_REACH {
        return Some((
            PointerOrigin::Freed,
            "a link of an entry that was removed from its list".to_owned(),
        ));
    }
    let below = if address > u64::from(u32::MAX) { 0 } else { 1_u64 << 32 }.wrapping_sub(address);
    (below <= MAX_ERRNO).then(|| {
        (
            PointerOrigin::Unknown,
            format!("a null pointer minus {below}, or an error code used as a pointer"),
        )
    })
}
