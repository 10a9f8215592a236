//! The unwind tables of the 32-bit ARM exception handling ABI.

use sample_arch::isa::{FrameLayout, Section};

const CANNOT_UNWIND: u32 = 1;
const COMPACT: u32 = 1 << 31;
const SP: u16 = 13;

pub fn layout([index, extra]: [Section<'_>; 2], address: u64) -> Option<FrameLayout> {
    let entry = find_entry(index, address)?;
    let (section, mut at) = match word(index, entry + 4)? {
        CANNOT_UNWIND => return None,
        inline if inline & COMPACT != 0 => (index, entry + 4),
        _ => (extra, usize::try_from(target(index, entry + 4)?.checked_sub(extra.address)?).ok()?),
    };
    // A header in the first word tells how many more words hold operations.
    let (header, more) = match word(section, at)?.to_be_bytes() {
        [0x80, ..] => (1, 0),
        [0x81 | 0x82, more, ..] => (2, more),
        [0x83..=0xff, ..] => return None,
        _personality_routine => {
            at += 4;
            (1, word(section, at)?.to_be_bytes()[0])
        }
    };
    let (words, _) = section.bytes.get(at..at + 4 + 4 * usize::from(more))?.as_chunks::<4>();
    run(words.iter().flat_map(|word| word.iter().rev().copied()).skip(header))
}

fn word(section: Section<'_>, at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*section.bytes.get(at..)?.first_chunk()?))
}

/// Follows a 31-bit offset from its own place.
fn target(section: Section<'_>, at: usize) -> Option<u64> {
    let distance = (word(section, at)? << 1) as i32 >> 1;
    section.address.checked_add(at as u64)?.checked_add_signed(distance.into())
}

/// The offset of the last entry whose function starts at or before `address`.
fn find_entry(index: Section<'_>, address: u64) -> Option<usize> {
    let (mut low, mut high) = (0, index.bytes.len() / 8);
    while low < high {
        let middle = low.midpoint(high);
        if target(index, middle * 8)? & !1 <= address { low = middle + 1 } else { high = middle }
    }
    Some(low.checked_sub(1)? * 8)
}

fn run(mut operations: impl Iterator<Item = u8>) -> Option<FrameLayout> {
    let mut layout = FrameLayout { base: SP, top: 0, saved: [None; 16] };
    while let Some(operation) = operations.next() {
        let low = i32::from(operation & 7);
        let mut operand = || operations.next().map(i32::from);
        let (popped, skipped) = match operation {
            0x00..=0x3f => (0, i32::from(operation) * 4 + 4),
            0x40..=0x7f => (0, -i32::from(operation & 0x3f) * 4 - 4),
            0x80..=0x8f => match i32::from(operation & 0xf) << 12 | operand()? << 4 {
                0 => return None,
                registers => (registers, 0),
            },
            0x90..=0x9c | 0x9e if layout.saved == [None; 16] => {
                (layout.base, layout.top) = (u16::from(operation & 0xf), 0);
                continue;
            }
            0xa0..=0xaf => (((2 << low) - 1) << 4 | i32::from(operation & 8) << 11, 0),
            0xb0 => break,
            0xb1 => (operand()? & 0xf, 0),
            0xb2 => (0, 0x204 + 4 * leb128(&mut operations)?),
            // Floating-point registers.
            0xb3 => (0, (operand()? & 0xf) * 8 + 12),
            0xb8..=0xbf => (0, low * 8 + 12),
            0xc8 | 0xc9 => (0, (operand()? & 0xf) * 8 + 8),
            0xd0..=0xd7 => (0, low * 8 + 8),
            _ => return None,
        };
        for register in (0..16).filter(|register| popped >> register & 1 != 0) {
            layout.saved[register] = Some(layout.top);
            layout.top = layout.top.checked_add(4)?;
        }
        layout.top = layout.top.checked_add(skipped)?;
    }
    // Only a signal trampoline pops sp or pc, and those are known by their code.
    (layout.saved[usize::from(SP)].is_none() && layout.saved[15].is_none()).then_some(layout)
}

fn leb128(bytes: &mut impl Iterator<Item = u8>) -> Option<i32> {
    let mut value = 0;
    for (byte, shift) in bytes.take(4).zip([0, 7, 14, 21]) {
        value |= i32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Functions at 0x100, 0x200 and 0x300, in an index at 0x1000 with its extra words at 0x2000.
    fn layout_at(address: u64) -> Option<FrameLayout> {
        let index = [
            [0x7fff_f100, 0x8001_a9b0], // add sp, 8; pop {r4, r5, lr}
            [0x7fff_f1f8, 0x0000_0ff4],
            [0x7fff_f2f0, CANNOT_UNWIND],
        ]
        .map(|entry| entry.map(u32::to_le_bytes));
        // mov sp, r11; sub sp, 4; pop {r4, r11, lr}
        let extra = [0x8101_9b40, 0x8481_b0b0].map(u32::to_le_bytes);
        let index = Section { address: 0x1000, bytes: index.as_flattened().as_flattened() };
        layout([index, Section { address: 0x2000, bytes: extra.as_flattened() }], address)
    }

    #[test]
    fn inline_and_extra_entries_give_their_frames() {
        let inline = layout_at(0x1fe).unwrap();
        assert_eq!((inline.base, inline.top), (13, 20));
        assert_eq!([4, 5, 6, 14].map(|r| inline.saved[r]), [Some(8), Some(12), None, Some(16)]);
        let extra = layout_at(0x200).unwrap();
        assert_eq!((extra.base, extra.top), (11, 8));
        assert_eq!([4, 11, 14].map(|r| extra.saved[r]), [Some(-4), Some(0), Some(4)]);
        assert_eq!((layout_at(0xfe), layout_at(0x300)), (None, None));
    }
}
