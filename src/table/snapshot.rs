//! A table's state as one value.

use super::{condition::FactsOf, errors::Errors, query::Query, row::Row, rows::Rows, term::TermSpace};
use crate::{
    Equivalent, Error, Health, KeyRef, ObjectKey,
    coverage::Coverage,
    trie::{self, public_iterator},
};
use derive_where::derive_where;
use std::{
    borrow::Borrow,
    hash::{BuildHasher, Hash},
    sync::Arc,
};

/// The tables that are not derived from which a state follows, each with its edition. They are sorted.
pub(crate) type Basis = [(TermSpace, u64)];

/// A [`Table`](super::Table) at one instant: its rows and indexes, each row's error, and what it can vouch for. It
/// never changes, and clones in O(1).
#[derive_where(Clone)]
pub struct TableSnapshot<K, V, T = V> {
    pub(crate) rows: Rows<K, V>,
    pub(super) status: Arc<Status<K>>,
    pub(crate) edition: u64,
    /// `None` unless the table is derived, and has finished a round.
    pub(crate) basis: Option<Arc<Basis>>,
    /// `None` unless the table is a mirror.
    pub(super) facts_of: Option<FactsOf<T>>,
}

/// The part of a state that most commits leave alone.
#[derive(Clone)]
pub(super) struct Status<K> {
    pub(super) errors: Errors<K>,
    pub(super) coverage: Coverage,
}

impl<K, V, T> TableSnapshot<K, V, T> {
    /// The number of rows.
    #[must_use]
    pub fn len(&self) -> usize {
        self.rows.rows.len()
    }

    /// Whether there are no rows.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.rows.rows.is_empty()
    }

    /// The rows, in no particular order.
    pub fn iter(&self) -> TableIter<'_, K, V> {
        TableIter(self.rows.rows.iter())
    }

    /// The keys that have an error, in no particular order. The row of such a key is missing or may be outdated.
    pub fn errors(&self) -> impl ExactSizeIterator<Item = (&K, &Error)> {
        self.status.errors.iter()
    }

    /// Greater for each later state. While the table has a subscriber, it rises by one for each [update](super::Table::updates).
    pub fn edition(&self) -> u64 {
        self.edition
    }

    /// For a derived collection: each cache and table that this state follows from, with the edition of that.
    pub fn basis(&self) -> Option<&[(TermSpace, u64)]> {
        self.basis.as_deref()
    }

    /// Where the rows are complete and current.
    #[must_use]
    pub fn coverage(&self) -> &Coverage {
        &self.status.coverage
    }

    /// That of its coverage, with the errors of its rows.
    #[must_use]
    pub fn health(&self) -> Health {
        self.coverage().health().with_errors_of_objects(self.errors().map(|(_, error)| error))
    }
}

impl<K: Hash + Eq + Clone, V, T> TableSnapshot<K, V, T> {
    /// The value for `key`, even if that has an error. [`Self::try_get`] never guesses.
    #[inline]
    pub fn get<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<&V> {
        self.rows.row(key).map(|row| &row.value)
    }

    /// The stored key and the value for `key`.
    pub fn get_key_value<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<(&K, &V)> {
        self.rows.row(key).map(|row| (&row.key, &row.value))
    }

    /// The error of the row under `key`.
    pub fn error<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<&Error> {
        self.status.errors.get(key)
    }

    /// The rows that `query` selects, once each, in no particular order. [`Self::try_select`] never guesses.
    ///
    /// An index that this snapshot lacks, as it was added later or to another table, answers by a scan.
    pub fn select<'a>(&'a self, query: &Query<T>) -> impl Iterator<Item = (&'a K, &'a V)>
    where
        K: 'static,
        V: Borrow<T>,
    {
        self.rows.candidates(&query.lookups).filter(|row| query.passes(row)).map(|row| (&row.key, &row.value))
    }
}

impl<V, T> TableSnapshot<ObjectKey, V, T> {
    /// The row under `key`, or under its name alone, as a cluster-scoped object is found under any namespace.
    #[inline]
    #[must_use]
    pub fn find(&self, key: KeyRef<'_>) -> Option<(&ObjectKey, &V)> {
        let find = |key: KeyRef<'_>| {
            self.rows.rows.find(self.rows.hasher.hash_one(key), |row| {
                // The caller will clone the value, so its cache miss may overlap with the key's.
                (self.rows.prefetch_value)(&row.value);
                key.equivalent(&row.key)
            })
        };
        find(key).or_else(|| find(key.without_namespace()?)).map(|row| (&row.key, &row.value))
    }
}

opaque_debug!(TableSnapshot<K, V, T>, len: |it| it.len());

public_iterator! {
    /// Borrows the rows of a [`TableSnapshot`].
    TableIter['a, K, V](trie::Iter<'a, Row<K, V>>) -> (&'a K, &'a V), [], |row| (&row.key, &row.value);
    for<T> |table: &'a TableSnapshot<K, V, T>| table.iter()
}

public_iterator! {
    /// Owns a [`TableSnapshot`] and yields clones of its rows.
    TableIntoIter[K, V](trie::IntoIter<Row<K, V>>) -> (K, V), [K: Clone, V: Clone], |row| (row.key, row.value);
    for<T> |table: TableSnapshot<K, V, T>| TableIntoIter(trie::IntoIter::new(table.rows.rows))
}
