//! Everything about logs that depends on the architecture.

use object::elf;
use serde::Serialize;

/// The kernel that printed a trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum System {
    #[default]
    FreeBsd,
    Linux,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arch {
    Amd64,
    I386,
    Arm64,
    Arm,
    PowerPc,
    S390,
    RiscV,
    Mips,
    Loongson,
}

/// An interrupted pc this low is a call through a null pointer, not user code.
pub(crate) const NULL_PAGE_END: u64 = 0x1000;

/// In DWARF's order.
const AMD64_REGISTERS: [&str; 8] = ["rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp"];
const I386_REGISTERS: [&str; 8] = ["eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi"];
const RISCV_REGISTERS: [&str; 32] = [
    "zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1", "a0", "a1", "a2", "a3", "a4",
    "a5", "a6", "a7", "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11", "t3", "t4",
    "t5", "t6",
];
const LOONGARCH_REGISTERS: [&str; 32] = [
    "zero", "ra", "tp", "sp", "a0", "a1", "a2", "a3", "a4", "a5", "a6", "a7", "t0", "t1", "t2",
    "t3", "t4", "t5", "t6", "t7", "t8", "u0", "s9", "s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7",
    "s8",
];

/// Linux's entry points after which a list names the interrupted pc itself.
const LINUX_TRAP_ENTRIES: [&str; 12] = [
    "el1h_64_irq",
    "el1h_64_fiq",
    "el1h_64_sync",
    "el1h_64_error",
    "el1_irq",
    "__irq_svc",
    "__fiq_svc",
    "__dabt_svc",
    "__pabt_svc",
    "__und_svc",
    "__und_svc_finish",
    "asm_common_interrupt",
];

/// FreeBSD's x86 trap entry, after which a `#N` list omits the faulting pc.
pub(crate) const FREEBSD_X86_TRAP_ENTRY: [&str; 1] = ["calltrap"];
/// The same on arm64 and riscv64.
pub(crate) const FREEBSD_OTHER_TRAP_ENTRIES: [&str; 2] =
    ["handle_el1h_sync", "cpu_exception_handler_supervisor"];

/// Whether the frame that a list prints after one of `symbol` is an interrupted pc.
pub(crate) fn precedes_interrupted_pc(system: System, symbol: &str) -> bool {
    match system {
        System::FreeBsd => symbol == "exception_exit",
        System::Linux => {
            LINUX_TRAP_ENTRIES.contains(&symbol)
                || symbol.starts_with("asm_sysvec_")
                || symbol.starts_with("asm_exc_")
        }
    }
}

/// Whether an address that has no symbol lies in the kernel. `wide` says that addresses have 64 bits.
pub(crate) fn is_kernel_address(
    system: System,
    arch: Option<Arch>,
    wide: bool,
    address: u64,
) -> bool {
    match (system, arch) {
        (_, _) if address == u64::MAX || address == u64::from(u32::MAX) => false,
        // These kernels have an address space of their own.
        (System::Linux, Some(Arch::S390)) => address != 0,
        (_, _) if wide || address > u64::from(u32::MAX) => address >> 63 == 1,
        (System::FreeBsd, Some(Arch::Arm)) => address >= 0xc000_0000,
        (System::FreeBsd, _) => address != 0,
        // Modules lie just under the kernel.
        (System::Linux, Some(Arch::Arm)) => address >= 0xbf00_0000,
        (System::Linux, Some(Arch::I386 | Arch::PowerPc)) => address >= 0xc000_0000,
        (System::Linux, _) => address >= 0x8000_0000,
    }
}

impl Arch {
    pub(crate) fn of_elf(machine: u16) -> Option<Self> {
        Some(match machine {
            elf::EM_X86_64 => Self::Amd64,
            elf::EM_386 => Self::I386,
            elf::EM_AARCH64 => Self::Arm64,
            elf::EM_ARM => Self::Arm,
            elf::EM_PPC | elf::EM_PPC64 => Self::PowerPc,
            elf::EM_S390 => Self::S390,
            elf::EM_RISCV => Self::RiscV,
            elf::EM_MIPS => Self::Mips,
            elf::EM_LOONGARCH => Self::Loongson,
            _ => return None,
        })
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::I386 => "i386",
            Self::Arm64 => "arm64",
            Self::Arm => "arm",
            Self::PowerPc => "powerpc",
            Self::S390 => "s390",
            Self::RiscV => "riscv",
            Self::Mips => "mips",
            Self::Loongson => "loongarch",
        }
    }

    /// Old arm64 kernels print some of arm's lines.
    pub(crate) fn can_log_as(self, logged: Self) -> bool {
        self == logged || (self, logged) == (Self::Arm64, Self::Arm)
    }

    /// How far before the return address a log places a caller.
    pub(crate) fn caller_bias(self, system: System) -> u64 {
        match (system, self) {
            (System::FreeBsd, Self::Arm64 | Self::RiscV | Self::PowerPc) => 4,
            _ => 0,
        }
    }

    /// Whether the kernel's walk can miss the caller of a function that has no frame yet.
    pub(crate) fn may_skip_leaf_caller(self, system: System) -> bool {
        system == System::FreeBsd || !matches!(self, Self::Amd64 | Self::Arm | Self::Mips)
    }

    /// How far past the return address GCC can place a call site: PowerPC restores its TOC
    /// pointer after a call, and that instruction counts as part of it.
    pub(crate) fn call_site_slack(self) -> u64 {
        if self == Self::PowerPc { 4 } else { 0 }
    }

    /// Where the instruction before `return_address` goes, if it is a direct call. `code` is the
    /// eight bytes before that address.
    pub(crate) fn direct_call(
        self,
        code: [u8; 8],
        big_endian: bool,
        return_address: u64,
    ) -> Option<u64> {
        let word = last_word(code, big_endian);
        let signed = word as i32;
        let distance = match self {
            Self::Amd64 | Self::I386 if code[3] == 0xe8 => signed,
            Self::Arm64 if word >> 26 == 0b10_0101 => (signed << 6 >> 4) - 4,
            Self::Arm if word >> 24 == 0xeb => (signed << 8 >> 6) + 4,
            Self::PowerPc if word & 0xfc00_0003 == 0x4800_0001 => (signed << 6 >> 6 & !3) - 4,
            _ => return None,
        };
        Some(return_address.wrapping_add_signed(distance.into()))
    }

    /// Whether the instruction that ends `code` calls through a register.
    pub(crate) fn is_indirect_call(self, code: [u8; 8], big_endian: bool) -> bool {
        let word = last_word(code, big_endian);
        match self {
            Self::Arm64 => word & 0xffff_fc1f == 0xd63f_0000,
            Self::Arm => word & 0x0fff_fff0 == 0x012f_ff30,
            Self::PowerPc => word == 0x4e80_0421,
            _ => false,
        }
    }

    /// The DWARF number of a general register, by its lower-case name in a log.
    pub(crate) fn dwarf_register(self, name: &str) -> Option<u16> {
        let listed =
            |names: &[&str]| names.iter().position(|&known| known == name).map(|n| n as u16);
        let numbered = |prefix: &str, end: u16| {
            name.strip_prefix(prefix)?.parse::<u16>().ok().filter(|&number| number < end)
        };
        match (self, name) {
            (Self::Amd64, _) => listed(&AMD64_REGISTERS).or(numbered("r", 16).filter(|&n| n >= 8)),
            (Self::I386, _) => listed(&I386_REGISTERS),
            (Self::Arm64, "lr") => Some(30),
            (Self::Arm64, "sp") => Some(31),
            (Self::Arm64, _) => numbered("x", 31),
            (Self::Arm, "fp") => Some(11),
            (Self::Arm, "ip") => Some(12),
            (Self::Arm, "sp" | "ssp") => Some(13),
            (Self::Arm, "lr" | "slr") => Some(14),
            (Self::Arm | Self::S390, _) => numbered("r", 16),
            (Self::PowerPc, _) => numbered("r", 32),
            (Self::RiscV, _) => listed(&RISCV_REGISTERS),
            (Self::Mips, _) => numbered("$", 32),
            (Self::Loongson, _) => listed(&LOONGARCH_REGISTERS),
        }
    }
}

fn last_word([.., a, b, c, d]: [u8; 8], big_endian: bool) -> u32 {
    if big_endian { u32::from_be_bytes([a, b, c, d]) } else { u32::from_le_bytes([a, b, c, d]) }
}
