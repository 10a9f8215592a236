//! Prints the lines and inlined functions of addresses, in llvm-symbolizer's format.
//!
//! Usage: `symbolize FILE [DEBUG_DIR...] < ADDRESSES`, with one hexadecimal address a line.

use sample_symbols::{Detail, Files, Location};
use std::{
    error::Error,
    io::{self, BufWriter, Write},
    path::PathBuf,
};

fn main() -> Result<(), Box<dyn Error>> {
    let mut paths = std::env::args_os().skip(1).map(PathBuf::from);
    let path = paths.next().ok_or("usage: symbolize FILE [DEBUG_DIR...] < ADDRESSES")?;
    let files = Files::direct().with_debug_dirs(paths.collect());
    let image = files.open(&path)?;
    let mut addresses = Vec::new();
    for word in io::read_to_string(io::stdin())?.split_ascii_whitespace() {
        addresses.push((u64::from_str_radix(word.trim_start_matches("0x"), 16)?, addresses.len()));
    }

    // Rising addresses keep to one unit at a time, which is also how a recording is named.
    addresses.sort_unstable();
    let (mut text, mut answers) = (Vec::new(), vec![0..0; addresses.len()]);
    for (address, index) in addresses {
        let start = text.len();
        write_answer(&mut text, &image.lookup(address, Detail::Lines))?;
        answers[index] = start..text.len();
    }

    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    answers.into_iter().try_for_each(|answer| out.write_all(&text[answer]))?;
    files.take_warnings().iter().for_each(|warning| eprintln!("{warning}"));
    Ok(out.flush()?)
}

fn write_answer(out: &mut impl Write, location: &Location) -> io::Result<()> {
    if location.source.is_empty() {
        let name = location.function.as_ref().and_then(|function| function.name.as_deref());
        writeln!(out, "{}\n??:0:0", name.unwrap_or("??"))?;
    }
    for frame in &location.source {
        let [function, file] =
            [&frame.function, &frame.file].map(|it| it.as_deref().unwrap_or("??"));
        writeln!(
            out,
            "{function}\n{file}:{}:{}",
            frame.line.unwrap_or(0),
            frame.column.unwrap_or(0)
        )?;
    }
    writeln!(out)
}
