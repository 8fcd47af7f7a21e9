//! One run of one reader.

use super::graph::{Graph, TrackedQuery, key_term};
use crate::{
    Equivalent,
    root::{Root, order_across_roots},
    table::{Query, RowChange, Table, Term},
    trie::{Trie, distinct},
};
use std::{fmt, hash::Hash, sync::Arc};

/// The reads of one run of a reader, from [`Dependencies::begin`](super::Dependencies::begin).
///
/// Each read becomes a dependency before it happens, so no change can slip between the two. A run that
/// ends without [`finish`](Self::finish) keeps both its new dependencies and the earlier ones.
#[must_use = "read through it, then call `finish`"]
pub struct Reads<R> {
    graph: Arc<Root<Graph<R>>>,
    reader: R,
    terms: Vec<Term>,
    queries: Vec<TrackedQuery>,
}

impl<R: Hash + Eq + Clone + Send + Sync + 'static> Reads<R> {
    pub(super) fn new(graph: Arc<Root<Graph<R>>>, reader: R) -> Self {
        Self { graph, reader, terms: Vec::new(), queries: Vec::new() }
    }

    /// The value for `key`. The reader now depends on that key, even if it has no row.
    pub fn get<K, V, C, Q>(&mut self, table: &Table<K, V, C>, key: &Q) -> Option<V>
    where
        K: Hash + Eq + Clone,
        V: Clone,
        Q: Hash + Equivalent<K> + ?Sized,
    {
        self.depend_on(key_term(table.term_space(), key));
        table.read(|rows| rows.get(key).cloned())
    }

    /// The rows that `query` selects. The reader now depends on rows that enter, change within or leave it.
    ///
    /// An index that was made for another table is added to this one first.
    pub fn select<K, V, C>(&mut self, table: &Table<K, V, C>, query: &Query<V>) -> Vec<(K, V)>
    where
        K: Hash + Eq + Clone + Send + Sync + 'static,
        V: Clone + Send + Sync + 'static,
        C: From<RowChange<K, V>>,
    {
        // A change is matched by its rows' terms, so from the registration on they must all be there.
        table.add_indexes_of(query);
        let tracked = table.read(|rows| {
            self.graph.read(|graph| graph.plan(rows.space, query, |terms| rows.rows_under(terms)))
        });
        self.register(tracked.term, Some(&tracked));
        self.queries.push(tracked);
        table.read(|rows| rows.select(query).map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    /// Depends on something that is no row, for [`readers_of_term`](super::Dependencies::readers_of_term).
    #[doc(hidden)]
    pub fn depend_on(&mut self, term: Term) {
        self.register(term, None);
    }

    /// Says that the run has made its last read, and drops the reader's dependencies that it did not read.
    pub fn finish(self) {
        keep_only(&self.graph, self.reader, self.terms, self.queries);
    }

    fn register(&mut self, term: Term, query: Option<&TrackedQuery>) {
        if self.graph.read(|graph| graph.has_read(&self.reader, term, query)) {
            // Another thread may have registered it just now.
            order_across_roots();
        } else {
            self.graph.update(|graph| (Some(graph.with_read(&self.reader, term, query)), ()));
        }
        self.terms.push(term);
    }
}

pub(super) fn keep_only<R>(root: &Root<Graph<R>>, reader: R, terms: Vec<Term>, queries: Vec<TrackedQuery>)
where
    R: Hash + Eq + Clone + Send + Sync + 'static,
{
    let (terms, is_unchanged) = root.read(|graph| {
        let terms = distinct(terms, &graph.reads.hasher);
        let is_unchanged =
            graph.reads.has_exactly(&reader, &terms) && queries.iter().all(|query| graph.has_query(query));
        (terms, is_unchanged)
    });
    if !is_unchanged {
        let terms = Trie::from_distinct(terms.into_iter());
        root.update_fairly(move |graph| (Some(graph.with_only(&reader, &terms, &queries)), ()));
    }
}

impl<R: fmt::Debug> fmt::Debug for Reads<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reads").field(&self.reader).finish()
    }
}
