//! Tells the user what would name the functions of a stripped file.

use std::path::Path;

const BASE_FOLDERS: [&str; 8] =
    ["/bin", "/sbin", "/lib", "/libexec", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/libexec"];

/// The text is the same for all files of one set.
pub fn for_stripped(path: &Path, is_freebsd: bool) -> String {
    let is_base = BASE_FOLDERS.iter().any(|folder| path.starts_with(folder));
    let (whose, cure) = match is_freebsd {
        true if is_base => {
            ("of the base system", "install the base-dbg set (with pkgbase, FreeBSD-set-base-dbg)")
        }
        true if path.starts_with("/usr/lib32") => (
            "of the 32-bit libraries",
            "install the lib32-dbg set (with pkgbase, FreeBSD-set-lib32-dbg)",
        ),
        true if path.starts_with("/boot") => (
            "of the kernel",
            "install the kernel-dbg set (with pkgbase, FreeBSD-kernel-generic-dbg)",
        ),
        true if path.starts_with("/usr/local") => {
            ("of packages", "build their ports with WITH_DEBUGINFO=yes")
        }
        false if is_base => {
            ("of the system", "install the -dbgsym or -debuginfo packages of their files")
        }
        _ => ("of stripped programs", "give the folder of their debug files with --debug-dir"),
    };
    format!("some functions {whose} have no name: {cure} to name them")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_of_a_system_has_its_own_cure() {
        for (path, is_freebsd, cure) in [
            ("/lib/libc.so.7", true, "base-dbg set (with pkgbase, FreeBSD-set-base-dbg)"),
            ("/usr/lib32/libc.so.7", true, "lib32-dbg"),
            ("/boot/kernel/zfs.ko", true, "kernel-dbg"),
            ("/usr/local/bin/bash", true, "WITH_DEBUGINFO="),
            ("/usr/lib/libc.so.6", false, "-dbgsym"),
            ("/home/me/server", true, "--debug-dir"),
        ] {
            assert!(for_stripped(Path::new(path), is_freebsd).contains(cure), "{path}");
        }
    }
}
