//! Collections that are a function of other collections. Start at [`Derived`].

mod claims;
mod cursor;
mod derivation;
mod inputs;
mod output;
mod shapes;
mod sources;
mod task;
mod wiring;

pub use inputs::Inputs;

use crate::{
    Equivalent, Error, EventSource, FeedEvent, Health,
    collection::{Collection, CollectionRef, PartOf, RowKey},
    source::{self, BoxSource},
    table::{Index, Query, RowChange, SelectorIndex, Selectors, TableSnapshot, Update},
};
use derive_where::derive_where;
use futures::{
    TryStreamExt,
    future::{AbortHandle, ready},
};
use output::Output;
use std::{hash::Hash, marker::PhantomData, sync::Arc};

/// Rows that are a function of other collections, kept current by a task on the [runtime](crate::runtime::Runtime) `R`
/// and read without a lock. Use it through the alias [`Derived`](crate::Derived), which chooses the runtime.
///
/// Make one with [`map`](Self::map), [`flat_map`](Self::flat_map), [`single`](Self::single) or [`merge`](Self::merge).
/// The function runs again only for the source rows whose reads have changed, and an equal result wakes nobody. Each
/// state follows from one state of each cache and table behind it, by however many ways it reads them.
///
/// Clones are handles to the same collection. It stops, and frees its rows, when the last handle and subscription is
/// dropped, those in other collections and in controllers included. `Display` gives its name.
///
/// ```
/// use futures::executor::block_on;
/// use kube_lockfree_core::{Derived, Query, table::Table};
/// use std::sync::Arc;
///
/// let weights: Arc<Table<&str, u32>> = Arc::default();
/// let doubled = Derived::map("doubled", &weights, |_, _, weight| Ok(Some(weight * 2)));
/// let total = Derived::single("total", move |inputs| {
///     Ok(inputs.list(&doubled, &Query::all())?.iter().map(|(_, weight)| **weight).sum::<u32>())
/// });
/// weights.apply([("blue", Some(1)), ("green", Some(4))]);
/// block_on(total.catch_up())?;
/// assert_eq!(total.value().as_deref(), Some(&10));
/// # Ok::<(), kube_lockfree_core::Error>(())
/// ```
#[derive_where(Clone)]
#[derive(derive_more::Display)]
#[display("{}", self.0.output.node.name())]
pub struct Derived<K, V, R>(Arc<Handle<K, V>>, PhantomData<fn() -> R>);

struct Handle<K, V> {
    output: Output<K, V>,
    abort: AbortHandle,
}

impl<K, V> Drop for Handle<K, V> {
    fn drop(&mut self) {
        self.abort.abort();
    }
}

/// What [`Derived::subscribe`] delivers.
pub type DerivedEvent<K, V> = FeedEvent<TableSnapshot<K, Arc<V>, V>, RowChange<K, Arc<V>>>;

impl<K: RowKey, V: Send + Sync + 'static, R: 'static> Derived<K, V, R> {
    /// The row under `key`. For an [`ObjectKey`](crate::ObjectKey), pass a [`KeyRef`](crate::KeyRef).
    ///
    /// Rows may be missing before the collection is [ready](Self::ready), and outdated if it is not
    /// [healthy](Self::health). A [tracked read](crate::Reads::get_by) waits or fails instead.
    #[inline]
    #[must_use]
    pub fn get<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<Arc<V>> {
        self.0.output.table.get(key)
    }

    /// The rows that `query` selects, in no particular order.
    #[must_use]
    pub fn list(&self, query: &Query<V>) -> Vec<(K, Arc<V>)> {
        self.snapshot().select(query).map(|(key, row)| (key.clone(), Arc::clone(row))).collect()
    }

    /// All rows and indexes at this instant, in O(1).
    #[must_use]
    pub fn snapshot(&self) -> TableSnapshot<K, Arc<V>, V> {
        self.0.output.table.snapshot()
    }

    /// A [part](PartOf) of each row, for tracked reads.
    pub fn part<P: PartialEq + 'static>(&self, project: fn(&V) -> P) -> PartOf<'_, Self, P> {
        PartOf::new(self, project)
    }

    /// Indexes every row, now and later, under the keys that `keys_of` gives it. Look them up with [`Query::indexed`].
    ///
    /// The index lasts as long as the collection, so add it once and keep the result. `keys_of` must be pure. If it
    /// panics, that is the error of the row.
    #[must_use = "an index can only be queried through its handle"]
    pub fn add_index<Keys>(
        &self,
        keys_of: impl Fn(&V) -> Keys + Send + Sync + 'static,
    ) -> Index<V, Keys::Item>
    where
        Keys: IntoIterator<Item: Hash + Eq>,
    {
        self.0.output.table.add_index(keys_of)
    }

    /// Indexes every row by its label selector, for [`Query::selecting`]. `None` selects nothing, and an empty selector
    /// everything. Otherwise it is as [`Self::add_index`].
    #[must_use = "an index can only be queried through its handle"]
    pub fn add_selector_index<Api>(
        &self,
        selector_of: impl Fn(&V) -> Option<<Query<V> as Selectors<Api>>::Selector> + Send + Sync + 'static,
    ) -> SelectorIndex<V>
    where
        Query<V>: Selectors<Api>,
    {
        self.0
            .output
            .table
            .add_selector_index(move |value| Ok(selector_of(value).map(Query::<V>::requirements)))
    }

    /// The current rows and then every change, each after the collection shows it. A subscriber that falls 65,536
    /// changes behind gets a resync.
    ///
    /// New failures and conflicts, and the errors of the inputs' watches, come as `Err`, up to 10 for each commit, and
    /// the source goes on. It ends, after an error of kind [`Stopped`](crate::ErrorKind::Stopped), when the collection
    /// stops. It keeps the collection running.
    #[must_use = "a subscription queues changes until it is read or dropped"]
    pub fn subscribe(&self) -> BoxSource<DerivedEvent<K, V>, Error> {
        let handle = self.clone();
        let events = self.0.output.table.updates().try_filter_map(move |event| {
            let _keeps_it_running = &handle;
            ready(match event {
                FeedEvent::Initial(rows) => Ok(Some(FeedEvent::Initial(rows))),
                FeedEvent::Resync(rows) => Ok(Some(FeedEvent::Resync(rows))),
                FeedEvent::Change(Update::Row(change)) => Ok(Some(FeedEvent::Change(change))),
                FeedEvent::Change(Update::Failed(error)) => Err(error),
                FeedEvent::Change(_) => Ok(None),
            })
        });
        source::named(self.to_string(), events).boxed_source()
    }

    /// Waits until the source and every input that the function needs have listed, and the result is published.
    ///
    /// It goes on waiting while the server refuses one of them as a whole; [`health`](Self::health) names it. A row
    /// that fails for any other reason is not waited for.
    ///
    /// # Errors
    /// [`ErrorKind::Stopped`](crate::ErrorKind::Stopped) if the collection has stopped.
    pub async fn ready(&self) -> Result<(), Error> {
        self.0.output.table.ready().await
    }

    /// Waits until the collection is ready, and shows all that follows from what its caches and tables show now.
    ///
    /// Call it before an untracked read, as in a unit test. A tracked read does it by itself. Changes that keep coming do
    /// not hold it up.
    ///
    /// # Errors
    /// As for [`Derived::ready`].
    pub async fn catch_up(&self) -> Result<(), Error> {
        self.ready().await?;
        self.0.output.node.catch_up().await;
        self.ready().await
    }

    /// The worst health of this collection, its source, all that its function has ever read, and their inputs in turn.
    ///
    /// [Failures](Self::failures) and [conflicts](Self::conflicts) make it `Degraded`, which names up to 10 of them.
    #[must_use]
    pub fn health(&self) -> Health {
        self.0.output.node.health()
    }

    /// An error for each source row whose rows may be outdated or missing, in no particular order.
    ///
    /// Its function has failed, or the source cannot vouch for it. [`Error::object`] names it, if its key is an object's.
    #[must_use]
    pub fn failures(&self) -> Vec<Error> {
        self.0.output.faults.failures.snapshot().values().cloned().collect()
    }

    /// Each key that several rows claim, in no particular order. Its error names the winner and the runner-up.
    #[must_use]
    pub fn conflicts(&self) -> Vec<(K, Error)> {
        self.0.output.faults.conflicts.snapshot().into_iter().collect()
    }
}

impl<V: Send + Sync + 'static, R: 'static> Derived<(), V, R> {
    /// The value of a [`single`](Self::single), once its function has given one.
    #[must_use]
    pub fn value(&self) -> Option<Arc<V>> {
        self.get(&())
    }
}

impl<K: RowKey, V: Send + Sync + 'static, R> Collection for Derived<K, V, R> {
    type Key = K;
    type Value = V;
    type Row = Arc<V>;
    type Output = Arc<V>;
    type Item<O: Send> = (K, O);

    fn as_collection(&self) -> CollectionRef<'_, K, Arc<V>, V> {
        CollectionRef::new(&self.0.output.table, Some(&self.0.output.node))
    }

    fn output(&self, _: &K, row: &Arc<V>) -> Result<Arc<V>, Error> {
        Ok(Arc::clone(row))
    }

    fn item<O: Send>(key: &K, output: O) -> (K, O) {
        (key.clone(), output)
    }
}

opaque_debug!(Derived<K, V, R>, name: |it| it.0.output.node.name());
