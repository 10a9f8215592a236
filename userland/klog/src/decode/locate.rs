//! Finds each frame's place in the kernel or in a module.
//!
//! A frame goes by its symbol and offset, so it does not matter where the kernel was loaded. A
//! frame with only an address borrows that from its neighbours.

use std::rc::Rc;

use sample_symbols::{Detail, Symbol};

use super::Decoder;
use super::binary::Binary;
use super::site::CodeSite;
use crate::arch::System;
use crate::trace::{CallCheck, Frame, Trace};

/// How many callers are asked whether the kernel has moved.
const WITNESSES: usize = 16;
const PAGE_SIZE: u64 = 4096;

/// Why a frame has no place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Miss {
    NoModule,
    NoSymbol,
    /// The file's function of that name has another size.
    WrongSize,
    /// Several functions have that name, and nothing tells them apart.
    Ambiguous,
    /// Nothing says where the code at that address was loaded from.
    NoLoadAddress,
}

pub(super) type Located = Result<CodeSite, Miss>;

impl Decoder {
    pub(super) fn locate(&self, trace: &Trace) -> Vec<Located> {
        let mut candidates: Vec<_> =
            (0..trace.frames.len()).map(|index| self.candidates(trace, index)).collect();
        let slides = slides(trace, &candidates);
        for (index, frame) in trace.frames.iter().enumerate() {
            let Some(address) = frame.address else { continue };
            if frame.symbol.as_deref().is_none_or(names_no_function) {
                let site = self.at_address(trace, index, address, &slides);
                let in_module = |miss| self.in_earlier_module(trace, index, address).ok_or(miss);
                candidates[index] = site.or_else(in_module).map(|site| vec![site]);
            } else if let Ok(sites) = &mut candidates[index] {
                let agrees = |site: &CodeSite| {
                    slides.iter().any(|(binary, slide)| {
                        site.is_in(binary) && site.logged.wrapping_add(*slide) == address
                    })
                };
                keep_best(sites, agrees);
            }
        }
        if trace.system == System::FreeBsd {
            let mut known = self.module_slides.borrow_mut();
            known.retain(|(old, _)| !slides.iter().any(|(new, _)| Rc::ptr_eq(old, new)));
            known.extend(slides.into_iter().filter(|(binary, _)| binary.module.is_some()));
        }
        (0..candidates.len()).map(|index| self.choose(trace, index, &candidates)).collect()
    }

    /// A FreeBSD module's place is known only from an earlier trace when the walk stops at a trap.
    /// It may have moved since, so the link register must follow one of its calls.
    fn in_earlier_module(&self, trace: &Trace, index: usize, address: u64) -> Option<CodeSite> {
        let registers = &trace.frames[index].registers;
        let link = registers.iter().find(|register| register.name == "lr")?.value;
        self.module_slides.borrow().iter().find_map(|(binary, slide)| {
            let site_at = |address: u64| {
                let logged = address.wrapping_sub(*slide);
                Some(self.site(trace, index, binary, logged, binary.image.symbol_at(logged)?))
            };
            let caller = site_at(link)?;
            CodeSite { return_address: Some(caller.logged), ..caller }.target()?;
            site_at(address)
        })
    }

    fn candidates(&self, trace: &Trace, index: usize) -> Result<Vec<CodeSite>, Miss> {
        let frame = &trace.frames[index];
        let (Some(name), Some(offset)) = (&frame.symbol, frame.offset) else {
            return Err(Miss::NoLoadAddress);
        };
        if frame.offset_unknown || names_no_function(name) {
            return Err(Miss::NoLoadAddress);
        }
        let within = |binary: &Rc<Binary>| -> Vec<CodeSite> {
            let site = |symbol: Symbol| {
                self.site(trace, index, binary, symbol.address.wrapping_add(offset), symbol)
            };
            binary.symbols_named(name).into_iter().map(site).collect()
        };
        let fits = |site: &CodeSite| {
            frame.size.map_or(site.is_inside_symbol(), |size| site.has_size(size))
        };
        let mut sites = match (&frame.module, trace.system) {
            (Some(module), System::Linux) => {
                within(&self.modules.named(module).ok_or(Miss::NoModule)?)
            }
            _ => within(&self.kernel),
        };
        if trace.system == System::FreeBsd
            && !sites.iter().any(|site| fits(site) && is_page_aligned(frame, site))
        {
            sites.extend(self.modules.all().flat_map(|module| within(&module)));
        }
        if sites.is_empty() {
            return Err(Miss::NoSymbol);
        }
        // Where FreeBSD knows only global symbols, it names a static function by the one before it.
        sites.retain(|site| {
            fits(site) || trace.system == System::FreeBsd && site.target().is_some()
        });
        keep_best(&mut sites, |site| is_page_aligned(frame, site));
        keep_best(&mut sites, |site| {
            [site.symbol.size, site.symbol.extent].map(Some).contains(&frame.size)
        });
        if sites.is_empty() { Err(Miss::WrongSize) } else { Ok(sites) }
    }

    fn site(
        &self,
        trace: &Trace,
        index: usize,
        binary: &Rc<Binary>,
        logged: u64,
        symbol: Symbol,
    ) -> CodeSite {
        let frame = &trace.frames[index];
        // The first frame is where the walk began, and a new thread's entry point was never called.
        let at_either_end = index == 0 || index + 1 == trace.frames.len();
        // A guess at offset 0 is a pointer to the function.
        let is_start = frame.offset == Some(0) && (at_either_end || !frame.reliable);
        let bias = self.kernel.arch.map_or(0, |arch| arch.caller_bias(trace.system));
        let return_address = (!frame.interrupted && !is_start).then(|| logged.wrapping_add(bias));
        CodeSite { binary: binary.clone(), symbol, logged, return_address }
    }

    fn at_address(
        &self,
        trace: &Trace,
        index: usize,
        address: u64,
        slides: &[(Rc<Binary>, u64)],
    ) -> Located {
        let in_binary = |index: usize, address: u64, binary: &Rc<Binary>, slide: u64| {
            let logged = address.wrapping_sub(slide);
            let symbol = binary
                .image
                .symbol_at(logged)
                .or_else(|| binary.image.symbol_at(logged.wrapping_sub(1)))?;
            let site = self.site(trace, index, binary, logged, symbol);
            Some(CodeSite { symbol: binary.image.symbol_at(site.lookup())?, ..site })
        };
        // Linux packs a module's sections in an order of its own, so one slide does not fit them all.
        let mut usable = slides
            .iter()
            .filter(|(binary, _)| trace.system == System::FreeBsd || binary.module.is_none());
        if let Some(site) =
            usable.find_map(|(binary, slide)| in_binary(index, address, binary, *slide))
        {
            return Ok(site);
        }
        // With no named address to go by, the kernel is where it was linked if its calls say so.
        let callers = trace
            .frames
            .iter()
            .enumerate()
            .filter(|(_, frame)| frame.reliable && !frame.interrupted);
        let sites: Vec<CodeSite> = callers
            .take(WITNESSES)
            .filter_map(|(index, frame)| in_binary(index, frame.address?, &self.kernel, 0))
            .collect();
        let listed = sites.iter().filter(|site| site.target().is_some()).count();
        let unmoved = listed * 2 > sites.len();
        unmoved
            .then(|| in_binary(index, address, &self.kernel, 0))
            .flatten()
            .ok_or(Miss::NoLoadAddress)
    }

    /// Of several functions with one name, picks the one that fits between its neighbours.
    fn choose(
        &self,
        trace: &Trace,
        index: usize,
        candidates: &[Result<Vec<CodeSite>, Miss>],
    ) -> Located {
        let mut sites = candidates[index].clone()?;
        if sites.len() > 1 {
            let reliable = |other: &usize| trace.frames[*other].reliable;
            let sites_of = |other: Option<usize>| {
                other.and_then(|other| candidates[other].as_deref().ok()).unwrap_or(&[])
            };
            let callees = sites_of((0..index).rev().find(reliable));
            let callers = sites_of((index + 1..candidates.len()).find(reliable));
            let weigh =
                |caller: &CodeSite, callee: &CodeSite| match self.check_call(caller, callee).0 {
                    CallCheck::Confirmed | CallCheck::TailCalls => 1,
                    CallCheck::Impossible => -1,
                    _ => 0,
                };
            keep_best(&mut sites, |site| {
                let inward = callees.iter().map(|callee| weigh(site, callee)).max();
                inward.unwrap_or(0)
                    + callers.iter().map(|caller| weigh(caller, site)).max().unwrap_or(0)
            });
            keep_best(&mut sites, |site| site.target().is_some());
            // A direct call reaches a static function only from its own file.
            let unit = |site: &CodeSite| site.binary.image.unit_at(site.lookup());
            let calls_within_unit = |caller: &CodeSite, callee: &CodeSite| {
                caller.is_in(&callee.binary)
                    && unit(caller) == unit(callee)
                    && weigh(caller, callee) > 0
            };
            keep_best(&mut sites, |site| {
                callers.iter().any(|caller| calls_within_unit(caller, site))
            });
            keep_best(&mut sites, |site| {
                callees.iter().any(|callee| calls_within_unit(site, callee))
            });
        }
        // Copies of a function from one header all give the same lines.
        let source =
            |site: &CodeSite| site.binary.image.lookup(site.lookup(), Detail::Lines).source;
        match sites.split_first() {
            Some((first, rest)) if rest.iter().all(|other| source(other) == source(first)) => {
                Ok(first.clone())
            }
            _ => Err(Miss::Ambiguous),
        }
    }
}

/// FreeBSD names an address that is in no file by the kernel's last symbol, and on arm64 can
/// name a module's function by the label that marks the start of code.
fn names_no_function(symbol: &str) -> bool {
    symbol == "_end" || symbol.starts_with("$x")
}

/// Whatever is linked, and not packed by the loader, moves by whole pages.
fn is_page_aligned(frame: &Frame, site: &CodeSite) -> bool {
    site.binary.image.is_relocatable()
        || frame
            .address
            .is_none_or(|address| address.wrapping_sub(site.logged).is_multiple_of(PAGE_SIZE))
}

/// How far each binary was moved from its link address, where all its sure frames agree.
fn slides(trace: &Trace, candidates: &[Result<Vec<CodeSite>, Miss>]) -> Vec<(Rc<Binary>, u64)> {
    let mut slides: Vec<(Rc<Binary>, Option<u64>)> = Vec::new();
    for (frame, sites) in trace.frames.iter().zip(candidates) {
        let (Some(address), Ok([site])) = (frame.address, sites.as_deref()) else { continue };
        let slide = Some(address.wrapping_sub(site.logged));
        match slides.iter_mut().find(|(binary, _)| site.is_in(binary)) {
            Some((_, known)) if *known != slide => *known = None,
            Some(_) => {}
            None => slides.push((site.binary.clone(), slide)),
        }
    }
    slides.into_iter().filter_map(|(binary, slide)| Some((binary, slide?))).collect()
}

fn keep_best<Score: Ord + Copy>(sites: &mut Vec<CodeSite>, score: impl Fn(&CodeSite) -> Score) {
    if sites.len() > 1 {
        let scores: Vec<Score> = sites.iter().map(score).collect();
        let best = scores.iter().max();
        let mut scores = scores.iter();
        sites.retain(|_| scores.next() == best);
    }
}
