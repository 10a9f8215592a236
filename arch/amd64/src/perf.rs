//! How Linux numbers this architecture's registers and system calls.

use crate::isa::{AMD64, I386};
use sample_arch::{Isa, Registers, Width};

/// The `sample_regs_user` that [`registers`] decodes: `ax` to `ip`, then `r8` to `r15`.
pub const REGISTER_MASK: u64 = 0xff_01ff;

/// How many registers [`REGISTER_MASK`] selects.
pub const REGISTER_COUNT: usize = REGISTER_MASK.count_ones() as usize;

/// The instruction set of programs of this width.
pub fn isa(width: Width) -> &'static Isa {
    match width {
        Width::Bits32 => &I386,
        Width::Bits64 => &AMD64,
    }
}

/// Decodes the user registers of a perf_event sample.
pub fn registers(width: Width, values: &[u64; REGISTER_COUNT]) -> (&'static Isa, Registers) {
    let [ax, bx, cx, dx, si, di, bp, sp, ip, r8_to_r15 @ ..] = *values;
    let mut registers = Registers::new(ip);
    match width {
        Width::Bits32 => {
            for (number, value) in (0..).zip([ax, cx, dx, bx, sp, bp, si, di]) {
                registers.set(number, value & 0xffff_ffff);
            }
        }
        Width::Bits64 => {
            let all = [ax, dx, cx, bx, si, di, bp, sp].into_iter().chain(r8_to_r15);
            (0..).zip(all).for_each(|(number, value)| registers.set(number, value));
        }
    }
    (isa(width), registers)
}

/// Whether registers that were sampled in the kernel show that a system call led there.
pub fn shows_syscall(width: Width, registers: &Registers) -> bool {
    const RCX: u16 = 2;
    // The `syscall` instruction copies its return address there.
    width == Width::Bits64 && registers.get(RCX) == Some(registers.pc)
}

/// The DWARF numbers of the registers that carry a system call's arguments.
pub fn syscall_argument_registers(width: Width) -> &'static [u16] {
    match width {
        // The vdso's entry code borrows `ecx` and `ebp`, so these need not be the caller's.
        Width::Bits32 => &[],
        Width::Bits64 => &[5, 4, 1, 10, 8, 9],
    }
}

/// The name of a system call.
#[cfg(target_os = "linux")]
pub fn syscall_name(width: Width, number: usize) -> Option<&'static str> {
    match width {
        Width::Bits32 => syscalls::x86::Sysno::new(number).map(|call| call.name()),
        Width::Bits64 => syscalls::x86_64::Sysno::new(number).map(|call| call.name()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn registers_get_their_dwarf_numbers() {
        let values = core::array::from_fn(|index| 100 + index as u64);
        for width in [Width::Bits32, Width::Bits64] {
            let (isa, registers) = registers(width, &values);
            assert_eq!(registers.pc, 108);
            assert_eq!((registers.get(isa.fp), registers.get(isa.sp)), (Some(106), Some(107)));
            assert_eq!(registers.get(3), Some(101), "bx");
            assert_eq!(registers.get(15), (width == Width::Bits64).then_some(116));
        }
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn each_width_has_its_own_system_calls() {
        assert_eq!(syscall_name(Width::Bits64, 202), Some("futex"));
        assert_eq!(syscall_name(Width::Bits32, 240), Some("futex"));
        assert_eq!(syscall_name(Width::Bits64, 99_999), None);
    }
}
