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
// - `finish` removes only the edges that were there when the run began, and that no read has registered
//   since. Both are decided in commits to one root, so a run's reads and finishes may overlap freely.
// - A query is stored and filed in the same commit that gives it a reader, and dropped in the same commit
//   that takes away its last.

mod graph;
mod reads;

pub use reads::Reads;

use crate::{
    root::Root,
    table::{RowChange, Term, TermSpace},
};
use graph::{Graph, key_term};
use std::{fmt, hash::Hash, sync::Arc};

/// Records what each reader `R` reads from any number of [`Table`](crate::table::Table)s, and names the
/// readers that a change concerns.
///
/// Subscribe to a table before anybody reads it. Then run again each reader that
/// [`readers_of`](Self::readers_of) names, and all of them after a [resync](crate::FeedEvent::Resync).
/// Once the tables are quiet, every reader's last run saw the current state of all that it read.
///
/// Every operation is lock-free. A reader's latest run is the one that counts: its `finish` drops what only
/// earlier runs read. Clones are handles to the same dependencies.
///
/// ```
/// use kube_lockfree_core::{FeedEvent, dependency::Dependencies, table::Table};
///
/// let prices: Table<&str, u32> = Table::new();
/// let mut changes = prices.subscribe();
/// let dependencies: Dependencies<&str> = Dependencies::new();
///
/// let reads = dependencies.begin("invoice");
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
        self.begin_all(vec![reader.clone()]);
        self.join(reader)
    }

    /// Begins a run of each reader, for a caller that can tell that one will start, but not when.
    #[doc(hidden)]
    pub fn begin_all(&self, readers: Vec<R>) {
        if self.graph.read(|graph| readers.iter().any(|reader| !graph.reads.targets_of(reader).is_empty())) {
            self.graph.update_fairly(move |graph| (graph.with_new_runs(&readers), ()));
        }
    }

    /// Adds reads to the run of `reader` that was begun last.
    #[doc(hidden)]
    pub fn join(&self, reader: R) -> Reads<R> {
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

    /// The readers that a row of values `V` may concern, if no more is known of it than its built-in terms.
    ///
    /// For `None`, not even those are known.
    #[doc(hidden)]
    #[must_use]
    pub fn readers_of_unknown<V: 'static>(
        &self,
        table: TermSpace,
        key: &impl Hash,
        built_in: Option<&[Term]>,
    ) -> Vec<R> {
        self.graph.read(|graph| {
            let terms = graph.may_select::<V>(table, built_in).into_iter().chain([key_term(table, key)]);
            terms.flat_map(|term| graph.reads.owners_of(&term)).collect()
        })
    }

    /// The readers that [depend on](Reads::depend_on) this topic, or on any of this group.
    #[doc(hidden)]
    #[must_use]
    pub fn readers_of_topic(&self, topic_or_group: Term) -> Vec<R> {
        self.graph.read(|graph| {
            let topics = graph.topics.owners_of(&topic_or_group).into_iter().chain([topic_or_group]);
            topics.flat_map(|topic| graph.reads.owners_of(&topic)).collect()
        })
    }

    /// Drops every dependency of a reader that is gone.
    pub fn forget(&self, reader: &R) {
        if self.graph.read(|graph| !graph.reads.targets_of(reader).is_empty()) {
            let reader = reader.clone();
            self.graph.update_fairly(move |graph| {
                (Some(graph.without_reads(&reader, &graph.reads.targets_of(&reader))), ())
            });
        }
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
