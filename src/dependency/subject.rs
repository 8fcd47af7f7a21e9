//! What a read can depend on, and the terms that stand for it.

use super::lease::Lease;
use crate::table::{Part, Query, RowChange, Term, TermSpace};
use smallvec::SmallVec;
use std::{any::Any, hash::Hash, sync::Arc};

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

/// Something that is no row. Its readers can be woken alone, or with those of its whole group.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Topic {
    /// What stands for it.
    pub term: Term,
    /// What stands for its group.
    pub group: Term,
}

/// What one read depends on.
#[derive(Clone)]
pub(super) enum Subject {
    Key(Term),
    Query(Arc<dyn TrackedQuery>),
    Topic(Topic),
    Lease(Lease),
}

impl Subject {
    pub(super) fn query<V: 'static>(
        table: TermSpace,
        query: &Query<V>,
        rows_under: impl Fn(&[Term]) -> usize,
    ) -> Self {
        let rows = query.lookups.iter().map(|lookup| rows_under(&lookup.terms)).collect();
        let term = query_term(table, query);
        Self::Query(Arc::new(QueryOf { term, table, key: None, query: query.clone(), rows }))
    }

    /// A key's row. A part of that is a query for every row, which only that key's changes find.
    pub(super) fn row<V: 'static>(table: TermSpace, key: Term, part: Option<&Part<V>>) -> Self {
        let Some(part) = part else { return Self::Key(key) };
        let (term, query) = (part_term(table, key, part), Query::all().for_part(Some(part.clone())));
        Self::Query(Arc::new(QueryOf { term, table, key: Some(key), query, rows: SmallVec::new() }))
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
pub(super) trait TrackedQuery: Any + Send + Sync {
    fn term(&self) -> Term;
    fn table(&self) -> TermSpace;
    /// The term of the one key that it is about, if so.
    fn key(&self) -> Option<Term>;
    fn is_like(&self, other: &dyn TrackedQuery) -> bool;
    /// Terms of which every row that it selects has one. They are those of its least crowded lookup, so that a
    /// change has few queries to test.
    fn places(&self, queries_under: &dyn Fn(Term) -> usize) -> SmallVec<[Term; 2]>;
}

struct QueryOf<V> {
    term: Term,
    table: TermSpace,
    key: Option<Term>,
    query: Query<V>,
    /// How many rows were under each of its lookups.
    rows: SmallVec<[usize; 2]>,
}

impl dyn TrackedQuery {
    pub(super) fn of_rows<V: 'static>(&self) -> Option<&Query<V>> {
        (self as &dyn Any).downcast_ref().map(|tracked: &QueryOf<V>| &tracked.query)
    }

    pub(super) fn is_touched_by<K, V: 'static>(&self, change: &RowChange<K, V>) -> bool {
        self.of_rows().is_some_and(|query: &Query<V>| query.is_touched_by(change))
    }
}

impl<V: 'static> TrackedQuery for QueryOf<V> {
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
            && other.of_rows().is_some_and(|other| self.query.is_like(other))
    }

    fn places(&self, queries_under: &dyn Fn(Term) -> usize) -> SmallVec<[Term; 2]> {
        let in_table = |term: &Term| rows_term(self.table, Some(*term));
        let lookups = self.query.lookups.iter().zip(&self.rows);
        let least_crowded = lookups.min_by_key(|(lookup, rows)| {
            *rows + lookup.terms.iter().map(in_table).map(queries_under).sum::<usize>()
        });
        let Some((lookup, _)) = least_crowded else {
            return [self.key.unwrap_or_else(|| rows_term(self.table, None))].into_iter().collect();
        };
        let unindexed = (!lookup.is_built_in()).then(|| unindexed_rows_term(self.table));
        lookup.terms.iter().map(in_table).chain(unindexed).collect()
    }
}
