//! `build-kmod`: the kernel module, and the test-only module that is built the same way.

mod check;
mod compile;
mod link;
mod mirrors;
mod rust;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::arch::{Arch, Release};
use crate::sets::Sets;
use crate::{cargo, workspace};
use compile::Toolchain;
pub use compile::releases;
pub use rust::kernel_cargo;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_enum, default_value_t)]
    arch: Arch,
    /// The major release [default: that of the kernel sources if there are any, else 15]
    #[arg(long, value_enum)]
    freebsd: Option<Release>,
    /// Build the test-only module instead
    #[arg(long)]
    test_module: bool,
}

pub fn run(args: Args) -> Result<()> {
    let builder = Builder::new(args.arch, args.freebsd, Sets::find(args.arch).as_ref())?;
    let module = if args.test_module { builder.test_module()? } else { builder.driver()? };
    println!("{}", module.file.display());
    Ok(())
}

/// A loadable module and its debug file.
pub struct Module {
    pub file: PathBuf,
    pub debug: PathBuf,
}

impl Module {
    /// Copies both files to their places in the tree at `root`.
    pub fn install(&self, root: &Path) -> Result<()> {
        for (file, dir) in
            [(&self.file, "boot/modules"), (&self.debug, "usr/lib/debug/boot/modules")]
        {
            workspace::copy(file, &root.join(dir).join(file.file_name().unwrap_or_default()))?;
        }
        Ok(())
    }
}

pub struct Builder {
    toolchain: Toolchain,
    /// A kernel of the same release, to check the module's imports against.
    kernel: Option<PathBuf>,
}

impl Builder {
    pub fn new(arch: Arch, release: Option<Release>, sets: Option<&Sets>) -> Result<Builder> {
        let toolchain = Toolchain::new(arch, release)?;
        let kernel = match sets {
            Some(sets) if sets.release()? == toolchain.release => Some(sets.kernel()?),
            _ => None,
        };
        Ok(Builder { toolchain, kernel })
    }

    /// Builds `sample_driver.ko`.
    pub fn driver(&self) -> Result<Module> {
        let mut rustc = kernel_cargo("rustc", self.toolchain.arch)?;
        let artifacts = cargo::artifacts(rustc.args(["--crate-type", "staticlib"]))?;
        let library = artifacts
            .iter()
            .flat_map(|artifact| &artifact.filenames)
            .find(|file| file.extension().is_some_and(|extension| extension == "a"))
            .context("Cargo built no static library")?;
        self.build("sample_driver", "kmod-freebsd/module/shim", Some(library))
    }

    /// Builds `sample_test.ko`, which parks threads at known places for the guest tests.
    pub fn test_module(&self) -> Result<Module> {
        self.build("sample_test", "vm-tests/kmod", None)
    }

    fn build(&self, name: &str, sources: &str, library: Option<&Path>) -> Result<Module> {
        let Toolchain { arch, release, .. } = self.toolchain;
        let work = workspace::folder(format!("kmod/{release}-{arch}/{name}"))?;
        let _lock = workspace::lock(&work)?;

        let files = workspace::files_in(&workspace::root().join(sources), "c")?;
        ensure!(!files.is_empty(), "there is no C file in {sources}");
        let objects = files
            .iter()
            .map(|source| self.toolchain.compile(source, &work, library.is_some()))
            .collect::<Result<Vec<_>>>()?;

        let joined = work.join(format!("{name}.kld"));
        link::join(&self.toolchain, &objects, library, &joined)?;
        check::joined(arch, &joined)?;
        let module = link::finish(&self.toolchain, &joined)?;
        check::loadable(arch, &module.file)?;
        if let Some(kernel) = &self.kernel {
            check::links_against(&module.file, kernel)?;
        }

        let out = workspace::target().join(format!("freebsd{release}-{arch}"));
        workspace::create_dir(&out)?;
        let publish = |file: &Path| -> Result<PathBuf> {
            let place = out.join(file.file_name().unwrap_or_default());
            fs::rename(file, &place)?;
            Ok(place)
        };
        Ok(Module { debug: publish(&module.debug)?, file: publish(&module.file)? })
    }
}
