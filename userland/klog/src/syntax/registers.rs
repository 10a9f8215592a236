//! Register dumps, in all the ways that kernels lay them out.

use super::Event;
use super::cursor::Cursor;
use crate::trace::Register;

pub(super) fn classify(text: &str) -> Option<Event> {
    row(Cursor(text))
        .map(Event::Registers)
        .or_else(|| raw_words(Cursor(text)).map(Event::Words))
        .or_else(|| pairs(text).map(Event::Registers))
}

fn words(mut text: Cursor<'_>) -> Option<Vec<u64>> {
    let words: Vec<u64> = std::iter::from_fn(|| text.blanks().machine_word()).collect();
    (!words.is_empty()).then_some(words)
}

/// `GPR04: a b c d`, `$ 4   : a b c d` and `Krnl GPRS: a b c d`
fn row(mut text: Cursor<'_>) -> Option<Vec<Register>> {
    let (prefix, first) = if text.skip("Krnl GPRS") {
        ("r", 0)
    } else if text.skip("GPR") {
        ("r", text.decimal()?)
    } else {
        ("$", text.eat("$")?.blanks().decimal()?)
    };
    let values = words(*text.blanks().eat(":")?)?;
    // mips leaves k0 and k1 blank, at the end of their row, so positions hold.
    let name = |(number, value)| Register { name: format!("{prefix}{number}"), value };
    Some((first..first.saturating_add(32)).zip(values).map(name).collect())
}

/// `a b c d`, perhaps after the low digits of their address.
fn raw_words(mut text: Cursor<'_>) -> Option<Vec<u64>> {
    text.attempt(|text| text.sized_hex().filter(|&(_, digits)| digits == 4 && text.skip(":")));
    words(text)
}

/// `RAX: … RBX: …`, `r0 =…, r1 =…`, `t[0] == 0x…`, `a0 … a1 …`
pub(super) fn pairs(line: &str) -> Option<Vec<Register>> {
    let mut text = Cursor(line);
    let found: Vec<Register> = std::iter::from_fn(|| text.attempt(pair)).collect();
    (!found.is_empty()).then_some(found)
}

fn pair(text: &mut Cursor<'_>) -> Option<Register> {
    text.take(|byte| byte == b',' || byte.is_ascii_whitespace());
    let name = text.take(|byte| byte.is_ascii_alphanumeric() || b"_[]".contains(&byte))?;
    (name.len() <= "ORIG_RAX".len() && name.starts_with(char::is_alphabetic)).then_some(())?;
    let assigned = text.blanks().take(|byte| b":=".contains(&byte)).is_some();
    text.blanks();
    // x86 puts a segment before the stack pointer.
    text.attempt(|text| text.sized_hex().filter(|&(_, digits)| digits == 4 && text.skip(":")));
    let unpadded =
        assigned && (text.0.starts_with("0x") || text.0 == "0" || text.0.starts_with("0,"));
    let value = if unpadded {
        text.hex()?
    } else {
        // FreeBSD on arm64 used to pad with blanks.
        let old_arm64 =
            assigned && name.starts_with('x') && text.0.bytes().all(|b| b.is_ascii_hexdigit());
        let address = text.attempt(|text| text.eat("[<")?.hex().filter(|_| text.skip(">]")));
        address.or_else(|| if old_arm64 { text.hex() } else { text.machine_word() })?
    };
    Some(Register { name: name.replace(['[', ']'], "").to_ascii_lowercase(), value })
}
