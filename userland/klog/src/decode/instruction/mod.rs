//! The instruction that faulted, and the variable and member that it reached for.
//!
//! An answer is given only if the operand, with the log's registers, is the address of the fault.

mod amd64;
mod arm64;
mod listing;
mod members;
mod pointers;
mod step;

use listing::{Agreement, Listing};
use pointers::{Named, Search};
use step::{Index, Operand, Step};

use super::site::CodeSite;
use crate::arch::Arch;
use crate::diagnosis;
use crate::trace::{Access, Fault, Frame, Instruction, Trace};

/// amd64's longest.
const MAX_LENGTH: u64 = 15;
/// arm64 ignores the top byte of an address, and may not report it.
const ADDRESS_BITS: u64 = u64::MAX >> 8;

/// The log's `Code:` bytes are not those of the file.
pub(super) struct OtherCode;

/// An operand that can have faulted, with its registers' values as far as they are known.
#[derive(Clone, Copy)]
struct Suspect {
    operand: Operand,
    base: Option<u64>,
    index: Option<u64>,
}

pub(super) fn explain(
    trace: &Trace,
    frame: &Frame,
    site: &CodeSite,
) -> Result<Option<Instruction>, OtherCode> {
    let Some(arch) = site.binary.arch else { return Ok(None) };
    let (listing, pc) = (Listing::of(site, arch), site.logged);
    let agreement = trace.code.as_ref().map(|code| listing.compare(code, pc));
    if agreement == Some(Agreement::OtherBuild) {
        return Err(OtherCode);
    }
    let is_patched = agreement == Some(Agreement::Patched);
    Ok(describe(trace, frame, site, &listing, is_patched).filter(|_| diagnosis::is_trap(trace)))
}

fn describe(
    trace: &Trace,
    frame: &Frame,
    site: &CodeSite,
    listing: &Listing,
    is_patched: bool,
) -> Option<Instruction> {
    let (binary, arch, pc) = (&*site.binary, site.binary.arch?, site.logged);
    (trace.fault.access != Some(Access::Execute)).then_some(())?;
    let stored = listing.at(pc).and_then(|_| binary.image.read(pc, MAX_LENGTH));
    let logged = trace.code.as_ref().map(|code| &code.bytes[code.pc..]);
    let code = logged.or(stored.as_deref())?;
    let step = listing::step(arch, code, pc, false)?;
    let suspects = suspects(&step, arch, frame, &trace.fault);
    // Either the files are of another kernel, or the operand is one that we do not read.
    if suspects.is_empty() && trace.fault.address.is_some() && logged.is_none() {
        return None;
    }
    let mut instruction =
        Instruction { text: listing::text(arch, code, pc)?, ..Instruction::default() };
    let (&[suspect], Some(function), Some(dwarf), false) =
        (&suspects[..], site.function(), binary.image.dwarf(), is_patched)
    else {
        return Some(instruction);
    };
    let search = Search { binary, dwarf: &dwarf, function: &function, listing };
    let name = |Suspect { operand, base, index }| {
        let bytes = operand.index.zip(index).map(|(it, value)| it.bytes(value));
        // An address in the instruction has moved with the kernel.
        operand.base?;
        Some((search.name(&operand, pc, bytes)?, base))
    };
    if let Some((Named { pointer, member }, base)) =
        name(suspect).or_else(|| name(suspect.swapped()?))
    {
        instruction.expression = member.map(|(text, _)| text);
        if !pointer.is_object {
            instruction.pointer_value = base.map(|base| base.wrapping_sub(pointer.bias as u64));
            instruction.pointer = Some(pointer.text);
        }
    }
    Some(instruction)
}

fn suspects(step: &Step, arch: Arch, frame: &Frame, fault: &Fault) -> Vec<Suspect> {
    let value = |number: u16| {
        let found = frame.registers.iter().find(|it| arch.dwarf_register(&it.name) == Some(number));
        found.map(|register| register.value)
    };
    let suspect = |&operand: &Operand| {
        match fault.access {
            Some(Access::Read) if !operand.reads => return None,
            Some(Access::Write) if !operand.writes => return None,
            _ => {}
        }
        let (base, index) =
            (operand.base.and_then(value), operand.index.and_then(|it| value(it.register)));
        let added = operand.index.map_or(Some(0), |it| Some(it.bytes(index?)));
        let added = added.map(|bytes| bytes.wrapping_add(operand.displacement) as u64);
        let address =
            operand.base.map_or(Some(0), |_| base).zip(added).map(|(a, b)| a.wrapping_add(b));
        let base = match (address, fault.address) {
            (Some(start), Some(address)) => (address.wrapping_sub(start) & ADDRESS_BITS
                < operand.size.max(1))
            .then_some(base)?,
            // amd64 names no address if that is not canonical.
            (Some(start), None) => (start as i64 >> 47 != start as i64 >> 63).then_some(base)?,
            // Older FreeBSD logs have no registers.
            (None, Some(address)) => base.or(added.map(|added| address.wrapping_sub(added))),
            (None, None) => None,
        };
        Some(Suspect { operand, base, index })
    };
    step.operands.iter().filter_map(suspect).collect()
}

impl Suspect {
    /// Of two registers that are simply added, either can be the pointer.
    fn swapped(self) -> Option<Self> {
        let index = self.operand.index.filter(|it| it.scale == 1 && it.half_is_signed.is_none())?;
        let (base, index) =
            (Some(index.register), Some(Index { register: self.operand.base?, ..index }));
        Some(Self {
            operand: Operand { base, index, ..self.operand },
            base: self.index,
            index: self.base,
        })
    }
}
