//! The frames of functions that LLVM generates without a frame pointer.

use sample_arch::isa::FrameLayout;

const FUNCTION_ALIGNMENT: usize = 16;
const LARGEST_FUNCTION: usize = 256 << 10;
const RSP: u16 = 7;
const RBP: usize = 6;
/// The pushes of rbp, r15 to r12 and rbx, in a prologue's order.
const PUSHES: [&[u8]; 6] = [b"\x55", b"\x41\x57", b"\x41\x56", b"\x41\x55", b"\x41\x54", b"\x53"];

pub fn frame64(code: &[u8], at: usize) -> Option<FrameLayout> {
    let (size, saves_rbp) = epilogue(code.get(at..)?).or_else(|| {
        let starts = (at.saturating_sub(LARGEST_FUNCTION)..=at).rev();
        let mut starts = starts.filter(|&start| start % FUNCTION_ALIGNMENT == 0);
        starts.find_map(|start| prologue(code, start, at))?
    })?;
    let mut saved = [None; 16];
    saved[RBP] = saves_rbp.then_some(size - 8);
    Some(FrameLayout { base: RSP, top: size.checked_add(8)?, saved })
}

/// If only pops and a return are left: the bytes to be popped, and whether rbp is among them.
fn epilogue(mut rest: &[u8]) -> Option<(i32, bool)> {
    let (mut size, mut saves_rbp) = (0, false);
    for _ in 0..=PUSHES.len() {
        rest = match rest {
            [0xc3, ..] => return Some((size, saves_rbp)),
            [0x5b, next @ ..] | [0x41, 0x5c..=0x5f, next @ ..] => next,
            [0x5d, next @ ..] => {
                saves_rbp = true;
                next
            }
            _ => break,
        };
        size += 8;
    }
    None
}

/// If a function begins at `start`: what it has pushed by `at`, unless it makes a frame record.
fn prologue(code: &[u8], start: usize, at: usize) -> Option<Option<(i32, bool)>> {
    // The last function ends with a return, a trap or padding.
    if !matches!(code[..start], [] | [.., 0xc3 | 0xcc | 0x90 | 0x00] | [.., 0x0f, 0x0b]) {
        return None;
    }
    if code[start..].starts_with(b"\x55\x48\x89\xe5") {
        return Some(None);
    }
    let (mut next, mut size) = (start, 0);
    for push in PUSHES {
        if code[next..].starts_with(push) {
            size += if next < at { 8 } else { 0 };
            next += push.len();
        }
    }
    let locals = match code[next..] {
        [0x50, ..] if next > start => 8,
        [0x48, 0x83, 0xec, bytes @ ..=0x7f, ..] => bytes.into(),
        [0x48, 0x81, 0xec, a, b, c, 0, ..] => i32::from_le_bytes([a, b, c, 0]),
        // One byte is too little to go by.
        _ if next > start + 1 => 0,
        _ => return None,
    };
    let saves_rbp = code[start] == PUSHES[0][0] && start < at;
    Some(Some((if next < at { size + locals } else { size }, saves_rbp)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_grows_with_its_prologue_and_shrinks_with_its_epilogue() {
        // push rbp; push r15; push rbx; sub rsp, 24; nop; add rsp, 24; pop rbx; pop r15; pop rbp;
        // ret. Then padding, and a function with a frame record.
        let code = b"\x55\x41\x57\x53\x48\x83\xec\x18\x90\x48\x83\xc4\x18\x5b\x41\x5f\x5d\xc3\
            \x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x55\x48\x89\xe5\x90\x90";
        let frames = [0, 1, 4, 8, 9, 13, 16, 17, 36]
            .map(|at| frame64(code, at).map(|frame| (frame.top, frame.saved[RBP])));
        let with_rbp = |top| Some((top, Some(top - 16)));
        let [bare, whole] = [Some((8, None)), with_rbp(56)];
        let (one, three) = (with_rbp(16), with_rbp(32));
        assert_eq!(frames, [bare, one, three, whole, whole, three, one, bare, None]);
    }
}
