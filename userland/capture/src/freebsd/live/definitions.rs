//! Reads a part of the kernel's definitions from its file. It runs in the guard's worker, as the
//! file can be on the very pool that is stuck.

use super::{
    super::{
        ctf,
        lookups::{Definitions, KernelPart},
    },
    system,
};
use sample_guard::Guard;

fn in_worker(request: &[u8]) -> Vec<u8> {
    let request = String::from_utf8_lossy(request);
    let mut lines = request.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let [module, structures, variables] = [(); 3].map(|()| lines.next().unwrap_or_default());
    let file = system::file_with(&module.concat()).and_then(|path| std::fs::File::open(path).ok());
    let mut found =
        file.and_then(|file| ctf::members_in_file(file, &structures)).unwrap_or_default();
    let address = |&name: &&str| Some((name.to_owned(), system::kernel_symbol(name)?));
    found.extend(variables.iter().filter_map(address));
    found.iter().map(|(name, place)| format!("{name} {place}\n")).collect::<String>().into()
}

pub fn read(guard: &mut Guard, part: KernelPart) -> Result<Definitions, sample_guard::Error> {
    let request = [part.module, &part.structures.join(" "), &part.variables.join(" ")].join("\n");
    let answer = guard.call(in_worker, request.as_bytes())?;
    let definition = |line: &str| {
        let (name, place) = line.split_once(' ')?;
        Some((name.to_owned(), place.parse().ok()?))
    };
    Ok(String::from_utf8_lossy(&answer).lines().filter_map(definition).collect())
}
