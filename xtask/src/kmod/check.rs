//! Refusing, at build time, a module that would fail to load or could panic the kernel.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{
    Object, ObjectSection, ObjectSymbol, Relocation, RelocationFlags, RelocationTarget,
    SectionFlags, SectionIndex, SymbolKind, elf,
};

use crate::arch::Arch;
use crate::workspace;

type Elf<'data> = ElfFile64<'data>;

/// What the module's panic handler calls. Nothing defines it.
const PANIC_MARKER: &str = "sample_kernel_code_must_not_panic";

const AMD64_RELOCATIONS: &[u32] = &[
    elf::R_X86_64_NONE,
    elf::R_X86_64_64,
    elf::R_X86_64_PC32,
    elf::R_X86_64_PLT32,
    elf::R_X86_64_32S,
];
const ARM64_RELOCATIONS: &[u32] = &[
    elf::R_AARCH64_NONE,
    elf::R_AARCH64_RELATIVE,
    elf::R_AARCH64_ABS64,
    elf::R_AARCH64_GLOB_DAT,
    elf::R_AARCH64_JUMP_SLOT,
];
const ARM64_BRANCHES: &[u32] = &[
    elf::R_AARCH64_CALL26,
    elf::R_AARCH64_JUMP26,
    elf::R_AARCH64_CONDBR19,
    elf::R_AARCH64_TSTBR14,
];
/// `bti c`, `bti jc`, `paciasp` and `pacibsp`: where an indirect call may land.
const LANDING_PADS: [u32; 4] = [0xd503_245f, 0xd503_24df, 0xd503_233f, 0xd503_237f];
const ARM64_MAX_SEGMENTS: usize = 4;

/// Checks the joined object, whose relocations still show who refers to whom.
pub fn joined(arch: Arch, path: &Path) -> Result<()> {
    let bytes = workspace::read(path)?;
    let file = Elf::parse(&*bytes)?;
    ensure!(
        file.section_by_name("set_modmetadata_set").is_some(),
        "{} declares no module, so loading it would do nothing",
        path.display()
    );
    let code = Code::new(&file);
    let panics = code.panic_sites();
    ensure!(
        panics.is_empty(),
        "Rust code in the kernel must not be able to panic, but these places can:\n{}\n\
         For source lines, give the addresses to `llvm-symbolizer --obj={}`.",
        panics.join("\n"),
        path.display()
    );
    if arch == Arch::Arm64 {
        let bare = code.without_landing_pad()?;
        ensure!(
            bare.is_empty(),
            "these may be called through a pointer, but have no BTI landing pad: {bare:?}"
        );
    }
    Ok(())
}

/// Checks the finished module against what the kernel's loader supports.
pub fn loadable(arch: Arch, path: &Path) -> Result<()> {
    let bytes = workspace::read(path)?;
    let file = Elf::parse(&*bytes)?;
    let (used, supported): (BTreeSet<u32>, _) = match arch {
        Arch::Amd64 => {
            (relocations(&file).map(|(_, _, r)| r_type(&r)).collect(), AMD64_RELOCATIONS)
        }
        Arch::Arm64 => {
            let is_load =
                |header: &&elf::ProgramHeader64<_>| header.p_type(file.endian()) == elf::PT_LOAD;
            let segments = file.elf_program_headers().iter().filter(is_load).count();
            ensure!(segments <= ARM64_MAX_SEGMENTS, "the loader cannot map {segments} segments");
            ensure!(
                file.dynamic_symbols().any(|symbol| symbol.name() == Ok("__start_set_sysinit_set")),
                "the loader would not find the module's initialisers"
            );
            let dynamic = file.dynamic_relocations().into_iter().flatten();
            (dynamic.map(|(_, r)| r_type(&r)).collect(), ARM64_RELOCATIONS)
        }
    };
    let lacking: Vec<_> = used.iter().filter(|kind| !supported.contains(kind)).collect();
    ensure!(
        lacking.is_empty(),
        "the {arch} loader lacks relocation types {lacking:?}; see `readelf -r {}`",
        path.display()
    );
    ensure!(
        !imports(&file).any(|name| name == "bcmp"),
        "the module calls bcmp, which the kernel lacks"
    );
    Ok(())
}

/// Checks that this kernel exports all that the module imports. The loader also binds to local
/// symbols, but only while a sysctl allows it.
pub fn links_against(module: &Path, kernel: &Path) -> Result<()> {
    let (module_bytes, kernel_bytes) = (workspace::read(module)?, workspace::read(kernel)?);
    let (module_file, kernel_file) = (Elf::parse(&*module_bytes)?, Elf::parse(&*kernel_bytes)?);
    let exports: HashSet<&str> = kernel_file
        .dynamic_symbols()
        .filter(|symbol| symbol.is_global() && !symbol.is_undefined())
        .filter_map(|symbol| symbol.name().ok())
        .collect();
    let missing: Vec<_> = imports(&module_file).filter(|name| !exports.contains(name)).collect();
    ensure!(
        missing.is_empty(),
        "{} needs symbols that {} does not export: {}",
        module.display(),
        kernel.display(),
        missing.join(", ")
    );
    Ok(())
}

fn imports<'file>(file: &'file Elf<'_>) -> impl Iterator<Item = &'file str> {
    file.symbols()
        .filter(|symbol| symbol.is_undefined() && !symbol.is_weak())
        .filter_map(|symbol| symbol.name().ok())
        // Headers name the bounds of linker sets that the module never uses.
        .filter(|name| {
            !name.is_empty()
                && !name.starts_with("__start_set_")
                && !name.starts_with("__stop_set_")
        })
}

/// The relocations of the sections that get loaded, each with its section and offset.
fn relocations<'file>(
    file: &'file Elf<'_>,
) -> impl Iterator<Item = (SectionIndex, u64, Relocation)> + 'file {
    file.sections()
        .filter(|section| matches!(section.flags(), SectionFlags::Elf { sh_flags } if sh_flags & u64::from(elf::SHF_ALLOC) != 0))
        .flat_map(|section| section.relocations().map(move |(offset, r)| (section.index(), offset, r)))
}

fn r_type(relocation: &Relocation) -> u32 {
    match relocation.flags() {
        RelocationFlags::Elf { r_type } => r_type,
        _ => unreachable!("an ELF file has ELF relocations"),
    }
}

struct Function {
    name: String,
    section: SectionIndex,
    range: Range<u64>,
}

/// The functions of a relocatable file, and the references between them.
struct Code<'file> {
    file: &'file Elf<'file>,
    functions: Vec<Function>,
}

impl<'file> Code<'file> {
    fn new(file: &'file Elf<'file>) -> Self {
        let functions = file
            .symbols()
            .filter(|symbol| symbol.kind() == SymbolKind::Text)
            .filter_map(|symbol| {
                Some(Function {
                    name: format!("{:#}", rustc_demangle::demangle(symbol.name().ok()?)),
                    section: symbol.section_index()?,
                    range: symbol.address()..symbol.address() + symbol.size(),
                })
            })
            .collect();
        Code { file, functions }
    }

    fn function_at(&self, section: SectionIndex, offset: u64) -> Option<&Function> {
        self.functions.iter().find(|f| f.section == section && f.range.contains(&offset))
    }

    /// The function of this file whose entry the relocation refers to.
    fn entry_of(&self, relocation: &Relocation) -> Option<&Function> {
        let RelocationTarget::Symbol(index) = relocation.target() else { return None };
        let symbol = self.file.symbol_by_index(index).ok()?;
        // An amd64 displacement counts from its own end.
        let is_displacement =
            matches!(r_type(relocation), elf::R_X86_64_PC32 | elf::R_X86_64_PLT32);
        let addend = relocation.addend() + if is_displacement { 4 } else { 0 };
        let offset = symbol.address().wrapping_add_signed(addend);
        self.function_at(symbol.section_index()?, offset).filter(|f| f.range.start == offset)
    }

    fn target_name(&self, relocation: &Relocation) -> Option<&str> {
        let RelocationTarget::Symbol(index) = relocation.target() else { return None };
        let import = || self.file.symbol_by_index(index).ok()?.name().ok();
        self.entry_of(relocation).map(|function| &*function.name).or_else(import)
    }

    /// The places in our code that lead to the panic handler, directly or through `core`.
    fn panic_sites(&self) -> Vec<String> {
        let calls: Vec<(&str, u64, &str)> = relocations(self.file)
            .filter_map(|(section, offset, relocation)| {
                let caller = self.function_at(section, offset).map_or("data", |f| &f.name);
                Some((caller, offset, self.target_name(&relocation)?))
            })
            .collect();
        let mut sites = Vec::new();
        let mut seen = HashSet::from([PANIC_MARKER]);
        let mut pending = vec![PANIC_MARKER];
        while let Some(doomed) = pending.pop() {
            for &(caller, offset, _) in calls.iter().filter(|call| call.2 == doomed) {
                if !caller.starts_with("core::") && !caller.ends_with("rust_begin_unwind") {
                    sites.push(format!("  {offset:#x} in {caller}, through {doomed}"));
                } else if seen.insert(caller) {
                    pending.push(caller);
                }
            }
        }
        sites
    }

    /// The arm64 functions whose address is taken and where a CPU with BTI would trap.
    fn without_landing_pad(&self) -> Result<BTreeSet<&str>> {
        let mut bare = BTreeSet::new();
        for (_, _, relocation) in relocations(self.file) {
            let is_branch = ARM64_BRANCHES.contains(&r_type(&relocation));
            let Some(function) = self.entry_of(&relocation).filter(|_| !is_branch) else {
                continue;
            };
            let code = self.file.section_by_index(function.section)?.data()?;
            let first = code.get(function.range.start as usize..).and_then(<[u8]>::first_chunk);
            if !first.is_some_and(|word| LANDING_PADS.contains(&u32::from_le_bytes(*word))) {
                bare.insert(&*function.name);
            }
        }
        Ok(bare)
    }
}
