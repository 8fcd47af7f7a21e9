//! Readers, what they read, and the queries among that, as one value.

use crate::{
    DefaultHashBuilder, MapSnapshot, RefSnapshot, SetSnapshot,
    root::State,
    table::{Query, RowChange, Term, TermSpace},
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
    /// Every row whose terms are unknown, other than the built-in ones.
    UnindexedRows,
}

pub(super) fn key_term(table: TermSpace, key: &(impl Hash + ?Sized)) -> Term {
    table.term(Subject::Key(key))
}

/// Stands for the rows of `table` that have `term`, or for `None` all of them.
fn rows_term(table: TermSpace, term: Option<Term>) -> Term {
    table.term(term.map_or(Subject::<()>::AnyRow, Subject::Rows))
}

fn unindexed_rows_term(table: TermSpace) -> Term {
    table.term(Subject::<()>::UnindexedRows)
}

/// What one read depends on.
pub(super) enum Dependency {
    Key(Term),
    Query(TrackedQuery),
    /// Something that is no row. Its readers can be looked up alone, or with those of its whole group.
    Topic {
        term: Term,
        group: Term,
    },
}

impl Dependency {
    fn term(&self) -> Term {
        let (Self::Key(term) | Self::Query(TrackedQuery { term, .. }) | Self::Topic { term, .. }) = self;
        *term
    }
}

/// A query of one table, with its row type erased.
#[derive(Clone)]
pub(super) struct TrackedQuery {
    term: Term,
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
    /// From each topic that has a reader to its group.
    pub(super) topics: RefSnapshot<Term, Term>,
    topic_reads: usize,
    /// What each reader had read before its run began, and has not read since. No set is empty.
    pub(super) unread: MapSnapshot<R, SetSnapshot<Term>>,
}

impl<R> Graph<R> {
    pub(super) fn new() -> Self {
        let hasher = DefaultHashBuilder::default;
        Self {
            reads: RefSnapshot::with_hasher(hasher()),
            queries: MapSnapshot::new(),
            filings: RefSnapshot::with_hasher(hasher()),
            topics: RefSnapshot::with_hasher(hasher()),
            topic_reads: 0,
            unread: MapSnapshot::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.reads.len() - self.topic_reads + self.filings.len()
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
        let crowd = |terms: &[Term]| rows_under(terms) + terms.iter().map(queries_under).sum::<usize>();
        let filed_under = match query.lookups.iter().min_by_key(|lookup| crowd(&lookup.terms)) {
            Some(lookup) => {
                let unindexed = (!lookup.is_built_in()).then(|| unindexed_rows_term(table));
                lookup.terms.iter().map(in_table).chain(unindexed).collect()
            }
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

    fn has_query(&self, query: &TrackedQuery) -> bool {
        self.queries.get(&query.term).is_some_and(|held| held.iter().any(|held| held.is_like(query)))
    }

    /// Whether the reader's current run has registered this already.
    pub(super) fn has_read(&self, reader: &R, dependency: &Dependency) -> bool {
        let term = dependency.term();
        self.reads.edge(reader, &term).is_some()
            && self.unread.get(reader).is_none_or(|unread| !unread.contains(&term))
            && match dependency {
                Dependency::Query(query) => self.has_query(query),
                Dependency::Key(_) | Dependency::Topic { .. } => true,
            }
    }

    pub(super) fn with_read(&self, reader: &R, dependency: &Dependency) -> Self {
        let (mut next, term) = (self.clone(), dependency.term());
        next.reads.ensure(reader, &term);
        match dependency {
            Dependency::Key(_) => {}
            Dependency::Query(query) => next.file(query),
            Dependency::Topic { group, .. } => {
                next.topics.ensure(&term, group);
                next.topic_reads += next.reads.len() - self.reads.len();
            }
        }
        if let Some(mut unread) = self.unread.get(reader).cloned()
            && unread.remove(&term)
        {
            next.set_unread(reader, unread);
        }
        next
    }

    /// Counts all that `readers` have read so far as unread, unless that changes nothing.
    pub(super) fn with_new_runs(&self, readers: &[R]) -> Option<Self> {
        let mut next: Option<Self> = None;
        for reader in readers {
            let read = self.reads.targets_of(reader);
            if read.len() > self.unread.get(reader).map_or(0, SetSnapshot::len) {
                next.get_or_insert_with(|| self.clone()).set_unread(reader, read);
            }
        }
        next
    }

    fn set_unread(&mut self, reader: &R, unread: SetSnapshot<Term>) {
        if unread.is_empty() {
            self.unread.remove(reader);
        } else {
            self.unread.insert(reader.clone(), unread);
        }
    }

    /// Drops the reader's edges to `terms`, which must include all that it has left unread.
    pub(super) fn without_reads(&self, reader: &R, terms: &SetSnapshot<Term>) -> Self {
        let mut next = self.clone();
        next.unread.remove(reader);
        for term in terms {
            next.reads = next.reads.unlinked(reader, term);
            let is_topic = !self.topics.targets_of(term).is_empty();
            next.topic_reads = next.topic_reads.saturating_sub(is_topic.into());
            if next.reads.owners_of(term).is_empty() {
                if is_topic {
                    next.topics = next.topics.without_owner(term).0.unwrap_or(next.topics);
                }
                if next.queries.remove(term) {
                    next.filings = next.filings.without_owner(term).0.unwrap_or(next.filings);
                }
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

    /// The terms of the queries that may select a row of which only these built-in terms are known, if any.
    pub(super) fn may_select<V: 'static>(&self, table: TermSpace, built_in: Option<&[Term]>) -> Vec<Term> {
        let Some(built_in) = built_in else {
            let of_table = self.queries.values().flatten().filter(|query| query.table == table);
            return of_table.map(|query| query.term).collect();
        };
        let rows = built_in.iter().copied().map(Some).chain([None]).map(|term| rows_term(table, term));
        let filed = rows.chain([unindexed_rows_term(table)]).flat_map(|rows| self.filings.owners_of(&rows));
        let may_select = |query: &TrackedQuery| {
            query.query.downcast_ref().is_some_and(|query: &Query<V>| query.has_built_in_lookups_in(built_in))
        };
        filed.filter(|term| self.queries.get(term).into_iter().flatten().any(may_select)).collect()
    }
}

impl<R> Clone for Graph<R> {
    fn clone(&self) -> Self {
        Self {
            reads: self.reads.clone(),
            queries: self.queries.clone(),
            filings: self.filings.clone(),
            topics: self.topics.clone(),
            topic_reads: self.topic_reads,
            unread: self.unread.clone(),
        }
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
