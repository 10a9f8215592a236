//! An ELF file, as the unwinder reads it.

use sample_symbols::{self as symbols, Bytes, Image};
use sample_unwind::{GoFrame, Instructions, Section};
use std::{
    cell::{OnceCell, RefCell},
    ops::Range,
    sync::Arc,
};

/// Go calls these on a fresh system stack, which has nothing above them.
const GO_ROOTS: [&str; 2] = ["runtime.mcall", "runtime.morestack"];
/// Go's signal handler makes it look as if the interrupted code had called these.
const GO_INJECTED: [&str; 3] = ["runtime.asyncPreempt", "runtime.sigpanic", "runtime.sigpanic0"];

pub struct Elf {
    image: Arc<Image>,
    /// The sections that have been asked for. The unwinder knows of five.
    sections: [OnceCell<(&'static str, Option<symbols::Section>)>; 5],
    /// The last function that was too large for the image's own cache of code.
    large_function: RefCell<Option<(u64, Bytes)>>,
}

impl Elf {
    pub fn new(image: Arc<Image>) -> Self {
        Self { image, sections: Default::default(), large_function: RefCell::default() }
    }

    fn load(&self, name: &str) -> Option<symbols::Section> {
        match name {
            ".eh_frame" => self.image.eh_frame(),
            ".eh_frame_hdr" => self.image.eh_frame_hdr(),
            ".debug_frame" => self.image.debug_frame(),
            _ => self.image.section(name),
        }
    }
}

impl sample_unwind::Image for Elf {
    fn section(&self, name: &'static str) -> Option<Section<'_>> {
        let mut slots =
            self.sections.iter().map(|slot| slot.get_or_init(|| (name, self.load(name))));
        let section = slots.find(|(held, _)| *held == name)?.1.as_ref()?;
        Some(Section { address: section.address, bytes: &section.bytes })
    }

    fn code(&self, wanted: Range<u64>) -> Option<Instructions> {
        let covers = |(address, bytes): &(u64, Bytes)| {
            *address <= wanted.start && wanted.end - address <= bytes.len() as u64
        };
        let length = wanted.end.checked_sub(wanted.start)?;
        let piece = self.image.code(wanted.start).map(|piece| (piece.address, piece.bytes))?;
        let (address, bytes) = Some(piece).filter(covers).or_else(|| {
            let mut held = self.large_function.borrow_mut();
            if !held.as_ref().is_some_and(covers) {
                *held = Some((wanted.start, self.image.read(wanted.start, length)?));
            }
            held.clone()
        })?;
        Some(Instructions { address, bytes: Box::new(bytes) })
    }

    fn function(&self, address: u64) -> Option<Range<u64>> {
        self.image.function_range(address)
    }

    fn entry(&self) -> u64 {
        self.image.entry()
    }

    fn go_frame(&self, address: u64) -> Option<GoFrame> {
        let frame = self.image.go_frame(address)?;
        Some(if frame.top_frame || GO_ROOTS.contains(&&*frame.name) {
            GoFrame::Root
        } else if frame.sp_write {
            GoFrame::SwitchesStack
        } else if GO_INJECTED.contains(&&*frame.name) {
            GoFrame::Injected(frame.sp_delta)
        } else {
            GoFrame::Called(frame.sp_delta)
        })
    }
}
