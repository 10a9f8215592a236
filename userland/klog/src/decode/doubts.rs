//! Says plainly when the debug files are not those of the kernel that wrote the log.

use std::collections::BTreeSet;

use sample_symbols::Image;

use super::Decoder;
use super::binary::Callee;
use super::locate::{Located, Miss};
use super::site::CodeSite;
use crate::arch::System;
use crate::trace::{CallCheck, Frame, Trace};

const NOT_THIS_KERNEL: &str = "the debug files do not match this log";
/// How many frames a warning names.
const MAX_NAMED: usize = 3;
/// With fewer callers than this, it may be chance that none is at a listed call.
const MIN_CALLERS: usize = 4;

impl Decoder {
    /// Why nothing in these files can apply to the trace.
    pub(super) fn refusal(&self, trace: &Trace) -> Option<String> {
        let path = self.kernel.image.path().display();
        if let Some((logged, ours)) =
            trace.arch.zip(self.kernel.arch).filter(|&(logged, ours)| !ours.can_log_as(logged))
        {
            return Some(format!(
                "{NOT_THIS_KERNEL}: it is from {}, and {path} is for {}",
                logged.name(),
                ours.name()
            ));
        }
        let (system, _) = self.version.as_ref().filter(|(system, _)| *system != trace.system)?;
        let name = if *system == System::Linux { "Linux" } else { "FreeBSD" };
        Some(format!("{NOT_THIS_KERNEL}: {path} is a {name} kernel"))
    }

    /// The signs that the files are of another build. `other_code` is a frame whose `Code:` differs.
    pub(super) fn mismatches(
        &self,
        trace: &Trace,
        sites: &[Located],
        other_code: Option<&Frame>,
    ) -> Vec<String> {
        let frames = || trace.frames.iter().zip(sites);
        let missed = |miss| list(missed(trace, sites, miss));
        let mut reasons: Vec<String> = self.other_build(trace, sites).collect();
        reasons.extend(
            other_code.map(|frame| format!("its Code: line has other instructions at {frame}")),
        );
        reasons.extend(
            missed(Miss::WrongSize).map(|list| format!("the function has another size at {list}")),
        );
        if trace.system == System::Linux {
            reasons.extend(
                missed(Miss::NoSymbol).map(|list| format!("they have no symbol for {list}")),
            );
        }
        reasons
            .extend(moved_unevenly(frames()).map(|frame| format!("{frame} is at another address")));
        reasons.extend(
            has_no_listed_calls(frames())
                .then(|| "they have no call where the callers return to".to_owned()),
        );
        reasons.iter().map(|reason| format!("{NOT_THIS_KERNEL}: {reason}")).collect()
    }

    fn other_build(&self, trace: &Trace, sites: &[Located]) -> impl Iterator<Item = String> {
        let mut reasons = BTreeSet::new();
        let path = self.kernel.image.path().display();
        let words = |text: &str| text.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
        if let Some((logged, (_, ours))) = trace.kernel_version.as_ref().zip(self.version.as_ref())
            // A mail program may have cut the banner short.
            && !words(ours).starts_with(&words(logged))
        {
            reasons.insert(format!("it is from version {logged}, and {path} is {ours}"));
        }
        reasons.extend(other_build_id(trace.build_id.as_deref(), &self.kernel.image));
        for (frame, site) in trace.frames.iter().zip(sites) {
            let module = frame.module.as_ref().filter(|_| frame.module_build_id.is_some());
            let binary = site
                .as_ref()
                .ok()
                .map(|site| site.binary.clone())
                .or_else(|| self.modules.named(module?));
            reasons.extend(binary.and_then(|binary| {
                other_build_id(frame.module_build_id.as_deref(), &binary.image)
            }));
        }
        reasons.into_iter()
    }
}

/// What else a reader should know: impossible calls, and files that are missing.
pub(super) fn others(trace: &Trace, sites: &[Located]) -> Vec<String> {
    let missed = |miss| missed(trace, sites, miss);
    let mut doubts = impossible_calls(trace, sites);
    if let Some(list) = list(missed(Miss::NoSymbol)).filter(|_| trace.system == System::FreeBsd) {
        doubts.push(format!(
            "no file has a symbol for {list}; if a module holds it, name its folder with --modules"
        ));
    }
    let modules: BTreeSet<&str> =
        missed(Miss::NoModule).filter_map(|frame| frame.module.as_deref()).collect();
    doubts.extend(
        modules
            .iter()
            .map(|name| format!("module {name} is not found; name its folder with --modules")),
    );
    doubts.extend(
        list(missed(Miss::Ambiguous))
            .map(|list| format!("several functions fit {list}, so no line is shown")),
    );
    doubts
}

fn missed<'a>(
    trace: &'a Trace,
    sites: &'a [Located],
    miss: Miss,
) -> impl Iterator<Item = &'a Frame> {
    let frames = trace.frames.iter().zip(sites);
    frames
        .filter(move |(frame, site)| frame.reliable && site.as_ref().err() == Some(&miss))
        .map(|(frame, _)| frame)
}

fn other_build_id(logged: Option<&str>, image: &Image) -> Option<String> {
    let ours: String = image.build_id()?.iter().map(|byte| format!("{byte:02x}")).collect();
    // Linux pads a shorter id with zeros.
    let logged = logged.filter(|logged| !logged.starts_with(&ours))?;
    Some(format!("it has build id {logged}, and {} has {ours}", image.path().display()))
}

fn list<'a>(frames: impl Iterator<Item = &'a Frame>) -> Option<String> {
    let mut names: Vec<String> = frames.map(Frame::to_string).collect();
    if names.len() > MAX_NAMED {
        let more = names.split_off(MAX_NAMED).len();
        names.push(format!("and {more} more"));
    }
    (!names.is_empty()).then(|| names.join(", "))
}

/// A kernel moves as a whole, so this finds a frame that has moved more than the first.
fn moved_unevenly<'a>(frames: impl Iterator<Item = (&'a Frame, &'a Located)>) -> Option<&'a Frame> {
    let mut slides = frames.filter_map(|(frame, site)| {
        let site = site.as_ref().ok().filter(|site| site.binary.module.is_none())?;
        Some((frame, frame.address?.wrapping_sub(site.logged)))
    });
    let (_, first) = slides.next()?;
    slides.find(|&(_, slide)| slide != first).map(|(frame, _)| frame)
}

/// Compilers leave out a call now and then, but not three in four.
fn has_no_listed_calls<'a>(frames: impl Iterator<Item = (&'a Frame, &'a Located)>) -> bool {
    let lists_calls = |site: &&CodeSite| {
        site.return_address.is_some()
            && site.function().is_some_and(|function| !function.calls.is_empty())
    };
    let sites =
        frames.filter(|(frame, _)| frame.reliable).filter_map(|(_, site)| site.as_ref().ok());
    let callers: Vec<&CodeSite> = sites.filter(lists_calls).collect();
    callers.len() >= MIN_CALLERS
        && callers.iter().filter(|site| site.target().is_some()).count() * 4 < callers.len()
}

fn impossible_calls(trace: &Trace, sites: &[Located]) -> Vec<String> {
    let reliable: Vec<_> =
        trace.frames.iter().zip(sites).filter(|(frame, _)| frame.reliable).collect();
    let describe = |pair: &[(&Frame, &Located)]| {
        let [(callee, _), (caller, Ok(site))] = pair else { return None };
        let Callee::Named { name, .. } =
            site.target().filter(|_| caller.call == Some(CallCheck::Impossible))?
        else {
            return None;
        };
        Some(format!(
            "impossible call: {caller} calls {name}, which does not lead to {callee}; \
             the log has lost or mixed lines, or is from another kernel"
        ))
    };
    reliable.windows(2).filter_map(describe).collect()
}
