//! What a read can depend on, and the terms that stand for it.

use super::lease::Lease;
use crate::{
    coverage::{Readers, Reliance},
    table::{Part, Query, RowChange, TableSnapshot, Term, TermSpace},
};
use smallvec::SmallVec;
use std::{
    any::Any,
    borrow::Borrow,
    hash::Hash,
    marker::PhantomData,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

/// What a term of a table's own space stands for.
#[derive(Hash)]
enum Meaning<T> {
    Key(T),
    Query(T),
    PartOfKey(T),
    /// Every row that has this term of an index.
    Rows(Term),
    AnyRow,
    /// Every row whose terms are unknown, other than the built-in ones.
    UnindexedRows,
    Coverage(T),
}

pub(super) fn key_term(table: TermSpace, key: &(impl Hash + ?Sized)) -> Term {
    table.term(Meaning::Key(key))
}

/// Stands for a part of the row under `key`, which is a [`key_term`].
fn part_term<V: 'static>(table: TermSpace, key: Term, part: &Part<V>) -> Term {
    table.term(Meaning::PartOfKey((key, part)))
}

fn query_term<V: 'static>(table: TermSpace, query: &Query<V>) -> Term {
    table.term(Meaning::Query(query.term(table)))
}

/// Stands for the rows of `table` that have `term`, or for `None` all of them.
pub(super) fn rows_term(table: TermSpace, term: Option<Term>) -> Term {
    table.term(term.map_or(Meaning::<()>::AnyRow, Meaning::Rows))
}

pub(super) fn unindexed_rows_term(table: TermSpace) -> Term {
    table.term(Meaning::<()>::UnindexedRows)
}

/// Stands for what these readers depend on, besides the rows that they read.
pub(super) fn coverage_term(table: TermSpace, readers: &Readers<impl Hash>) -> Term {
    table.term(Meaning::Coverage(readers))
}

/// A table's coverage of one namespace. Its readers can be woken alone, or with those of every namespace.
#[derive(Clone, Copy)]
pub(crate) struct Topic {
    pub(super) term: Term,
    pub(super) group: Term,
}

impl Topic {
    pub(crate) fn new(table: TermSpace, namespace: Option<&str>, reliance: Reliance) -> Self {
        let readers = [Readers::In(namespace, reliance), Readers::Anywhere(reliance)];
        let [term, group] = readers.map(|readers| coverage_term(table, &readers));
        Self { term, group }
    }
}

/// What one read depends on.
#[derive(Clone)]
pub(crate) enum Subject {
    Key(Term),
    Query(Arc<dyn TrackedQuery>),
    Topic(Topic),
    Lease(Lease),
}

impl Subject {
    /// The rows that `query` selects in this state of a table, and in later ones.
    pub(crate) fn query<K, V, T>(
        state: &TableSnapshot<K, V, T>,
        query: &Query<T>,
        part: Option<&Part<T>>,
    ) -> Self
    where
        K: Hash + Eq + Clone + 'static,
        V: Borrow<T> + 'static,
        T: 'static,
    {
        let (table, mut query, mut rows) = (state.rows.space, query.clone(), SmallVec::new());
        query.part = part.cloned();
        for lookup in &mut query.lookups {
            let count = state.rows.count(lookup);
            lookup.is_indexed = count.is_some();
            rows.push(count.unwrap_or(0));
        }
        let term = query_term(table, &query);
        Self::Query(Arc::new(QueryOf::<K, V, T> { term, table, key: None, query, rows, row: PhantomData }))
    }

    /// A key's row. A part of that is a query for every row, which only that key's changes find.
    pub(crate) fn row<K: 'static, V: Borrow<T> + 'static, T: 'static>(
        state: &TableSnapshot<K, V, T>,
        key: &(impl Hash + ?Sized),
        part: Option<&Part<T>>,
    ) -> Self {
        let (table, mut query) = (state.rows.space, Query::all());
        let key = key_term(table, key);
        let Some(part) = part else { return Self::Key(key) };
        query.part = Some(part.clone());
        let (term, rows) = (part_term(table, key, part), SmallVec::new());
        Self::Query(Arc::new(QueryOf::<K, V, T> {
            term,
            table,
            key: Some(key),
            query,
            rows,
            row: PhantomData,
        }))
    }

    pub(super) fn term(&self) -> Term {
        match self {
            Self::Key(term) | Self::Topic(Topic { term, .. }) => *term,
            Self::Query(query) => query.term(),
            Self::Lease(lease) => lease.term(),
        }
    }
}

/// A query of one table, with its row type erased.
pub(crate) trait TrackedQuery: Any + Send + Sync {
    fn term(&self) -> Term;
    fn table(&self) -> TermSpace;
    /// The term of the one key that it is about, if so.
    fn key(&self) -> Option<Term>;
    fn is_like(&self, other: &dyn TrackedQuery) -> bool;
    /// `change` is a [`RowChange`] of its table.
    fn is_touched_by(&self, change: &dyn Any) -> bool;
    /// Whether it may select a row that has these built-in terms.
    fn may_select(&self, built_in: &[Term]) -> bool;
    /// Terms of which every row that it selects has one. They are those of its least crowded lookup, so that a
    /// change has few queries to test.
    fn places(&self, queries_under: &dyn Fn(Term) -> usize) -> SmallVec<[Term; 2]>;
}

struct QueryOf<K, V, T> {
    term: Term,
    table: TermSpace,
    key: Option<Term>,
    query: Query<T>,
    row: PhantomData<fn(K, V)>,
    /// How many rows were under each of its lookups.
    rows: SmallVec<[usize; 2]>,
}

impl<K: 'static, V: Borrow<T> + 'static, T: 'static> TrackedQuery for QueryOf<K, V, T> {
    fn term(&self) -> Term {
        self.term
    }

    fn table(&self) -> TermSpace {
        self.table
    }

    fn key(&self) -> Option<Term> {
        self.key
    }

    fn is_like(&self, other: &dyn TrackedQuery) -> bool {
        (self.table, self.key) == (other.table(), other.key())
            && (other as &dyn Any).downcast_ref().is_some_and(|other: &Self| self.query.is_like(&other.query))
    }

    fn is_touched_by(&self, change: &dyn Any) -> bool {
        // If a part or a filter panics, its readers run again and meet that themselves.
        let test =
            |change: &RowChange<K, V>| catch_unwind(AssertUnwindSafe(|| self.query.is_touched_by(change)));
        change.downcast_ref().is_some_and(|change| test(change).unwrap_or(true))
    }

    fn may_select(&self, built_in: &[Term]) -> bool {
        self.query.has_built_in_lookups_in(built_in)
    }

    fn places(&self, queries_under: &dyn Fn(Term) -> usize) -> SmallVec<[Term; 2]> {
        let in_table = |term: &Term| rows_term(self.table, Some(*term));
        let lookups = self.query.lookups.iter().zip(&self.rows).filter(|(lookup, _)| lookup.is_indexed);
        let least_crowded = lookups.min_by_key(|(lookup, rows)| {
            *rows + lookup.terms.iter().map(in_table).map(queries_under).sum::<usize>()
        });
        let Some((lookup, _)) = least_crowded else {
            return [self.key.unwrap_or_else(|| rows_term(self.table, None))].into_iter().collect();
        };
        let unindexed = (!lookup.index.is_built_in()).then(|| unindexed_rows_term(self.table));
        lookup.terms.iter().map(in_table).chain(unindexed).collect()
    }
}
