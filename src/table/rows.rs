//! Rows with their postings. A table has two such sets: its values, and its rows' errors.

use super::{
    index::Indexers,
    query::Lookup,
    row::Row,
    term::{Term, TermSpace},
};
use crate::{DefaultHashBuilder, Equivalent, multimap::MultiMap, trie::Trie};
use derive_where::derive_where;
use std::{
    hash::{BuildHasher, Hash},
    sync::Arc,
};

#[derive_where(Clone)]
pub(crate) struct Rows<K, V> {
    pub(crate) space: TermSpace,
    /// Rises with each edit of the rows or indexes.
    pub(super) edits: u64,
    pub(super) rows: Trie<Row<K, V>>,
    /// The keys of the rows that have each term.
    pub(super) postings: MultiMap<Term, K>,
    pub(super) indexers: Arc<Indexers<K, V>>,
    /// False if no index has ever failed on a row.
    pub(super) may_have_failed: bool,
    pub(super) hasher: DefaultHashBuilder,
    /// Fetches what cloning a value will touch.
    pub(super) prefetch_value: fn(&V),
}

impl<K, V> Rows<K, V> {
    pub(super) fn new(indexers: Indexers<K, V>) -> Self {
        Self {
            space: TermSpace::unique(),
            edits: 0,
            rows: Trie::EMPTY,
            postings: MultiMap::default(),
            indexers: Arc::new(indexers),
            may_have_failed: false,
            hasher: DefaultHashBuilder::default(),
            prefetch_value: |_| (),
        }
    }
}

impl<K: Hash + Eq + Clone, V> Rows<K, V> {
    #[inline]
    pub(super) fn row<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<&Row<K, V>> {
        self.rows.find(self.hasher.hash_one(key), |row| key.equivalent(&row.key))
    }

    /// The rows that have the terms of every lookup in an index of theirs, once each. It goes by the rarest lookup.
    pub(super) fn candidates<'a, T>(&'a self, lookups: &[Lookup<T>]) -> impl Iterator<Item = &'a Row<K, V>> {
        let is_posted = |lookup: &&Lookup<T>| lookup.terms.iter().all(|term| term.is_posted());
        let indexed = lookups.iter().filter(|lookup| self.indexers.has(lookup.index));
        let rarest = indexed.clone().filter(is_posted).min_by_key(|lookup| self.count_under(&lookup.terms));
        // A row with several of the lookup's terms comes under the first of them only.
        let found = rarest.into_iter().flat_map(move |lookup| {
            let is_first = move |term: &Term, row: &Row<K, V>| lookup.first_among(row.terms()) == Some(*term);
            lookup.terms.iter().flat_map(move |term| self.under(*term).filter(move |row| is_first(term, row)))
        });
        let scanned = rarest.is_none().then(|| self.rows.iter()).into_iter().flatten();
        found
            .chain(scanned)
            .filter(move |row| indexed.clone().all(|it| it.first_among(row.terms()).is_some()))
    }

    pub(super) fn under(&self, term: Term) -> impl Iterator<Item = &Row<K, V>> {
        self.posting(term).into_iter().flat_map(Trie::iter).filter_map(|key| self.row(key))
    }

    /// `None` if the rows lack the index of `lookup`.
    pub(crate) fn count<T>(&self, lookup: &Lookup<T>) -> Option<usize> {
        self.indexers.has(lookup.index).then(|| self.count_under(&lookup.terms))
    }

    fn count_under(&self, terms: &[Term]) -> usize {
        terms.iter().filter_map(|term| self.posting(*term)).map(Trie::len).sum()
    }

    fn posting(&self, term: Term) -> Option<&Trie<K>> {
        self.postings.group(&term, &self.hasher, None).map(|group| &group.values)
    }
}
