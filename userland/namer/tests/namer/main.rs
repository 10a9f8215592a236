//! Tests with real namers, on programs that are built at test time. They look at the namers
//! through Linux's `/proc`.
#![cfg(target_os = "linux")]

mod debuginfod;
mod failures;
mod files;
mod support;
