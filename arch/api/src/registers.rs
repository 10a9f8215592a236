/// A program counter and those general registers that are known, by DWARF number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    /// The program counter.
    pub pc: u64,
    known: u32,
    values: [u64; Self::COUNT],
}

impl Registers {
    /// Every supported architecture numbers its general registers below this.
    pub const COUNT: usize = 32;

    /// A state in which only the program counter is known.
    pub const fn new(pc: u64) -> Self {
        Self { pc, known: 0, values: [0; Self::COUNT] }
    }

    /// The register's value, if it is known.
    #[inline]
    pub fn get(&self, number: u16) -> Option<u64> {
        let value = self.values.get(usize::from(number))?;
        (self.known >> number & 1 != 0).then_some(*value)
    }

    /// Sets a register. Numbers that are not general registers are ignored.
    #[inline]
    pub fn set(&mut self, number: u16, value: u64) {
        if let Some(slot) = self.values.get_mut(usize::from(number)) {
            *slot = value;
            self.known |= 1 << number;
        }
    }

    /// Forgets every register whose bit is clear in `mask`.
    #[inline]
    pub fn retain(&mut self, mask: u32) {
        self.known &= mask;
    }

    /// Builds a state from a mask of known registers and their values.
    pub const fn from_parts(pc: u64, known: u32, values: [u64; Self::COUNT]) -> Self {
        Self { pc, known, values }
    }

    /// The mask of known registers, and all values. Those outside the mask mean nothing.
    pub const fn parts(&self) -> (u32, &[u64; Self::COUNT]) {
        (self.known, &self.values)
    }
}
