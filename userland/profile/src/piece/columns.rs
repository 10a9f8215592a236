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
type Table = BTreeMap<Name, Vec<i64>>;

/// A smaller unit saves less than a byte of each value.
const SMALLEST_UNIT: i64 = 256;

fn name_of_unit(column: &str) -> String {
    format!("{column}*")
}

fn unit_of(table: &Table, column: &str) -> i64 {
    table.get(&*name_of_unit(column)).and_then(|it| it.first().copied()).unwrap_or(1)
}

fn gcd(a: u64, b: u64) -> u64 {
    if a == 0 { b } else { gcd(b % a, a) }
}

/// Stores a column. Addresses of pages and rounded times are stored as multiples of their unit.
fn insert(table: &mut Table, column: &'static str, mut values: Vec<i64>) {
    let unit = values.iter().try_fold(0, |unit, &value| {
        let unit = i64::try_from(gcd(unit, value.unsigned_abs())).ok()?;
        (!(1..SMALLEST_UNIT).contains(&unit)).then_some(unit.cast_unsigned())
    });
    if let Some(unit @ 1..) = unit.filter(|_| values.len() > 4).map(u64::cast_signed) {
        values.iter_mut().for_each(|value| *value /= unit);
        table.insert(name_of_unit(column).into(), vec![unit]);
    }
    table.insert(column.into(), values);
}

/// Tables of columns.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Columns(BTreeMap<Name, Table>);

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
            let mut stored = Table::new();
            needed.for_each(|(_, (&(name, _), all))| insert(&mut stored, name, all));
            self.0.insert((*table).into(), stored);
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
        let units = layout.map(|(name, _)| table.map_or(1, |it| unit_of(it, name)));
        let mut states = [0; N];
        (0..columns[0].len()).map(move |row| {
            let stored =
                |at: usize| columns[at].get(row).map_or(0, |it| it.wrapping_mul(units[at]));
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
        let &(column, coding) = layout.iter().find(|(name, _)| *name == column).expect("a column");
        let Some(table) = self.0.get_mut(*table) else { return };
        let Some(mut values) = table.remove(column) else { return };
        let (unit, mut old, mut new) = (unit_of(table, column), 0, 0);
        for stored in &mut values {
            let value = coding.load(stored.wrapping_mul(unit), &mut old);
            *stored = coding.store(change(value), &mut new);
        }
        table.remove(&*name_of_unit(column));
        insert(table, column, values);
    }

    /// How many numbers there are.
    pub fn size(&self) -> usize {
        self.0.values().flat_map(BTreeMap::values).map(Vec::len).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMES: Layout<1> = Layout("table", [("time", Coding::Delta)]);

    fn times(columns: &Columns) -> Vec<u64> {
        columns.rows(&TIMES).flatten().collect()
    }

    #[test]
    fn multiples_of_a_unit_are_stored_small_and_read_back_whole() {
        let mut columns = Columns::default();
        columns.put(&TIMES, [4096, 0, 8192, 8192, 20480].map(|it| [it]).into_iter());
        assert_eq!(columns.0["table"]["time"], [1, -1, 2, 0, 3]);
        assert_eq!(times(&columns), [4096, 0, 8192, 8192, 20480]);
        columns.change(&TIMES, "time", |it| it / 1000 * 1000);
        assert_eq!(times(&columns), [4000, 0, 8000, 8000, 20000]);
        columns.change(&TIMES, "time", |it| it + 1);
        assert_eq!(times(&columns), [4001, 1, 8001, 8001, 20001]);

        let extremes = [0, 1 << 63, 0, 1 << 63, 0];
        columns.put(&TIMES, extremes.map(|it| [it]).into_iter());
        assert_eq!(times(&columns), extremes);
    }
}
