//! Tests on files that real compilers and linkers make at test time.

#[macro_use]
mod support;

mod agreement;
mod boundaries;
mod damage;
mod debug_files;
mod demangling;
mod go;
mod identity;
mod kernel;
mod modules;
mod odd_dwarf;
mod oracle;
mod perf_maps;
