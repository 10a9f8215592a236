//! Where things are, and how several runs at once share the build folder.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};
use tempfile::TempDir;

/// The checkout. Cargo's word at run time comes first, as a checkout may move after a build.
pub fn root() -> PathBuf {
    let xtask = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    Path::new(&xtask).parent().expect("xtask lies inside the workspace").to_owned()
}

/// Cargo's build folder.
pub fn target() -> PathBuf {
    env::var_os("CARGO_TARGET_DIR")
        .and_then(|dir| std::path::absolute(dir).ok())
        .unwrap_or_else(|| root().join("target"))
}

/// A folder of ours in the build folder, made if need be.
pub fn folder(name: impl AsRef<Path>) -> Result<PathBuf> {
    let path = target().join("xtask").join(name);
    create_dir(&path)?;
    Ok(path)
}

pub fn create_dir(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))
}

/// A folder that no other run uses, removed when dropped.
pub fn scratch() -> Result<TempDir> {
    Ok(TempDir::new_in(folder("tmp")?)?)
}

/// Waits until no other run holds `path`. The lock lasts as long as the returned file.
pub fn lock(path: &Path) -> Result<File> {
    let path = path.with_added_extension("lock");
    let file = File::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
    file.lock()?;
    Ok(file)
}

/// The folder `kind/name`, which `fill` makes the first time. Nobody sees it half made.
pub fn cached(kind: &str, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let path = folder(kind)?.join(name);
    let _lock = lock(&path)?;
    if !path.exists() {
        let scratch = scratch()?;
        let partial = scratch.path().join(name);
        create_dir(&partial)?;
        fill(&partial)?;
        fs::rename(&partial, &path)?;
    }
    Ok(path)
}

/// A short name that changes when `value` does.
pub fn fingerprint(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// The files in `dir` with this extension, sorted; none if there is no such folder.
pub fn files_in(dir: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot list {}", dir.display()))?,
    };
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|path| path.extension().is_some_and(|found| found == extension));
    files.sort();
    Ok(files)
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn read_text(path: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&read(path)?).into_owned())
}

/// Writes a file, making its folder first.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    path.parent().map_or(Ok(()), create_dir)?;
    fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))
}

/// Copies a file, or a folder with all that it holds, making the destination's folder first.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    if from.is_dir() {
        create_dir(to)?;
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            let to = to.join(entry.file_name());
            if entry.file_type()?.is_symlink() {
                std::os::unix::fs::symlink(fs::read_link(entry.path())?, to)?;
            } else {
                copy(&entry.path(), &to)?;
            }
        }
        return Ok(());
    }
    to.parent().map_or(Ok(()), create_dir)?;
    fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
    Ok(())
}
