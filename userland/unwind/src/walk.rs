//! The walk from frame to frame, and its cache of addresses.

use crate::{
    Code, End, MAX_DEPTH, Mark, Module, Region, Stack, Thread, Truncation,
    cursor::Cursor,
    module::{Arrival, Site},
    rule::{self, Rule},
    stack::Memory,
    steps::Steps,
};
use rustc_hash::FxHashMap;
use sample_arch::{
    CodeAddress,
    isa::{Framing, Isa},
};
use std::{cell::Cell, rc::Rc};

/// Past this many addresses an unwinder forgets them all. Modules keep the costly part.
const MAX_SPOTS: usize = 100_000;

/// Unwinds stacks, and remembers the rule and the frame `F` for each address that it meets.
pub struct Unwinder<F> {
    spots: FxHashMap<(u64, u64), Rc<Spot<F>>>,
    steps: Steps<F>,
    pub(crate) frames: Vec<F>,
}

/// A [`Site`] as one process has it mapped.
pub(crate) struct Spot<F> {
    pub address: CodeAddress,
    pub site: Rc<Site>,
    pub region: Region,
    frame: Cell<Option<F>>,
}

impl<F> Spot<F> {
    pub fn module(&self) -> Option<(&Module, u64)> {
        match &self.region {
            Region::Module { module, bias } => Some((module, *bias)),
            _ => None,
        }
    }

    pub fn is_generated(&self) -> bool {
        matches!(self.region, Region::Generated)
    }

    pub fn lacks_table(&self) -> bool {
        matches!(self.site.rule, Rule::NoTable(_))
    }

    /// The run-time address of the function that the call before this spot goes to.
    pub fn callee(&self) -> Option<u64> {
        let Arrival::Direct(target) = self.site.arrival else { return None };
        Some(target.wrapping_add(self.module()?.1))
    }

    /// The run-time addresses of the function around this spot.
    pub fn function(&self) -> Option<std::ops::Range<u64>> {
        let (function, (_, bias)) = (self.site.function.as_ref()?, self.module()?);
        Some(function.start.wrapping_add(bias)..function.end.wrapping_add(bias))
    }
}

impl<F> Default for Unwinder<F> {
    fn default() -> Self {
        Self { spots: FxHashMap::default(), steps: Steps::default(), frames: Vec::new() }
    }
}

impl<F: Copy> Unwinder<F> {
    /// Gives a thread's frames, innermost first, and why they end. There is at least one.
    pub fn unwind<C: Code<Frame = F>>(
        &mut self,
        thread: Thread<'_>,
        stack: &dyn Stack,
        code: &mut C,
    ) -> (&[F], End) {
        let mut may_take_shortcut = true;
        loop {
            match self.walk(thread, stack, code, may_take_shortcut) {
                Some(end) => return (&self.frames, end),
                None => may_take_shortcut = false,
            }
        }
    }

    /// `None` if the shortcut has lost a register that is needed.
    #[inline(always)]
    fn walk<C: Code<Frame = F>>(
        &mut self,
        thread: Thread<'_>,
        stack: &dyn Stack,
        code: &mut C,
        may_take_shortcut: bool,
    ) -> Option<End> {
        let mut cursor = Cursor::new(thread.isa, thread.registers);
        let mut walk = self.begin(Memory::new(stack, cursor.floor, thread.isa.width), code);
        (walk.frame_chain, walk.may_take_shortcut) = (thread.frame_chain, may_take_shortcut);
        walk.frames.clear();
        cursor.pc = (thread.isa.clean_code_address)(cursor.pc);
        let spot = walk.innermost(thread.isa, cursor.pc, thread.in_system_call);
        match walk.run(&mut cursor, spot) {
            _ if walk.must_start_again => None,
            _ if walk.unverified => Some(End::Cut(Truncation::NoUnwindInfo)),
            End::Cut(Truncation::StackLimit) if cursor.left_stack => {
                Some(End::Cut(Truncation::Unreadable))
            }
            end => Some(end),
        }
    }

    #[inline(always)]
    pub(crate) fn begin<'a, C: Code<Frame = F>>(
        &'a mut self,
        memory: Memory<'a>,
        code: &'a mut C,
    ) -> Walk<'a, C> {
        if self.spots.len() >= MAX_SPOTS {
            self.forget();
        }
        Walk {
            code_id: code.id(),
            memory,
            spots: &mut self.spots,
            steps: &mut self.steps,
            frames: &mut self.frames,
            code,
            frame_chain: &[],
            may_recover: true,
            unverified: false,
            may_take_shortcut: false,
            has_dropped_registers: false,
            must_start_again: false,
        }
    }

    /// Forgets every frame that [`Code::frame`] has given, and every [`Code::id`].
    pub fn forget(&mut self) {
        self.spots.clear();
        self.steps = Steps::default();
    }
}

pub(crate) struct Walk<'a, C: Code> {
    pub code_id: u32,
    spots: &'a mut FxHashMap<(u64, u64), Rc<Spot<C::Frame>>>,
    pub code: &'a mut C,
    pub frame_chain: &'a [u64],
    pub steps: &'a mut Steps<C::Frame>,
    pub memory: Memory<'a>,
    pub frames: &'a mut Vec<C::Frame>,
    /// Whether a missing frame pointer may still be searched for.
    pub may_recover: bool,
    /// Whether frames may have been passed over, in code whose file cannot be read.
    pub unverified: bool,
    may_take_shortcut: bool,
    /// Whether the shortcut has left registers behind, and whether one was then needed.
    pub has_dropped_registers: bool,
    must_start_again: bool,
}

impl<C: Code> Walk<'_, C> {
    #[inline(always)]
    pub fn innermost(&mut self, isa: &'static Isa, pc: u64, in_call: bool) -> Rc<Spot<C::Frame>> {
        // A system call can be a function's last instruction. But a thread that has just been
        // made, or has run a new program, leaves its system call at a place where there is none.
        in_call
            .then(|| self.spot(isa, CodeAddress::Return(pc)))
            .filter(|spot| spot.site.follows_system_call)
            .unwrap_or_else(|| self.spot(isa, CodeAddress::Exact(pc)))
    }

    /// Adds the frame at `spot` and its callers.
    pub fn run(&mut self, cursor: &mut Cursor, mut spot: Rc<Spot<C::Frame>>) -> End {
        // The word that returns to `spot`, if a call led there.
        let mut returned_by = None;
        loop {
            if self.frames.len() >= MAX_DEPTH {
                return End::Cut(Truncation::DepthLimit);
            }
            let frame = self.frame(&spot);
            self.frames.push(frame);
            if let Rule::End(end) = spot.site.rule {
                return end;
            }
            if let Some(word) = returned_by {
                self.steps.learn(cursor.isa, self.code_id, word, &spot.site.rule, frame);
            }
            if self.has_dropped_registers && spot.site.rule.needs_other_registers(cursor.isa) {
                self.must_start_again = true;
                return End::Cut(Truncation::MissingRegister);
            }
            let mut address = match self.step(cursor, &spot) {
                Ok(address) => address,
                Err(End::Cut(Truncation::MissingRegister)) => return self.recover(cursor, &spot),
                Err(end) => return end,
            };
            let depth = self.frames.len();
            if self.may_take_shortcut && !cursor.interrupted && cursor.knows(cursor.isa.sp) {
                address = self.take_shortcut(cursor, address);
            }
            let caller = self.caller(cursor, address);
            if matches!(caller.site.arrival, Arrival::FunctionStart | Arrival::Never) {
                let framing = match spot.site.rule {
                    Rule::NoTable(framing) if self.frames.len() == depth => Some(framing),
                    _ => None,
                };
                return self.last_step(cursor, framing, &caller);
            }
            (spot, returned_by) = (caller, (!cursor.interrupted).then_some(address));
        }
    }

    #[inline(always)]
    fn step(&mut self, cursor: &mut Cursor, spot: &Spot<C::Frame>) -> Result<u64, End> {
        match spot.site.rule {
            Rule::Offsets(ref offsets) => offsets.step(cursor, &mut self.memory),
            Rule::General(ref general) => general.step(cursor, &mut self.memory),
            Rule::Signal(frame, pushed) => {
                rule::step_over_signal(frame, pushed, cursor, &mut self.memory)
            }
            Rule::NoTable(framing) => self.step_without_table(cursor, spot, framing),
            Rule::SwitchesStack => Err(self.leave_system_stack(cursor.isa, spot)),
            Rule::End(end) => Err(end),
        }
    }

    /// Judges a step to an address that no call returns to. It went by `framing`, or by a table.
    fn last_step(&mut self, cursor: &Cursor, framing: Option<Framing>, to: &Spot<C::Frame>) -> End {
        let by_table = framing.is_none();
        if cursor.pc == 0 && !cursor.interrupted {
            // Kernels start a thread with both of these zero. One zero alone is found anywhere.
            let fp = cursor.get(cursor.isa.fp, &mut self.memory);
            let has_record = framing == Some(Framing::Record);
            if (by_table || has_record)
                && matches!(fp, Ok(0) | Err(End::Cut(Truncation::MissingRegister)))
            {
                return End::Root;
            }
        } else if by_table && to.site.arrival == Arrival::FunctionStart {
            self.frames.push(self.code.frame(CodeAddress::Exact(cursor.pc), false));
            return End::Root;
        }
        if by_table { End::Cut(Truncation::BadFrame) } else { End::Cut(Truncation::NoUnwindInfo) }
    }

    /// Moves `cursor` to `address`, as it was found in a register or on the stack.
    #[inline(always)]
    fn caller(&mut self, cursor: &mut Cursor, address: u64) -> Rc<Spot<C::Frame>> {
        cursor.pc = (cursor.isa.clean_code_address)(address);
        if cursor.interrupted {
            return self.spot(cursor.isa, CodeAddress::Exact(cursor.pc));
        }
        cursor.isa = isa_of(cursor.isa, address);
        self.spot(cursor.isa, CodeAddress::Return(cursor.pc))
    }

    /// The spot at `word`, if that is an address that a function could return to.
    pub fn return_spot(&mut self, isa: &'static Isa, word: u64) -> Option<Rc<Spot<C::Frame>>> {
        let address = CodeAddress::Return((isa.clean_code_address)(word));
        // Most words are not code, and would only crowd the cache.
        let known = self.spots.contains_key(&self.key(address));
        if !known && matches!(self.region(address), Region::Unmapped) {
            return None;
        }
        let spot = self.spot(isa_of(isa, word), address);
        (!matches!(spot.site.arrival, Arrival::Never | Arrival::FunctionStart)).then_some(spot)
    }

    #[inline(always)]
    fn key(&self, address: CodeAddress) -> (u64, u64) {
        (
            u64::from(self.code_id) << 1 | u64::from(matches!(address, CodeAddress::Return(_))),
            address.value(),
        )
    }

    #[inline(always)]
    pub fn spot(&mut self, isa: &'static Isa, address: CodeAddress) -> Rc<Spot<C::Frame>> {
        match self.spots.get(&self.key(address)) {
            Some(spot) => Rc::clone(spot),
            None => self.new_spot(isa, address),
        }
    }

    fn region(&mut self, address: CodeAddress) -> Region {
        match self.code.region(address.lookup()) {
            // A handler can return to a trampoline's first byte.
            Region::Unmapped => match self.code.region(address.value()) {
                trampoline @ Region::SignalTrampoline { .. } => trampoline,
                _ => Region::Unmapped,
            },
            region => region,
        }
    }

    #[cold]
    fn new_spot(&mut self, isa: &'static Isa, address: CodeAddress) -> Rc<Spot<C::Frame>> {
        let region = self.region(address);
        let unseen = |rule, arrival| Rc::new(Site::unseen(rule, arrival));
        let site = match (&region, address) {
            (Region::Module { module, bias }, CodeAddress::Exact(value)) => {
                module.site(isa, CodeAddress::Exact(value.wrapping_sub(*bias)))
            }
            (Region::Module { module, bias }, CodeAddress::Return(value)) => {
                module.site(isa, CodeAddress::Return(value.wrapping_sub(*bias)))
            }
            (Region::SignalTrampoline { start }, _) => {
                let offset = address.value().wrapping_sub(*start);
                unseen(Rule::signal(&isa.signal_trampoline, offset), Arrival::Unchecked)
            }
            (Region::Generated, _) => {
                Rc::new(Site::generated(isa, address, self.code.generated_code(address.lookup())))
            }
            (Region::MissingFile, _) => unseen(Rule::NoTable(Framing::Unknown), Arrival::Unchecked),
            (Region::Unmapped, _) => {
                unseen(Rule::End(End::Cut(Truncation::BadFrame)), Arrival::Never)
            }
        };
        let spot = Rc::new(Spot { address, site, region, frame: Cell::new(None) });
        self.spots.insert(self.key(address), Rc::clone(&spot));
        spot
    }

    #[inline(always)]
    pub fn frame(&mut self, spot: &Spot<C::Frame>) -> C::Frame {
        spot.frame.get().unwrap_or_else(|| self.new_frame(spot))
    }

    #[cold]
    pub fn mark(&mut self, mark: Mark) {
        if self.frames.len() < MAX_DEPTH {
            self.frames.push(self.code.mark(mark));
        }
    }

    #[cold]
    fn new_frame(&mut self, spot: &Spot<C::Frame>) -> C::Frame {
        let is_signal_frame = spot.site.rule.is_signal_frame();
        // No call precedes a trampoline, so its name must not be sought one byte back.
        let exact = CodeAddress::Exact(spot.address.value());
        let address = if is_signal_frame { exact } else { spot.address };
        let frame = self.code.frame(address, is_signal_frame);
        spot.frame.set(Some(frame));
        frame
    }
}

#[inline(always)]
fn isa_of(isa: &'static Isa, return_address: u64) -> &'static Isa {
    isa.modes.as_ref().map_or(isa, |modes| (modes.of_return_address)(return_address))
}
