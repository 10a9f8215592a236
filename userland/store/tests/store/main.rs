//! Stores, filled with made-up runs.

mod reading;
mod run;
mod writing;
