//! Linking objects into what the kernel's loader takes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use object::{Object, ObjectSection};

use super::Module;
use super::compile::Toolchain;
use crate::arch::Arch;
use crate::process::Run;
use crate::{tools, workspace};

/// Joins the objects into one relocatable file. With a Rust library, only what the linker sets
/// (the module's declaration, sysctls and initialisers) can reach is kept.
pub fn join(
    toolchain: &Toolchain,
    objects: &[PathBuf],
    library: Option<&Path>,
    out: &Path,
) -> Result<()> {
    let script = out.with_extension("ld");
    workspace::write(&script, linker_script(toolchain.arch, &linker_sets(objects)?))?;
    let mut ld = toolchain.linker();
    ld.arg("-r").arg("-T").arg(&script).arg("-o").arg(out).args(objects);
    match toolchain.arch {
        Arch::Amd64 => ld.arg("--build-id=sha1"),
        Arch::Arm64 => ld.arg("-zbti-report=error"),
    };
    if let Some(library) = library {
        ld.arg("--gc-sections").arg(library);
    }
    ld.run()
}

/// Makes the loadable module, which exports nothing, and moves its DWARF to a debug file.
pub fn finish(toolchain: &Toolchain, joined: &Path) -> Result<Module> {
    let full = joined.with_extension("ko.full");
    match toolchain.arch {
        Arch::Amd64 => {
            tools::objcopy()?
                .args(["--wildcard", "--localize-symbol=*"])
                .arg(joined)
                .arg(&full)
                .run()?;
        }
        Arch::Arm64 => {
            // The loader finds the linker sets of a shared object by these symbols.
            let exports = joined.with_extension("map");
            workspace::write(&exports, "{ global: __start_set_*; __stop_set_*; local: *; };\n")?;
            let sets = linker_sets(&[joined.to_owned()])?;
            let bounds =
                sets.iter().flat_map(|set| [format!("-u__start_{set}"), format!("-u__stop_{set}")]);
            toolchain
                .linker()
                .args([
                    "-shared",
                    "--hash-style=both",
                    "--no-relax",
                    "-znorelro",
                    "--build-id=sha1",
                ])
                .args(bounds)
                .arg("--version-script")
                .arg(exports)
                .arg("-o")
                .arg(&full)
                .arg(joined)
                .run()?;
        }
    }
    let module =
        Module { file: joined.with_extension("ko"), debug: joined.with_extension("ko.debug") };
    tools::objcopy()?.arg("--only-keep-debug").arg(&full).arg(&module.debug).run()?;
    tools::objcopy()?
        .args(["--strip-debug", "--add-gnu-debuglink"])
        .args([&module.debug, &full, &module.file])
        .run()?;
    Ok(module)
}

fn linker_sets(objects: &[PathBuf]) -> Result<BTreeSet<String>> {
    let mut sets = BTreeSet::new();
    for path in objects {
        let bytes = workspace::read(path)?;
        for section in object::File::parse(&*bytes)?.sections() {
            sets.extend(
                section.name().ok().filter(|name| name.starts_with("set_")).map(str::to_owned),
            );
        }
    }
    Ok(sets)
}

fn linker_script(arch: Arch, sets: &BTreeSet<String>) -> String {
    // The amd64 loader packs sections tightly and gives a page the rights of all that lie in it.
    let pad = if arch == Arch::Amd64 { ". = ALIGN(4096);" } else { "" };
    let sets: String =
        sets.iter().map(|set| format!("  {set} 0 : {{ KEEP(*({set})) }}\n")).collect();
    format!(
        "SECTIONS {{
  .text 0 : {{ *(.text .text.*) {pad} }}
  .rodata 0 : {{ *(.rodata .rodata.*) {pad} }}
  .data 0 : {{ *(.data .data.*) }}
{sets}  .bss 0 : {{ *(.bss .bss.*) }}
  /DISCARD/ : {{ *(.eh_frame .llvmbc .llvmcmd .llvm_addrsig) }}
}}
"
    )
}
