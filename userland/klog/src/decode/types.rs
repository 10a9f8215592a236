//! C's types: their names, their sizes, and how their values are written.

use gimli::AttributeValue;

use super::die::{Die, MAX_CHAIN};

/// Smaller numbers read the same, or well enough, in decimal alone.
const ALSO_IN_HEX_FROM: u128 = 256;

pub(super) fn name(declared: Option<&Die<'_>>) -> String {
    let chain: Vec<Die<'_>> = std::iter::successors(declared.cloned(), |die| {
        (die.name().is_none() && die.tag != gimli::DW_TAG_enumeration_type)
            .then(|| die.declared_type())?
    })
    .take(MAX_CHAIN)
    .collect();
    chain.iter().rev().fold("void".to_owned(), |inner, die| {
        let tagged = |keyword| format!("{keyword} {}", die.name().as_deref().unwrap_or("{...}"));
        let qualified = |word| {
            if inner.ends_with('*') { format!("{inner}{word}") } else { format!("{word} {inner}") }
        };
        match die.tag {
            gimli::DW_TAG_structure_type => tagged("struct"),
            gimli::DW_TAG_union_type => tagged("union"),
            gimli::DW_TAG_enumeration_type => tagged("enum"),
            gimli::DW_TAG_const_type => qualified("const"),
            gimli::DW_TAG_volatile_type => qualified("volatile"),
            gimli::DW_TAG_array_type => format!("{inner}[]"),
            gimli::DW_TAG_subroutine_type => format!("{inner} (...)"),
            gimli::DW_TAG_pointer_type if die.name().is_none() => {
                match inner.strip_suffix(" (...)") {
                    Some(result) => format!("{result} (*)(...)"),
                    None if inner.ends_with('*') => format!("{inner}*"),
                    None => format!("{inner} *"),
                }
            }
            _ => die.name().unwrap_or(inner.clone()),
        }
    })
}

/// The type under its typedefs and qualifiers.
pub(super) fn plain<'a>(declared: &Die<'a>) -> Option<Die<'a>> {
    let wrappers = [
        gimli::DW_TAG_typedef,
        gimli::DW_TAG_const_type,
        gimli::DW_TAG_volatile_type,
        gimli::DW_TAG_restrict_type,
        gimli::DW_TAG_atomic_type,
    ];
    let mut chain =
        std::iter::successors(Some(declared.clone()), Die::declared_type).take(MAX_CHAIN);
    chain.find(|die| !wrappers.contains(&die.tag))
}

/// What a pointer points to, which is `None` for `void`.
pub(super) fn pointee<'a>(declared: &Die<'a>) -> Option<Option<Die<'a>>> {
    let pointer = plain(declared).filter(|die| die.tag == gimli::DW_TAG_pointer_type)?;
    Some(pointer.declared_type().filter(|pointee| plain(pointee).is_some()))
}

pub(super) fn is_scalar(declared: &Die<'_>) -> bool {
    let tags =
        [gimli::DW_TAG_base_type, gimli::DW_TAG_pointer_type, gimli::DW_TAG_enumeration_type];
    plain(declared).is_some_and(|die| tags.contains(&die.tag))
}

/// The lengths of an array, outermost first.
pub(super) fn dimensions(array: &Die<'_>) -> Vec<Option<u64>> {
    let length = |range: &Die<'_>| {
        range
            .number(gimli::DW_AT_count)
            .or_else(|| range.number(gimli::DW_AT_upper_bound)?.checked_add(1))
    };
    array.children().iter().map(length).collect()
}

/// In bytes.
pub(super) fn size(declared: &Die<'_>) -> Option<u64> {
    let (mut plain, mut count) = (plain(declared)?, 1_u64);
    for _ in 0..MAX_CHAIN {
        if plain.tag != gimli::DW_TAG_array_type {
            break;
        }
        count = dimensions(&plain)
            .into_iter()
            .try_fold(count, |count, length| count.checked_mul(length?))?;
        plain = self::plain(&plain.declared_type()?)?;
    }
    let pointer = (plain.tag == gimli::DW_TAG_pointer_type)
        .then(|| plain.unit.encoding().address_size.into());
    plain.number(gimli::DW_AT_byte_size).or(pointer)?.checked_mul(count)
}

/// `value` has no bits above `bits`, which is from 8 to 128.
pub(super) fn format(declared: &Die<'_>, value: u128, bits: u64) -> String {
    let Some(plain) = plain(declared) else { return format!("{value:#x}") };
    let signed = (value << (128 - bits)) as i128 >> (128 - bits);
    let decimal = || {
        if value < ALSO_IN_HEX_FROM { value.to_string() } else { format!("{value} ({value:#x})") }
    };
    if plain.tag == gimli::DW_TAG_enumeration_type {
        let has_value = |member: &Die<'_>| match member.attribute(gimli::DW_AT_const_value) {
            Some(AttributeValue::Sdata(number)) => i128::from(number) == signed,
            number => number.and_then(|number| number.udata_value()).map(u128::from) == Some(value),
        };
        return plain
            .children()
            .into_iter()
            .find(has_value)
            .and_then(|member| member.name())
            .unwrap_or_else(decimal);
    }
    let Some(AttributeValue::Encoding(encoding)) = plain.attribute(gimli::DW_AT_encoding) else {
        return format!("{value:#x}");
    };
    match encoding {
        gimli::DW_ATE_boolean if value <= 1 => (value == 1).to_string(),
        gimli::DW_ATE_signed | gimli::DW_ATE_signed_char if signed < 0 => signed.to_string(),
        gimli::DW_ATE_float => format!("bits {value:#x}"),
        _ => decimal(),
    }
}
