//! gimli refuses an `.eh_frame` entry whose augmentation has a letter that it does not know.
//! `B` (signed with the other key) and `G` (tagged stack) carry no data and change no rule.

/// Past the length, the id and the version.
const AUGMENTATION: usize = 9;

/// A copy of the section without those letters, if it has any. No offset in it changes.
pub(crate) fn without_flags(section: &[u8]) -> Option<Vec<u8>> {
    let (mut copy, mut start) = (None::<Vec<u8>>, 0);
    while let Some(length) = section.get(start..).and_then(|rest| rest.first_chunk()) {
        let end = start + 4 + u32::from_le_bytes(*length) as usize;
        if let Some(head) = section.get(start..end).and_then(rewritten_head) {
            let copy = copy.get_or_insert_with(|| section.to_vec());
            copy[start + AUGMENTATION..][..head.len()].copy_from_slice(&head);
        }
        start = end;
    }
    copy
}

/// The augmentation and the code alignment of a common entry. The alignment is a LEB128
/// number, so it can grow to fill the room of the letters.
fn rewritten_head(entry: &[u8]) -> Option<Vec<u8>> {
    let rest = entry.get(AUGMENTATION..).filter(|_| entry[4..8] == [0; 4])?;
    let letters = &rest[..rest.iter().position(|&byte| byte == 0)?];
    let alignment = rest.get(letters.len() + 1).filter(|&&byte| byte < 0x80)?;
    let mut head = Vec::from_iter(letters.iter().copied().filter(|letter| !b"BG".contains(letter)));
    let spare = (letters.len() - head.len()).checked_sub(1)?;
    head.extend([0, alignment | 0x80]);
    head.extend(std::iter::repeat_n(0x80, spare).chain([0]));
    Some(head)
}

#[test]
fn only_the_flags_of_common_entries_are_removed() {
    let common = |head: &[u8]| [&[12, 0, 0, 0, 0, 0, 0, 0, 1], head, &[0x78]].concat();
    let other = [&[12, 0, 0, 0, 20, 0, 0, 0, 1][..], b"zRBG\0\x04\x78"].concat();
    let section = [common(b"zRBG\0\x04"), other.clone(), vec![9]].concat();
    let expected = [common(b"zR\0\x84\x80\0"), other, vec![9]].concat();
    assert_eq!(without_flags(&section), Some(expected));
    assert_eq!(without_flags(&common(b"zPLR\0\x04")), None);
}
