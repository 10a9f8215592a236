//! Undoes the compression of rotated logs and of modules, which is known by its first bytes.

use std::io::{self, BufReader, Read};

/// Enough for every magic number here, and for the guess at an encoding.
const HEAD: u64 = 8;

pub(crate) fn open<'a>(mut input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut head = Vec::new();
    input.by_ref().take(HEAD).read_to_end(&mut head)?;
    let whole = io::Cursor::new(head.clone()).chain(input);
    let refuse = |what: &str| Err(io::Error::new(io::ErrorKind::InvalidData, what));
    Ok(match head.as_slice() {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(whole)),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => Box::new(bzip2::read::MultiBzDecoder::new(whole)),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            Box::new(lzma_rust2::XzReader::new(BufReader::new(whole), true))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(
            ruzstd::decoding::StreamingDecoder::new(BufReader::new(whole))
                .map_err(io::Error::other)?,
        ),
        [b'P', b'K', 3, 4, ..] => return refuse("it is a zip archive; unpack it first"),
        b"LPKSHHRH" => {
            return refuse("it is a binary journal; pipe in `journalctl -k --file FILE`");
        }
        _ => Box::new(whole),
    })
}
