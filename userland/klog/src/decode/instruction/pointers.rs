//! Says in C what a memory operand is, from the variables in its registers and the loads before it.

use gimli::Dwarf;
use sample_symbols::Reader;

use super::listing::Listing;
use super::members::{self, Member, Subscript, Touch};
use super::step::{Assigned, Operand};
use crate::decode::binary::{Binary, CompiledFunction};
use crate::decode::die::Die;
use crate::decode::{types, variables};
use crate::diagnosis;

/// How many copies and loads are followed back.
const MAX_LINKS: u32 = 8;

pub(super) struct Search<'a> {
    pub binary: &'a Binary,
    pub dwarf: &'a Dwarf<Reader<'a>>,
    pub function: &'a CompiledFunction,
    pub listing: &'a Listing,
}

/// A pointer that a register is derived from.
#[derive(Clone)]
pub(super) struct Pointer<'a> {
    pub text: String,
    /// The register holds the pointer plus this.
    pub bias: i64,
    /// `text` names the object itself, and the pointer is its address.
    pub is_object: bool,
    pointee: Option<Die<'a>>,
    inline_depth: usize,
    is_in_machinery: bool,
}

pub(super) struct Named<'a> {
    pub pointer: Pointer<'a>,
    /// The expression, and the member that it ends in.
    pub member: Option<(String, Member<'a>)>,
}

impl<'a> Search<'a> {
    /// `index` is what the operand's index adds to its address.
    pub fn name(&self, operand: &Operand, pc: u64, index: Option<i64>) -> Option<Named<'a>> {
        self.name_within(operand, pc, index, MAX_LINKS)
    }

    fn name_within(
        &self,
        operand: &Operand,
        pc: u64,
        index: Option<i64>,
        links: u32,
    ) -> Option<Named<'a>> {
        let index = operand.index.map(|it| Subscript { scale: it.scale, bytes: index });
        let pointers = match operand.base {
            Some(base) => self.pointers(base, pc, operand.displacement, links),
            None => Vec::from_iter(self.global(0, operand.displacement)),
        };
        let fit = |pointer: &Pointer<'a>| {
            let member = pointer.reach(operand.displacement, operand.size, index)?;
            Some((pointer.clone(), member))
        };
        let mut fits = Vec::from_iter(pointers.iter().filter_map(fit));
        // Code can use only the variables of its own function, so the innermost structure decides.
        let typed =
            || fits.iter().filter_map(|(it, (_, member))| Some((it.inline_depth, member.leaf?)));
        if let Some((depth, leaf)) = typed().max() {
            let is_settled = typed().all(|other| other.0 < depth || other.1 == leaf);
            fits.retain(|(_, (_, member))| is_settled && member.leaf == Some(leaf));
        }
        if let Some((pointer, member)) = fits.into_iter().max_by_key(|(pointer, _)| pointer.merit())
        {
            return Some(Named { pointer, member: Some(member) });
        }
        let plain =
            pointers.into_iter().filter(|it| it.bias == 0 && !it.is_object && index.is_none());
        Some(Named { pointer: plain.max_by_key(Pointer::merit)?, member: None })
    }

    /// `displacement` is what will be added to the register.
    fn pointers(&self, register: u16, pc: u64, displacement: i64, links: u32) -> Vec<Pointer<'a>> {
        let held = variables::derived_from(self.dwarf, self.function, pc, register);
        let mut found = Vec::from_iter(held.into_iter().filter_map(|held| {
            let declared = held.variable.die.declared_type()?;
            Some(Pointer {
                text: held.variable.die.name()?,
                bias: held.offset.wrapping_neg(),
                is_object: held.is_in_memory,
                pointee: if held.is_in_memory {
                    Some(declared)
                } else {
                    types::pointee(&declared)?
                },
                inline_depth: held.variable.inline_depth,
                is_in_machinery: diagnosis::is_machinery(&held.variable.function),
            })
        }));
        // A variable of the code at fault says enough. One of a lock or of `memcpy` may not.
        if found.iter().any(|it| !it.is_in_machinery && it.bias == 0 && it.pointee.is_some())
            || links == 0
        {
            return found;
        }
        match self.listing.origin(register, pc) {
            Some((at, Assigned::Sum(other, added))) => {
                let earlier = self.pointers(other, at, displacement.wrapping_add(added), links - 1);
                let moved = |it: Pointer<'a>| Pointer {
                    bias: it.bias.wrapping_add(added),
                    inline_depth: 0,
                    ..it
                };
                found.extend(earlier.into_iter().map(moved));
            }
            Some((at, Assigned::Load(operand))) => {
                let loaded = self.name_within(&operand, at, None, links - 1);
                found.extend(loaded.and_then(|Named { pointer, member }| {
                    let (text, member) = member?;
                    let pointee = types::pointee(&member.declared)?;
                    Some(Pointer {
                        text,
                        bias: 0,
                        is_object: false,
                        pointee,
                        inline_depth: 0,
                        ..pointer
                    })
                }));
            }
            Some((_, Assigned::Address(address))) => {
                found.extend(self.global(address, displacement))
            }
            None => {}
        }
        found
    }

    /// The variable at `base` plus `displacement`. A module's file does not have its address yet.
    fn global(&self, base: u64, displacement: i64) -> Option<Pointer<'a>> {
        let image = Some(&self.binary.image).filter(|image| !image.is_relocatable())?;
        let address = base.wrapping_add_signed(displacement);
        let symbol =
            image.symbols().find(|it| !it.is_code && address.wrapping_sub(it.address) < it.size)?;
        let is_it = |die: &Die<'_>| {
            die.tag == gimli::DW_TAG_variable && die.name().as_ref() == Some(&symbol.name)
        };
        let variable =
            Die::root(self.dwarf, self.function.unit)?.children().into_iter().rfind(is_it)?;
        Some(Pointer {
            bias: base.wrapping_sub(symbol.address) as i64,
            text: symbol.name,
            is_object: true,
            pointee: variable.declared_type(),
            inline_depth: 0,
            is_in_machinery: false,
        })
    }
}

impl<'a> Pointer<'a> {
    fn merit(&self) -> impl Ord + use<> {
        (
            !self.is_in_machinery,
            self.bias == 0,
            self.inline_depth,
            std::cmp::Reverse(self.text.len()),
        )
    }

    /// What lies `displacement` bytes past the register.
    fn reach(
        &self,
        displacement: i64,
        size: u64,
        index: Option<Subscript>,
    ) -> Option<(String, Member<'a>)> {
        let (pointee, offset) = (self.pointee.as_ref()?, self.bias.checked_add(displacement)?);
        let name =
            if self.text.starts_with('*') { format!("({})", self.text) } else { self.text.clone() };
        let (stride, is_scalar) = (types::size(pointee), types::is_scalar(pointee));
        // A pointer to a number that is used at another size has been cast.
        if is_scalar && stride != Some(size) {
            return None;
        }
        let inside =
            |index| members::find(pointee, Touch { offset: offset.try_into().ok()?, size, index });
        if let Some(member) = inside(index) {
            let text = match member.path.strip_prefix('.') {
                _ if self.is_object => format!("{name}{}", member.path),
                Some(path) => format!("{name}->{path}"),
                None if member.path.is_empty() => format!("*{name}"),
                None => format!("(*{name}){}", member.path),
            };
            return Some((text, member));
        }
        // It points into an array. Past a structure, though, lies more often something else.
        let stride = stride.filter(|&stride| stride > 0 && !self.is_object)?;
        let (first, member) = match is_scalar {
            true if offset % size as i64 == 0 => (
                offset / size as i64,
                members::find(pointee, Touch { offset: 0, size, index: None })?,
            ),
            _ => (0, index.and_then(|_| inside(None))?),
        };
        let count = index.map_or(Some(first.to_string()), |index| index.text(stride, first))?;
        Some((format!("{name}[{count}]{}", member.path), member))
    }
}
