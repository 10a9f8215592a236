//! What a process had mapped at one moment.

use std::{
    ops::Range,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

/// The executable mappings of a process at the time of a sample. It never changes.
#[derive(Debug)]
pub struct AddressSpace {
    id: u64,
    mappings: Vec<Mapping>,
    generated: Vec<(u64, Arc<[u8]>)>,
}

impl AddressSpace {
    /// Takes mappings that do not overlap, in any order.
    pub fn new(mappings: Vec<Mapping>) -> Arc<Self> {
        Self::with_generated_code(mappings, Vec::new())
    }

    /// Also takes copies of generated code, each with its address.
    pub fn with_generated_code(
        mut mappings: Vec<Mapping>,
        generated: Vec<(u64, Arc<[u8]>)>,
    ) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        mappings.sort_by_key(|mapping| mapping.range.start);
        Arc::new(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), mappings, generated })
    }

    /// A number that no other address space has, for keying caches.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The mappings, by address.
    pub fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    /// The copy of generated code that holds `address`, and where it begins.
    pub fn generated_code(&self, address: u64) -> Option<(u64, Arc<[u8]>)> {
        let holds =
            |(start, bytes): &&(u64, Arc<[u8]>)| address.wrapping_sub(*start) < bytes.len() as u64;
        self.generated.iter().find(holds).cloned()
    }

    /// The mapping that holds `address`.
    pub fn find(&self, address: u64) -> Option<&Mapping> {
        let after = self.mappings.partition_point(|mapping| mapping.range.start <= address);
        self.mappings[..after].last().filter(|mapping| address < mapping.range.end)
    }
}

/// One range of executable memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// Its addresses.
    pub range: Range<u64>,
    /// The offset in the backing file or image of its first byte.
    pub offset: u64,
    /// Where its bytes come from.
    pub backing: Backing,
}

/// Where the bytes of a mapping come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backing {
    /// A file.
    File(Arc<MappedFile>),
    /// An ELF image that the kernel provides, such as the vdso.
    Memory {
        /// The name that reports show.
        name: &'static str,
        /// The whole image.
        image: Arc<[u8]>,
    },
    /// FreeBSD's signal trampoline, which has no file.
    SignalTrampoline,
    /// Memory with no file, such as a JIT compiler's output.
    Anonymous,
}

/// A file that a process has mapped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MappedFile {
    /// The path that reports show.
    pub path: PathBuf,
    /// Where to look for it, best first. Each counts only if it has this file's identity.
    pub candidates: Vec<PathBuf>,
    /// The root folder of the process's jail or container, for debug files installed there.
    pub root: Option<PathBuf>,
    /// What tells it from any other file, or `None` if its file system did not answer.
    pub identity: Option<FileIdentity>,
}

/// What tells a mapped file from any other. Every part that is given must match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileIdentity {
    /// `st_dev` and `st_ino`.
    pub inode: Option<(u64, u64)>,
    /// The GNU build id.
    pub build_id: Option<Vec<u8>>,
    /// `st_size`.
    pub size: Option<u64>,
    /// `st_mtime`, in nanoseconds since the epoch.
    pub modified_ns: Option<i64>,
}
