//! Finding a table's row by its value, without a second copy of the rows.

use crate::{Id, Table};
use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use std::{
    borrow::Borrow,
    hash::{BuildHasher, Hash},
};

#[derive(Debug)]
pub(crate) struct Index<I>(HashTable<I>);

impl<I> Default for Index<I> {
    fn default() -> Self {
        Self(HashTable::new())
    }
}

impl<I: Id> Index<I> {
    /// An index of all the rows of `table`.
    pub fn of<T: Hash>(table: &Table<I, T>) -> Self {
        let hash = |id: &I| FxBuildHasher.hash_one(&table[*id]);
        let mut ids = HashTable::with_capacity(table.len());
        for (id, _) in table.iter() {
            ids.insert_unique(hash(&id), id, hash);
        }
        Self(ids)
    }

    #[inline]
    pub fn intern<T: Hash + Eq + Clone>(&mut self, table: &mut Table<I, T>, row: &T) -> I {
        self.intern_with(table, row, || row.clone())
    }

    /// The row that equals `key`, which `make` gives if there is none yet.
    #[inline]
    pub fn intern_with<T: Hash + Borrow<K>, K: Hash + Eq + ?Sized>(
        &mut self,
        table: &mut Table<I, T>,
        key: &K,
        make: impl FnOnce() -> T,
    ) -> I {
        let hash = FxBuildHasher.hash_one(key);
        if let Some(&id) = self.0.find(hash, |&id| table[id].borrow() == key) {
            return id;
        }
        let id = table.push(make());
        self.0.insert_unique(hash, id, |&id| FxBuildHasher.hash_one(&table[id]));
        id
    }
}
