//! A keyed table whose rows, indexes, errors and coverage change in one step. Start at [`Table`].

mod answer;
mod commit;
mod condition;
mod edit;
mod errors;
mod filter;
mod index;
mod part;
mod query;
mod row;
mod rows;
mod selector;
mod snapshot;
mod staged;
mod term;
mod update;
mod writer;

pub(crate) use answer::{Answer, scope};
pub use commit::Commit;
pub(crate) use commit::MOST_REPORTED;
pub use condition::{Fact, FactsOf, Metadata, Requirement, Selectors};
pub use errors::{ErrorChange, RowError};
pub use index::Index;
pub(crate) use part::Part;
pub use query::Query;
pub use row::RowChange;
pub use selector::SelectorIndex;
pub(crate) use snapshot::Basis;
pub use snapshot::{TableIntoIter, TableIter, TableSnapshot};
pub use term::{Term, TermSpace};
pub use update::Update;

use crate::{
    Equivalent, Error, Feed, FeedEvent, ObjectKey, Subscription, coverage::Coverage, feed::DEFAULT_LAG_LIMIT,
    key::namespace_of, latch::Latch, trie::prefetch_counts,
};
use condition::namespace_term;
use edit::{Changes, Write};
use errors::Errors;
use futures::{Stream, StreamExt, stream};
use index::Indexers;
use row::Row;
use rows::Rows;
use snapshot::Status;
use std::{
    any::TypeId,
    borrow::Borrow,
    hash::{BuildHasher, Hash},
    sync::Arc,
    task::{Poll, ready},
};

/// What [`Table::updates`] delivers, unless the table has stopped.
pub type TableEvent<K, V, T = V> = FeedEvent<TableSnapshot<K, V, T>, Update<K, V>>;

/// From [`Table::subscribe`].
pub type TableSubscription<K, V, T = V> = Subscription<TableSnapshot<K, V, T>, RowChange<K, V>, Update<K, V>>;

/// Rows by key, with secondary indexes, atomic batches, O(1) snapshots and a change feed.
///
/// Every operation is lock-free. A snapshot holds the rows and the indexes of one instant, so a lookup
/// never disagrees with a row. Share the table by reference or in an `Arc`. A write clones the keys and
/// values of up to 16 neighbouring rows, so put large ones in an `Arc`.
///
/// Caches and derived collections are tables too. Their state also has [each row's error](TableSnapshot::errors), and
/// [what they can vouch for](TableSnapshot::coverage). `T` is what their queries and indexes see of a value in an `Arc`.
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
pub struct Table<K, V, T = V> {
    feed: Feed<TableSnapshot<K, V, T>, Update<K, V>>,
    /// Its own feed, so that those who wait to be ready are not woken by rows.
    readiness: Feed<(), ()>,
    space: TermSpace,
    lag_limit: usize,
}

impl<K: 'static, V> Table<K, V> {
    /// An empty table with no indexes.
    #[must_use]
    pub fn new() -> Self {
        Self::with(Indexers::none(None), Coverage::default(), None, |_| ())
    }
}

impl<T: 'static> Table<ObjectKey, Arc<T>, T> {
    /// An empty *mirror*: a table of a server's objects, which covers only what its [watches](Self::change_watch) do.
    ///
    /// It is indexed by `facts_of`. If another index panics, that is the error of the row. `lag_limit` is that of its
    /// subscriptions.
    #[must_use]
    pub fn mirror(name: &Arc<str>, facts_of: FactsOf<T>, lag_limit: usize) -> Self {
        let indexers = Indexers::none(Some(name)).with(TermSpace::FACTS, move |_, object: &Arc<T>, add| {
            facts_of(object, &mut |fact| fact.add_terms(add));
            Ok(())
        });
        let mut table =
            Self::with(indexers, Coverage::unwatched(name), Some(facts_of), |it| prefetch_counts(&**it));
        table.lag_limit = lag_limit;
        table
    }
}

impl<K: 'static, T> Table<K, Arc<T>, T> {
    pub(crate) fn derived(name: &Arc<str>, coverage: Coverage) -> Self {
        Self::with(Indexers::none(Some(name)), coverage, None, |value| prefetch_counts(&**value))
    }
}

impl<K, V, T> Table<K, V, T> {
    fn with(
        mut indexers: Indexers<K, V>,
        coverage: Coverage,
        facts_of: Option<FactsOf<T>>,
        prefetch_value: fn(&V),
    ) -> Self
    where
        K: 'static,
    {
        if TypeId::of::<K>() == TypeId::of::<ObjectKey>() {
            indexers = indexers.with(TermSpace::NAMESPACES, |key, _, add| {
                add(namespace_term(namespace_of(key)));
                Ok(())
            });
        }
        let rows = Rows { prefetch_value, ..Rows::new(indexers) };
        let status = Arc::new(Status { errors: Errors::new(facts_of.is_some()), coverage });
        Self {
            space: rows.space,
            feed: Feed::new(TableSnapshot { rows, status, edition: 0, basis: None, facts_of }),
            readiness: Feed::default(),
            lag_limit: DEFAULT_LAG_LIMIT,
        }
    }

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

    /// Looks at the current state, a little more cheaply than through a snapshot.
    #[inline]
    pub fn read<R>(&self, read: impl FnOnce(&TableSnapshot<K, V, T>) -> R) -> R {
        self.feed.read(read)
    }

    /// The state at this instant, in O(1).
    #[must_use]
    pub fn snapshot(&self) -> TableSnapshot<K, V, T> {
        self.feed.snapshot()
    }

    /// The current state and then every change of a row, as [`Feed::subscribe`] gives them.
    pub fn subscribe(&self) -> TableSubscription<K, V, T> {
        self.subscribe_with_limit(self.lag_limit)
    }

    /// Subscribes with a chosen lag limit, as [`Feed::subscribe_with_limit`] does.
    pub fn subscribe_with_limit(&self, lag_limit: usize) -> TableSubscription<K, V, T> {
        self.feed.subscribe_to(
            lag_limit,
            |update| if let Update::Row(change) = update { Some(change) } else { None },
        )
    }

    /// The current state and then every update, those of errors and of the coverage included. If the table stops, the
    /// last item is the reason.
    pub fn updates(&self) -> impl Stream<Item = Result<TableEvent<K, V, T>, Error>> + Unpin + use<K, V, T>
    where
        K: Clone,
        V: Clone,
    {
        let mut open = Some(self.subscribe_to_updates());
        stream::poll_fn(move |cx| {
            let Some(updates) = &mut open else { return Poll::Ready(None) };
            Poll::Ready(match ready!(updates.poll_next_unpin(cx)) {
                Some(event) => Some(Ok(event)),
                None => open.take().and_then(|ended| ended.current().coverage().stopped().cloned()).map(Err),
            })
        })
    }

    pub(crate) fn subscribe_to_updates(&self) -> Subscription<TableSnapshot<K, V, T>, Update<K, V>> {
        self.feed.subscribe_with_limit(self.lag_limit)
    }

    /// How many changes the slowest subscriber has yet to collect.
    #[must_use]
    pub fn max_lag(&self) -> usize {
        self.feed.max_lag()
    }

    /// Tells this table from every other. That of a later table is greater.
    #[must_use]
    pub fn term_space(&self) -> TermSpace {
        self.space
    }
}

impl<K, V, T> Table<K, V, T>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Borrow<T> + Clone + Send + Sync + 'static,
    T: 'static,
{
    /// A clone of the value for `key`.
    #[inline]
    pub fn get<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<V> {
        self.peek(key, |row| row.value.clone())
    }

    /// Sets the value for `key`, and returns the previous one.
    pub fn insert(&self, key: K, value: V) -> Option<V> {
        self.write(key, Some(value))
    }

    /// Removes `key`, and returns its value.
    pub fn remove<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<V> {
        self.write(self.peek(key, |row| row.key.clone())?, None)
    }

    /// Sets each key's value, or removes its row for `None`, in order and as one step.
    ///
    /// Smaller writes cannot starve it: they help it finish.
    pub fn apply(&self, batch: impl IntoIterator<Item = (K, Option<V>)>) {
        let rows: Vec<Write<K, V>> = batch.into_iter().collect();
        if self.write_in_place(&rows).is_none() {
            self.commit_now(Commit { rows, ..Commit::default() });
        }
    }

    /// Indexes every row, now and later, under the keys that `keys_of` gives its value.
    ///
    /// The index lasts as long as the table, so add it once and keep the result. `keys_of` must be pure: it
    /// may run more than once for a value, on any thread. If it panics, the write that ran it has no effect.
    #[must_use = "an index can only be queried through its handle"]
    pub fn add_index<Keys>(
        &self,
        keys_of: impl Fn(&T) -> Keys + Send + Sync + 'static,
    ) -> Index<T, Keys::Item>
    where
        Keys: IntoIterator<Item: Hash + Eq>,
    {
        self.add_fallible_index(move |value| Ok(keys_of(value)))
    }

    /// As [`Self::add_index`]. An error becomes that of the row, which has no keys in this index.
    #[must_use = "an index can only be queried through its handle"]
    pub fn add_fallible_index<Keys>(
        &self,
        keys_of: impl Fn(&T) -> Result<Keys, Error> + Send + Sync + 'static,
    ) -> Index<T, Keys::Item>
    where
        Keys: IntoIterator<Item: Hash + Eq>,
    {
        let (space, keys_of) = (TermSpace::unique(), Arc::new(keys_of));
        let for_terms = Arc::clone(&keys_of);
        self.install(space, move |value, add| {
            for_terms(value).map(|keys| keys.into_iter().for_each(|key| add(space.term(key))))
        });
        let has_any_key = move |value: &T, is_wanted: &dyn Fn(&Keys::Item) -> bool| {
            keys_of(value).into_iter().flatten().any(|key| is_wanted(&key))
        };
        Index { space, has_any_key: Arc::new(has_any_key) }
    }

    /// Indexes every row by its label selector, to answer "which of them select these labels?".
    ///
    /// `None` selects nothing, and an empty selector everything. Otherwise it is as [`Self::add_fallible_index`].
    #[must_use = "an index can only be queried through its handle"]
    pub fn add_selector_index(
        &self,
        selector_of: impl Fn(&T) -> Result<Option<Vec<Requirement>>, Error> + Send + Sync + 'static,
    ) -> SelectorIndex<T> {
        let index = SelectorIndex { space: TermSpace::unique(), selector_of: Arc::new(selector_of) };
        self.install(index.space, index.indexer());
        index
    }

    fn install(
        &self,
        space: TermSpace,
        terms_of: impl Fn(&T, &mut dyn FnMut(Term)) -> Result<(), Error> + Send + Sync + 'static,
    ) {
        let terms_of = Arc::new(terms_of);
        self.feed.update(move |state| {
            let terms_of = Arc::clone(&terms_of);
            let indexers =
                state.rows.indexers.with(space, move |_, value, add| terms_of(value.borrow(), add));
            let (rows, mut commit) = (state.rows.with_indexes(indexers), Commit::default());
            // Where no error is given, the commit looks for that of an index.
            for row in rows.rows.iter().filter(|row| row.has_failed() && state.error(&row.key).is_none()) {
                commit.set_error(row.key.clone(), None);
            }
            Some(state.with_rows(rows, 0, &commit))
        });
    }

    /// Returns the old value.
    fn write(&self, key: K, value: Option<V>) -> Option<V> {
        let write = [(key, value)];
        if let Some(changes) = self.write_in_place(&write) {
            return changes[0].as_ref()?.old_value().cloned();
        }
        let commit = Commit { rows: write.into(), ..Commit::default() };
        self.feed.write(|state| (state.after(&commit), state.get(&commit.rows[0].0).cloned()))
    }

    fn write_in_place(&self, writes: &[Write<K, V>]) -> Option<Changes<K, V>> {
        self.feed.write_in_place(TableSnapshot::opened, |state, transaction| {
            state.rows.apply_in_place(writes, transaction)
        })
    }

    #[inline]
    fn peek<Q: Hash + Equivalent<K> + ?Sized, R>(
        &self,
        key: &Q,
        read: impl FnOnce(&Row<K, V>) -> R,
    ) -> Option<R> {
        self.feed.peek(|TableSnapshot { rows, .. }, pinned| {
            rows.rows.peek(rows.hasher.hash_one(key), |row| key.equivalent(&row.key), pinned).map(read)
        })
    }
}

impl<K: 'static, V> Default for Table<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K, V, T> Drop for Table<K, V, T> {
    /// A reader of a derived collection may still wait for one of this table's lists.
    fn drop(&mut self) {
        self.read(|state| state.coverage().lists(None)).iter().for_each(Latch::release);
    }
}

opaque_debug!(Table<K, V, T>, len: |it| it.len());
