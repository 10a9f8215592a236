//! Reading calls and prologues from x86 code, as compilers write them.

use core::ops::Range;
use sample_arch::isa::{Call, Framing};

const PUSH_FP: u8 = 0x55;
const POP_FP: u8 = 0x5d;
/// A compiler may schedule this many bytes between the two halves of a prologue.
const PROLOGUE_GAP: usize = 24;

pub fn call_before(code: &[u8], at: usize) -> Option<Call> {
    let before = code.get(..at)?;
    let mut lengths = 2..=at.min(7);
    if lengths.any(|length| indirect_call_length(&before[at - length..]) == Some(length)) {
        return Some(Call::Indirect);
    }
    let [.., 0xe8, a, b, c, d] = *before else { return None };
    Some(Call::Direct(i32::from_le_bytes([a, b, c, d])))
}

fn indirect_call_length(code: &[u8]) -> Option<usize> {
    let [0xff, modrm, ref rest @ ..] = *code else { return None };
    let (mode, operation, operand) = (modrm >> 6, modrm >> 3 & 7, modrm & 7);
    let has_index = mode != 3 && operand == 4;
    let base = if has_index { rest.first()? & 7 } else { operand };
    let displacement = match (mode, base) {
        (0, 5) | (2, _) => 4,
        (1, _) => 1,
        _ => 0,
    };
    (operation == 2).then_some(2 + usize::from(has_index) + displacement)
}

pub fn framing64(code: &[u8], at: usize, function: Option<Range<usize>>) -> Framing {
    framing(code, at, function, &[0x48, 0x89, 0xe5], 8)
}

pub fn framing32(code: &[u8], at: usize, function: Option<Range<usize>>) -> Framing {
    framing(code, at, function, &[0x89, 0xe5], 4)
}

fn framing(
    code: &[u8],
    at: usize,
    function: Option<Range<usize>>,
    set_fp: &[u8],
    word: u8,
) -> Framing {
    let Some((before, here)) = code.split_at_checked(at) else { return Framing::Unknown };
    match (before, here) {
        // A return, a jump through the GOT, or a tail call.
        (_, [0xc3, ..] | [0xf3, 0xc3, ..] | [0xff, 0x25, ..] | [0xf2, 0xff, 0x25, ..])
        | ([.., POP_FP], [0xe9 | 0xeb, ..]) => return Framing::Bare(0),
        (_, [PUSH_FP, next @ ..]) if next.starts_with(set_fp) => return Framing::Bare(0),
        ([.., PUSH_FP], _) if here.starts_with(set_fp) => return Framing::Bare(word),
        _ => {}
    }
    let Some(function) = function else { return Framing::Unknown };
    let body = code.get(function.start..function.end.min(code.len()));
    let Some(body) = body else { return Framing::Unknown };
    let offset = at.saturating_sub(function.start);
    match prologue(body, set_fp) {
        Some((push, _)) if offset <= push => Framing::Bare(0),
        Some((_, set)) if offset <= set => Framing::Bare(word),
        Some(_) => Framing::Record,
        None => Framing::Irregular,
    }
}

/// The offsets of the push of the frame pointer, and of the instruction that sets it.
fn prologue(function: &[u8], set_fp: &[u8]) -> Option<(usize, usize)> {
    let set = function.windows(set_fp.len()).position(|bytes| bytes == set_fp)?;
    let push = function[..set].iter().rposition(|&byte| byte == PUSH_FP)?;
    (set - push <= PROLOGUE_GAP).then_some((push, set))
}

pub fn frame_size64(function: &[u8]) -> Option<u32> {
    let has = |test: fn(&[u8]) -> bool| function.windows(3).any(test);
    let moves_freely = |bytes: &[u8]| match *bytes {
        [0x48 | 0x4c, 0x29 | 0x89, modrm] => modrm & 0xc7 == 0xc4,
        [0x48, 0x81 | 0x83, modrm] => modrm == 0xe4,
        _ => false,
    };
    if has(moves_freely) {
        return None;
    }
    let (_, set) = prologue(function, &[0x48, 0x89, 0xe5])?;
    let (mut rest, mut size) = (&function[set + 3..], 0_u32);
    loop {
        let (length, pushed) = match *rest {
            [0x50..=0x57, ..] => (1, 8),
            [0x41, 0x50..=0x57, ..] => (2, 8),
            [0x48, 0x83, 0xec, bytes @ ..=0x7f, ..] => (4, u32::from(bytes)),
            [0x48, 0x81, 0xec, a, b, c, d, ..] => (7, u32::from_le_bytes([a, b, c, d])),
            // Moves between registers, and of constants and addresses, get scheduled among pushes.
            [0x31 | 0x89, 0xc0..=0xff, ..] => (2, 0),
            [0x40..=0x4f, 0x31 | 0x63 | 0x89, 0xc0..=0xff, ..] => (3, 0),
            [0xb8..=0xbf, _, _, _, _, ..] => (5, 0),
            [0x41, 0xb8..=0xbf, _, _, _, _, ..] => (6, 0),
            [0x48 | 0x4c, 0x8b | 0x8d, modrm, _, _, _, _, ..] if modrm & 0xc7 == 5 => (7, 0),
            _ => break,
        };
        (rest, size) = (&rest[length..], size.checked_add(pushed)?);
    }
    let grows_later = rest.windows(3).any(|bytes| matches!(bytes, [0x48, 0x81 | 0x83, 0xec]));
    (!grows_later).then_some(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_call_is_known() {
        let calls: [&[u8]; 8] = [
            &[0xff, 0xd0],
            &[0x41, 0xff, 0xd4],
            &[0xff, 0x10],
            &[0xff, 0x14, 0x24],
            &[0xff, 0x50, 0x18],
            &[0xff, 0x54, 0x24, 0x08],
            &[0xff, 0x15, 1, 2, 3, 4],
            &[0xff, 0x14, 0xc5, 1, 2, 3, 4],
        ];
        for call in calls {
            assert_eq!(call_before(call, call.len()), Some(Call::Indirect), "{call:x?}");
        }
        assert_eq!(call_before(&[0x90, 0xe8, 0xfa, 0xff, 0xff, 0xff], 6), Some(Call::Direct(-6)));
        for other in [&[0xff, 0xe0][..], &[0xff, 0x25, 1, 2, 3, 4], &[0xff, 0xd0, 0x90], &[]] {
            assert_eq!(call_before(other, other.len()), None, "{other:x?}");
        }
    }

    #[test]
    fn a_frame_record_holds_only_between_prologue_and_epilogue() {
        // push rbp; xor eax, eax; mov rbp, rsp; nop; pop rbp; ret
        let code = [0x55, 0x31, 0xc0, 0x48, 0x89, 0xe5, 0x90, 0x5d, 0xc3];
        let framings = [0, 1, 3, 6, 7, 8].map(|at| framing64(&code, at, Some(0..code.len())));
        use Framing::{Bare, Record};
        assert_eq!(framings, [Bare(0), Bare(8), Bare(8), Record, Record, Bare(0)]);
        assert_eq!(framing64(&[0x53, 0x90, 0x5b, 0xc3], 1, Some(0..4)), Framing::Irregular);
    }

    #[test]
    fn a_frame_has_a_size_unless_it_grows_at_run_time() {
        // push rbp; mov rbp, rsp; push r14; mov r14, rdi; push rbx; sub rsp, 32; nop
        let code = [
            0x55, 0x48, 0x89, 0xe5, 0x41, 0x56, 0x49, 0x89, 0xfe, 0x53, 0x48, 0x83, 0xec, 32, 0x90,
        ];
        assert_eq!(frame_size64(&code), Some(48));
        // push rbp; mov rbp, rsp; sub rsp, rax
        assert_eq!(frame_size64(&[0x55, 0x48, 0x89, 0xe5, 0x48, 0x29, 0xc4]), None);
    }
}
