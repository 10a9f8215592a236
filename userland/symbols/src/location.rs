//! What a lookup is asked for, and what it finds.

/// How much to find out about an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Detail {
    /// The function, from a symbol table where there is one. This is cheap even for a kernel.
    Names,
    /// Also the file, the line and the inlined functions, from DWARF.
    Lines,
}

/// What is at an address.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Location {
    /// The function that holds it, if even its start is known.
    pub function: Option<Function>,
    /// Innermost first: the inlined functions, then the real one. Empty without debug
    /// information, and at [`Detail::Names`].
    pub source: Vec<SourceFrame>,
}

/// A function in machine code.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Function {
    /// Its demangled name, or `None` if it is known only by its unwind entry.
    pub name: Option<String>,
    /// Its first address, in the same terms as the address that was looked up.
    pub start: u64,
}

/// A place in a function's source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct SourceFrame {
    /// The function's demangled name.
    pub function: Option<String>,
    /// The source file, as the compiler saw it.
    pub file: Option<String>,
    /// The line, from 1.
    pub line: Option<u32>,
    /// The column, from 1.
    pub column: Option<u32>,
}
