//! What one image says of each address in it. Processes that map the image share this.

use crate::{
    End, Image, Instructions,
    dwarf::Tables,
    rule::{Offsets, Rule},
};
use rustc_hash::FxHashMap;
use sample_arch::{
    CodeAddress,
    isa::{Call, Framing, Isa},
};
use std::{
    cell::{OnceCell, RefCell},
    ops::Range,
    rc::Rc,
};

/// Past this many addresses a module forgets them all.
const MAX_SITES: usize = 1 << 16;
/// The code that starts a program or a thread makes its call within this many bytes.
const START_UP_BYTES: usize = 64;
/// A function that is larger than this is not read for its prologue.
const LARGEST_FUNCTION: u64 = 1 << 20;

/// An [`Image`], and the rules found in it so far.
pub struct Module {
    image: Box<dyn Image>,
    tables: Tables,
    sites: RefCell<FxHashMap<CodeAddress, Rc<Site>>>,
}

/// All that a walk needs to know of one address. Addresses in it are link addresses.
pub(crate) struct Site {
    pub rule: Rule,
    pub arrival: Arrival,
    pub function: Option<Range<u64>>,
    /// Whether a system call instruction ends here, or may, since the code cannot be seen.
    pub follows_system_call: bool,
    /// Whether the frame pointer was cleared just before, as in a thread's first function.
    pub ends_chain: bool,
    /// Whether its function has no table, and does not begin by making a frame record.
    pub frames_late: bool,
    /// In generated code, the frame that the nearest prologue makes. That may be another's.
    pub likely_frame: Option<Offsets>,
    frame_size: OnceCell<Option<u32>>,
}

/// Why a function would return to an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arrival {
    /// A call to this address precedes it.
    Direct(u64),
    /// A call with an unknown target precedes it.
    Indirect,
    /// The code cannot be seen, or the kernel or a runtime plants this address.
    Unchecked,
    /// No call precedes it, but it is a function's first byte: `makecontext` plants such a root.
    FunctionStart,
    /// It would not.
    Never,
}

impl Site {
    /// A site in code whose instructions cannot be seen.
    pub fn unseen(rule: Rule, arrival: Arrival) -> Self {
        let frame_size = OnceCell::new();
        Self {
            rule,
            arrival,
            function: None,
            follows_system_call: true,
            ends_chain: false,
            frames_late: false,
            likely_frame: None,
            frame_size,
        }
    }

    /// A site in generated code, of which there may be a copy.
    pub fn generated(isa: &Isa, address: CodeAddress, code: Option<Instructions>) -> Self {
        let mut site = Self::unseen(Rule::NoTable(Framing::Unknown), Arrival::Unchecked);
        if let Some(code) = code
            && let Some(at) = code.offset(address.value())
        {
            let layout = (isa.bare_frame)(&code.bytes, at);
            site.likely_frame = layout.and_then(|layout| Offsets::from_layout(isa, layout));
            if matches!(address, CodeAddress::Return(_)) {
                let call = (isa.call_before)(&code.bytes, at);
                site.arrival = call.map_or(Arrival::Never, |_| Arrival::Indirect);
            }
        }
        site
    }
}

impl Module {
    /// Reads nothing yet.
    pub fn new(image: impl Image + 'static) -> Rc<Self> {
        let image = Box::new(image);
        Rc::new(Self { image, tables: Tables::default(), sites: RefCell::default() })
    }

    pub(crate) fn site(&self, isa: &'static Isa, address: CodeAddress) -> Rc<Site> {
        let mut sites = self.sites.borrow_mut();
        if sites.len() >= MAX_SITES {
            sites.clear();
        }
        Rc::clone(sites.entry(address).or_insert_with(|| Rc::new(self.study(isa, address))))
    }

    /// How far the function at `site` keeps its stack pointer below its frame pointer.
    pub(crate) fn frame_size(&self, isa: &Isa, site: &Site) -> Option<u32> {
        *site.frame_size.get_or_init(|| {
            let function = site.function.as_ref()?;
            let code = self.body(function)?;
            (isa.frame_size)(code.bytes.get(code.offsets(function)?)?)
        })
    }

    fn study(&self, isa: &'static Isa, address: CodeAddress) -> Site {
        let code = self.image.code(address.lookup()..address.lookup().saturating_add(1));
        let place = code.as_ref().and_then(|code| Some((code, code.offset(address.value())?)));
        let stub = place.and_then(|(code, at)| find_stub(isa, &code.bytes, at, address));
        let (rule, function) = match stub {
            Some(rule) => (rule, None),
            None => self.find_rule(isa, address, code.as_ref()),
        };
        let mut site = Site { function, ..Site::unseen(rule, Arrival::Unchecked) };
        let Some((code, at)) = place else { return site };

        let recent = &code.bytes[at.saturating_sub(START_UP_BYTES)..at];
        site.follows_system_call = isa.system_calls.iter().any(|call| recent.ends_with(call));
        if matches!((&site.rule, address), (Rule::NoTable(_), CodeAddress::Exact(_))) {
            site.frames_late = site.function.as_ref().is_some_and(|it| self.frames_late(isa, it));
        }
        if let CodeAddress::Return(value) = address {
            site.ends_chain = matches!(site.rule, Rule::NoTable(_))
                && isa.chain_ends.iter().any(|end| recent.windows(end.len()).any(|it| it == *end));
            site.arrival = match (isa.call_before)(&code.bytes, at) {
                _ if site.rule.is_signal_frame() => Arrival::Unchecked,
                Some(Call::Direct(by)) => Arrival::Direct(value.wrapping_add_signed(by.into())),
                Some(Call::Indirect) => Arrival::Indirect,
                None if self.starts_function(isa, value) => Arrival::FunctionStart,
                None if matches!(site.rule, Rule::End(End::Root)) => Arrival::Unchecked,
                None => Arrival::Never,
            };
        }
        site
    }

    fn find_rule(
        &self,
        isa: &'static Isa,
        address: CodeAddress,
        nearby: Option<&Instructions>,
    ) -> (Rule, Option<Range<u64>>) {
        let (image, lookup) = (&*self.image, address.lookup());
        if let Some(rule) = image.go_frame(lookup).and_then(|frame| Rule::go(isa, frame)) {
            return (rule, None);
        }
        if let Some((rule, covered)) = self.tables.find(image, isa, lookup) {
            return (rule, Some(covered));
        }
        let function = image.function(lookup);
        if self.is_start_up(address, function.as_ref()) {
            return (Rule::End(End::Root), function);
        }
        let body = function.as_ref().and_then(|function| self.body(function));
        let framing = body.as_ref().or(nearby).and_then(|code| {
            let at = code.offset(address.value())?;
            // What follows a call says nothing of the frame during the call.
            let end = if matches!(address, CodeAddress::Return(_)) { at } else { code.bytes.len() };
            let function = function.as_ref().and_then(|function| code.offsets(function));
            Some((isa.framing)(&code.bytes[..end], at, function))
        });
        let framing = framing.unwrap_or(Framing::Unknown);
        // These tables describe a function's body only.
        let layout = isa.own_tables.as_ref().filter(|_| !matches!(framing, Framing::Bare(_)));
        let offsets = layout.and_then(|tables| {
            let sections = tables.sections.map(|name| image.section(name).unwrap_or_default());
            Offsets::from_layout(isa, (tables.layout)(sections, lookup)?)
        });
        (offsets.map_or(Rule::NoTable(framing), Rule::Offsets), function)
    }

    fn frames_late(&self, isa: &Isa, function: &Range<u64>) -> bool {
        /// A prologue is over by this offset, even after a marker for indirect branches.
        const PROLOGUE_BYTES: usize = 8;
        let framing = self.body(function).and_then(|code| {
            let function = code.offsets(function)?;
            Some((isa.framing)(&code.bytes, function.start + PROLOGUE_BYTES, Some(function)))
        });
        framing.is_some_and(|framing| framing != Framing::Record)
    }

    fn body(&self, function: &Range<u64>) -> Option<Instructions> {
        let size = function.end.checked_sub(function.start)?;
        (size <= LARGEST_FUNCTION).then(|| self.image.code(function.clone()))?
    }

    /// Whether this is the program's entry point, which in a dynamic linker often has no table.
    fn is_start_up(&self, address: CodeAddress, function: Option<&Range<u64>>) -> bool {
        let entry = self.image.entry();
        let distance = address.value().wrapping_sub(entry);
        entry != 0
            && match (function, address) {
                (Some(function), _) if function.start == entry => true,
                (_, CodeAddress::Exact(_)) => distance == 0,
                (_, CodeAddress::Return(_)) => {
                    function.is_none() && (1..=START_UP_BYTES as u64).contains(&distance)
                }
            }
    }

    fn starts_function(&self, isa: &Isa, address: u64) -> bool {
        let covered = self.tables.find(&*self.image, isa, address).map(|(_, covered)| covered);
        address == self.image.entry()
            || covered
                .or_else(|| self.image.function(address))
                .is_some_and(|it| it.start == address)
    }
}

fn find_stub(isa: &'static Isa, code: &[u8], at: usize, address: CodeAddress) -> Option<Rule> {
    // A thread in a system call that ends a stub stands just past it.
    let past_end = usize::from(matches!(address, CodeAddress::Return(_)));
    isa.stubs.iter().find_map(|stub| {
        let mut offsets = stub.from..(stub.code.len() + past_end).min(at + 1);
        let offset = offsets.find(|offset| code[at - offset..].starts_with(stub.code))?;
        Some(Rule::stub(isa, stub, offset as u64))
    })
}
