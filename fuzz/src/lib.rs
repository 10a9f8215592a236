//! What the fuzz targets share with the program that writes their seeds.

pub mod unwind;

/// Panics if `text` holds a character that could steer a terminal.
pub fn assert_printable(text: &str) {
    let control = text.chars().find(|letter| letter.is_control() && !matches!(letter, '\n' | '\t'));
    assert_eq!(control, None, "in {text:?}");
}

/// What parts the segments in an input of the target `store`.
pub const NEXT_SEGMENT: &[u8; 8] = b"=======\n";
