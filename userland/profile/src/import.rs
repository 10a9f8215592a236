//! Copying rows from one profile to another, each with all that it refers to.

use crate::{
    Call, CallId, Frame, FrameId, Function, Id, ImageId, LocationId, NameId, Process, ProcessId,
    Profile, Stack, StackId, WaitId, tables::Tables,
};

/// Each list has the new id of each row that has been copied.
pub(crate) struct Importer<'a> {
    from: &'a Profile,
    pub to: &'a mut Tables,
    names: Vec<Option<NameId>>,
    images: Vec<Option<ImageId>>,
    frames: Vec<Option<FrameId>>,
    locations: Vec<Option<LocationId>>,
    calls: Vec<Option<CallId>>,
    stacks: Vec<Option<StackId>>,
    waits: Vec<Option<WaitId>>,
}

/// The new id of a row. The first time, `$copy` gives it from the old row.
macro_rules! once {
    ($self:ident.$table:ident[$id:ident], |$row:ident| $copy:expr) => {
        $self.$table[$id.index()].unwrap_or_else(|| {
            let $row = &$self.from.$table[$id];
            let copied = $copy;
            *$self.$table[$id.index()].insert(copied)
        })
    };
}

impl<'a> Importer<'a> {
    pub fn new(from: &'a Profile, to: &'a mut Tables) -> Self {
        Self {
            from,
            to,
            names: vec![None; from.names.len()],
            images: vec![None; from.images.len()],
            frames: vec![None; from.frames.len()],
            locations: vec![None; from.locations.len()],
            calls: vec![None; from.calls.len()],
            stacks: vec![None; from.stacks.len()],
            waits: vec![None; from.waits.len()],
        }
    }

    /// A process's row, for the caller to add.
    pub fn process(&mut self, id: ProcessId) -> Process {
        let mut process = self.from.processes[id].clone();
        process.mappings.iter_mut().for_each(|mapping| mapping.image = self.image(mapping.image));
        process.mappings.sort_unstable();
        process
    }

    pub fn wait(&mut self, id: WaitId) -> WaitId {
        once!(self.waits[id], |wait| self.to.wait(wait))
    }

    #[inline]
    pub fn stack(&mut self, id: StackId) -> StackId {
        once!(self.stacks[id], |stack| {
            let (user, kernel) = (self.chain(stack.user), self.chain(stack.kernel));
            self.to.stack(Stack { user, kernel, ..*stack })
        })
    }

    fn chain(&mut self, innermost: Option<CallId>) -> Option<CallId> {
        let outwards = std::iter::successors(innermost, |&call| self.from.calls[call].caller);
        let missing = Vec::from_iter(outwards.take_while(|id| self.calls[id.index()].is_none()));
        for id in missing.into_iter().rev() {
            once!(self.calls[id], |call| {
                let caller = call.caller.and_then(|caller| self.calls[caller.index()]);
                let call = Call { caller, frame: self.frame(call.frame) };
                self.to.calls.intern(&mut self.to.profile.calls, &call)
            });
        }
        self.calls[innermost?.index()]
    }

    fn frame(&mut self, id: FrameId) -> FrameId {
        once!(self.frames[id], |frame| {
            let location = self.location(frame.location);
            self.to.frame(Frame { location, ..*frame })
        })
    }

    fn location(&mut self, id: LocationId) -> LocationId {
        once!(self.locations[id], |location| {
            let mut location = location.clone();
            location.image = location.image.map(|image| self.image(image));
            if let Function::Named { name, .. } = &mut location.function {
                *name = self.name(*name);
            }
            for source in &mut location.source {
                source.function = source.function.map(|name| self.name(name));
                source.file = source.file.map(|name| self.name(name));
            }
            self.to.location(location)
        })
    }

    fn image(&mut self, id: ImageId) -> ImageId {
        once!(self.images[id], |image| self.to.image(image).0)
    }

    fn name(&mut self, id: NameId) -> NameId {
        once!(self.names[id], |name| self.to.name(name))
    }
}
