//! What a namer and its parent say to each other. Paths go as `OsString`, as they need not be text.

use sample_guard::Volume;
use sample_symbols::{Detail, Identity, Layout, LoadedImage, Wanted};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::{ffi::OsString, io, ops::Range};

/// From the parent, after the number of an image. The namer replies with [`Report::Done`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Gives a `Result<Summary, String>`.
    Load(Recipe),
    Unload,
    /// Gives an [`Extract`].
    Table(String),
    /// Gives an [`Extract`]: the addresses wanted, within the section that holds the first.
    Code(u64, Range<u64>),
    FunctionRange(u64),
    SymbolName(u64),
    Variable(u64),
    GoFrame(u64),
    HasOnlyNames,
    /// Gives the locations, and a hint if some have no name.
    LookUp(Vec<u64>, Detail),
}

/// An address and the bytes there.
pub type Extract = Option<(u64, ByteBuf)>;

/// All that a namer needs to load an image.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Recipe {
    Mapped(MappedRecipe),
    Memory { name: String, bytes: ByteBuf },
    Kernel { release: String, kallsyms: Option<OsString>, images: Vec<KernelRecipe> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MappedRecipe {
    path: OsString,
    pub candidates: Vec<OsString>,
    root: Option<OsString>,
    identity: Option<Identity>,
}

impl From<Wanted> for MappedRecipe {
    fn from(Wanted { path, candidates, root, identity }: Wanted) -> Self {
        let candidates = candidates.into_iter().map(Into::into).collect();
        Self { path: path.into(), candidates, root: root.map(Into::into), identity }
    }
}

impl From<MappedRecipe> for Wanted {
    fn from(MappedRecipe { path, candidates, root, identity }: MappedRecipe) -> Self {
        let candidates = candidates.into_iter().map(Into::into).collect();
        Self { path: path.into(), candidates, root: root.map(Into::into), identity }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelRecipe(String, Option<OsString>, bool, Range<u64>, Option<Vec<u8>>);

impl From<LoadedImage> for KernelRecipe {
    fn from(LoadedImage { name, path, is_module, range, build_id }: LoadedImage) -> Self {
        Self(name, path.map(Into::into), is_module, range, build_id)
    }
}

impl From<KernelRecipe> for LoadedImage {
    fn from(KernelRecipe(name, path, is_module, range, build_id): KernelRecipe) -> Self {
        Self { name, path: path.map(Into::into), is_module, range, build_id }
    }
}

/// What the parent keeps of an image.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    /// The candidate that proved to be its file.
    pub file: Option<OsString>,
    pub layout: Layout,
    pub variables: Range<u64>,
    pub entry: u64,
    pub build_id: Option<Vec<u8>>,
    pub is_go: bool,
}

/// From the namer.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// Warnings. The answer follows in the same message.
    Done(Vec<String>),
    /// The parent replies with a [`Loan`], after the descriptor if the file is ELF.
    Open(OsString, Hint),
    /// The same, for a file of text.
    OpenText(OsString),
    ListedInode(OsString),
    Download(Vec<u8>),
}

/// The bytes of the file's `Metadata`.
pub type Loan = Result<ByteBuf, Refusal>;

/// A [`Volume`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Hint {
    Unknown,
    Device(u64),
    Folder(OsString),
}

impl From<Volume> for Hint {
    fn from(volume: Volume) -> Self {
        match volume {
            Volume::Unknown => Self::Unknown,
            Volume::Device(device) => Self::Device(device),
            Volume::Folder(folder) => Self::Folder(folder.into()),
        }
    }
}

impl From<Hint> for Volume {
    fn from(hint: Hint) -> Self {
        match hint {
            Hint::Unknown => Self::Unknown,
            Hint::Device(device) => Self::Device(device),
            Hint::Folder(folder) => Self::Folder(folder.into()),
        }
    }
}

/// Why a file is not lent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    Hung,
    Changed,
    Errno(i32),
    Other(String),
}

impl From<sample_guard::Error> for Refusal {
    fn from(error: sample_guard::Error) -> Self {
        match error {
            sample_guard::Error::TimedOut => Self::Hung,
            sample_guard::Error::Changed => Self::Changed,
            sample_guard::Error::Io(error) if let Some(errno) = error.raw_os_error() => {
                Self::Errno(errno)
            }
            other => Self::Other(other.to_string()),
        }
    }
}

impl From<Refusal> for sample_guard::Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Hung => Self::TimedOut,
            Refusal::Changed => Self::Changed,
            Refusal::Errno(errno) => io::Error::from_raw_os_error(errno).into(),
            Refusal::Other(text) => io::Error::other(text).into(),
        }
    }
}

pub fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    // Only a sequence of unknown length can fail, and an empty message is refused as damaged.
    postcard::to_stdvec(value).unwrap_or_default()
}

/// The value that `bytes` starts with, and the rest.
pub fn decode<'a, T: Deserialize<'a>>(
    bytes: &'a [u8],
) -> Result<(T, &'a [u8]), sample_guard::Error> {
    postcard::take_from_bytes(bytes).map_err(|_| sample_guard::Error::WorkerDied)
}
