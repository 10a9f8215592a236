//! An ELF file, as the unwinder reads it.

use sample_namer::ImageHandle;
use sample_unwind::{GoFrame, Instructions, Section};
use std::{cell::OnceCell, ops::Range, sync::Arc};

/// Go calls these on a fresh system stack, which has nothing above them.
const GO_ROOTS: [&str; 2] = ["runtime.mcall", "runtime.morestack"];
/// Go's signal handler makes it look as if the interrupted code had called these.
const GO_INJECTED: [&str; 3] = ["runtime.asyncPreempt", "runtime.sigpanic", "runtime.sigpanic0"];

pub struct Elf {
    image: Arc<ImageHandle>,
    /// The sections that have been asked for. The unwinder knows of five.
    sections: [OnceCell<(&'static str, Option<sample_symbols::Section>)>; 5],
}

impl Elf {
    pub fn new(image: Arc<ImageHandle>) -> Self {
        Self { image, sections: Default::default() }
    }
}

impl sample_unwind::Image for Elf {
    fn section(&self, name: &'static str) -> Option<Section<'_>> {
        let mut slots =
            self.sections.iter().map(|slot| slot.get_or_init(|| (name, self.image.table(name))));
        let section = slots.find(|(held, _)| *held == name)?.1.as_ref()?;
        Some(Section { address: section.address, bytes: &section.bytes })
    }

    fn code(&self, wanted: Range<u64>) -> Option<Instructions> {
        let piece = self.image.code(wanted)?;
        Some(Instructions { address: piece.address, bytes: Box::new(piece.bytes) })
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
