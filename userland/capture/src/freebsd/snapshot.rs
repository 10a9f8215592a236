//! Reads a thread's stacks out of its record.

use super::{processes::Program, spaces::Evidence};
use crate::{AddressSpace, Snapshot, StackPiece, User, UserState, WalkedStack};
use sample_abi::{
    FilePage, RETURN_ADDRESS, Record, SectionKind, StepKey, Thread, ThreadFlags, UserRegisters,
    until_nul,
};
use sample_arch::{Arch, CodeAddress, Registers};
use sample_arch_native::Native;
use zerocopy::FromBytes;

fn frame(word: &[u8; 8]) -> CodeAddress {
    match u64::from_ne_bytes(*word) {
        address if address & RETURN_ADDRESS != 0 => CodeAddress::Return(address),
        address => CodeAddress::Exact(address | RETURN_ADDRESS),
    }
}

/// Calls `deliver` with the snapshot in `record`. `kernel` is room for its kernel frames.
pub fn with_snapshot(
    thread: &Thread,
    record: &Record<'_>,
    program: &mut Program,
    kernel: &mut Vec<CodeAddress>,
    deliver: impl FnOnce(Snapshot<'_>),
) {
    kernel.clear();
    let (mut saved, mut stack, mut pages) = (None, Vec::new(), Vec::new());
    let (mut addresses, mut missed_step) = (&[][..], None);
    for (kind, contents) in record.sections() {
        match kind {
            SectionKind::KERNEL_FRAMES => kernel.extend(contents.as_chunks().0.iter().map(frame)),
            SectionKind::USER_REGISTERS => saved = Some(contents),
            SectionKind::USER_FRAMES => addresses = contents.as_chunks().0,
            SectionKind::MISSED_STEP => missed_step = StepKey::read_from_bytes(contents).ok(),
            SectionKind::USER_STACK => {
                let piece = u64::read_from_prefix(contents).ok();
                stack.extend(piece.map(|(address, bytes)| StackPiece { address, bytes }));
            }
            SectionKind::FILE_PAGES => {
                let entries = contents.chunks_exact(size_of::<FilePage>());
                pages.extend(entries.filter_map(|bytes| FilePage::read_from_bytes(bytes).ok()));
            }
            _ => {}
        }
    }
    let (time, version, key) = (thread.time, thread.map_version, program.process.key);
    let (registers, unknown);
    let user = if thread.flags.contains(ThreadFlags::NO_USER) {
        User::None
    } else if !addresses.is_empty() && time >= program.sure_from {
        let address_space = program.spaces.at(Evidence { time, version, pages: &[] });
        User::Walked(WalkedStack { isa: Native::ISAS[0], addresses, address_space })
    } else if let Some(Ok((saved, _))) = saved.map(UserRegisters::read_from_prefix)
        && let Some(isa) = Native::ISAS.get(usize::from(saved.isa))
    {
        registers = Registers::from_parts(saved.pc, saved.known, saved.values);
        let (address, object) = (saved.pc, thread.code_object);
        pages.extend((object != 0).then_some(FilePage { address, object, reserved: 0 }));
        let is_sure = time >= program.sure_from;
        // A step from other mappings would give every later sample wrong callers.
        missed_step =
            missed_step.filter(|_| is_sure && program.spaces.exact(time, version).is_some());
        let address_space = if is_sure {
            program.spaces.at(Evidence { time, version, pages: &pages })
        } else {
            unknown = AddressSpace::new(Vec::new());
            &unknown
        };
        User::State(UserState {
            frame_chain: &[],
            missed_step,
            isa,
            registers: &registers,
            in_syscall: saved.in_syscall != 0,
            stack: &stack,
            stack_limit: saved.stack_limit,
            address_space,
        })
    } else {
        User::Unavailable
    };
    deliver(Snapshot {
        time: thread.time,
        process: key,
        tid: thread.tid,
        thread_name: until_nul(&thread.name),
        kernel,
        kernel_truncated: thread.flags.contains(ThreadFlags::KERNEL_TRUNCATED),
        user,
    });
}
