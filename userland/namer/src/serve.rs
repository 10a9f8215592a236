//! The namer itself. Everything here runs in the confined process.

use crate::{
    Options,
    protocol::{Extract, Loan, Order, Recipe, Report, Summary, decode, encode},
};
use rustc_hash::FxHashMap;
use sample_guard::{Channel, Error, MappedBytes, Metadata, Volume};
use sample_symbols::{Bytes, Files, Image, Kernel, KernelCode, Location, Opener, Section};
use serde::de::DeserializeOwned;
use std::{
    ffi::OsString,
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};
use zerocopy::FromBytes;

/// The names for one order. A small file can describe very many, and the parent must hold them.
const MAX_NAMES_BYTES: usize = 32 << 20;

#[derive(Debug)]
struct Parent(Channel);

impl Parent {
    fn ask<T: DeserializeOwned>(&self, report: Report) -> Result<(T, Option<File>), Error> {
        self.0.send(&encode(&report))?;
        let (mut reply, lent) = self.0.receive()?;
        if reply.is_empty() {
            (reply, _) = self.0.receive()?;
        }
        Ok((decode(&reply)?.0, lent.map(File::from)))
    }
}

impl Opener for Parent {
    fn open(&self, path: &Path, volume: &Volume) -> Result<(Bytes, Metadata), Error> {
        let (loan, file) = self.ask::<Loan>(Report::Open(path.into(), volume.clone().into()))?;
        let metadata = Metadata::read_from_bytes(&loan?).map_err(|_| Error::WorkerDied)?;
        let bytes = file.map(|file| MappedBytes::new(&file, metadata.size)).transpose()?;
        Ok((bytes.map(Bytes::from).unwrap_or_default(), metadata))
    }

    fn open_text(&self, path: &Path) -> Result<File, Error> {
        let (loan, file) = self.ask::<Loan>(Report::OpenText(path.into()))?;
        loan?;
        file.ok_or(Error::WorkerDied)
    }

    fn listed_inode(&self, path: &Path) -> Option<(u64, u64)> {
        self.ask(Report::ListedInode(path.into())).ok()?.0
    }

    fn download(&self, build_id: &[u8]) -> Option<PathBuf> {
        self.ask::<Option<OsString>>(Report::Download(build_id.into())).ok()?.0.map(Into::into)
    }
}

struct State {
    files: Files,
    names_only: bool,
    kernel: Option<Kernel>,
    images: FxHashMap<u64, Image>,
    kernel_code: FxHashMap<u64, KernelCode>,
}

/// Carries out orders until the parent has gone. Its first message tells whether it is confined.
pub fn serve(channel: Channel, options: &Options) -> Option<()> {
    let confined = sample_guard::confine(options.memory).map_err(|error| error.to_string());
    channel.send(&encode(&confined)).ok().and(confined.ok())?;
    let parent = Arc::new(Parent(channel));
    let files = Files::through(parent.clone())
        .with_debug_dirs(options.debug_dirs.clone())
        .with_names_only(options.names_only);
    let mut state = State {
        files,
        names_only: options.names_only,
        kernel: None,
        images: FxHashMap::default(),
        kernel_code: FxHashMap::default(),
    };
    loop {
        let ((number, order), _) = decode(&parent.0.receive().ok()?.0).ok()?;
        let answer = state.carry_out(number, order)?;
        parent
            .0
            .send(&[encode(&Report::Done(state.files.take_warnings())), answer].concat())
            .ok()?;
    }
}

impl State {
    fn carry_out(&mut self, number: u64, order: Order) -> Option<Vec<u8>> {
        let (image, kernel_code) = (self.images.get(&number), self.kernel_code.get(&number));
        Some(match order {
            Order::Load(recipe) => encode(&self.load(number, recipe).map_err(|it| it.to_string())),
            Order::Unload => {
                self.images.remove(&number);
                self.kernel_code.remove(&number);
                Vec::new()
            }
            Order::Table(name) => extract(match &*name {
                ".eh_frame" => image?.eh_frame(),
                ".eh_frame_hdr" => image?.eh_frame_hdr(),
                ".debug_frame" => image?.debug_frame(),
                _ => image?.section(&name),
            }),
            Order::Code(address, wanted) => extract(image?.code(address, wanted)),
            Order::FunctionRange(address) => encode(&image?.function_range(address)),
            Order::SymbolName(address) => encode(&image?.symbol_at(address).map(|it| it.name)),
            Order::Variable(address) => encode(&image?.variable_at(address)),
            Order::GoFrame(address) => encode(&image?.go_frame(address)),
            Order::HasOnlyNames => {
                // To seek its DWARF would keep its debug file mapped.
                let has_no_lines = |it: &Image| it.dwarf_path().is_none() && !it.is_go();
                let adds_no_lines = self.names_only || image.is_some_and(has_no_lines);
                encode(&(adds_no_lines && image.and_then(Image::naming_hint).is_none()))
            }
            Order::LookUp(addresses, detail) => {
                let look_up = |&address: &u64| match image {
                    Some(image) => Some(image.lookup(address, detail)),
                    None => Some(kernel_code?.lookup(address, detail)),
                };
                let locations: Vec<_> = addresses.iter().map(look_up).collect::<Option<_>>()?;
                let is_named =
                    |it: &Location| it.function.as_ref().is_some_and(|f| f.name.is_some());
                let hint = image.filter(|_| !locations.iter().all(is_named));
                Some(encode(&(&locations, hint.and_then(Image::naming_hint))))
                    .filter(|answer| answer.len() <= MAX_NAMES_BYTES)?
            }
        })
    }

    fn load(&mut self, number: u64, recipe: Recipe) -> Result<Summary, sample_symbols::Error> {
        self.images.remove(&number);
        let (image, file) = match recipe {
            Recipe::Mapped(recipe) => {
                self.files.find(&recipe.into()).map(|(image, file)| (image, Some(file.into())))?
            }
            Recipe::Memory { name, bytes } => {
                (self.files.from_memory(&name, bytes.into_vec().into())?, None)
            }
            Recipe::Kernel { release, kallsyms, images } => {
                let new = || Kernel::new(&self.files, &release, kallsyms.as_ref().map(Path::new));
                let kernel = self.kernel.get_or_insert_with(new);
                // The last is the one that is meant, and the kernel itself comes before a module.
                self.kernel_code
                    .extend(images.into_iter().map(|it| (number, kernel.code(it.into()))));
                return Ok(Summary::default());
            }
        };
        let summary = Summary {
            file,
            layout: image.layout(),
            variables: image.variables(),
            entry: image.entry(),
            build_id: image.build_id().map(Vec::from),
            is_go: image.is_go(),
        };
        self.images.insert(number, image);
        Ok(summary)
    }
}

fn extract(section: Option<Section>) -> Vec<u8> {
    encode::<Extract>(&section.map(|section| (section.address, section.bytes.to_vec().into())))
}
