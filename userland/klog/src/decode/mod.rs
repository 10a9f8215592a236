//! Adds to a trace what the kernel's debug files know of it.

mod binary;
mod calls;
mod die;
mod doubts;
mod guesses;
mod instruction;
mod locate;
mod modules;
mod site;
mod types;
mod variables;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use sample_symbols::{Detail, Files, Image};

use binary::Binary;
use modules::Modules;
use site::CodeSite;

use crate::arch::{self, System};
use crate::trace::{Frame, SourceLine, Trace};
use crate::{diagnosis, syntax};

/// More than the first line of any kernel's banner.
const MAX_BANNER: u64 = 1024;

/// Why debug files cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{0}; the kernel must be an ELF file, such as /boot/kernel/kernel or vmlinux (not vmlinuz)"
    )]
    Kernel(sample_symbols::Error),
    #[error("cannot read the folder of modules {}: {cause}", path.display())]
    Modules { path: PathBuf, cause: std::io::Error },
}

/// A kernel and its modules, for decoding the traces that they printed.
pub struct Decoder {
    files: Files,
    kernel: Rc<Binary>,
    modules: Modules,
    version: Option<(System, String)>,
    checked_calls: calls::CheckedCalls,
    /// Where earlier traces showed FreeBSD's modules to be.
    module_slides: RefCell<Vec<(Rc<Binary>, u64)>>,
}

impl Decoder {
    /// `kernel` is the kernel's file or its debug file, or a folder that holds one.
    ///
    /// Modules are looked for under `module_folders`, or without any, where the system keeps
    /// those of this kernel.
    pub fn open(kernel: &Path, module_folders: &[PathBuf]) -> Result<Self, Error> {
        for path in module_folders {
            path.read_dir().map_err(|cause| Error::Modules { path: path.clone(), cause })?;
        }
        let inside = ["kernel", "kernel.debug", "vmlinux"].map(|name| kernel.join(name));
        let path = inside.iter().find(|path| path.is_file()).map_or(kernel, PathBuf::as_path);
        let files = Files::direct();
        let image = files.open(path).map_err(Error::Kernel)?;
        let version = version(&image);
        let linux = version.as_ref().filter(|(system, _)| *system == System::Linux);
        let release = linux.and_then(|(_, version)| version.split(' ').next());
        let modules = Modules::new(files.clone(), module_folders, path, release);
        Ok(Self {
            files,
            kernel: Binary::new(image, None),
            modules,
            version,
            checked_calls: calls::CheckedCalls::default(),
            module_slides: RefCell::default(),
        })
    }

    /// Whether the kernel has DWARF. Without it, frames get no lines and calls are not checked.
    pub fn has_debug_info(&self) -> bool {
        self.kernel.image.dwarf_path().is_some()
    }

    /// What has gone wrong with the files since the last call, such as damage.
    pub fn take_warnings(&self) -> Vec<String> {
        self.files.take_warnings()
    }

    /// Fills in sources, variables, calls and verdicts, and adds to the trace's warnings.
    pub fn decode(&self, trace: &mut Trace) {
        // kgdb has had the dump and the right files.
        if trace.is_from_kgdb {
            return;
        }
        if let Some(refusal) = self.refusal(trace) {
            return trace.warnings.push(refusal);
        }
        insert_unlisted_trap(trace);
        let sites = self.locate(trace);
        for (frame, site) in trace.frames.iter_mut().zip(&sites) {
            if let Ok(site) = site {
                self.describe(frame, site);
            }
        }
        self.check_calls(trace, &sites);
        self.judge_guesses(&mut trace.frames, &sites);
        let stopped = diagnosis::stopped_frame(trace)
            .and_then(|index| Some((&trace.frames[index], sites[index].as_ref().ok()?)));
        let explained = stopped.map(|(frame, site)| instruction::explain(trace, frame, site));
        let other_code =
            stopped.filter(|_| matches!(explained, Some(Err(_)))).map(|(frame, _)| frame);
        let mismatches = self.mismatches(trace, &sites, other_code);
        if mismatches.is_empty() {
            trace.diagnosis.instruction = explained.and_then(|explained| explained.ok()?);
        }
        let doubts = doubts::others(trace, &sites);
        trace.warnings.extend(mismatches.into_iter().chain(doubts));
        diagnosis::diagnose(trace);
    }

    fn describe(&self, frame: &mut Frame, site: &CodeSite) {
        if frame.symbol.is_none() {
            frame.symbol = Some(site.symbol.name.clone());
            frame.offset = Some(site.logged.wrapping_sub(site.symbol.address));
        }
        frame.module = frame.module.take().or_else(|| site.binary.module.clone());
        let source = site.binary.image.lookup(site.lookup(), Detail::Lines).source;
        frame.source = (source.into_iter())
            .map(|place| SourceLine {
                function: place.function,
                file: place.file,
                line: place.line,
            })
            .collect();
        if let Some(arch) = self.kernel.arch.filter(|_| !frame.registers.is_empty()) {
            frame.variables = variables::of(site, arch, &frame.registers).unwrap_or_default();
        }
    }
}

fn version(kernel: &Image) -> Option<(System, String)> {
    let symbols =
        ["linux_banner", "version"].into_iter().flat_map(|name| kernel.symbols_named(name));
    symbols
        .filter_map(|symbol| kernel.read(symbol.address, MAX_BANNER))
        .find_map(|text| syntax::version_in_banner(&text))
}

/// On arm64 and riscv64, FreeBSD's `#N` list goes from the trap's entry code to a caller, and
/// only the header has the pc between them.
fn insert_unlisted_trap(trace: &mut Trace) {
    let entry =
        trace.frames.iter().position(|frame| frame.is_named(&arch::FREEBSD_OTHER_TRAP_ENTRIES));
    if let Some(entry) = entry
        && let Some(trap) = trace.unlisted_trap.take()
    {
        // On arm64 the kernel's walk goes on from stale words above the trap frame.
        if trace.frames[entry].is_named(&["handle_el1h_sync"]) {
            trace.frames[entry + 1..].iter_mut().for_each(|frame| frame.reliable = false);
        }
        trace.frames.insert(entry + 1, trap);
    }
}
