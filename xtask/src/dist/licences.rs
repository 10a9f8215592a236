//! The licences of what is linked into the program and the module.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::process::Run;
use crate::{cargo, tools, workspace};

const FILE_NAMES: [&str; 5] = ["licen", "unlicen", "copying", "copyright", "notice"];

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    license: Option<String>,
    authors: Vec<String>,
    /// None for our own crates.
    source: Option<String>,
    manifest_path: PathBuf,
}

/// Each crate that is linked in for `triple`, and then each different text with the crates that
/// have it. `libc` is the notice of a C library that is linked in too.
pub fn notices(triple: &str, libc: Option<PathBuf>) -> Result<String> {
    let mut tree = cargo::cargo("tree");
    tree.args(["--quiet", "--package=sample-cli", "--package=sample-driver", "--target", triple]);
    let tree = tree.args(["--edges=normal,no-proc-macro", "--prefix=none"]).text()?;
    let linked = BTreeSet::from_iter(tree.lines().filter_map(|line| line.split(" (").next()));
    let mut metadata = cargo::cargo("metadata");
    metadata.args(["--quiet", "--format-version=1", "--filter-platform", triple]);
    let metadata: Metadata = serde_json::from_slice(&metadata.bytes()?)?;

    let rust = format!("Rust's standard library {}", tools::rust_version()?);
    let mut list = format!("{rust}: MIT OR Apache-2.0; The Rust Project Developers\n");
    let mut texts = BTreeMap::<String, Vec<String>>::new();
    if let Some(libc) = libc {
        texts.insert(workspace::read_text(&libc)?, vec!["The C library".into()]);
    }
    for package in metadata.packages.iter().filter(|package| package.source.is_some()) {
        let title = format!("{} v{}", package.name, package.version);
        if !linked.contains(&*title) {
            continue;
        }
        let licence =
            package.license.as_ref().with_context(|| format!("{title} has no licence"))?;
        list +=
            format!("{title}: {licence}; {}", package.authors.join(", ")).trim_end_matches("; ");
        list += "\n";
        for entry in fs::read_dir(package.manifest_path.with_file_name(""))? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().to_lowercase();
            if FILE_NAMES.iter().any(|start| name.starts_with(start)) && entry.path().is_file() {
                texts.entry(workspace::read_text(&entry.path())?).or_default().push(title.clone());
            }
        }
    }
    let texts =
        texts.iter().map(|(text, titles)| format!("\n==== {} ====\n\n{text}", titles.join(", ")));
    Ok(format!("sample holds this code of others:\n\n{list}{}", String::from_iter(texts)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn linked_crates_have_their_texts_and_those_of_tests_and_builds_are_left_out() {
        let notices = super::notices("x86_64-unknown-linux-gnu", None).unwrap();
        for name in ["gimli", "ring", "zerocopy"] {
            let has_text =
                |line: &str| line.starts_with("====") && line.contains(&format!(" {name} v"));
            assert!(
                notices.contains(&format!("\n{name} v")) && notices.lines().any(has_text),
                "{name}"
            );
        }
        for name in ["proptest", "serde_derive", "cc", "sample-cli"] {
            assert!(!notices.contains(&format!("\n{name} v")), "{name}");
        }
    }
}
