//! A table's rows and indexes as one value.

use super::{
    index::Indexer,
    query::{Lookup, Query},
    row::Row,
    term::{Term, TermSpace},
};
use crate::{
    DefaultHashBuilder, Equivalent,
    multimap::MultiMap,
    trie::{self, Trie, public_iterator},
};
use std::{
    fmt,
    hash::{BuildHasher, Hash},
    sync::Arc,
};

/// A [`Table`](super::Table)'s rows and indexes at one instant. It never changes, and clones in O(1).
pub struct TableSnapshot<K, V> {
    pub(crate) space: TermSpace,
    /// Rises with each edit of the rows or indexes.
    pub(super) edition: u64,
    pub(super) rows: Trie<Row<K, V>>,
    /// The keys of the rows that have each term.
    pub(super) postings: MultiMap<Term, K>,
    pub(super) indexers: Arc<[Indexer<V>]>,
    pub(super) hasher: DefaultHashBuilder,
    /// Fetches what cloning a value will touch.
    pub(super) prefetch_value: fn(&V),
}

impl<K, V> TableSnapshot<K, V> {
    pub(super) fn new(indexers: Arc<[Indexer<V>]>) -> Self {
        let (space, hasher) = (TermSpace::unique(), DefaultHashBuilder::default());
        Self {
            space,
            edition: 0,
            rows: Trie::Empty,
            postings: MultiMap(Trie::Empty),
            indexers,
            hasher,
            prefetch_value: |_| (),
        }
    }

    /// The number of rows.
    #[must_use]
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether there are no rows.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The rows, in no particular order.
    pub fn iter(&self) -> TableIter<'_, K, V> {
        TableIter(self.rows.iter())
    }

    pub(super) fn has_index(&self, indexer: &Indexer<V>) -> bool {
        self.indexers.iter().any(|installed| installed.space == indexer.space)
    }

    /// Whether the rows carry the terms that `lookup` asks for.
    fn has_terms_of(&self, lookup: &Lookup<V>) -> bool {
        lookup.index.as_ref().is_none_or(|(indexer, _)| self.has_index(indexer))
    }
}

impl<K: Hash + Eq + Clone, V> TableSnapshot<K, V> {
    /// The value for `key`.
    #[inline]
    pub fn get<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<&V> {
        self.row(key).map(|row| &row.value)
    }

    /// The stored key and the value for `key`.
    pub fn get_key_value<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<(&K, &V)> {
        self.row(key).map(|row| (&row.key, &row.value))
    }

    /// As [`Self::get`]. `prefetch` sees the value before the key is compared, so their cache misses overlap.
    #[doc(hidden)]
    #[inline]
    pub fn get_prefetching<Q: Hash + Equivalent<K> + ?Sized>(
        &self,
        key: &Q,
        prefetch: impl Fn(&V),
    ) -> Option<&V> {
        let is_it = |row: &Row<K, V>| {
            prefetch(&row.value);
            key.equivalent(&row.key)
        };
        self.rows.find(self.hasher.hash_one(key), is_it).map(|row| &row.value)
    }

    /// The rows that `query` selects, once each, in no particular order.
    ///
    /// An index that this snapshot lacks, as it was added later or to another table, answers by a scan.
    pub fn select<'a>(&'a self, query: &Query<V>) -> impl Iterator<Item = (&'a K, &'a V)> {
        let is_posted = |lookup: &&Lookup<V>| lookup.terms.iter().all(|term| term.is_posted());
        let answerable = query.lookups.iter().filter(|lookup| self.has_terms_of(lookup));
        let rarest = answerable.clone().filter(is_posted).min_by_key(|lookup| self.rows_under(&lookup.terms));
        let found = rarest.into_iter().flat_map(|lookup| self.look_up(lookup));
        let scanned = rarest.is_none().then(|| self.rows.iter()).into_iter().flatten();
        let is_selected = move |row: &&Row<K, V>| {
            answerable.clone().all(|lookup| lookup.first_among(row.terms()).is_some())
                && query.passes(&row.value)
                && query.has_the_keys(&row.value)
        };
        found.chain(scanned).filter(is_selected).map(|row| (&row.key, &row.value))
    }

    /// A row with several of the lookup's terms comes under the first of them only.
    fn look_up<'a>(&'a self, lookup: &Lookup<V>) -> impl Iterator<Item = &'a Row<K, V>> {
        lookup.terms.iter().flat_map(move |term| {
            let keys = self.posting(*term).into_iter().flat_map(Trie::iter);
            keys.filter_map(|key| self.row(key))
                .filter(move |row| lookup.first_among(row.terms()) == Some(*term))
        })
    }

    pub(crate) fn rows_under(&self, terms: &[Term]) -> usize {
        terms.iter().filter_map(|term| self.posting(*term)).map(Trie::len).sum()
    }

    fn posting(&self, term: Term) -> Option<&Trie<K>> {
        self.postings.group(&term, &self.hasher).map(|group| &group.values)
    }

    #[inline]
    fn row<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<&Row<K, V>> {
        self.rows.find(self.hasher.hash_one(key), |row| key.equivalent(&row.key))
    }
}

impl<K, V> Clone for TableSnapshot<K, V> {
    fn clone(&self) -> Self {
        Self {
            space: self.space,
            edition: self.edition,
            rows: self.rows.clone(),
            postings: self.postings.clone(),
            indexers: Arc::clone(&self.indexers),
            hasher: self.hasher.clone(),
            prefetch_value: self.prefetch_value,
        }
    }
}

impl<K, V> fmt::Debug for TableSnapshot<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableSnapshot").field("len", &self.len()).finish_non_exhaustive()
    }
}

impl<'a, K, V> IntoIterator for &'a TableSnapshot<K, V> {
    type Item = (&'a K, &'a V);
    type IntoIter = TableIter<'a, K, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<K: Clone, V: Clone> IntoIterator for TableSnapshot<K, V> {
    type Item = (K, V);
    type IntoIter = TableIntoIter<K, V>;

    fn into_iter(self) -> Self::IntoIter {
        TableIntoIter(trie::IntoIter::new(self.rows))
    }
}

public_iterator! {
    /// Borrows the rows of a [`TableSnapshot`].
    TableIter['a, K, V](trie::Iter<'a, Row<K, V>>) -> (&'a K, &'a V), [], |row| (&row.key, &row.value)
}

public_iterator! {
    /// Owns a [`TableSnapshot`] and yields clones of its rows.
    TableIntoIter[K, V](trie::IntoIter<Row<K, V>>) -> (K, V), [K: Clone, V: Clone], |row| (row.key, row.value)
}
