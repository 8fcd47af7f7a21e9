//! A derived collection's handle, and reading through it.

mod collection;
mod inputs;
mod output;
mod shapes;
mod sources;
mod status;
mod task;
mod wiring;

pub use inputs::Inputs;

use crate::{
    cache::RowUpdate,
    collection::{Followed, Probe, RowKey, health, lineage},
    error::Error,
    observe::Health,
    query::SelectorIndex,
    watch::Notice,
};
use futures::{StreamExt, future::ready};
use kube::core::Selector;
use kube_lockfree_core::{
    Equivalent, EventSource, FeedEvent,
    source::{self, BoxSource},
    table::{Index, Query, RowChange, TableSnapshot},
};
use output::Output;
use std::{fmt, hash::Hash, sync::Arc};
use tokio::task::AbortHandle;

/// Rows that are a function of other collections, kept current on a Tokio task and read without a lock.
///
/// Make one with [`map`](Self::map), [`flat_map`](Self::flat_map), [`single`](Self::single) or [`merge`](Self::merge).
/// The function runs again only for the source rows whose reads have changed, and an equal result wakes nobody. Once
/// the inputs are quiet, the rows equal a computation from scratch, or [`health`](Self::health) says why not. Until
/// then they may mix old and new inputs.
///
/// Clones are handles to the same collection. It stops, and frees its rows, when the last handle and subscription is
/// dropped, those in other collections and in controllers included.
///
/// ```
/// # use k8s_openapi::api::core::v1::{Pod, Service};
/// # use kube::core::Selector;
/// use kube_lockfree::{Cache, Derived, Error, KeyRef, Query};
///
/// async fn print_addresses(services: Cache<Service>, pods: Cache<Pod>) -> Result<(), Error> {
///     let addresses = Derived::map("addresses", &services, move |inputs, key, service| {
///         let Some(labels) = service.spec.as_ref().and_then(|spec| spec.selector.clone()) else { return Ok(None) };
///         let query = Query::all().in_namespace(key.as_key_ref().namespace).matching(Selector::from_iter(labels));
///         let ips = inputs.list_parts(&pods, &query, |pod| pod.status.as_ref()?.pod_ip.clone())?;
///         Ok(Some(Vec::from_iter(ips.into_iter().flatten())))
///     });
///     addresses.ready().await?;
///     println!("{:?}", addresses.get(&KeyRef::new("prod", "web")));
///     Ok(())
/// }
/// ```
pub struct Derived<K, V>(Arc<Handle<K, V>>);

struct Handle<K, V> {
    output: Output<K, V>,
    task: AbortHandle,
}

impl<K, V> Drop for Handle<K, V> {
    fn drop(&mut self) {
        self.output.status.abandon();
        self.task.abort();
    }
}

/// What [`Derived::subscribe`] delivers.
pub type DerivedEvent<K, V> = FeedEvent<TableSnapshot<K, Arc<V>>, RowChange<K, Arc<V>>>;

impl<K: RowKey, V: Send + Sync + 'static> Derived<K, V> {
    /// The row under `key`. For an [`ObjectKey`](crate::ObjectKey), pass a [`KeyRef`](crate::KeyRef).
    ///
    /// Rows may be missing before the collection is [ready](Self::ready), and outdated if it is not
    /// [healthy](Self::health). A [tracked read](crate::Reads::get_row) waits or fails instead.
    #[inline]
    #[must_use]
    pub fn get<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<Arc<V>> {
        self.table().get(key)
    }

    /// The rows that `query` selects, in no particular order.
    #[must_use]
    pub fn list(&self, query: &Query<Arc<V>>) -> Vec<(K, Arc<V>)> {
        self.table().add_indexes_of(query);
        self.snapshot().select(query).map(|(key, row)| (key.clone(), Arc::clone(row))).collect()
    }

    /// All rows and indexes at this instant, in O(1).
    #[must_use]
    pub fn snapshot(&self) -> TableSnapshot<K, Arc<V>> {
        self.table().snapshot()
    }

    /// Indexes every row, now and later, as [`Cache::add_index`](crate::Cache::add_index) does. Look keys up with
    /// [`table::Query::indexed`](Query::indexed).
    ///
    /// # Panics
    /// If `keys_of` panics on a row that is there already. If it panics on a later one, the collection stops.
    #[must_use = "an index can only be queried through its handle"]
    pub fn add_index<Keys>(
        &self,
        keys_of: impl Fn(&V) -> Keys + Send + Sync + 'static,
    ) -> Index<Arc<V>, Keys::Item>
    where
        Keys: IntoIterator<Item: Hash + Eq>,
    {
        self.table().add_index(move |row| keys_of(row))
    }

    /// As [`Cache::add_selector_index`](crate::Cache::add_selector_index). Ask it with [`SelectorIndex::selecting`].
    ///
    /// # Panics
    /// As for [`Derived::add_index`].
    #[must_use = "an index can only be queried through its handle"]
    pub fn add_selector_index(
        &self,
        selector_of: impl Fn(&V) -> Option<Selector> + Send + Sync + 'static,
    ) -> SelectorIndex<V> {
        SelectorIndex::add_to(self.table(), selector_of)
    }

    /// The current rows and then every change, each after the collection shows it. A subscriber that falls 65,536
    /// changes behind gets a resync.
    ///
    /// New failures and conflicts, and the errors of the inputs' watches, come as `Err`, up to 10 for each commit, and
    /// the source goes on. It ends, after an error of kind [`Stopped`](crate::ErrorKind::Stopped), when the collection
    /// stops. It keeps the collection running.
    #[must_use = "a subscription queues changes until it is read or dropped"]
    pub fn subscribe(&self) -> BoxSource<DerivedEvent<K, V>, Error> {
        let event_for = |update: RowUpdate<K, Arc<V>>| match update {
            RowUpdate::Initial(rows) => Some(Ok(FeedEvent::Initial(rows))),
            RowUpdate::Resync(rows) => Some(Ok(FeedEvent::Resync(rows))),
            RowUpdate::Changed(change) => Some(Ok(FeedEvent::Change(change))),
            RowUpdate::Notice(Notice::Failed(error)) | RowUpdate::Stopped(error) => Some(Err(error)),
            RowUpdate::Upset(_) | RowUpdate::Voided(_) | RowUpdate::Notice(_) => None,
        };
        let events = self.filtered_updates().filter_map(move |update| ready(event_for(update)));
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
        self.0.output.status.ready().await
    }

    /// Waits until the collection is ready, and shows all that follows from what its caches and tables show now.
    ///
    /// Call it after [`Cache::wait_for_write`](crate::Cache::wait_for_write) to read your own write, or in a unit test.
    /// It ends once each collection on the way has had no change left to take in.
    ///
    /// # Errors
    /// As for [`Derived::ready`].
    pub async fn catch_up(&self) -> Result<(), Error> {
        self.ready().await?;
        let mut flushed = Vec::new();
        // A function may read a new input meanwhile, which can be behind too.
        loop {
            let lineage = lineage(self.probe());
            let spaces = Vec::from_iter(lineage.iter().map(|probe| probe.space()));
            if spaces == flushed {
                return Ok(());
            }
            for probe in lineage {
                probe.flush().await;
            }
            self.ready().await?;
            flushed = spaces;
        }
    }

    /// The worst health of this collection, its source, all that its function has ever read, and their inputs in turn.
    ///
    /// [Failures](Self::failures) and [conflicts](Self::conflicts) make it `Degraded`, which names up to 10 of them.
    #[must_use]
    pub fn health(&self) -> Health {
        health(self.probe())
    }

    /// An error for each source row whose rows may be outdated or missing, in no particular order.
    ///
    /// Its function has failed, or the source is in doubt of it. [`Error::object`] names it, if its key is an object's.
    #[must_use]
    pub fn failures(&self) -> Vec<Error> {
        self.0.output.status.failures.snapshot().values().cloned().collect()
    }

    /// Each key that several rows claim, in no particular order. Its error names the winner and the runner-up.
    #[must_use]
    pub fn conflicts(&self) -> Vec<(K, Error)> {
        self.0.output.status.conflicts.snapshot().into_iter().collect()
    }
}

impl<V: Send + Sync + 'static> Derived<(), V> {
    /// The value of a [`single`](Self::single), once its function has given one.
    #[must_use]
    pub fn value(&self) -> Option<Arc<V>> {
        self.get(&())
    }
}

impl<K, V> Clone for Derived<K, V> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// The collection's name, which never changes.
impl<K, V> fmt::Display for Derived<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.output.status.name)
    }
}

impl<K, V> fmt::Debug for Derived<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Derived({self})")
    }
}
