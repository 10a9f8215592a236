//! What callers hold. An image's files stay open for as long as a handle to it lives.

use crate::{
    Options,
    lender::Lender,
    lock,
    process::{Failure, Namer},
    protocol::{Extract, Order, Recipe, Summary},
    subject::Subject,
};
use rustc_hash::FxHashMap;
use sample_guard::FileSystem;
use sample_symbols::{Detail, GoFrame, Layout, LoadedImage, Location, Section, Wanted};
use serde::de::DeserializeOwned;
use std::{
    ops::Range,
    path::Path,
    sync::{Arc, Mutex, atomic::Ordering::Relaxed},
};

/// How many addresses a namer is given at once.
const BATCH: usize = 256;
/// Code is fetched in pieces, so that a look at one instruction does not copy all of it.
const PIECE_BYTES: u64 = 32 << 10;
const MARGIN_BYTES: u64 = 256;
/// Room for the busy code of a compiler or a database.
const MAX_PIECES: usize = 1024;

/// The namers of one run. Clones share them all.
#[derive(Clone, Debug)]
pub struct Namers(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// It gives what unwinding waits for, and so reads no DWARF and asks no server.
    unwinding: Mutex<Namer>,
    naming: Mutex<Namer>,
    lender: Lender,
}

/// The names of a program, a library, the kernel or a module.
#[derive(Clone, Debug)]
pub struct NamesHandle {
    namers: Namers,
    subject: Arc<Subject>,
}

/// A program or a library. Addresses are link addresses.
#[derive(Debug)]
pub struct ImageHandle {
    names: NamesHandle,
    summary: Summary,
    /// By the address that was asked for, rounded down. Several sections can meet there.
    pieces: Mutex<FxHashMap<u64, Vec<Section>>>,
}

/// What a look-up found.
#[derive(Debug, Default)]
pub struct Named {
    /// One for each address, in order. It ends early if the image's file is lost.
    pub locations: Vec<Location>,
    /// Why it ends early, or has no lines.
    pub loss: Option<String>,
    /// What would name the addresses that have no name.
    pub hint: Option<String>,
}

impl Namers {
    /// Warns of each debug folder that does not exist.
    pub fn new(options: Options) -> Self {
        let [unwinding, naming] = [false, true].map(|may_download| Namer::new(may_download).into());
        Self(Arc::new(Shared { unwinding, naming, lender: Lender::new(options) }))
    }

    /// Starts both processes before they are needed. A fork keeps a copy of the parent's heap for
    /// good, so a long run does this while that is small.
    pub fn start_now(&self) {
        for namer in [&self.0.unwinding, &self.0.naming] {
            lock(namer).start_now(&self.0.lender);
        }
    }

    /// Opens the first candidate that has the wanted identity, or says in a line why it cannot.
    pub fn find(&self, wanted: Wanted) -> Result<ImageHandle, String> {
        self.load(wanted.path.display().to_string(), Recipe::Mapped(wanted.into()))
    }

    /// Takes an ELF image that has no file, such as a vdso.
    pub fn from_memory(&self, name: &str, image: &[u8]) -> Result<ImageHandle, String> {
        self.load(name.into(), Recipe::Memory { name: name.into(), bytes: image.to_vec().into() })
    }

    /// The running kernel, or one of its modules, by addresses in memory. It reads nothing yet.
    /// `main` is the kernel itself, and a Linux kernel has a `kallsyms` list.
    pub fn kernel_code(
        &self,
        (release, kallsyms): (&str, Option<&Path>),
        main: Option<LoadedImage>,
        loaded: LoadedImage,
    ) -> NamesHandle {
        let name = loaded.name.clone();
        let images = main.into_iter().chain([loaded]).map(Into::into).collect();
        let recipe =
            Recipe::Kernel { release: release.into(), kallsyms: kallsyms.map(Into::into), images };
        NamesHandle { namers: self.clone(), subject: Subject::new(name, recipe) }
    }

    /// The way to other files, which knows the same hangs.
    pub fn file_system(&self) -> &FileSystem {
        &self.0.lender.system
    }

    /// Lines for the user about what has gone wrong since the last call. One can come twice.
    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut *lock(&self.0.lender.warnings)).into_iter().collect()
    }

    /// Closes the files of the images whose handles have all been dropped. A namer that is busy
    /// does so after its answer.
    pub fn let_go(&self) {
        for namer in [&self.0.unwinding, &self.0.naming] {
            if let Ok(mut namer) = namer.try_lock() {
                namer.let_go(&self.0.lender);
            }
        }
        self.file_system().close_dropped();
    }

    fn load(&self, name: String, recipe: Recipe) -> Result<ImageHandle, String> {
        let names = NamesHandle { namers: self.clone(), subject: Subject::new(name, recipe) };
        let summary = lock(&self.0.unwinding).load(&self.0.lender, &names.subject);
        let summary = summary.map_err(|failure| names.explain(failure))?;
        // Once that file is lost, another path to it must not stand in: it may have been rewritten.
        if let Recipe::Mapped(recipe) = &mut *lock(&names.subject.recipe) {
            recipe.candidates.retain(|path| Some(path) == summary.file.as_ref());
        }
        Ok(ImageHandle { names, summary, pieces: Mutex::default() })
    }
}

impl NamesHandle {
    /// Names addresses, best given in rising order. This can take seconds.
    pub fn look_up(&self, addresses: &[u64], detail: Detail) -> Named {
        let mut named = Named::default();
        for batch in addresses.chunks(BATCH) {
            match self.look_up_batch(batch, detail) {
                Ok((locations, hint)) => {
                    named.locations.extend(locations.into_iter().take(batch.len()));
                    named.hint = named.hint.or(hint);
                }
                Err(failure) => return Named { loss: Some(self.explain(failure)), ..named },
            }
        }
        let has_lost_lines = detail == Detail::Lines && self.subject.has_lost_lines.load(Relaxed);
        Named { loss: has_lost_lines.then(|| self.fatal("lines")), ..named }
    }

    /// Whether a last look would add neither a wanted line nor a hint to a look at its names.
    pub fn has_only_names(&self) -> bool {
        self.ask(&self.namers.0.naming, &Order::HasOnlyNames).unwrap_or(false)
    }

    fn look_up_batch(
        &self,
        batch: &[u64],
        detail: Detail,
    ) -> Result<(Vec<Location>, Option<String>), Failure> {
        let Shared { naming, lender, .. } = &*self.namers.0;
        lock(naming).let_go(lender);
        if detail == Detail::Lines && !self.subject.has_lost_lines.load(Relaxed) {
            match self.ask(naming, &Order::LookUp(batch.into(), detail)) {
                Err(Failure::Fatal) => self.subject.has_lost_lines.store(true, Relaxed),
                result => return result,
            }
        }
        self.ask(naming, &Order::LookUp(batch.into(), Detail::Names))
    }

    fn ask<T: DeserializeOwned>(&self, namer: &Mutex<Namer>, order: &Order) -> Result<T, Failure> {
        if self.subject.is_lost.load(Relaxed) {
            return Err(Failure::Fatal);
        }
        lock(namer).ask(&self.namers.0.lender, &self.subject, order)
    }

    /// The line for the user. An image that was fatal is never tried again.
    fn explain(&self, failure: Failure) -> String {
        match failure {
            Failure::Unusable(line) => line,
            Failure::Fatal => {
                self.subject.is_lost.store(true, Relaxed);
                self.fatal("names")
            }
        }
    }

    fn fatal(&self, what: &str) -> String {
        let Options { memory, cpu_time, .. } = self.namers.0.lender.options;
        format!(
            "{}: reading it crashed, or took over {} MiB or {} s, so it gives no more {what}",
            self.subject.name,
            memory >> 20,
            cpu_time.as_secs()
        )
    }
}

impl ImageHandle {
    /// Its names.
    pub fn names(&self) -> &NamesHandle {
        &self.names
    }

    /// Where the bytes of its file lie in memory.
    pub fn layout(&self) -> &Layout {
        &self.summary.layout
    }

    /// Its entry point, or 0.
    pub fn entry(&self) -> u64 {
        self.summary.entry
    }

    /// Its GNU build id.
    pub fn build_id(&self) -> Option<&[u8]> {
        self.summary.build_id.as_deref()
    }

    /// Whether its file has been written over, so that the same inode now holds another program.
    pub fn was_rewritten(&self) -> bool {
        let file = self.summary.file.as_ref().and_then(|it| self.names.subject.opened(it.as_ref()));
        file.is_some_and(|file| !file.is_sound() && file.has_changed())
    }

    /// A section with unwind tables, decompressed. It is fetched anew at each call.
    pub fn table(&self, name: &str) -> Option<Section> {
        self.extract(&Order::Table(name.into()))
    }

    /// Code that includes `wanted`, and 256 bytes on each side of its start, as far as its
    /// section has them.
    pub fn code(&self, wanted: Range<u64>) -> Option<Section> {
        let covers = |piece: &Section| {
            piece.address <= wanted.start
                && wanted.end.saturating_sub(piece.address) <= piece.bytes.len() as u64
        };
        let (start, mut pieces) = (wanted.start & !(PIECE_BYTES - 1), lock(&self.pieces));
        if let Some(piece) = pieces.get(&start).and_then(|all| all.iter().find(|it| covers(it))) {
            return Some(piece.clone());
        }
        let end = start.saturating_add(PIECE_BYTES + MARGIN_BYTES).max(wanted.end);
        let piece =
            self.extract(&Order::Code(wanted.start, start.saturating_sub(MARGIN_BYTES)..end))?;
        if pieces.len() == MAX_PIECES {
            pieces.clear();
        }
        let held = pieces.entry(start).or_default();
        held.retain(|shorter| shorter.address != piece.address);
        held.push(piece.clone());
        Some(piece).filter(covers)
    }

    /// The addresses of the function at `address`.
    pub fn function_range(&self, address: u64) -> Option<Range<u64>> {
        self.ask(&Order::FunctionRange(address))
    }

    /// The symbol whose code holds `address`, not demangled.
    pub fn function_name(&self, address: u64) -> Option<String> {
        self.ask(&Order::SymbolName(address))
    }

    /// The addresses of its variables.
    pub fn variables(&self) -> Range<u64> {
        self.summary.variables.clone()
    }

    /// The name and the addresses of the variable at `address`.
    pub fn variable(&self, address: u64) -> Option<(String, Range<u64>)> {
        self.summary.variables.contains(&address).then(|| self.ask(&Order::Variable(address)))?
    }

    /// What Go's table says of the stack frame at `address`.
    pub fn go_frame(&self, address: u64) -> Option<GoFrame> {
        self.summary.is_go.then(|| self.ask(&Order::GoFrame(address)))?
    }

    fn extract(&self, order: &Order) -> Option<Section> {
        let extract: Extract = self.ask(order);
        extract.map(|(address, bytes)| Section { address, bytes: bytes.into_vec().into() })
    }

    fn ask<T: DeserializeOwned>(&self, order: &Order) -> Option<T> {
        let Shared { unwinding, lender, .. } = &*self.names.namers.0;
        let warn = |failure| lock(&lender.warnings).insert(self.names.explain(failure));
        self.names.ask(unwinding, order).map_err(warn).ok()?
    }
}
