//! One run of one reader.

use super::graph::{Dependency, Graph, key_term};
use crate::{
    Equivalent,
    root::{Root, order_across_roots},
    table::{Query, RowChange, Table, Term},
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
}

impl<R: Hash + Eq + Clone + Send + Sync + 'static> Reads<R> {
    pub(super) fn new(graph: Arc<Root<Graph<R>>>, reader: R) -> Self {
        Self { graph, reader }
    }

    /// The value for `key`. The reader now depends on that key, even if it has no row.
    pub fn get<K, V, C, Q>(&self, table: &Table<K, V, C>, key: &Q) -> Option<V>
    where
        K: Hash + Eq + Clone,
        V: Clone,
        Q: Hash + Equivalent<K> + ?Sized,
    {
        self.register(&Dependency::Key(key_term(table.term_space(), key)));
        table.read(|rows| rows.get(key).cloned())
    }

    /// The rows that `query` selects. The reader now depends on rows that enter, change within or leave it.
    ///
    /// An index that was made for another table is added to this one first.
    pub fn select<K, V, C>(&self, table: &Table<K, V, C>, query: &Query<V>) -> Vec<(K, V)>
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
        self.register(&Dependency::Query(tracked));
        table.read(|rows| rows.select(query).map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    /// Depends on something that is no row, for [`readers_of_topic`](super::Dependencies::readers_of_topic).
    ///
    /// Topics do not count towards [`len`](super::Dependencies::len).
    #[doc(hidden)]
    pub fn depend_on(&self, topic: Term, group: Term) {
        self.register(&Dependency::Topic { term: topic, group });
    }

    /// Says that the run has made its last read, and drops the reader's dependencies that it did not read.
    pub fn finish(self) {
        let Self { graph, reader } = self;
        if graph.read(|graph| graph.unread.contains_key(&reader)) {
            graph.update_fairly(move |graph| {
                (graph.unread.get(&reader).map(|unread| graph.without_reads(&reader, unread)), ())
            });
        }
    }

    fn register(&self, dependency: &Dependency) {
        if self.graph.read(|graph| graph.has_read(&self.reader, dependency)) {
            // Another thread may have registered it just now.
            order_across_roots();
        } else {
            self.graph.update(|graph| (Some(graph.with_read(&self.reader, dependency)), ()));
        }
    }
}

impl<R: fmt::Debug> fmt::Debug for Reads<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reads").field(&self.reader).finish()
    }
}
