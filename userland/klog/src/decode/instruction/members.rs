//! Finds the member of a C type that an access touches.

use gimli::UnitOffset;

use crate::decode::die::Die;
use crate::decode::types;

/// How many types one search may look at. Damaged ones can contain themselves.
const MAX_WORK: u32 = 1000;

/// `size` bytes, `offset` bytes into an object, plus what an index adds.
#[derive(Clone, Copy)]
pub(super) struct Touch {
    pub offset: u64,
    pub size: u64,
    pub index: Option<Subscript>,
}

#[derive(Clone, Copy)]
pub(super) struct Subscript {
    pub scale: u64,
    /// The index times the scale, if the log has it.
    pub bytes: Option<i64>,
}

pub(super) struct Member<'a> {
    /// Such as `.queue[2].length`. It is empty for the whole object.
    pub path: String,
    pub declared: Die<'a>,
    /// The innermost named member.
    pub leaf: Option<UnitOffset>,
}

impl Subscript {
    /// The text between the brackets, if it counts elements of this size on from `first`.
    pub fn text(self, stride: u64, first: i64) -> Option<String> {
        let (Some(bytes), Ok(stride @ 1..)) = (self.bytes, i64::try_from(stride)) else {
            return (self.scale == stride).then(|| "...".to_owned());
        };
        (bytes % stride == 0).then(|| first.wrapping_add(bytes / stride).to_string())
    }
}

/// `None` unless exactly one member fits.
pub(super) fn find<'a>(declared: &Die<'a>, touch: Touch) -> Option<Member<'a>> {
    within(declared, touch, &mut { MAX_WORK })
}

fn within<'a>(declared: &Die<'a>, touch: Touch, work: &mut u32) -> Option<Member<'a>> {
    *work = work.checked_sub(1)?;
    let plain = types::plain(declared)?;
    let size = types::size(&plain);
    let is_inside = touch.index.is_none() && size >= Some(touch.offset.checked_add(touch.size)?);
    let whole = || Member { path: String::new(), declared: declared.clone(), leaf: None };
    match plain.tag {
        gimli::DW_TAG_array_type => element(&plain, touch, work),
        gimli::DW_TAG_structure_type => in_members(&plain, touch, work)
            .or_else(|| (is_inside && size == Some(touch.size)).then(whole)),
        gimli::DW_TAG_union_type => {
            in_members(&plain, touch, work).or_else(|| is_inside.then(whole))
        }
        // Compilers test a flag by reading only its byte.
        _ => is_inside.then(whole),
    }
}

fn in_members<'a>(outer: &Die<'a>, touch: Touch, work: &mut u32) -> Option<Member<'a>> {
    let members =
        Vec::from_iter(outer.children().into_iter().filter(|die| die.tag == gimli::DW_TAG_member));
    let mut fits = Vec::new();
    for (position, member) in members.iter().enumerate() {
        let declared = member.declared_type()?;
        let inner = if let Some(bits) = member.number(gimli::DW_AT_bit_size) {
            let first = first_bit(member, bits)?;
            let end = touch.offset.saturating_add(touch.size);
            if first / 8 >= end || first.saturating_add(bits).div_ceil(8) <= touch.offset {
                continue;
            }
            touch.index.is_none().then_some(Member { path: String::new(), declared, leaf: None })?
        } else {
            let start = match outer.tag {
                gimli::DW_TAG_union_type => 0,
                _ => member.number(gimli::DW_AT_data_member_location)?,
            };
            let size = types::size(&declared).unwrap_or(0);
            let is_flexible = size == 0 && position + 1 == members.len();
            let offset = touch.offset.checked_sub(start).filter(|&it| it < size || is_flexible);
            let Some(offset) = offset else { continue };
            match within(&declared, Touch { offset, ..touch }, work) {
                Some(inner) => inner,
                // What an unnamed member leaves open stays open.
                None if member.name().is_none() => return None,
                None => continue,
            }
        };
        fits.push(match member.name() {
            Some(name) => Member {
                path: format!(".{name}{}", inner.path),
                leaf: inner.leaf.or(Some(member.offset)),
                ..inner
            },
            None => Some(inner).filter(|inner| !inner.path.is_empty())?,
        });
    }
    // Linux's `struct_group` has each member twice, with and without the name of the group.
    fits.sort_by_key(|member| member.path.len());
    let shortest = &fits.first()?.path;
    fits.iter().all(|other| other.path.ends_with(shortest)).then_some(())?;
    Some(fits.swap_remove(0))
}

/// Of a little-endian bit field, in its structure.
fn first_bit(member: &Die<'_>, bits: u64) -> Option<u64> {
    member.number(gimli::DW_AT_data_bit_offset).or_else(|| {
        // The older form counts from the highest bit of a word.
        let word = member.number(gimli::DW_AT_data_member_location).unwrap_or(0);
        let end = word.checked_add(member.number(gimli::DW_AT_byte_size)?)?.checked_mul(8)?;
        end.checked_sub(member.number(gimli::DW_AT_bit_offset)?)?.checked_sub(bits)
    })
}

fn element<'a>(array: &Die<'a>, mut touch: Touch, work: &mut u32) -> Option<Member<'a>> {
    let (declared, lengths) = (array.declared_type()?, types::dimensions(array));
    let mut path = String::new();
    for dimension in 1..=lengths.len() {
        let mut inner = lengths[dimension..].iter();
        let stride =
            inner.try_fold(types::size(&declared)?, |size, &length| size.checked_mul(length?))?;
        let first = touch.offset.checked_div(stride)?;
        let counted = touch.index.and_then(|index| index.text(stride, first as i64));
        touch.index = touch.index.filter(|_| counted.is_none());
        touch.offset %= stride;
        path += &format!("[{}]", counted.unwrap_or_else(|| first.to_string()));
    }
    let inner = within(&declared, touch, work)?;
    Some(Member { path: path + &inner.path, ..inner })
}
