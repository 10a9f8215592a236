//! The `jit-PID.dump` files that JIT compilers write for perf. Only their names are used.

use crate::PerfMap;
use gimli::{EndianSlice, Reader as _, RunTimeEndian};

const MAGIC: u32 = 0x4a69_5444;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;

impl PerfMap {
    /// Adds the functions of a jitdump file, up to a record that is damaged or still being written.
    pub fn add_jitdump(&mut self, file: &[u8]) {
        let is_little = file.starts_with(&MAGIC.to_le_bytes());
        let endian = if is_little { RunTimeEndian::Little } else { RunTimeEndian::Big };
        let _ = self.add_records(EndianSlice::new(file, endian));
    }

    fn add_records(&mut self, mut file: crate::Reader<'_>) -> gimli::Result<()> {
        let mut header = file;
        if header.read_u32()? != MAGIC {
            return Ok(());
        }
        header.skip(4)?;
        file.skip(header.read_u32()? as usize)?;
        loop {
            let (kind, size) = (file.read_u32()?, file.read_u32()?);
            let mut record = file.split((size as usize).saturating_sub(8))?;
            // The time; and in the two kinds that are read, the pid, the tid and a second address.
            record.skip(if matches!(kind, CODE_LOAD | CODE_MOVE) { 24 } else { 8 })?;
            if kind == CODE_LOAD {
                let (start, size, _index) =
                    (record.read_u64()?, record.read_u64()?, record.read_u64()?);
                let name = record.read_null_terminated_slice()?;
                self.insert(start, start.saturating_add(size), &name);
            } else if kind == CODE_MOVE {
                let (old, new, size) = (record.read_u64()?, record.read_u64()?, record.read_u64()?);
                if let Some(name) = self.remove(old) {
                    self.insert(new, new.saturating_add(size), name.as_bytes());
                }
            }
        }
    }
}
