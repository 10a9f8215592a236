//! Running a benchmark's script in an amd64 guest.

use std::collections::HashMap;

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::cross::Profile;
use crate::guest::{self, Image, Machine};
use crate::sets::Sets;

/// What a script printed: a name and a number on each line.
pub struct Figures(HashMap<String, f64>);

impl Figures {
    pub fn measure(machine: Machine, script: &str) -> Result<Figures> {
        let sets = Sets::find_or_download(Arch::Amd64)?;
        let mut image = Image::new(&sets)?;
        image.add_sample(Profile::RELEASE)?;
        image.add_test_module()?;
        image.add_fixtures()?;
        image.add_program(&image.build_tool("guest-bench")?)?;
        let output = guest::run_script(&image, machine, script)?;
        eprint!("{output}");
        let figure = |line: &str| {
            let (name, value) = line.split_once(' ')?;
            Some((name.to_owned(), value.parse().ok()?))
        };
        Ok(Figures(output.lines().filter_map(figure).collect()))
    }

    pub fn get(&self, name: &str) -> Result<f64> {
        self.0.get(name).copied().with_context(|| format!("the guest gave no figure for {name}"))
    }
}
