//! Trying a package and its repository with the real pkg(8), in a root folder of its own.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::{Tree, VERSION, archive};
use crate::arch::{Arch, Release};
use crate::process::{self, Run};
use crate::workspace;

/// A file that only the older package has.
const OBSOLETE: &str = "usr/local/share/doc/sample/OBSOLETE";

/// Installs an older package, and upgrades it from `repository`. Gives whether there is a pkg.
pub fn check(tree: &Tree, arch: Arch, release: Release, repository: &Path) -> Result<bool> {
    let Some(program) = process::find(&["pkg-static", "pkg"]) else { return Ok(false) };
    let scratch = workspace::scratch()?;
    let [root, sources, older] = ["root", "sources", "older.pkg"].map(|it| scratch.path().join(it));
    workspace::create_dir(&root)?;
    let source = format!("sample: {{ url: \"file://{}\" }}\n", repository.display());
    workspace::write(&sources.join("sample.conf"), source)?;
    workspace::write(&tree.root.join(OBSOLETE), "")?;
    let files = [&tree.files[..], &[OBSOLETE.into()]].concat();
    archive::package(&tree.root, &files, arch, release, "0.0.1", &older)?;

    let pkg = |words: &[&str]| {
        let mut pkg = Command::new(&program);
        pkg.args(["--config", "/dev/null", "--rootdir"])
            .arg(&root)
            .arg("--repo-conf-dir")
            .arg(&sources);
        pkg.env("ABI", archive::abi(arch, release))
            .env("OSVERSION", release.oldest_version().to_string());
        // The scripts call kldxref, which only FreeBSD has.
        pkg.env("RUN_SCRIPTS", arch.is_native().to_string());
        pkg.env("ASSUME_ALWAYS_YES", "true").env("INSTALL_AS_USER", "true").args(words).text()
    };
    let version = || pkg(&["query", "%v", "sample"]);
    pkg(&["add", &older.to_string_lossy()])?;
    ensure!(version()?.trim() == "0.0.1" && root.join(OBSOLETE).exists(), "pkg added nothing");
    pkg(&["upgrade"])?;
    ensure!(version()?.trim() == VERSION && !root.join(OBSOLETE).exists(), "pkg did not upgrade");

    for turn in ["upgraded", "installed"] {
        let listed = pkg(&["query", "%Fp", "sample"])?;
        ensure!(listed.lines().count() == tree.files.len(), "pkg lists other files:\n{listed}");
        for file in &tree.files {
            let is_same =
                workspace::read(&root.join(file))? == workspace::read(&tree.root.join(file))?;
            ensure!(is_same, "{} differs once {turn}", file.display());
        }
        pkg(&["check", "--checksums", "sample"])?;
        pkg(&["delete", "sample"])?;
        ensure!(!tree.files.iter().any(|file| root.join(file).exists()), "pkg left files behind");
        if turn == "upgraded" {
            pkg(&["install", "sample"])?;
        }
    }
    println!("{arch}: pkg adds, upgrades, installs, lists, checks and deletes it ... ok");
    Ok(true)
}
