//! The engine's logic, against a made-up kernel. Only a guest tests the module.

mod budgets;
mod containers;
mod file_locks;
mod mock;
mod rounds;
mod steps;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
