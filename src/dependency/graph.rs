//! Readers, what they read, and the queries among that, as one value.

use crate::{
    DefaultHashBuilder, MapSnapshot, RefSnapshot,
    root::State,
    table::{Query, RowChange, Term, TermSpace},
    trie::Trie,
};
use smallvec::SmallVec;
use std::{any::Any, hash::Hash, sync::Arc};

/// What a term of a table's own space stands for.
#[derive(Hash)]
enum Subject<T> {
    Key(T),
    Query(T),
    /// Every row that has this term of an index.
    Rows(Term),
    AnyRow,
}

pub(super) fn key_term(table: TermSpace, key: &(impl Hash + ?Sized)) -> Term {
    table.term(Subject::Key(key))
}

/// Stands for the rows of `table` that have `term`, or for `None` all of them.
fn rows_term(table: TermSpace, term: Option<Term>) -> Term {
    table.term(term.map_or(Subject::<()>::AnyRow, Subject::Rows))
}

/// A query of one table, with its row type erased.
#[derive(Clone)]
pub(super) struct TrackedQuery {
    pub(super) term: Term,
    table: TermSpace,
    query: Arc<dyn Any + Send + Sync>,
    is_like: fn(&dyn Any, &dyn Any) -> bool,
    /// Every row that the query selects is under one of these.
    filed_under: SmallVec<[Term; 1]>,
}

impl TrackedQuery {
    fn is_like(&self, other: &Self) -> bool {
        self.table == other.table && (self.is_like)(&*self.query, &*other.query)
    }

    fn selects<K, V: 'static>(&self, change: &RowChange<K, V>) -> bool {
        self.query.downcast_ref().is_some_and(|query: &Query<V>| {
            change.rows().into_iter().flatten().any(|row| query.may_select(&row.value, row.terms()))
        })
    }
}

pub(super) struct Graph<R> {
    /// From readers to the terms of the keys and queries that they read.
    pub(super) reads: RefSnapshot<R, Term>,
    /// Each query that has a reader. Several share a term only by collision, and then wake each other's.
    queries: MapSnapshot<Term, SmallVec<[TrackedQuery; 1]>>,
    /// From the terms of those queries to the terms of the rows whose changes they must be tested against.
    filings: RefSnapshot<Term, Term>,
}

impl<R> Graph<R> {
    pub(super) fn new() -> Self {
        let hasher = DefaultHashBuilder::default;
        Self {
            reads: RefSnapshot::with_hasher(hasher()),
            queries: MapSnapshot::new(),
            filings: RefSnapshot::with_hasher(hasher()),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.reads.len() + self.filings.len()
    }
}

impl<R: Hash + Eq + Clone> Graph<R> {
    /// Chooses the query's least crowded lookup, so that a change has few queries to test.
    pub(super) fn plan<V: 'static>(
        &self,
        table: TermSpace,
        query: &Query<V>,
        rows_under: impl Fn(&[Term]) -> usize,
    ) -> TrackedQuery {
        let in_table = |term: &Term| rows_term(table, Some(*term));
        let queries_under = |term: &Term| self.filings.owners_of(&in_table(term)).len();
        let crowd = |terms: &&[Term]| rows_under(terms) + terms.iter().map(queries_under).sum::<usize>();
        let filed_under = match query.lookups.iter().map(|lookup| &lookup.terms[..]).min_by_key(crowd) {
            Some(terms) => terms.iter().map(in_table).collect(),
            None => [rows_term(table, None)].into(),
        };
        let is_like = |ours: &dyn Any, theirs: &dyn Any| {
            ours.downcast_ref()
                .zip(theirs.downcast_ref())
                .is_some_and(|(ours, theirs)| Query::<V>::is_like(ours, theirs))
        };
        let term = table.term(Subject::Query(query.term(table)));
        TrackedQuery { term, table, query: Arc::new(query.clone()), is_like, filed_under }
    }

    pub(super) fn has_query(&self, query: &TrackedQuery) -> bool {
        self.queries.get(&query.term).is_some_and(|held| held.iter().any(|held| held.is_like(query)))
    }

    pub(super) fn has_read(&self, reader: &R, term: Term, query: Option<&TrackedQuery>) -> bool {
        self.reads.edge(reader, &term).is_some() && query.is_none_or(|query| self.has_query(query))
    }

    pub(super) fn with_read(&self, reader: &R, term: Term, query: Option<&TrackedQuery>) -> Self {
        let mut next = self.clone();
        next.reads.ensure(reader, &term);
        query.into_iter().for_each(|query| next.file(query));
        next
    }

    /// Makes `terms` all that `reader` reads. `queries` are those among them.
    pub(super) fn with_only(&self, reader: &R, terms: &Trie<Term>, queries: &[TrackedQuery]) -> Self {
        let mut next = self.clone();
        if let (Some(reads), _) = self.reads.replaced(reader, terms) {
            next.reads = reads;
        }
        queries.iter().for_each(|query| next.file(query));
        for term in self.reads.targets_of(reader).iter().filter(|term| self.queries.contains_key(*term)) {
            if next.reads.owners_of(term).is_empty() {
                next.queries.remove(term);
                next.filings = next.filings.without_owner(term).0.unwrap_or(next.filings);
            }
        }
        next
    }

    fn file(&mut self, query: &TrackedQuery) {
        if !self.has_query(query) {
            let colliding = self.queries.get(&query.term).into_iter().flatten();
            self.queries.insert(query.term, colliding.chain([query]).cloned().collect());
            query.filed_under.iter().for_each(|rows| self.filings.ensure(&query.term, rows));
        }
    }

    /// The terms of the changed key, and of each query that selects the old row or the new one.
    pub(super) fn touched_by<K: Hash, V: 'static>(&self, change: &RowChange<K, V>) -> SmallVec<[Term; 4]> {
        let mut touched: SmallVec<[Term; 4]> = SmallVec::new();
        if !self.filings.is_empty() {
            let [old, new] = change.rows().map(|row| row.map_or(&[][..], |row| row.terms()));
            let terms = old.iter().chain(new.iter().filter(|term| old.binary_search(term).is_err()));
            for term in terms.copied().map(Some).chain([None]) {
                touched.extend(self.filings.owners_of(&rows_term(change.table, term)).iter().copied());
            }
            touched.sort_unstable();
            touched.dedup();
            touched.retain(|term| {
                self.queries.get(term).into_iter().flatten().any(|query| query.selects(change))
            });
        }
        touched.push(key_term(change.table, change.key()));
        touched
    }
}

impl<R> Clone for Graph<R> {
    fn clone(&self) -> Self {
        Self { reads: self.reads.clone(), queries: self.queries.clone(), filings: self.filings.clone() }
    }
}

impl<R> State for Graph<R> {}

#[cfg(all(test, not(loom_model)))]
mod tests {
    use super::*;
    use crate::{dependency::Dependencies, table::Table};

    #[test]
    fn ten_thousand_queries_that_share_a_key_are_not_filed_under_it() {
        let (table, dependencies) = (Table::<u32, u32>::new(), Dependencies::new());
        let [common, own] = [(); 2].map(|()| table.add_index(|value| [*value]));
        let query = |number: u32| Query::all().indexed(&common, 0_u32).indexed(&own, number);
        (0..10_000).for_each(|number| drop(dependencies.begin(number).select(&table, &query(number))));

        let filed = |term: Option<Term>| {
            dependencies
                .graph
                .read(|graph| graph.filings.owners_of(&rows_term(table.term_space(), term)).len())
        };
        let [common, own] = [0, 1].map(|at| Some(query(77).lookups[at].terms[0]));
        assert_eq!([filed(common), filed(own), filed(None)], [1, 1, 0]);
    }
}
