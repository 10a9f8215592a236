//! Tables, and the typed numbers by which the rest of the model refers to their rows.

use std::{
    marker::PhantomData,
    num::NonZeroU32,
    ops::{Index, IndexMut},
};

/// The most rows that a file may give one table.
pub(crate) const MAX_ROWS: usize = u32::MAX as usize / 2;

/// A value from a file, or what is wrong with it.
pub(crate) type Result<T> = std::result::Result<T, &'static str>;

#[inline]
pub(crate) fn narrow<T: TryFrom<u64>>(number: u64) -> Result<T> {
    T::try_from(number).map_err(|_| "a number is too large")
}

/// The number of a row in a [`Table`].
pub trait Id: Copy {
    /// The row's position, from 0.
    fn index(self) -> usize;

    /// The id of the row at `index`.
    ///
    /// # Panics
    ///
    /// If `index` does not fit in 32 bits.
    fn from_index(index: usize) -> Self;

    /// The row's number in a file: from 1, as 0 stands for none.
    #[inline]
    fn number(self) -> u64 {
        self.index() as u64 + 1
    }
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(NonZeroU32);

        impl Id for $name {
            #[inline]
            fn index(self) -> usize {
                self.0.get() as usize - 1
            }

            #[inline]
            fn from_index(index: usize) -> Self {
                let number = u32::try_from(index + 1).ok().and_then(NonZeroU32::new);
                Self(number.expect("a table has fewer than 2^32 rows"))
            }
        }
    )*};
}

ids! {
    /// The name of a function or of a source file.
    NameId;
    /// An [`Image`](crate::Image).
    ImageId;
    /// A [`Location`](crate::Location).
    LocationId;
    /// A [`Frame`](crate::Frame).
    FrameId;
    /// A [`Call`](crate::Call).
    CallId;
    /// A [`Stack`](crate::Stack).
    StackId;
    /// A [`Process`](crate::Process).
    ProcessId;
    /// A [`Thread`](crate::Thread).
    ThreadId;
    /// A [`Wait`](crate::Wait).
    WaitId;
}

/// Rows of `T`, indexed by `I`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table<I, T> {
    rows: Vec<T>,
    id: PhantomData<I>,
}

impl<I, T> Default for Table<I, T> {
    fn default() -> Self {
        Self { rows: Vec::new(), id: PhantomData }
    }
}

impl<I: Id, T> Table<I, T> {
    /// The number of rows.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The rows in order.
    pub fn rows(&self) -> &[T] {
        &self.rows
    }

    /// The rows in order, with their ids.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (I, &T)> {
        self.rows.iter().enumerate().map(|(index, row)| (I::from_index(index), row))
    }

    pub(crate) fn push(&mut self, row: T) -> I {
        self.rows.push(row);
        I::from_index(self.rows.len() - 1)
    }

    /// The row that has this number in a file, or none for 0.
    #[inline]
    pub(crate) fn optional_id(&self, number: u64) -> Result<Option<I>> {
        match number {
            0 => Ok(None),
            _ if number <= self.len() as u64 => Ok(Some(I::from_index(number as usize - 1))),
            _ => Err("a reference leads past the end of its table"),
        }
    }

    #[inline]
    pub(crate) fn id(&self, number: u64) -> Result<I> {
        self.optional_id(number)?.ok_or("a reference is missing")
    }

    /// Adds a row from a file.
    #[inline]
    pub(crate) fn add(&mut self, row: T) -> Result<I> {
        (self.len() < MAX_ROWS).then(|| self.push(row)).ok_or("a table has too many rows")
    }

    /// Replaces the row that has this number in a file, or adds it if it is the next.
    pub(crate) fn set(&mut self, number: u64, row: T) -> Result<()> {
        if number == self.len() as u64 + 1 {
            return self.add(row).map(drop);
        }
        self.id(number).map(|id| self[id] = row)
    }
}

impl<I: Id, T> Index<I> for Table<I, T> {
    type Output = T;

    #[inline]
    fn index(&self, id: I) -> &T {
        &self.rows[id.index()]
    }
}

impl<I: Id, T> IndexMut<I> for Table<I, T> {
    #[inline]
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.rows[id.index()]
    }
}
