//! Checks each caller against its callee, by DWARF's call sites.
//!
//! "Impossible" must never be said of a true trace, so every gap in what is known makes a call
//! "unknown" instead.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::rc::Rc;

use super::Decoder;
use super::binary::{Binary, Callee, CompiledFunction};
use super::locate::Located;
use super::site::CodeSite;
use crate::arch::System;
use crate::trace::{CallCheck, Kind, Trace};

/// How many functions a search for tail calls reads.
const MAX_VISITS: usize = 32;
const MAX_CACHED: usize = 100_000;

/// With [`CallCheck::TailCalls`] come the functions in between, outermost first.
type Checked = (CallCheck, Vec<String>);
/// A binary, and an address in it.
type CodeAddress = (*const Binary, u64);
/// By caller and callee.
pub(super) type CheckedCalls = RefCell<HashMap<(CodeAddress, CodeAddress), Checked>>;

impl Decoder {
    pub(super) fn check_calls(&self, trace: &mut Trace, sites: &[Located]) {
        let reliable: Vec<usize> = (0..sites.len()).filter(|&i| trace.frames[i].reliable).collect();
        for pair in reliable.windows(2) {
            let (inner, outer) = (pair[0], pair[1]);
            if trace.frames[outer].interrupted {
                continue;
            }
            let (mut call, via) = match (&sites[outer], &sites[inner]) {
                (Ok(caller), Ok(callee)) => self.check_call(caller, callee),
                _ => (CallCheck::Unknown, Vec::new()),
            };
            if call == CallCheck::Impossible && self.walk_may_skip(trace, inner, &sites[outer]) {
                call = CallCheck::Unknown;
            }
            (trace.frames[outer].call, trace.frames[outer].via) = (Some(call), via);
        }
    }

    pub(super) fn check_call(&self, caller: &CodeSite, callee: &CodeSite) -> Checked {
        let Some(return_address) = caller.return_address else {
            return (CallCheck::Unknown, Vec::new());
        };
        let key = (
            (Rc::as_ptr(&caller.binary), return_address),
            (Rc::as_ptr(&callee.binary), callee.lookup()),
        );
        let mut cache = self.checked_calls.borrow_mut();
        if cache.len() == MAX_CACHED {
            cache.clear();
        }
        cache.entry(key).or_insert_with(|| Search::run(&self.kernel, caller, callee)).clone()
    }

    /// Whether the kernel's walk can have left out frames between the one at `inner` and `caller`.
    fn walk_may_skip(&self, trace: &Trace, inner: usize, caller: &Located) -> bool {
        let leaf = trace.frames[inner].interrupted
            && self.kernel.arch.is_none_or(|arch| arch.may_skip_leaf_caller(trace.system));
        // /proc/PID/stack hides the scheduler's functions.
        let hidden = || {
            let Callee::Named { name, .. } = caller.as_ref().ok()?.target()? else { return None };
            let address = |name: &str| Some(self.kernel.symbols_named(name).first()?.address);
            Some(
                (address("__sched_text_start")?..address("__sched_text_end")?)
                    .contains(&address(&name)?),
            )
        };
        leaf || (trace.system == System::Linux
            && trace.kind == Kind::Thread
            && hidden() == Some(true))
    }
}

/// A search for a way from a call to the callee, along tail calls.
struct Search<'a> {
    kernel: &'a Rc<Binary>,
    callee: &'a CodeSite,
    callee_function: Option<Rc<CompiledFunction>>,
    /// Functions that are reached and not yet read, each with the names that lead into it.
    pending: VecDeque<(Rc<Binary>, u64, Vec<String>)>,
    reached: HashSet<CodeAddress>,
    /// Some way could not be followed.
    has_gap: bool,
}

impl<'a> Search<'a> {
    fn run(kernel: &'a Rc<Binary>, caller: &CodeSite, callee: &'a CodeSite) -> Checked {
        let (listed, callee_function) = (caller.target(), callee.function());
        // An interrupt's entry code follows any caller, and is always assembly.
        let has_gap = listed.is_none() || callee_function.is_none();
        let (pending, reached) = Default::default();
        let mut search = Self { kernel, callee, callee_function, pending, reached, has_gap };
        match listed.or_else(|| caller.target_in_code()) {
            None => (CallCheck::Unknown, Vec::new()),
            Some(Callee::Indirect) => (CallCheck::Indirect, Vec::new()),
            Some(target) if search.reaches(&caller.binary, &target, &[]) => {
                (CallCheck::Confirmed, Vec::new())
            }
            Some(_) => search.follow_tail_calls(),
        }
    }

    fn follow_tail_calls(mut self) -> Checked {
        for _ in 0..MAX_VISITS {
            let Some((binary, address, path)) = self.pending.pop_front() else {
                return (
                    if self.has_gap { CallCheck::Unknown } else { CallCheck::Impossible },
                    Vec::new(),
                );
            };
            // The search cannot be completed any more, and reading a unit is the costly part.
            if self.reached.len() > MAX_VISITS && !self.is_in_callees_unit(&binary, address) {
                break;
            }
            let function = binary.function_entered_at(address);
            // FreeBSD chooses some functions at boot, and their symbols lead to the chooser.
            let chosen =
                function.as_ref().and_then(|f| f.name.as_deref()?.strip_suffix("_resolver"));
            let is_chooser =
                chosen.is_some_and(|chosen| path.last().is_some_and(|name| name == chosen));
            if is_chooser && path.len() == 1 {
                return (CallCheck::Indirect, Vec::new());
            }
            let jumps = function.as_ref().and_then(|function| function.tail_calls.as_ref());
            self.has_gap |= jumps.is_none() || is_chooser;
            if jumps.into_iter().flatten().any(|jump| self.reaches(&binary, jump, &path)) {
                return (CallCheck::TailCalls, path);
            }
        }
        (CallCheck::Unknown, Vec::new())
    }

    /// Whether `target` is the callee. If not, whatever it can mean is read later.
    fn reaches(&mut self, from: &Rc<Binary>, target: &Callee, path: &[String]) -> bool {
        let Callee::Named { name, body } = target else {
            self.has_gap = true;
            return false;
        };
        if self.is_callee(from, name, *body) {
            return true;
        }
        let bodies = match body {
            Some(address) => vec![(from.clone(), *address)],
            None => self.bodies(from, name),
        };
        // Another function of the callee's name may be the one that the log means.
        self.has_gap |= bodies.is_empty() || self.callee.symbol.name == *name;
        for (binary, address) in bodies {
            if self.reached.insert((Rc::as_ptr(&binary), address)) {
                // A wrapper is most often in the same file as what it jumps to.
                let is_near = self.is_in_callees_unit(&binary, address);
                let step = (binary, address, [path, std::slice::from_ref(name)].concat());
                if is_near { self.pending.push_front(step) } else { self.pending.push_back(step) }
            }
        }
        false
    }

    fn bodies(&self, from: &Rc<Binary>, name: &str) -> Vec<(Rc<Binary>, u64)> {
        let within = |binary: &Rc<Binary>| -> Vec<_> {
            binary
                .symbols_named(name)
                .iter()
                .map(|symbol| (binary.clone(), symbol.address))
                .collect()
        };
        let mut found = [from, self.kernel, &self.callee.binary].into_iter().map(within);
        found.find(|bodies| !bodies.is_empty()).unwrap_or_default()
    }

    fn is_callee(&self, from: &Rc<Binary>, name: &str, body: Option<u64>) -> bool {
        let CodeSite { binary, symbol, .. } = self.callee;
        let holds = |address| {
            address == symbol.address
                || self.callee_function.as_ref().is_some_and(|f| f.holds(address))
        };
        let has_name =
            self.callee_function.as_ref().is_some_and(|f| f.name.as_deref() == Some(name));
        match body {
            // The compiler names the original where it calls a specialised copy.
            Some(address) => {
                self.callee.is_in(from)
                    && (holds(address) || has_name && self.is_in_callees_unit(from, address))
            }
            None => has_name || binary.symbols_named(name).iter().any(|alias| holds(alias.address)),
        }
    }

    fn is_in_callees_unit(&self, binary: &Rc<Binary>, address: u64) -> bool {
        let unit = self.callee_function.as_ref().map(|function| function.unit);
        self.callee.is_in(binary) && unit.is_some() && binary.image.unit_at(address) == unit
    }
}
