//! DWARF call frame information, from `.eh_frame` and `.debug_frame`.

use crate::{
    End, Image, Section,
    augmentation::without_flags,
    cursor::bit,
    general::{General, Recovery},
    rule::{Offsets, ReturnAddress, Rule},
};
use gimli::{
    BaseAddresses, CallFrameInstruction, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr,
    EndianSlice, FrameDescriptionEntry, LittleEndian, Register, RegisterRule, UnwindContext,
    UnwindExpression, UnwindSection, Vendor,
};
use sample_arch::Isa;
use std::{
    cell::{OnceCell, RefCell},
    ops::Range,
};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a> = FrameDescriptionEntry<Bytes<'a>>;
/// The start of each function and the offset of its entry, by address.
type Index = OnceCell<Vec<(u64, usize)>>;

thread_local! {
    /// gimli's room to work in, which is too large to make for each address.
    static CONTEXT: RefCell<UnwindContext<usize>> = RefCell::default();
}

/// The indexes of one image's tables, each made on first use.
#[derive(Default)]
pub(crate) struct Tables {
    eh_frame: Index,
    debug_frame: Index,
    /// What gimli reads in place of `.eh_frame`, if it cannot read that.
    rewritten: OnceCell<Option<Vec<u8>>>,
}

/// A rule, and the code that its entry covers.
pub(crate) type CoveringRule = (Rule, Range<u64>);

impl Tables {
    pub fn find(&self, image: &dyn Image, isa: &Isa, address: u64) -> Option<CoveringRule> {
        self.in_eh_frame(image, isa, address).or_else(|| self.in_debug_frame(image, isa, address))
    }

    fn in_eh_frame(&self, image: &dyn Image, isa: &Isa, address: u64) -> Option<CoveringRule> {
        let section = image.section(".eh_frame")?;
        let rewritten = self.rewritten.get_or_init(|| without_flags(section.bytes));
        let mut table = EhFrame::new(rewritten.as_deref().unwrap_or(section.bytes), LittleEndian);
        table.set_address_size(isa.width.bytes() as u8);
        // This admits the operation that marks a signed return address, and changes nothing else.
        table.set_vendor(Vendor::AArch64);
        let bases = BaseAddresses::default().set_eh_frame(section.address);
        let header = image.section(".eh_frame_hdr");
        let offset = header
            .and_then(|header| search_header(header, isa, address)?.checked_sub(section.address))
            .and_then(|offset| usize::try_from(offset).ok())
            .or_else(|| search_index(&self.eh_frame, &table, &bases, address))?;
        CONTEXT.with_borrow_mut(|context| rule_at(&table, &bases, offset, (isa, address), context))
    }

    fn in_debug_frame(&self, image: &dyn Image, isa: &Isa, address: u64) -> Option<CoveringRule> {
        let mut table = DebugFrame::new(image.section(".debug_frame")?.bytes, LittleEndian);
        table.set_address_size(isa.width.bytes() as u8);
        table.set_vendor(Vendor::AArch64);
        let bases = BaseAddresses::default();
        let offset = search_index(&self.debug_frame, &table, &bases, address)?;
        CONTEXT.with_borrow_mut(|context| rule_at(&table, &bases, offset, (isa, address), context))
    }
}

/// The address of the entry that the linker's own index gives.
fn search_header(header: Section<'_>, isa: &Isa, address: u64) -> Option<u64> {
    if let Some(rows) = usual_rows(header.bytes) {
        let at = |offset: &[u8; 4]| {
            header.address.wrapping_add_signed(i32::from_le_bytes(*offset).into())
        };
        let [_, entry] = rows[..rows.partition_point(|[start, _]| at(start) <= address)].last()?;
        return Some(at(entry));
    }
    // Linkers write a 32-bit count of rows. A wider one can overflow in gimli's search.
    if header.bytes.get(2) != Some(&gimli::DW_EH_PE_udata4.0) {
        return None;
    }
    let bases = BaseAddresses::default().set_eh_frame_hdr(header.address);
    let parsed = EhFrameHdr::new(header.bytes, LittleEndian);
    let parsed = parsed.parse(&bases, isa.width.bytes() as u8).ok()?;
    parsed.table()?.lookup(address, &bases).ok()?.direct().ok()
}

/// The rows of a header in the form that linkers write, which can be searched without parsing.
fn usual_rows(header: &[u8]) -> Option<&[[[u8; 4]; 2]]> {
    /// Version 1, a 32-bit pointer, a 32-bit count, and rows of signed 32-bit offsets from here.
    const FORM: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
    let &[FORM, _pointer, count, ref rows @ ..] = header.as_chunks().0 else { return None };
    rows.as_chunks().0.get(..u32::from_le_bytes(count) as usize)
}

fn search_index<'a, S: UnwindSection<Bytes<'a>>>(
    index: &Index,
    table: &S,
    bases: &BaseAddresses,
    address: u64,
) -> Option<usize> {
    let index = index.get_or_init(|| {
        let (mut entries, mut index) = (table.entries(bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            // Linkers leave the entries of discarded functions at address 0.
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(S::cie_from_offset)
                && entry.initial_address() != 0
                && entry.len() != 0
            {
                index.push((entry.initial_address(), entry.offset()));
            }
        }
        index.sort_unstable();
        index
    });
    Some(index[..index.partition_point(|&(start, _)| start <= address)].last()?.1)
}

fn rule_at<'a, S: UnwindSection<Bytes<'a>>>(
    table: &S,
    bases: &BaseAddresses,
    offset: usize,
    (isa, address): (&Isa, u64),
    context: &mut UnwindContext<usize>,
) -> Option<CoveringRule> {
    let entry = table.fde_from_offset(bases, offset.into(), S::cie_from_offset).ok()?;
    if !entry.contains(address) {
        return None;
    }
    let covered = entry.initial_address()..entry.end_address();
    let row = entry.unwind_info_for_address(table, bases, context, address).ok()?;
    let expression = |expression: &UnwindExpression<usize>| {
        Some(Box::<[u8]>::from(expression.get(table).ok()?.0.slice()))
    };
    let recovery = |register: Register, rule: &RegisterRule<usize>| {
        Some(match rule {
            RegisterRule::Undefined | RegisterRule::SameValue => Recovery::Register(register.0, 0),
            RegisterRule::Register(other) => Recovery::Register(other.0, 0),
            &RegisterRule::Offset(offset) => Recovery::Slot(offset),
            &RegisterRule::ValOffset(offset) => Recovery::FromTop(offset),
            RegisterRule::Expression(code) => Recovery::SlotAt(expression(code)?),
            RegisterRule::ValExpression(code) => Recovery::Value(expression(code)?),
            _ => return None,
        })
    };

    let column = entry.cie().return_address_register();
    let return_rule = row.register(column);
    if return_rule == RegisterRule::Undefined && declares_root(table, bases, &entry, address) {
        return Some((Rule::End(End::Root), covered));
    }
    let general_registers = row.registers().filter(|(register, _)| bit(register.0) != 0);
    let general = General {
        top: match row.cfa() {
            &CfaRule::RegisterAndOffset { register, offset } => {
                Recovery::Register(register.0, offset)
            }
            CfaRule::Expression(code) => Recovery::Value(expression(code)?),
        },
        return_address: recovery(column, &return_rule)?,
        registers: general_registers
            .filter(|(register, _)| *register != column)
            .map(|(register, rule)| Some((register.0, recovery(*register, rule)?)))
            .collect::<Option<_>>()?,
        is_signal_frame: entry.is_signal_trampoline(),
        encoding: entry.cie().encoding(),
    };
    let rule =
        as_offsets(&general, isa).map_or_else(|| Rule::General(general.into()), Rule::Offsets);
    Some((rule, covered))
}

/// Whether the return address is declared undefined. A row cannot tell that from one that is
/// never mentioned, as in a leaf that leaves it in the link register.
fn declares_root<'a, S: UnwindSection<Bytes<'a>>>(
    table: &S,
    bases: &BaseAddresses,
    entry: &Entry<'a>,
    address: u64,
) -> bool {
    let (cie, mut at, mut undefined) = (entry.cie(), entry.initial_address(), false);
    let column = cie.return_address_register();
    for mut instructions in [cie.instructions(table, bases), entry.instructions(table, bases)] {
        while at <= address
            && let Ok(Some(instruction)) = instructions.next()
        {
            match instruction {
                CallFrameInstruction::AdvanceLoc { delta } => {
                    at =
                        at.saturating_add(cie.code_alignment_factor().saturating_mul(delta.into()));
                }
                CallFrameInstruction::SetLoc { address } => at = address,
                CallFrameInstruction::Undefined { register } if register == column => {
                    undefined = true;
                }
                CallFrameInstruction::Restore { register } if register == column => {
                    undefined = false;
                }
                CallFrameInstruction::RestoreState => undefined = false,
                _ => {}
            }
        }
    }
    undefined
}

/// The same rule in its quick form, if it has one.
fn as_offsets(general: &General, isa: &Isa) -> Option<Offsets> {
    let Recovery::Register(base, top) = general.top else { return None };
    let return_address = match general.return_address {
        Recovery::Slot(slot) => ReturnAddress::At(slot.try_into().ok()?),
        Recovery::Register(register, 0) => ReturnAddress::In(register),
        _ => return None,
    };
    let mut saved = Vec::new();
    for &(register, ref recovery) in &general.registers {
        match *recovery {
            Recovery::Register(same, 0) if same == register => {}
            Recovery::FromTop(0) if register == isa.sp => {}
            Recovery::Slot(slot) if register != isa.sp => {
                saved.push((register, slot.try_into().ok()?));
            }
            _ => return None,
        }
    }
    let saved = saved.into();
    let offsets = Offsets { base, top, return_address, saved, ..Offsets::bare(isa, 0) };
    (!general.is_signal_frame).then_some(offsets)
}
