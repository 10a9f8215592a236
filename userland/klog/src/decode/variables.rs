//! The arguments and locals of an interrupted frame, as far as its registers hold them.

use gimli::{
    AttributeValue, Dwarf, Endianity, EvaluationResult, Expression, Location, Piece, Value,
};
use sample_symbols::Reader;

use super::binary::CompiledFunction;
use super::die::{Die, MAX_CHAIN};
use super::site::CodeSite;
use super::types;
use crate::arch::Arch;
use crate::trace::{Register, Variable};

/// A real expression has a few dozen steps at most.
const MAX_STEPS: u32 = 1000;
/// Two values that no sum of a register and a constant confuses with anything else.
const TRIALS: [u64; 2] = [0x1234_5678_9abc_def1, 0xfedc_0123_4567_8906];

/// What is known of the CPU at the pc.
struct CpuState<'a> {
    /// By DWARF's numbers.
    registers: &'a [(u16, u64)],
    pc: u64,
    big_endian: bool,
    /// The function's, if the registers give it.
    frame_base: Option<u64>,
}

/// A variable that is in scope.
pub(super) struct Visible<'a> {
    pub die: Die<'a>,
    /// The function that declares it.
    pub function: String,
    pub inline_depth: usize,
}

/// A variable whose value, or whose address, is a register plus `offset`.
pub(super) struct Derived<'a> {
    pub variable: Visible<'a>,
    pub offset: i64,
    pub is_in_memory: bool,
}

/// Innermost function first, and within one, in the order of the source.
pub(super) fn of(site: &CodeSite, arch: Arch, registers: &[Register]) -> Option<Vec<Variable>> {
    let (function, dwarf) = (site.function()?, site.binary.image.dwarf()?);
    let big_endian = site.binary.image.endian().is_big_endian();
    let numbered =
        registers.iter().filter_map(|it| Some((arch.dwarf_register(&it.name)?, it.value)));
    let registers = &Vec::from_iter(numbered);
    let state = CpuState { registers, pc: site.lookup(), big_endian, frame_base: None };
    let describe = |Visible { die, function, inline_depth }| {
        let declared_type = die.declared_type();
        Some(Variable {
            function,
            name: die.name()?,
            type_name: Some(types::name(declared_type.as_ref())),
            argument: die.tag == gimli::DW_TAG_formal_parameter,
            value: declared_type.and_then(|declared| state.value(&die, &declared)),
            inline_depth,
        })
    };
    let scope = Die::root(&dwarf, function.unit)?.at(function.entry)?;
    Some(visible(scope, state.pc).into_iter().filter_map(describe).collect())
}

/// The variables that follow from `register` alone, on a little-endian CPU.
pub(super) fn derived_from<'a>(
    dwarf: &'a Dwarf<Reader<'a>>,
    function: &CompiledFunction,
    pc: u64,
    register: u16,
) -> Vec<Derived<'a>> {
    let Some(scope) = Die::root(dwarf, function.unit).and_then(|root| root.at(function.entry))
    else {
        return Vec::new();
    };
    let derive = |variable: Visible<'a>| {
        let [first, second] = TRIALS.map(|trial| {
            let registers = &[(register, trial)];
            let mut state = CpuState { registers, pc, big_endian: false, frame_base: None };
            state.frame_base = state.word(&scope, gimli::DW_AT_frame_base).map(|(base, _)| base);
            let (word, is_in_memory) = state.word(&variable.die, gimli::DW_AT_location)?;
            Some((word.wrapping_sub(trial) as i64, is_in_memory))
        });
        let (offset, is_in_memory) = first.filter(|_| first == second)?;
        Some(Derived { variable, offset, is_in_memory })
    };
    visible(scope.clone(), pc).into_iter().filter_map(derive).collect()
}

fn visible(mut scope: Die<'_>, pc: u64) -> Vec<Visible<'_>> {
    let (mut function, mut inline_depth) = (scope.name().unwrap_or_default(), 0);
    let mut found = Vec::new();
    for _ in 0..MAX_CHAIN {
        let children = scope.children();
        let mut declared: Vec<_> = children.iter().filter(|child| is_variable(child)).collect();
        // Compilers reorder the variables of an inlined copy.
        declared.sort_by_key(|die| die.origins().last().map(|origin| origin.offset));
        let declared = declared.into_iter().cloned();
        found.extend(declared.map(|die| Visible { die, function: function.clone(), inline_depth }));
        let is_scope = |die: &Die<'_>| {
            matches!(die.tag, gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine)
        };
        let Some(inner) = children.into_iter().find(|die| is_scope(die) && die.holds(pc)) else {
            break;
        };
        if inner.tag == gimli::DW_TAG_inlined_subroutine {
            (function, inline_depth) = (inner.name().unwrap_or_default(), inline_depth + 1);
        }
        scope = inner;
    }
    found.sort_by_key(|variable| std::cmp::Reverse(variable.inline_depth));
    found
}

/// Leaves out what only stands in a function: externs, statics and the compiler's own.
fn is_variable(die: &Die<'_>) -> bool {
    let is_static = |die: &Die<'_>| {
        let Some(AttributeValue::Exprloc(location)) = die.attribute(gimli::DW_AT_location) else {
            return false;
        };
        let is_address = [gimli::DW_OP_addr.0, gimli::DW_OP_addrx.0]
            .map(Some)
            .contains(&location.0.first().copied());
        is_address && location.0.last() != Some(&gimli::DW_OP_stack_value.0)
    };
    matches!(die.tag, gimli::DW_TAG_formal_parameter | gimli::DW_TAG_variable)
        && !die.origins().any(|die| {
            is_static(&die) || die.has_any(&[gimli::DW_AT_declaration, gimli::DW_AT_artificial])
        })
}

impl CpuState<'_> {
    /// The word that a location holds, or with `true`, the address at which it is.
    fn word(&self, die: &Die<'_>, location: gimli::DwAt) -> Option<(u64, bool)> {
        let pieces = self.evaluate(die, self.expression(die, die.attribute(location)?)?)?;
        match pieces[..] {
            [Piece { location: Location::Address { address }, size_in_bits: None, .. }] => {
                Some((address, true))
            }
            _ => Some((self.join(&pieces, 64, die)? as u64, false)),
        }
    }

    fn value(&self, variable: &Die<'_>, declared: &Die<'_>) -> Option<String> {
        let bits = types::size(declared).filter(|size| (1..=16).contains(size))? * 8;
        let value = match variable.attribute(gimli::DW_AT_location) {
            Some(location) => self.join(
                &self.evaluate(variable, self.expression(variable, location)?)?,
                bits,
                variable,
            )?,
            None => variable
                .origins()
                .find_map(|die| self.constant(die.attribute(gimli::DW_AT_const_value)?))?,
        };
        Some(types::format(declared, value & (u128::MAX >> (128 - bits)), bits))
    }

    fn constant(&self, value: AttributeValue<Reader<'_>>) -> Option<u128> {
        match value {
            AttributeValue::Sdata(signed) => Some(i128::from(signed) as u128),
            AttributeValue::Block(bytes) => self.number(&bytes),
            _ => value.udata_value().map(u128::from),
        }
    }

    fn number(&self, bytes: &[u8]) -> Option<u128> {
        let shift_in = |value: u128, byte: &u8| value << 8 | u128::from(*byte);
        (bytes.len() <= 16).then(|| {
            if self.big_endian {
                bytes.iter().fold(0, shift_in)
            } else {
                bytes.iter().rfold(0, shift_in)
            }
        })
    }

    fn expression<'a>(
        &self,
        variable: &Die<'a>,
        location: AttributeValue<Reader<'a>>,
    ) -> Option<Expression<Reader<'a>>> {
        location.exprloc_value().or_else(|| {
            let mut list = variable.dwarf.attr_locations(&variable.unit, location).ok()??;
            let mut entries = std::iter::from_fn(|| list.next().ok()?);
            Some(
                entries.find(|entry| (entry.range.begin..entry.range.end).contains(&self.pc))?.data,
            )
        })
    }

    fn register(&self, number: gimli::Register) -> Option<u64> {
        self.registers.iter().find(|(known, _)| *known == number.0).map(|&(_, value)| value)
    }

    /// Gives up on whatever needs memory, a caller's state or the kernel's load address.
    fn evaluate<'a>(
        &self,
        variable: &Die<'a>,
        expression: Expression<Reader<'a>>,
    ) -> Option<Vec<Piece<Reader<'a>>>> {
        let value_type = |offset: gimli::UnitOffset| match offset.0 {
            0 => Some(gimli::ValueType::Generic),
            _ => gimli::ValueType::from_entry(&variable.unit.entry(offset).ok()?).ok()?,
        };
        let mut evaluation = expression.evaluation(variable.unit.encoding());
        evaluation.set_max_iterations(MAX_STEPS);
        let mut step = evaluation.evaluate();
        loop {
            step = match step.ok()? {
                EvaluationResult::Complete => return Some(evaluation.result()),
                EvaluationResult::RequiresRegister { register, base_type } => {
                    let value =
                        Value::from_u64(value_type(base_type)?, self.register(register)?).ok()?;
                    evaluation.resume_with_register(value)
                }
                EvaluationResult::RequiresFrameBase => {
                    evaluation.resume_with_frame_base(self.frame_base?)
                }
                EvaluationResult::RequiresBaseType(offset) => {
                    evaluation.resume_with_base_type(value_type(offset)?)
                }
                _ => return None,
            };
        }
    }

    /// The pieces as one value of `bits`, if all of it is known.
    fn join(&self, pieces: &[Piece<Reader<'_>>], bits: u64, variable: &Die<'_>) -> Option<u128> {
        let word_bits = u64::from(variable.unit.encoding().address_size.min(8)) * 8;
        let (mut whole, mut filled) = (0_u128, 0_u64);
        for piece in pieces {
            let (value, known_bits) = match piece.location {
                Location::Register { register } => {
                    (u128::from(self.register(register)?), word_bits)
                }
                Location::Value { value: Value::Generic(value) } => (u128::from(value), word_bits),
                Location::Value { value } => (u128::from(value.to_u64(u64::MAX).ok()?), 64),
                Location::Bytes { value } => (self.number(&value)?, value.len() as u64 * 8),
                _ => return None,
            };
            let (size, skipped) =
                (piece.size_in_bits.unwrap_or(bits), piece.bit_offset.unwrap_or(0));
            if size == 0 || size.checked_add(skipped)? > known_bits || filled + size > bits {
                return None;
            }
            let part = (value >> skipped) & (u128::MAX >> (128 - size));
            whole |= part << if self.big_endian { bits - filled - size } else { filled };
            filled += size;
        }
        (filled == bits).then_some(whole)
    }
}
