//! Walks over made-up programs, in each instruction set.

mod any_input;
mod arm;
mod program;
mod x86;
