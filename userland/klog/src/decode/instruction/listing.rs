//! A function's instructions, and the ways between them.

use std::collections::HashMap;

use super::step::{Assigned, Flow, Step};
use super::{amd64, arm64};
use crate::arch::Arch;
use crate::decode::site::CodeSite;
use crate::trace::LoggedCode;

/// Several times the largest function of a kernel.
const MAX_CODE: u64 = 1 << 20;
/// How far back the origin of a register's value is looked for.
const MAX_DISTANCE: usize = 64;

pub(super) struct Listing {
    arch: Arch,
    is_relocatable: bool,
    steps: Vec<Step>,
    /// For each address, the steps that can run just before it. Empty if not all are known.
    ways_to: HashMap<u64, Vec<usize>>,
}

/// How the bytes in a log compare with those in the file.
#[derive(PartialEq)]
pub(super) enum Agreement {
    Same,
    /// The instruction at the pc is another, as when the kernel has rewritten it.
    Patched,
    OtherBuild,
}

pub(super) fn text(arch: Arch, code: &[u8], address: u64) -> Option<String> {
    match arch {
        Arch::Amd64 => amd64::text(code, address),
        Arch::Arm64 => arm64::text(code),
        _ => None,
    }
}

pub(super) fn step(arch: Arch, code: &[u8], address: u64, is_relocatable: bool) -> Option<Step> {
    match arch {
        Arch::Amd64 => amd64::step(code, address),
        Arch::Arm64 => arm64::step(code, address, is_relocatable),
        _ => None,
    }
}

impl Listing {
    /// It is empty if the file has no code.
    pub fn of(site: &CodeSite, arch: Arch) -> Self {
        let (image, symbol) = (&site.binary.image, &site.symbol);
        let whole = symbol.address..symbol.address.saturating_add(symbol.size.max(symbol.extent));
        let ranges = site.function().map_or(vec![whole], |function| function.ranges.clone());
        let is_relocatable = image.is_relocatable();
        let (mut steps, mut ways_to) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        // In a module's file, a jump from one section to another has no target yet.
        let mut knows_all_ways = !is_relocatable || ranges.len() == 1;
        let mut room = MAX_CODE;
        for range in &ranges {
            let length = range.end.saturating_sub(range.start);
            let code = image.read(range.start, length.min(room));
            let (mut rest, mut address) = (code.as_deref().unwrap_or_default(), range.start);
            room -= rest.len() as u64;
            while let Some(step) = step(arch, rest, address, is_relocatable) {
                (rest, address) = (&rest[step.length..], address.wrapping_add(step.length as u64));
                let next = match step.flow {
                    Flow::Next => [Some(address), None],
                    Flow::Branch(target) => {
                        [Some(address), Some(target).filter(|&to| to != address)]
                    }
                    Flow::Jump(target) if !is_relocatable || target != address => {
                        [Some(target), None]
                    }
                    _ => [None, None],
                };
                next.into_iter()
                    .flatten()
                    .for_each(|to| ways_to.entry(to).or_default().push(steps.len()));
                knows_all_ways &= step.flow != Flow::IndirectJump;
                steps.push(step);
            }
            knows_all_ways &= address == range.end;
        }
        // Callers come this way too.
        ways_to.retain(|&to, _| {
            knows_all_ways && ranges.first().is_some_and(|entry| entry.start != to)
        });
        Self { arch, is_relocatable, steps, ways_to }
    }

    pub fn at(&self, address: u64) -> Option<&Step> {
        self.steps.iter().find(|step| step.address == address)
    }

    /// Where and how `register` got the value that it has at `address`, if only one way leads there.
    pub fn origin(&self, register: u16, mut address: u64) -> Option<(u64, Assigned)> {
        for _ in 0..MAX_DISTANCE {
            let &[only] = self.ways_to.get(&address)?.as_slice() else { return None };
            let step = &self.steps[only];
            if step.clobbered & 1 << register != 0 {
                let (_, value) = step.assignments.iter().find(|(target, _)| *target == register)?;
                return Some((step.address, *value));
            }
            address = step.address;
        }
        None
    }

    /// A kernel rewrites calls, jumps, addresses and some more. It never changes only a register
    /// or an offset, nor most of the code.
    pub fn compare(&self, logged: &LoggedCode, pc: u64) -> Agreement {
        let start = pc.wrapping_sub(logged.pc as u64);
        let (mut compared, mut different, mut agreement) = (0, 0, Agreement::Same);
        for ours in &self.steps {
            let at = usize::try_from(ours.address.wrapping_sub(start)).ok();
            let bytes = at.and_then(|at| logged.bytes.get(at..)).filter(|b| b.len() >= ours.length);
            let Some(bytes) = bytes else { continue };
            let Some(fingerprint) = &ours.fingerprint else { continue };
            compared += 1;
            if fingerprint.fits(bytes) {
                continue;
            }
            let theirs = step(self.arch, bytes, ours.address, self.is_relocatable);
            if theirs
                .and_then(|it| it.fingerprint)
                .is_some_and(|it| it.opcode == fingerprint.opcode)
            {
                return Agreement::OtherBuild;
            }
            different += 1;
            if ours.address == pc {
                agreement = Agreement::Patched;
            }
        }
        if different > 1 && different * 2 > compared { Agreement::OtherBuild } else { agreement }
    }
}
