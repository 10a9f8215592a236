//! Quoted-printable mail: `=3D` for a byte, and `=` where a long line was broken.

use std::borrow::Cow;

use super::gate::MAX_LINE;

/// Encoders break a line so that, with its `=`, it has about this many bytes.
const BROKEN_LINE_LENGTHS: std::ops::RangeInclusive<usize> = 73..=76;

#[derive(Clone, Copy, Default, PartialEq)]
enum Encoding {
    #[default]
    Plain,
    /// No header says so, but a line was broken in that way.
    Guessed,
    Declared,
}

#[derive(Default)]
pub(super) struct Mail {
    encoding: Encoding,
    /// The start of a broken line, and its number.
    broken: Option<(Vec<u8>, u64)>,
}

impl Mail {
    /// The decoded line and the number of its start, or nothing while it is incomplete.
    pub fn decode<'a>(&mut self, line: &'a [u8], number: u64) -> Option<(Cow<'a, [u8]>, u64)> {
        let body = line.strip_suffix(b"\r").unwrap_or(line);
        if let Some(encoding) = declared_encoding(body) {
            self.encoding = encoding;
        }
        let is_broken = match self.encoding {
            Encoding::Declared => body.ends_with(b"="),
            _ => {
                BROKEN_LINE_LENGTHS.contains(&body.len())
                    && body.ends_with(b"=")
                    && !body.ends_with(b"==")
            }
        };
        if self.encoding == Encoding::Plain {
            if !is_broken {
                return Some((Cow::Borrowed(line), number));
            }
            self.encoding = Encoding::Guessed;
        }
        let (mut joined, number) = self.broken.take().unwrap_or((Vec::new(), number));
        self.unescape(if is_broken { &body[..body.len() - 1] } else { line }, &mut joined);
        if is_broken && joined.len() < MAX_LINE {
            self.broken = Some((joined, number));
            return None;
        }
        Some((Cow::Owned(joined), number))
    }

    /// The start of a line whose rest never came.
    pub fn unfinished(&mut self) -> Option<(Vec<u8>, u64)> {
        self.broken.take()
    }

    fn unescape(&self, mut text: &[u8], into: &mut Vec<u8>) {
        let digit = |byte: u8| b"0123456789ABCDEF".iter().position(|&known| known == byte);
        while let [first, rest @ ..] = text {
            let escaped = match text {
                [b'=', high, low, ..] => {
                    digit(*high).zip(digit(*low)).map(|(h, l)| (h * 16 + l) as u8)
                }
                _ => None,
            };
            // On a guess, `r0 =20000013` must stay a register.
            let is_safe = |byte: &u8| *byte == b'=' || *byte == b'\t' || text.len() <= 4;
            match escaped.filter(|byte| self.encoding == Encoding::Declared || is_safe(byte)) {
                Some(byte) => {
                    into.push(byte);
                    text = &text[3..];
                }
                None => {
                    into.push(*first);
                    text = rest;
                }
            }
        }
    }
}

fn declared_encoding(line: &[u8]) -> Option<Encoding> {
    let (name, value) = line.split_at_checked("Content-Transfer-Encoding:".len())?;
    let quoted_printable = value.trim_ascii().eq_ignore_ascii_case(b"quoted-printable");
    name.eq_ignore_ascii_case(b"Content-Transfer-Encoding:").then_some(if quoted_printable {
        Encoding::Declared
    } else {
        Encoding::Plain
    })
}
