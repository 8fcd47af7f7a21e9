//! A keyed table whose rows and secondary indexes change in one step. Start at [`Table`].

mod edit;
mod index;
mod part;
mod query;
mod reverse;
mod row;
mod snapshot;
mod staged;
mod term;

pub use index::Index;
#[doc(hidden)]
pub use part::Part;
pub use query::Query;
#[doc(hidden)]
pub use reverse::ReverseIndex;
pub use row::RowChange;
pub use snapshot::{TableIntoIter, TableIter, TableSnapshot};
#[doc(hidden)]
pub use staged::{SLICE, Staged};
#[doc(hidden)]
pub use term::{Term, TermSpace};

use crate::{Equivalent, Feed, Subscription, trie::prefetch_counts};
use index::Indexer;
use std::{fmt, hash::Hash, sync::Arc};

/// Rows by key, with secondary indexes, atomic batches, O(1) snapshots and a change feed.
///
/// Every operation is lock-free. A snapshot holds the rows and the indexes of one instant, so a lookup
/// never disagrees with a row. Share the table by reference or in an `Arc`. A write clones the keys and
/// values of up to 16 neighbouring rows, so put large ones in an `Arc`.
///
/// `C` is what the feed carries. Leave it as it is, unless you [`publish`](Self::publish) events of your own.
///
/// ```
/// use kube_lockfree_core::table::{Query, Table};
///
/// #[derive(Clone)]
/// struct Job {
///     queue: &'static str,
///     priority: u8,
/// }
///
/// let jobs: Table<u32, Job> = Table::new();
/// let by_queue = jobs.add_index(|job| [job.queue]);
/// jobs.insert(1, Job { queue: "mail", priority: 1 });
/// let before = jobs.snapshot();
/// jobs.apply([(1, None), (2, Some(Job { queue: "mail", priority: 9 }))]);
///
/// let urgent_mail = Query::all().indexed(&by_queue, "mail").filter(5, |least, job| job.priority >= *least);
/// assert_eq!(before.select(&urgent_mail).count(), 0);
/// assert_eq!(Vec::from_iter(jobs.snapshot().select(&urgent_mail).map(|(id, _)| *id)), [2]);
/// ```
pub struct Table<K, V, C = RowChange<K, V>> {
    feed: Feed<TableSnapshot<K, V>, C>,
}

impl<K, V> Table<K, V> {
    /// An empty table with no indexes.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }
}

impl<K, V, C> Table<K, Arc<V>, C> {
    /// An empty table with one index, whose terms are in [`TermSpace::BUILT_IN`].
    #[doc(hidden)]
    pub fn with_built_in_index(
        terms_of: impl Fn(&Arc<V>, &mut dyn FnMut(Term)) + Send + Sync + 'static,
    ) -> Self {
        let indexer = Indexer { space: TermSpace::BUILT_IN, terms_of: Arc::new(terms_of) };
        let prefetch_value = |value: &Arc<V>| prefetch_counts(&**value);
        Self { feed: Feed::new(TableSnapshot { prefetch_value, ..TableSnapshot::new(Arc::new([indexer])) }) }
    }
}

impl<K, V, C> Table<K, V, C> {
    /// The number of rows.
    #[must_use]
    pub fn len(&self) -> usize {
        self.read(TableSnapshot::len)
    }

    /// Whether there are no rows.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.read(TableSnapshot::is_empty)
    }

    /// Looks at the current rows and indexes, a little more cheaply than through a snapshot.
    #[inline]
    pub fn read<R>(&self, read: impl FnOnce(&TableSnapshot<K, V>) -> R) -> R {
        self.feed.read(read)
    }

    /// All rows and indexes at this instant, in O(1).
    #[must_use]
    pub fn snapshot(&self) -> TableSnapshot<K, V> {
        self.feed.snapshot()
    }

    /// The current state and then every change, as [`Feed::subscribe`] gives them.
    pub fn subscribe(&self) -> Subscription<TableSnapshot<K, V>, C> {
        self.feed.subscribe()
    }

    /// Subscribes with a chosen lag limit, as [`Feed::subscribe_with_limit`] does.
    pub fn subscribe_with_limit(&self, lag_limit: usize) -> Subscription<TableSnapshot<K, V>, C> {
        self.feed.subscribe_with_limit(lag_limit)
    }

    /// How many changes the slowest subscriber has yet to collect.
    #[must_use]
    pub fn max_lag(&self) -> usize {
        self.feed.max_lag()
    }

    /// Sends the subscribers an event of your own, in order with the changes of rows.
    ///
    /// Make such a table with `Table::default()`. Its `C` must implement `From<RowChange<K, V>>`.
    pub fn publish(&self, event: C)
    where
        C: Clone,
    {
        self.feed.write(|table| (Some((table.clone(), [event.clone()])), ()));
    }

    /// Ends every subscription, later ones too, as dropping the table would. The rows stay readable.
    #[doc(hidden)]
    pub fn close(&self) {
        self.feed.close();
    }

    /// Tells this table from every other.
    #[doc(hidden)]
    #[must_use]
    pub fn term_space(&self) -> TermSpace {
        self.read(|table| table.space)
    }
}

impl<K, V, C> Table<K, V, C>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    C: From<RowChange<K, V>>,
{
    /// A clone of the value for `key`.
    #[inline]
    pub fn get<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<V> {
        self.read(|table| table.get(key).cloned())
    }

    /// Sets the value for `key`, and returns the previous one.
    pub fn insert(&self, key: K, value: V) -> Option<V> {
        self.write([(key, Some(value))])
    }

    /// Removes `key`, and returns its value.
    pub fn remove<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<V> {
        self.write([(self.read(|table| Some(table.get_key_value(key)?.0.clone()))?, None)])
    }

    /// Sets each key's value, or removes its row for `None`, in order and as one step.
    ///
    /// Smaller writes cannot starve it: they help it finish.
    pub fn apply(&self, batch: impl IntoIterator<Item = (K, Option<V>)>) {
        let batch: Vec<(K, Option<V>)> = batch.into_iter().collect();
        self.feed.write_fairly(move |table, _| {
            (table.applied(&batch).map(|(next, changes)| (next, changes.map(C::from))), ())
        });
    }

    /// Indexes every row, now and later, under the keys that `keys_of` gives its value.
    ///
    /// The index lasts as long as the table, so add it once and keep the result. `keys_of` must be pure: it
    /// may run more than once for a value, on any thread. If it panics, the write that ran it has no effect.
    #[must_use = "an index can only be queried through its handle"]
    pub fn add_index<Keys>(
        &self,
        keys_of: impl Fn(&V) -> Keys + Send + Sync + 'static,
    ) -> Index<V, Keys::Item>
    where
        Keys: IntoIterator<Item: Hash + Eq>,
    {
        let index = Index::new(keys_of);
        self.install(&index.indexer);
        index
    }

    /// Indexes every row by what it needs: lists of facts, of each of which one must hold. `None` is never satisfied.
    #[doc(hidden)]
    #[must_use]
    pub fn add_reverse_index(
        &self,
        needs_of: impl Fn(&V) -> Option<Vec<Vec<Term>>> + Send + Sync + 'static,
    ) -> ReverseIndex<V> {
        let index = ReverseIndex::new(needs_of);
        self.install(&index.0);
        index
    }

    /// Adds the indexes of other tables that `query` names. If there are none, it only reads.
    #[doc(hidden)]
    pub fn add_indexes_of(&self, query: &Query<V>) {
        query.lookups.iter().flat_map(|lookup| &lookup.index).for_each(|(indexer, _)| self.install(indexer));
    }

    fn install(&self, indexer: &Indexer<V>) {
        if !self.read(|table| table.has_index(indexer)) {
            let indexer = indexer.clone();
            self.feed.update(move |table| {
                (!table.has_index(&indexer)).then(|| (table.with_index(&indexer), Vec::new()))
            });
        }
    }

    /// Returns the old value.
    fn write(&self, batch: [(K, Option<V>); 1]) -> Option<V> {
        self.feed.write(|table| {
            let Some((next, mut changes)) = table.applied(&batch) else { return (None, None) };
            let change = changes.next();
            let old = change.as_ref().and_then(RowChange::old_value).cloned();
            (Some((next, change.map(C::from))), old)
        })
    }
}

impl<K, V, C> Default for Table<K, V, C> {
    fn default() -> Self {
        Self { feed: Feed::new(TableSnapshot::new(Arc::default())) }
    }
}

impl<K, V, C> fmt::Debug for Table<K, V, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("len", &self.len()).finish_non_exhaustive()
    }
}
