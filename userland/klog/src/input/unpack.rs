//! Undoes the compression of rotated logs and of modules, which is known by its first bytes.

use std::io::{self, BufReader, Chain, Cursor, Read};

use ruzstd::decoding::{FrameDecoder, StreamingDecoder};

/// Enough for every magic number here.
const HEAD: u64 = 8;

/// The bytes that were looked at, and then the rest.
pub(super) type Whole<R> = Chain<Cursor<Vec<u8>>, R>;

/// No trait object, so that it can move to another thread if its input can.
pub(crate) enum Unpacked<R: Read> {
    Plain(Whole<R>),
    Gzip(Box<flate2::read::MultiGzDecoder<Whole<R>>>),
    Bzip2(Box<bzip2::read::MultiBzDecoder<Whole<R>>>),
    Xz(Box<lzma_rust2::XzReader<BufReader<Whole<R>>>>),
    Zstd(Box<StreamingDecoder<BufReader<Whole<R>>, FrameDecoder>>),
}

pub(crate) fn open<R: Read>(mut input: R) -> io::Result<Unpacked<R>> {
    let mut head = Vec::new();
    input.by_ref().take(HEAD).read_to_end(&mut head)?;
    let whole = Cursor::new(head.clone()).chain(input);
    let refuse = |what: &str| Err(io::Error::new(io::ErrorKind::InvalidData, what));
    Ok(match head.as_slice() {
        [0x1f, 0x8b, ..] => Unpacked::Gzip(flate2::read::MultiGzDecoder::new(whole).into()),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => {
            Unpacked::Bzip2(bzip2::read::MultiBzDecoder::new(whole).into())
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            Unpacked::Xz(lzma_rust2::XzReader::new(BufReader::new(whole), true).into())
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Unpacked::Zstd(
            StreamingDecoder::new(BufReader::new(whole)).map_err(io::Error::other)?.into(),
        ),
        [b'P', b'K', 3, 4, ..] => return refuse("it is a zip archive; unpack it first"),
        b"LPKSHHRH" => {
            return refuse("it is a binary journal; pipe in `journalctl -k --file FILE`");
        }
        _ => Unpacked::Plain(whole),
    })
}

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(reader) => reader.read(buffer),
            Self::Gzip(reader) => reader.read(buffer),
            Self::Bzip2(reader) => reader.read(buffer),
            Self::Xz(reader) => reader.read(buffer),
            Self::Zstd(reader) => reader.read(buffer),
        }
    }
}
