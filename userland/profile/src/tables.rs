//! A profile whose rows can be found by their values, so that equal ones are stored once.

use crate::{
    CallId, Frame, FrameId, Image, ImageId, Location, LocationId, MAX_INLINE_DEPTH, NameId,
    Profile, SourceLine, Stack, StackId, Wait, WaitId, index::Index,
};
use rustc_hash::FxHashMap;

/// The longest name kept, in bytes.
const MAX_NAME_BYTES: usize = 64 * 1024;

#[derive(Debug)]
pub(crate) struct Tables {
    pub profile: Profile,
    pub calls: Index<CallId>,
    names: Index<NameId>,
    images: Index<ImageId>,
    serials: FxHashMap<u64, ImageId>,
    locations: Index<LocationId>,
    frames: Index<FrameId>,
    stacks: Index<StackId>,
    waits: Index<WaitId>,
}

impl Tables {
    pub fn new(profile: Profile) -> Self {
        Self {
            calls: Index::of(&profile.calls),
            names: Index::of(&profile.names),
            images: Index::of(&profile.images),
            serials: profile.images.iter().map(|(id, image)| (image.serial, id)).collect(),
            locations: Index::of(&profile.locations),
            frames: Index::of(&profile.frames),
            stacks: Index::of(&profile.stacks),
            waits: Index::of(&profile.waits),
            profile,
        }
    }

    pub fn name(&mut self, name: &str) -> NameId {
        let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
        self.names.intern_with(&mut self.profile.names, name, || name.into())
    }

    /// The image's id, and whether its row has changed: a build id can be learnt late.
    pub fn image(&mut self, image: &Image) -> (ImageId, bool) {
        let images = &mut self.profile.images;
        if image.serial == 0 {
            return (self.images.intern(images, image), false);
        }
        let id = *self.serials.entry(image.serial).or_insert_with(|| images.push(image.clone()));
        let has_changed = images[id] != *image;
        if has_changed {
            images[id] = image.clone();
        }
        (id, has_changed)
    }

    pub fn location(&mut self, mut location: Location) -> LocationId {
        limit_inline_depth(&mut location.source);
        self.locations.intern(&mut self.profile.locations, &location)
    }

    pub fn frame(&mut self, frame: Frame) -> FrameId {
        self.frames.intern(&mut self.profile.frames, &frame)
    }

    #[inline]
    pub fn stack(&mut self, stack: Stack) -> StackId {
        self.stacks.intern(&mut self.profile.stacks, &stack)
    }

    pub fn wait(&mut self, wait: &Wait) -> WaitId {
        self.waits.intern(&mut self.profile.waits, wait)
    }
}

pub(crate) fn limit_inline_depth(source: &mut Vec<SourceLine>) {
    source.drain(..source.len().saturating_sub(MAX_INLINE_DEPTH));
}
