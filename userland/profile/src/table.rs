//! Tables, and the typed numbers by which the rest of the model refers to their rows.

use std::{
    marker::PhantomData,
    num::NonZeroU32,
    ops::{Index, IndexMut},
};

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
