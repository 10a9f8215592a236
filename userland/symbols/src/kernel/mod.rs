//! Names addresses in a running kernel and its modules.

mod kallsyms;
mod search;

use crate::{Detail, Files, Function, Image, Location, SourceFrame, demangle, symtab::SymbolTable};
use kallsyms::Kallsyms;
use std::{
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

const MAX_KALLSYMS_BYTES: u64 = 256 << 20;

/// A running kernel.
#[derive(Clone, Debug)]
pub struct Kernel(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    files: Files,
    release: String,
    kallsyms_path: Option<PathBuf>,
    kallsyms: OnceLock<Kallsyms>,
    /// The kernel itself, once it has been given.
    main: OnceLock<LoadedImage>,
}

/// The kernel or a module, as the system reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadedImage {
    /// Its name.
    pub name: String,
    /// Where its file may be.
    pub path: Option<PathBuf>,
    /// Whether it is a module.
    pub is_module: bool,
    /// On FreeBSD, the address and size that `kldstat` gives: a module's file must fit them.
    pub range: Range<u64>,
    /// The build id of what is running.
    pub build_id: Option<Vec<u8>>,
}

/// The code of the kernel or of one module. It reads nothing before its first lookup, and tells
/// of a file that it cannot use through [`Files::take_warnings`].
#[derive(Debug)]
pub struct KernelCode {
    kernel: Arc<Shared>,
    loaded: LoadedImage,
    image: OnceLock<Option<Image>>,
    /// With [`Files::with_names_only`], these stand in for the image.
    symbols: OnceLock<Option<SymbolTable>>,
}

impl Kernel {
    /// A Linux kernel has a `kallsyms` list, which gives the names. A FreeBSD kernel has none,
    /// and its names come from its files.
    pub fn new(files: &Files, release: &str, kallsyms: Option<&Path>) -> Self {
        Self(Arc::new(Shared {
            files: files.clone(),
            release: release.to_owned(),
            kallsyms_path: kallsyms.map(Path::to_owned),
            kallsyms: OnceLock::new(),
            main: OnceLock::new(),
        }))
    }

    /// Prepares to name the addresses of the kernel itself, or of one of its modules.
    pub fn code(&self, loaded: LoadedImage) -> KernelCode {
        if !loaded.is_module {
            self.0.main.get_or_init(|| loaded.clone());
        }
        KernelCode {
            kernel: self.0.clone(),
            loaded,
            image: OnceLock::new(),
            symbols: OnceLock::new(),
        }
    }
}

impl Shared {
    fn kallsyms(&self) -> Option<&Kallsyms> {
        let path = self.kallsyms_path.as_ref()?;
        Some(self.kallsyms.get_or_init(|| {
            let list =
                self.files.read_text(path, MAX_KALLSYMS_BYTES).map(|text| Kallsyms::parse(&text));
            match &list {
                Ok(list) if !list.is_empty() => {}
                Ok(_) => self.files.warnings.add(format_args!(
                    "{} hides its addresses, so kernel frames are not named; run as root, with \
                     the sysctl kernel.kptr_restrict at 0 or 1",
                    path.display()
                )),
                Err(error) => self.files.warnings.add(error),
            }
            list.unwrap_or_default()
        }))
    }
}

impl KernelCode {
    /// Names an address in memory. The function's start is an address in memory too.
    pub fn lookup(&self, address: u64, detail: Detail) -> Location {
        let location = match self.kernel.kallsyms() {
            Some(kallsyms) => self.lookup_listed(kallsyms, address, detail),
            None => self.lookup_in_file(address, detail),
        };
        location.unwrap_or_default()
    }

    /// The file that is proven to be this code. On Linux, only one with DWARF counts.
    pub fn image(&self) -> Option<&Image> {
        let search =
            if self.kernel.kallsyms_path.is_some() { search::linux } else { search::freebsd };
        self.image.get_or_init(|| search(&self.kernel, &self.loaded)).as_ref()
    }

    /// FreeBSD runs the kernel at its link addresses, and links modules from 0.
    fn lookup_in_file(&self, address: u64, detail: Detail) -> Option<Location> {
        let base = if self.loaded.is_module { self.loaded.range.start } else { 0 };
        let address = address.checked_sub(base)?;
        let copy = || search::freebsd(&self.kernel, &self.loaded)?.into_all_symbols();
        let is_enough = self.kernel.files.names_only && detail == Detail::Names;
        let mut location = match is_enough.then(|| self.symbols.get_or_init(copy)) {
            Some(Some(symbols)) => {
                Location { function: Some(symbols.at(address)?.function()), source: Vec::new() }
            }
            _ => self.image()?.lookup(address, detail),
        };
        if let Some(function) = &mut location.function {
            function.start += base;
        }
        Some(location)
    }

    fn lookup_listed(&self, kallsyms: &Kallsyms, address: u64, detail: Detail) -> Option<Location> {
        let (name, range) =
            kallsyms.find(address).filter(|(_, it)| self.loaded.range.contains(&it.start))?;
        let source =
            (detail == Detail::Lines).then(|| self.source(kallsyms, &name, &range, address));
        let function = Function { name: Some(demangle(&name).into_owned()), start: range.start };
        Some(Location { function: Some(function), source: source.flatten().unwrap_or_default() })
    }

    /// Linux moves the kernel as a whole, and each section of a module by itself.
    fn source(
        &self,
        kallsyms: &Kallsyms,
        name: &str,
        range: &Range<u64>,
        address: u64,
    ) -> Option<Vec<SourceFrame>> {
        let image = self.image()?;
        let mut symbols = image.symbols_named(name);
        symbols.retain(|symbol| symbol.is_code);
        if symbols.len() > 1 && self.loaded.is_module {
            symbols.retain(|symbol| symbol.extent == range.end - range.start);
        } else if symbols.len() > 1 {
            let slide =
                kallsyms.text_start?.wrapping_sub(image.symbols_named("_stext").first()?.address);
            symbols.retain(|symbol| symbol.address.wrapping_add(slide) == range.start);
        }
        let ([symbol], offset) = (&symbols[..], address - range.start) else { return None };
        (offset < symbol.extent.max(symbol.size))
            .then(|| image.lookup(symbol.address + offset, Detail::Lines).source)
    }
}
