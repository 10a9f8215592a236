//! A kernel or a module, and what its DWARF says of each function's calls.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use gimli::{AttributeValue, DebugInfoOffset, UnitOffset};
use sample_symbols::{Image, Symbol};

use super::die::Die;
use crate::arch::Arch;

/// Direct calls to these go on through a pointer: retpolines, static calls, and their kin.
const INDIRECT_THUNKS: [&str; 6] = [
    "__x86_indirect_",
    "__llvm_retpoline_",
    "__llvm_external_retpoline_",
    "__SCT__",
    "__s390_indirect_jump",
    "__llvm_slsblr_thunk_",
];

/// What a call site calls.
#[derive(Clone, Debug)]
pub(super) enum Callee {
    Indirect,
    Named {
        name: String,
        /// An address in it, for a static function that has exactly one body.
        body: Option<u64>,
    },
}

/// A compiled function. Assembly has none.
pub(super) struct CompiledFunction {
    pub name: Option<String>,
    pub unit: DebugInfoOffset,
    pub entry: UnitOffset,
    pub ranges: Vec<Range<u64>>,
    /// By return address.
    pub calls: HashMap<u64, Callee>,
    /// `None` if the compiler does not say that it lists them all.
    pub tail_calls: Option<Vec<Callee>>,
}

/// The code of each function in a unit.
type UnitIndex = Vec<(Range<u64>, UnitOffset)>;

pub(super) struct Binary {
    pub image: Image,
    pub arch: Option<Arch>,
    /// `None` for the kernel.
    pub module: Option<String>,
    units: RefCell<HashMap<DebugInfoOffset, UnitIndex>>,
    functions: RefCell<HashMap<(DebugInfoOffset, UnitOffset), Rc<CompiledFunction>>>,
}

impl Binary {
    pub fn new(image: Image, module: Option<String>) -> Rc<Self> {
        let arch = Arch::of_elf(image.machine());
        Rc::new(Self {
            image,
            arch,
            module,
            units: RefCell::default(),
            functions: RefCell::default(),
        })
    }

    /// Old 64-bit PowerPC kernels put a dot before the name of a function's code.
    pub fn symbols_named(&self, name: &str) -> Vec<Symbol> {
        let found = self.image.symbols_named(name);
        match name.strip_prefix('.') {
            Some(plain) if found.is_empty() => self.image.symbols_named(plain),
            _ => found,
        }
    }

    /// The function that a call to `entry` runs. GCC leaves the patchable instructions at its
    /// start out of DWARF.
    pub fn function_entered_at(&self, entry: u64) -> Option<Rc<CompiledFunction>> {
        self.function_at(entry).or_else(|| {
            let symbol = self.image.symbol_at(entry)?;
            self.function_at(symbol.address + symbol.size.checked_sub(1)?)
        })
    }

    pub fn function_at(&self, address: u64) -> Option<Rc<CompiledFunction>> {
        let unit = self.image.unit_at(address)?;
        let dwarf = self.image.dwarf()?;
        let mut units = self.units.borrow_mut();
        let index = units
            .entry(unit)
            .or_insert_with(|| Die::root(&dwarf, unit).map(index).unwrap_or_default());
        let &(_, entry) = index.iter().find(|(range, _)| range.contains(&address))?;
        let mut functions = self.functions.borrow_mut();
        if let Some(known) = functions.get(&(unit, entry)) {
            return Some(known.clone());
        }
        let function = Rc::new(CompiledFunction::read(&Die::root(&dwarf, unit)?.at(entry)?, unit));
        functions.insert((unit, entry), function.clone());
        Some(function)
    }
}

fn index(root: Die<'_>) -> UnitIndex {
    let language = root.attribute(gimli::DW_AT_language);
    if language == Some(AttributeValue::Language(gimli::DW_LANG_Mips_Assembler)) {
        return Vec::new();
    }
    let has_code = |abbreviation: &gimli::Abbreviation| {
        let mut names = abbreviation.attributes().iter().map(|attribute| attribute.name());
        abbreviation.tag() == gimli::DW_TAG_subprogram
            && names.any(|name| name == gimli::DW_AT_low_pc || name == gimli::DW_AT_ranges)
    };
    let pieces = |die: Die<'_>| {
        die.ranges().into_iter().map(move |range| (range, die.offset)).collect::<Vec<_>>()
    };
    root.descendants(has_code).into_iter().flat_map(pieces).collect()
}

impl CompiledFunction {
    fn read(die: &Die<'_>, unit: DebugInfoOffset) -> Self {
        let (mut calls, mut tail_calls) = (HashMap::new(), Vec::new());
        let tags = [gimli::DW_TAG_call_site, gimli::DW_TAG_GNU_call_site];
        for site in die.descendants(|abbreviation| tags.contains(&abbreviation.tag())) {
            let returns_to = [gimli::DW_AT_call_return_pc, gimli::DW_AT_low_pc];
            if site.has_any(&[gimli::DW_AT_call_tail_call, gimli::DW_AT_GNU_tail_call]) {
                tail_calls.push(Callee::of(&site));
            } else if let Some(address) = returns_to.into_iter().find_map(|name| site.address(name))
            {
                calls.insert(address, Callee::of(&site));
            }
        }
        let lists_all = die.has_any(&[
            gimli::DW_AT_call_all_calls,
            gimli::DW_AT_call_all_tail_calls,
            gimli::DW_AT_GNU_all_call_sites,
            gimli::DW_AT_GNU_all_tail_call_sites,
        ]);
        let tail_calls = lists_all.then_some(tail_calls);
        Self {
            name: die.link_name(),
            unit,
            entry: die.offset,
            ranges: die.ranges(),
            calls,
            tail_calls,
        }
    }

    pub fn holds(&self, address: u64) -> bool {
        self.ranges.iter().any(|range| range.contains(&address))
    }
}

impl Callee {
    fn of(site: &Die<'_>) -> Self {
        let origin = site
            .follow(gimli::DW_AT_call_origin)
            .or_else(|| site.follow(gimli::DW_AT_abstract_origin));
        // The origin can also be the variable that holds a pointer.
        let origin = origin.filter(|origin| origin.tag == gimli::DW_TAG_subprogram);
        let Some((name, origin)) = origin.and_then(|origin| Some((origin.link_name()?, origin)))
        else {
            return Self::Indirect;
        };
        // The linker may choose another body for a global function, if this one is weak.
        let is_global = origin.origins().any(|die| die.has_any(&[gimli::DW_AT_external]));
        let body = origin.ranges().first().map(|range| range.start).filter(|_| !is_global);
        Self::named(name, body)
    }

    pub fn named(name: String, body: Option<u64>) -> Self {
        let is_thunk = INDIRECT_THUNKS.iter().any(|thunk| name.starts_with(thunk));
        if is_thunk { Self::Indirect } else { Self::Named { name, body } }
    }
}
