//! Where members lie in the kernel's structures, from the CTF that the kernel and its modules
//! carry. No header has ZFS's structures, and they change from one release to the next.

use object::{Object, ObjectSection, ReadCache};
use rustc_hash::FxHashMap;
use sample_abi::until_nul;
use std::{fs::File, io::Read};
use zerocopy::FromBytes;

const MAGIC: u16 = 0xcff1;
const VERSION: u8 = 3;
const COMPRESSED: u8 = 1;
/// Many times the size of a GENERIC kernel's.
const MAX_BYTES: u64 = 128 << 20;
/// From this size on, a structure's members have 64-bit offsets.
const LARGE_STRUCTURE: u32 = 1 << 29;

#[derive(FromBytes)]
#[repr(C)]
struct Header {
    magic: u16,
    version: u8,
    flags: u8,
    other_tables: [u32; 5],
    types: u32,
    strings: u32,
    strings_len: u32,
}

/// The offset in bytes of each `structure.member` of the `wanted` structures in an ELF file.
/// Where several have one name, `structure.member` asks for the one with that member.
pub fn members_in_file(elf: File, wanted: &[&str]) -> Option<Vec<(String, u64)>> {
    // The section is a small part of a kernel, and the disk may be slow.
    let elf = &ReadCache::new(elf);
    members(object::File::parse(elf).ok()?.section_by_name(".SUNW_ctf")?.data().ok()?, wanted)
}

fn members(section: &[u8], wanted: &[&str]) -> Option<Vec<(String, u64)>> {
    let (header, mut body) = Header::read_from_prefix(section).ok()?;
    ((header.magic, header.version) == (MAGIC, VERSION)).then_some(())?;
    let mut inflated = Vec::new();
    if header.flags & COMPRESSED != 0 {
        flate2::read::ZlibDecoder::new(body).take(MAX_BYTES).read_to_end(&mut inflated).ok()?;
        body = &inflated;
    }
    let strings = body.get(header.strings as usize..)?;
    let name = |at: u32| str::from_utf8(until_nul(strings.get(at as usize..)?)).ok();
    let mut types = body.get(header.types as usize..header.strings as usize)?;
    // A member that two structures of one name disagree on is of no use.
    let mut found = FxHashMap::<String, Option<u64>>::default();
    while let Ok(([name_at, info, size], rest)) = <[u32; 3]>::read_from_prefix(types) {
        let rest = rest.get(if size == u32::MAX { 8 } else { 0 }..)?;
        let (kind, count) = (info >> 26, info as usize & 0xff_ffff);
        let (tail, rest) = rest.split_at_checked(tail_bytes(kind, count, size))?;
        types = rest;
        let is_structure = kind == 6 && size < LARGE_STRUCTURE;
        let structure = is_structure.then(|| name(name_at)).flatten();
        let Some(structure) = structure else { continue };
        let members = tail.chunks(12).filter_map(|it| <[u32; 3]>::read_from_bytes(it).ok());
        let is_wanted = |wanted: &&str| match wanted.split_once('.') {
            Some((tag, with)) => {
                tag == structure && members.clone().any(|it| name(it[0]) == Some(with))
            }
            None => *wanted == structure,
        };
        if !wanted.iter().any(is_wanted) {
            continue;
        }
        for [name_at, _, bits] in members {
            let offset = Some(u64::from(bits / 8));
            let key = format!("{structure}.{}", name(name_at).unwrap_or_default());
            found.entry(key).or_insert(offset).take_if(|known| Some(*known) != offset);
        }
    }
    Some(found.into_iter().filter_map(|(key, offset)| Some((key, offset?))).collect())
}

/// How much follows a type's fixed part.
fn tail_bytes(kind: u32, count: usize, size: u32) -> usize {
    match kind {
        // An integer or a float, an array, and a function.
        1 | 2 => 4,
        4 => 12,
        5 => 4 * count,
        // A structure or a union, and an enum.
        6 | 7 if size < LARGE_STRUCTURE => 12 * count,
        6 | 7 => 16 * count,
        8 => 8 * count,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use zerocopy::IntoBytes;

    const STRINGS: &[u8] = b"\0spa\0a\0b\0zio\0";

    fn section(types: &[u32]) -> Vec<u8> {
        let header = [0x0003_cff1, 0, 0, 0, 0, 0, 0, 4 * types.len() as u32, STRINGS.len() as u32];
        [header.as_bytes(), types.as_bytes(), STRINGS].concat()
    }

    fn sorted(types: &[u32]) -> Option<Vec<(String, u64)>> {
        members(&section(types), &["spa"]).map(|mut found| {
            found.sort();
            found
        })
    }

    #[test]
    fn members_are_found_past_types_of_other_kinds() {
        let integer = [0, 1 << 26, 4, 0];
        let function = [0, 5 << 26 | 3, 0, 1, 1, 1];
        let zio = [9, 6 << 26 | 1, 8, 5, 1, 0];
        let spa = [1, 6 << 26 | 2, 24, 5, 1, 0, 7, 1, 128];
        let found = sorted(&[&integer[..], &function, &zio, &spa].concat());
        assert_eq!(found, Some(vec![("spa.a".into(), 0), ("spa.b".into(), 16)]));
    }

    #[test]
    fn a_member_tells_two_structures_of_one_name_apart() {
        let (one, other) =
            ([1, 6 << 26 | 1, 24, 5, 1, 0], [1, 6 << 26 | 2, 24, 5, 1, 64, 7, 1, 128]);
        let found = members(&section(&[&one[..], &other].concat()), &["spa.b"]).unwrap();
        assert!(found.contains(&("spa.a".into(), 8)), "{found:?}");
    }

    #[test]
    fn a_member_with_two_offsets_and_a_cut_table_give_nothing() {
        let spa = |bits| [1, 6 << 26 | 1, 24, 5, 1, bits];
        assert_eq!(sorted(&[spa(0), spa(64), spa(0)].concat()), Some(vec![]));
        assert_eq!(sorted(&spa(0)[..5]), None);
    }
}
