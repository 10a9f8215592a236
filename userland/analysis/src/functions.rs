//! Stacks as lists of functions, for every view that does not go by address.

use crate::names::{base_name, printable};
use rustc_hash::FxHashMap;
use sample_profile::{self as model, FrameId, Id, ImageId, Location, LocationId, Profile, StackId};
use std::{borrow::Cow, ops::Index};

/// A row of [`Functions`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionId(pub u32);

impl FunctionId {
    /// The root of user frames that end early.
    pub const TRUNCATED: Self = Self(0);
    /// The root of kernel frames that end early.
    pub const KERNEL_TRUNCATED: Self = Self(1);
    /// All of a stack that has no frame.
    pub const NO_STACK: Self = Self(2);

    /// Whether it stands for frames that are missing.
    pub fn is_marker(self) -> bool {
        self <= Self::NO_STACK
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A function, inlined or not, or a marker in brackets.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function<'p> {
    /// Printable and never empty: a bare name, `file+0xSTART` or an address.
    pub name: Cow<'p, str>,
    pub is_kernel: bool,
    pub image: Option<ImageId>,
}

/// One step of a stack, by address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Step {
    Frame(FrameId),
    Marker(FunctionId),
}

/// The distinct functions of a profile.
#[derive(Debug)]
pub struct Functions<'p> {
    profile: &'p Profile,
    rows: Vec<Function<'p>>,
    /// The inline chains of all locations, end to end, each outermost first.
    chains: Vec<FunctionId>,
    /// Where each location's chain begins, and where the last ends.
    bounds: Vec<usize>,
}

impl<'p> Functions<'p> {
    pub fn new(profile: &'p Profile) -> Self {
        let marker =
            |name, is_kernel| Function { name: Cow::Borrowed(name), is_kernel, image: None };
        let mut rows = vec![
            marker("[truncated]", false),
            marker("[truncated]", true),
            marker("[no stack]", false),
        ];
        let mut ids = FxHashMap::default();
        let (mut chains, mut bounds) = (Vec::new(), vec![0]);
        for location in profile.locations.rows() {
            let Location { is_kernel, image, .. } = *location;
            for label in labels(location) {
                chains.push(*ids.entry((label, is_kernel, image)).or_insert_with(|| {
                    rows.push(Function { name: label.text(profile, image), is_kernel, image });
                    FunctionId(rows.len() as u32 - 1)
                }));
            }
            bounds.push(chains.len());
        }
        Self { profile, rows, chains, bounds }
    }

    /// Every function, in the order of the ids.
    pub fn rows(&self) -> &[Function<'p>] {
        &self.rows
    }

    /// The function at a location, then those inlined into it, outermost first. Never empty.
    /// Where the location has lines, this is its `source` in reverse.
    pub fn at(&self, location: LocationId) -> &[FunctionId] {
        &self.chains[self.bounds[location.index()]..self.bounds[location.index() + 1]]
    }

    /// Replaces `path` with a stack's functions and markers, root first. It is never left empty.
    pub fn of_stack(&self, stack: StackId, path: &mut Vec<FunctionId>) {
        path.clear();
        for step in steps(self.profile, stack) {
            match step {
                Step::Marker(marker) => path.push(marker),
                Step::Frame(frame) => {
                    path.extend(self.at(self.profile.frames[frame].location).iter().rev());
                }
            }
        }
        path.reverse();
    }
}

impl<'p> Index<FunctionId> for Functions<'p> {
    type Output = Function<'p>;

    fn index(&self, id: FunctionId) -> &Function<'p> {
        &self.rows[id.index()]
    }
}

/// A stack's frames and markers, innermost first. There is at least one.
pub fn steps(profile: &Profile, stack: StackId) -> impl Iterator<Item = Step> {
    let stack = profile.stacks[stack];
    let is_truncated = stack.truncation.is_some();
    let is_empty =
        stack.user.or(stack.kernel).is_none() && !is_truncated && !stack.kernel_truncated;
    let marker = |present: bool, marker| present.then_some(Step::Marker(marker));
    (profile.walk(stack.kernel).map(Step::Frame))
        .chain(marker(stack.kernel_truncated, FunctionId::KERNEL_TRUNCATED))
        .chain(profile.walk(stack.user).map(Step::Frame))
        .chain(marker(is_truncated, FunctionId::TRUNCATED))
        .chain(marker(is_empty, FunctionId::NO_STACK))
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Label {
    Name(model::NameId),
    Offset(u64),
    Signal,
    UnnamedInline,
}

fn labels(location: &Location) -> impl Iterator<Item = Label> {
    let outermost = match location.function {
        _ if location.is_signal_frame => Label::Signal,
        model::Function::Named { name, .. } => Label::Name(name),
        _ if let Some(name) = location.source.last().and_then(|source| source.function) => {
            Label::Name(name)
        }
        model::Function::Unnamed { start } => Label::Offset(start),
        model::Function::Unknown => Label::Offset(location.offset),
    };
    let inlined = location.source.iter().rev().skip(1);
    std::iter::once(outermost)
        .chain(inlined.map(|source| source.function.map_or(Label::UnnamedInline, Label::Name)))
}

impl Label {
    fn text(self, profile: &Profile, image: Option<ImageId>) -> Cow<'_, str> {
        match (self, image) {
            (Self::Name(name), _) if profile.names[name].trim().is_empty() => "[unnamed]".into(),
            (Self::Name(name), _) => printable(&profile.names[name]),
            (Self::Offset(offset), Some(image)) => {
                format!("{}+{offset:#x}", printable(base_name(&profile.images[image].path))).into()
            }
            (Self::Offset(address), None) => format!("{address:#x}").into(),
            (Self::Signal, _) => "[signal]".into(),
            (Self::UnnamedInline, _) => "[inlined]".into(),
        }
    }
}
