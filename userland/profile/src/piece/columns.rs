//! Rows of numbers, kept as named columns.
//!
//! A column that is absent reads as zeros, and one that is unknown is passed over. So a row gains
//! a field by one more entry in its [`Layout`].

use serde::{Deserialize, Serialize};
use std::{borrow::Cow, collections::BTreeMap};

/// How a column's values are stored, so that they come out small.
#[derive(Clone, Copy)]
pub(super) enum Coding {
    Plain,
    /// Less the value before it.
    Delta,
    /// A row's number. One above the highest so far, as for a new row, is stored as the negative
    /// of its lead.
    Row,
}

impl Coding {
    /// `state` is the last value, or the highest.
    #[inline(always)]
    fn store(self, value: u64, state: &mut u64) -> i64 {
        match self {
            Self::Delta => value.wrapping_sub(std::mem::replace(state, value)),
            Self::Row if value > *state => std::mem::replace(state, value).wrapping_sub(value),
            Self::Plain | Self::Row => value,
        }
        .cast_signed()
    }

    #[inline(always)]
    fn load(self, stored: i64, state: &mut u64) -> u64 {
        match self {
            Self::Delta => *state = state.wrapping_add_signed(stored),
            Self::Row if stored < 0 => *state = state.wrapping_sub(stored.cast_unsigned()),
            Self::Plain | Self::Row => return stored.cast_unsigned(),
        }
        *state
    }
}

/// A table's name and its columns. The first is always stored, and tells the number of rows.
pub(super) struct Layout<const N: usize>(pub &'static str, pub [(&'static str, Coding); N]);

type Name = Cow<'static, str>;

/// Tables of columns.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Columns(BTreeMap<Name, BTreeMap<Name, Vec<i64>>>);

impl Columns {
    #[inline(always)]
    pub fn put<const N: usize>(
        &mut self,
        Layout(table, layout): &Layout<N>,
        rows: impl Iterator<Item = [u64; N]>,
    ) {
        let mut columns = layout.map(|_| Vec::with_capacity(rows.size_hint().0));
        let mut states = [0; N];
        for row in rows {
            for at in 0..N {
                columns[at].push(layout[at].1.store(row[at], &mut states[at]));
            }
        }
        if !columns[0].is_empty() {
            let named = layout.iter().zip(columns).enumerate();
            let needed = named.filter(|(at, (_, all))| *at == 0 || all.iter().any(|&it| it != 0));
            let columns = needed.map(|(_, (&(name, _), all))| (name.into(), all));
            self.0.insert((*table).into(), columns.collect());
        }
    }

    #[inline(always)]
    pub fn rows<const N: usize>(
        &self,
        &Layout(table, layout): &Layout<N>,
    ) -> impl ExactSizeIterator<Item = [u64; N]> + use<'_, N> {
        let table = self.0.get(table);
        let columns =
            layout.map(|(name, _)| table.and_then(|it| it.get(name)).map_or(&[][..], |it| it));
        let mut states = [0; N];
        (0..columns[0].len()).map(move |row| {
            let stored = |at: usize| columns[at].get(row).copied().unwrap_or(0);
            std::array::from_fn(|at| layout[at].1.load(stored(at), &mut states[at]))
        })
    }

    /// Passes each value of one column through `change`.
    pub fn change<const N: usize>(
        &mut self,
        Layout(table, layout): &Layout<N>,
        column: &str,
        change: impl Fn(u64) -> u64,
    ) {
        let &(_, coding) = layout.iter().find(|(name, _)| *name == column).expect("a column");
        let (mut old, mut new) = (0, 0);
        for stored in self.0.get_mut(*table).and_then(|it| it.get_mut(column)).into_iter().flatten()
        {
            *stored = coding.store(change(coding.load(*stored, &mut old)), &mut new);
        }
    }

    /// How many numbers there are.
    pub fn size(&self) -> usize {
        self.0.values().flat_map(BTreeMap::values).map(Vec::len).sum()
    }
}
