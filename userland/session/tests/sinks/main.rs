//! The sinks, fed with made-up runs.

mod file;
mod folded;
mod run;
mod stalls;
mod window;
