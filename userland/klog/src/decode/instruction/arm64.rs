//! arm64's instructions.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{
    InstDecoder, Instruction, Opcode, Operand as Written, ShiftStyle, SizeCode,
};

use super::step::{Assigned, Fingerprint, Flow, Index, Operand, Step};

const LENGTH: usize = 4;
/// The number that means `sp` in an address, and zero elsewhere.
const SP_OR_ZERO: u16 = 31;
/// x0 to x18, and the link register.
const CLOBBERED_BY_CALLS: u32 = 0x4007_ffff;
const ATOMICS: [&str; 8] = ["ldadd", "ldclr", "ldeor", "ldset", "ldsm", "ldum", "swp", "cas"];
/// Where the loader puts the low bits of an address.
const IMMEDIATE: u32 = 0xfff << 10;

fn decode(code: &[u8]) -> Option<Instruction> {
    InstDecoder::default().decode(&mut U8Reader::new(code)).ok()
}

pub(super) fn text(code: &[u8]) -> Option<String> {
    decode(code).map(|instruction| instruction.to_string())
}

pub(super) fn step(code: &[u8], address: u64, is_relocatable: bool) -> Option<Step> {
    let word = u32::from_le_bytes(*code.first_chunk()?);
    let mut step = Step {
        address,
        length: LENGTH,
        flow: Flow::Next,
        operands: Vec::new(),
        clobbered: u32::MAX,
        assignments: Vec::new(),
        fingerprint: None,
    };
    let Some(instruction @ Instruction { opcode, operands }) = decode(code) else {
        return Some(step);
    };
    let name = opcode.to_string();
    let target = operands.iter().find_map(|operand| match *operand {
        Written::PCOffset(offset) => Some(address.wrapping_add_signed(offset)),
        _ => None,
    });
    let is_branch_or_system = word >> 26 & 0b111 == 0b101;
    (step.flow, step.clobbered) = match (opcode, target) {
        (Opcode::B, Some(target)) => (Flow::Jump(target), 0),
        _ if opcode == Opcode::BL || name.starts_with("blr") => (Flow::Next, CLOBBERED_BY_CALLS),
        (_, Some(target)) if is_branch_or_system => (Flow::Branch(target), 0),
        _ if name == "br" || name.starts_with("bra") => (Flow::IndirectJump, 0),
        _ if name.starts_with("ret") || name.starts_with("eret") => (Flow::Stop, 0),
        _ => (Flow::Next, clobbered(&instruction, &name)),
    };
    step.operands = memory(&instruction, &name, word).unwrap_or_default();
    step.assignments = assignments(&instruction, &step);
    let is_patched = is_branch_or_system
        || target.is_some()
        || matches!(opcode, Opcode::MOVZ | Opcode::MOVN | Opcode::MOVK);
    let mask = if is_relocatable && word & IMMEDIATE == 0 { !IMMEDIATE } else { u32::MAX };
    let (bytes, mask) = (word.to_le_bytes().into(), mask.to_le_bytes().into());
    step.fingerprint = (!is_patched).then_some(Fingerprint { opcode: name, bytes, mask });
    Some(step)
}

/// The library does not say what an instruction writes, so this errs towards more.
fn clobbered(instruction: &Instruction, name: &str) -> u32 {
    let is_exclusive = name.starts_with("stx") || name.starts_with("stlx");
    let is_store = name.starts_with("st") && !is_exclusive;
    let is_load = name.starts_with("ld") || ATOMICS.iter().any(|start| name.starts_with(start));
    let bits = |(position, operand): (usize, &Written)| match *operand {
        Written::RegPreIndex(base, _, true)
        | Written::RegPostIndex(base, _)
        | Written::RegPostIndexReg(base, _) => 1 << base,
        _ if is_store || position > 0 && !is_load => 0,
        Written::Register(_, SP_OR_ZERO) => 0,
        Written::Register(_, number) | Written::RegisterOrSP(_, number) => 1 << number,
        Written::RegisterPair(_, number) => 0b11 << number,
        _ => 0,
    };
    instruction.operands.iter().enumerate().map(bits).fold(0, |all, bits: u32| all | bits)
}

/// One operand for each register that is loaded or stored.
fn memory(instruction: &Instruction, name: &str, word: u32) -> Option<Vec<Operand>> {
    // Kernels leave vector registers alone, and a prefetch cannot fault.
    matches!(instruction.operands[0], Written::Register(..)).then_some(())?;
    let (base, index, displacement) = instruction.operands.iter().find_map(|it| match *it {
        Written::RegPreIndex(base, offset, _) => Some((base, None, i64::from(offset))),
        Written::RegPostIndex(base, _) => Some((base, None, 0)),
        Written::RegRegOffset(base, register, width, style, shift) if register != SP_OR_ZERO => {
            let half_is_signed = (width == SizeCode::W).then_some(style == ShiftStyle::SXTW);
            Some((base, Some(Index { register, scale: 1 << shift, half_is_signed }), 0))
        }
        _ => None,
    })?;
    let is_pair = word >> 27 & 0b111 == 0b101;
    let size: u64 = if is_pair { 4 << (word >> 31) } else { 1 << (word >> 30) };
    let reads = !name.starts_with("st");
    let writes = !reads || ATOMICS.iter().any(|start| name.starts_with(start));
    let first = Operand { base: Some(base), index, displacement, size, reads, writes };
    let second = Operand { displacement: displacement + size as i64, ..first };
    Some(if is_pair { vec![first, second] } else { vec![first] })
}

fn assignments(instruction: &Instruction, step: &Step) -> Vec<(u16, Assigned)> {
    use SizeCode::X;
    use Written::{ImmShift, Immediate, PCOffset, RegShift, Register, RegisterOrSP};
    if matches!(instruction.opcode, Opcode::LDR | Opcode::LDUR | Opcode::LDAR | Opcode::LDP) {
        let load = |(target, operand): (&Written, &Operand)| match *target {
            Register(X, target) if target != SP_OR_ZERO => Some((target, Assigned::Load(*operand))),
            _ => None,
        };
        return instruction.operands.iter().zip(&step.operands).filter_map(load).collect();
    }
    let sign = if instruction.opcode == Opcode::SUB { -1 } else { 1 };
    let assignment = match (instruction.opcode, instruction.operands) {
        (Opcode::ADD | Opcode::SUB, [RegisterOrSP(X, to), RegisterOrSP(X, from), constant, _]) => {
            match constant {
                Immediate(value) => (to, Assigned::Sum(from, sign * i64::from(value))),
                ImmShift(value, shift) => {
                    (to, Assigned::Sum(from, sign * (i64::from(value) << shift)))
                }
                _ => return Vec::new(),
            }
        }
        // `mov`
        (
            Opcode::ORR,
            [
                Register(X, to),
                Register(X, SP_OR_ZERO),
                RegShift(_, 0, X, from) | Register(X, from),
                _,
            ],
        ) if from != SP_OR_ZERO => (to, Assigned::Sum(from, 0)),
        (Opcode::ADRP, [Register(X, to), PCOffset(offset), ..]) => {
            (to, Assigned::Address((step.address & !0xfff).wrapping_add_signed(offset)))
        }
        (Opcode::ADR, [Register(X, to), PCOffset(offset), ..]) => {
            (to, Assigned::Address(step.address.wrapping_add_signed(offset)))
        }
        _ => return Vec::new(),
    };
    vec![assignment]
}
