//! Reading calls and prologues from A64, ARM and Thumb code, as compilers write them.

use core::ops::Range;
use sample_arch::isa::{Call, Framing};

fn word(code: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*code.get(at..)?.first_chunk()?))
}

fn half(code: &[u8], at: usize) -> Option<u32> {
    Some(u16::from_le_bytes(*code.get(at..)?.first_chunk()?).into())
}

fn sign_extend(value: u32, bits: u32) -> i32 {
    ((value << (32 - bits)) as i32) >> (32 - bits)
}

pub fn call_before_a64(code: &[u8], at: usize) -> Option<Call> {
    let from = at.checked_sub(4).filter(|from| from % 4 == 0)?;
    match word(code, from)? {
        bl if bl >> 26 == 0x25 => Some(Call::Direct(sign_extend(bl, 26) * 4 - 4)),
        // BLR, and its forms that authenticate.
        blr if blr & 0xfeff_f000 == 0xd63f_0000 => Some(Call::Indirect),
        _ => None,
    }
}

pub fn call_before_arm(code: &[u8], at: usize) -> Option<Call> {
    const MOV_LR_PC: u32 = 0xe1a0_e00f;
    let instruction = word(code, at.checked_sub(4)?)?;
    let distance = sign_extend(instruction, 24) * 4 + 4;
    if instruction >> 25 == 0x7d {
        Some(Call::Direct(distance + (instruction >> 23 & 2) as i32))
    } else if instruction >> 24 & 0xf == 0xb {
        Some(Call::Direct(distance))
    } else if instruction & 0x0fff_fff0 == 0x012f_ff30 {
        Some(Call::Indirect)
    } else {
        (word(code, at.checked_sub(8)?)? == MOV_LR_PC).then_some(Call::Indirect)
    }
}

pub fn call_before_thumb(code: &[u8], at: usize) -> Option<Call> {
    let low = half(code, at.checked_sub(2)?)?;
    if low & 0xff87 == 0x4780 {
        return Some(Call::Indirect);
    }
    let high = half(code, at.checked_sub(4)?)?;
    if high & 0xf800 != 0xf000 || low & 0xc000 != 0xc000 {
        return None;
    }
    let sign = high >> 10 & 1;
    let [first, second] = [13, 11].map(|bit| !(low >> bit ^ sign) & 1);
    let bits = sign << 24 | first << 23 | second << 22 | (high & 0x3ff) << 12 | (low & 0x7ff) << 1;
    let stays_thumb = low & 0x1000 != 0;
    Some(Call::Direct(sign_extend(bits, 25) - if stays_thumb { 0 } else { (at % 4) as i32 }))
}

/// How one instruction set spells the parts of a frame.
struct Spelling {
    size: usize,
    read: fn(&[u8], usize) -> Option<u32>,
    sets_fp: fn(u32) -> bool,
    lowers_sp: fn(u32) -> bool,
    returns: fn(u32) -> bool,
}

pub fn framing_a64(code: &[u8], at: usize, function: Option<Range<usize>>) -> Framing {
    const A64: Spelling = Spelling {
        size: 4,
        read: word,
        sets_fp: |add| add & 0xffc0_03ff == 0x9100_03fd,
        // SUB from sp, or a store of one or two registers that writes sp back.
        lowers_sp: |it| {
            it & 0xff80_03ff == 0xd100_03ff
                || it & 0x3bc0_03e0 == 0x2980_03e0
                || it & 0x3b60_0fe0 == 0x3800_0fe0
        },
        returns: |ret| ret == 0xd65f_03c0,
    };
    // A PLT entry is: adrp x16; ldr x17, [x16]; add x16, x16; br x17
    let is_plt = |start| {
        word(code, start).is_some_and(|adrp| adrp & 0x9f00_001f == 0x9000_0010)
            && word(code, start + 12) == Some(0xd61f_0220)
    };
    if (0..4).filter_map(|step| at.checked_sub(4 * step)).any(is_plt) {
        return Framing::Bare(0);
    }
    framing(&A64, code, at, function)
}

pub fn framing_arm(code: &[u8], at: usize, function: Option<Range<usize>>) -> Framing {
    const ARM: Spelling = Spelling {
        size: 4,
        read: word,
        sets_fp: |it| it == 0xe1a0_b00d || it >> 8 == 0x00e2_8db0,
        // PUSH of several registers or of one, VPUSH, or SUB from sp.
        lowers_sp: |it| matches!(it >> 16, 0xe92d | 0xe52d | 0xed2d) || it >> 12 == 0xe_24dd,
        returns: |bx_lr| bx_lr == 0xe12f_ff1e,
    };
    framing(&ARM, code, at, function)
}

pub fn framing_thumb(code: &[u8], at: usize, function: Option<Range<usize>>) -> Framing {
    const THUMB: Spelling = Spelling {
        size: 2,
        read: half,
        sets_fp: |it| it == 0x466f || it >> 8 == 0xaf,
        // The short PUSH and SUB from sp, then the first halves of the long forms.
        lowers_sp: |it| {
            it >> 9 == 0x5a || it >> 7 == 0x161 || matches!(it, 0xe92d | 0xed2d | 0xf84d | 0xf5ad)
        },
        returns: |bx_lr| bx_lr == 0x4770,
    };
    framing(&THUMB, code, at, function)
}

fn framing(set: &Spelling, code: &[u8], at: usize, function: Option<Range<usize>>) -> Framing {
    if (set.read)(code, at).is_some_and(set.returns) {
        return Framing::Bare(0);
    }
    let Some(function) = function else { return Framing::Unknown };
    let passed = |test: fn(u32) -> bool| {
        let mut before = (function.start..at.min(function.end)).step_by(set.size);
        before.any(|offset| (set.read)(code, offset).is_some_and(test))
    };
    match (passed(set.sets_fp), passed(set.lowers_sp)) {
        (true, _) => Framing::Record,
        (false, true) => Framing::Irregular,
        (false, false) => Framing::Bare(0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words<const N: usize>(words: [u32; N]) -> [[u8; 4]; N] {
        words.map(u32::to_le_bytes)
    }

    #[test]
    fn a64_calls_are_known() {
        // nop; bl -4; blr x8; blraaz x8; br x8
        let code = words([0xd503_201f, 0x97ff_ffff, 0xd63f_0100, 0xd63f_091f, 0xd61f_0100]);
        let calls = [4, 8, 12, 16, 20].map(|at| call_before_a64(code.as_flattened(), at));
        let indirect = Some(Call::Indirect);
        assert_eq!(calls, [None, Some(Call::Direct(-8)), indirect, indirect, None]);
    }

    #[test]
    fn arm_and_thumb_calls_are_known() {
        // nop; bl -4; blx r3; bx lr
        let arm = words([0xe320_f000, 0xebff_fffd, 0xe12f_ff33, 0xe12f_ff1e]);
        let calls = [8, 12, 16].map(|at| call_before_arm(arm.as_flattened(), at));
        assert_eq!(calls, [Some(Call::Direct(-8)), Some(Call::Indirect), None]);
        // nop; bl -2; blx r3; bx lr
        let thumb = [0xbf00, 0xf7ff, 0xfffd, 0x4798, 0x4770].map(u16::to_le_bytes);
        let calls = [6, 8, 10].map(|at| call_before_thumb(thumb.as_flattened(), at));
        assert_eq!(calls, [Some(Call::Direct(-6)), Some(Call::Indirect), None]);
    }

    #[test]
    fn a_frame_record_holds_once_the_frame_pointer_is_set() {
        // stp x29, x30, [sp, -16]!; mov x29, sp; ldp x29, x30, [sp], 16; ret
        let code = words([0xa9bf_7bfd, 0x9100_03fd, 0xa8c1_7bfd, 0xd65f_03c0]);
        let framings = [0, 4, 8, 12].map(|at| framing_a64(code.as_flattened(), at, Some(0..16)));
        use Framing::{Bare, Irregular, Record};
        assert_eq!(framings, [Bare(0), Irregular, Record, Bare(0)]);
    }
}
