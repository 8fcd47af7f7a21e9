//! The cache's handle, and reading through it.

mod builder;
mod edits;
mod events;
mod filter;
mod fresh;
mod intake;
mod own_writes;
mod snapshot;
mod task;
mod transform;
mod undecodable;
mod update;
mod watches;

pub use builder::CacheBuilder;
pub use events::CacheEvent;
pub use filter::ChangeFilter;
pub(crate) use own_writes::AnyCache;
use snapshot::find;
pub use snapshot::{Snapshot, SnapshotIntoIter, SnapshotIter};
pub(crate) use transform::Transforms;
pub use transform::strip_managed_fields;
pub(crate) use undecodable::{Undecodables, Upset, find_selectable, health_of};
pub(crate) use update::{Objects, RowUpdate, Update, cause_of, object_named_by};

use crate::{
    error::{Error, ErrorKind},
    object::Watchable,
    observe::{Controllers, Health, Stats},
    query::{Index, Query, SelectorIndex},
    watch::{Coverage, Status, Watches},
};
use futures::{Stream, StreamExt, future::ready};
use intake::Command;
use kube::{Api, core::Selector};
use kube_lockfree_core::ledger::{KeyRef, ObjectKey};
use kube_runtime::watcher;
use std::{fmt, hash::Hash, iter, sync::Arc};
use update::{updates, with_sizes};

/// The objects of one kind, kept current by one or more watches and read without a lock.
///
/// Objects are immutable and shared as `Arc<K>`. A relist is one atomic commit of the differences, and
/// a failing watch leaves the last good state readable. `K` may be a typed resource, a
/// `PartialObjectMeta<_>` or a `DynamicObject`.
///
/// Clones are handles to the same cache. Its watches stop when the last handle, subscription and
/// controller is dropped.
///
/// ```
/// # use k8s_openapi::api::core::v1::Secret;
/// # use kube::{Api, Client, runtime::watcher};
/// # use kube_lockfree::{Cache, Error};
/// # async fn read(client: Client) -> Result<(), Error> {
/// let secrets: Cache<Secret> = Cache::watch(Api::all(client), watcher::Config::default());
/// secrets.ready().await?;
/// let password = secrets.get("prod", "db-password");
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Cache<K: Watchable> {
    handle: Arc<Handle<K>>,
    filter: Option<ChangeFilter<K>>,
}

struct Handle<K: Watchable> {
    objects: Arc<Objects<K>>,
    undecodables: Arc<Undecodables>,
    /// The task ends when this is dropped.
    watches: Watches<K, Command<K>>,
    controllers: Controllers,
    dyntype: K::DynamicType,
    lag_limit: usize,
}

impl<K: Watchable<DynamicType: Default>> Cache<K> {
    /// Starts a cache of one watch, with the default options.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    #[must_use = "dropping the cache stops it"]
    pub fn watch(api: Api<K>, config: watcher::Config) -> Self {
        Self::builder().watch(api, config).build()
    }

    /// Sets up a cache with options, with several watches, or from a watcher stream.
    pub fn builder() -> CacheBuilder<K> {
        Self::builder_with(K::DynamicType::default())
    }
}

impl<K: Watchable> Cache<K> {
    /// As [`Cache::builder`], for a kind that is known only at run time.
    pub fn builder_with(dyntype: K::DynamicType) -> CacheBuilder<K> {
        CacheBuilder::new(dyntype)
    }

    /// The object with this name. A cluster-scoped object is found under any namespace, such as `""`.
    ///
    /// Before the cache is [ready](Cache::ready), objects that exist may be missing, and so are those of
    /// a watch that the server refuses. An object that [does not deserialize](Cache::undecodable) is missing or
    /// outdated. A [tracked read](crate::Reads::get) waits or fails instead.
    #[inline]
    #[must_use]
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.objects().read(|contents| find(contents, KeyRef { namespace, name }).cloned())
    }

    /// The objects that `query` selects, in no particular order.
    #[must_use]
    pub fn list(&self, query: &Query<K>) -> Vec<Arc<K>> {
        self.objects().add_indexes_of(&query.lookups);
        self.snapshot().list(query)
    }

    /// All objects and indexes at this instant, in O(1).
    #[must_use]
    pub fn snapshot(&self) -> Snapshot<K> {
        Snapshot(self.objects().snapshot())
    }

    /// Indexes every object, now and later, under the keys that `keys_of` gives it.
    ///
    /// The index lasts as long as the cache, so add it once and keep the result. `keys_of` must be pure:
    /// it may run more than once for an object, on any thread.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # use kube_lockfree::{Cache, Index, Query};
    /// # fn index(pods: Cache<Pod>) {
    /// let by_node: Index<Pod, String> = pods.add_index(|pod| pod.spec.as_ref()?.node_name.clone());
    /// let on_node = pods.list(&Query::all().indexed(&by_node, "node-1"));
    /// # }
    /// ```
    ///
    /// # Panics
    /// If `keys_of` panics on an object that is already cached; the cache is then unchanged. If it
    /// panics on a later one, the cache stops, as it does for a [transform](CacheBuilder::transform).
    #[must_use = "an index can only be queried through its handle"]
    pub fn add_index<Keys>(
        &self,
        keys_of: impl Fn(&K) -> Keys + Send + Sync + 'static,
    ) -> Index<K, Keys::Item>
    where
        Keys: IntoIterator<Item: Hash + Eq + Send + Sync + 'static>,
    {
        Index { index: self.objects().add_index(move |object| keys_of(object)), unreadable: None }
    }

    /// Indexes every object by its label selector, to answer "which of them select these labels?".
    ///
    /// `None` selects nothing, and an empty selector everything. Otherwise it is as [`Cache::add_index`].
    ///
    /// ```
    /// # use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
    /// # use kube::ResourceExt;
    /// # use kube_lockfree::{Cache, Query};
    /// # fn index(budgets: Cache<PodDisruptionBudget>, pod: Pod) {
    /// let by_selector = budgets.add_selector_index(|budget| budget.spec.as_ref()?.selector.clone()?.try_into().ok());
    /// let of_pod = budgets.list(&Query::all().in_namespace("prod").selecting(&by_selector, pod.labels()));
    /// # }
    /// ```
    ///
    /// # Panics
    /// As for [`Cache::add_index`].
    #[must_use = "an index can only be queried through its handle"]
    pub fn add_selector_index(
        &self,
        selector_of: impl Fn(&K) -> Option<Selector> + Send + Sync + 'static,
    ) -> SelectorIndex<K> {
        SelectorIndex::add_to(self.objects(), selector_of)
    }

    /// A handle to the same cache whose controllers, triggers and subscriptions ignore the updates
    /// that `filter` rejects. Reads, tracked ones too, still see and follow every update.
    #[must_use]
    pub fn filtered(&self, filter: ChangeFilter<K>) -> Self {
        let filter = self.filter.clone().into_iter().fold(filter, ChangeFilter::and);
        Self { handle: Arc::clone(&self.handle), filter: Some(filter) }
    }

    /// Whether the cache can be trusted now, and if not, why.
    #[must_use]
    pub fn health(&self) -> Health {
        health_of(self.status(), self.undecodables())
    }

    /// An error for each object that does not deserialize now, in no particular order.
    ///
    /// [`Error::object`] gives its name. Untracked reads show its last good state, if it has had one.
    #[must_use]
    pub fn undecodable(&self) -> Vec<Error> {
        self.undecodables().snapshot().iter().map(|(_, object)| object.error.clone()).collect()
    }

    /// The cache's sizes and counters.
    #[must_use]
    pub fn stats(&self) -> Stats {
        with_sizes(self.status().stats(), self.objects(), self.undecodables())
    }

    #[inline]
    pub(crate) fn objects(&self) -> &Arc<Objects<K>> {
        &self.handle.objects
    }

    /// The keys of the objects, as they are when the iterator is first advanced.
    pub(crate) fn keys(&self) -> impl Iterator<Item = ObjectKey> + Send + use<K> {
        iter::once(Arc::clone(&self.handle.objects))
            .flat_map(|objects| objects.snapshot())
            .map(|(key, _)| key)
    }

    pub(crate) fn undecodables(&self) -> &Arc<Undecodables> {
        &self.handle.undecodables
    }

    /// Fails if the object under `key`, or under its name alone, does not deserialize.
    pub(crate) fn check_decodes(&self, key: KeyRef<'_>) -> Result<(), Error> {
        let error = self
            .undecodables()
            .read(|all| Some(key.candidates().find_map(|key| all.get(&key))?.error.clone()));
        error.map_or(Ok(()), Err)
    }

    pub(crate) fn coverage(&self) -> &Coverage<K> {
        &self.status().coverage
    }

    pub(crate) fn status(&self) -> &Arc<Status<K>> {
        &self.handle.watches.status
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.status().name
    }

    pub(crate) fn dyntype(&self) -> &K::DynamicType {
        &self.handle.dyntype
    }

    /// Every update from now on. The stream does not keep the cache running.
    pub(crate) fn updates(&self) -> impl Stream<Item = Update<K>> + Send + Unpin + use<K> {
        updates(self.objects(), self.handle.lag_limit, Arc::clone(self.status()))
    }

    /// The updates from now on that pass this handle's filter. The stream keeps the cache running.
    pub(crate) fn filtered_updates(&self) -> impl Stream<Item = Update<K>> + Send + Unpin + use<K> {
        let cache = self.clone();
        self.updates().filter(move |update| ready(cache.passes(update)))
    }

    fn passes(&self, update: &Update<K>) -> bool {
        match (update, &self.filter) {
            (Update::Changed(changed), Some(filter)) => filter.passes(changed),
            _ => true,
        }
    }

    /// Those that reconcile its objects.
    pub(crate) fn controllers(&self) -> &Controllers {
        &self.handle.controllers
    }

    pub(crate) fn stopped(&self) -> Error {
        match self.health() {
            Health::Stopped(error) => error,
            _ => Error::new(ErrorKind::Stopped, self.name(), "the cache stopped"),
        }
    }
}

/// The cache's name, which never changes.
impl<K: Watchable> fmt::Display for Cache<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl<K: Watchable> fmt::Debug for Cache<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cache({self})")
    }
}
