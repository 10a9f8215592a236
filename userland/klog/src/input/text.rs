//! Turns UTF-16, UTF-32 and lone carriage returns into bytes with line feeds.

use std::borrow::Cow;

use memchr::memchr;

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Bytes,
    Wide { width: usize, big_endian: bool },
}

#[derive(Default)]
pub(super) struct Transcoder {
    encoding: Option<Encoding>,
    /// The start of a character whose end has not come.
    pending: Vec<u8>,
}

impl Transcoder {
    pub fn convert<'a>(&mut self, chunk: &'a [u8]) -> Cow<'a, [u8]> {
        let mut text = match *self.encoding.get_or_insert_with(|| guess(chunk)) {
            Encoding::Bytes => Cow::Borrowed(chunk),
            Encoding::Wide { width, big_endian } => {
                Cow::Owned(self.narrow(chunk, width, big_endian))
            }
        };
        if memchr(b'\n', &text).is_none() {
            // The last byte may be the first half of CRLF.
            let end = text.iter().rposition(|&byte| byte != b'\r').unwrap_or(0);
            text.to_mut()[..end]
                .iter_mut()
                .filter(|byte| **byte == b'\r')
                .for_each(|byte| *byte = b'\n');
        }
        text
    }

    fn narrow(&mut self, chunk: &[u8], width: usize, big_endian: bool) -> Vec<u8> {
        self.pending.extend_from_slice(chunk);
        let shift_in = |value: u32, byte: &u8| value << 8 | u32::from(*byte);
        let mut units: Vec<u32> = (self.pending.chunks_exact(width))
            .map(|unit| {
                if big_endian {
                    unit.iter().fold(0, shift_in)
                } else {
                    unit.iter().rfold(0, shift_in)
                }
            })
            .collect();
        units.pop_if(|last| (0xd800..0xdc00).contains(last));
        self.pending.drain(..units.len() * width);
        let text: String = if width == 2 {
            let characters = char::decode_utf16(units.iter().map(|&unit| unit as u16));
            characters.map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
        } else {
            units
                .iter()
                .map(|&unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER))
                .collect()
        };
        text.into_bytes()
    }
}

/// By the byte order mark, or else by where the zeros of the first characters lie.
fn guess(head: &[u8]) -> Encoding {
    let (width, big_endian) = match head {
        [0xff, 0xfe, 0, 0, ..] | [1..=0x7f, 0, 0, 0, 1..=0x7f, 0, 0, 0, ..] => (4, false),
        [0, 0, 0xfe, 0xff, ..] | [0, 0, 0, 1..=0x7f, 0, 0, 0, 1..=0x7f, ..] => (4, true),
        [0xff, 0xfe, ..] | [1..=0xff, 0, 1..=0xff, 0, 1..=0xff, 0, 1..=0xff, 0, ..] => (2, false),
        [0xfe, 0xff, ..] | [0, 1..=0xff, 0, 1..=0xff, 0, 1..=0xff, 0, 1..=0xff, ..] => (2, true),
        _ => return Encoding::Bytes,
    };
    Encoding::Wide { width, big_endian }
}
