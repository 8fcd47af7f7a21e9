//! Who read which key or query of which table, and so whom a change concerns. Start at [`Dependencies`].

// # Register, then read. Commit, then look up.
//
// A reader:
//
// 1. commits an edge from itself to the key or query, or finds it there;
// 2. runs a `SeqCst` fence;
// 3. reads the table.
//
// A change:
//
// 4. is committed to the table, and collected by a subscriber;
// 5. that subscriber runs a `SeqCst` fence;
// 6. it looks up the edges, in `readers_of`.
//
// One of the two fences comes first. If it is the reader's, step 6 finds the edge. If it is the
// subscriber's, step 3 sees the change. So the reader is either current or named.
//
// # Invariants
//
// - An edge is removed only by its reader's `finish` or `forget`.
// - A query is stored and filed in the same commit that gives it a reader, and dropped in the same commit
//   that takes away its last.

mod graph;
mod reads;

pub use reads::Reads;

use crate::{
    root::Root,
    table::{RowChange, Term},
};
use graph::Graph;
use reads::keep_only;
use std::{fmt, hash::Hash, sync::Arc};

/// Records what each reader `R` reads from any number of [`Table`](crate::table::Table)s, and names the
/// readers that a change concerns.
///
/// Subscribe to a table before anybody reads it. Then run again each reader that
/// [`readers_of`](Self::readers_of) names, and all of them after a [resync](crate::FeedEvent::Resync).
/// Once the tables are quiet, every reader's last run saw the current state of all that it read.
///
/// Every operation is lock-free, and a run that reads the same as the last one writes nothing. One reader
/// must not run twice at once, as each run's `finish` would drop the other's reads. Clones are handles to
/// the same dependencies.
///
/// ```
/// use kube_lockfree_core::{FeedEvent, dependency::Dependencies, table::Table};
///
/// let prices: Table<&str, u32> = Table::new();
/// let mut changes = prices.subscribe();
/// let dependencies: Dependencies<&str> = Dependencies::new();
///
/// let mut reads = dependencies.begin("invoice");
/// assert_eq!(reads.get(&prices, &"tea"), None);
/// reads.finish();
///
/// prices.apply([("coffee", Some(4)), ("tea", Some(3))]);
/// let mut stale = Vec::new();
/// while let Some(event) = changes.try_next() {
///     if let FeedEvent::Change(change) = event {
///         stale.extend(dependencies.readers_of(&change));
///     }
/// }
/// assert_eq!(stale, ["invoice"]);
/// ```
pub struct Dependencies<R> {
    graph: Arc<Root<Graph<R>>>,
}

impl<R> Dependencies<R> {
    /// No readers yet.
    #[must_use]
    pub fn new() -> Self {
        Self { graph: Arc::new(Root::new(Graph::new())) }
    }

    /// The number of edges: one for each key or query of each reader, and about one for each distinct query.
    #[must_use]
    pub fn len(&self) -> usize {
        self.graph.read(Graph::len)
    }

    /// Whether nobody depends on anything.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<R: Hash + Eq + Clone + Send + Sync + 'static> Dependencies<R> {
    /// Starts recording a run of `reader`.
    pub fn begin(&self, reader: R) -> Reads<R> {
        Reads::new(Arc::clone(&self.graph), reader)
    }

    /// The readers of the changed key, and of each query that selects the old row or the new one.
    ///
    /// A reader comes once for each of its reads that the change touches. Reads are told apart by a
    /// hash, so a collision can name a reader needlessly.
    #[must_use]
    pub fn readers_of<K: Hash, V: 'static>(&self, change: &RowChange<K, V>) -> Vec<R> {
        self.graph.read(|graph| {
            graph.touched_by(change).iter().flat_map(|term| graph.reads.owners_of(term)).collect()
        })
    }

    /// The readers that [depend on](Reads::depend_on) `term`.
    #[doc(hidden)]
    #[must_use]
    pub fn readers_of_term(&self, term: Term) -> Vec<R> {
        self.graph.read(|graph| graph.reads.owners_of(&term)).into_iter().collect()
    }

    /// Drops every dependency of a reader that is gone.
    pub fn forget(&self, reader: &R) {
        keep_only(&self.graph, reader.clone(), Vec::new(), Vec::new());
    }

    /// Forgets the readers that `keep` rejects, one by one.
    pub fn retain(&self, mut keep: impl FnMut(&R) -> bool) {
        let reads = self.graph.read(|graph| graph.reads.clone());
        reads.owners().filter(|reader| !keep(reader)).for_each(|reader| self.forget(reader));
    }
}

impl<R> Clone for Dependencies<R> {
    fn clone(&self) -> Self {
        Self { graph: Arc::clone(&self.graph) }
    }
}

impl<R> Default for Dependencies<R> {
    fn default() -> Self {
        Self::new()
    }
}

impl<R> fmt::Debug for Dependencies<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dependencies").field("edges", &self.len()).finish_non_exhaustive()
    }
}
