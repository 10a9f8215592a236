//! The arguments and locals of an interrupted frame, as far as its registers hold them.

use gimli::{AttributeValue, Endianity, EvaluationResult, Expression, Location, Piece, Value};
use sample_symbols::Reader;

use super::die::{Die, MAX_CHAIN};
use super::site::CodeSite;
use super::types;
use crate::arch::Arch;
use crate::trace::{Register, Variable};

/// A real expression has a few dozen steps at most.
const MAX_STEPS: u32 = 1000;

/// What is known of the machine at the pc.
struct State<'a> {
    arch: Arch,
    registers: &'a [Register],
    pc: u64,
    big_endian: bool,
}

/// Innermost function first, and within one, in the order of the source.
pub(super) fn of(site: &CodeSite, arch: Arch, registers: &[Register]) -> Option<Vec<Variable>> {
    let function = site.function()?;
    let dwarf = site.binary.image.dwarf()?;
    let big_endian = site.binary.image.endian().is_big_endian();
    let state = State { arch, registers, pc: site.lookup(), big_endian };
    let mut scope = Die::root(&dwarf, function.unit)?.at(function.entry)?;
    let (mut owner, mut inline_depth) = (scope.name().unwrap_or_default(), 0);
    let mut found = Vec::new();
    for _ in 0..MAX_CHAIN {
        let children = scope.children();
        let mut declared: Vec<_> = children.iter().filter(|child| is_variable(child)).collect();
        // Compilers reorder the variables of an inlined copy.
        declared.sort_by_key(|die| die.origins().last().map(|origin| origin.offset));
        found.extend(declared.into_iter().filter_map(|die| {
            let declared_type = die.declared_type();
            Some(Variable {
                function: owner.clone(),
                name: die.name()?,
                type_name: Some(types::name(declared_type.as_ref())),
                argument: die.tag == gimli::DW_TAG_formal_parameter,
                value: declared_type.and_then(|declared| state.value(die, &declared)),
                inline_depth,
            })
        }));
        let is_scope = |die: &Die<'_>| {
            matches!(die.tag, gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine)
        };
        let Some(inner) = children.into_iter().find(|die| is_scope(die) && die.holds(state.pc))
        else {
            break;
        };
        if inner.tag == gimli::DW_TAG_inlined_subroutine {
            (owner, inline_depth) = (inner.name().unwrap_or_default(), inline_depth + 1);
        }
        scope = inner;
    }
    found.sort_by_key(|variable| std::cmp::Reverse(variable.inline_depth));
    Some(found)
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

impl State<'_> {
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
        let is_wanted =
            |register: &&Register| self.arch.dwarf_register(&register.name) == Some(number.0);
        self.registers.iter().find(is_wanted).map(|register| register.value)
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
