//! Copying the end of a profile, with only the rows that it uses.

use crate::{
    Call, CallId, Frame, FrameId, Function, Id, ImageId, LocationId, NameId, ProcessId, Profile,
    Sample, Span, Stack, StackId, Thread, ThreadId, WaitId,
};

/// Each list has the new id of each old row that has been copied.
pub(crate) struct Copier<'p> {
    old: &'p Profile,
    new: Profile,
    names: Vec<Option<NameId>>,
    images: Vec<Option<ImageId>>,
    locations: Vec<Option<LocationId>>,
    frames: Vec<Option<FrameId>>,
    calls: Vec<Option<CallId>>,
    stacks: Vec<Option<StackId>>,
    processes: Vec<Option<ProcessId>>,
    threads: Vec<Option<ThreadId>>,
    waits: Vec<Option<WaitId>>,
}

/// The new id of a row. The first time, `$copy` makes the new row from the old one.
macro_rules! copy_once {
    ($self:ident.$table:ident[$id:ident], |$old:ident| $copy:expr) => {{
        $self.$table[$id.index()].unwrap_or_else(|| {
            let $old = &$self.old.$table[$id];
            let row = $copy;
            *$self.$table[$id.index()].insert($self.new.$table.push(row))
        })
    }};
}

impl<'p> Copier<'p> {
    /// Copies the samples from `start_ns` on, and the spans from `start_round` on.
    pub fn new(old: &'p Profile, start_ns: u64, start_round: u64) -> Self {
        let new = Profile {
            run: old.run.clone(),
            time_ns: start_ns..old.time_ns.end,
            rounds: start_round..old.rounds.end,
            counts: old.counts.clone(),
            notices: old.notices.clone(),
            ..Profile::default()
        };
        let mut copier = Self {
            old,
            new,
            names: vec![None; old.names.len()],
            images: vec![None; old.images.len()],
            locations: vec![None; old.locations.len()],
            frames: vec![None; old.frames.len()],
            calls: vec![None; old.calls.len()],
            stacks: vec![None; old.stacks.len()],
            processes: vec![None; old.processes.len()],
            threads: vec![None; old.threads.len()],
            waits: vec![None; old.waits.len()],
        };
        for &sample in old.samples.iter().filter(|sample| sample.time_ns >= start_ns) {
            let (thread, stack) = (copier.thread(sample.thread), copier.stack(sample.stack));
            copier.new.samples.push(Sample { thread, stack, ..sample });
        }
        for span in old.spans.iter().filter(|span| span.end_round > start_round) {
            let span = copier.span(span);
            copier.new.spans.push(span);
        }
        copier
    }

    pub fn finish(self) -> Profile {
        self.new
    }

    /// The span with its ids in the new profile. It is not added there.
    pub fn span(&mut self, span: &Span) -> Span {
        let id = span.wait;
        let wait = copy_once!(self.waits[id], |old| old.clone());
        Span { thread: self.thread(span.thread), stack: self.stack(span.stack), wait, ..*span }
    }

    pub fn process(&mut self, id: ProcessId) -> ProcessId {
        copy_once!(self.processes[id], |old| {
            let mut process = old.clone();
            process
                .mappings
                .iter_mut()
                .for_each(|mapping| mapping.image = self.image(mapping.image));
            process.mappings.sort_unstable();
            process
        })
    }

    pub fn copied_thread(&self, id: ThreadId) -> Option<ThreadId> {
        self.threads[id.index()]
    }

    fn thread(&mut self, id: ThreadId) -> ThreadId {
        copy_once!(self.threads[id], |old| Thread {
            process: self.process(old.process),
            ..old.clone()
        })
    }

    fn stack(&mut self, id: StackId) -> StackId {
        copy_once!(self.stacks[id], |old| Stack {
            user: self.chain(old.user),
            kernel: self.chain(old.kernel),
            ..*old
        })
    }

    fn chain(&mut self, innermost: Option<CallId>) -> Option<CallId> {
        let outwards = std::iter::successors(innermost, |&call| self.old.calls[call].caller);
        let missing =
            Vec::from_iter(outwards.take_while(|call| self.calls[call.index()].is_none()));
        for id in missing.into_iter().rev() {
            copy_once!(self.calls[id], |old| Call {
                caller: old.caller.and_then(|caller| self.calls[caller.index()]),
                frame: self.frame(old.frame),
            });
        }
        self.calls[innermost?.index()]
    }

    fn frame(&mut self, id: FrameId) -> FrameId {
        copy_once!(self.frames[id], |old| Frame { location: self.location(old.location), ..*old })
    }

    fn location(&mut self, id: LocationId) -> LocationId {
        copy_once!(self.locations[id], |old| {
            let mut location = old.clone();
            location.image = old.image.map(|image| self.image(image));
            if let Function::Named { name, .. } = &mut location.function {
                *name = self.name(*name);
            }
            for source in &mut location.source {
                source.function = source.function.map(|name| self.name(name));
                source.file = source.file.map(|name| self.name(name));
            }
            location
        })
    }

    fn image(&mut self, id: ImageId) -> ImageId {
        copy_once!(self.images[id], |old| old.clone())
    }

    fn name(&mut self, id: NameId) -> NameId {
        copy_once!(self.names[id], |old| old.clone())
    }
}
