//! How Linux numbers this architecture's registers and system calls.

use crate::isa::{ARM64, ARMV7, THUMB};
use sample_arch::{Isa, Registers, Width};

/// The `sample_regs_user` that [`registers`] decodes: `x0` to `x30`, `sp` and `pc`.
pub const REGISTER_MASK: u64 = (1 << 33) - 1;

/// How many registers [`REGISTER_MASK`] selects.
pub const REGISTER_COUNT: usize = REGISTER_MASK.count_ones() as usize;

/// The instruction set of programs of this width.
pub fn isa(width: Width) -> &'static Isa {
    match width {
        Width::Bits32 => &ARMV7,
        Width::Bits64 => &ARM64,
    }
}

/// Decodes the user registers of a perf_event sample.
pub fn registers(width: Width, values: &[u64; REGISTER_COUNT]) -> (&'static Isa, Registers) {
    let [general @ .., pc] = *values;
    if width == Width::Bits64 {
        return (&ARM64, Registers::from_parts(pc, u32::MAX, general));
    }
    let mut registers = Registers::new(pc);
    for (number, value) in (0..15).zip(general) {
        registers.set(number, value & 0xffff_ffff);
    }
    // perf_event leaves out the status register. Only Thumb code has a pc between words, and
    // a return address with its low bit set.
    let is_thumb = pc & 2 != 0 || general[14] & 1 != 0;
    (if is_thumb { &THUMB } else { &ARMV7 }, registers)
}

/// Whether registers that were sampled in the kernel show that a system call led there.
/// `svc` leaves no trace in them.
pub fn shows_syscall(_: Width, _: &Registers) -> bool {
    false
}

/// The DWARF numbers of the registers that carry a system call's arguments.
pub fn syscall_argument_registers(_: Width) -> &'static [u16] {
    &[0, 1, 2, 3, 4, 5]
}

/// The name of a system call.
#[cfg(target_os = "linux")]
pub fn syscall_name(width: Width, number: usize) -> Option<&'static str> {
    match width {
        Width::Bits32 => syscalls::arm::Sysno::new(number).map(|call| call.name()),
        Width::Bits64 => syscalls::aarch64::Sysno::new(number).map(|call| call.name()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn registers_get_their_dwarf_numbers() {
        let values = core::array::from_fn(|index| 4 * index as u64);
        let (isa, wide) = registers(Width::Bits64, &values);
        assert_eq!((wide.pc, wide.get(isa.sp), wide.get(isa.fp)), (128, Some(124), Some(116)));
        let (isa, narrow) = registers(Width::Bits32, &values);
        assert_eq!((narrow.pc, narrow.get(isa.sp), narrow.get(isa.fp)), (128, Some(52), Some(44)));
        assert_eq!(narrow.get(29), None);
    }

    #[test]
    fn thumb_code_is_told_by_its_return_address() {
        let mut values = [0; REGISTER_COUNT];
        values[14] = 0x8001;
        assert_eq!(registers(Width::Bits32, &values).0.fp, THUMB.fp);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn each_width_has_its_own_system_calls() {
        assert_eq!(syscall_name(Width::Bits64, 98), Some("futex"));
        assert_eq!(syscall_name(Width::Bits32, 240), Some("futex"));
    }
}
