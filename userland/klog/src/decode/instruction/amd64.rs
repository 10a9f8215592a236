//! amd64's instructions.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Formatter, GasFormatter, Instruction,
    InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register, UsedMemory,
};

use super::step::{Assigned, Fingerprint, Flow, Index, Operand, Step};

/// In DWARF's order.
const REGISTERS: [Register; 16] = {
    use Register::*;
    [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15]
};
/// All but rbx, rbp, rsp and r12 to r15.
const CLOBBERED_BY_CALLS: u32 = 0b1111_0011_0111;
/// No structure is this large, so such a displacement is an address.
const MAX_OFFSET: u64 = 1 << 24;

pub(super) fn text(code: &[u8], address: u64) -> Option<String> {
    let instruction = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
    let (mut formatter, mut text) = (GasFormatter::new(), String::new());
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_small_hex_numbers_in_decimal(false);
    options.set_rip_relative_addresses(true);
    formatter.format(&instruction, &mut text);
    (!instruction.is_invalid()).then_some(text)
}

pub(super) fn step(code: &[u8], address: u64) -> Option<Step> {
    let mut decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    let instruction = Some(decoder.decode()).filter(|it| !it.is_invalid())?;
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(&instruction);
    let operands = Vec::from_iter(info.used_memory().iter().filter_map(operand));
    let written = info.used_registers().iter().filter(|used| writes(used.access()));
    let written = written.filter_map(|used| number(used.register().full_register()));
    let mut clobbered = written.fold(0, |bits, number| bits | 1 << number);
    let flow = match instruction.flow_control() {
        FlowControl::ConditionalBranch => Flow::Branch(instruction.near_branch_target()),
        FlowControl::UnconditionalBranch => Flow::Jump(instruction.near_branch_target()),
        FlowControl::IndirectBranch => Flow::IndirectJump,
        FlowControl::Return => Flow::Stop,
        FlowControl::Call | FlowControl::IndirectCall => {
            clobbered |= CLOBBERED_BY_CALLS;
            Flow::Next
        }
        // Linux goes on after the `ud2` of a warning.
        _ => Flow::Next,
    };
    let is_patched = instruction.flow_control() != FlowControl::Next
        || instruction.has_lock_prefix()
        || instruction.has_rep_prefix()
        || instruction.has_segment_prefix()
        || matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64);
    let fingerprint = (!is_patched).then(|| {
        let offsets = decoder.get_constant_offsets(&instruction);
        let mut mask = vec![0xff; instruction.len()];
        let distance = (instruction.memory_displacement64() as i64).unsigned_abs();
        let is_offset =
            number(instruction.memory_base()).is_some() && (1..MAX_OFFSET).contains(&distance);
        if offsets.displacement_size() >= 4 && !is_offset {
            mask[offsets.displacement_offset()..][..offsets.displacement_size()].fill(0);
        }
        // Linux fills in constants of any size when it boots.
        mask[offsets.immediate_offset()..][..offsets.immediate_size()].fill(0);
        let bytes = code[..instruction.len()].to_vec();
        Fingerprint { opcode: format!("{:?}", instruction.code()), bytes, mask }
    });
    let assignments = Vec::from_iter(assignment(&instruction, &operands));
    Some(Step {
        address,
        length: instruction.len(),
        flow,
        operands,
        clobbered,
        assignments,
        fingerprint,
    })
}

fn number(register: Register) -> Option<u16> {
    REGISTERS.iter().position(|&known| known == register).map(|number| number as u16)
}

fn writes(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

fn operand(memory: &UsedMemory) -> Option<Operand> {
    // A log may not say where these segments are.
    (!matches!(memory.segment(), Register::FS | Register::GS)).then_some(())?;
    let optional = |register| match register {
        Register::None => Some(None),
        _ => number(register).map(Some),
    };
    let scale = memory.scale().into();
    Some(Operand {
        base: optional(memory.base())?,
        index: optional(memory.index())?.map(|register| Index {
            register,
            scale,
            half_is_signed: None,
        }),
        displacement: memory.displacement() as i64,
        size: memory.memory_size().size() as u64,
        reads: !matches!(memory.access(), OpAccess::Write | OpAccess::CondWrite),
        writes: writes(memory.access()),
    })
}

fn assignment(instruction: &Instruction, operands: &[Operand]) -> Option<(u16, Assigned)> {
    (instruction.op_count() == 2 && instruction.op0_kind() == OpKind::Register).then_some(())?;
    let target = number(instruction.op0_register())?;
    let constant = || instruction.try_immediate(1).ok().map(|value| value as i64);
    let value = match (instruction.mnemonic(), instruction.op1_kind()) {
        (Mnemonic::Mov, OpKind::Register) => Assigned::Sum(number(instruction.op1_register())?, 0),
        (Mnemonic::Mov, OpKind::Memory) => Assigned::Load(*operands.first()?),
        (Mnemonic::Lea, _) if instruction.memory_index() == Register::None => {
            let displacement = instruction.memory_displacement64() as i64;
            Assigned::Sum(number(instruction.memory_base())?, displacement)
        }
        (Mnemonic::Add, _) => Assigned::Sum(target, constant()?),
        (Mnemonic::Sub, _) => Assigned::Sum(target, constant()?.wrapping_neg()),
        _ => return None,
    };
    Some((target, value))
}
