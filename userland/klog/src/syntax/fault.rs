//! What a trap's header says of the access that failed.

use super::cursor::Cursor;
use crate::trace::{Access, Fault, LoggedCode};

/// Lines of a header that tell of the fault and give no reason of their own.
const DETAILS: [&str; 10] = [
    "fault virtual address",
    "fault code",
    "virtual address",
    "#PF: supervisor ",
    "CM = ",
    "FSR=",
    "Failing address: ",
    "Read of size ",
    "Write of size ",
    "KASAN: null-ptr-deref in range",
];

/// What stands before the address. The first match wins.
const BEFORE_ADDRESS: [&str; 14] = [
    "virtual address",
    "non-canonical address",
    "maybe for address",
    "address: ",
    "dereference at ",
    "paging request at ",
    "for data at address ",
    " on read at ",
    " on write at ",
    " at addr ",
    "Fatal page fault at ",
    "FAR=",
    "in range [",
    "data access at ",
];

const ACCESSES: [(&str, Access); 14] = [
    ("read instruction", Access::Execute),
    ("instruction fetch", Access::Execute),
    ("kernel execute from", Access::Execute),
    ("supervisor read", Access::Read),
    ("supervisor write", Access::Write),
    ("WnR = 0", Access::Read),
    ("WnR = 1", Access::Write),
    (" on read", Access::Read),
    (" on write", Access::Write),
    ("kernel read from", Access::Read),
    ("kernel write to", Access::Write),
    ("Read of size", Access::Read),
    ("Write of size", Access::Write),
    (" when write", Access::Write),
];

pub(super) fn detail(line: &str) -> Option<Fault> {
    DETAILS.iter().any(|start| line.starts_with(start)).then(|| facts(line))
}

/// The address and the kind of access, as far as this line has them.
pub(crate) fn facts(line: &str) -> Fault {
    let named = ACCESSES.iter().find(|(words, _)| line.contains(words)).map(|&(_, access)| access);
    Fault { trap: None, address: address(line), access: named.or_else(|| x86_error_code(line)) }
}

fn address(line: &str) -> Option<u64> {
    let (marker, mut text) =
        BEFORE_ADDRESS.iter().find_map(|marker| Some((*marker, Cursor::after(line, marker)?)))?;
    // riscv names the pc first.
    if marker == "Fatal page fault at " {
        text.until(": ")?;
    }
    text.blanks().skip("=");
    if text.blanks().skip("(null)") { Some(0) } else { text.hex() }
}

/// `Oops: 0002 [#1]`. Other architectures print more or fewer digits.
fn x86_error_code(line: &str) -> Option<Access> {
    let mut text = Cursor(line.strip_prefix("Oops: ")?);
    text.skip("Oops: ");
    let (code, _) = text.sized_hex().filter(|&(_, digits)| digits == 4)?;
    Some(match code {
        _ if code & 0x10 != 0 => Access::Execute,
        _ if code & 0x2 != 0 => Access::Write,
        _ => Access::Read,
    })
}

/// x86's `Code: 48 8b <0f> 0b`, and arm64's `Code: aa0003f3 (f9400c00)`.
pub(super) fn code(line: &str) -> Option<LoggedCode> {
    let (mut bytes, mut pc) = (Vec::new(), None);
    for word in line.strip_prefix("Code: ")?.split_ascii_whitespace().take(128) {
        let digits = word.trim_matches(['<', '>', '(', ')']);
        if digits.len() < word.len() {
            pc = Some(bytes.len());
        }
        let value = u32::from_str_radix(digits, 16).ok().filter(|_| matches!(digits.len(), 2 | 8));
        let Some(value) = value else { break };
        bytes.extend(&value.to_le_bytes()[..digits.len() / 2]);
    }
    Some(LoggedCode { pc: pc.filter(|&pc| pc < bytes.len())?, bytes })
}
