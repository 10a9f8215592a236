//! The end-to-end tests. One program holds them all, as a guest is given only one.

mod blockers;
mod causes;
mod chain;
mod command_line;
mod commands;
mod counts;
mod debug_files;
mod endings;
mod file_systems;
#[cfg(target_os = "freebsd")]
mod freebsd;
mod generated;
#[cfg(target_os = "linux")]
mod linux;
mod mappings;
mod names;
mod outputs;
mod probes;
mod stores;
mod top;
mod unwinding;
