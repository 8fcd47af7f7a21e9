//! The edits that keep a table's rows and postings in step: first the rows, and then the postings that differ.

use super::{
    index::Indexers,
    row::{Row, RowChange, Sides},
    rows::Rows,
    term::Term,
};
use crate::{
    multimap::{Group, Link, relink},
    trie::{Edit, Editor, Route, Routes, Transaction, routes},
};
use std::{
    hash::{BuildHasher, Hash},
    mem,
    sync::Arc,
};

/// A key's next value, or `None` to remove its row.
pub(super) type Write<K, V> = (K, Option<V>);

/// A term that the row of a batch's write gains or loses.
#[derive(Clone, Copy)]
pub(super) struct Posting {
    term: Term,
    /// The row's route, and the write's position.
    row: (Route, usize),
    is_gained: bool,
}

/// What each write of a batch changed, if anything.
pub(super) type Changes<K, V> = Vec<Option<RowChange<K, V>>>;

impl<K: Hash + Eq + Clone + 'static, V: Clone> Rows<K, V> {
    pub(super) fn route(&self, key: &impl Hash) -> Route {
        Route::of(self.hasher.hash_one(key))
    }

    fn routes(&self, batch: &[(K, impl Sized)]) -> Routes<usize> {
        routes(batch.iter().map(|(key, _)| self.hasher.hash_one(key)))
    }

    /// The rows after `batch`, and what each of its writes has changed.
    pub(super) fn applied(&self, batch: &[Write<K, V>]) -> (Self, Changes<K, V>) {
        let (mut next, mut changes, mut postings) = (self.clone(), vec![None; batch.len()], Vec::new());
        if !batch.is_empty() {
            let post = |route, posting| postings.push((route, posting));
            next.edit_rows(batch, &self.routes(batch), &mut changes, post);
            next.edit_postings(&postings, &changes);
        }
        (next, changes)
    }

    /// As [`Self::applied`]. It declines if an index fails, as the error belongs in the same state.
    pub(super) fn apply_in_place<'g>(
        &'g self,
        batch: &[Write<K, V>],
        transaction: &Transaction<'g>,
    ) -> Changes<K, V>
    where
        K: Send + Sync,
        V: Send + Sync + 'static,
    {
        let (mut changes, mut postings) = (vec![None; batch.len()], Vec::new());
        let post = |route, posting| postings.push((route, posting));
        if self.write_rows(&mut transaction.on(&self.rows), batch, &self.routes(batch), &mut changes, post) {
            transaction.decline();
        } else if !postings.is_empty() {
            self.write_postings(&mut transaction.on(&self.postings), &postings, &changes);
        }
        changes
    }

    /// `None` if the rows are too few to be written in place.
    pub(super) fn opened(&self) -> Option<Self> {
        let rows = self.rows.opened()?;
        let postings = self.postings.widened_and_opened(&self.hasher)?;
        Some(Self { edits: self.edits + 1, rows, postings, ..self.clone() })
    }

    /// Makes the writes of `batch` at these sorted positions, and leaves their postings to `post`.
    pub(super) fn edit_rows(
        &mut self,
        batch: &[Write<K, V>],
        positions: &[(Route, usize)],
        changes: &mut Changes<K, V>,
        post: impl FnMut(Route, Posting),
    ) {
        let mut rows = mem::take(&mut self.rows);
        self.may_have_failed |= self.write_rows(&mut rows, batch, positions, changes, post);
        (self.rows, self.edits) = (rows, self.edits + 1);
    }

    /// Says whether an index has failed.
    fn write_rows(
        &self,
        rows: &mut impl Edit<Row<K, V>>,
        batch: &[Write<K, V>],
        positions: &[(Route, usize)],
        changes: &mut Changes<K, V>,
        mut post: impl FnMut(Route, Posting),
    ) -> bool {
        let (mut terms, mut has_failed): (Vec<Term>, bool) = (Vec::new(), false);
        let apply = |at: &usize, old: Option<Row<K, V>>| {
            let (key, value) = &batch[*at];
            let new = value.as_ref().map(|value| {
                terms.clear();
                has_failed |= self.indexers.add_terms(0, key, value, &mut terms).is_some();
                // The postings hold the old key, so keeping it keeps one allocation for all.
                let key = old.as_ref().map_or(key, |old| &old.key);
                Row::new(key.clone(), value.clone(), &mut terms, old.as_ref())
            });
            let sides = match (old, new.clone()) {
                (Some(old), Some(new)) => Sides::Replaced(old, new),
                (Some(old), None) => Sides::Removed(old),
                (None, new) => Sides::Added(new?),
            };
            changes[*at] = Some(RowChange { table: self.space, sides });
            new
        };
        let editor = Editor {
            rehash: |row: &Row<K, V>| self.hasher.hash_one(&row.key),
            prefetch: |row: &Row<K, V>| row.prefetch(self.prefetch_value),
            is_for: |at: &usize, row: &Row<K, V>| batch[*at].0 == row.key,
            apply,
        };
        rows.edit_all(positions, editor);

        for &row in positions {
            let Some(change) = &changes[row.1] else { continue };
            let [old, new] = change.rows().map(|row| row.map_or(&[][..], Row::terms));
            for (terms, others, is_gained) in [(old, new, false), (new, old, true)] {
                let differing =
                    terms.iter().filter(|term| term.is_posted() && others.binary_search(term).is_err());
                differing.for_each(|&term| post(self.route(&term), Posting { term, row, is_gained }));
            }
        }
        has_failed
    }

    pub(super) fn edit_postings(&mut self, postings: &[(Route, Posting)], changes: &Changes<K, V>) {
        let mut groups = mem::take(&mut self.postings);
        self.write_postings(&mut groups, postings, changes);
        self.postings = groups;
    }

    fn write_postings(
        &self,
        groups: &mut impl Edit<Group<Term, K>>,
        postings: &[(Route, Posting)],
        changes: &Changes<K, V>,
    ) {
        let links = postings.iter().filter_map(|(route, Posting { term, row, is_gained })| {
            Some(Link {
                key: (*route, term),
                value: (row.0, changes[row.1].as_ref()?.key()),
                is_gained: *is_gained,
            })
        });
        relink(groups, links, &self.hasher);
    }

    /// `indexers` begins with those that the rows have.
    pub(super) fn with_indexes(&self, indexers: Indexers<K, V>) -> Self {
        let rows = self.rows.map(&|old| {
            let mut terms: Vec<Term> = old.terms().into();
            indexers.add_terms(self.indexers.len(), &old.key, &old.value, &mut terms);
            Row::new(old.key.clone(), old.value.clone(), &mut terms, Some(old))
        });
        // Both tries have the same shape, and so the same order.
        let links = self.rows.iter().zip(rows.iter()).flat_map(|(old, new)| {
            let gained = new
                .terms()
                .iter()
                .filter(|term| term.is_posted() && old.terms().binary_search(term).is_err());
            gained.map(|term| Link {
                key: (self.route(term), term),
                value: (self.route(&new.key), &new.key),
                is_gained: true,
            })
        });
        let mut postings = self.postings.clone();
        relink(&mut postings, links, &self.hasher);
        let may_have_failed = rows.iter().any(Row::has_failed);
        Self {
            edits: self.edits + 1,
            rows,
            postings,
            indexers: Arc::new(indexers),
            may_have_failed,
            ..self.clone()
        }
    }
}
